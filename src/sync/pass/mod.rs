//! One pass over one pair: ask the planner, carry out its step, and ask again until there is none.

mod attempt;
mod preview;
mod setback;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

pub use self::{
    attempt::send,
    preview::{DryRunStep, Preview},
    setback::StepError,
};
use super::{
    announce::PairEvents,
    views::{KindCaches, SIDES},
};
use crate::{
    api::{OrphanReason, Problem, ProblemReason, State, marks},
    backoff,
    cluster::{Stored, WriteFailure},
    object::{Key, Object, Side, Write},
    plan::{self, Action, Contest, Decision, LastApplied, Orphan, PairStatus, PlanInput, RefusedStep, Up},
};

/// More steps than any pair needs. A pass that reaches this ends, and is retried later.
const MOST_STEPS: usize = 16;
/// After this many passes that met it, an error that might have passed is a problem.
const PATIENCE: u32 = 5;
const LONGEST_RETRY: Duration = Duration::from_secs(120);

/// What one pass leaves for the next. Losing it costs a dry run, never a wrong write.
#[derive(Default)]
pub struct PairState {
    /// The two objects' versions when the pass ended. An event that brings no others is an echo.
    pub versions: [u64; 2],
    last_applied: LastApplied,
    contest: Contest,
    /// Passes in a row that failed, with nothing changing between them.
    pub failures: u32,
    /// Passes in a row that met a server's error. Unlike a conflict, no change to the pair excuses it.
    errors: u32,
    /// A pass has found the pair in scope.
    pub known: bool,
    warned: bool,
    /// The deletion guard counts this pair.
    pub guarded: bool,
}

/// How a pass ended.
pub struct Ending {
    pub memory: PairState,
    pub pair_status: PairStatus,
    /// The pair's place, as the status lists it.
    pub at: Key,
    /// When to look again even if nothing changes.
    pub again: Option<Duration>,
    /// The pair is settled or has a problem; it was not cut short.
    pub conclusive: bool,
    pub wrote: bool,
    /// A deleted workspace object's last state, if what it called for has yet to be written.
    pub tombstone: Option<Stored>,
}

pub struct Pass {
    views: Arc<KindCaches>,
    key: Key,
    memory: PairState,
    objects: [Option<Object>; 2],
    namespaces: [Option<Arc<Object>>; 2],
    tombstone: Option<(Stored, Object)>,
    refusals: Vec<RefusedStep>,
    crd_deleting: bool,
    /// The last attempt was refused and nothing has changed, so each write is rehearsed first.
    doubtful: bool,
    wrote: bool,
    failed: bool,
    erred: bool,
    /// This pass still wants the deletion that the guard counts.
    guarded: bool,
    again: Option<Duration>,
}

fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

impl Pass {
    /// Reads the pair from the caches, which must be live.
    pub fn new(views: Arc<KindCaches>, key: Key, mut memory: PairState, tombstone: Option<Stored>) -> Self {
        let stored = SIDES.map(|side| views.object(side, &key));
        let versions = stored.each_ref().map(|stored| stored.as_ref().map_or(0, Stored::version));
        if std::mem::replace(&mut memory.versions, versions) != versions {
            memory.failures = 0;
        }
        // What cannot be read still exists: it must never pass for absent.
        let parse = |stored: Stored| {
            stored.parse().unwrap_or_else(|_| Object { too_deep: true, ..Object::default() })
        };
        Self {
            objects: stored.map(|stored| stored.map(parse)),
            namespaces: SIDES.map(|side| views.namespace(side, &key)),
            tombstone: tombstone.map(|stored| (stored.clone(), parse(stored))),
            views,
            key,
            memory,
            refusals: Vec::new(),
            crd_deleting: false,
            doubtful: false,
            wrote: false,
            failed: false,
            erred: false,
            guarded: false,
            again: None,
        }
    }

    fn object(&self, side: Side) -> Option<&Object> {
        self.objects[side as usize].as_ref()
    }

    /// The control plane's name for the pair if it has an object there, else the workspace's.
    pub fn place(&self) -> Key {
        let side =
            if self.object(Side::ControlPlane).is_some() { Side::ControlPlane } else { Side::Workspace };
        self.views.rules.scope().key_on(side, &self.key)
    }

    pub(super) fn with_input<T>(&self, ask: impl FnOnce(&PlanInput<'_>) -> T) -> T {
        ask(&PlanInput {
            rules: &self.views.rules,
            key: &self.key,
            control_plane: self.object(Side::ControlPlane),
            workspace: self.object(Side::Workspace),
            tombstone: self.tombstone.as_ref().map(|(_, last)| last),
            control_plane_namespace: self.namespaces[Side::ControlPlane as usize].as_deref(),
            workspace_namespace: self.namespaces[Side::Workspace as usize].as_deref(),
            status_subresource: self.views.served.control_plane.status_subresource,
            crd_deleting: self.crd_deleting,
            peers: &self.views.cluster_pair.shared.peers(),
            conflicts: 0,
            job_known_unsent: true,
            refusals: &self.refusals,
            contested: self.memory.contest.problem(),
            last_applied: self.memory.last_applied,
            now: now(),
        })
    }

    fn decide(&self) -> Decision {
        self.with_input(if self.views.served.workspace.is_some() {
            plan::decide
        } else {
            plan::decide_unserved
        })
    }

    /// `before` is the standing after the last pass, or as the status had it before a restart.
    pub async fn run(mut self, mut before: PairStatus, stop: CancellationToken) -> Ending {
        if !self.memory.known {
            self.recall_marks(&mut before);
        }
        self.doubtful = before.problem.is_some() && (self.memory.failures > 0 || !self.memory.known);
        if before.problem.as_ref().is_some_and(|problem| problem.reason == ProblemReason::Rejected) {
            // A field that the server dropped last time may be in its schema now.
            (self.memory.last_applied, self.doubtful) = (LastApplied::default(), true);
        }
        let mut steps = 0;
        let (decision, conclusive) = loop {
            // A departed copy has its say once. Later it would undo each step taken for its absence.
            if self.tombstone.is_some() && self.with_input(plan::decide_from_tombstone).is_none() {
                self.tombstone = None;
            }
            let mut decision = self.decide();
            let Some(step) = decision.step.take() else {
                if self.contest_ends() {
                    continue;
                }
                break (decision, true);
            };
            steps += 1;
            if self.views.rules.suspend && step.action() != Action::Up(Up::Release) {
                decision.pair_status.problem = decision.pair_status.problem.or_else(|| self.marked_problem());
                break (decision, true);
            }
            let attempt = if steps > MOST_STEPS || stop.is_cancelled() {
                Err(StepError::Stale)
            } else {
                self.attempt(&step).await
            };
            match attempt {
                // What a delete led to, only the watch can say.
                Ok(()) if matches!(step.proposed_write(), Write::Delete(_)) => break (decision, true),
                Ok(()) => {}
                Err(setback) => {
                    if !self.absorb(step.action(), setback) {
                        decision.pair_status.problem =
                            decision.pair_status.problem.or(before.problem.clone());
                        break (decision, self.memory.failures >= PATIENCE);
                    }
                }
            }
        };
        self.finish(&before, decision, conclusive)
    }

    /// A contest ends when the pair needs no repair and the last one has stood for a while.
    fn contest_ends(&mut self) -> bool {
        let contested = self.memory.contest.problem().is_some();
        if self.refusals.is_empty()
            && let Some(left) = self.memory.contest.review(Instant::now())
        {
            self.look_again(left);
        }
        contested && self.memory.contest.problem().is_none()
    }

    fn marked_problem(&self) -> Option<Problem> {
        Problem::parse(self.object(Side::ControlPlane)?.annotation(marks::PROBLEM)?)
    }

    /// Adds what the control-plane object's marks say of the time before a restart.
    fn recall_marks(&self, before: &mut PairStatus) {
        let since = self
            .object(Side::ControlPlane)
            .and_then(|object| object.annotation(marks::ORPHANED_AT)?.parse().ok());
        let orphan = since.map(|since| Orphan { reason: OrphanReason::MissingInWorkspace, since });
        before.orphan = before.orphan.or(orphan);
        before.problem = before.problem.take().or_else(|| self.marked_problem());
    }

    fn look_again(&mut self, after: Duration) {
        self.again = Some(self.again.map_or(after, |sooner| sooner.min(after)));
    }

    /// Takes in a setback. Says whether the pass can go on with other steps.
    fn absorb(&mut self, action: Action, setback: StepError) -> bool {
        self.failed |= !matches!(setback, StepError::CrdDeleting | StepError::Deferred);
        let (problem, invalid) = match setback {
            StepError::Stale => return false,
            StepError::CrdDeleting => {
                self.crd_deleting = true;
                return true;
            }
            StepError::Deferred => (None, false),
            StepError::Refused(problem) => (Some(*problem), false),
            StepError::Request(side, error) => {
                self.erred |= error.outcome() == WriteFailure::Failed;
                let tries = match error.outcome() {
                    WriteFailure::Rejected => PATIENCE,
                    WriteFailure::Failed => self.memory.errors.max(self.memory.failures),
                    WriteFailure::Conflict => self.memory.failures,
                };
                if tries < PATIENCE {
                    tracing::debug!(object = %self.key, "will retry: {}", error.on(side));
                    return false;
                }
                let terminating = error.is_namespace_terminating();
                let reason =
                    if terminating { ProblemReason::NamespaceTerminating } else { ProblemReason::Rejected };
                (Some(Problem::new(reason, error.on(side))), error.code() == Some(422))
            }
        };
        self.refusals.push(RefusedStep { action, problem, invalid });
        true
    }

    fn finish(mut self, before: &PairStatus, decision: Decision, conclusive: bool) -> Ending {
        let mut pair_status = decision.pair_status;
        let marked = self
            .object(Side::ControlPlane)
            .is_some_and(|object| object.annotation(marks::ORPHANED_AT).is_some());
        if let (Some(orphan), Some(earlier), false) = (&mut pair_status.orphan, before.orphan, marked) {
            orphan.since = if earlier.reason == orphan.reason { earlier.since } else { orphan.since };
        }
        self.memory.failures = if self.failed { self.memory.failures + 1 } else { 0 };
        if self.erred || conclusive {
            self.memory.errors = if self.erred { self.memory.errors + 1 } else { 0 };
        }
        let waits = [
            self.failed.then(|| backoff::delay(self.memory.failures, LONGEST_RETRY)),
            decision.requeue_at.map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default()),
        ];
        waits.into_iter().flatten().for_each(|wait| self.look_again(wait));

        let (views, at) = (self.views.clone(), self.place());
        if self.memory.guarded && !self.guarded && conclusive {
            self.memory.guarded = false;
            views.cluster_pair.shared.guard.lock().withdraw(&views.rules.kind, &self.key);
            views.cluster_pair.shared.news.notify_one();
        }
        let herald = PairEvents { views: &views, at: &at, control_plane: self.object(Side::ControlPlane) };
        herald.moved(before, &pair_status, self.objects.iter().all(Option::is_none));
        let unknown = self.with_input(|pair| pair.unknown_reconcile_policy().map(String::from));
        let unknown = unknown.filter(|_| pair_status.state == Some(State::Full));
        // At the first sight of a settled pair, the warning was given before the restart.
        if let Some(value) =
            unknown.as_ref().filter(|_| !self.memory.warned && (self.memory.known || self.wrote))
        {
            herald.unknown_reconcile_policy(value);
        }
        self.memory.warned = unknown.is_some();
        self.memory.known |= pair_status != PairStatus::default();
        let tombstone = self.tombstone.filter(|_| self.failed).map(|(stored, _)| stored);
        Ending {
            memory: self.memory,
            pair_status,
            at,
            again: self.again,
            conclusive,
            wrote: self.wrote,
            tombstone,
        }
    }
}
