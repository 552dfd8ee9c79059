//! What a watch fills and its subscribers read: the objects, their health, and who to tell of changes.

use jiff::Timestamp;

use super::{
    health::Health,
    store::{Store, Stored},
};
use crate::object::Key;

#[derive(Clone)]
pub enum WatchEvent {
    Changed(Key),
    /// With the object's last state.
    Deleted(Key, Stored),
    /// A list has ended. A list shows no changes, so any object may have changed or gone.
    Listed,
    HealthChanged,
    /// The kind's CRD may have changed.
    SchemaChanged,
}

pub(super) type Listener = Box<dyn Fn(&WatchEvent) + Send>;

pub(super) struct Cache {
    pub store: Store,
    pub health: Health,
    /// When the watch last showed life.
    pub last_seen: Timestamp,
    /// The resourceVersion that the cache has reached.
    pub version: u64,
    pub listeners: Vec<(u64, Listener)>,
}

impl Cache {
    pub fn new() -> Self {
        Self {
            store: Store::default(),
            health: Health::Syncing,
            last_seen: Timestamp::now(),
            version: 0,
            listeners: Vec::new(),
        }
    }

    pub fn announce(&self, event: &WatchEvent) {
        for (_, listener) in &self.listeners {
            listener(event);
        }
    }

    pub fn set_health(&mut self, health: &Health) {
        if !self.health.is_same(health) {
            self.health = health.clone();
            self.announce(&WatchEvent::HealthChanged);
        }
    }
}
