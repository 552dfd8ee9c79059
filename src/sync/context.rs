//! What the kinds of one policy share.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};

use super::{
    bulk::DeletionLogs,
    pause::Pause,
    slots::Slots,
    tasks::{Tasks, Trigger},
    tenants::Tenants,
};
use crate::{
    api::{KindRef, SyncPolicy},
    cluster::{Cluster, Health, Limiter, Recorder, Stored, WatchGroup},
    metrics::PendingWork,
    object::{Key, Side},
    plan::{Guard, Peers, Scan, Target},
};

/// The limit on the workspace's Events that one policy repeats. The syncer's own events have another.
pub(super) const RELAY_BURST: f64 = 100.0;
pub(super) const RELAY_PER_SECOND: f64 = 10.0;

/// One policy, as the watch on policies last showed it.
#[derive(Clone)]
pub struct SeenPolicy {
    /// None once it has been deleted.
    pub policy: Option<Arc<SyncPolicy>>,
    /// The health of that watch.
    pub health: Health,
}

/// What lasts as long as the policy runs in the operator.
pub struct PolicyContext {
    pub reference: ObjectReference,
    /// Where the policy lives.
    pub home: Arc<Cluster>,
    pub seen: watch::Receiver<SeenPolicy>,
    pub peers: watch::Receiver<Arc<Peers>>,
    /// For events on the policy.
    pub events: Recorder,
    pub guard: Mutex<Guard>,
    pub deletion_logs: Arc<DeletionLogs>,
    pub pause: Pause,
    /// Tells the pairs that wait for the guard, or for the kinds' sweeps, to ask again.
    pub guard_changed: watch::Sender<()>,
    /// Fired when there is something new to report.
    pub trigger: Trigger,
    pub tasks: Tasks,
    pub pending: PendingWork,
    pub informers: WatchGroup,
    pub slots: Slots,
    /// The tombstones that a stopped controller has left for its successor, so that an edit of the policy
    /// does not lose a hand-back.
    pub tombstones: Mutex<HashMap<KindRef, HashMap<Key, Stored>>>,
}

impl PolicyContext {
    pub fn peers(&self) -> Arc<Peers> {
        self.peers.borrow().clone()
    }

    /// Tells the guard how much of a kind's waiting deletions it knows of.
    pub(super) fn set_scan(&self, kind: &KindRef, scan: Scan) {
        if self.guard.lock().set_scan(kind, scan) {
            self.guard_changed.send_replace(());
            self.trigger.fire();
        }
    }
}

/// A policy's two connections.
pub struct ClusterPair {
    pub control_plane: Arc<Cluster>,
    pub workspace: Arc<Cluster>,
    /// For events on objects. There are none in the workspace.
    pub(super) events: Recorder,
    /// Limits the workspace's Events that are repeated in the control plane.
    pub(super) relayed_events: Mutex<Limiter>,
    pub(super) tenants: Tenants,
    pub(super) creating_namespace: NamespaceLocks,
}

/// One is held while a namespace is created, so that its first objects do not all try. Each namespace
/// has its own, so that a slow creation holds up no other.
#[derive(Default)]
pub(super) struct NamespaceLocks(Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>);

impl NamespaceLocks {
    pub async fn lock(&self, namespace: &Target) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock: Arc<_> = locks.get(&namespace.key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(namespace.key.clone(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

impl ClusterPair {
    pub fn new(control_plane: Arc<Cluster>, workspace: Arc<Cluster>, pending: PendingWork) -> Self {
        Self {
            events: Recorder::new(control_plane.clone(), pending),
            control_plane,
            workspace,
            relayed_events: Mutex::new(Limiter::new(RELAY_BURST, RELAY_PER_SECOND)),
            tenants: Tenants::default(),
            creating_namespace: Default::default(),
        }
    }

    pub fn cluster(&self, side: Side) -> &Arc<Cluster> {
        match side {
            Side::ControlPlane => &self.control_plane,
            Side::Workspace => &self.workspace,
        }
    }
}
