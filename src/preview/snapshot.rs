//! One kind as a command sees it: read once, and judged by the operator's own step loop.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{
    dry_run::{Divergence, DryRunExecutor, Preview},
    watches::Watches,
};
use crate::{
    api::{NotReady, ReadyReason, marks},
    cluster::{Cluster, Error, Health, Resource, Selection},
    metrics::PendingWork,
    object::{Key, Object, PerSide, Side},
    plan::{DeletionLog, KindRules, Peers, PlanInput, Step},
    sync::{
        self, ClusterPair, Served, SyncedKind, cascade,
        confirmed::{self, Sent},
        reconcile::{PairObjects, PairState, RelativeReader, StepLoop},
    },
};

/// Reading more objects than this one by one costs more than a list.
const FEW: usize = 32;

/// A command's way to a policy's two clusters.
#[derive(Clone)]
pub struct Connection {
    pub clusters: Arc<ClusterPair>,
    /// The policies whose claims count.
    pub peers: Arc<Peers>,
}

impl Connection {
    pub fn new(control_plane: Arc<Cluster>, workspace: Arc<Cluster>, peers: Arc<Peers>) -> Self {
        Self { clusters: Arc::new(ClusterPair::new(control_plane, workspace, PendingWork::default())), peers }
    }
}

pub struct KindSnapshot {
    kind: SyncedKind,
    peers: Arc<Peers>,
    /// `Simulated` if the control plane will serve the kind only when its CRD has been published.
    control_plane: Divergence,
    /// Where the control plane has the kind's objects until then, if it serves another version.
    other_version: Option<Resource>,
    relatives: RelativeReader,
    /// Of the pairs that have been listed, so that a bulk shows before the operator has seen it.
    deletions: Mutex<DeletionLog>,
    watches: OnceLock<Watches>,
}

impl KindSnapshot {
    pub async fn open(rules: KindRules, connection: &Connection) -> Result<Self, NotReady> {
        let Connection { clusters, peers } = connection.clone();
        let rules = Arc::new(rules);
        let snapshot = |served: Served, control_plane| Self {
            kind: SyncedKind { rules: rules.clone(), clusters: clusters.clone(), served },
            peers: peers.clone(),
            control_plane,
            other_version: None,
            relatives: RelativeReader::default(),
            deletions: Mutex::default(),
            watches: OnceLock::new(),
        };
        let not_ready = match sync::discover(&rules, &clusters.control_plane, &clusters.workspace).await {
            Ok(served) => return Ok(snapshot(served, Divergence::None)),
            Err(not_ready) => not_ready,
        };
        if not_ready.reason == ReadyReason::KindNotServed && rules.publish_crd {
            // Once published, the kind will be served as it is in the workspace.
            let served = sync::discover(&rules, &clusters.workspace, &clusters.workspace).await?;
            let unpublished = snapshot(served, Divergence::Simulated);
            if unpublished.publication().await?.is_some() {
                let found = clusters.control_plane.discover_any_version(&rules.kind).await;
                let other_version = found.map_err(|error| error.not_ready(Side::ControlPlane))?;
                return Ok(Self { other_version, ..unpublished });
            }
        }
        Err(not_ready)
    }

    pub fn rules(&self) -> &KindRules {
        &self.kind.rules
    }

    pub fn resource(&self) -> &Resource {
        self.kind.resource(Side::ControlPlane)
    }

    /// Why the operator would only let deleted objects of this kind go.
    pub fn not_ready(&self) -> Option<NotReady> {
        if self.kind.served.workspace.is_some() {
            None
        } else {
            Some(sync::not_served(self.rules(), Side::Workspace))
        }
    }

    /// The step that `publishCRD` would take.
    pub async fn publication(&self) -> Result<Option<Step>, NotReady> {
        let rules = self.rules();
        let (Some(key), true) = (self.resource().crd(), rules.publish_crd && !rules.suspend) else {
            return Ok(None);
        };
        let Some(source) = self.get(Side::Workspace, &Resource::crds(), &key).await? else { return Ok(None) };
        let published = self.get(Side::ControlPlane, &Resource::crds(), &key).await?;
        let control_plane = &self.kind.clusters.control_plane;
        let publication =
            sync::publication(rules, control_plane, &source, published.as_ref(), &self.peers).await?;
        Ok(publication.step)
    }

    /// Where the kind's objects on `side` can be read. A published CRD converts nothing, so any version will do.
    fn readable(&self, side: Side) -> Option<&Resource> {
        match side {
            Side::ControlPlane if self.control_plane == Divergence::Simulated => self.other_version.as_ref(),
            Side::Workspace if self.kind.served.workspace.is_none() => None,
            Side::ControlPlane | Side::Workspace => Some(self.kind.resource(side)),
        }
    }

    /// Every pair that the operator would look at, or those in one workspace namespace.
    pub async fn pairs(&self, only: Option<&str>) -> Result<Vec<PairObjects>, NotReady> {
        let (rules, scope) = (self.rules(), self.rules().scope());
        let mut namespaces = sync::namespaces_to_read(rules.scope(), self.resource());
        if let Some(only) = only {
            let is_read =
                self.resource().namespaced && namespaces.iter().any(|name| name.is_empty() || name == only);
            namespaces = if is_read { vec![only.to_owned()] } else { Vec::new() };
        }
        let listed = on_both_sides(async |side| {
            let Some(resource) = self.readable(side) else { return Ok(Vec::new()) };
            let list = |name: &String| self.list(side, resource.within(&scope.name_on(side, name)));
            try_all(namespaces.iter().map(list)).await
        });
        let (mut listed, mut found) = (listed.await?, BTreeMap::<Key, PerSide<Option<Object>>>::new());
        for side in Side::BOTH {
            for object in listed[side].drain(..).flatten() {
                if let Some(key) = sync::pair_of(rules, side, &object.key()) {
                    found.entry(key).or_default()[side] = Some(object);
                }
            }
        }
        // After the objects, so that none is newer than what is known of its namespace.
        let known = on_both_sides(async |side| self.namespaces_of(side, found.keys()).await).await?;
        let mut pairs = Vec::new();
        for (key, objects) in found {
            if let Some(source) =
                objects.control_plane.as_ref().filter(|source| rules.identity.owns(&key, source))
            {
                self.deletions.lock().note(source, std::time::Instant::now());
            }
            let namespaces =
                PerSide::from_fn(|side| known[side].get(&scope.namespace_key(side, &key)).cloned());
            pairs.push(self.complete_pair(key, objects, namespaces));
        }
        try_all(pairs).await
    }

    /// Those namespaces of these pairs that exist on `side`.
    async fn namespaces_of(
        &self,
        side: Side,
        pair_keys: impl IntoIterator<Item = &Key>,
    ) -> Result<HashMap<Key, Arc<Object>>, NotReady> {
        let namespaced = pair_keys.into_iter().filter(|_| self.resource().namespaced);
        let keys: BTreeSet<_> = namespaced.map(|key| self.rules().scope().namespace_key(side, key)).collect();
        let resource = Resource::namespaces();
        let found = if keys.len() > FEW {
            self.list(side, resource.within("")).await?
        } else {
            let read = try_all(keys.iter().map(|key| self.get(side, &resource, key)));
            read.await?.into_iter().flatten().collect()
        };
        Ok(found.into_iter().map(|namespace| (namespace.key(), Arc::new(namespace))).collect())
    }

    /// Reads what else the planner needs to judge these objects.
    async fn complete_pair(
        &self,
        key: Key,
        objects: PerSide<Option<Object>>,
        namespaces: PerSide<Option<Arc<Object>>>,
    ) -> Result<PairObjects, NotReady> {
        let mut relatives = self
            .relatives
            .read(&self.kind, &key, &objects)
            .await
            .map_err(|(side, error)| error.not_ready(side))?;
        // A preview sends no input, so a parent that waited for one would never show its own steps.
        relatives.children.retain(|child| {
            let has_problem = child
                .objects
                .control_plane
                .as_ref()
                .is_some_and(|source| source.annotation(marks::PROBLEM).is_some());
            has_problem || child.objects.workspace.is_some()
        });
        let mut pair = PairObjects { key, objects, namespaces, relatives };
        // The two sides were read at once. Only a source that is read after its copy can show a restore.
        if self.ask(&pair, |input| input.is_source_outdated()) {
            pair.objects.control_plane = self.read(Side::ControlPlane, &pair.key).await?;
        }
        Ok(pair)
    }

    /// Reads one pair from the servers.
    pub async fn pair(&self, key: &Key) -> Result<PairObjects, NotReady> {
        let (objects, namespaces) = tokio::try_join!(
            on_both_sides(async |side| self.read(side, key).await),
            on_both_sides(async |side| Ok(self.namespaces_of(side, [key]).await?.into_values().next())),
        )?;
        self.complete_pair(key.clone(), objects, namespaces).await
    }

    async fn read(&self, side: Side, pair_key: &Key) -> Result<Option<Object>, NotReady> {
        let Some(resource) = self.readable(side) else { return Ok(None) };
        self.get(side, resource, &self.rules().scope().key_on(side, pair_key)).await
    }

    /// If these pairs are many, lists both sides now and watches them from then on, for [`Self::latest`].
    pub async fn watch(&self, pair_keys: &[&Key]) {
        if pair_keys.len() <= FEW {
            return;
        }
        let mut namespaces: BTreeSet<_> = pair_keys.iter().map(|key| key.namespace()).collect();
        let reads_all = sync::namespaces_to_read(self.rules().scope(), self.resource()) == [""];
        if namespaces.len() > 1 && reads_all {
            namespaces = BTreeSet::from([""]);
        }
        let watches = Watches::open(&self.kind, namespaces).await;
        self.watches.get_or_init(|| watches);
    }

    /// One object of a pair: from its watch while that is live, and otherwise from the server.
    pub async fn latest(&self, side: Side, pair_key: &Key) -> Result<Option<Object>, NotReady> {
        self.watched_or_read(side, pair_key, |health| matches!(health, Health::Live)).await
    }

    async fn watched_or_read(
        &self,
        side: Side,
        pair_key: &Key,
        is_good_enough: fn(&Health) -> bool,
    ) -> Result<Option<Object>, NotReady> {
        match self
            .watches
            .get()
            .and_then(|watches| watches.object(&self.kind, side, pair_key, is_good_enough))
        {
            Some(object) => Ok(Some(object)),
            None => self.read(side, pair_key).await,
        }
    }

    /// `earlier`, with newer objects, for a caller who waits and will ask again. A busy server often ends a watch,
    /// so one that is being resumed will do.
    pub async fn polled_pair(&self, earlier: &PairObjects) -> Result<PairObjects, NotReady> {
        // Its namespace may have been made since.
        if self.resource().namespaced && earlier.namespaces.iter().any(Option::is_none) {
            return self.pair(&earlier.key).await;
        }
        let has_not_failed = |health: &Health| !matches!(health, Health::Failed(_));
        let objects =
            on_both_sides(async |side| self.watched_or_read(side, &earlier.key, has_not_failed).await)
                .await?;
        self.complete_pair(earlier.key.clone(), objects, earlier.namespaces.clone()).await
    }

    async fn list(&self, side: Side, selection: Selection) -> Result<Vec<Object>, NotReady> {
        self.kind.clusters.cluster(side).list(&selection).all().await.map_err(|error| error.not_ready(side))
    }

    async fn get(&self, side: Side, resource: &Resource, key: &Key) -> Result<Option<Object>, NotReady> {
        self.kind
            .clusters
            .cluster(side)
            .get(resource, key)
            .await
            .map_err(|error: Error| error.not_ready(side))
    }

    fn step_loop(&self, pair: &PairObjects) -> StepLoop<'_> {
        let mut steps = StepLoop::new(&self.kind, self.peers.clone(), pair.clone(), PairState::default());
        steps.deletion.is_in_bulk =
            pair.object(Side::ControlPlane).is_some_and(|source| self.deletions.lock().is_in_bulk(source));
        steps
    }

    /// Puts a question to the planner.
    pub fn ask<T>(&self, pair: &PairObjects, question: impl FnOnce(&PlanInput<'_>) -> T) -> T {
        self.step_loop(pair).ask(question)
    }

    /// The pair's place, as the status lists it.
    pub fn place(&self, pair: &PairObjects) -> Key {
        pair.status_key(self.rules().scope())
    }

    /// What the `asked` steps and then the operator would do to the pair. `None` if it has changed since it was read.
    pub async fn try_preview(&self, pair: &PairObjects, asked: &[Step]) -> Result<Option<Preview>, NotReady> {
        DryRunExecutor::new(self.control_plane).preview(self.step_loop(pair), asked).await
    }

    /// What the operator would do to the pair, which is read again if it has changed.
    pub async fn preview(&self, pair: &mut PairObjects) -> Result<Preview, NotReady> {
        let previewed = confirmed::retry_if_stale(async || {
            let preview = self.try_preview(pair, &[]).await?;
            if preview.is_none() {
                *pair = self.pair(&pair.key).await?;
            }
            Ok::<_, NotReady>(preview)
        });
        previewed.await?.ok_or_else(|| {
            let message = format!("{} {} keeps changing; try again", self.rules().kind, pair.key);
            NotReady::new(ReadyReason::Starting, message)
        })
    }

    /// Sends a step that a person has confirmed.
    pub async fn send(&self, pair: &PairObjects, step: &Step) -> Result<Sent, String> {
        confirmed::send(&self.step_loop(pair), step).await
    }

    pub fn cluster(&self, side: Side) -> &Arc<Cluster> {
        self.kind.clusters.cluster(side)
    }

    /// Whether an object in this control-plane namespace could be the owner of a source.
    pub async fn may_own_a_source(&self, namespace: &str) -> Result<bool, NotReady> {
        let (cluster, identity) = (self.cluster(Side::ControlPlane), &self.rules().identity);
        let answer = cascade::may_own_a_source(cluster, identity, &self.peers, namespace).await;
        answer.map_err(|error| error.not_ready(Side::ControlPlane))
    }
}

async fn on_both_sides<T>(read: impl AsyncFn(Side) -> Result<T, NotReady>) -> Result<PerSide<T>, NotReady> {
    let (control_plane, workspace) = tokio::try_join!(read(Side::ControlPlane), read(Side::Workspace))?;
    Ok(PerSide { control_plane, workspace })
}

async fn try_all<T>(
    reads: impl IntoIterator<Item = impl Future<Output = Result<T, NotReady>>>,
) -> Result<Vec<T>, NotReady> {
    stream::iter(reads).buffered(FEW).try_collect().await
}
