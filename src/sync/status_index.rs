//! Each pair's status after its last reconcile, and the sums of them.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::report::KindSummary;
use crate::{
    api::{Counts, KindRef, LIST_LIMIT, ObjectRef, OrphanEntry, Problem, ProblemEntry, ProblemReason, State},
    object::Key,
    plan::{Orphan, PairStatus},
};

/// A pair's status as it is kept. Few pairs have trouble, and the others pay one pointer for it.
#[derive(Default)]
pub struct StatusEntry {
    state: Option<State>,
    /// Where the status lists the pair's orphan or problem.
    place: Option<Box<ListPlace>>,
}

/// Under a prefix, one pair's name in the control plane can be another's in the workspace.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ListPlace {
    status_key: Key,
    pair_key: Key,
}

impl StatusEntry {
    /// Whether the pair counts for nothing in its policy's status.
    pub fn is_blank(&self) -> bool {
        self.state.is_none() && self.place.is_none()
    }
}

#[derive(Default)]
pub struct StatusIndex {
    counts: Counts,
    orphans: BTreeMap<ListPlace, Orphan>,
    problems: BTreeMap<ListPlace, Problem>,
    /// Reasons stay, at 0, so that their metrics do.
    pub by_reason: BTreeMap<ProblemReason, i64>,
}

impl StatusIndex {
    pub fn status(&self, entry: &StatusEntry) -> PairStatus {
        let at = entry.place.as_deref();
        PairStatus {
            state: entry.state,
            orphan: at.and_then(|at| self.orphans.get(at)).copied(),
            problem: at.and_then(|at| self.problems.get(at)).cloned(),
        }
    }

    /// Replaces `entry`'s status. `status_key` is the name under which the policy's status should list the pair.
    pub fn set(&mut self, entry: &mut StatusEntry, status: PairStatus, pair_key: Key, status_key: Key) {
        let at = ListPlace { status_key, pair_key };
        self.count(entry.state, -1);
        if let Some(old) = entry.place.take() {
            self.orphans.remove(&old);
            if let Some(problem) = self.problems.remove(&old) {
                *self.by_reason.entry(problem.reason).or_default() -= 1;
            }
        }
        entry.state = status.state;
        self.count(entry.state, 1);
        if status.orphan.is_some() || status.problem.is_some() {
            entry.place = Some(Box::new(at.clone()));
        }
        if let Some(orphan) = status.orphan {
            self.orphans.insert(at.clone(), orphan);
        }
        if let Some(problem) = status.problem {
            *self.by_reason.entry(problem.reason).or_default() += 1;
            self.problems.insert(at, problem);
        }
    }

    fn count(&mut self, state: Option<State>, by: i64) {
        match state {
            Some(State::Full) => self.counts.full += by,
            Some(State::Observed) => self.counts.observed += by,
            Some(State::Orphaned) => self.counts.orphaned += by,
            None => {}
        }
    }

    pub fn summary(&self, kind: &KindRef) -> KindSummary {
        let object = |at: &ListPlace| ObjectRef {
            kind: kind.clone(),
            namespace: at.status_key.namespace().into(),
            name: at.status_key.name().into(),
        };
        let orphans = self.orphans.iter().take(LIST_LIMIT).map(|(at, orphan)| OrphanEntry {
            object: object(at),
            reason: orphan.reason.to_string(),
            since: Time(orphan.since),
        });
        let problems = self.problems.iter().take(LIST_LIMIT).map(|(at, problem)| ProblemEntry {
            object: object(at),
            reason: problem.reason.to_string(),
            message: problem.message.clone(),
        });
        let counts = Counts { problems: self.by_reason.values().sum(), ..self.counts };
        KindSummary { counts, orphans: orphans.collect(), problems: problems.collect() }
    }
}

/// The statuses that a summary lists, by where it lists them. After a restart they keep an orphan's
/// `since`, and keep events from repeating.
pub fn recall(summary: &KindSummary) -> HashMap<Key, PairStatus> {
    let mut known = HashMap::<Key, PairStatus>::new();
    for entry in &summary.orphans {
        let orphan = entry.reason.parse().ok().map(|reason| Orphan { reason, since: entry.since.0 });
        known.entry(entry.object.key()).or_default().orphan = orphan;
    }
    for entry in &summary.problems {
        let problem = entry.reason.parse().ok().map(|reason| Problem::new(reason, &entry.message));
        known.entry(entry.object.key()).or_default().problem = problem;
    }
    known
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_pairs_that_are_listed_under_one_name_are_counted_apart() {
        let kind = KindRef { api_version: "v1".into(), kind: "ConfigMap".into() };
        let shared_name = Key::new("prod-a", "x");
        let mut pairs = ["a", "prod-a"].map(|namespace| (Key::new(namespace, "x"), StatusEntry::default()));
        let mut index = StatusIndex::default();
        for (problem, expected) in [(Some(Problem::new(ProblemReason::Rejected, "no")), 2), (None, 0)] {
            for (key, entry) in &mut pairs {
                let status = PairStatus { problem: problem.clone(), ..PairStatus::default() };
                index.set(entry, status, key.clone(), shared_name.clone());
            }
            let summary = index.summary(&kind);
            assert_eq!((summary.counts.problems, summary.problems.len() as i64), (expected, expected));
        }
    }
}
