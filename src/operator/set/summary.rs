//! A set's status, summed from its policies'.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    api::{NotReady, ReadyReason, SetSummary, SyncPolicy, SyncPolicySet, SyncPolicySetStatus, marks},
    operator::conditions::{count, first_of, ready_conditions, stamp},
};

/// What keeps a set from being ready.
#[derive(Clone, Default)]
pub struct Faults {
    pub of_set: Option<NotReady>,
    pub by_workspace: BTreeMap<String, NotReady>,
}

/// `faults` are those that the set has found itself. Its policies' are added to them.
pub fn summarise(
    set: &SyncPolicySet,
    members: &[&SyncPolicy],
    mut faults: Faults,
    now: Timestamp,
) -> SyncPolicySetStatus {
    let mut summary = SetSummary::default();
    let (mut with_orphans, mut with_problems, mut with_holds) = (Vec::new(), Vec::new(), Vec::new());
    for policy in members {
        let workspace = policy.labels().get(marks::WORKSPACE).cloned().unwrap_or_else(|| policy.name_any());
        summary.workspaces += 1;
        match not_ready(policy) {
            Some(why) => drop(faults.by_workspace.entry(workspace.clone()).or_insert(why)),
            None => summary.ready += 1,
        }
        let Some(status) = &policy.status else { continue };
        let counts = status.summary.as_ref().map(|summary| summary.counts).unwrap_or_default();
        let held = status.held_deletions.as_ref().map_or(0, |held| held.count);
        summary.counts = [summary.counts, counts].into_iter().sum();
        summary.held += held;
        for (number, list) in [
            (counts.orphaned, &mut with_orphans),
            (counts.problems, &mut with_problems),
            (held, &mut with_holds),
        ] {
            if number > 0 {
                list.push(workspace.clone());
            }
        }
    }

    let (reason, message) = readiness(set, &summary, &faults);
    let mut conditions = ready_conditions(reason, message);
    let found = |number, noun, workspaces: &[String]| {
        format!("{} in {}", count(number, noun), first_of(workspaces, ", "))
    };
    conditions.push(match summary.counts.orphaned {
        0 => ("Orphaned", false, "NoOrphans", "every object has its other side".into()),
        number => ("Orphaned", true, "OrphansFound", found(number, "orphan", &with_orphans)),
    });
    conditions.push(match (summary.held, summary.counts.problems) {
        (0, 0) => ("Degraded", false, "NoProblems", "no object has a problem".into()),
        (0, number) => ("Degraded", true, "ProblemsFound", found(number, "problem", &with_problems)),
        (number, _) => {
            let message = found(number, "held deletion", &with_holds)
                + "; each policy's status says how to approve its own";
            ("Degraded", true, "DeletionsHeld", message)
        }
    });
    let generation = set.metadata.generation.unwrap_or_default();
    let previous = set.status.as_ref().map(|status| status.conditions.as_slice()).unwrap_or_default();
    SyncPolicySetStatus {
        observed_generation: generation,
        conditions: stamp(conditions, previous, generation, now),
        summary: Some(summary),
    }
}

fn not_ready(policy: &SyncPolicy) -> Option<NotReady> {
    let status = policy
        .status
        .as_ref()
        .filter(|status| Some(status.observed_generation) == policy.metadata.generation);
    match status.and_then(|status| status.ready()) {
        Some(ready) if ready.status != "True" => {
            Some(NotReady::new(ready.reason.parse().unwrap_or(ReadyReason::Starting), &ready.message))
        }
        _ if policy.metadata.deletion_timestamp.is_some() => {
            Some(NotReady::new(ReadyReason::Starting, "its policy is being released"))
        }
        Some(_) => None,
        None => Some(NotReady::new(ReadyReason::Starting, "no operator has seen its policy's latest spec")),
    }
}

fn readiness(set: &SyncPolicySet, summary: &SetSummary, faults: &Faults) -> (ReadyReason, String) {
    let of_set = faults.of_set.iter().map(|why| (why.reason, why.message.clone()));
    let of_workspaces =
        faults.by_workspace.iter().map(|(name, why)| (why.reason, format!("workspace {name}: {why}")));
    let mut worst_first: Vec<_> = of_set.chain(of_workspaces).collect();
    worst_first.sort_by_key(|(reason, _)| *reason);
    if let Some(&(worst, _)) = worst_first.first() {
        let messages: Vec<_> = worst_first.into_iter().map(|(_, message)| message).collect();
        return (worst, first_of(&messages, ". "));
    }
    if summary.workspaces == 0 {
        return (
            ReadyReason::Synced,
            format!("no Secret with the label {} matches; add one with syncer join", marks::WORKSPACE),
        );
    }
    let workspaces = count(summary.workspaces, "workspace");
    if set.spec.template.suspend {
        return (ReadyReason::Suspended, format!("{workspaces} suspended"));
    }
    (ReadyReason::Synced, format!("{workspaces} in step"))
}
