//! `publishCRD`: keeps the control plane's copy of a workspace CRD current.

use std::{convert::Infallible, sync::Arc};

use tokio::{sync::Notify, time::sleep};

use super::{Link, kind::Reporter};
use crate::{
    api::{Fault, Key, ReadyReason, Side},
    backoff,
    cluster::{Effect, Health, Outcome, Resource, Subscription},
    plan::{self, Rules},
};

pub async fn keep_published(rules: &Rules, link: &Link, reporter: &Reporter) -> Infallible {
    let key = match rules.publish_crd && !rules.suspend {
        true => crd_of(rules, link).await,
        false => None,
    };
    let Some(key) = key else { return std::future::pending().await };
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let source = link.workspace.subscribe(Resource::crds().only(&key), move |_| notify.notify_one());
    let mut failures = 0;
    loop {
        let fault = publish(rules, link, &key, &source).await.err();
        failures = if fault.is_some() { failures + 1 } else { 0 };
        reporter.publishing(fault);
        // The published CRD is not watched, but the kind's own fault shows when it has been deleted.
        tokio::select! {
            () = changed.notified() => {}
            () = sleep(backoff::delay(failures, backoff::RECONNECT)), if failures > 0 => {}
            () = reporter.unserved.notified() => {}
        }
    }
}

/// Waits for the workspace to serve the kind, and names its CRD. A built-in kind has none.
async fn crd_of(rules: &Rules, link: &Link) -> Option<Key> {
    for failures in 1.. {
        if let Ok(Some(resource)) = link.workspace.discover(&rules.kind).await {
            return resource.crd();
        }
        sleep(backoff::delay(failures, backoff::RECONNECT / 2)).await;
    }
    None
}

async fn publish(rules: &Rules, link: &Link, key: &Key, source: &Subscription) -> Result<(), Fault> {
    let source = match source.health() {
        Health::Failed(error) => return Err(error.fault(Side::Workspace)),
        Health::Listing => None,
        Health::Live => source.get(key).and_then(|stored| stored.parse().ok()),
    };
    let Some(source) = source else { return Ok(()) };
    let (cluster, crds) = (&link.control_plane, Resource::crds());
    loop {
        let published = cluster.get(&crds, key).await.map_err(|error| error.fault(Side::ControlPlane))?;
        let write =
            plan::publish(rules, &source, published.as_ref(), &|name| link.shared.policy_exists(name))?;
        let Some(write) = write else { return Ok(()) };
        match cluster.write(&crds, key, &write, Effect::Real).await {
            Ok(_) => {
                tracing::info!(policy = %rules.holder.policy, crd = %key, "publish CRD");
                return Ok(());
            }
            // The server has just written its status, or another policy has published it.
            Err(error) if error.code() == Some(409) => sleep(backoff::delay(1, backoff::RECONNECT)).await,
            Err(error)
                if error.outcome() == Outcome::Rejected && !matches!(error.code(), Some(401 | 403)) =>
            {
                return Err(Fault::new(ReadyReason::KindNotServed, error.on(Side::ControlPlane)));
            }
            Err(error) => return Err(error.fault(Side::ControlPlane)),
        }
    }
}
