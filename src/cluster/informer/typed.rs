//! The adapter from an informer to a kube-runtime [`Store`], for cluster-scoped objects of a known type.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kube::runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{sync::mpsc, task::yield_now};

use super::{Health, Informers, Stored, Subscription, WatchEvent};
use crate::{
    cluster::{connection::Cluster, resource::Resource},
    object::{Key, Object},
};

/// A type that a [`TypedStore`] can hold.
pub trait Typed: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static {}

impl<K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static> Typed for K {}

/// What a [`TypedStore`] has just taken in.
pub enum StoreEvent<'a, K> {
    /// `now` is None if the object was deleted, or can no longer be read.
    Changed {
        name: &'a str,
        before: Option<Arc<K>>,
        now: Option<Arc<K>>,
    },
    HealthChanged(&'a Health),
}

type StoreListener<K> = Box<dyn Fn(&StoreEvent<'_, K>) + Send>;

/// A `Store` compares no versions, so everything reaches it through the informer's cache, which does.
/// An older watch event therefore never replaces the answer to a write.
pub struct TypedStore<K: Typed> {
    cache: Subscription,
    events: tokio::sync::Mutex<mpsc::UnboundedReceiver<WatchEvent>>,
    writer: Mutex<Writer<K>>,
    reader: Store<K>,
    /// What each object was last parsed from, including those that could not be parsed.
    parsed: Mutex<HashMap<String, Stored>>,
    health: Mutex<Health>,
    has_listed: AtomicBool,
    listeners: Mutex<Vec<StoreListener<K>>>,
}

impl Informers {
    /// The store stays empty until [`TypedStore::follow`] runs.
    pub fn typed_store<K: Typed>(&self, cluster: &Arc<Cluster>, resource: &Resource) -> TypedStore<K> {
        let (sender, events) = mpsc::unbounded_channel();
        let cache = self.subscribe(cluster, resource.within(""), move |event| {
            // This fails only while the process is ending.
            let _ = sender.send(event.clone());
        });
        let mut writer = Writer::default();
        // Controllers check the health themselves, because a watch can also fail after its first list.
        writer.apply_watcher_event(&Event::InitDone);
        TypedStore {
            cache,
            events: events.into(),
            reader: writer.as_reader(),
            writer: Mutex::new(writer),
            parsed: Mutex::default(),
            health: Mutex::new(Health::Syncing),
            has_listed: AtomicBool::new(false),
            listeners: Mutex::default(),
        }
    }
}

impl<K: Typed> TypedStore<K> {
    pub fn reader(&self) -> Store<K> {
        self.reader.clone()
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.reader.get(&ObjectRef::new(name))
    }

    /// The objects that this release can read, in no order.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.reader.state()
    }

    /// The names of all objects, including those that this release cannot read.
    pub fn names(&self) -> Vec<String> {
        self.parsed.lock().keys().cloned().collect()
    }

    /// Whether the object exists, even if this release cannot read it.
    pub fn contains(&self, name: &str) -> bool {
        self.parsed.lock().contains_key(name)
    }

    /// The watch's health. It is usable only once all that the watch has shown is in the store.
    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Whether the store has ever been complete.
    pub fn has_listed(&self) -> bool {
        self.has_listed.load(Ordering::Relaxed)
    }

    /// Calls `listener` after each change from now on. It may read the store, and may not write to it.
    pub fn subscribe(&self, listener: impl Fn(&StoreEvent<'_, K>) + Send + 'static) {
        self.listeners.lock().push(Box::new(listener));
    }

    /// Takes in the server's answer to our own write, so that the next reconcile need not wait for the watch.
    pub fn written(&self, json: &[u8]) {
        // A delete may be answered with a Status, which has no name.
        if let Some(object) = Object::parse(json).ok().filter(|object| !object.meta.name.is_empty()) {
            self.cache.written(&object, json);
            self.refresh(&object.meta.name);
        }
    }

    /// Keeps the store level with the informer, for ever.
    pub async fn follow(&self) {
        let mut events = self.events.lock().await;
        let mut batch = Vec::new();
        while events.recv_many(&mut batch, usize::MAX).await > 0 {
            let mut names = BTreeSet::new();
            for event in batch.drain(..) {
                match event {
                    WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) => {
                        names.insert(key.name().to_owned());
                    }
                    WatchEvent::Listed => {
                        names.extend(self.cache.keys().iter().map(|key| key.name().to_owned()));
                        names.extend(self.names());
                    }
                    WatchEvent::HealthChanged | WatchEvent::SchemaChanged | WatchEvent::HistoryWentBack => {}
                }
            }
            if !self.cache.is_usable() {
                self.refresh_health();
            }
            for (index, name) in names.iter().enumerate() {
                // A hub's list has thousands of objects.
                if index % 32 == 31 {
                    yield_now().await;
                }
                self.refresh(name);
            }
            if events.is_empty() {
                self.refresh_health();
            }
        }
    }

    fn refresh(&self, name: &str) {
        let stored = self.cache.get(&Key::new("", name));
        let previous = match &stored {
            Some(stored) => self.parsed.lock().insert(name.into(), stored.clone()),
            None => self.parsed.lock().remove(name),
        };
        let is_unchanged = match (&previous, &stored) {
            (Some(previous), Some(stored)) => previous.is_same(stored),
            (previous, stored) => previous.is_none() && stored.is_none(),
        };
        if is_unchanged {
            return;
        }
        let before = self.get(name);
        let event = match stored.and_then(|stored| parse(name, &stored)) {
            Some(object) => Some(Event::Apply(object)),
            None => before.as_deref().cloned().map(Event::Delete),
        };
        if let Some(event) = event {
            self.writer.lock().apply_watcher_event(&event);
        }
        self.announce(&StoreEvent::Changed { name, before, now: self.get(name) });
    }

    fn refresh_health(&self) {
        let health = self.cache.health();
        self.has_listed.fetch_or(health.is_usable(), Ordering::Relaxed);
        let before = std::mem::replace(&mut *self.health.lock(), health.clone());
        if !before.is_same(&health) {
            self.announce(&StoreEvent::HealthChanged(&health));
        }
    }

    fn announce(&self, event: &StoreEvent<'_, K>) {
        for listener in self.listeners.lock().iter() {
            listener(event);
        }
    }
}

/// None for an object that a newer CRD allows and this binary cannot read.
fn parse<K: Typed>(name: &str, stored: &Stored) -> Option<K> {
    match serde_json::from_slice::<K>(&stored.json()) {
        Ok(mut object) => {
            // They are larger than the rest, and a hub holds a thousand policies.
            object.meta_mut().managed_fields = None;
            Some(object)
        }
        Err(error) => {
            tracing::error!("cannot read {} {name}; upgrade syncer: {error}", K::kind(&()));
            None
        }
    }
}
