//! What a watch fills and its subscribers read: the objects, their health, and who to tell of changes.

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{health::Health, stall::CacheExtent, store::Store, stored::Stored};
use crate::{cluster::error::Error, object::Key};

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
    /// The server has lost changes that it once showed, as it does when it is restored. A list follows.
    HistoryWentBack,
}

pub(super) type Listener = Box<dyn Fn(&WatchEvent) + Send>;

/// What the cluster's probe asks of a reflector whose watch is open.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Restart {
    /// Check the server's history, and watch again.
    Watch,
    /// Check the server's history, and list again.
    List,
}

pub(super) struct Cache {
    pub store: Store,
    /// What subscribers see: the watch's own health, unless the cluster's probe has found a fault.
    pub health: Health,
    watch_health: Health,
    read_failure: Option<Box<Error>>,
    /// The version at which the watch stopped following the storage.
    stall: Option<Box<(u64, Error)>>,
    pub restart: Option<oneshot::Sender<Restart>>,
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
            watch_health: Health::Syncing,
            read_failure: None,
            stall: None,
            restart: None,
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

    /// Takes the watch's own health. It is called after each event, and so ends a stall.
    pub fn set_health(&mut self, health: &Health) {
        self.watch_health.clone_from(health);
        self.stall.take_if(|stall| stall.0 != self.version);
        // A watch that has broken comes back only after a read has worked.
        self.read_failure.take_if(|_| !health.is_usable());
        self.review_health();
    }

    pub fn set_read_failure(&mut self, error: Option<&Error>) {
        self.read_failure = error.filter(|_| self.is_watching()).cloned().map(Box::new);
        self.review_health();
    }

    pub fn set_stalled(&mut self, error: Error) {
        self.stall = Some(Box::new((self.version, error)));
        self.review_health();
    }

    fn review_health(&mut self) {
        let fault = self.read_failure.as_deref().or(self.stall.as_ref().map(|stall| &stall.1));
        let health = match fault {
            Some(error) if !matches!(self.watch_health, Health::Failed(_)) => Health::Failed(error.clone()),
            _ => self.watch_health.clone(),
        };
        if !self.health.is_same(&health) {
            self.health = health;
            self.announce(&WatchEvent::HealthChanged);
        }
    }

    /// Whether the watch is open, whatever the probe has found.
    pub fn is_watching(&self) -> bool {
        self.watch_health.is_usable()
    }

    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn extent_if_live(&self) -> Option<CacheExtent> {
        let extent = CacheExtent { version: self.version, objects: self.store.count() };
        if matches!(self.health, Health::Live) { Some(extent) } else { None }
    }

    pub fn restart_watch(&mut self, restart: Restart) {
        if self.is_watching()
            && let Some(reflector) = self.restart.take()
        {
            // This fails only if the watch has just ended by itself.
            let _ = reflector.send(restart);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::cluster::ErrorKind;

    #[test]
    fn a_stall_outlasts_a_new_watch_and_ends_when_the_watch_moves() {
        let mut cache = Cache::new();
        cache.set_health(&Health::Live);
        cache.set_stalled(Error::for_test(ErrorKind::Stalled, Duration::ZERO));
        for health in [Health::Syncing, Health::CatchingUp, Health::Live] {
            cache.set_health(&health);
            cache.set_read_failure(None);
            assert!(matches!(&cache.health, Health::Failed(error) if error.kind() == ErrorKind::Stalled));
        }
        cache.version += 1;
        cache.set_health(&Health::Live);
        assert!(matches!(cache.health, Health::Live));
    }
}
