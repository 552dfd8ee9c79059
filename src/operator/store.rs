//! Every SyncPolicy in the home cluster, whichever shard runs it: claims and overlaps concern them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::{
    api::SyncPolicy,
    cluster::{Cluster, Error, ErrorKind, Health, Informers, Resource, Stored, Subscription, WatchEvent},
    object::{Key, Object},
    plan::Peers,
    sync::SeenPolicy,
};

pub struct PolicyStore {
    cache: Subscription,
    events: tokio::sync::Mutex<mpsc::UnboundedReceiver<WatchEvent>>,
    has_listed: AtomicBool,
    /// The watch's health, as of the last event that has been taken in.
    health: Mutex<Health>,
    /// Each policy has a channel of its own, so that a change to one wakes no other.
    policies: Mutex<BTreeMap<String, Entry>>,
    peers: watch::Sender<Arc<Peers>>,
    changed: watch::Sender<()>,
}

struct Entry {
    stored: Stored,
    seen: watch::Sender<SeenPolicy>,
}

impl PolicyStore {
    pub fn new(informers: &Informers, home: &Arc<Cluster>, operator_namespace: &str) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let cache = informers.subscribe(home, Resource::policies().within(""), move |event| {
            // This fails only while the process is ending.
            let _ = sender.send(event.clone());
        });
        Self {
            cache,
            events: events.into(),
            has_listed: AtomicBool::new(false),
            health: Mutex::new(Health::Syncing),
            policies: Mutex::default(),
            peers: watch::Sender::new(Arc::new(Peers::new(operator_namespace, []))),
            changed: watch::Sender::new(()),
        }
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed.load(Ordering::Relaxed)
    }

    /// Whether the policies are all known, and current.
    pub(super) fn is_usable(&self) -> bool {
        self.health.lock().is_usable()
    }

    /// The policies that this release can read.
    pub(super) fn all(&self) -> Vec<Arc<SyncPolicy>> {
        self.policies.lock().values().filter_map(|entry| entry.seen.borrow().policy.clone()).collect()
    }

    pub(super) fn subscribe_to(&self, name: &str) -> Option<watch::Receiver<SeenPolicy>> {
        Some(self.policies.lock().get(name)?.seen.subscribe())
    }

    /// Signalled when any policy changes.
    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(super) fn peers(&self) -> watch::Receiver<Arc<Peers>> {
        self.peers.subscribe()
    }

    /// Takes in the server's answer to our own write, so that the next one need not wait for the watch.
    pub(super) fn written(&self, json: &[u8]) {
        // A delete may be answered with a Status, which has no name.
        if let Some(policy) = Object::parse(json).ok().filter(|policy| !policy.meta.name.is_empty()) {
            self.cache.written(&policy, json);
            self.refresh(BTreeSet::from([policy.meta.name]));
        }
    }

    /// Follows the policies for ever.
    pub async fn follow(&self) {
        let mut events = self.events.lock().await;
        let mut batch = Vec::new();
        // All that is queued is taken in together, so that the health never runs ahead of the policies.
        while events.recv_many(&mut batch, usize::MAX).await > 0 {
            let mut names = BTreeSet::new();
            for event in batch.drain(..) {
                match event {
                    WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) => {
                        names.insert(key.name().to_owned());
                    }
                    WatchEvent::Listed => {
                        names.extend(self.cache.keys().iter().map(|key| key.name().to_owned()));
                        names.extend(self.policies.lock().keys().cloned());
                        self.has_listed.store(true, Ordering::Relaxed);
                    }
                    WatchEvent::HealthChanged | WatchEvent::SchemaChanged => {}
                }
            }
            self.refresh(names);
            self.refresh_health();
        }
    }

    fn refresh(&self, names: BTreeSet<String>) {
        let mut policies = self.policies.lock();
        let mut peers = self.peers.borrow().clone();
        for name in names {
            let Some(stored) = self.cache.get(&Key::new("", &name)) else {
                if let Some(entry) = policies.remove(&name) {
                    entry.seen.send_modify(|seen| seen.policy = None);
                    peers = Arc::new(peers.without(&name));
                }
                continue;
            };
            if policies.get(&name).is_some_and(|entry| entry.stored.is_same(&stored)) {
                continue;
            }
            let policy = parse(&name, &stored);
            if let Some(changed) = peers.with(&name, policy.as_deref()) {
                peers = Arc::new(changed);
            }
            let seen = SeenPolicy { policy, health: self.health.lock().clone() };
            let channel = match policies.remove(&name) {
                Some(entry) => {
                    entry.seen.send_replace(seen);
                    entry.seen
                }
                None => watch::Sender::new(seen),
            };
            policies.insert(name, Entry { stored, seen: channel });
        }
        if !Arc::ptr_eq(&peers, &self.peers.borrow()) {
            self.peers.send_replace(peers);
        }
        self.changed.send_replace(());
    }

    fn refresh_health(&self) {
        let health = self.cache.health();
        let before = std::mem::replace(&mut *self.health.lock(), health.clone());
        if before.is_same(&health) {
            return;
        }
        if let Health::Failed(error) = &health {
            tracing::error!("{}", explain(error));
        }
        for entry in self.policies.lock().values() {
            entry.seen.send_modify(|seen| seen.health = health.clone());
        }
    }
}

/// A policy that a newer CRD allows and this binary cannot read is not run, and keeps its claims.
fn parse(name: &str, stored: &Stored) -> Option<Arc<SyncPolicy>> {
    match serde_json::from_slice::<SyncPolicy>(&stored.json()) {
        Ok(mut policy) => {
            // They are larger than the rest, and a hub holds hundreds of policies.
            policy.metadata.managed_fields = None;
            Some(Arc::new(policy))
        }
        Err(error) => {
            tracing::error!(policy = %name, "cannot read the policy; upgrade syncer: {error}");
            None
        }
    }
}

fn explain(error: &Error) -> String {
    if error.kind() == ErrorKind::NotServed {
        return "the home cluster has no SyncPolicy CRD; install it with: syncer crd | kubectl apply -f -"
            .into();
    }
    format!("cannot watch syncpolicies in the home cluster: {error}")
}
