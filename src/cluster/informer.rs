//! A watched cache, shared by all who want the same objects from the same connection.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Error, Selection, Stored, store::Store, watch};
use crate::object::{Key, Object};

#[derive(Clone, Debug)]
pub enum Health {
    /// The cache is incomplete: absence from it means nothing.
    Listing,
    Live,
    Failed(Error),
}

#[derive(Clone)]
pub enum WatchEvent {
    Object(Key),
    /// With the object's last state.
    Deleted(Key, Stored),
    /// The health has been set. After `Live`, any object may have changed.
    Health,
    /// The server ended the watch early, as it does when the kind's CRD changes.
    Interrupted,
}

type Listener = Box<dyn Fn(&WatchEvent) + Send>;

pub(super) struct Cache {
    pub store: Store,
    pub health: Health,
    pub last_seen: Timestamp,
    listeners: Vec<(u64, Listener)>,
}

impl Cache {
    pub fn announce(&self, change: &WatchEvent) {
        self.listeners.iter().for_each(|(_, listener)| listener(change));
    }
}

pub(super) struct SharedInformer {
    cache: Arc<Mutex<Cache>>,
    _watch: AbortOnDropHandle<()>,
}

/// The watch runs while anybody holds one of these.
pub struct Subscription {
    feed: Arc<SharedInformer>,
    id: u64,
}

impl Cluster {
    /// `listener` is called with the cache locked: it may pass the change on, and no more.
    pub fn subscribe(
        self: &Arc<Self>,
        selection: Selection,
        listener: impl Fn(&WatchEvent) + Send + 'static,
    ) -> Subscription {
        let mut feeds = self.feeds.lock();
        let feed = feeds.get(&selection).and_then(std::sync::Weak::upgrade).unwrap_or_else(|| {
            let cache = Cache {
                store: Store::default(),
                health: Health::Listing,
                last_seen: Timestamp::now(),
                listeners: Vec::new(),
            };
            let cache = Arc::new(Mutex::new(cache));
            let watch = tokio::spawn(watch::run(self.clone(), selection.clone(), cache.clone()));
            let feed = Arc::new(SharedInformer { cache, _watch: AbortOnDropHandle::new(watch) });
            feeds.retain(|_, feed| feed.strong_count() > 0);
            feeds.insert(selection, Arc::downgrade(&feed));
            feed
        });
        let mut cache = feed.cache.lock();
        let id = cache.listeners.last().map_or(0, |(id, _)| id + 1);
        cache.listeners.push((id, Box::new(listener)));
        Subscription { feed: feed.clone(), id }
    }
}

impl Subscription {
    pub fn get(&self, key: &Key) -> Option<Stored> {
        self.feed.cache.lock().store.get(key)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.feed.cache.lock().store.keys().cloned().collect()
    }

    pub fn health(&self) -> Health {
        self.feed.cache.lock().health.clone()
    }

    pub fn last_seen(&self) -> Timestamp {
        self.feed.cache.lock().last_seen
    }

    /// Takes in the server's answer to our own write.
    pub fn written(&self, object: &Object, json: &[u8]) {
        self.feed.cache.lock().store.written(object, json);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.feed.cache.lock().listeners.retain(|(id, _)| *id != self.id);
    }
}
