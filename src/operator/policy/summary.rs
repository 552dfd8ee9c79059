//! A policy's status, computed from what its kinds report.

use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    api::{
        ClusterIds, Counts, HeldDeletions, KindRef, KindStatus, LIST_LIMIT, NotReady, ProblemEntry,
        ReadyReason, ReportRef, Restored, Servers, Summary, SyncPolicy, SyncPolicyStatus, marks,
    },
    operator::conditions::{ConditionParts, count, ready_conditions, stamp},
    ownership::protection,
    plan::Scope,
    sync::{KindReport, KindSummary},
};

/// All that a reconcile knows.
#[derive(Default)]
pub struct StatusInput {
    pub report: Option<ReportRef>,
    /// What is wrong with the policy as a whole.
    pub not_ready: Option<NotReady>,
    /// None while they are not known. What the status has then stays.
    pub clusters: Option<ClusterIds>,
    pub servers: Option<Servers>,
    /// Each kind of the spec, then each that left it and is not yet released.
    pub kinds: Vec<(KindRef, KindReport)>,
    pub namespaces: Vec<String>,
    pub held_deletions: Option<HeldDeletions>,
    pub restored: Option<Restored>,
    /// The namespaces whose labels cannot be kept in step.
    pub namespace_problems: Vec<ProblemEntry>,
    /// None while it is not known. What the status says then stays.
    pub matches_no_namespace: Option<bool>,
    /// Likewise.
    pub lacks_protection: Option<bool>,
}

pub fn summarise(policy: &SyncPolicy, mut input: StatusInput, now: Timestamp) -> SyncPolicyStatus {
    let paused = input.restored.as_ref().map(|restored| paused(policy, restored));
    input.not_ready = input.not_ready.into_iter().chain(paused).min_by_key(|not_ready| not_ready.reason);
    let unset = SyncPolicyStatus::default();
    let previous = policy.status.as_ref().unwrap_or(&unset);
    let generation = policy.metadata.generation.unwrap_or_default();
    let mut status = SyncPolicyStatus {
        observed_generation: generation,
        clusters: input.clusters.or_else(|| previous.clusters.clone()),
        servers: input.servers.or_else(|| previous.servers.clone()),
        namespaces: input.namespaces,
        held_deletions: input.held_deletions,
        restored: input.restored,
        report: input.report,
        ..SyncPolicyStatus::default()
    };
    let healthy = if policy.spec.suspend || status.restored.is_some() {
        ReadyReason::Suspended
    } else {
        ReadyReason::Synced
    };
    for (id, report) in input.kinds {
        let (reason, message) = match (report.not_ready, &report.summary, &input.not_ready) {
            (Some(not_ready), _, _) => (not_ready.reason, not_ready.message),
            (None, Some(_), _) => (healthy, report.notice.unwrap_or_default()),
            (None, None, Some(not_ready)) => (not_ready.reason, not_ready.message.clone()),
            (None, None, None) => while_starting(previous, generation, &id),
        };
        let summary =
            report.summary.or(report.interim).unwrap_or_else(|| KindSummary::recorded(previous, &id));
        status.orphans.extend(summary.orphans);
        status.problems.extend(summary.problems);
        let in_spec = policy.spec.kinds.iter().find(|kind| kind.id == id);
        status.kinds.push(KindStatus {
            prefix_names: previous.prefix_names(&id).or(in_spec.map(|kind| kind.prefix_names == Some(true))),
            id,
            ready: reason.is_ready(),
            reason: reason.to_string(),
            message,
            counts: summary.counts,
        });
    }
    let namespace_problems = i64::try_from(input.namespace_problems.len()).unwrap_or(i64::MAX);
    status.problems.extend(input.namespace_problems);
    status.orphans.sort_by(|a, b| a.object.sort_key().cmp(&b.object.sort_key()));
    status.problems.sort_by(|a, b| a.object.sort_key().cmp(&b.object.sort_key()));
    status.orphans.truncate(LIST_LIMIT);
    status.problems.truncate(LIST_LIMIT);
    let mut counts: Counts = status.kinds.iter().map(|kind| kind.counts).sum();
    counts.problems += namespace_problems;
    status.summary = Some(Summary { kinds: policy.spec.kinds.len().try_into().unwrap_or_default(), counts });

    let (reason, mut message) = readiness(input.not_ready, &status.kinds, healthy);
    for (applies, caveat) in
        [(input.matches_no_namespace, Scope::NO_MATCH), (input.lacks_protection, protection::MISSING)]
    {
        let applied = || previous.ready().is_some_and(|ready| ready.message.contains(caveat));
        if reason.is_ready() && applies.unwrap_or_else(applied) {
            message = format!("{message}, but {caveat}");
        }
    }
    let mut conditions = ready_conditions(reason, message);
    conditions.extend([orphaned(&status, counts), degraded(&policy.name_any(), &status, counts)]);
    status.conditions = stamp(conditions, &previous.conditions, generation, now);
    status
}

fn paused(policy: &SyncPolicy, restored: &Restored) -> NotReady {
    let (name, token) = (policy.name_any(), &restored.token);
    let mut message = format!(
        "the control plane has gone back in time, so nothing is written; to see what going on would do, run: \
         syncer resume {name}, or annotate the policy {}={token}",
        marks::RESUME
    );
    // The token of an earlier pause stays on the policy, and is no mistake.
    if let Some(given) = policy.resume_token().filter(|_| policy.epoch() == 0) {
        message = format!("{message}; its present value, {given:?}, is not the token");
    }
    NotReady::new(ReadyReason::Restored, message)
}

/// A restart changes nothing: until its first pass, a kind stands as it did for this spec.
fn while_starting(previous: &SyncPolicyStatus, generation: i64, id: &KindRef) -> (ReadyReason, String) {
    if previous.observed_generation == generation
        && let Some(known) = previous.kinds.iter().find(|known| known.id == *id)
        && let Ok(reason) = known.reason.parse()
    {
        return (reason, known.message.clone());
    }
    (ReadyReason::Starting, format!("{id} is making its first pass"))
}

fn readiness(
    not_ready: Option<NotReady>,
    kinds: &[KindStatus],
    healthy: ReadyReason,
) -> (ReadyReason, String) {
    let unready = kinds.iter().filter(|kind| !kind.ready);
    let unready = unready.filter_map(|kind| Some((kind.reason.parse().ok()?, kind.message.clone())));
    let worst = not_ready
        .map(|not_ready| (not_ready.reason, not_ready.message))
        .into_iter()
        .chain(unready)
        .min_by_key(|found| found.0);
    worst.unwrap_or_else(|| match healthy {
        ReadyReason::Suspended => {
            (healthy, "spec.suspend is set: objects are counted but not written".into())
        }
        _ => (healthy, format!("{} in step", count(kinds.len().try_into().unwrap_or_default(), "kind"))),
    })
}

fn orphaned(status: &SyncPolicyStatus, counts: Counts) -> ConditionParts {
    if counts.orphaned == 0 {
        return ("Orphaned", false, "NoOrphans", "every object has its other side".into());
    }
    let first = status.orphans.first().map(|first| format!(", first {} ({})", first.object, first.reason));
    ("Orphaned", true, "OrphansFound", count(counts.orphaned, "orphan") + &first.unwrap_or_default())
}

fn degraded(policy: &str, status: &SyncPolicyStatus, counts: Counts) -> ConditionParts {
    if let Some(HeldDeletions { count: held, token, .. }) = &status.held_deletions {
        let message = format!(
            "{} held; to list or undo, run: syncer deletions {policy}; to approve, run: kubectl annotate syncpolicy \
             {policy} --overwrite {}={token}",
            count(*held, "workspace deletion"),
            marks::APPROVE_DELETIONS,
        );
        return ("Degraded", true, "DeletionsHeld", message);
    }
    if counts.problems == 0 {
        return ("Degraded", false, "NoProblems", "no object has a problem".into());
    }
    let first = status
        .problems
        .first()
        .map(|first| format!(", first {} ({}): {}", first.object, first.reason, first.message));
    ("Degraded", true, "ProblemsFound", count(counts.problems, "problem") + &first.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::SyncPolicySpec;

    fn advance(policy: &mut SyncPolicy, reports: [KindReport; 2], second: i64) -> Vec<String> {
        let kinds = ["A", "B"].map(|kind| KindRef::new("v1", kind)).into_iter().zip(reports).collect();
        let input = StatusInput { kinds, ..StatusInput::default() };
        let status = summarise(policy, input, Timestamp::from_second(second).unwrap());
        let status = policy.status.insert(status);
        status
            .conditions
            .iter()
            .filter(|c| c.status == "True")
            .map(|c| format!("{}/{}", c.type_, c.reason))
            .collect()
    }

    fn passed(orphaned: i64) -> KindReport {
        KindReport {
            summary: Some(KindSummary {
                counts: Counts { orphaned, ..Counts::default() },
                ..KindSummary::default()
            }),
            ..KindReport::default()
        }
    }

    fn failing(reason: ReadyReason) -> KindReport {
        KindReport { not_ready: Some(NotReady::new(reason, "why")), ..KindReport::default() }
    }

    #[test]
    fn the_worst_kind_decides_and_orphans_leave_it_ready() {
        use ReadyReason::{Forbidden, InvalidSpec, KindNotServed};
        let cases: [(_, &[&str]); 4] = [
            ([passed(0), KindReport::default()], &["Reconciling/Starting"]),
            ([passed(1), passed(0)], &["Ready/Synced", "Orphaned/OrphansFound"]),
            ([failing(KindNotServed), failing(Forbidden)], &["Reconciling/Forbidden"]),
            ([failing(Forbidden), failing(InvalidSpec)], &["Stalled/InvalidSpec"]),
        ];
        for (reports, expected) in cases {
            assert_eq!(advance(&mut SyncPolicy::new("p", SyncPolicySpec::default()), reports, 0), expected);
        }
    }

    #[test]
    fn a_restart_keeps_the_status_but_a_new_spec_starts_over() {
        let mut policy = SyncPolicy::new("p", SyncPolicySpec::default());
        advance(&mut policy, [passed(3), passed(0)], 0);
        let settled = policy.status.clone();
        advance(&mut policy, [KindReport::default(), passed(0)], 60);
        assert_eq!(policy.status, settled);
        policy.metadata.generation = Some(2);
        let conditions = advance(&mut policy, [KindReport::default(), passed(0)], 120);
        assert_eq!(conditions, ["Reconciling/Starting", "Orphaned/OrphansFound"]);
    }
}
