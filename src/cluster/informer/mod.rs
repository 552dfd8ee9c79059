//! Watched caches. There is one for each selection and connection, shared by all who subscribe to it.
//!
//! Every watch in the operator is one of these: of objects, namespaces, CRDs, Secrets and policies.

mod cache;
mod group;
mod health;
mod history;
mod probe;
mod reflector;
mod stall;
mod start;
mod store;
mod stored;
mod stream;
mod typed;

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::{
    cache::Cache,
    probe::{ClusterProbe, ListBudget},
    reflector::{Reflector, ServerSignals},
    start::FirstLists,
};
pub use self::{
    cache::WatchEvent,
    group::{OpenWatches, WatchGroup},
    health::Health,
    stored::Stored,
    typed::{StoreEvent, Typed, TypedStore},
};
use super::{
    connection::Cluster,
    resource::{Keep, Selection},
};
use crate::object::{Key, Object};

struct SharedInformer {
    cache: Arc<Mutex<Cache>>,
    keep: Keep,
    _probe: Arc<ClusterProbe>,
    _reflector: AbortOnDropHandle<()>,
}

/// A connection's address in memory, and what is watched on it.
type InformerKey = (usize, Arc<Selection>);

/// The informers that are running in this process.
#[derive(Default)]
pub struct Informers {
    running: Mutex<HashMap<InformerKey, Weak<SharedInformer>>>,
    /// By the connection's address in memory.
    probes: Mutex<HashMap<usize, Weak<ClusterProbe>>>,
    list_budget: Arc<ListBudget>,
    first_lists: FirstLists,
    /// By the server's URL, which connections under different credentials share.
    signals: Mutex<HashMap<String, Weak<ServerSignals>>>,
    /// About how many are running.
    count: Arc<AtomicUsize>,
}

impl Informers {
    /// `listener` is called with the cache locked: it may pass the event on, and no more.
    pub fn subscribe(
        &self,
        cluster: &Arc<Cluster>,
        selection: Selection,
        listener: impl Fn(&WatchEvent) + Send + 'static,
    ) -> Subscription {
        let informer = self.informer(cluster, selection);
        let mut cache = informer.cache.lock();
        let id = cache.listeners.last().map_or(0, |(id, _)| id + 1);
        cache.listeners.push((id, Box::new(listener)));
        Subscription { informer: informer.clone(), id }
    }

    fn informer(&self, cluster: &Arc<Cluster>, selection: Selection) -> Arc<SharedInformer> {
        let (connection, selection) = (Arc::as_ptr(cluster).addr(), Arc::new(selection));
        let mut running = self.running.lock();
        self.count.store(running.len(), Ordering::Relaxed);
        find_or_insert(&mut running, (connection, selection.clone()), || {
            let url = cluster.transport.config().cluster_url.to_string();
            let signals = find_or_insert(&mut self.signals.lock(), url, ServerSignals::default);
            let cache = Arc::new(Mutex::new(Cache::new()));
            let probe = find_or_insert(&mut self.probes.lock(), connection, || {
                ClusterProbe::start(cluster.clone(), self.list_budget.clone())
            });
            probe.add(selection.clone(), &cache);
            let keep = selection.keep;
            let reflector =
                Reflector::new(cluster.clone(), selection, cache.clone(), signals, self.count.clone());
            let task = AbortOnDropHandle::new(tokio::spawn(reflector.run(self.first_lists.clone())));
            SharedInformer { cache, keep, _probe: probe, _reflector: task }
        })
    }
}

/// The value at `key` if somebody still holds it, else a new one.
fn find_or_insert<K: Eq + std::hash::Hash, V>(
    map: &mut HashMap<K, Weak<V>>,
    key: K,
    new: impl FnOnce() -> V,
) -> Arc<V> {
    if let Some(value) = map.get(&key).and_then(Weak::upgrade) {
        return value;
    }
    let value = Arc::new(new());
    // Sweeping only when the map would grow keeps a hub's start linear in its watches.
    if map.len() == map.capacity() {
        map.retain(|_, value| value.strong_count() > 0);
        map.reserve(map.len() / 4);
    }
    map.insert(key, Arc::downgrade(&value));
    value
}

/// The watch runs while anybody holds one of these.
pub struct Subscription {
    informer: Arc<SharedInformer>,
    id: u64,
}

impl Subscription {
    pub fn get(&self, key: &Key) -> Option<Stored> {
        self.informer.cache.lock().store.get(key)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.informer.cache.lock().store.keys().cloned().collect()
    }

    /// The objects that have a deletion timestamp.
    pub fn deleting_keys(&self) -> Vec<Key> {
        self.informer.cache.lock().store.deleting_keys().cloned().collect()
    }

    pub fn health(&self) -> Health {
        self.informer.cache.lock().health.clone()
    }

    pub fn is_usable(&self) -> bool {
        self.informer.cache.lock().health.is_usable()
    }

    /// When the watch last showed life.
    pub fn last_seen(&self) -> Timestamp {
        self.informer.cache.lock().last_seen
    }

    /// The resourceVersion that the cache has reached.
    pub fn version(&self) -> u64 {
        self.informer.cache.lock().version
    }

    /// Takes in the server's answer to our own write.
    pub fn written(&self, object: &Object, json: &[u8]) {
        self.informer.cache.lock().store.written(object, &store::worth_keeping(json, self.informer.keep));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.informer.cache.lock().listeners.retain(|(id, _)| *id != self.id);
    }
}
