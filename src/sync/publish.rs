//! `publishCRD`: keeps the control plane's copy of a workspace CRD current.

use std::{convert::Infallible, sync::Arc};

use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    context::{ClusterPair, PolicyContext},
    report::Reporter,
};
use crate::{
    api::{NotReady, ReadyReason},
    backoff,
    cluster::{ErrorKind, Health, Resource, Subscription, WriteFailure, WriteMode},
    object::{Key, Side},
    plan::{self, KindRules},
};

pub async fn keep_published(rules: &KindRules, clusters: &ClusterPair, context: &PolicyContext, reporter: &Reporter) -> Infallible {
    if !rules.publish_crd || rules.suspend {
        return std::future::pending().await;
    }
    let Some(key) = crd_of(rules, clusters).await else { return std::future::pending().await };
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let source = context.informers.subscribe(&clusters.workspace, Resource::crds().only(&key), move |_| notify.notify_one());
    let mut failures = 0;
    loop {
        let work = context.pending.begin();
        let not_ready = publish(rules, clusters, context, &key, &source).await.err();
        failures = if not_ready.is_some() { failures + 1 } else { 0 };
        reporter.set_publishing(not_ready);
        drop(work);
        // The published CRD is not watched, but the kind's own report shows when it has been deleted.
        tokio::select! {
            () = changed.notified() => {}
            () = sleep(backoff::delay(failures, backoff::RECONNECT)), if failures > 0 => {}
            () = reporter.not_served.notified() => {}
        }
    }
}

/// Waits for the workspace to serve the kind, and names its CRD. A built-in kind has none.
async fn crd_of(rules: &KindRules, clusters: &ClusterPair) -> Option<Key> {
    let started = Instant::now();
    loop {
        let delay = backoff::reconnect_delay(started.elapsed());
        match clusters.workspace.discover(&rules.kind).await {
            Ok(Some(resource)) => return resource.crd(),
            Ok(None) => sleep(delay.min(backoff::RECONNECT / 2)).await,
            Err(_) => sleep(delay).await,
        }
    }
}

async fn publish(
    rules: &KindRules,
    clusters: &ClusterPair,
    context: &PolicyContext,
    key: &Key,
    source: &Subscription,
) -> Result<(), NotReady> {
    let source = match source.health() {
        Health::Failed(error) => return Err(error.not_ready(Side::Workspace)),
        Health::Syncing => None,
        Health::CatchingUp | Health::Live => source.get(key).and_then(|stored| stored.parse().ok()),
    };
    let Some(source) = source else { return Ok(()) };
    let (cluster, crds) = (&clusters.control_plane, Resource::crds());
    loop {
        let published = cluster.get(&crds, key).await.map_err(|error| error.not_ready(Side::ControlPlane))?;
        let Some(write) = plan::publish(rules, &source, published.as_ref(), &context.peers())? else { return Ok(()) };
        let error = match cluster.write(&crds, key, &write, WriteMode::Real).await {
            Ok(_) => {
                tracing::info!(policy = %rules.identity.policy, crd = %key, "publish CRD");
                return Ok(());
            }
            Err(error) => error,
        };
        if error.kind() == ErrorKind::Conflict {
            // The server has just written its status, or another policy has published it.
            sleep(backoff::delay(1, backoff::RECONNECT)).await;
        } else if error.outcome() == WriteFailure::Rejected && !matches!(error.code(), Some(401 | 403)) {
            return Err(NotReady::new(ReadyReason::KindNotServed, error.on(Side::ControlPlane)));
        } else {
            return Err(error.not_ready(Side::ControlPlane));
        }
    }
}
