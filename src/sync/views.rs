//! One kind's objects and their namespaces, as the watches on both sides show them.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::ClusterPair;
use crate::{
    api::NotReady,
    cluster::{Health, Resource, Stored, Subscription, WatchEvent},
    object::{Key, Object, Side},
    plan::{self, KindRules},
};

pub const SIDES: [Side; 2] = [Side::ControlPlane, Side::Workspace];

/// A change, in terms of pairs.
pub enum Notice {
    Pair(Key),
    /// The workspace object was deleted, in this last state.
    Departed(Key, Stored),
    Namespace(String),
    Health,
    Interrupted,
}

/// Where a kind is served. The workspace may lack it: deletions must still be able to finish.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub control_plane: Resource,
    pub workspace: Option<Resource>,
}

#[derive(Default)]
struct View {
    /// By workspace namespace, or one under the empty name for them all.
    objects: HashMap<String, Subscription>,
    namespaces: Option<Subscription>,
    /// The namespace parsed last. Pairs come in runs from one namespace.
    last_namespace: Mutex<Option<(Stored, Arc<Object>)>>,
}

pub struct KindCaches {
    pub rules: Arc<KindRules>,
    pub cluster_pair: Arc<ClusterPair>,
    pub served: Served,
    sides: [View; 2],
}

impl KindCaches {
    pub fn new(
        rules: Arc<KindRules>,
        cluster_pair: Arc<ClusterPair>,
        served: Served,
        notices: &mpsc::UnboundedSender<Notice>,
    ) -> Self {
        let view = |side: Side, resource: &Resource| {
            let (cluster, scope) = (cluster_pair.cluster(side), rules.scope());
            let listener = |translate: fn(&KindRules, Side, &WatchEvent) -> Option<Notice>| {
                let (rules, notices) = (rules.clone(), notices.clone());
                move |change: &WatchEvent| {
                    drop(translate(&rules, side, change).map(|notice| notices.send(notice)))
                }
            };
            let objects = namespaces_to_read(&rules, resource).into_iter().map(|namespace| {
                let mut selection = resource.within(&scope.name_on(side, &namespace));
                // Tokens are sensitive and Helm's releases are large, and no decision reads either.
                selection.metadata_only_types = plan::own_types(&rules.kind);
                (namespace, cluster.subscribe(selection, listener(object_notice)))
            });
            let watch_namespaces =
                || cluster.subscribe(Resource::namespaces().within(""), listener(namespace_notice));
            View {
                objects: objects.collect(),
                namespaces: resource.namespaced.then(watch_namespaces),
                ..View::default()
            }
        };
        let workspace = served.workspace.as_ref().map(|resource| view(Side::Workspace, resource));
        let sides = [view(Side::ControlPlane, &served.control_plane), workspace.unwrap_or_default()];
        Self { rules, cluster_pair, served, sides }
    }

    /// With empty caches, for those who read the clusters themselves.
    pub fn unwatched(rules: Arc<KindRules>, cluster_pair: Arc<ClusterPair>, served: Served) -> Self {
        Self { rules, cluster_pair, served, sides: Default::default() }
    }

    pub fn resource(&self, side: Side) -> &Resource {
        match (side, &self.served.workspace) {
            (Side::Workspace, Some(resource)) => resource,
            (Side::Workspace, None) | (Side::ControlPlane, _) => &self.served.control_plane,
        }
    }

    fn feeds(&self, side: Side) -> impl Iterator<Item = &Subscription> {
        let view = &self.sides[side as usize];
        view.objects.values().chain(&view.namespaces)
    }

    /// Whether every cache is complete and current. Nothing is decided until then.
    pub fn health(&self) -> Result<bool, NotReady> {
        let mut live = true;
        let mut faults = Vec::new();
        for side in SIDES {
            for feed in self.feeds(side) {
                match feed.health() {
                    Health::Live => {}
                    Health::Listing => live = false,
                    Health::Failed(error) => faults.push(error.not_ready(side)),
                }
            }
        }
        let worst = faults.into_iter().min_by(|a, b| (a.reason, &a.message).cmp(&(b.reason, &b.message)));
        worst.map_or(Ok(live), Err)
    }

    pub fn last_seen(&self, side: Side) -> Option<Timestamp> {
        self.feeds(side).map(Subscription::last_seen).min()
    }

    /// Every pair with an object on either side; those with both come twice.
    pub fn pairs(&self) -> impl Iterator<Item = Key> {
        SIDES.into_iter().flat_map(move |side| {
            let keys = self.sides[side as usize].objects.values().flat_map(Subscription::keys);
            keys.filter_map(move |key| pair_of(&self.rules, side, &key))
        })
    }

    pub fn feed(&self, side: Side, pair: &Key) -> Option<&Subscription> {
        let objects = &self.sides[side as usize].objects;
        objects.get(pair.namespace()).or_else(|| objects.get(""))
    }

    pub fn object(&self, side: Side, pair: &Key) -> Option<Stored> {
        self.feed(side, pair)?.get(&self.rules.scope().key_on(side, pair))
    }

    pub fn namespace_feed(&self, side: Side) -> Option<&Subscription> {
        self.sides[side as usize].namespaces.as_ref()
    }

    pub fn namespace_key(&self, side: Side, pair: &Key) -> Key {
        Key::new("", &self.rules.scope().name_on(side, pair.namespace()))
    }

    pub fn namespace(&self, side: Side, pair: &Key) -> Option<Arc<Object>> {
        let stored = self.namespace_feed(side)?.get(&self.namespace_key(side, pair))?;
        let mut last = self.sides[side as usize].last_namespace.lock();
        if !last.as_ref().is_some_and(|(parsed, _)| parsed.is_same(&stored)) {
            *last = stored.parse().ok().map(|namespace| (stored, Arc::new(namespace)));
        }
        last.as_ref().map(|(_, namespace)| namespace.clone())
    }
}

/// Workspace namespaces, or the empty name for them all.
pub fn namespaces_to_read(rules: &KindRules, resource: &Resource) -> Vec<String> {
    rules.scope().named().filter(|_| resource.namespaced).unwrap_or_else(|| vec![String::new()])
}

/// Outside the policy's namespaces only the control plane matters: there may be objects to release.
pub fn pair_of(rules: &KindRules, side: Side, key: &Key) -> Option<Key> {
    let pair = rules.scope().pair_of(side, key)?;
    (side == Side::ControlPlane || rules.scope().admits_name(pair.namespace())).then_some(pair)
}

fn object_notice(rules: &KindRules, side: Side, change: &WatchEvent) -> Option<Notice> {
    Some(match (change, side) {
        (WatchEvent::Deleted(key, last), Side::Workspace) => {
            Notice::Departed(pair_of(rules, side, key)?, last.clone())
        }
        (WatchEvent::Deleted(key, _) | WatchEvent::Object(key), _) => {
            Notice::Pair(pair_of(rules, side, key)?)
        }
        (WatchEvent::Health, _) => Notice::Health,
        (WatchEvent::Interrupted, _) => Notice::Interrupted,
    })
}

fn namespace_notice(rules: &KindRules, side: Side, change: &WatchEvent) -> Option<Notice> {
    match change {
        WatchEvent::Object(key) | WatchEvent::Deleted(key, _) => {
            let namespace = rules.scope().namespace_of(side, key.name())?;
            rules.scope().admits_name(namespace).then(|| Notice::Namespace(namespace.into()))
        }
        WatchEvent::Health => Some(Notice::Health),
        WatchEvent::Interrupted => None,
    }
}
