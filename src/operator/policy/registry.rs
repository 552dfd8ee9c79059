//! The policies that run in this process.
//!
//! A kind's deletes rest on its view of its own policy and of the others. Those views change here with the
//! watch, and do not wait for a reconcile.

use std::{collections::HashMap, sync::Arc};

use kube::{ResourceExt, runtime::controller::Action};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::running::RunningPolicy;
use crate::{
    api::SyncPolicy,
    backoff,
    cluster::StoreEvent,
    operator::{
        context::Operator,
        resources::OwnResources,
        runtime::{Context, Triggers},
    },
    plan::Peers,
    sync::{SeenPolicy, Trigger},
};

pub struct Registry {
    operator: Arc<Operator>,
    triggers: Triggers,
    peers: watch::Sender<Arc<Peers>>,
    /// By name, so that a policy that is made again waits for its predecessor's last writes.
    entries: Mutex<HashMap<String, Registered>>,
}

struct Registered {
    uid: Option<String>,
    /// Each policy has a channel of its own, so that a change to one wakes no other.
    seen: watch::Sender<SeenPolicy>,
    /// Only a reconcile holds this lock for long, and kube-runtime runs one at a time for each name.
    running: Arc<tokio::sync::Mutex<RunningPolicy>>,
    /// After a panic, when to start afresh. At once, it would probably panic again.
    restart_at: Option<Instant>,
    trigger: Trigger,
}

pub enum Lookup {
    Found(Arc<tokio::sync::Mutex<RunningPolicy>>),
    NotNow(Action),
}

impl Registry {
    pub fn start(operator: Arc<Operator>, triggers: Triggers) -> Arc<Self> {
        let store = &operator.policies.store;
        let mut peers = Peers::new(&operator.settings.namespace, store.all().iter().map(Arc::as_ref));
        for unreadable in store.names().iter().filter(|name| store.get(name).is_none()) {
            peers = peers.with(unreadable, None).unwrap_or(peers);
        }
        triggers.follow(store);
        let registry = Arc::new(Self {
            operator: operator.clone(),
            triggers,
            peers: watch::Sender::new(Arc::new(peers)),
            entries: Mutex::default(),
        });
        let weak = Arc::downgrade(&registry);
        store.subscribe(move |event| {
            if let Some(registry) = weak.upgrade() {
                registry.on_event(event);
            }
        });
        registry
    }

    fn on_event(&self, event: &StoreEvent<'_, SyncPolicy>) {
        match event {
            StoreEvent::Changed { name, before, now } => {
                if let Some(entry) = self.entries.lock().get(*name) {
                    entry.seen.send_modify(|seen| seen.policy.clone_from(now));
                    // Unlike the request that `follow` makes, this counts as pending work.
                    entry.trigger.fire();
                }
                if self.update_peers(name, now.as_deref()) {
                    self.request_overlapping(&Vec::from_iter(before.iter().chain(now)));
                }
            }
            StoreEvent::HealthChanged(health) => {
                for entry in self.entries.lock().values() {
                    entry.seen.send_modify(|seen| seen.health = (*health).clone());
                }
            }
        }
    }

    /// Says whether they have changed. A policy that this release cannot read keeps its claims.
    fn update_peers(&self, name: &str, policy: Option<&SyncPolicy>) -> bool {
        let changed = if self.operator.policies.store.contains(name) {
            self.peers.borrow().with(name, policy)
        } else {
            Some(self.peers.borrow().without(name))
        };
        changed.map(|peers| self.peers.send_replace(Arc::new(peers))).is_some()
    }

    /// An overlap is all that one policy can change about another's status.
    fn request_overlapping(&self, changed: &[&Arc<SyncPolicy>]) {
        for other in self.operator.policies.store.all() {
            if changed.iter().any(|policy| Peers::prefixes_meet(policy.spec.prefix(), other.spec.prefix())) {
                self.triggers.request(other.name_any());
            }
        }
    }

    /// The running policy, which is started if need be.
    pub fn find_or_start(&self, policy: &SyncPolicy) -> Lookup {
        let (name, store) = (policy.name_any(), &self.operator.policies.store);
        let is_ours = self.operator.runs(policy);
        if let Some(entry) = self.entries.lock().get(&name) {
            match entry.restart_at {
                None if is_ours && entry.uid == policy.metadata.uid => {
                    return Lookup::Found(entry.running.clone());
                }
                Some(at) if Instant::now() < at => {
                    return Lookup::NotNow(Action::requeue(at - Instant::now()));
                }
                None | Some(_) => {}
            }
        }
        // Each of these ends with a trigger. Until the first list is in, some peers are unknown.
        if !self.retire(&name) || !is_ours || !store.has_listed() {
            return Lookup::NotNow(Action::await_change());
        }
        let seen = watch::Sender::new(SeenPolicy { policy: store.get(&name), health: store.health() });
        let (operator, triggers) = (self.operator.clone(), self.triggers.clone());
        let running =
            RunningPolicy::new(operator, policy, seen.subscribe(), self.peers.subscribe(), triggers);
        let (trigger, running) = (running.trigger(), Arc::new(tokio::sync::Mutex::new(running)));
        let entry =
            Registered { uid: policy.uid(), seen, running: running.clone(), restart_at: None, trigger };
        self.entries.lock().insert(name, entry);
        Lookup::Found(running)
    }

    /// Stops the policy, and releases nothing. Says whether it has ended, which it does once its writes in
    /// flight are answered. The last kind to stop triggers a reconcile.
    fn retire(&self, name: &str) -> bool {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get(name) else { return true };
        let has_ended = entry.running.try_lock().is_ok_and(|mut running| {
            running.stop();
            !running.kinds.is_draining()
        });
        if has_ended {
            entries.remove(name);
        }
        has_ended
    }

    pub fn stop_after_panic(&self, name: &str) {
        if let Some(entry) = self.entries.lock().get_mut(name) {
            entry.restart_at = Some(Instant::now() + backoff::RECONNECT);
            if let Ok(mut running) = entry.running.try_lock() {
                running.stop();
            }
        }
    }

    /// Stops every policy, and waits for the writes in flight.
    pub async fn stop_all(&self) {
        let all: Vec<_> = self.entries.lock().values().map(|entry| entry.running.clone()).collect();
        for running in &all {
            running.lock().await.stop();
        }
        for running in &all {
            running.lock().await.kinds.drained().await;
        }
    }
}

impl Context for Registry {
    type Object = SyncPolicy;

    fn resources(&self) -> &OwnResources<SyncPolicy> {
        &self.operator.policies
    }

    fn forget(&self, name: &str) {
        self.retire(name);
    }
}
