//! The SyncPolicySet controller. It only makes and removes ordinary policies, and sums up their status.

pub mod members;
mod reconciler;
mod status;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use kube::{ResourceExt, core::SelectorExt};
use tokio::{sync::Notify, time::sleep};

use self::reconciler::SetReconciler;
use super::context::Operator;
use crate::{
    api::SyncPolicySet,
    backoff,
    cluster::{Health, Keep, Resource, Selection, Subscription},
};

/// How often an operator that started without the CRD looks for it.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);
/// A set's policies report in bursts, and one reconcile covers a burst.
const DEBOUNCE: Duration = Duration::from_millis(250);

/// Runs the sets of this shard. Without their CRD, or the right to list them, it does nothing.
pub async fn run_sets(operator: &Operator) -> Infallible {
    let home = operator.pool.home();
    while !matches!(home.discover(&Resource::sets().kind).await, Ok(Some(_))) {
        sleep(DISCOVERY_INTERVAL).await;
    }
    let changed = Arc::new(Notify::new());
    let subscribe = |selection| {
        let changed = changed.clone();
        operator.informers.subscribe(home, selection, move |_| changed.notify_one())
    };
    let sets = subscribe(Resource::sets().within(""));
    let mut secrets = None;
    let mut policies = operator.policies.changes();
    let (mut reconcilers, mut failures, mut is_reported) =
        (HashMap::<String, SetReconciler>::new(), 0, false);
    loop {
        policies.mark_unchanged();
        if let (Health::Failed(error), false) = (sets.health(), is_reported) {
            tracing::warn!("SyncPolicySets are not run for now: {}", error.on("home cluster"));
        }
        is_reported = matches!(sets.health(), Health::Failed(_));

        let ours = sets_of_shard(operator, &sets);
        reconcilers.retain(|uid, _| ours.iter().any(|set| set.metadata.uid.as_ref() == Some(uid)));
        let mut has_failed = false;
        for set in &ours {
            // A Secret that loses its label must not look like one that was deleted, so all are watched.
            let selection = Selection {
                keep: Keep::Metadata,
                ..Resource::secrets().within(&operator.settings.namespace)
            };
            let secrets = secrets.get_or_insert_with(|| subscribe(selection));
            let reconciler = reconcilers
                .entry(set.uid().unwrap_or_default())
                .or_insert_with(|| SetReconciler::new(&set.name_any()));
            has_failed |= reconciler.reconcile(operator, set, &sets, secrets).await.is_err();
        }
        failures = if has_failed { failures + 1 } else { 0 };
        tokio::select! {
            () = changed.notified() => {}
            Ok(()) = policies.changed(), if !ours.is_empty() => {}
            () = sleep(backoff::delay(failures + 2, backoff::RECONNECT)), if has_failed => {}
        }
        sleep(DEBOUNCE).await;
    }
}

fn sets_of_shard(operator: &Operator, cache: &Subscription) -> Vec<SyncPolicySet> {
    let mut sets = Vec::new();
    for key in cache.keys() {
        match cache.get(&key).map(|stored| serde_json::from_slice::<SyncPolicySet>(&stored.json())) {
            Some(Ok(set)) if operator.settings.selector.matches(set.labels()) => sets.push(set),
            Some(Err(error)) => tracing::error!(set = %key, "cannot read the set; upgrade syncer: {error}"),
            Some(Ok(_)) | None => {}
        }
    }
    sets
}
