//! `publishCRD`: keeps the control plane's copy of a workspace CRD current.

use std::{convert::Infallible, sync::Arc};

use tokio::{sync::Notify, time::sleep};

use super::{ClusterPair, kind::Reporter};
use crate::{
    api::{NotReady, ReadyReason},
    backoff,
    cluster::{Health, Resource, Subscription, WriteFailure, WriteMode},
    object::{Key, Side},
    plan::{self, KindRules},
};

pub async fn keep_published(
    rules: &KindRules,
    cluster_pair: &ClusterPair,
    reporter: &Reporter,
) -> Infallible {
    let key = match rules.publish_crd && !rules.suspend {
        true => crd_of(rules, cluster_pair).await,
        false => None,
    };
    let Some(key) = key else { return std::future::pending().await };
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let source = cluster_pair.workspace.subscribe(Resource::crds().only(&key), move |_| notify.notify_one());
    let mut failures = 0;
    loop {
        let not_ready = publish(rules, cluster_pair, &key, &source).await.err();
        failures = if not_ready.is_some() { failures + 1 } else { 0 };
        reporter.publishing(not_ready);
        // The published CRD is not watched, but the kind's own fault shows when it has been deleted.
        tokio::select! {
            () = changed.notified() => {}
            () = sleep(backoff::delay(failures, backoff::RECONNECT)), if failures > 0 => {}
            () = reporter.unserved.notified() => {}
        }
    }
}

/// Waits for the workspace to serve the kind, and names its CRD. A built-in kind has none.
async fn crd_of(rules: &KindRules, cluster_pair: &ClusterPair) -> Option<Key> {
    for failures in 1.. {
        if let Ok(Some(resource)) = cluster_pair.workspace.discover(&rules.kind).await {
            return resource.crd();
        }
        sleep(backoff::delay(failures, backoff::RECONNECT / 2)).await;
    }
    None
}

async fn publish(
    rules: &KindRules,
    cluster_pair: &ClusterPair,
    key: &Key,
    source: &Subscription,
) -> Result<(), NotReady> {
    let source = match source.health() {
        Health::Failed(error) => return Err(error.not_ready(Side::Workspace)),
        Health::Listing => None,
        Health::Live => source.get(key).and_then(|stored| stored.parse().ok()),
    };
    let Some(source) = source else { return Ok(()) };
    let (cluster, crds) = (&cluster_pair.control_plane, Resource::crds());
    loop {
        let published = cluster.get(&crds, key).await.map_err(|error| error.not_ready(Side::ControlPlane))?;
        let write = plan::publish(rules, &source, published.as_ref(), &cluster_pair.shared.peers())?;
        let Some(write) = write else { return Ok(()) };
        match cluster.write(&crds, key, &write, WriteMode::Real).await {
            Ok(_) => {
                tracing::info!(policy = %rules.identity.policy, crd = %key, "publish CRD");
                return Ok(());
            }
            // The server has just written its status, or another policy has published it.
            Err(error) if error.code() == Some(409) => sleep(backoff::delay(1, backoff::RECONNECT)).await,
            Err(error)
                if error.outcome() == WriteFailure::Rejected && !matches!(error.code(), Some(401 | 403)) =>
            {
                return Err(NotReady::new(ReadyReason::KindNotServed, error.on(Side::ControlPlane)));
            }
            Err(error) => return Err(error.not_ready(Side::ControlPlane)),
        }
    }
}
