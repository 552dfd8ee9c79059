//! Keeps the syncer's own deletes in the control plane from cascading to a source, whose copy would follow.
//!
//! Orphaning the dependents of every mirror would do, but an object that is deleted so never goes from a
//! control plane that has no garbage collector. So that is done only where some source has an owner.

use std::{borrow::Cow, time::Duration};

use futures::future::try_join_all;
use tokio::time::Instant;

use crate::{
    api::{KindRef, State, marks},
    cluster::{Cluster, Error, ErrorKind, Selection},
    object::{Key, Object, Side, Write},
    plan::{Peers, PolicyIdentity, Step},
};

/// A burst of deletes in one namespace shares its reads for this long.
const SHARED_FOR: Duration = Duration::from_secs(1);

/// `step`, changed to orphan its target's dependents if it deletes in the control plane and they may be sources.
pub async fn spare_sources<'a>(
    step: &'a Step,
    control_plane: &Cluster,
    identity: &PolicyIdentity,
    peers: &Peers,
) -> Result<Cow<'a, Step>, Error> {
    let target = step.target();
    if target.side == Side::ControlPlane
        && matches!(step.proposed_write(), Write::Delete(_))
        && Box::pin(may_own_a_source(control_plane, identity, peers, target.key.namespace())).await?
    {
        return Ok(Cow::Owned(step.orphaning_dependents()));
    }
    Ok(Cow::Borrowed(step))
}

/// Whether an object in this control-plane namespace, or a cluster-scoped one if the name is empty, could
/// own a source. Any owner counts, because the way from the object to the source may lead through others.
pub async fn may_own_a_source(
    control_plane: &Cluster,
    identity: &PolicyIdentity,
    peers: &Peers,
    namespace: &str,
) -> Result<bool, Error> {
    let ask = async {
        let lists =
            peers.synced_kinds().map(|kind| has_owned_source(control_plane, identity, kind, namespace));
        Ok(try_join_all(lists).await?.contains(&true))
    };
    let subject = Key::new(namespace, &identity.policy);
    Ok(control_plane.share_answer("owned sources", &subject, Instant::now() - SHARED_FOR, ask).await?.0)
}

async fn has_owned_source(
    control_plane: &Cluster,
    identity: &PolicyIdentity,
    kind: &KindRef,
    namespace: &str,
) -> Result<bool, Error> {
    let Some(resource) = control_plane.discover(kind).await? else { return Ok(false) };
    if !namespace.is_empty() && !resource.namespaced {
        // A cluster-scoped object cannot have an owner in a namespace.
        return Ok(false);
    }
    if let Some(is_found) = has_owned_object(control_plane, resource.within(namespace)).await? {
        return Ok(is_found);
    }
    // A credential with only Roles cannot look in all namespaces at once, nor in those of other policies.
    for name in identity.scope.named().unwrap_or_default().iter().filter(|_| namespace.is_empty()) {
        let selection = resource.within(&identity.scope.name_on(Side::ControlPlane, name));
        if has_owned_object(control_plane, selection).await? == Some(true) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// None if we may not list `selection`.
async fn has_owned_object(control_plane: &Cluster, selection: Selection) -> Result<Option<bool>, Error> {
    // An object that has yet to be marked, or has been released, is somebody's source too.
    let (observed, orphaned) = (State::Observed.as_str(), State::Orphaned.as_str());
    let labels = Some(format!("{} notin ({observed},{orphaned})", marks::STATE));
    let mut is_found = false;
    let visit = |source: Object| is_found |= !source.meta.owner_references.is_empty();
    match control_plane.visit_metadata(&Selection { labels, ..selection }, visit).await {
        Ok(()) => Ok(Some(is_found)),
        Err(error) if error.kind() == ErrorKind::MissingRight => Ok(None),
        Err(error) => Err(error),
    }
}
