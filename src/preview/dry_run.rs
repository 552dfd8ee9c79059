//! An executor that writes nothing: each step is a dry run, and the next is decided on what it would leave.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::simulate;
use crate::{
    api::NotReady,
    cluster::{Cluster, Error, WriteFailure},
    object::{Object, PerSide, Side, Write},
    plan::{
        Action, Down, LiveCheck, PairStatus, Step, Target, TargetResource, TriedStep,
        gate::{self, Denial},
    },
    sync::{
        SyncedKind,
        reconcile::{
            Executor, LoopEnd, Next, PairObjects, Recovery, StepError, StepLoop, live_reads::LiveReads,
            writer,
        },
    },
};

pub struct DryRunStep {
    pub action: Action,
    /// The server accepted a dry run. It cannot judge a write that needs an earlier one to be real.
    pub checked: bool,
}

/// What the operator would do to a pair, and where that would leave it.
pub struct Preview {
    pub steps: Vec<DryRunStep>,
    pub pair_status: PairStatus,
    pub after: PairObjects,
    /// The side and the answer of a server that refused one of a person's writes.
    pub refused: Option<(Side, String)>,
}

impl Preview {
    /// Whether the operator's write would be refused as its dry run was.
    pub fn is_refusal(error: &Error) -> bool {
        error.outcome() == WriteFailure::Rejected && !error.is_ownership_denial()
    }
}

/// How far one side of the simulated pair is from what its server has.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Divergence {
    None,
    /// The object has been written to, which the server knows nothing of.
    Written,
    /// The object, its namespace or its kind exists only in the simulation, or is gone only there.
    Simulated,
}

pub(super) struct DryRunExecutor {
    divergence: PerSide<Divergence>,
    done: Vec<DryRunStep>,
    /// Why the preview was given up, if a cluster did not answer.
    unreachable: Option<NotReady>,
}

impl DryRunExecutor {
    pub fn new(control_plane: Divergence) -> Self {
        Self {
            divergence: PerSide { control_plane, workspace: Divergence::None },
            done: Vec::new(),
            unreachable: None,
        }
    }

    /// What the steps that a person has `asked` for and then the operator would do. `None` if the pair has changed since it was read.
    pub async fn preview(
        mut self,
        mut steps: StepLoop<'_>,
        asked: &[Step],
    ) -> Result<Option<Preview>, NotReady> {
        for step in asked {
            let target = step.target();
            match self.dry_run(steps.kind, steps.kind.clusters.cluster(target.side), step).await {
                Ok(answer) => self.assume(&mut steps.pair, target, step.proposed_write(), answer),
                Err(error) if error.outcome() == WriteFailure::Conflict => return Ok(None),
                Err(error) => {
                    let refused = Some((target.side, error.on(target.side)));
                    return Ok(Some(Preview {
                        steps: Vec::new(),
                        pair_status: PairStatus::default(),
                        after: steps.pair,
                        refused,
                    }));
                }
            }
        }
        let (decision, end) = steps.run(&mut self).await;
        match (end, self.unreachable) {
            (_, Some(not_ready)) => Err(not_ready),
            (LoopEnd::Stopped, None) => Ok(None),
            (LoopEnd::Settled | LoopEnd::TooManySteps, None) => Ok(Some(Preview {
                steps: self.done,
                pair_status: decision.pair_status,
                after: steps.pair,
                refused: None,
            })),
        }
    }

    /// Runs the gate's reads, where the servers have the objects that they are about.
    async fn verify(&self, steps: &StepLoop<'_>, check: &LiveCheck) -> Result<(), StepError> {
        let reads_copy = matches!(check, LiveCheck::CopyGone | LiveCheck::StillOrphaned);
        let side = if reads_copy { Side::Workspace } else { Side::ControlPlane };
        if self.divergence[side] == Divergence::Simulated {
            return Ok(());
        }
        // A preview sends nothing, so it may share the reads of the last moments.
        let seen_at = Instant::now() - Duration::from_millis(500);
        let reads = LiveReads::for_command(steps.kind, &steps.pair.key, seen_at);
        let facts = reads.gather(check).await?.fact;
        Ok(steps.ask(|input| gate::verify(check, input, &facts))?)
    }

    /// The server's answer, or `None` if it cannot be asked.
    async fn dry_run(
        &self,
        kind: &SyncedKind,
        cluster: &Cluster,
        step: &Step,
    ) -> Result<Option<Object>, Error> {
        let target = step.target();
        if self.divergence[target.side] == Divergence::Simulated && target.resource == TargetResource::Synced
        {
            return Ok(None);
        }
        let json = writer::dry_run(step, cluster, &kind.resource_of(target)).await?;
        // A delete may be answered with a Status.
        Ok(Some(Object::parse(&json).unwrap_or_default()))
    }

    /// Changes `pair` as `write` would.
    fn assume(&mut self, pair: &mut PairObjects, target: &Target, write: &Write, answer: Option<Object>) {
        let side = target.side;
        let before = match target.resource {
            TargetResource::Synced => pair.object(side),
            TargetResource::Namespace => pair.namespaces[side].as_deref(),
        };
        let is_answer_exact = self.divergence[side] == Divergence::None && !matches!(write, Write::Delete(_));
        let result = match answer {
            Some(answer) if is_answer_exact => Some(answer),
            answer => simulate::after(before, write, answer),
        };
        let result = result.filter(|object| !simulate::is_gone(object));
        if before.is_none() || result.is_none() {
            self.divergence[side] = Divergence::Simulated;
        } else if self.divergence[side] == Divergence::None {
            self.divergence[side] = Divergence::Written;
        }
        match target.resource {
            TargetResource::Synced => pair.objects[side] = result,
            TargetResource::Namespace => pair.namespaces[side] = result.map(Arc::new),
        }
    }
}

impl Executor for DryRunExecutor {
    async fn execute(&mut self, steps: &mut StepLoop<'_>, step: &Step) -> Result<Next, StepError> {
        let (action, target) = (step.action(), step.target());
        if let Some(check) = step.check() {
            self.verify(steps, check).await?;
        }
        let cluster = writer::connection(steps, target).await?;
        let answer = match self.dry_run(steps.kind, &cluster, step).await {
            // The operator is exempt from those rules; the person who makes its dry runs is not.
            Err(error) if error.is_ownership_denial() => None,
            answer => answer.map_err(StepError::on(target.side))?,
        };
        if action == Action::Down(Down::TryCreate) {
            steps.tried.push(TriedStep::done(action));
            return Ok(Next::Decide);
        }

        let checked = answer.is_some();
        let hash = |pair: &PairObjects| Some(step.desired_hash()?.hash_with(pair.object(target.side)?));
        let hash_before = hash(&steps.pair);
        self.assume(&mut steps.pair, target, step.proposed_write(), answer);
        let is_noop = hash_before.is_some() && hash_before == hash(&steps.pair);
        if !is_noop {
            self.done.push(DryRunStep { action, checked });
        }
        match steps.pair.object(target.side) {
            Some(result) => {
                if let Some(desired) = step.desired_hash() {
                    steps.state.last_applied.record(desired, result);
                }
                // The server does not remember a dry run, so its answers could call for the same step again.
                steps.tried.push(TriedStep::done(action));
            }
            // For the operator, what follows an object's going is a new reconcile.
            None => steps.tried.clear(),
        }
        Ok(Next::Decide)
    }

    /// There is no retry, so an error that might pass is a problem at once.
    fn recover(&mut self, _: &mut StepLoop<'_>, action: Action, error: StepError) -> Recovery {
        match &error {
            StepError::Denied(Denial::CacheIsStale | Denial::ReadsTooOld) => Recovery::Stop,
            StepError::Request(_, error) if error.outcome() == WriteFailure::Conflict => Recovery::Stop,
            StepError::Request(Some(side), error)
                if error.code().is_none() && error.outcome() == WriteFailure::Failed =>
            {
                self.unreachable = Some(error.not_ready(side));
                Recovery::Stop
            }
            _ => Recovery::Skip(error.into_refusal(action)),
        }
    }
}
