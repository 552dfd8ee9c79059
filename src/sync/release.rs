//! Takes a policy's marks off the objects that no controller watches any longer. It needs only the
//! control plane.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::time::sleep;

use super::{cascade, reconcile::writer};
use crate::{
    api::{ALL_NAMESPACES, KindRef, marks},
    cluster::{Cluster, Error, ErrorKind, Resource, Selection, WriteFailure},
    object::{Key, Object, Side},
    plan::{self, Peers, PolicyIdentity, Step, gate::Permit},
};

const CONCURRENCY: usize = 48;
const MAX_RETRIES: u32 = 5;

#[derive(Clone)]
pub struct Release {
    pub control_plane: Arc<Cluster>,
    pub identity: Arc<PolicyIdentity>,
    /// Kinds to release wholly.
    pub dropped: Vec<KindRef>,
    /// Kinds to release outside the policy's namespaces.
    pub kept: Vec<KindRef>,
    /// Where marks may be, as `status.namespaces` has it.
    pub namespaces: Vec<String>,
    /// The policy lives on without the `dropped` kinds, so their related mirrors are deleted.
    pub drops_related_mirrors: bool,
    /// The policies whose sources such a delete must not cascade to.
    pub peers: Arc<Peers>,
}

/// Which of a kind's objects are released.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Everywhere,
    OutsideNamespaces,
}

impl Release {
    /// Releases all that it can, and returns how many objects that was, or the first error.
    pub async fn run(&self) -> Result<usize, Error> {
        let mut outcomes = Vec::new();
        for (kind, extent) in self.kinds() {
            match self.control_plane.discover_any_version(&kind).await {
                Ok(Some(resource)) => {
                    for selection in self.selections(&resource, extent) {
                        let swept = self.sweep(&selection, extent).await;
                        if swept.is_ok() || !self.lacks_namespace(&selection).await {
                            outcomes.push(swept);
                        }
                    }
                }
                Ok(None) => {}
                Err(error) => outcomes.push(Err(error)),
            }
        }
        outcomes.into_iter().sum()
    }

    /// The objects that [`Self::run`] would release, each with its step.
    pub async fn pending(&self) -> Result<Vec<(Resource, Object, Step)>, Error> {
        let mut pending = Vec::new();
        for (kind, extent) in self.kinds() {
            let Some(resource) = self.control_plane.discover_any_version(&kind).await? else { continue };
            for selection in self.selections(&resource, extent) {
                for object in self.control_plane.list(&selection).all().await? {
                    if let Some(step) = self.step_for(&resource.kind, &object, extent) {
                        pending.push((resource.clone(), object, step));
                    }
                }
            }
        }
        Ok(pending)
    }

    /// A mistyped namespace has no objects, and no Role that would let us find that out by listing.
    async fn lacks_namespace(&self, selection: &Selection) -> bool {
        let key = Key::new("", &selection.namespace);
        !key.name().is_empty()
            && matches!(self.control_plane.get(&Resource::namespaces(), &key).await, Ok(None))
    }

    fn kinds(&self) -> Vec<(KindRef, Extent)> {
        let dropped = self.dropped.iter().map(|kind| (kind.clone(), Extent::Everywhere));
        dropped.chain(self.kept.iter().map(|kind| (kind.clone(), Extent::OutsideNamespaces))).collect()
    }

    fn is_leaving(&self, namespace: &str, extent: Extent) -> bool {
        extent == Extent::Everywhere || !self.identity.scope.admits_name(namespace)
    }

    fn step_for(&self, kind: &KindRef, object: &Object, extent: Extent) -> Option<Step> {
        let identity = self.identity.for_object(object);
        let pair_key = identity.scope.pair_of(Side::ControlPlane, &object.key())?;
        if !self.is_leaving(pair_key.namespace(), extent) {
            return None;
        }
        if self.drops_related_mirrors
            && extent == Extent::Everywhere
            && let Some(step) = plan::related::drop_mirror(&identity, kind, &pair_key, object)
        {
            return Some(step);
        }
        plan::release(&identity, &pair_key, object, plan::ReleasedBy::ControlPlane)
    }

    fn selections(&self, resource: &Resource, extent: Extent) -> Vec<Selection> {
        let namespaces = if !resource.namespaced && extent == Extent::OutsideNamespaces {
            Vec::new()
        } else if !resource.namespaced || self.namespaces.iter().any(|name| name == ALL_NAMESPACES) {
            vec![String::new()]
        } else {
            let leaving = self.namespaces.iter().filter(|name| self.is_leaving(name, extent));
            leaving.map(|name| self.identity.scope.name_on(Side::ControlPlane, name)).collect()
        };
        let labels = Some(format!("{}={}", marks::POLICY, self.identity.policy));
        namespaces.iter().map(|name| Selection { labels: labels.clone(), ..resource.within(name) }).collect()
    }

    async fn sweep(&self, selection: &Selection, extent: Extent) -> Result<usize, Error> {
        // A release writes only metadata.
        let mut listing = self.control_plane.list(selection).metadata_only();
        let mut outcomes = Vec::new();
        loop {
            let mut page = Vec::new();
            let keep = |json: &[u8]| {
                page.push(Object::parse_metadata(json)?);
                Ok(())
            };
            if !listing.next_page(keep).await? {
                return outcomes.into_iter().sum();
            }
            let releases: Vec<_> =
                page.into_iter().map(|object| self.release(&selection.resource, object, extent)).collect();
            outcomes.extend(stream::iter(releases).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await);
        }
    }

    /// Returns 1 if the object was released, and 0 if it needed no release.
    async fn release(&self, resource: &Resource, mut object: Object, extent: Extent) -> Result<usize, Error> {
        let mut retries = 0;
        while let Some(step) = self.step_for(&resource.kind, &object, extent) {
            let step =
                cascade::spare_sources(&step, &self.control_plane, &self.identity, &self.peers).await?;
            let Some(permit) = Permit::without_reads(&step) else { break };
            let Err(error) = writer::send(permit, &self.identity.policy, &self.control_plane, resource).await
            else {
                return Ok(1);
            };
            sleep(error.retry_after()).await;
            let may_pass = error.outcome() == WriteFailure::Conflict || error.kind() == ErrorKind::Throttled;
            if !may_pass || retries == MAX_RETRIES {
                return Err(error);
            }
            retries += 1;
            let Some(live) = self.control_plane.get(resource, &object.key()).await? else { break };
            object = live;
        }
        Ok(0)
    }
}
