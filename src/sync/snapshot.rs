//! One kind as a command sees it: read once, with no watch, and judged by the operator's own passes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    ClusterPair, Preview, checks, kind,
    pass::{Pass, StepError},
    views::{self, KindCaches, SIDES, Served},
};
use crate::{
    api::{NotReady, ReadyReason},
    cluster::{Error, Resource, Selection, WriteFailure, WriteMode},
    object::{Key, Object, Side, Write},
    plan::{self, KindRules, PlanInput, manual::ManualWrite},
};

/// How often a pair that changes under a preview is read again.
const REREADS: usize = 8;

/// A pair's objects and their namespaces, by [`Side`].
#[derive(Clone)]
pub struct PairObjects {
    pub key: Key,
    pub objects: [Option<Object>; 2],
    pub namespaces: [Option<Arc<Object>>; 2],
}

impl PairObjects {
    pub fn object(&self, side: Side) -> Option<&Object> {
        self.objects[side as usize].as_ref()
    }
}

pub struct KindSnapshot {
    views: Arc<KindCaches>,
    /// The control plane will serve the kind only when its CRD has been published.
    unpublished: bool,
}

impl KindSnapshot {
    pub async fn open(rules: KindRules, cluster_pair: Arc<ClusterPair>) -> Result<Self, NotReady> {
        let (served, unpublished) = match kind::discover(&rules, &cluster_pair).await {
            Err(not_ready) if not_ready.reason == ReadyReason::KindNotServed && rules.publish_crd => {
                (Self::once_published(&rules, &cluster_pair).await?.ok_or(not_ready)?, true)
            }
            served => (served?, false),
        };
        Ok(Self {
            views: Arc::new(KindCaches::unwatched(Arc::new(rules), cluster_pair, served)),
            unpublished,
        })
    }

    /// How the kind will be served, if the control plane only lacks its CRD.
    async fn once_published(
        rules: &KindRules,
        cluster_pair: &ClusterPair,
    ) -> Result<Option<Served>, NotReady> {
        let both = ClusterPair::new(
            cluster_pair.shared.clone(),
            cluster_pair.workspace.clone(),
            cluster_pair.workspace.clone(),
        );
        let served = kind::discover(rules, &both).await?;
        Ok(publication(rules, cluster_pair, &served.control_plane).await?.map(|_| served))
    }

    pub fn rules(&self) -> &KindRules {
        &self.views.rules
    }

    pub fn resource(&self) -> &Resource {
        self.views.resource(Side::ControlPlane)
    }

    /// Why the operator would only let deleted objects of this kind go.
    pub fn not_ready(&self) -> Option<NotReady> {
        self.views.served.workspace.is_none().then(|| kind::not_served(self.rules(), Side::Workspace))
    }

    /// The write that `publishCRD` would make, and the CRD's name.
    pub async fn publication(&self) -> Result<Option<(Key, Write)>, NotReady> {
        publication(self.rules(), &self.views.cluster_pair, self.resource()).await
    }

    fn serves(&self, side: Side) -> bool {
        match side {
            Side::ControlPlane => !self.unpublished,
            Side::Workspace => self.views.served.workspace.is_some(),
        }
    }

    /// Every pair that the operator would look at, or those in one workspace namespace.
    pub async fn pairs(&self, only: Option<&str>) -> Result<Vec<PairObjects>, NotReady> {
        let (rules, scope) = (self.rules(), self.rules().scope());
        let mut within = views::namespaces_to_read(rules, self.resource());
        if let Some(only) = only {
            let read =
                self.resource().namespaced && within.iter().any(|name| name.is_empty() || name == only);
            within = read.then(|| only.to_owned()).into_iter().collect();
        }
        let mut found = BTreeMap::<Key, [Option<Object>; 2]>::new();
        for side in SIDES.into_iter().filter(|side| self.serves(*side)) {
            for namespace in &within {
                let selection = self.views.resource(side).within(&scope.name_on(side, namespace));
                for object in self.list(side, selection).await? {
                    if let Some(key) = views::pair_of(rules, side, &object.key()) {
                        found.entry(key).or_default()[side as usize] = Some(object);
                    }
                }
            }
        }
        // After the objects, so that none is newer than the list of namespaces.
        let mut known: [HashMap<Key, Arc<Object>>; 2] = Default::default();
        for side in SIDES.into_iter().filter(|_| self.resource().namespaced) {
            let namespaces = self.list(side, Resource::namespaces().within("")).await?;
            known[side as usize] =
                namespaces.into_iter().map(|found| (found.key(), Arc::new(found))).collect();
        }
        let pair = |(key, objects)| {
            let namespace = |side| known[side as usize].get(&self.views.namespace_key(side, &key)).cloned();
            PairObjects { namespaces: SIDES.map(namespace), key, objects }
        };
        Ok(found.into_iter().map(pair).collect())
    }

    async fn list(&self, side: Side, selection: Selection) -> Result<Vec<Object>, NotReady> {
        self.views
            .cluster_pair
            .cluster(side)
            .list(&selection)
            .all()
            .await
            .map_err(|error| error.not_ready(side))
    }

    pub async fn pair(&self, key: &Key) -> Result<PairObjects, NotReady> {
        let mut pair =
            PairObjects { key: key.clone(), objects: Default::default(), namespaces: Default::default() };
        for side in SIDES {
            let (cluster, failed) =
                (self.views.cluster_pair.cluster(side), |error: Error| error.not_ready(side));
            if self.serves(side) {
                let at = self.rules().scope().key_on(side, key);
                pair.objects[side as usize] =
                    cluster.get(self.views.resource(side), &at).await.map_err(failed)?;
            }
            if self.resource().namespaced {
                let at = self.views.namespace_key(side, key);
                pair.namespaces[side as usize] =
                    cluster.get(&Resource::namespaces(), &at).await.map_err(failed)?.map(Arc::new);
            }
        }
        Ok(pair)
    }

    /// Puts a question to the planner.
    pub fn ask<T>(&self, pair: &PairObjects, question: impl FnOnce(&PlanInput<'_>) -> T) -> T {
        Pass::of(self.views.clone(), pair.clone()).with_input(question)
    }

    /// The pair's place, as the status lists it.
    pub fn place(&self, pair: &PairObjects) -> Key {
        let side = SIDES.into_iter().find(|side| pair.object(*side).is_some()).unwrap_or(Side::Workspace);
        self.rules().scope().key_on(side, &pair.key)
    }

    /// What `requests` and then the operator would do to the pair. `None` if it has changed since it was read.
    pub async fn try_preview(
        &self,
        pair: &PairObjects,
        requests: &[ManualWrite],
    ) -> Result<Option<Preview>, NotReady> {
        Pass::of(self.views.clone(), pair.clone()).preview(requests, self.unpublished).await
    }

    /// What the operator would do to the pair, which is read again if it has changed.
    pub async fn preview(&self, pair: &mut PairObjects) -> Result<Preview, NotReady> {
        for _ in 0..REREADS {
            if let Some(preview) = self.try_preview(pair, &[]).await? {
                return Ok(preview);
            }
            *pair = self.pair(&pair.key).await?;
        }
        let message = format!("{} {} keeps changing; try again", self.rules().kind, pair.key);
        Err(NotReady::new(ReadyReason::Starting, message))
    }

    /// Sends a person's request. Says whether the pair was still as it was read.
    pub async fn send(&self, pair: &PairObjects, request: &ManualWrite) -> Result<bool, String> {
        let (views, side) = (&self.views, request.side);
        if let Some(check) = &request.check {
            match checks::verify(views, &pair.key, check, pair.object(Side::ControlPlane), None).await {
                Ok(()) => {}
                Err(StepError::Request(side, error)) => return Err(error.on(side)),
                Err(_) => return Ok(false),
            }
        }
        let (resource, key) = target(views, side, &pair.key, request.namespace);
        match views.cluster_pair.cluster(side).write(&resource, &key, &request.write, WriteMode::Real).await {
            Ok(_) => Ok(true),
            // Another request has just made it.
            Err(error) if request.namespace && error.code() == Some(409) => Ok(true),
            Err(error) if error.outcome() == WriteFailure::Conflict => Ok(false),
            Err(error) => Err(error.on(side)),
        }
    }
}

/// Where a write for `pair` goes: to its object or to its namespace.
pub(super) fn target(views: &KindCaches, side: Side, pair: &Key, namespace: bool) -> (Resource, Key) {
    match namespace {
        true => (Resource::namespaces(), views.namespace_key(side, pair)),
        false => (views.resource(side).clone(), views.rules.scope().key_on(side, pair)),
    }
}

async fn publication(
    rules: &KindRules,
    cluster_pair: &ClusterPair,
    resource: &Resource,
) -> Result<Option<(Key, Write)>, NotReady> {
    let Some(key) = resource.crd().filter(|_| rules.publish_crd && !rules.suspend) else { return Ok(None) };
    let read = async |side| {
        cluster_pair.cluster(side).get(&Resource::crds(), &key).await.map_err(|error| error.not_ready(side))
    };
    let (source, published) = (read(Side::Workspace).await?, read(Side::ControlPlane).await?);
    let Some(source) = source else { return Ok(None) };
    let write = plan::publish(rules, &source, published.as_ref(), &cluster_pair.shared.peers())?;
    Ok(write.map(|write| (key, write)))
}
