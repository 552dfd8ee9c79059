//! One kind's objects and their namespaces, as the watches on both sides show them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::channel::mpsc;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::served::SyncedKind;
use crate::{
    api::{KindRef, NotReady, ReadyReason},
    cluster::{Error, Health, Keep, Resource, Selection, Stored, Subscription, WatchEvent, WatchGroup},
    object::{Key, Object, PerSide, Side},
    plan::{self, KindRules, Scope, Target, TargetResource},
};

/// A watch's event, in terms of pairs. Keys and namespaces are as the workspace spells them.
pub enum Notice {
    Changed(Key),
    /// The workspace object was deleted, in this last state.
    CopyDeleted(Key, Stored),
    NamespaceChanged(String),
    /// A parent, a related object or an owner has changed.
    RelativeChanged(Arc<KindRef>, Key),
    /// Any pair in this namespace may have changed, or any at all if the name is empty.
    Listed(String),
    HealthChanged,
    SchemaChanged,
    ControlPlaneWentBack,
}

/// The health of all the kind's caches together.
#[derive(Default)]
pub struct CacheHealth {
    /// How many are being listed, or catching up after a gap.
    pub syncing: usize,
    pub failed: usize,
    /// The gravest failure.
    pub not_ready: Option<NotReady>,
}

#[derive(Default)]
struct SideCaches {
    /// By workspace namespace, or one under the empty name for them all.
    objects: HashMap<String, Subscription>,
    namespaces: Option<Subscription>,
    /// The namespace parsed last. Pairs often come in runs from one namespace.
    last_namespace: Mutex<Option<(Stored, Arc<Object>)>>,
}

impl SideCaches {
    fn objects_in(&self, namespace: &str) -> Option<&Subscription> {
        self.objects.get(namespace).or_else(|| self.objects.get(""))
    }

    fn all(&self) -> impl Iterator<Item = &Subscription> {
        self.objects.values().chain(&self.namespaces)
    }

    /// Each cache, with the namespace that rests on it, or the empty name if all do.
    fn by_namespace(&self) -> impl Iterator<Item = (&str, &Subscription)> {
        let objects = self.objects.iter().map(|(namespace, cache)| (namespace.as_str(), cache));
        objects.chain(self.namespaces.iter().map(|cache| ("", cache)))
    }
}

pub struct KindCaches {
    rules: Arc<KindRules>,
    sides: PerSide<SideCaches>,
    /// The parent, related and `via` kinds. Their own controllers share these watches.
    relatives: BTreeMap<KindRef, PerSide<SideCaches>>,
}

/// Starts the watches of one controller, which all report to its channel.
struct Subscriber<'a> {
    kind: &'a SyncedKind,
    informers: &'a WatchGroup,
    notices: &'a mpsc::UnboundedSender<Notice>,
}

impl Subscriber<'_> {
    fn subscribe(
        &self,
        side: Side,
        selection: Selection,
        translate: impl Fn(&WatchEvent) -> Option<Notice> + Send + 'static,
    ) -> Subscription {
        let notices = self.notices.clone();
        self.informers.subscribe(self.kind.clusters.cluster(side), selection, move |event| {
            if let Some(notice) = translate(event) {
                // This fails only once the controller has stopped.
                let _ = notices.unbounded_send(notice);
            }
        })
    }

    /// One watch for each namespace that is read. `translate` is told which.
    fn objects(
        &self,
        side: Side,
        resource: &Resource,
        translate: impl Fn(&str, &WatchEvent) -> Option<Notice> + Clone + Send + 'static,
    ) -> SideCaches {
        let rules = &self.kind.rules;
        let mut caches = SideCaches::default();
        for namespace in namespaces_to_read(rules.scope(), resource) {
            let selection = selection(rules, side, resource, &namespace);
            let (translate, watched) = (translate.clone(), namespace.clone());
            caches
                .objects
                .insert(namespace, self.subscribe(side, selection, move |event| translate(&watched, event)));
        }
        caches
    }

    fn own_kind(&self, side: Side) -> SideCaches {
        if side == Side::Workspace && self.kind.served.workspace.is_none() {
            return SideCaches::default();
        }
        let (resource, rules) = (self.kind.resource(side), self.kind.rules.clone());
        let mut caches =
            self.objects(side, resource, move |watched, event| object_notice(&rules, side, watched, event));
        if resource.namespaced {
            let (selection, rules) = (Resource::namespaces().within(""), self.kind.rules.clone());
            caches.namespaces =
                Some(self.subscribe(side, selection, move |event| namespace_notice(&rules, side, event)));
        }
        caches
    }

    fn relative(&self, side: Side, kind: &KindRef, resource: Option<&Resource>) -> SideCaches {
        let Some(resource) = resource else { return SideCaches::default() };
        let (rules, kind) = (self.kind.rules.clone(), Arc::new(kind.clone()));
        self.objects(side, resource, move |watched, event| match event {
            WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) => {
                Some(Notice::RelativeChanged(kind.clone(), pair_of(&rules, side, key)?))
            }
            WatchEvent::Listed => Some(Notice::Listed(watched.into())),
            WatchEvent::HealthChanged => Some(Notice::HealthChanged),
            WatchEvent::SchemaChanged | WatchEvent::HistoryWentBack => None,
        })
    }
}

impl KindCaches {
    pub fn new(kind: &SyncedKind, informers: &WatchGroup, notices: &mpsc::UnboundedSender<Notice>) -> Self {
        let subscriber = Subscriber { kind, informers, notices };
        let relatives = kind.served.relatives.iter().map(|(kind, resources)| {
            (kind.clone(), PerSide::from_fn(|side| subscriber.relative(side, kind, resources[side].as_ref())))
        });
        Self {
            rules: kind.rules.clone(),
            sides: PerSide::from_fn(|side| subscriber.own_kind(side)),
            relatives: relatives.collect(),
        }
    }

    fn all_caches(&self) -> impl Iterator<Item = (Side, &SideCaches)> {
        let kinds = std::iter::once(&self.sides).chain(self.relatives.values());
        kinds.flat_map(|sides| Side::BOTH.map(|side| (side, &sides[side])))
    }

    /// Whether every cache that a pair in this namespace rests on is complete and current. Nothing is
    /// decided about it until then. Other namespaces' own watches do not matter.
    pub fn is_usable(&self, namespace: &str) -> bool {
        let all_are_fit = |caches: &SideCaches, may_have_failed: bool| {
            let is_fit = |cache: &Subscription| {
                cache.is_usable() || may_have_failed && matches!(cache.health(), Health::Failed(_))
            };
            caches.objects_in(namespace).into_iter().chain(&caches.namespaces).all(is_fit)
        };
        let relatives_are_fit = self.relatives.iter().all(|(kind, sides)| {
            // A parent must see its inputs, and an input must see every source that may use it as a credential.
            // But a parent or owner kind that fails in the workspace must not stop the related objects of the
            // others. The gate reads those kinds live before anything is deleted.
            let is_child = self.rules.related.iter().any(|relation| relation.kind == *kind);
            all_are_fit(&sides.control_plane, false) && all_are_fit(&sides.workspace, !is_child)
        });
        relatives_are_fit && self.sides.iter().all(|caches| all_are_fit(caches, false))
    }

    pub fn has_usable_namespace(&self) -> bool {
        self.sides.control_plane.objects.keys().any(|namespace| self.is_usable(namespace))
    }

    pub fn health(&self) -> CacheHealth {
        let mut health = CacheHealth::default();
        let mut failures = Vec::new();
        for (side, caches) in self.all_caches() {
            for (namespace, cache) in caches.by_namespace() {
                match cache.health() {
                    Health::Live => {}
                    Health::Syncing | Health::CatchingUp => health.syncing += 1,
                    Health::Failed(error) => failures.push(self.explain(side, namespace, &error)),
                }
            }
        }
        health.failed = failures.len();
        health.not_ready =
            failures.into_iter().min_by(|a, b| (a.reason, &a.message).cmp(&(b.reason, &b.message)));
        health
    }

    /// Why the kind cannot see its own objects in the workspace, and in which namespaces. The empty name
    /// stands for all.
    pub fn workspace_outage(&self) -> Option<(ReadyReason, Vec<String>)> {
        let mut failures = Vec::new();
        for (namespace, cache) in self.sides.workspace.by_namespace() {
            if let Health::Failed(error) = cache.health() {
                failures.push((namespace.to_owned(), error.not_ready(Side::Workspace).reason));
            }
        }
        failures.sort();
        let cause = failures.first()?.1;
        Some((cause, failures.into_iter().map(|(namespace, _)| namespace).collect()))
    }

    /// A namespace's deletion takes our Role in it along, and a new one cannot be granted there.
    fn explain(&self, side: Side, namespace: &str, error: &Error) -> NotReady {
        let namespaces_are_known = self.sides[side].namespaces.as_ref().is_some_and(Subscription::is_usable);
        if error.code() != Some(403) || namespace.is_empty() || !namespaces_are_known {
            return error.not_ready(side);
        }
        let name = self.rules.scope().name_on(side, namespace);
        let remedy = match self.namespace(side, &Key::new(namespace, "")) {
            Some(found) if !found.is_deleting() => return error.not_ready(side),
            Some(_) if side == Side::ControlPlane => format!(
                "namespace {name} is being deleted and took the syncer's Role with it; to let its deletions \
                 finish, grant the rights that `syncer rbac --cluster-wide` prints"
            ),
            Some(_) => format!("namespace {name} is being deleted; take it out of spec.namespaces.include"),
            None => format!(
                "namespace {name} does not exist; create it and grant that right, or take it out of \
                 spec.namespaces.include"
            ),
        };
        NotReady::new(ReadyReason::Forbidden, format!("{}; {remedy}", error.on(side)))
    }

    /// When the side's quietest watch last showed life.
    pub fn last_seen(&self, side: Side) -> Option<Timestamp> {
        self.sides[side].all().map(Subscription::last_seen).min()
    }

    /// The highest resourceVersion that the side's watches on objects have reached.
    pub fn watch_version(&self, side: Side) -> Option<u64> {
        self.sides[side].objects.values().map(Subscription::version).max()
    }

    /// Every pair with an object in `namespace`, or in any if that is empty. Those with both come twice.
    pub fn pairs_in(&self, namespace: &str) -> Vec<Key> {
        self.pairs_of(&self.sides, namespace)
    }

    /// The same, of a relative kind.
    pub fn relatives_in(&self, kind: &KindRef, namespace: &str) -> Vec<Key> {
        self.relatives.get(kind).map(|sides| self.pairs_of(sides, namespace)).unwrap_or_default()
    }

    pub fn relative(&self, side: Side, kind: &KindRef, pair_key: &Key) -> Option<Object> {
        let cache = self.relatives.get(kind)?[side].objects_in(pair_key.namespace())?;
        cache.get(&self.rules.scope().key_on(side, pair_key))?.parse().ok()
    }

    fn pairs_of(&self, sides: &PerSide<SideCaches>, namespace: &str) -> Vec<Key> {
        let mut pairs = Vec::new();
        for side in Side::BOTH {
            for (watched, cache) in &sides[side].objects {
                if namespace.is_empty() || watched == namespace {
                    pairs.extend(cache.keys().iter().filter_map(|key| pair_of(&self.rules, side, key)));
                }
            }
        }
        pairs
    }

    /// The pairs whose control-plane object is being deleted.
    pub fn deleting_pairs(&self) -> Vec<Key> {
        let keys = self.sides.control_plane.objects.values().flat_map(Subscription::deleting_keys);
        keys.filter_map(|key| pair_of(&self.rules, Side::ControlPlane, &key)).collect()
    }

    pub fn object(&self, side: Side, pair_key: &Key) -> Option<Stored> {
        self.sides[side].objects_in(pair_key.namespace())?.get(&self.rules.scope().key_on(side, pair_key))
    }

    pub fn objects(&self, pair_key: &Key) -> PerSide<Option<Stored>> {
        PerSide::from_fn(|side| self.object(side, pair_key))
    }

    pub fn namespace(&self, side: Side, pair_key: &Key) -> Option<Arc<Object>> {
        let caches = &self.sides[side];
        let stored = caches.namespaces.as_ref()?.get(&self.rules.scope().namespace_key(side, pair_key))?;
        let mut last = caches.last_namespace.lock();
        if !last.as_ref().is_some_and(|(parsed, _)| parsed.is_same(&stored)) {
            *last = stored.parse().ok().map(|namespace| (stored, Arc::new(namespace)));
        }
        last.as_ref().map(|(_, namespace)| namespace.clone())
    }

    /// Frees the parsed namespaces, which an idle kind has no use for.
    pub fn shrink(&self) {
        for caches in self.sides.iter() {
            *caches.last_namespace.lock() = None;
        }
    }

    /// Takes in the server's answer to our own write, so that its echo on the watch costs no reconcile.
    pub fn written(&self, pair_key: &Key, target: &Target, result: &Object, json: &[u8]) {
        let caches = &self.sides[target.side];
        let cache = match target.resource {
            TargetResource::Synced => caches.objects_in(pair_key.namespace()),
            TargetResource::Namespace => caches.namespaces.as_ref(),
        };
        if let Some(cache) = cache {
            cache.written(result, json);
        }
    }
}

/// What is watched of `resource` on `side`, in one of the [`namespaces_to_read`].
pub fn selection(rules: &KindRules, side: Side, resource: &Resource, namespace: &str) -> Selection {
    // Tokens are sensitive and Helm's releases are large, and no decision reads either. Of a kind that
    // is only related, most objects are out of scope, and the others are read when they are needed.
    let keep = if rules.knows_as_listed(&resource.kind) {
        Keep::WholeExceptTypes(plan::own_types(&resource.kind))
    } else {
        Keep::Metadata
    };
    Selection { keep, ..resource.within(&rules.scope().name_on(side, namespace)) }
}

/// The workspace namespaces to list a resource in. An empty name stands for all. Named namespaces are
/// listed one by one, because the credential may have only Roles.
pub fn namespaces_to_read(scope: &Scope, resource: &Resource) -> Vec<String> {
    match scope.named() {
        Some(names) if resource.namespaced => names,
        _ => vec![String::new()],
    }
}

/// The pair of the object at `key`. Outside the policy's namespaces only the control plane matters,
/// where there may be objects to release.
pub fn pair_of(rules: &KindRules, side: Side, key: &Key) -> Option<Key> {
    let pair_key = rules.scope().pair_of(side, key)?;
    if side == Side::Workspace && !rules.scope().admits_name(pair_key.namespace()) {
        return None;
    }
    Some(pair_key)
}

fn object_notice(rules: &KindRules, side: Side, watched: &str, event: &WatchEvent) -> Option<Notice> {
    Some(match event {
        // The last state of an object of which only metadata was kept is of no use.
        WatchEvent::Deleted(key, last_state) if side == Side::Workspace && rules.is_in_spec() => {
            Notice::CopyDeleted(pair_of(rules, side, key)?, last_state.clone())
        }
        WatchEvent::Deleted(key, _) | WatchEvent::Changed(key) => Notice::Changed(pair_of(rules, side, key)?),
        WatchEvent::Listed => Notice::Listed(watched.into()),
        WatchEvent::HealthChanged => Notice::HealthChanged,
        WatchEvent::SchemaChanged => Notice::SchemaChanged,
        WatchEvent::HistoryWentBack if side == Side::ControlPlane => Notice::ControlPlaneWentBack,
        WatchEvent::HistoryWentBack => return None,
    })
}

fn namespace_notice(rules: &KindRules, side: Side, event: &WatchEvent) -> Option<Notice> {
    match event {
        WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) => {
            let namespace = rules.scope().namespace_of(side, key.name())?;
            if !rules.scope().admits_name(namespace) {
                return None;
            }
            Some(Notice::NamespaceChanged(namespace.into()))
        }
        WatchEvent::Listed => Some(Notice::Listed(String::new())),
        WatchEvent::HealthChanged => Some(Notice::HealthChanged),
        WatchEvent::SchemaChanged | WatchEvent::HistoryWentBack => None,
    }
}
