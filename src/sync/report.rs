//! What a kind tells its policy, which is the one writer of the policy's status.

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::tasks::Trigger;
use crate::api::{Counts, KindRef, NotReady, OrphanEntry, ProblemEntry, ReadyReason, SyncPolicyStatus};

/// One kind's counts, and its first orphans and problems.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KindSummary {
    pub counts: Counts,
    pub orphans: Vec<OrphanEntry>,
    pub problems: Vec<ProblemEntry>,
}

impl KindSummary {
    /// What `status` last said about `kind`.
    pub fn recorded(status: &SyncPolicyStatus, kind: &KindRef) -> Self {
        Self {
            counts: status
                .kinds
                .iter()
                .find(|known| known.id == *kind)
                .map(|known| known.counts)
                .unwrap_or_default(),
            orphans: status.orphans.iter().filter(|entry| entry.object.kind == *kind).cloned().collect(),
            problems: status.problems.iter().filter(|entry| entry.object.kind == *kind).cloned().collect(),
        }
    }
}

/// What a kind's controller says. With neither part, it is starting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KindReport {
    pub not_ready: Option<NotReady>,
    /// Present once the controller has reconciled every pair once.
    pub summary: Option<KindSummary>,
    /// What the status should say of a kind that is ready.
    pub notice: Option<String>,
    /// Until there is a summary: the recorded one, with the further problems that have been found so far.
    pub interim: Option<KindSummary>,
    /// Set with the summary.
    pub is_namespaced: bool,
}

impl KindReport {
    pub fn is_starting(&self) -> bool {
        self.not_ready.is_none() && self.summary.is_none()
    }
}

pub struct Reporter {
    report: Mutex<KindReport>,
    /// What keeps the kind's CRD from being published, or else what there is to say about it.
    publishing: Mutex<Result<Option<String>, NotReady>>,
    /// What keeps the workspace's Events from being repeated.
    relaying: Mutex<Option<NotReady>>,
    /// What the policy's status said about the kind when it started.
    recorded: KindSummary,
    trigger: Trigger,
    /// Signalled each time that the kind is found not to be served.
    pub not_served: Notify,
}

impl Reporter {
    pub fn new(recorded: KindSummary, trigger: Trigger) -> Self {
        Self {
            report: Mutex::default(),
            publishing: Mutex::new(Ok(None)),
            relaying: Mutex::default(),
            recorded,
            trigger,
            not_served: Notify::new(),
        }
    }

    pub fn report(&self) -> KindReport {
        let report = self.report.lock().clone();
        let not_ready = report.not_ready.or_else(|| self.relaying.lock().clone());
        match self.publishing.lock().clone() {
            Ok(notice) => KindReport { not_ready, notice, ..report },
            // A CRD that could not be published is why the control plane does not serve the kind.
            Err(why) => KindReport { not_ready: Some(why), ..report },
        }
    }

    pub fn set(&self, report: KindReport) {
        if report.not_ready.as_ref().is_some_and(|why| why.reason == ReadyReason::KindNotServed) {
            self.not_served.notify_one();
        }
        let mut current = self.report.lock();
        if *current != report {
            *current = report;
            self.trigger.fire();
        }
    }

    /// The kind's last summary stands.
    pub fn set_not_ready(&self, not_ready: NotReady) {
        let report = self.report.lock().clone();
        self.set(KindReport { not_ready: Some(not_ready), notice: None, ..report });
    }

    /// Takes the problems from the summary of only some pairs, if it has more than were reported. The other
    /// counts stand, since they would be too low.
    pub fn set_early_problems(&self, partial: KindSummary) {
        let mut summary = self.last_summary();
        if partial.counts.problems <= summary.counts.problems {
            return;
        }
        (summary.counts.problems, summary.problems) = (partial.counts.problems, partial.problems);
        let mut report = self.report.lock();
        if report.summary.is_some() {
            report.summary = Some(summary);
        } else {
            report.interim = Some(summary);
        }
        self.trigger.fire();
    }

    pub fn set_publishing(&self, outcome: Result<Option<String>, NotReady>) {
        *self.publishing.lock() = outcome;
        self.trigger.fire();
    }

    pub fn set_relaying(&self, not_ready: Option<NotReady>) {
        if std::mem::replace(&mut *self.relaying.lock(), not_ready.clone()) != not_ready {
            self.trigger.fire();
        }
    }

    pub fn last_summary(&self) -> KindSummary {
        let report = self.report.lock();
        report.summary.as_ref().or(report.interim.as_ref()).unwrap_or(&self.recorded).clone()
    }
}
