//! Lets the removal of a kind from the control plane finish while no controller is there to see it.
//!
//! A running controller finds a terminating CRD when a source is deleted. It cannot while the workspace
//! is away, and a deletion that is being held gets no further event. Our finalizers would then block the
//! CRD until somebody forces it through.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::{reconcile::live_reads, release::Release};
use crate::{
    api::KindRef,
    cluster::{Cluster, Error, Resource},
};

const POLL_INTERVAL: Duration = Duration::from_secs(3);

/// Runs `release` for each of its dropped kinds that the control plane is found to be taking out.
pub async fn release_when_crds_are_deleted(release: Release) -> Infallible {
    let mut resources = HashMap::new();
    loop {
        for kind in &release.dropped {
            let outcome = match is_terminating(&release.control_plane, kind, &mut resources).await {
                Ok(true) => Release { dropped: vec![kind.clone()], ..release.clone() }.run().await.map(drop),
                other => other.map(drop),
            };
            if let Err(error) = outcome {
                tracing::debug!(policy = %release.identity.policy, "will look for a deleted CRD again: {error}");
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn is_terminating(
    cluster: &Cluster,
    kind: &KindRef,
    resources: &mut HashMap<KindRef, Resource>,
) -> Result<bool, Error> {
    if !resources.contains_key(kind) {
        let Some(resource) = cluster.discover(kind).await? else { return Ok(false) };
        resources.insert(kind.clone(), resource);
    }
    let Some(resource) = resources.get(kind) else { return Ok(false) };
    // A hub's policies share this read, however many of their workspaces are away.
    let recently = Instant::now() - POLL_INTERVAL / 3;
    Ok(live_reads::how_served(cluster, resource, "default", recently).await?.fact.is_being_removed())
}
