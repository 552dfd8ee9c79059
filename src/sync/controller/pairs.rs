//! Every pair that a controller knows of, and which of them to reconcile next.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tokio::time::Instant;

use super::relations::RelationIndex;
use crate::{
    api::{KindRef, marks::Marks},
    cluster::Stored,
    metrics::Series,
    object::{Key, PerSide, Side},
    plan::PairStatus,
    sync::{
        queue::{Lane, Queue},
        reconcile::{Environment, Outcome, PairState, Reconcile, ReconcileResult, Sighting},
        report::KindSummary,
        slots::KindSlots,
        status_index::{self, StatusEntry, StatusIndex},
    },
};

#[derive(Default)]
struct TrackedPair {
    status: StatusEntry,
    /// Lent to the reconcile while one runs.
    state: PairState,
    tombstone: Option<Stored>,
    /// How many changes the watches have shown since the last reconcile began. A list counts as many.
    changes: u8,
    need: Need,
    sweep: Sweep,
}

/// Why a queued pair should be reconciled.
#[derive(Clone, Copy, Default, PartialEq)]
enum Need {
    /// Only if one of its objects has another version. Otherwise the event was the echo of our own write.
    #[default]
    IfChanged,
    /// Something other than its two objects calls for it.
    Always,
}

/// A kind is ready once every pair that a list found has been reconciled to a conclusion.
#[derive(Clone, Copy, Default, PartialEq)]
enum Sweep {
    #[default]
    Done,
    Outstanding,
}

pub(super) struct Pairs {
    env: Arc<Environment>,
    /// Boxed, because a node of the map has room for eleven, and is about half full.
    tracked: BTreeMap<Key, Box<TrackedPair>>,
    queue: Queue,
    slots: KindSlots,
    /// Pairs that need a reconcile and cannot have one, because a cache that they rest on is not usable.
    parked: HashMap<Key, Lane>,
    /// The tombstones that running reconciles are acting on.
    lent_tombstones: HashMap<Key, Stored>,
    is_policy_in_force: bool,
    outstanding: usize,
    index: StatusIndex,
    relations: RelationIndex,
    /// What the policy's status listed when the controller started, by where it listed it.
    recalled: HashMap<Key, PairStatus>,
}

impl Pairs {
    pub fn new(env: Arc<Environment>, recorded: &KindSummary) -> Self {
        Self {
            slots: env.context.slots.for_kind(),
            env,
            tracked: BTreeMap::new(),
            queue: Queue::default(),
            parked: HashMap::new(),
            lent_tombstones: HashMap::new(),
            is_policy_in_force: false,
            outstanding: 0,
            index: StatusIndex::default(),
            relations: RelationIndex::default(),
            recalled: status_index::recall(recorded),
        }
    }

    pub fn is_policy_in_force(&self) -> bool {
        self.is_policy_in_force
    }

    fn can_reconcile(&self, key: &Key) -> bool {
        self.is_policy_in_force && self.env.caches.is_usable(key.namespace())
    }

    /// One of the pair's objects has changed. `tombstone` is the last state of a deleted workspace object.
    pub fn changed(&mut self, key: Key, tombstone: Option<Stored>) {
        let objects = self.env.caches.objects(&key);
        // A tombstone matters only to a source. During an outage the cache may not have that yet, but
        // the tombstone of a copy names it.
        let names_source =
            |last: &Stored| last.parse().is_ok_and(|last| Marks::of(&last).resource_id.is_some());
        let tombstone = tombstone.filter(|last| objects.control_plane.is_some() || names_source(last));
        let pair = self.tracked.entry(key.clone()).or_default();
        pair.changes = pair.changes.saturating_add(1);
        if tombstone.is_some() {
            (pair.tombstone, pair.need) = (tombstone, Need::Always);
        }
        // The echo of a first reconcile's own write must not jump the queue.
        let lane = if pair.state.sighting == Sighting::Known { Lane::Change } else { Lane::Arrival };
        let has_left_no_trace =
            objects.iter().all(Option::is_none) && pair.tombstone.is_none() && pair.status.is_blank();
        if has_left_no_trace && !self.can_reconcile(&key) && !self.queue.is_running(&key) {
            // Objects that come and go during an outage must not fill our memory.
            self.forget(&key);
        } else {
            self.enqueue(key, lane);
        }
    }

    pub fn relative_changed(&mut self, kind: KindRef, key: Key) {
        for key in self.relations.changed(&self.env, (kind, key)) {
            // A name that no object has yet needs no reconcile.
            if self.tracked.contains_key(&key) {
                self.wake(key, Lane::Change);
            }
        }
    }

    pub fn wake(&mut self, key: Key, lane: Lane) {
        self.tracked.entry(key.clone()).or_default().need = Need::Always;
        self.enqueue(key, lane);
    }

    /// Whether a [`Self::wake`] has yet to lead to a reconcile.
    pub fn has_pending_wake(&self, key: &Key) -> bool {
        self.tracked.get(key).is_some_and(|pair| pair.need == Need::Always)
    }

    fn enqueue(&mut self, key: Key, lane: Lane) {
        if self.can_reconcile(&key) {
            self.queue.push(key, lane, Instant::now());
        } else {
            self.park(key, lane);
        }
    }

    fn park(&mut self, key: Key, lane: Lane) {
        // A namespace that cannot run must not keep the others from being reported.
        self.set_sweep(&key, Sweep::Done);
        let parked = self.parked.entry(key).or_insert(lane);
        *parked = lane.min(*parked);
    }

    /// Queues the parked pairs that can be reconciled again.
    pub fn resume(&mut self, is_policy_in_force: bool) {
        self.is_policy_in_force = is_policy_in_force;
        let mut ready: Vec<_> = self.parked.keys().filter(|key| self.can_reconcile(key)).cloned().collect();
        ready.sort();
        let now = Instant::now();
        for key in ready {
            let lane = self.parked.remove(&key).unwrap_or(Lane::Backlog);
            self.set_sweep(&key, Sweep::Outstanding);
            let pair = self.tracked.entry(key.clone()).or_default();
            pair.need = Need::Always;
            pair.state.retries.restart_clock(now);
            self.queue.push(key, lane, now);
        }
        self.parked.shrink_to_fit();
    }

    /// A list shows no changes, so every pair in `namespace`, gone or not, is reconciled. The empty name
    /// stands for all namespaces.
    pub fn sweep(&mut self, namespace: &str) {
        self.relations.sweep(&self.env, namespace);
        for key in self.env.caches.pairs_in(namespace) {
            self.tracked.entry(key).or_default();
        }
        let keys = if namespace.is_empty() {
            self.tracked.keys().cloned().collect()
        } else {
            self.keys_in(namespace)
        };
        for key in keys {
            self.tracked.entry(key.clone()).or_default().changes = u8::MAX;
            self.set_sweep(&key, Sweep::Outstanding);
            self.wake(key, Lane::Backlog);
        }
    }

    fn keys_in(&self, namespace: &str) -> Vec<Key> {
        let from_first = self.tracked.range(Key::new(namespace, "")..).map(|(key, _)| key);
        from_first.take_while(|key| key.namespace() == namespace).cloned().collect()
    }

    fn set_sweep(&mut self, key: &Key, sweep: Sweep) {
        let Some(pair) = self.tracked.get_mut(key) else { return };
        match (std::mem::replace(&mut pair.sweep, sweep), sweep) {
            (Sweep::Done, Sweep::Outstanding) => self.outstanding += 1,
            (Sweep::Outstanding, Sweep::Done) => self.outstanding -= 1,
            (Sweep::Done, Sweep::Done) | (Sweep::Outstanding, Sweep::Outstanding) => {}
        }
    }

    pub fn is_swept(&self) -> bool {
        self.outstanding == 0
    }

    fn forget(&mut self, key: &Key) {
        self.set_sweep(key, Sweep::Done);
        self.queue.set_timer(key, None);
        self.tracked.remove(key);
        self.parked.remove(key);
        self.relations.forget(key);
    }

    pub fn wake_namespace(&mut self, namespace: &str) {
        for key in self.keys_in(namespace) {
            self.wake(key, Lane::Backlog);
        }
    }

    /// Wakes the deletions that wait for the guard, and the pairs that wait for the kinds' sweeps.
    pub fn wake_guarded(&mut self) {
        let mut keys = self.env.caches.deleting_pairs();
        if self.env.context.has_seen_every_pair() {
            keys.extend(
                self.tracked.iter().filter(|(_, pair)| pair.state.awaits_sweeps).map(|(key, _)| key.clone()),
            );
        }
        for key in keys {
            self.wake(key, Lane::Arrival);
        }
    }

    /// Wakes the pairs that `is_wanted` picks, and those being reconciled, which may end up like them.
    pub fn wake_where(&mut self, is_wanted: impl Fn(&Key, &PairStatus) -> bool) {
        let wanted = self.tracked.iter().filter(|(key, pair)| {
            is_wanted(key, &self.index.status(&pair.status)) || self.queue.is_running(key)
        });
        for key in wanted.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.wake(key, Lane::Arrival);
        }
    }

    /// Wakes the pairs whose timers have run out.
    pub fn wake_due(&mut self, now: Instant) {
        while let Some(key) = self.queue.take_due(now) {
            let has_failed = self.tracked.get(&key).is_some_and(|pair| pair.state.retries.has_failed());
            self.wake(key, if has_failed { Lane::Retry } else { Lane::Arrival });
        }
    }

    /// When a timer runs out, or a slot may come free for a waiting pair.
    pub fn next_wake(&self) -> Option<Instant> {
        let review = if self.queue.len() > 0 { self.slots.next_review(Instant::now()) } else { None };
        self.queue.next_timer().into_iter().chain(review).min()
    }

    /// The next reconcile that may start, which has a slot until [`Self::finish`].
    pub fn start_next(&mut self) -> Option<Reconcile> {
        let now = Instant::now();
        while self.queue.len() == 0 || self.slots.has_room(now) {
            let (caches, slots) = (&self.env.caches, &mut self.slots);
            let mut objects = PerSide::default();
            let next = self.queue.pop(|key, lane| {
                objects = caches.objects(key);
                slots.try_start(key, lane, objects.iter().flatten().map(Stored::size).sum(), now)
            });
            let Some((key, ticket)) = next else { break };
            let can_reconcile = self.can_reconcile(&key);
            let pair = self.tracked.entry(key.clone()).or_default();
            let is_echo = pair.need == Need::IfChanged && pair.state.has_seen(&objects);
            if is_echo {
                pair.changes = 0;
            }
            if is_echo || !can_reconcile {
                self.slots.cancel(&key);
                self.queue.done(&key);
                if !is_echo {
                    self.park(key, ticket.lane);
                }
                continue;
            }
            pair.need = Need::IfChanged;
            let side = if objects.control_plane.is_some() { Side::ControlPlane } else { Side::Workspace };
            let recalled = self.recalled.remove(&self.env.kind.rules.scope().key_on(side, &key));
            let before = recalled.unwrap_or_else(|| self.index.status(&pair.status));
            let (mut state, tombstone) = (pair.state.lend(), pair.tombstone.take());
            state.has_seen_every_version &= std::mem::take(&mut pair.changes) <= 1;
            if let Some(tombstone) = &tombstone {
                self.lent_tombstones.insert(key.clone(), tombstone.clone());
            }
            let mut reconcile =
                Reconcile::new(self.env.clone(), key, ticket, objects, state, tombstone, before);
            let pair = reconcile.pair_mut();
            pair.relatives = self.relations.gather(&self.env, &pair.key, &pair.objects);
            return Some(reconcile);
        }
        if self.queue.len() == 0 {
            self.slots.stop_borrowing();
        }
        None
    }

    pub fn finish(&mut self, result: ReconcileResult) {
        let key = result.key;
        self.lent_tombstones.remove(&key);
        self.queue.done(&key);
        self.slots.finish(&key, result.state.retries.has_failed());
        if result.outcome == Outcome::Concluded && !self.has_pending_wake(&key) {
            self.set_sweep(&key, Sweep::Done);
        }
        self.queue.set_timer(&key, result.requeue_after.map(|wait| Instant::now() + wait));
        let pair = self.tracked.entry(key.clone()).or_default();
        pair.state = result.state;
        // A newer tombstone may have arrived meanwhile.
        pair.tombstone = pair.tombstone.take().or(result.tombstone);
        self.index.set(&mut pair.status, result.status, key.clone(), result.status_key);
        // The sweeps may have ended while this reconcile ran.
        if pair.state.awaits_sweeps && self.env.context.has_seen_every_pair() {
            return self.wake(key, Lane::Arrival);
        }

        let is_out_of_sight =
            pair.state.saw_no_objects() || !self.env.kind.rules.scope().admits_name(key.namespace());
        let has_nothing_pending =
            result.requeue_after.is_none() && pair.need == Need::IfChanged && pair.sweep == Sweep::Done;
        if is_out_of_sight && has_nothing_pending && pair.status.is_blank() && !self.parked.contains_key(&key)
        {
            self.forget(&key);
        }
    }

    /// The pairs whose source has changed since a reconcile last ended well.
    pub fn undelivered(&self) -> Vec<Key> {
        let is_undelivered = |key: &Key, pair: &TrackedPair| {
            let version = self.env.caches.object(Side::ControlPlane, key).map(|stored| stored.version());
            pair.state.sighting == Sighting::Known
                && (pair.state.retries.has_failed()
                    || self.queue.is_running(key)
                    || version != Some(pair.state.versions.control_plane))
        };
        self.tracked
            .iter()
            .filter(|(key, pair)| is_undelivered(key, pair))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// The tombstones that have not been acted on.
    pub fn into_tombstones(self) -> HashMap<Key, Stored> {
        let waiting = self.tracked.into_iter().filter_map(|(key, pair)| Some((key, pair.tombstone?)));
        self.lent_tombstones.into_iter().chain(waiting).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    pub fn queue_depth(&self) -> usize {
        self.queue.len()
    }

    pub fn summary(&self) -> KindSummary {
        self.index.summary(&self.env.kind.rules.kind)
    }

    /// The kind's counts and lists, which are also put in `series`. `is_complete` says that every
    /// namespace has been swept.
    pub fn summarise(&mut self, series: &mut Series, is_complete: bool) -> KindSummary {
        if is_complete {
            self.recalled.clear();
        }
        let summary = self.summary();
        series.set_counts(summary.counts, &self.index.by_reason);
        summary
    }
}
