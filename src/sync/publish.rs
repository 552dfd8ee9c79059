//! `publishCRD`: keeps the control plane's copy of a workspace CRD current.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    context::{ClusterPair, PolicyContext},
    reconcile::writer,
    report::Reporter,
};
use crate::{
    api::{KindRef, NotReady, ReadyReason},
    backoff,
    cluster::{Cluster, Error, ErrorKind, Health, Resource, Subscription, WriteFailure},
    object::{Key, Object, Side},
    plan::{self, CrdPart, KindRules, Peers, Publication, gate::Permit},
};

/// How often a CRD that another policy publishes is compared with ours.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// How often we look whether objects still use what the workspace's CRD has lost.
const USE_INTERVAL: Duration = Duration::from_secs(30);
/// The most fields and versions that a notice names.
const NAMED_PARTS: usize = 5;

pub async fn keep_published(
    rules: &KindRules,
    clusters: &ClusterPair,
    context: &PolicyContext,
    reporter: &Reporter,
) -> Infallible {
    if rules.suspend {
        return std::future::pending().await;
    }
    let Some(key) = crd_of(rules, clusters).await else { return std::future::pending().await };
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let source = context
        .informers
        .subscribe(&clusters.workspace, Resource::crds().only(&key), move |_| notify.notify_one());
    let mut failures = 0;
    loop {
        let work = context.pending.begin();
        let outcome = publish(rules, clusters, context, &key, &source).await;
        failures = if outcome.is_err() { failures + 1 } else { 0 };
        reporter.set_publishing(outcome.clone().map(|published| published.notice));
        let Published { by_another: others, is_wider, .. } = outcome.unwrap_or_default();
        drop(work);
        // The published CRD is not watched, but the kind's own report shows when it has been deleted.
        tokio::select! {
            () = changed.notified() => {}
            () = sleep(backoff::delay(failures, backoff::RECONNECT)), if failures > 0 => {}
            () = sleep(USE_INTERVAL), if is_wider => {}
            () = reporter.not_served.notified() => {}
            () = wait_for_news_of(others, rules, clusters, context, &key) => {}
        }
    }
}

#[derive(Clone, Default)]
struct Published {
    notice: Option<String>,
    by_another: Option<OtherPublisher>,
    /// It keeps a field or a version that the workspace's CRD lacks.
    is_wider: bool,
}

#[derive(Clone)]
struct OtherPublisher {
    policy: String,
    /// Whether it was one of the home cluster's policies, and still published the kind.
    was_publishing: bool,
    /// The resourceVersion of the CRD that it published.
    version: String,
}

/// Returns when another policy's CRD has changed, or that policy has come or gone.
async fn wait_for_news_of(
    other: Option<OtherPublisher>,
    rules: &KindRules,
    clusters: &ClusterPair,
    context: &PolicyContext,
    key: &Key,
) {
    let Some(other) = other else { return std::future::pending().await };
    let mut peers = context.peers.clone();
    let publisher_changed = async {
        // This fails only while the process is ending.
        let _ =
            peers.wait_for(|peers| peers.publishes(&other.policy, &rules.kind) != other.was_publishing).await;
    };
    let crd_changed = async {
        loop {
            sleep(POLL_INTERVAL).await;
            // All of a hub's policies share this read.
            let read = clusters
                .control_plane
                .get_shared(&Resource::crds(), key, Instant::now() - POLL_INTERVAL / 2)
                .await;
            if read.is_ok_and(|read| read.object.is_none_or(|crd| crd.meta.resource_version != other.version))
            {
                return;
            }
        }
    };
    tokio::select! {
        () = publisher_changed => {}
        () = crd_changed => {}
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
) -> Result<Published, NotReady> {
    let source = match source.health() {
        Health::Failed(error) => return Err(error.not_ready(Side::Workspace)),
        Health::Syncing => None,
        Health::CatchingUp | Health::Live => source.get(key).and_then(|stored| stored.parse().ok()),
    };
    let Some(source) = source else { return Ok(Published::default()) };
    let (cluster, crds) = (&clusters.control_plane, Resource::crds());
    loop {
        let published = cluster.get(&crds, key).await.map_err(|error| error.not_ready(Side::ControlPlane))?;
        let peers = context.peers();
        let Publication { step, publisher, notice, kept } =
            publication(rules, cluster, &source, published.as_ref(), &peers).await?;
        let is_wider = !kept.is_empty();
        let Some(permit) = step.as_ref().and_then(Permit::without_reads) else {
            let by_another = publisher.zip(published).map(|(policy, crd)| OtherPublisher {
                was_publishing: peers.publishes(&policy, &rules.kind),
                policy,
                version: crd.meta.resource_version,
            });
            return Ok(Published { notice, by_another, is_wider });
        };
        let error = match writer::send(permit, &rules.identity.policy, cluster, &crds).await {
            Ok(_) => return Ok(Published { notice, by_another: None, is_wider }),
            Err(error) => error,
        };
        if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Throttled) {
            // The server is busy or has just written its status, or another policy has published it.
            sleep(backoff::delay(1, backoff::RECONNECT).max(error.retry_after())).await;
        } else if error.outcome() == WriteFailure::Rejected && !matches!(error.code(), Some(401 | 403)) {
            return Err(NotReady::new(ReadyReason::KindNotServed, error.on(Side::ControlPlane)));
        } else {
            return Err(error.not_ready(Side::ControlPlane));
        }
    }
}

/// What to do about the `published` CRD, given what else the control plane serves and holds.
pub async fn publication(
    rules: &KindRules,
    control_plane: &Cluster,
    source: &Object,
    published: Option<&Object>,
    peers: &Peers,
) -> Result<Publication, NotReady> {
    let not_ready = |error: Error| error.not_ready(Side::ControlPlane);
    // On kcp an APIBinding serves a kind with no CRD, and a CRD for it would be refused.
    if published.is_none()
        && control_plane.discover_any_version(&rules.kind).await.map_err(not_ready)?.is_some()
    {
        return Ok(Publication::default());
    }
    let widest = plan::publish(rules, source, published, peers, &[])?;
    let Some(published) = published.filter(|_| !widest.kept.is_empty()) else { return Ok(widest) };
    let (mut publication, why) = match unused_parts(rules, control_plane, published, &widest.kept).await {
        Ok(unused) => {
            let publication = plan::publish(rules, source, Some(published), peers, &unused)?;
            (publication, "while the control plane uses that".to_owned())
        }
        Err(error) if error.code() == Some(403) => (
            widest,
            format!(
                "because the operator may not list {} in all namespaces to see that none uses that",
                rules.kind
            ),
        ),
        Err(error) => return Err(not_ready(error)),
    };
    if !publication.kept.is_empty() {
        let named: Vec<_> = publication.kept.iter().take(NAMED_PARTS).map(CrdPart::to_string).collect();
        let more = if publication.kept.len() > NAMED_PARTS { " and more" } else { "" };
        publication.notice = Some(format!(
            "the workspace's schema differs from the published one of {}: it lacks {}{more}, which the published \
             CRD keeps {why}",
            published.meta.name,
            named.join(", "),
        ));
    }
    Ok(publication)
}

/// Those of `parts` that no object in the control plane uses, whichever policy or workspace it belongs to.
async fn unused_parts(
    rules: &KindRules,
    control_plane: &Cluster,
    crd: &Object,
    parts: &[CrdPart],
) -> Result<Vec<CrdPart>, Error> {
    // Only the storage version is sure to show every field.
    let version = plan::stored_version(crd).unwrap_or(rules.kind.version());
    let kind = KindRef::new(&format!("{}/{version}", rules.kind.group()), &rules.kind.kind);
    let Some(resource) = control_plane.discover(&kind).await? else { return Ok(Vec::new()) };
    let everywhere = resource.within("");
    let (mut listing, mut unused) = (control_plane.list(&everywhere), parts.to_vec());
    while !unused.is_empty() {
        let strike_used = |json: &[u8]| {
            let object = Object::parse(json)?;
            unused.retain(|part| !part.is_used_by(rules, &object));
            Ok(())
        };
        if !listing.next_page(strike_used).await? {
            break;
        }
    }
    Ok(unused)
}
