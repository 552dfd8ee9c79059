//! The operator's executor: takes one step through its waits and the gate, and sends it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::try_join;
use tokio::time::Instant;

use super::{
    environment::Environment,
    error::StepError,
    events::PairEvents,
    live_reads::{Dated, LiveReads, PolicyInForce},
    retries::Attempt,
    state::{GuardEntry, Sighting, Waiting},
    step_loop::{Executor, Next, Recovery, StepLoop},
    writer,
};
use crate::{
    api::{Problem, SyncPolicy},
    cluster::{Cluster, WriteMode},
    object::{Object, PerSide, Side, Write},
    plan::{
        self, Action, Down, GuardDecision, Hold, LiveCheck, PlanInput, ScopeCheck, Step, TargetResource,
        TriedStep, Up,
        gate::{self, Denial, Facts, Permit},
        related::{self, InputUse},
    },
    sync::cascade,
};

/// Which writes are tried as a dry run before they are sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DryRunFirst {
    Never,
    /// At the first sight of a pair we do not know what defaults and admission made of our last write,
    /// so the first update may be one that changes nothing.
    FirstUpdate,
    /// The last attempt was refused, and probably will be again.
    Always,
}

/// The reads for a step that must be decided again before it is sent.
struct Prepared {
    action: Action,
    cluster: Arc<Cluster>,
    facts: Dated<Facts>,
}

/// What the executor has done, for the reconcile to act on.
#[derive(Default)]
pub(super) struct Progress {
    pub writes: u32,
    /// The gravest failure, with the longest wait that any asked for.
    pub failed: Option<Attempt>,
    pub lost_an_update: bool,
    pub requeue_after: Option<Duration>,
}

impl Progress {
    pub fn requeue_within(&mut self, wait: Duration) {
        self.requeue_after = Some(self.requeue_after.map_or(wait, |sooner| sooner.min(wait)));
    }
}

pub(super) struct LiveExecutor<'a> {
    pub env: &'a Environment,
    /// The revision that was in force when the reconcile began.
    pub policy: Arc<SyncPolicy>,
    /// When the change that called for this reconcile had been seen.
    pub seen_at: Instant,
    pub saw_copy_deleted: bool,
    /// The pair's problem after the last reconcile.
    pub earlier_problem: Option<Problem>,
    pub dry_run_first: DryRunFirst,
    pub progress: Progress,
    pub scratch: Scratch,
}

/// What the executor carries from one step to the next.
#[derive(Default)]
pub(super) struct Scratch {
    pub step_started: Option<Instant>,
    prepared: Option<Prepared>,
    /// The side that has asked us to stay away.
    pub throttled: Option<Side>,
}

impl Executor for LiveExecutor<'_> {
    async fn execute(&mut self, steps: &mut StepLoop<'_>, step: &Step) -> Result<Next, StepError> {
        let (action, side) = (step.action(), step.target().side);
        self.scratch.step_started = Some(Instant::now());
        // A source that we have just marked looks, after a restart, like one whose copy has gone. So that
        // create is finished even when the controller is stopping.
        let completes_creation = self.progress.writes > 0 && action == Action::Down(Down::Create);
        if self.env.stop.is_cancelled() && !completes_creation {
            return Err(StepError::Stopping);
        }
        if self.scratch.throttled == Some(side) {
            return Err(StepError::Deferred);
        }
        self.wait_for_proof(steps, step)?;
        if step.target().resource == TargetResource::Namespace {
            return Box::pin(self.create_namespace(steps, step)).await;
        }
        self.wait_out_contest(steps, step)?;
        let (control_plane, identity) = (&steps.kind.clusters.control_plane, &steps.kind.rules.identity);
        let spared = cascade::spare_sources(step, control_plane, identity, &steps.peers).await;
        let step = &*spared.map_err(StepError::on(side))?;
        if let Some(check) = step.check() {
            return Box::pin(self.execute_checked(steps, step, check)).await;
        }

        let cluster = writer::connection(steps, step.target()).await?;
        if action == Action::Down(Down::TryCreate) {
            dry_run(steps, step, &cluster).await?;
            // The dry run has passed. Once it is not offered again, the planner goes on to the real create.
            steps.tried.push(TriedStep::done(action));
            return Ok(Next::Decide);
        }
        let would_change_nothing = self.dry_run_if_in_doubt(steps, step, &cluster).await?;
        if would_change_nothing {
            return Ok(Next::Decide);
        }
        let permit = Permit::without_reads(step).ok_or(Denial::CacheIsStale)?;
        self.send(steps, permit, &cluster).await
    }

    fn recover(&mut self, steps: &mut StepLoop<'_>, action: Action, error: StepError) -> Recovery {
        self.count_failure(steps, action, error)
    }
}

impl LiveExecutor<'_> {
    /// The caches of a kind that is only related hold no content, so a pair that is in scope is read here.
    pub async fn read_content(&self, steps: &mut StepLoop<'_>) -> Result<(), StepError> {
        let kind = &self.env.kind;
        if kind.rules.is_in_spec() || steps.ask(plan::check_scope) != ScopeCheck::InScope {
            return Ok(());
        }
        let read = async |side| {
            let key = kind.rules.scope().key_on(side, &steps.pair.key);
            kind.clusters.cluster(side).get_once(kind.resource(side), &key).await.map_err(StepError::on(side))
        };
        let (control_plane, workspace) =
            Box::pin(try_join(read(Side::ControlPlane), read(Side::Workspace))).await?;
        steps.pair.objects = PerSide { control_plane, workspace };
        Ok(())
    }

    /// A step that cannot be undone. It waits for the deletion guard, makes its live reads, asks the guard
    /// once more, and must then pass the gate.
    async fn execute_checked(
        &mut self,
        steps: &mut StepLoop<'_>,
        step: &Step,
        check: &LiveCheck,
    ) -> Result<Next, StepError> {
        let prepared = match self.scratch.prepared.take() {
            Some(prepared) if prepared.action == step.action() => prepared,
            _ => {
                let Some(prepared) = self.prepare(steps, step, check).await? else { return Ok(Next::Decide) };
                // A busy copy will have changed during the reads. The step is then decided again, on the
                // copy as it is now and with no further wait.
                if step.target().side == Side::Workspace && self.refresh_copy(steps) {
                    self.scratch.prepared = Some(prepared);
                    return Ok(Next::Decide);
                }
                prepared
            }
        };
        // The guard may have tripped, or the controller been stopped, during the reads.
        let guard = self.register_with_guard(steps, step)?;
        let Dated { fact, began } = &prepared.facts;
        let permit = steps.ask(|input| gate::admit(step, input, fact, began.elapsed(), guard))?;
        self.send(steps, permit, &prepared.cluster).await
    }

    /// Returns `None` if the deletion has turned out to be one of a bulk, and must be decided again.
    async fn prepare(
        &mut self,
        steps: &mut StepLoop<'_>,
        step: &Step,
        check: &LiveCheck,
    ) -> Result<Option<Prepared>, StepError> {
        // The guard must hear of the deletion at once. Its answer is acted on only after the checks for a
        // kind that is going and a lost credential, because those let the source go without deleting the copy.
        let guard = self.register_with_guard(steps, step)?;
        let pair_key = steps.pair.key.clone();
        let reads = LiveReads {
            kind: &self.env.kind,
            pair_key: &pair_key,
            in_force: Some(PolicyInForce { home: &self.env.context.home, policy: self.policy.clone() }),
            seen_at: self.seen_at,
            saw_copy_deleted: self.saw_copy_deleted,
        };
        if let (LiveCheck::DeletionMeant, Some(source)) = (check, steps.pair.object(Side::ControlPlane)) {
            let is_going = gate::is_kind_going(&reads.how_served().await?.fact, source)
                || Box::pin(reads.is_an_owners_kind_going(source))
                    .await
                    .map_err(StepError::on(Side::ControlPlane))?;
            if is_going {
                return Err(Denial::KindIsGoing.into());
            }
        }
        let cluster = writer::connection(steps, step.target()).await?;
        if step.action().is_guarded() && self.wait_for_bulk(steps).await? {
            return Ok(None);
        }
        if guard != GuardDecision::Go {
            return Err(StepError::Deferred);
        }
        if self.dry_run_first == DryRunFirst::Always {
            dry_run(steps, step, &cluster).await?;
        }
        Ok(Some(Prepared { action: step.action(), cluster, facts: reads.gather(check).await? }))
    }

    /// Takes a newer version of the workspace object from the cache. Says whether there was one.
    fn refresh_copy(&self, steps: &mut StepLoop<'_>) -> bool {
        let Some(stored) = self.env.caches.object(Side::Workspace, &steps.pair.key) else { return false };
        if stored.version() <= steps.state.versions.workspace || !self.env.kind.rules.is_in_spec() {
            return false;
        }
        let Ok(copy) = stored.parse() else { return false };
        steps.state.versions.workspace = stored.version();
        steps.pair.objects.workspace = Some(copy);
        true
    }

    /// Tells the deletion guard of a workspace delete, and returns its answer. Any other step may go.
    fn register_with_guard(
        &mut self,
        steps: &mut StepLoop<'_>,
        step: &Step,
    ) -> Result<GuardDecision, StepError> {
        if self.env.stop.is_cancelled() {
            return Err(StepError::Stopping);
        }
        if !step.action().is_guarded() {
            return Ok(GuardDecision::Go);
        }
        Ok(self.ask_guard(steps))
    }

    /// An input waits for its parent's copy, and so has no delete to ask about yet. If it is held it is
    /// counted all the same, so that one approval covers it along with its parent.
    pub fn count_held_input(&mut self, steps: &mut StepLoop<'_>) {
        let is_held_input = |input: &PlanInput<'_>| {
            input.deletion_hold().is_some()
                && matches!(related::input_use(input), InputUse::ByCopy(_))
                && plan::awaits_deletion(input)
        };
        if !steps.is_suspended && !self.env.stop.is_cancelled() && steps.ask(is_held_input) {
            self.ask_guard(steps);
        }
    }

    fn ask_guard(&mut self, steps: &mut StepLoop<'_>) -> GuardDecision {
        let hold =
            if steps.ask(|input| input.deletion_hold().is_some()) { Hold::ByKind } else { Hold::ByGuard };
        let uid = steps.pair.object(Side::ControlPlane).map_or("", |source| &source.meta.uid);
        let context = &self.env.context;
        let decision = context.guard.lock().ask(
            &self.env.kind.rules.kind,
            &steps.pair.key,
            uid,
            hold,
            Instant::now().into_std(),
        );
        steps.state.guard = GuardEntry::Confirmed;
        if let GuardDecision::Wait(left) = decision {
            self.progress.requeue_within(left);
        }
        if decision != GuardDecision::Go {
            context.trigger.fire();
        }
        if (hold, decision) == (Hold::ByGuard, GuardDecision::Held)
            && context.guard.lock().is_tripped()
            && let Some(source) = steps.pair.object(Side::ControlPlane)
        {
            let waiting = Waiting::of(&mut steps.state.waiting, source);
            // At the first sight of a pair, the event may have been sent before a restart.
            if !std::mem::replace(&mut waiting.has_reported_guard, true)
                && steps.state.sighting == Sighting::Known
            {
                PairEvents::new(self.env, &steps.pair).deletion_held(None);
            }
        }
        decision
    }

    /// Holds a repair back if another writer keeps undoing it.
    fn wait_out_contest(&mut self, steps: &mut StepLoop<'_>, step: &Step) -> Result<(), StepError> {
        let Some(desired) = step.desired_hash() else { return Ok(()) };
        let side = step.target().side;
        let problem = || plan::contested(side, step.proposed_write(), steps.pair.object(side));
        let Some(left) = steps.state.contest.delay(desired, Instant::now().into_std(), problem) else {
            return Ok(());
        };
        self.progress.requeue_within(left);
        Err(StepError::Deferred)
    }

    /// Finds out by a dry run whether the write would change nothing, or be refused, where there is
    /// reason to think so. Restarts and retries then write nothing. Returns true if it would change nothing.
    async fn dry_run_if_in_doubt(
        &self,
        steps: &mut StepLoop<'_>,
        step: &Step,
        cluster: &Cluster,
    ) -> Result<bool, StepError> {
        let desired = step.desired_hash().filter(|desired| desired.accepts_server_changes());
        let live = steps.pair.object(step.target().side);
        let is_in_doubt = match self.dry_run_first {
            DryRunFirst::Never => false,
            DryRunFirst::FirstUpdate => self.progress.writes == 0 && desired.is_some() && live.is_some(),
            DryRunFirst::Always => true,
        };
        if !is_in_doubt {
            return Ok(false);
        }
        let result = Object::parse(&dry_run(steps, step, cluster).await?);
        let (Some(desired), Some(live), Ok(result)) = (desired, live, result) else { return Ok(false) };
        let is_noop = desired.hash_with(live) == desired.hash_with(&result);
        if is_noop {
            steps.state.last_applied.record(desired, live);
        }
        Ok(is_noop)
    }

    async fn send(
        &mut self,
        steps: &mut StepLoop<'_>,
        permit: Permit<'_>,
        cluster: &Cluster,
    ) -> Result<Next, StepError> {
        let (step, kind) = (permit.step(), &self.env.kind);
        let side = step.target().side;
        self.stop_if_paused(step)?;
        let answer = writer::send(permit, &kind.rules.identity.policy, cluster, kind.resource(side)).await;
        let may_be_stored = answer.as_ref().err().is_none_or(|error| error.may_have_been_stored());
        match step.action() {
            Action::Down(Down::Create) if may_be_stored => steps.state.unsent_source = None,
            Action::Down(Down::Recreate) if may_be_stored => steps.state.may_have_recreated = answer.is_err(),
            _ => {}
        }
        let json = answer.map_err(StepError::on(side))?;
        self.progress.writes += 1;
        if step.action() == Action::Up(Up::RemoveFinalizer) && steps.state.guard == GuardEntry::Confirmed {
            steps.state.guard = GuardEntry::Unconfirmed;
        }
        if matches!(step.proposed_write(), Write::Delete(_)) {
            return Ok(Next::WaitForWatch);
        }
        let Ok(result) = Object::parse(&json) else { return Ok(Next::WaitForWatch) };
        PairEvents::new(self.env, &steps.pair).step_done(step, &result, &steps.state);
        self.env.caches.written(&steps.pair.key, step.target(), &result, &json);
        accept(steps, step, result);
        Ok(Next::Decide)
    }

    /// Another pair may have found proof of a restore since this reconcile began.
    fn stop_if_paused(&self, step: &Step) -> Result<(), StepError> {
        if self.env.context.pause.is_on() && step.action() != Action::Up(Up::Release) {
            return Err(StepError::Stopping);
        }
        Ok(())
    }

    async fn create_namespace(&mut self, steps: &mut StepLoop<'_>, step: &Step) -> Result<Next, StepError> {
        let (env, side) = (self.env, step.target().side);
        let _turn = env.kind.clusters.creating_namespace.lock(step.target()).await;
        if env.caches.namespace(side, &steps.pair.key).is_none() {
            let cluster = env.kind.clusters.cluster(side);
            if self.dry_run_first == DryRunFirst::Always {
                dry_run(steps, step, cluster).await?;
            }
            let permit = Permit::without_reads(step).ok_or(Denial::CacheIsStale)?;
            self.stop_if_paused(step)?;
            let resource = env.kind.resource_of(step.target());
            let json = writer::send(permit, &env.kind.rules.identity.policy, cluster, &resource).await;
            let json = json.map_err(StepError::on(side))?;
            self.progress.writes += 1;
            if let Ok(namespace) = Object::parse(&json) {
                env.caches.written(&steps.pair.key, step.target(), &namespace, &json);
            }
        }
        steps.pair.namespaces[side] =
            Some(env.caches.namespace(side, &steps.pair.key).ok_or(Denial::CacheIsStale)?);
        Ok(Next::Decide)
    }
}

async fn dry_run(steps: &StepLoop<'_>, step: &Step, cluster: &Cluster) -> Result<Bytes, StepError> {
    let (target, resource) = (step.target(), steps.kind.resource_of(step.target()));
    let answer =
        Box::pin(cluster.write_once(&resource, &target.key, step.proposed_write(), WriteMode::DryRun)).await;
    answer.map_err(StepError::on(target.side))
}

/// Goes on from the server's answer to `step`.
fn accept(steps: &mut StepLoop<'_>, step: &Step, result: Object) {
    let side = step.target().side;
    if let Some(desired) = step.desired_hash() {
        steps.state.last_applied.record(desired, &result);
        let old_version = steps.pair.object(side).map(|old| &old.meta.resource_version);
        if old_version != Some(&result.meta.resource_version) {
            steps.state.contest.wrote(desired, Instant::now().into_std());
        }
    }
    steps.state.versions[side] = result.meta.resource_version.parse().unwrap_or(0);
    steps.pair.objects[side] = Some(result);
}
