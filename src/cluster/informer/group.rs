//! Keeps watches open while those who read them are replaced.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Informers, SharedInformer, Subscription, WatchEvent};
use crate::cluster::{connection::Cluster, resource::Selection};

/// Subscribes on behalf of one policy, and remembers to what.
pub struct WatchGroup {
    informers: Arc<Informers>,
    used: Mutex<Vec<Weak<SharedInformer>>>,
}

/// The watches stay open until this is dropped, so that a new subscriber needs no list.
pub struct OpenWatches {
    _informers: Vec<Arc<SharedInformer>>,
}

impl WatchGroup {
    pub fn new(informers: Arc<Informers>) -> Self {
        Self { informers, used: Mutex::default() }
    }

    /// As [`Informers::subscribe`].
    pub fn subscribe(
        &self,
        cluster: &Arc<Cluster>,
        selection: Selection,
        listener: impl Fn(&WatchEvent) + Send + 'static,
    ) -> Subscription {
        let subscription = self.informers.subscribe(cluster, selection, listener);
        let (mut used, informer) = (self.used.lock(), Arc::downgrade(&subscription.informer));
        used.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&informer));
        used.push(informer);
        subscription
    }

    /// Leaves out the watches that are failing: a new one tries again at once.
    pub fn keep_open(&self) -> OpenWatches {
        let mut informers: Vec<_> = self.used.lock().iter().filter_map(Weak::upgrade).collect();
        informers.retain(|informer| informer.cache.lock().health.is_usable());
        OpenWatches { _informers: informers }
    }
}
