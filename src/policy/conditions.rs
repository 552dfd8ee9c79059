//! A policy's status, computed from what its kinds report.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;

use crate::api::{
    ClusterIds, Counts, HeldDeletions, KindRef, KindStatus, LIST_LIMIT, NotReady, OrphanEntry, ProblemEntry,
    ReadyReason, Summary, SyncPolicy, SyncPolicyStatus, marks,
};

/// All that the policy's controller knows.
pub struct StatusInput {
    /// What is wrong with the policy as a whole.
    pub not_ready: Option<NotReady>,
    pub clusters: Option<ClusterIds>,
    /// Each kind of the spec, then each that left it and is not yet released.
    pub kinds: Vec<(KindRef, KindReport)>,
    pub namespaces: Vec<String>,
    pub held_deletions: Option<HeldDeletions>,
}

pub fn summarise(policy: &SyncPolicy, findings: StatusInput, now: Timestamp) -> SyncPolicyStatus {
    let unset = SyncPolicyStatus::default();
    let previous = policy.status.as_ref().unwrap_or(&unset);
    let generation = policy.metadata.generation.unwrap_or_default();
    let mut status = SyncPolicyStatus {
        observed_generation: generation,
        clusters: findings.clusters,
        namespaces: findings.namespaces,
        held_deletions: findings.held_deletions,
        ..SyncPolicyStatus::default()
    };
    let healthy = if policy.spec.suspend { ReadyReason::Suspended } else { ReadyReason::Synced };
    for (id, report) in findings.kinds {
        // A restart changes nothing: until its first pass, a kind stands as it did for this spec.
        let known =
            previous.kinds.iter().find(|known| known.id == id && previous.observed_generation == generation);
        let known = known.and_then(|known| Some((known.reason.parse().ok()?, known.message.clone())));
        let not_ready =
            report.not_ready.or_else(|| findings.not_ready.clone().filter(|_| report.tally.is_none()));
        let (reason, message) = match (not_ready, &report.tally) {
            (Some(not_ready), _) => (not_ready.reason, not_ready.message),
            (None, Some(_)) => (healthy, String::new()),
            (None, None) => {
                known.unwrap_or((ReadyReason::Starting, format!("{id} is making its first pass")))
            }
        };
        let tally = report.tally.unwrap_or_else(|| KindSummary::recorded(previous, &id));
        status.orphans.extend(tally.orphans);
        status.problems.extend(tally.problems);
        status.kinds.push(KindStatus {
            id,
            ready: reason.is_ready(),
            reason: reason.to_string(),
            message,
            counts: tally.counts,
        });
    }
    status.orphans.sort_by(|a, b| a.object.sort_key().cmp(&b.object.sort_key()));
    status.problems.sort_by(|a, b| a.object.sort_key().cmp(&b.object.sort_key()));
    status.orphans.truncate(LIST_LIMIT);
    status.problems.truncate(LIST_LIMIT);
    let counts: Counts = status.kinds.iter().map(|kind| kind.counts).sum();
    status.summary = Some(Summary { kinds: policy.spec.kinds.len().try_into().unwrap_or_default(), counts });

    let (reason, message) = readiness(findings.not_ready, &status.kinds, healthy);
    let mut conditions = vec![("Ready", reason.is_ready(), reason.as_str(), message.clone())];
    if !reason.is_ready() {
        conditions.push((
            if reason.is_stalled() { "Stalled" } else { "Reconciling" },
            true,
            reason.as_str(),
            message,
        ));
    }
    conditions.extend([orphaned(&status, counts), degraded(&policy.name_any(), &status, counts)]);
    let condition = |(type_, holds, reason, message): ConditionParts| {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.conditions.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    status.conditions = conditions.into_iter().map(condition).collect();
    status
}

/// A condition's type, truth, reason and message.
type ConditionParts = (&'static str, bool, &'static str, String);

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

fn count(number: i64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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
            "{} held; to approve, run: kubectl annotate syncpolicy {policy} --overwrite {}={token}",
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
        let findings =
            StatusInput { not_ready: None, clusters: None, kinds, namespaces: vec![], held_deletions: None };
        let status = summarise(policy, findings, Timestamp::from_second(second).unwrap());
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
            not_ready: None,
            tally: Some(KindSummary {
                counts: Counts { orphaned, ..Counts::default() },
                ..KindSummary::default()
            }),
        }
    }

    fn failing(reason: ReadyReason) -> KindReport {
        KindReport { not_ready: Some(NotReady::new(reason, "why")), tally: None }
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
