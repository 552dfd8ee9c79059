//! The SyncFanOut controller. It only writes ordinary sources in the control plane, and the set's policies
//! sync them.
//!
//! The `watches` show what has changed, and `targets` has the pure `plan` survey those namespaces again. A
//! `running` fan-out then makes the `writes` that the waves allow, and stores a `summary` as its status.
//! Before it deletes, `prune` checks the caches against the server.

mod connection;
pub mod plan;
mod prune;
mod running;
mod summary;
mod targets;
mod watches;
mod writes;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use kube::{ResourceExt, runtime::controller::Action};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::{
    plan::{FanOutRules, Fleet},
    running::{Anchors, RunningFanOut},
    watches::FanOutWatches,
};
use super::{
    context::Operator,
    resources::OwnResources,
    runtime::{self, Context, ReconcileError, Triggers},
};
use crate::{
    api::{NotReady, SyncFanOut, SyncFanOutStatus, marks},
    backoff,
    cluster::StoreEvent,
    sync::Trigger,
};

const DEBOUNCE: Duration = Duration::from_millis(10);

struct FanOutContext {
    operator: Arc<Operator>,
    triggers: Triggers,
    /// Counts the changes to policies that affect a fleet.
    policies_version: Arc<AtomicU64>,
    /// By name. A reconcile takes its fan-out out, so one that panics starts afresh.
    running: Mutex<HashMap<String, RunningFanOut>>,
}

/// A fan-out is reconciled when it, a set or a policy changes, and when its own watches show something.
pub async fn run(operator: &Arc<Operator>, stop: &CancellationToken) {
    let (triggers, requests) = Triggers::new(DEBOUNCE);
    triggers.follow(&operator.fan_outs.store);
    let (on_set, fan_outs) = (triggers.clone(), operator.fan_outs.store.reader());
    operator.sets.store.subscribe(move |_| on_set.request_all(&fan_outs));

    let policies_version = Arc::new(AtomicU64::new(0));
    let (on_policy, fan_outs, version) =
        (triggers.clone(), operator.fan_outs.store.reader(), policies_version.clone());
    operator.policies.store.subscribe(move |event| {
        match event {
            StoreEvent::Changed { before: Some(before), now: Some(now), .. }
                if Fleet::is_unaffected(before, now) =>
            {
                return;
            }
            StoreEvent::Changed { .. } => drop(version.fetch_add(1, Ordering::Relaxed)),
            StoreEvent::HealthChanged(_) => {}
        }
        on_policy.request_all(&fan_outs);
    });
    let context =
        FanOutContext { operator: operator.clone(), triggers, policies_version, running: Mutex::default() };
    runtime::run(reconcile, error_policy, Arc::new(context), requests, stop).await;
}

async fn reconcile(fan_out: Arc<SyncFanOut>, context: Arc<FanOutContext>) -> Result<Action, ReconcileError> {
    let (operator, name) = (&context.operator, fan_out.name_any());
    if !operator.runs(&*fan_out) {
        context.forget(&name);
        return Ok(Action::await_change());
    }
    // An incomplete store would show the set, or some of its workspaces, as missing.
    let stores =
        [operator.fan_outs.store.health(), operator.sets.store.health(), operator.policies.store.health()];
    if !stores.iter().all(|health| health.is_usable()) {
        return Ok(Action::await_change());
    }
    if fan_out.metadata.deletion_timestamp.is_some() {
        context.forget(&name);
        release(&fan_out, operator).await?;
        operator.fan_outs.set_finalizer(&fan_out, marks::FAN_OUT_FINALIZER, false).await?;
        return Ok(Action::await_change());
    }
    let fan_out = operator.fan_outs.set_finalizer(&fan_out, marks::FAN_OUT_FINALIZER, true).await?;

    let Some(mut running) = context.take_or_start(&name).await? else {
        return Ok(Action::requeue(backoff::RECONNECT));
    };
    let outcome = apply(&fan_out, &mut running, &context).await;
    let action = running.next_action();
    context.running.lock().insert(name, running);
    outcome.map(|()| action)
}

fn error_policy(_: Arc<SyncFanOut>, error: &ReconcileError, _: Arc<FanOutContext>) -> Action {
    runtime::retry_after(error)
}

async fn apply(
    fan_out: &Arc<SyncFanOut>,
    running: &mut RunningFanOut,
    context: &FanOutContext,
) -> Result<(), ReconcileError> {
    let sets = &context.operator.sets.store;
    let from = match running.watches.control_plane_namespace(&fan_out.spec.from.namespace) {
        Ok(from) => from.filter(|from| !from.is_deleting()),
        Err(why) => return running.report_stopped(fan_out, why).await,
    };
    let set = sets.get(&fan_out.spec.to.set).filter(|set| set.metadata.deletion_timestamp.is_none());
    let missing: NotReady = match (set, from) {
        (Some(set), Some(from)) => {
            let policies_version = context.policies_version.load(Ordering::Relaxed);
            return running.roll_out(fan_out, &Anchors { set, from, policies_version }).await;
        }
        (None, _) => FanOutRules::no_set(fan_out),
        (_, None) => FanOutRules::no_namespace(fan_out),
    };
    running.stop();
    release(fan_out, &context.operator).await?;
    let status =
        SyncFanOutStatus { kinds: Vec::new(), ..summary::stopped(fan_out, missing, Timestamp::now()) };
    running.write_status(fan_out, &status).await
}

/// Leaves every source as an ordinary one, whatever `prune` says.
async fn release(fan_out: &SyncFanOut, operator: &Operator) -> Result<(), ReconcileError> {
    let kinds = fan_out.status.as_ref().map(|status| status.kinds.as_slice()).unwrap_or_default();
    Ok(writes::release_all(operator.pool.home(), &fan_out.name_any(), kinds).await?)
}

impl FanOutContext {
    async fn take_or_start(&self, name: &str) -> Result<Option<RunningFanOut>, ReconcileError> {
        let known = self.running.lock().remove(name);
        match known {
            Some(running) if running.watches.tasks.has_panicked() => return Err(ReconcileError::Panicked),
            Some(running) if !running.watches.control_plane().is_replaced() => return Ok(Some(running)),
            Some(_) | None => {}
        }
        // The policies' connection to the control plane, whose watches the fan-out shares.
        let Ok(control_plane) = self.operator.pool.cluster(None).await else { return Ok(None) };
        let (triggers, requested) = (self.triggers.clone(), name.to_owned());
        let trigger = Trigger::new(move || triggers.request(&requested));
        let watches = FanOutWatches::new(self.operator.clone(), control_plane, trigger);
        Ok(Some(RunningFanOut::new(self.operator.clone(), name, watches)))
    }
}

impl Context for FanOutContext {
    type Object = SyncFanOut;

    fn resources(&self) -> &OwnResources<SyncFanOut> {
        &self.operator.fan_outs
    }

    fn forget(&self, name: &str) {
        self.running.lock().remove(name);
    }
}
