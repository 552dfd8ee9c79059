//! Takes a policy's marks off the objects that no controller watches any longer. It needs only the
//! control plane.

use std::{iter::repeat, sync::Arc};

use futures::{StreamExt, stream};

use super::pass;
use crate::{
    api::{ALL_NAMESPACES, KindRef, marks},
    cluster::{Cluster, Error, Resource, Selection, WriteFailure},
    object::{Key, Object, Side},
    plan::{self, PolicyIdentity, Step},
};

const CONCURRENCY: usize = 16;

pub struct Release {
    pub control_plane: Arc<Cluster>,
    pub identity: Arc<PolicyIdentity>,
    /// Kinds to release wholly.
    pub dropped: Vec<KindRef>,
    /// Kinds to release outside the holder's namespaces.
    pub kept: Vec<KindRef>,
    /// Where marks may be, as `status.namespaces` has it.
    pub namespaces: Vec<String>,
}

impl Release {
    /// Releases all that it can, and returns how many objects that was, or the first error.
    pub async fn run(&self) -> Result<usize, Error> {
        let mut outcomes = Vec::new();
        for (kind, wholly) in self.kinds() {
            match self.control_plane.discover_any_version(kind).await {
                Ok(Some(resource)) => {
                    for selection in self.selections(&resource, wholly) {
                        let swept = self.sweep(&selection, wholly).await;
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
        for (kind, wholly) in self.kinds() {
            let Some(resource) = self.control_plane.discover_any_version(kind).await? else { continue };
            for selection in self.selections(&resource, wholly) {
                for object in self.control_plane.list(&selection).all().await? {
                    let pair = self.leaving(&object, wholly);
                    let step = pair.and_then(|pair| plan::release(&self.identity, &pair, &object));
                    pending.extend(step.map(|step| (resource.clone(), object, step)));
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

    /// Each kind, and whether it is released wholly.
    fn kinds(&self) -> impl Iterator<Item = (&KindRef, bool)> {
        self.dropped.iter().zip(repeat(true)).chain(self.kept.iter().zip(repeat(false)))
    }

    fn leaving(&self, object: &Object, wholly: bool) -> Option<Key> {
        let pair = self.identity.scope.pair_of(Side::ControlPlane, &object.key())?;
        (wholly || !self.identity.scope.admits_name(pair.namespace())).then_some(pair)
    }

    fn selections(&self, resource: &Resource, wholly: bool) -> Vec<Selection> {
        let scope = &self.identity.scope;
        let namespaces = match resource.namespaced {
            false if !wholly => Vec::new(),
            true if !self.namespaces.iter().any(|name| name == ALL_NAMESPACES) => {
                let left = self.namespaces.iter().filter(|name| wholly || !scope.admits_name(name));
                left.map(|name| scope.name_on(Side::ControlPlane, name)).collect()
            }
            _ => vec![String::new()],
        };
        let labels = Some(format!("{}={}", marks::POLICY, self.identity.policy));
        namespaces.iter().map(|name| Selection { labels: labels.clone(), ..resource.within(name) }).collect()
    }

    async fn sweep(&self, selection: &Selection, wholly: bool) -> Result<usize, Error> {
        let (mut listing, mut page, mut outcomes) =
            (self.control_plane.list(selection), Vec::new(), Vec::<Result<usize, Error>>::new());
        while listing.next_page(|json| Object::parse(json).map(|object| page.push(object))).await? {
            let leaving = page.drain(..).filter_map(|object| Some((self.leaving(&object, wholly)?, object)));
            let releases: Vec<_> =
                leaving.map(|(pair, object)| self.release(&selection.resource, pair, object)).collect();
            let done: Vec<_> = stream::iter(releases).buffer_unordered(CONCURRENCY).collect().await;
            outcomes.push(done.into_iter().sum());
        }
        outcomes.into_iter().sum()
    }

    async fn release(&self, resource: &Resource, pair: Key, mut object: Object) -> Result<usize, Error> {
        let mut conflicts = 0;
        while let Some(step) = plan::release(&self.identity, &pair, &object) {
            match pass::send(&self.identity.policy, &self.control_plane, resource, &object.key(), &step).await
            {
                Ok(_) => return Ok(1),
                Err(error) if error.outcome() == WriteFailure::Conflict && conflicts < 5 => conflicts += 1,
                Err(error) => return Err(error),
            }
            let Some(live) = self.control_plane.get(resource, &object.key()).await? else { break };
            object = live;
        }
        Ok(0)
    }
}
