//! The SyncPolicy controller.
//!
//! The `registry` holds a `running` policy for each one in this shard. A reconcile connects it to its two
//! clusters (`connect`, `credential`), starts and stops its `kinds`, and `releases` what has left the spec.
//! It turns the kinds' reports into a `summary`, which goes into the `status` and the `report`. Beside
//! that it keeps an agent's `bindings`, and looks for the workspace's `protection`.

pub mod bindings;
pub mod connect;
mod credential;
mod finalize;
mod kinds;
mod managed_scope;
mod namespaces;
mod outage;
mod protection;
mod registry;
mod releases;
mod report;
mod running;
mod status;
mod summary;

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, runtime::controller::Action};
use tokio_util::sync::CancellationToken;

pub use self::managed_scope::ManagedScope;
use self::registry::{Lookup, Registry};
use super::{
    context::Operator,
    runtime::{self, ReconcileError, Triggers},
};
use crate::api::SyncPolicy;

const DEBOUNCE: Duration = Duration::from_millis(20);

/// A policy is reconciled when it changes, when a kubeconfig Secret of its own does, when a policy that it
/// could overlap does, and when one of its kinds has something to report.
pub async fn run(operator: &Arc<Operator>, stop: &CancellationToken) {
    let (triggers, requests) = Triggers::new(DEBOUNCE);
    let registry = Registry::start(operator.clone(), triggers);
    runtime::run(reconcile, error_policy, registry.clone(), requests, stop).await;
    registry.stop_all().await;
}

async fn reconcile(policy: Arc<SyncPolicy>, registry: Arc<Registry>) -> Result<Action, ReconcileError> {
    let running = match registry.find_or_start(&policy) {
        Lookup::Found(running) => running,
        Lookup::NotNow(action) => return Ok(action),
    };
    let mut running = running.lock().await;
    running.begin_reconcile()?;
    let outcome = if policy.metadata.deletion_timestamp.is_some() {
        running.finalize(&policy).await
    } else {
        running.apply(&policy).await
    };
    let action = running.end_reconcile();
    outcome.map(|()| action)
}

fn error_policy(policy: Arc<SyncPolicy>, error: &ReconcileError, registry: Arc<Registry>) -> Action {
    if let ReconcileError::Panicked = error {
        registry.stop_after_panic(&policy.name_any());
    }
    runtime::retry_after(error)
}
