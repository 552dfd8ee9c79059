//! `namespaces.syncLabels`: keeps the labels of each pair of namespaces in step.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::Notify,
    task::coop::consume_budget,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    context::{ClusterPair, PolicyContext},
    queue::{Lane, Queue},
    reconcile::writer,
};
use crate::{
    api::{ObjectRef, Problem, ProblemEntry, ProblemReason, SyncPolicy},
    backoff,
    cluster::{Resource, Subscription, WatchEvent, WriteFailure},
    object::{Key, Object, PerSide, Side, Write},
    plan::{PolicyIdentity, Step, gate::Permit, namespace},
};

const CONCURRENCY: usize = 16;
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// After this many failures in a row, an error that might have passed is a problem.
const MAX_RETRIES: u32 = 5;
/// Having to write the same labels again within this time means that somebody has undone them.
const UNDO_WINDOW: Duration = Duration::from_secs(10);

/// Runs for one revision of a policy, until it is dropped.
pub struct NamespaceLabels {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    policy: Arc<SyncPolicy>,
    identity: PolicyIdentity,
    clusters: Arc<ClusterPair>,
    context: Arc<PolicyContext>,
    caches: PerSide<Subscription>,
    changes: Arc<ChangedNamespaces>,
    /// By the workspace's name for the namespace.
    problems: Mutex<BTreeMap<String, ProblemEntry>>,
}

/// The last write to a namespace, which is remembered until the labels have stood for a while.
struct RecentWrite {
    labels: Value,
    at: Instant,
    /// How many attempts in a row have sent these labels, and when the next may.
    attempts: u32,
    retry_at: Instant,
    is_contested: bool,
}

#[derive(Default)]
struct ChangedNamespaces {
    /// By the workspace's names. The empty name stands for all.
    names: Mutex<BTreeSet<String>>,
    notify: Notify,
}

impl ChangedNamespaces {
    fn add(&self, name: &str) {
        self.names.lock().insert(name.into());
        self.notify.notify_one();
    }
}

impl NamespaceLabels {
    pub fn start(
        policy: Arc<SyncPolicy>,
        identity: PolicyIdentity,
        clusters: Arc<ClusterPair>,
        context: Arc<PolicyContext>,
    ) -> Self {
        let changes = Arc::new(ChangedNamespaces::default());
        changes.add("");
        let caches = PerSide::from_fn(|side| {
            let (changes, scope) = (changes.clone(), identity.scope.clone());
            context.informers.subscribe(
                clusters.cluster(side),
                Resource::namespaces().within(""),
                move |event| match event {
                    WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) => {
                        if let Some(name) = scope.namespace_of(side, key.name()) {
                            changes.add(name);
                        }
                    }
                    WatchEvent::Listed
                    | WatchEvent::HealthChanged
                    | WatchEvent::SchemaChanged
                    | WatchEvent::HistoryWentBack => changes.add(""),
                },
            )
        });
        let shared = Arc::new(Shared {
            policy,
            identity,
            clusters,
            context,
            caches,
            changes,
            problems: Mutex::default(),
        });
        let running = shared.clone();
        Self { _task: shared.context.tasks.spawn(async move { running.run().await }), shared }
    }

    pub fn is_for(&self, policy: &SyncPolicy, clusters: &Arc<ClusterPair>) -> bool {
        self.shared.policy.is_same_revision(policy) && Arc::ptr_eq(&self.shared.clusters, clusters)
    }

    pub fn problems(&self) -> Vec<ProblemEntry> {
        self.shared.problems.lock().values().cloned().collect()
    }
}

impl Shared {
    async fn run(&self) {
        let (mut peers, mut seen) = (self.context.peers.clone(), self.context.seen.clone());
        let (mut queue, mut syncs) = (Queue::default(), FuturesUnordered::new());
        let mut recent_writes = HashMap::new();
        loop {
            // Most syncs wait for nothing, and thousands of namespaces must not hold the thread.
            consume_budget().await;
            self.queue_changes(&mut queue);
            while syncs.len() < CONCURRENCY
                && let Some((key, _)) = queue.pop(|_, _| true)
            {
                let last = recent_writes.remove(&key);
                syncs.push(async move { (self.sync(key.name(), last).await, key) });
            }
            let (was_current, next_timer) = (self.is_policy_current(), queue.next_timer());
            tokio::select! {
                () = self.changes.notify.notified() => {}
                Some((again, key)) = syncs.next() => {
                    queue.done(&key);
                    queue.set_timer(&key, again.as_ref().map(|(at, _)| *at));
                    recent_writes.extend(again.map(|(_, write)| (key, write)));
                }
                () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
                Ok(()) = peers.changed() => self.changes.add(""),
                Ok(()) = seen.changed() => if !was_current { self.changes.add("") },
            }
        }
    }

    fn queue_changes(&self, queue: &mut Queue) {
        let (mut names, now) = (std::mem::take(&mut *self.changes.names.lock()), Instant::now());
        if names.remove("") {
            names.extend(self.caches.workspace.keys().iter().map(|key| key.name().to_owned()));
        }
        for name in names.iter().filter(|name| self.identity.scope.admits_name(name)) {
            queue.push(Key::new("", name), Lane::Change, now);
        }
        while let Some(key) = queue.take_due(now) {
            queue.push(key, Lane::Retry, now);
        }
    }

    fn is_policy_current(&self) -> bool {
        let seen = self.context.seen.borrow();
        seen.health.is_usable()
            && seen.policy.as_ref().is_some_and(|policy| policy.is_same_revision(&self.policy))
    }

    fn decide(&self, name: &str) -> Result<Option<Step>, Problem> {
        if !self.is_policy_current() || !self.caches.iter().all(Subscription::is_usable) {
            return Ok(None);
        }
        let get = |side| {
            self.caches[side].get(&Key::new("", &self.identity.scope.name_on(side, name)))?.parse().ok()
        };
        let (Some(control_plane), Some(workspace)) = (&get(Side::ControlPlane), &get(Side::Workspace)) else {
            return Ok(None);
        };
        let namespaces = PerSide { control_plane, workspace };
        namespace::sync_labels(
            &self.identity,
            &self.context.peers(),
            self.policy.spec.default_reconcile_policy,
            namespaces,
        )
    }

    /// Makes the write that the namespace needs, if one is due. Returns when to look at it again, and the
    /// write to remember until then.
    async fn sync(&self, name: &str, last: Option<RecentWrite>) -> Option<(Instant, RecentWrite)> {
        let now = Instant::now();
        match self.decide(name) {
            Ok(Some(step)) => match last.filter(|last| last.labels == *labels_of(&step)) {
                Some(last) if now < last.retry_at => Some((last.retry_at, last)),
                last => Some((now, self.write(name, &step, last.map_or(1, |last| last.attempts + 1)).await?)),
            },
            Ok(None) => {
                let last = last.filter(|last| now < last.at + UNDO_WINDOW);
                let is_contested = last.as_ref().is_some_and(|last| last.is_contested);
                if !is_contested && self.problems.lock().remove(name).is_some() {
                    self.context.trigger.fire();
                }
                last.map(|last| (last.at + UNDO_WINDOW, last))
            }
            Err(Problem { reason, message }) => {
                self.report(name, Side::Workspace, reason, message);
                None
            }
        }
    }

    async fn write(&self, name: &str, step: &Step, attempts: u32) -> Option<RecentWrite> {
        if self.context.pause.is_on() {
            return None;
        }
        let _work = self.context.pending.begin();
        let (permit, side) = (Permit::without_reads(step)?, step.target().side);
        let cluster = self.clusters.cluster(side);
        let answer = writer::send(permit, &self.identity.policy, cluster, &Resource::namespaces()).await;
        let is_contested = answer.is_ok() && attempts > MAX_RETRIES;
        match answer {
            Ok(json) => {
                if let Ok(namespace) = Object::parse(&json) {
                    self.caches[side].written(&namespace, &json);
                }
            }
            Err(error) if error.outcome() == WriteFailure::Rejected || attempts > MAX_RETRIES => {
                self.report(name, side, ProblemReason::Rejected, error.on(side));
            }
            Err(_) => {}
        }
        if is_contested {
            let message = format!(
                "another writer in the {side} keeps undoing the labels; stop it, or take them out of syncLabels"
            );
            self.report(name, side, ProblemReason::Contested, message);
        }
        let at = Instant::now();
        let retry_at = at + backoff::delay(attempts, LONGEST_DELAY);
        Some(RecentWrite { labels: labels_of(step).clone(), at, attempts, retry_at, is_contested })
    }

    fn report(&self, name: &str, side: Side, reason: ProblemReason, message: String) {
        let object = ObjectRef {
            kind: Resource::namespaces().kind,
            namespace: String::new(),
            name: self.identity.scope.name_on(side, name),
        };
        self.problems
            .lock()
            .insert(name.into(), ProblemEntry { object, reason: reason.to_string(), message });
        self.context.trigger.fire();
    }
}

fn labels_of(step: &Step) -> &Value {
    match step.proposed_write() {
        Write::Patch(patch) => &patch["metadata"]["labels"],
        _ => &Value::Null,
    }
}
