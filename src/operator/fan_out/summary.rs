//! A fan-out's status, computed from its targets.

use jiff::Timestamp;

use super::plan::{Change, FanOutTarget, Rollout, TargetState};
use crate::{
    api::{
        FanOutSummary, KindRef, LIST_LIMIT, NotReady, ProblemEntry, ProblemReason, ReadyReason, SyncFanOut,
        SyncFanOutStatus,
    },
    operator::conditions::{self, ConditionParts, count, first_of, ready_conditions, stamp},
};

const ROLLING_OUT: &str = "RollingOut";

/// What a reconcile has found, beside the targets.
pub struct Findings {
    pub templates: usize,
    pub unused_overrides: Vec<String>,
    /// The kinds that templates may have.
    pub kinds: Vec<KindRef>,
}

pub fn summarise(
    fan_out: &SyncFanOut,
    rollout: &Rollout<'_>,
    findings: Findings,
    now: Timestamp,
) -> SyncFanOutStatus {
    let previous = fan_out.status.clone().unwrap_or_default();
    let mut summary = FanOutSummary { templates: number(findings.templates), ..FanOutSummary::default() };
    let (mut problems, mut unwanted) = (Vec::new(), Vec::new());
    for target in &rollout.targets {
        let (counter, list) = match target.state {
            TargetState::Current if target.is_current() => (&mut summary.current, None),
            TargetState::Current | TargetState::Waiting(_) | TargetState::Unknown => {
                (&mut summary.waiting, None)
            }
            TargetState::Problem(..) | TargetState::Shadowed(_) => {
                (&mut summary.problems, Some(&mut problems))
            }
            TargetState::Unwanted | TargetState::Pruning => (&mut summary.unwanted, Some(&mut unwanted)),
        };
        *counter += 1;
        if let Some(list) = list.filter(|list| list.len() < LIST_LIMIT) {
            list.push(entry(target));
        }
    }
    summary.targets = summary.current + summary.waiting + summary.problems;

    let mut parts = readiness(fan_out, rollout, &summary, &findings.kinds);
    parts.push(match unwanted.first() {
        None => ("Orphaned", false, "NoOrphans", "every source has its template".into()),
        Some(first) => {
            let message = format!(
                "{}, first {}: {}",
                count(summary.unwanted, "unwanted source"),
                first.object,
                first.message
            );
            ("Orphaned", true, "OrphansFound", message)
        }
    });
    parts.push(match (problems.first(), &findings.unused_overrides[..]) {
        (Some(first), _) => {
            let first = format!("{} ({}): {}", first.object, first.reason, first.message);
            let messages = [
                vec![format!("{}, first {first}", count(summary.problems, "problem"))],
                findings.unused_overrides,
            ];
            ("Degraded", true, "ProblemsFound", first_of(&messages.concat(), ". "))
        }
        (None, []) => ("Degraded", false, "NoProblems", "no target has a problem".into()),
        (None, unused) => ("Degraded", true, "OverrideUnused", first_of(unused, ". ")),
    });
    problems.extend(unwanted);
    problems.truncate(LIST_LIMIT);

    let mut kinds = previous.kinds;
    kinds.retain(|recorded| !findings.kinds.iter().any(|kind| kind.group_kind() == recorded.group_kind()));
    kinds.extend(findings.kinds);
    let last_wave = rollout.targets.iter().map(|target| target.workspace.wave).max().unwrap_or(1);
    let generation = fan_out.metadata.generation.unwrap_or_default();
    SyncFanOutStatus {
        observed_generation: generation,
        conditions: stamp(parts, &previous.conditions, generation, now),
        summary: Some(summary),
        wave: Some(number(rollout.unfinished_wave.unwrap_or(last_wave))),
        problems,
        kinds,
    }
}

/// The status of a fan-out that cannot run. Only the record of its kinds stays.
pub fn stopped(fan_out: &SyncFanOut, why: NotReady, now: Timestamp) -> SyncFanOutStatus {
    let SyncFanOutStatus { mut conditions, kinds, .. } = fan_out.status.clone().unwrap_or_default();
    let generation = fan_out.metadata.generation.unwrap_or_default();
    conditions.retain(|condition| !["Orphaned", "Degraded"].contains(&condition.type_.as_str()));
    conditions::set_not_ready(&mut conditions, why, generation, now);
    SyncFanOutStatus { observed_generation: generation, conditions, kinds, ..SyncFanOutStatus::default() }
}

fn readiness(
    fan_out: &SyncFanOut,
    rollout: &Rollout<'_>,
    summary: &FanOutSummary,
    kinds: &[KindRef],
) -> Vec<ConditionParts> {
    let spec = &fan_out.spec;
    if spec.suspend {
        return ready_conditions(ReadyReason::Suspended, "spec.suspend is set: no source is written".into());
    }
    let Some(wave) = rollout.unfinished_wave else {
        let message = if summary.templates == 0 {
            let kinds = Vec::from_iter(kinds.iter().map(ToString::to_string)).join(", ");
            format!(
                "namespace {} has no template; only these kinds of the set count: {kinds:.600}",
                spec.from.namespace
            )
        } else if summary.targets == 0 {
            "spec.to matches no namespace within the set's scope; check its workspaces and namespaces".into()
        } else {
            format!("{} current", count(summary.current, "target"))
        };
        return ready_conditions(ReadyReason::Synced, message);
    };
    let unseen = rollout.unseen.iter().filter(|(workspace, _)| workspace.wave == wave);
    if let Some(worst) = unseen.clone().map(|(_, why)| why.reason).min() {
        let named =
            Vec::from_iter(unseen.map(|(workspace, why)| format!("workspace {}: {why}", workspace.name)));
        return ready_conditions(worst, format!("wave {wave} waits for {}", first_of(&named, ". ")));
    }
    let mut behind = rollout.targets.clone();
    behind.retain(|target| target.workspace.wave == wave && target.holds_up_later_waves());
    behind.sort_by_key(|target| !matches!(target.state, TargetState::Problem(..)));
    let first = behind.iter().take(3).map(|target| format!("{}: {}", target.object, entry(target).message));
    let message = format!(
        "wave {wave} waits for {}, first {}",
        count(number(behind.len()), "target"),
        Vec::from_iter(first).join(". ")
    );
    vec![("Ready", false, ROLLING_OUT, message.clone()), ("Reconciling", true, ROLLING_OUT, message)]
}

fn entry(target: &FanOutTarget) -> ProblemEntry {
    let (reason, why) = match &target.state {
        TargetState::Problem(reason, message) => (reason.as_str(), message.as_str()),
        TargetState::Shadowed(why) => (ProblemReason::Shadowed.as_str(), why.as_str()),
        TargetState::Waiting(why) => ("Waiting", why.as_str()),
        TargetState::Current => ("Waiting", "an edit to its source is being set back"),
        TargetState::Unknown => ("Waiting", "its clusters are being read"),
        TargetState::Unwanted if target.change == Some(Change::Prune) => {
            ("Unwanted", "it will be deleted with its wave")
        }
        TargetState::Unwanted => {
            ("Unwanted", "it is no longer wanted, and stays; set spec.prune to have it deleted")
        }
        TargetState::Pruning => ("Unwanted", "it is being deleted; if that is held, see syncer deletions"),
    };
    let message = format!("in workspace {}, {why:.900}", target.workspace.name);
    ProblemEntry { object: target.object.clone(), reason: reason.into(), message }
}

fn number(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
