//! Keeps one reconciler running for each policy of this shard.

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use kube::ResourceExt;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{context::Operator, reconciler::PolicyReconciler, set::run_sets};
use crate::backoff;

/// Runs the policies until `stop`, and then until the writes in flight are answered. Dropping the
/// future stops every write at once.
pub async fn run_policies(operator: Arc<Operator>, stop: CancellationToken) {
    let mut changes = operator.policies.changes();
    let mut reconcilers = JoinSet::new();
    // By name, so that a policy that is made anew waits for its predecessor's reconciler to end.
    let mut running = HashSet::new();
    let sets = tokio::spawn({
        let (operator, stop) = (operator.clone(), stop.clone());
        async move {
            // A panic would otherwise leave every set as it is, and Ready, for good.
            while stop
                .run_until_cancelled(AssertUnwindSafe(run_sets(&operator)).catch_unwind())
                .await
                .is_some()
            {
                sleep(backoff::RECONNECT).await;
            }
        }
    });
    let _sets = AbortOnDropHandle::new(sets);
    while !stop.is_cancelled() {
        changes.mark_unchanged();
        for policy in operator.policies.all() {
            let name = policy.metadata.name.as_deref().unwrap_or_default();
            if running.contains(name) || !operator.runs(&policy) {
                continue;
            }
            if let Some(seen) = operator.policies.subscribe_to(name) {
                running.insert(policy.name_any());
                let reconciler = PolicyReconciler::new(operator.clone(), &policy, seen);
                reconcilers.spawn(supervise(policy.name_any(), reconciler, stop.clone()));
            }
        }
        tokio::select! {
            () = stop.cancelled() => {}
            Ok(()) = changes.changed() => {}
            Some(Ok(name)) = reconcilers.join_next() => {
                running.remove(&name);
            }
        }
    }
    while reconcilers.join_next().await.is_some() {}
}

/// Returns the policy's name once another reconciler may be started for it.
async fn supervise(name: String, reconciler: PolicyReconciler, stop: CancellationToken) -> String {
    if AssertUnwindSafe(reconciler.run(stop.clone())).catch_unwind().await.is_err() {
        // It would probably panic again at once.
        stop.run_until_cancelled(sleep(backoff::RECONNECT)).await;
    }
    name
}
