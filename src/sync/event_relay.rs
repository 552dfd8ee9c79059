//! `events`: watches the workspace's Events about one kind, and repeats them in the control plane.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::coop::consume_budget,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    caches::namespaces_to_read,
    context::{RELAY_BURST, RELAY_PER_SECOND},
    queue::{Lane, Queue},
    reconcile::Environment,
    report::Reporter,
};
use crate::{
    api::Events,
    backoff,
    cluster::{Error, ErrorKind, Health, Resource, Selection, Subscription, WatchEvent, WriteMode},
    object::{Key, Side},
    plan::events::{Occurrences, Statement},
};

/// A statement that is repeated fast is written this often at most.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

/// The relay runs until the handle is dropped. A kind that repeats no Events has none.
pub(super) fn start(env: &Arc<Environment>, reporter: &Arc<Reporter>) -> Option<AbortOnDropHandle<()>> {
    let rules = &env.kind.rules;
    // An Event about a Secret may quote its values.
    if rules.events == Events::None || rules.is_secret() || rules.suspend {
        return None;
    }
    Some(env.context.tasks.spawn(Relay::new(env.clone(), reporter.clone()).run()))
}

/// What the watches have shown since the relay last looked.
#[derive(Default)]
struct ChangedEvents {
    keys: BTreeSet<Key>,
    was_listed: bool,
}

/// The workspace's Events that make one statement.
struct EventGroup {
    statement: Statement,
    members: HashMap<Key, Occurrences>,
    not_before: Instant,
    attempts: u32,
}

struct Relay {
    env: Arc<Environment>,
    reporter: Arc<Reporter>,
    /// By namespace, or one under the empty name for them all.
    caches: HashMap<String, Subscription>,
    changes: Arc<(Mutex<ChangedEvents>, Notify)>,
    /// A group's key is its object's namespace and a hash of its statement.
    groups: HashMap<Key, EventGroup>,
    hasher: RandomState,
    /// The group of each Event.
    group_of: HashMap<Key, Key>,
    /// The groups that the control plane is behind on.
    queue: Queue,
    /// The last write, if it was refused for want of a right.
    forbidden: Option<Error>,
}

impl Relay {
    fn new(env: Arc<Environment>, reporter: Arc<Reporter>) -> Self {
        let rules = &env.kind.rules;
        let changes = Arc::new((
            Mutex::new(ChangedEvents { was_listed: true, ..ChangedEvents::default() }),
            Notify::new(),
        ));
        let mut fields = format!("involvedObject.kind={}", rules.kind.kind);
        if rules.events == Events::Warnings {
            fields += ",type=Warning";
        }
        // The Events about cluster-scoped objects are in `default`.
        let resource = env.kind.resource(Side::Workspace);
        let namespaces = if resource.namespaced {
            namespaces_to_read(rules.scope(), resource)
        } else {
            vec!["default".into()]
        };
        let mut caches = HashMap::new();
        for namespace in namespaces {
            let selection =
                Selection { fields: Some(fields.clone()), ..Resource::core_events().within(&namespace) };
            let changes = changes.clone();
            let cache =
                env.context.informers.subscribe(&env.kind.clusters.workspace, selection, move |event| {
                    match event {
                        WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) => {
                            changes.0.lock().keys.insert(key.clone());
                        }
                        WatchEvent::Listed => changes.0.lock().was_listed = true,
                        WatchEvent::HealthChanged
                        | WatchEvent::SchemaChanged
                        | WatchEvent::HistoryWentBack => {}
                    }
                    changes.1.notify_one();
                });
            caches.insert(namespace, cache);
        }
        Self {
            env,
            reporter,
            caches,
            changes,
            groups: HashMap::new(),
            hasher: RandomState::new(),
            group_of: HashMap::new(),
            queue: Queue::default(),
            forbidden: None,
        }
    }

    async fn run(mut self) {
        loop {
            // Most turns wait for nothing, and a flood of Events must not hold the thread.
            consume_budget().await;
            let work = self.env.context.pending.begin();
            self.take_in_changes().await;
            let now = Instant::now();
            while let Some(key) = self.queue.take_due(now) {
                if let Some(group) = self.groups.get(&key) {
                    // Warnings go first.
                    let lane = if group.statement.is_warning() { Lane::Change } else { Lane::Backlog };
                    self.queue.push(key, lane, now);
                }
                consume_budget().await;
            }
            let next_timer = self.queue.next_timer();
            // With nothing left to write, no later success would clear it.
            if self.queue.is_idle() && next_timer.is_none() {
                self.forbidden = None;
            }
            self.report();
            if let Some((key, _)) = self.queue.pop(|_, _| true) {
                self.attempt(&key).await;
                self.queue.done(&key);
                continue;
            }
            drop(work);
            tokio::select! {
                () = self.changes.1.notified() => {}
                () = sleep_until(next_timer.unwrap_or(now)), if next_timer.is_some() => {}
            }
        }
    }

    async fn take_in_changes(&mut self) {
        let ChangedEvents { keys, was_listed } = std::mem::take(&mut *self.changes.0.lock());
        let mut keys = Vec::from_iter(keys);
        if was_listed {
            keys.extend(
                self.group_of.keys().cloned().chain(self.caches.values().flat_map(Subscription::keys)),
            );
        }
        for key in keys {
            self.take_in(&key);
            consume_budget().await;
        }
    }

    /// Moves an Event to the group that it now belongs to, if any.
    fn take_in(&mut self, key: &Key) {
        let rules = &self.env.kind.rules;
        let cache = self.caches.get(key.namespace()).or_else(|| self.caches.get(""));
        let event = cache.and_then(|cache| cache.get(key)?.parse().ok());
        let said = event.and_then(|event| Statement::of(rules, &event));
        let before = self.group_of.remove(key);
        if let Some((statement, occurrences)) = said
            && rules.scope().admits_name(statement.pair_key().namespace())
        {
            let hash = self.hasher.hash_one(&statement);
            let group_key = Key::new(statement.pair_key().namespace(), &format!("{hash:x}"));
            let new =
                || EventGroup { statement, members: HashMap::new(), not_before: Instant::now(), attempts: 0 };
            let group = self.groups.entry(group_key.clone()).or_insert_with(new);
            if group.members.insert(key.clone(), occurrences) != Some(occurrences) {
                self.queue.set_timer(&group_key, Some(group.not_before));
            }
            self.group_of.insert(key.clone(), group_key);
        }
        if let Some(before) = before.filter(|before| self.group_of.get(key) != Some(before))
            && let Some(group) = self.groups.get_mut(&before)
        {
            group.members.remove(key);
            if group.members.is_empty() {
                self.groups.remove(&before);
                self.queue.set_timer(&before, None);
            }
        }
    }

    fn report(&self) {
        let mut failures = self.caches.values().filter_map(|cache| match cache.health() {
            Health::Failed(error) => Some(error.not_ready(Side::Workspace)),
            Health::Syncing | Health::CatchingUp | Health::Live => None,
        });
        let forbidden = self.forbidden.as_ref().map(|error| error.not_ready(Side::ControlPlane));
        self.reporter.set_relaying(failures.next().or(forbidden));
    }

    async fn attempt(&mut self, key: &Key) {
        let Some(group) = self.groups.get(key) else { return };
        let outcome = self.repeat(group).await;
        let Some(group) = self.groups.get_mut(key) else { return };
        let now = Instant::now();
        match outcome {
            Ok(Repeated::Done) => {
                (group.attempts, group.not_before) = (0, now + MIN_INTERVAL);
                self.queue.set_timer(key, None);
                self.forbidden = None;
            }
            Ok(Repeated::OverLimit) => {
                self.queue.set_timer(key, Some(now));
                sleep(Duration::from_secs_f64(1.0 / RELAY_PER_SECOND)).await;
            }
            Ok(Repeated::NoPair) | Err(_) => {
                group.attempts += 1;
                self.queue.set_timer(key, Some(now + backoff::delay(group.attempts, LONGEST_DELAY)));
                if let Err(error) = outcome {
                    tracing::debug!(policy = %self.env.kind.rules.identity.policy, "will repeat an Event later: {error}");
                    sleep(error.retry_after()).await;
                    self.forbidden = if error.kind() == ErrorKind::MissingRight { Some(error) } else { None };
                }
            }
        }
    }

    async fn repeat(&self, EventGroup { statement, members, .. }: &EventGroup) -> Result<Repeated, Error> {
        let (env, pair_key) = (&self.env, statement.pair_key());
        let (rules, clusters) = (&env.kind.rules, &env.kind.clusters);
        let object = |side| env.caches.object(side, &pair_key)?.parse().ok();
        let occurrences = members.values().copied().reduce(Occurrences::plus);
        let (Some(target), Some(about), Some(occurrences)) =
            (object(Side::ControlPlane), object(Side::Workspace), occurrences)
        else {
            return Ok(Repeated::NoPair);
        };
        let (Some(place), true) = (statement.place(rules, &target, &about), env.is_policy_in_force()) else {
            return Ok(Repeated::NoPair);
        };
        let shown = clusters.control_plane.get_once(&Resource::core_events(), &place).await?;
        let Some(write) = statement.write(rules, &target, &place, occurrences, shown.as_ref()) else {
            return Ok(Repeated::Done);
        };
        // Half of the burst is kept for Warnings, of this kind or another.
        let reserve = if statement.is_warning() { 0.0 } else { RELAY_BURST / 2.0 };
        if !clusters.relayed_events.lock().allows(reserve) {
            return Ok(Repeated::OverLimit);
        }
        clusters.control_plane.write_once(&Resource::core_events(), &place, &write, WriteMode::Real).await?;
        Ok(Repeated::Done)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.reporter.set_relaying(None);
    }
}

enum Repeated {
    Done,
    OverLimit,
    /// The object has no mirror yet, or is out of scope. That may change, so it is tried again.
    NoPair,
}
