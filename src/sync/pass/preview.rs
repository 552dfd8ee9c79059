//! A pass that writes nothing: each step is a dry run, and the next is decided on what it would leave.

use std::sync::Arc;

use super::{MOST_STEPS, PATIENCE, PairState, Pass, StepError};
use crate::{
    api::NotReady,
    cluster::{Cluster, Error, WriteFailure, WriteMode},
    object::{Object, Side, Write},
    plan::{Action, LiveCheck, PairStatus, RefusedStep, Step, Up, manual::ManualWrite},
    preview::simulate,
    sync::{
        checks,
        snapshot::{self, PairObjects},
        views::KindCaches,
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
    /// The side and the answer of a server that refused one of a person's requests.
    pub refused: Option<(Side, String)>,
}

struct Rehearsal {
    pass: Pass,
    /// By side: the object, its namespace or its kind exists only in our imagination.
    unreal: [bool; 2],
    /// By side: the object has been written to, which the server knows nothing of.
    written: [bool; 2],
}

impl Preview {
    /// Whether the operator's write would be refused as its dry run was.
    pub fn is_refusal(error: &Error) -> bool {
        error.outcome() == WriteFailure::Rejected && !error.is_ownership_denial()
    }
}

impl Pass {
    pub(in crate::sync) fn of(
        views: Arc<KindCaches>,
        PairObjects { key, objects, namespaces }: PairObjects,
    ) -> Self {
        let mut pass = Self { objects, namespaces, ..Self::new(views, key, PairState::default(), None) };
        // There is no retry, so an error that might pass is a problem at once.
        pass.memory.failures = PATIENCE;
        pass
    }

    /// `None` if the pair is no longer as it was read.
    pub(in crate::sync) async fn preview(
        self,
        requests: &[ManualWrite],
        unpublished: bool,
    ) -> Result<Option<Preview>, NotReady> {
        let mut rehearsal = Rehearsal { pass: self, unreal: [unpublished, false], written: [false; 2] };
        for ManualWrite { side, write, namespace, .. } in requests {
            let cluster = rehearsal.pass.views.cluster_pair.cluster(*side).clone();
            match rehearsal.dry_run(&cluster, *side, *namespace, write).await {
                Ok(answer) => rehearsal.assume(*side, *namespace, write, answer),
                Err(error) if error.outcome() == WriteFailure::Conflict => return Ok(None),
                Err(error) => {
                    let refused = Some((*side, error.on(side)));
                    return Ok(Some(Preview { refused, ..rehearsal.end(Vec::new(), PairStatus::default()) }));
                }
            }
        }
        rehearsal.run().await
    }
}

impl Rehearsal {
    async fn run(mut self) -> Result<Option<Preview>, NotReady> {
        let mut steps = Vec::new();
        for _ in 0..MOST_STEPS {
            let allowed =
                |step: &Step| !self.pass.views.rules.suspend || step.action() == Action::Up(Up::Release);
            let Some(step) = self.pass.decide().step.filter(allowed) else { break };
            match self.attempt(&step).await {
                Ok(rehearsed) => steps.extend(rehearsed),
                Err(StepError::Request(_, error)) if error.outcome() == WriteFailure::Conflict => {
                    return Ok(None);
                }
                Err(StepError::Request(side, error)) if error.code().is_none() => {
                    return Err(error.not_ready(side));
                }
                Err(setback) => {
                    if !self.pass.absorb(step.action(), setback) {
                        return Ok(None);
                    }
                }
            }
        }
        let pair_status = self.pass.decide().pair_status;
        Ok(Some(self.end(steps, pair_status)))
    }

    fn end(self, steps: Vec<DryRunStep>, pair_status: PairStatus) -> Preview {
        let Pass { key, objects, namespaces, .. } = self.pass;
        Preview { steps, pair_status, after: PairObjects { key, objects, namespaces }, refused: None }
    }

    /// `None` for a write that would change nothing.
    async fn attempt(&mut self, step: &Step) -> Result<Option<DryRunStep>, StepError> {
        let (action, side) = (step.action(), step.action().side());
        let namespace = action.creates_namespace();
        let cluster_pair = &self.pass.views.cluster_pair;
        if !self.unreal[Side::ControlPlane as usize] {
            checks::rule_out_crd_deletion(&self.pass.views, &self.pass.key, step).await?;
        }
        let cluster = match side == Side::Workspace && !namespace {
            true => self.pass.workspace().await?,
            false => cluster_pair.cluster(side).clone(),
        };
        // The copy that this check looks for may be gone only in our imagination.
        if let Some(check) =
            step.check().filter(|check| !matches!(check, LiveCheck::CopyGone | LiveCheck::StillOrphaned))
            && !self.unreal[Side::ControlPlane as usize]
        {
            let source = self.pass.object(Side::ControlPlane);
            checks::verify(&self.pass.views, &self.pass.key, check, source, None).await?;
        }
        let answer = match self.dry_run(&cluster, side, namespace, step.proposed_write()).await {
            // The operator is exempt from those rules; the person who makes its dry runs is not.
            Err(error) if error.is_ownership_denial() => None,
            answer => answer.map_err(|error| StepError::Request(side, Box::new(error)))?,
        };
        let checked = answer.is_some();
        let outcome = |pass: &Pass| {
            step.desired_hash()
                .zip(pass.object(side))
                .map(|(desired_hash, object)| desired_hash.hash_with(object))
        };
        let before = outcome(&self.pass);
        self.assume(side, namespace, step.proposed_write(), answer);
        let pass = &mut self.pass;
        if let Some((desired_hash, result)) = step.desired_hash().zip(pass.objects[side as usize].as_ref()) {
            pass.memory.last_applied.record(desired_hash, result);
        }
        match pass.object(side) {
            // What an object's going leads to is a new pass.
            None => pass.refusals.clear(),
            // The server does not remember a dry run, so its answers could call for the same step again.
            Some(_) => pass.refusals.push(RefusedStep { action, problem: None, invalid: false }),
        }
        Ok((before.is_none() || before != outcome(pass)).then_some(DryRunStep { action, checked }))
    }

    /// The server's answer, or `None` if it cannot be asked.
    async fn dry_run(
        &self,
        cluster: &Cluster,
        side: Side,
        namespace: bool,
        write: &Write,
    ) -> Result<Option<Object>, Error> {
        if self.unreal[side as usize] && !namespace {
            return Ok(None);
        }
        let (resource, key) = snapshot::target(&self.pass.views, side, &self.pass.key, namespace);
        let json = cluster.write(&resource, &key, write, WriteMode::DryRun).await?;
        // A delete may be answered with a Status.
        Ok(Some(Object::parse(&json).unwrap_or_default()))
    }

    fn assume(&mut self, side: Side, namespace: bool, write: &Write, answer: Option<Object>) {
        let (pass, side) = (&mut self.pass, side as usize);
        let before = if namespace { pass.namespaces[side].as_deref() } else { pass.objects[side].as_ref() };
        let first = !std::mem::replace(&mut self.written[side], true);
        let result = match answer {
            Some(answer) if first && !matches!(write, Write::Delete(_)) => Some(answer),
            answer => simulate::after(before, write, answer),
        };
        let result = result.filter(|object| !simulate::is_gone(object));
        self.unreal[side] |= before.is_none() || result.is_none();
        match namespace {
            true => pass.namespaces[side] = result.map(Arc::new),
            false => pass.objects[side] = result,
        }
    }
}
