//! One reconcile from start to end: read the pair from the caches, run the step loop, and sum up.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    environment::Environment,
    events::PairEvents,
    executor::{DryRunFirst, LiveExecutor, Progress},
    retries::{Attempt, FailureKind},
    state::{self, GuardEntry, PairState, PolicyAnnotation, Sighting},
    step_loop::{Executor, LoopEnd, PairObjects, Recovery, StepLoop},
};
use crate::{
    api::{OrphanReason, Problem, ProblemReason, State, SyncPolicy, marks::Marks},
    cluster::Stored,
    object::{Key, Object, PerSide, Side},
    plan::{Action, Decision, LastApplied, Orphan, PairStatus, Relatives, Up},
    sync::queue::Ticket,
};

/// How soon to look again at a source that seems older than its copy's, if no newer version arrives first.
const LAG_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The pair is in step, or shows the problem that keeps it from being so.
    Concluded,
    /// It met an error that may pass, and will be retried.
    CutShort,
}

pub struct ReconcileResult {
    pub key: Key,
    pub ticket: Ticket,
    pub state: PairState,
    pub status: PairStatus,
    /// Where the policy's status should list the pair.
    pub status_key: Key,
    pub outcome: Outcome,
    /// When to reconcile again even if nothing changes.
    pub requeue_after: Option<Duration>,
    pub wrote: bool,
    /// The tombstone, if what it called for has yet to be written.
    pub tombstone: Option<Stored>,
}

pub struct Reconcile {
    env: Arc<Environment>,
    policy: Arc<SyncPolicy>,
    ticket: Ticket,
    pair: PairObjects,
    state: PairState,
    tombstone: Option<Stored>,
    /// The status after the last reconcile, or as the policy's status had it before a restart.
    before: PairStatus,
}

/// What cannot be read still exists: it must never pass for absent.
fn parse(stored: &Stored) -> Object {
    stored.parse().unwrap_or_else(|_| Object { too_deep: true, ..Object::default() })
}

impl Reconcile {
    /// `stored` must come from usable caches. All else is read from them here, at the same moment.
    pub fn new(
        env: Arc<Environment>,
        key: Key,
        ticket: Ticket,
        stored: PerSide<Option<Stored>>,
        mut state: PairState,
        tombstone: Option<Stored>,
        before: PairStatus,
    ) -> Self {
        let versions = state::versions(&stored);
        if std::mem::replace(&mut state.versions, versions) != versions {
            state.retries.objects_changed();
        }
        let pair = PairObjects {
            objects: PerSide::from_fn(|side| stored[side].as_ref().map(parse)),
            namespaces: PerSide::from_fn(|side| env.caches.namespace(side, &key)),
            relatives: Relatives::default(),
            key,
        };
        let policy = env.in_force.borrow().clone();
        Self { env, policy, ticket, pair, state, tombstone, before }
    }

    pub fn pair_mut(&mut self) -> &mut PairObjects {
        &mut self.pair
    }

    pub async fn run(self) -> ReconcileResult {
        let Self { env, policy, ticket, pair, state, tombstone, mut before } = self;
        let mut steps = StepLoop::new(&env.kind, env.context.peers(), pair, state);
        steps.tombstone = tombstone.as_ref().map(parse);
        steps.is_suspended |= env.context.pause.is_on();
        steps.state.awaits_sweeps = false;
        if steps.state.sighting == Sighting::First {
            recall_marks(&mut steps, &mut before);
        }
        if before.problem.as_ref().is_some_and(|problem| problem.reason == ProblemReason::Rejected) {
            // A field that the server dropped last time may be in its schema now.
            steps.state.last_applied = LastApplied::default();
        }
        let mut executor = LiveExecutor {
            env: &env,
            policy,
            seen_at: ticket.last_queued,
            saw_copy_deleted: tombstone.is_some(),
            earlier_problem: before.problem.clone(),
            dry_run_first: dry_run_first(&steps.state, &before),
            progress: Progress::default(),
            scratch: Default::default(),
        };
        let throttled_for = steps.state.retries.throttled_for(Instant::now());
        let (status, outcome) = if throttled_for.is_zero() {
            run_steps(&mut steps, &mut executor, &before).await
        } else {
            executor.progress.requeue_within(throttled_for);
            (before.clone(), Outcome::CutShort)
        };
        let (status, outcome) =
            if is_outdated(&steps, &status) && !Box::pin(executor.confirm_restore(&steps)).await {
                executor.progress.requeue_within(LAG_RETRY);
                (before.clone(), Outcome::CutShort)
            } else {
                (status, outcome)
            };
        executor.count_held_input(&mut steps);
        let mut progress = executor.progress;
        // A copy that has just been written may name other related objects than those that were looked up.
        if progress.writes > 0 && progress.failed.is_none() && !env.kind.rules.related.is_empty() {
            progress.requeue_within(Duration::ZERO);
        }

        if outcome == Outcome::Concluded {
            withdraw_unwanted_deletion(&env, &mut steps);
        }
        send_events(&env, &mut steps, &before, &status, &progress);
        prepare_next_reconcile(&mut steps, &status, outcome);
        let could_not_write =
            steps.state.retries.has_failed() || steps.is_suspended || env.context.pause.is_on();
        let is_tombstone_owed = steps.tombstone.is_some() && could_not_write;
        ReconcileResult {
            status_key: steps.pair.status_key(env.kind.rules.scope()),
            key: steps.pair.key,
            ticket,
            state: steps.state,
            status,
            outcome,
            requeue_after: progress.requeue_after,
            wrote: progress.writes > 0,
            tombstone: if is_tombstone_owed { tombstone } else { None },
        }
    }
}

/// Adds what the control-plane object's marks say of the time before a restart.
fn recall_marks(steps: &mut StepLoop<'_>, before: &mut PairStatus) {
    let Some(object) = steps.pair.object(Side::ControlPlane) else { return };
    if let (None, Some(Ok(since))) = (before.orphan, Marks::of(object).orphaned_at.map(str::parse)) {
        before.orphan = Some(Orphan { reason: OrphanReason::MissingInWorkspace, since });
    }
    if before.problem.is_none() {
        before.problem = steps.pair.marked_problem();
    }
}

fn is_outdated(steps: &StepLoop<'_>, status: &PairStatus) -> bool {
    status.problem.as_ref().is_some_and(|problem| problem.reason == ProblemReason::Restored)
        && steps.ask(|input| input.is_source_outdated())
}

fn dry_run_first(state: &PairState, before: &PairStatus) -> DryRunFirst {
    let is_first = state.sighting == Sighting::First;
    match &before.problem {
        Some(problem) if problem.reason == ProblemReason::Rejected => DryRunFirst::Always,
        Some(_) if is_first || state.retries.would_repeat_failure() => DryRunFirst::Always,
        _ if is_first => DryRunFirst::FirstUpdate,
        _ => DryRunFirst::Never,
    }
}

/// Runs the step loop, and schedules the retry if it failed.
async fn run_steps(
    steps: &mut StepLoop<'_>,
    executor: &mut LiveExecutor<'_>,
    before: &PairStatus,
) -> (PairStatus, Outcome) {
    let started = Instant::now();
    let attempt =
        |failure| Attempt { failure, started, answered_after: Duration::ZERO, retry_after: Duration::ZERO };
    // A panic on one pair is that pair's problem, and must not hold up its kind.
    let ended = AssertUnwindSafe(settle(steps, executor, before)).catch_unwind().await;
    let progress = &mut executor.progress;
    let (mut status, outcome) = match ended {
        Ok((decision, LoopEnd::Settled)) => {
            if let Some(at) = decision.requeue_at {
                progress.requeue_within(at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
            }
            (decision.pair_status, Outcome::Concluded)
        }
        Ok((decision, LoopEnd::Stopped)) => {
            let problem = decision.pair_status.problem.or(before.problem.clone());
            (PairStatus { problem, ..decision.pair_status }, Outcome::CutShort)
        }
        Ok((decision, LoopEnd::TooManySteps)) => {
            progress.failed = Some(attempt(FailureKind::Refused));
            let message = "the syncer's writes do not settle; look for admission that changes them";
            let problem = Some(Problem::new(ProblemReason::Contested, message));
            (PairStatus { problem, ..decision.pair_status }, Outcome::Concluded)
        }
        Err(_) => {
            progress.failed = Some(attempt(FailureKind::Refused));
            let message =
                "the syncer met an internal error on this object; see the operator's log, and report it";
            let problem = Some(Problem::new(ProblemReason::Rejected, message));
            (PairStatus { problem, ..before.clone() }, Outcome::Concluded)
        }
    };
    match progress.failed {
        Some(attempt) => {
            progress.requeue_within(steps.state.retries.record_failure(&attempt, Instant::now()))
        }
        None => steps.state.retries.record_success(),
    }
    if !progress.lost_an_update {
        steps.state.conflicts = 0;
    }
    keep_orphans_age(steps, before, &mut status);
    (status, outcome)
}

/// Runs the loop, and again if that ends a contest, so that its problem comes off.
async fn settle(
    steps: &mut StepLoop<'_>,
    executor: &mut LiveExecutor<'_>,
    before: &PairStatus,
) -> (Decision, LoopEnd) {
    let reads = async {
        executor.read_content(steps).await?;
        executor.inspect_deletion(steps).await
    };
    if let Err(error) = reads.await {
        steps.state.has_seen_every_version = false;
        // Marking is every pair's first step, so a failed read is retried and reported as that step would be.
        let (problem, end) = match executor.recover(steps, Action::Up(Up::Mark), error) {
            Recovery::Skip(refusal) => (refusal.problem, LoopEnd::Settled),
            Recovery::Stop => (None, LoopEnd::Stopped),
        };
        return (
            Decision { pair_status: PairStatus { problem, ..before.clone() }, ..Decision::default() },
            end,
        );
    }
    steps.state.has_seen_every_version = true;
    loop {
        let (decision, end) = steps.run(executor).await;
        if end != LoopEnd::Settled || !steps.tried.is_empty() {
            return (decision, end);
        }
        // A contest ends when the pair needs no repair, and the last one has stood for a while.
        let was_contested = steps.state.contest.problem().is_some();
        if let Some(left) = steps.state.contest.review(Instant::now().into_std()) {
            executor.progress.requeue_within(left);
        }
        if !was_contested || steps.state.contest.problem().is_some() {
            return (decision, end);
        }
    }
}

/// An orphan with no control-plane object has nowhere to record its age, so the last status does.
fn keep_orphans_age(steps: &StepLoop<'_>, before: &PairStatus, status: &mut PairStatus) {
    let control_plane = steps.pair.object(Side::ControlPlane);
    if let (Some(orphan), Some(earlier)) = (&mut status.orphan, before.orphan)
        && orphan.reason == earlier.reason
        && control_plane.is_none_or(|object| Marks::of(object).orphaned_at.is_none())
    {
        orphan.since = earlier.since;
    }
}

/// The deletion is done, or no longer wanted, unless this reconcile asked the guard about it.
fn withdraw_unwanted_deletion(env: &Environment, steps: &mut StepLoop<'_>) {
    if steps.state.guard == GuardEntry::Unconfirmed && !env.stop.is_cancelled() {
        steps.state.guard = GuardEntry::Absent;
        env.context.guard.lock().withdraw(&env.kind.rules.kind, &steps.pair.key);
        env.context.trigger.fire();
    }
}

/// Sends the events that mark a change of status, and the warning about an unknown reconcile policy.
fn send_events(
    env: &Environment,
    steps: &mut StepLoop<'_>,
    before: &PairStatus,
    status: &PairStatus,
    progress: &Progress,
) {
    let events = PairEvents::new(env, &steps.pair);
    events.status_changed(before, status);
    if steps.pair.objects.workspace.is_some() && std::mem::take(&mut steps.state.may_have_recreated) {
        events.recreated();
    }

    let is_full = status.state == Some(State::Full);
    let unknown_policy = steps.ask(|input| input.unknown_reconcile_policy().map(String::from));
    let state = &mut steps.state;
    match unknown_policy {
        Some(value) if is_full => {
            // At the first sight of a pair that needs no write, the warning was given before the restart.
            let is_news = state.sighting == Sighting::Known || progress.writes > 0;
            if state.policy_annotation == PolicyAnnotation::Valid && is_news {
                events.unknown_reconcile_policy(&value);
            }
            state.policy_annotation = PolicyAnnotation::Unknown;
        }
        _ => state.policy_annotation = PolicyAnnotation::Valid,
    }
}

fn prepare_next_reconcile(steps: &mut StepLoop<'_>, status: &PairStatus, outcome: Outcome) {
    let state = &mut steps.state;
    state.has_seen_every_version &= outcome == Outcome::Concluded;
    state.may_have_recreated &= status.state == Some(State::Full);
    if state.guard == GuardEntry::Confirmed {
        state.guard = GuardEntry::Unconfirmed;
    }
    if *status != PairStatus::default() {
        state.sighting = Sighting::Known;
    }
}
