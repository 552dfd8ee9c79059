//! `events`: watches the workspace's Events about one kind, and repeats them in the control plane.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    caches::namespaces_to_read,
    context::{RELAY_BURST, RELAY_PER_SECOND},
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
struct Changes {
    keys: BTreeSet<Key>,
    was_listed: bool,
}

/// The workspace's Events that make one statement.
struct Group {
    members: HashMap<Key, Occurrences>,
    /// When to bring the control plane up to date. None while it is.
    due: Option<Instant>,
    not_before: Instant,
    attempts: u32,
}

struct Relay {
    env: Arc<Environment>,
    reporter: Arc<Reporter>,
    /// By namespace, or one under the empty name for them all.
    caches: HashMap<String, Subscription>,
    changes: Arc<(Mutex<Changes>, Notify)>,
    groups: HashMap<Arc<Statement>, Group>,
    statement_of: HashMap<Key, Arc<Statement>>,
    /// The last write, if it was refused for want of a right.
    forbidden: Option<Error>,
}

impl Relay {
    fn new(env: Arc<Environment>, reporter: Arc<Reporter>) -> Self {
        let rules = &env.kind.rules;
        let changes =
            Arc::new((Mutex::new(Changes { was_listed: true, ..Changes::default() }), Notify::new()));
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
                        WatchEvent::HealthChanged | WatchEvent::SchemaChanged => {}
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
            statement_of: HashMap::new(),
            forbidden: None,
        }
    }

    async fn run(mut self) {
        loop {
            let work = self.env.context.pending.begin();
            self.take_in_changes();
            // With nothing left to write, no later success would clear it.
            if self.groups.values().all(|group| group.due.is_none()) {
                self.forbidden = None;
            }
            self.report();
            let now = Instant::now();
            let due = self.groups.iter().filter_map(|(statement, group)| Some((statement, group.due?)));
            // Warnings go first, and then what has waited longest.
            let next =
                due.min_by_key(|(statement, due)| (*due > now, *due <= now && !statement.is_warning(), *due));
            match next.map(|(statement, due)| (statement.clone(), due)) {
                Some((statement, due)) if due <= now => self.attempt(&statement).await,
                later => {
                    drop(work);
                    tokio::select! {
                        () = self.changes.1.notified() => {}
                        () = sleep_until(later.as_ref().map_or(now, |(_, due)| *due)), if later.is_some() => {}
                    }
                }
            }
        }
    }

    fn take_in_changes(&mut self) {
        let Changes { mut keys, was_listed } = std::mem::take(&mut *self.changes.0.lock());
        if was_listed {
            keys.extend(
                self.statement_of.keys().cloned().chain(self.caches.values().flat_map(Subscription::keys)),
            );
        }
        let (rules, now) = (&self.env.kind.rules, Instant::now());
        for key in keys {
            let cache = self.caches.get(key.namespace()).or_else(|| self.caches.get(""));
            let event = cache.and_then(|cache| cache.get(&key)?.parse().ok());
            let said = event.and_then(|event| Statement::of(rules, &event));
            let said =
                said.filter(|(statement, _)| rules.scope().admits_name(statement.pair_key().namespace()));
            let before = self.statement_of.remove(&key);
            if let Some((statement, occurrences)) = said {
                let statement = self
                    .groups
                    .get_key_value(&statement)
                    .map_or_else(|| Arc::new(statement.clone()), |(known, _)| known.clone());
                let new = || Group { members: HashMap::new(), due: None, not_before: now, attempts: 0 };
                let group = self.groups.entry(statement.clone()).or_insert_with(new);
                if group.members.insert(key.clone(), occurrences) != Some(occurrences) {
                    group.due = Some(group.not_before);
                }
                self.statement_of.insert(key.clone(), statement);
            }
            if let Some(before) = before.filter(|before| self.statement_of.get(&key) != Some(before))
                && let Some(group) = self.groups.get_mut(&before)
            {
                group.members.remove(&key);
                if group.members.is_empty() {
                    self.groups.remove(&before);
                }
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

    async fn attempt(&mut self, statement: &Statement) {
        let outcome = self.repeat(statement).await;
        let Some(group) = self.groups.get_mut(statement) else { return };
        let now = Instant::now();
        match outcome {
            Ok(Repeated::Done) => {
                (group.due, group.attempts, group.not_before) = (None, 0, now + MIN_INTERVAL);
                self.forbidden = None;
            }
            Ok(Repeated::OverLimit) => sleep(Duration::from_secs_f64(1.0 / RELAY_PER_SECOND)).await,
            Ok(Repeated::NoPair) | Err(_) => {
                group.attempts += 1;
                group.due = Some(now + backoff::delay(group.attempts, LONGEST_DELAY));
                if let Err(error) = outcome {
                    tracing::debug!(policy = %self.env.kind.rules.identity.policy, "will repeat an Event later: {error}");
                    sleep(error.retry_after()).await;
                    self.forbidden = if error.kind() == ErrorKind::MissingRight { Some(error) } else { None };
                }
            }
        }
    }

    async fn repeat(&self, statement: &Statement) -> Result<Repeated, Error> {
        let (env, pair_key) = (&self.env, statement.pair_key());
        let (rules, clusters) = (&env.kind.rules, &env.kind.clusters);
        let object = |side| env.caches.object(side, &pair_key)?.parse().ok();
        let occurrences = self
            .groups
            .get(statement)
            .and_then(|group| group.members.values().copied().reduce(Occurrences::plus));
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
