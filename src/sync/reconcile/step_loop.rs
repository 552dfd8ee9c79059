//! Asks the planner for a step, has it executed, and asks again until there is none.
//!
//! The operator, `syncer plan` and `syncer explain` all run this loop. Only the [`Executor`] differs.

use std::sync::Arc;

use jiff::Timestamp;

use super::{error::StepError, state::PairState};
use crate::{
    api::{Problem, marks::Marks},
    object::{Key, Object, PerSide, Side},
    plan::{
        self, Action, Decision, DeletionFacts, Peers, PlanInput, Refusal, Relatives, Scope, Step, TriedStep,
        Up, gate::Denial,
    },
    sync::served::SyncedKind,
};

/// More steps than any pair needs.
const MAX_STEPS: usize = 16;

/// A pair's two objects, their namespaces and their relatives.
#[derive(Clone)]
pub struct PairObjects {
    /// With the namespace as the workspace calls it.
    pub key: Key,
    pub objects: PerSide<Option<Object>>,
    pub namespaces: PerSide<Option<Arc<Object>>>,
    pub relatives: Relatives,
}

impl PairObjects {
    pub fn object(&self, side: Side) -> Option<&Object> {
        self.objects[side].as_ref()
    }

    /// Where a policy's status lists the pair: by the control plane's name for it if it has an object
    /// there, else by the workspace's.
    pub fn status_key(&self, scope: &Scope) -> Key {
        let side = if self.objects.control_plane.is_some() { Side::ControlPlane } else { Side::Workspace };
        scope.key_on(side, &self.key)
    }

    /// The problem that the control-plane object is annotated with.
    pub fn marked_problem(&self) -> Option<Problem> {
        Marks::of(self.object(Side::ControlPlane)).problem()
    }
}

pub trait Executor {
    /// Carries `step` out, and leaves its result in `steps`.
    fn execute(
        &mut self,
        steps: &mut StepLoop<'_>,
        step: &Step,
    ) -> impl Future<Output = Result<Next, StepError>> + Send;

    fn recover(&mut self, steps: &mut StepLoop<'_>, action: Action, error: StepError) -> Recovery;
}

/// What follows a step that was carried out.
pub enum Next {
    Decide,
    /// Only the watch can say what a delete led to.
    WaitForWatch,
}

/// What follows a step that was not.
pub enum Recovery {
    /// Go on with the steps that do not depend on this one.
    Skip(Refusal),
    Stop,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LoopEnd {
    /// No step is left that could be taken now.
    Settled,
    /// The executor chose to stop.
    Stopped,
    TooManySteps,
}

pub struct StepLoop<'a> {
    pub kind: &'a SyncedKind,
    pub pair: PairObjects,
    pub state: PairState,
    /// The last state of a deleted workspace object, until what it calls for has been done.
    pub tombstone: Option<Object>,
    /// The steps that the planner must not offer again in this reconcile.
    pub tried: Vec<TriedStep>,
    pub deletion: DeletionFacts,
    /// Nothing is written, but for a release.
    pub is_suspended: bool,
    pub peers: Arc<Peers>,
}

impl<'a> StepLoop<'a> {
    pub fn new(kind: &'a SyncedKind, peers: Arc<Peers>, pair: PairObjects, state: PairState) -> Self {
        Self {
            kind,
            pair,
            state,
            tombstone: None,
            tried: Vec::new(),
            peers,
            deletion: DeletionFacts::default(),
            is_suspended: kind.rules.suspend,
        }
    }

    /// Puts a question to the planner.
    pub fn ask<T>(&self, question: impl FnOnce(&PlanInput<'_>) -> T) -> T {
        let control_plane = self.pair.object(Side::ControlPlane);
        question(&PlanInput {
            rules: &self.kind.rules,
            key: &self.pair.key,
            control_plane,
            workspace: self.pair.object(Side::Workspace),
            tombstone: self.tombstone.as_ref(),
            control_plane_namespace: self.pair.namespaces.control_plane.as_deref(),
            workspace_namespace: self.pair.namespaces.workspace.as_deref(),
            status_subresource: self.kind.served.control_plane.status_subresource,
            deletion: self.deletion,
            peers: &self.peers,
            relatives: &self.pair.relatives,
            tried: &self.tried,
            contested: self.state.contest.problem(),
            last_applied: self.state.last_applied,
            conflicts: self.state.conflicts,
            known_unsent: control_plane
                .is_some_and(|source| self.state.unsent_source.as_deref() == Some(&source.meta.uid)),
            // Timestamps on objects have whole seconds.
            now: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
        })
    }

    /// Returns the last decision, without its step.
    pub async fn run(&mut self, executor: &mut impl Executor) -> (Decision, LoopEnd) {
        let mut steps_taken = 0;
        loop {
            let mut decision = self.decide();
            let Some(step) = decision.step.take() else { return (decision, LoopEnd::Settled) };
            if self.is_suspended && step.action() != Action::Up(Up::Release) {
                // Nothing is tried, so a problem that a write met earlier still stands.
                let status = &mut decision.pair_status;
                status.problem = status.problem.take().or_else(|| self.pair.marked_problem());
                return (decision, LoopEnd::Settled);
            }
            if steps_taken == MAX_STEPS {
                return (decision, LoopEnd::TooManySteps);
            }
            steps_taken += 1;
            match executor.execute(self, &step).await {
                Ok(Next::Decide) => {}
                Ok(Next::WaitForWatch) => return (decision, LoopEnd::Settled),
                Err(StepError::Denied(Denial::KindIsGoing)) => self.deletion.kind_is_going = true,
                Err(StepError::Deferred) => self.tried.push(TriedStep::deferred(step.action())),
                Err(error) => {
                    let is_dealt_with = self.accept_partial_status(step.action(), &error);
                    if !is_dealt_with {
                        match executor.recover(self, step.action(), error) {
                            Recovery::Skip(refusal) => {
                                self.tried.push(TriedStep::refused(step.action(), refusal))
                            }
                            Recovery::Stop => return (decision, LoopEnd::Stopped),
                        }
                    }
                }
            }
        }
    }

    /// Kubernetes' versions disagree about the status of its own kinds. That is nobody's problem, as long
    /// as the rest of the status can come up.
    fn accept_partial_status(&mut self, action: Action, error: &StepError) -> bool {
        let StepError::Request(_, error) = error else { return false };
        if !action.copies_status() || !self.kind.rules.kind.is_built_in() {
            return false;
        }
        let fields = error.invalid_fields();
        self.tried.push(TriedStep::refused(action, Refusal { fields, ..Refusal::default() }));
        let is_accepted = self.ask(plan::has_partial_status);
        if !is_accepted {
            self.tried.pop();
        }
        is_accepted
    }

    fn decide(&mut self) -> Decision {
        // The tombstone is used only until it calls for nothing more. Later it would undo the steps that
        // are taken because the copy is gone.
        if self.tombstone.is_some() && self.ask(plan::decide_from_tombstone).is_none() {
            self.tombstone = None;
        }
        self.state.unsent_source = match self.pair.object(Side::ControlPlane) {
            Some(source) if self.ask(|input| input.is_unsent()) => Some(source.meta.uid.as_str().into()),
            _ => None,
        };
        if self.kind.served.workspace.is_none() {
            return self.ask(plan::decide_unserved);
        }
        self.ask(plan::decide)
    }
}
