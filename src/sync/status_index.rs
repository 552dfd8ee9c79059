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
    listed_at: Option<Key>,
}

impl StatusEntry {
    /// Whether the pair counts for nothing in its policy's status.
    pub fn is_blank(&self) -> bool {
        self.state.is_none() && self.listed_at.is_none()
    }
}

#[derive(Default)]
pub struct StatusIndex {
    counts: Counts,
    orphans: BTreeMap<Key, Orphan>,
    problems: BTreeMap<Key, Problem>,
    /// Reasons stay, at 0, so that their metrics do.
    pub by_reason: BTreeMap<ProblemReason, i64>,
}

impl StatusIndex {
    pub fn status(&self, entry: &StatusEntry) -> PairStatus {
        let at = entry.listed_at.as_ref();
        PairStatus {
            state: entry.state,
            orphan: at.and_then(|at| self.orphans.get(at)).copied(),
            problem: at.and_then(|at| self.problems.get(at)).cloned(),
        }
    }

    /// Replaces `entry`'s status. `at` is where the policy's status should list the pair.
    pub fn set(&mut self, entry: &mut StatusEntry, status: PairStatus, at: Key) {
        self.count(entry.state, -1);
        if let Some(old) = entry.listed_at.take() {
            self.orphans.remove(&old);
            if let Some(problem) = self.problems.remove(&old) {
                *self.by_reason.entry(problem.reason).or_default() -= 1;
            }
        }
        entry.state = status.state;
        self.count(entry.state, 1);
        if status.orphan.is_some() || status.problem.is_some() {
            entry.listed_at = Some(at.clone());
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
        let object = |at: &Key| ObjectRef {
            kind: kind.clone(),
            namespace: at.namespace().into(),
            name: at.name().into(),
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
