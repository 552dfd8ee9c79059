//! `namespaces.syncLabels`: keeps the labels of each pair of namespaces in step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    context::{ClusterPair, PolicyContext},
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
    changes: Arc<Changes>,
    /// By the workspace's name for the namespace.
    problems: Mutex<BTreeMap<String, ProblemEntry>>,
    recent_writes: Mutex<BTreeMap<String, RecentWrite>>,
}

struct RecentWrite {
    labels: Value,
    at: Instant,
    /// How many attempts in a row have sent these labels.
    attempts: u32,
}

#[derive(Default)]
struct Changes {
    /// By the workspace's names. The empty name stands for all.
    names: Mutex<BTreeSet<String>>,
    notify: Notify,
}

impl Changes {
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
        let changes = Arc::new(Changes::default());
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
                    WatchEvent::Listed | WatchEvent::HealthChanged | WatchEvent::SchemaChanged => {
                        changes.add("")
                    }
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
            recent_writes: Mutex::default(),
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
        let slots = Semaphore::new(CONCURRENCY);
        let (mut syncs, mut running) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let mut names = std::mem::take(&mut *self.changes.names.lock());
            if names.remove("") {
                names.extend(self.caches.workspace.keys().iter().map(|key| key.name().to_owned()));
            }
            // A sync that is running looks at its namespace once more before it ends.
            for name in names {
                if self.identity.scope.admits_name(&name) && running.insert(name.clone()) {
                    syncs.push(self.sync(name, &slots));
                }
            }
            let was_current = self.is_policy_current();
            tokio::select! {
                () = self.changes.notify.notified() => {}
                Some(name) = syncs.next() => drop(running.remove(&name)),
                Ok(()) = peers.changed() => self.changes.add(""),
                Ok(()) = seen.changed() => if !was_current { self.changes.add("") },
            }
        }
    }

    fn is_policy_current(&self) -> bool {
        let seen = self.context.seen.borrow();
        seen.health.is_usable()
            && seen.policy.as_ref().is_some_and(|policy| policy.is_same_revision(&self.policy))
    }

    fn next_step(&self, name: &str) -> Option<Step> {
        self.decide(name).ok().flatten()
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

    /// Writes until the namespace needs no write, and returns its name.
    async fn sync(&self, name: String, slots: &Semaphore) -> String {
        let mut attempts = self.undone_attempts(&name);
        while self.next_step(&name).is_some() {
            if attempts > 0 {
                sleep(backoff::delay(attempts, LONGEST_DELAY)).await;
            }
            attempts += 1;
            let (work, slot) = (self.context.pending.begin(), slots.acquire().await);
            let Some(step) = self.next_step(&name) else { break };
            let Some(permit) = Permit::without_reads(&step) else { break };
            let (side, policy) = (step.target().side, &self.identity.policy);
            let answer =
                writer::send(permit, policy, self.clusters.cluster(side), &Resource::namespaces()).await;
            drop((work, slot));
            match answer {
                Ok(json) => {
                    if let Ok(namespace) = Object::parse(&json) {
                        self.caches[side].written(&namespace, &json);
                    }
                    self.record_write(&name, &step, attempts);
                    if attempts > MAX_RETRIES {
                        let message = format!(
                            "another writer in the {side} keeps undoing the labels; stop it, or take them out of syncLabels"
                        );
                        self.report(&name, side, ProblemReason::Contested, message);
                        // The problem stays until the labels have stood for a while.
                        sleep(UNDO_WINDOW).await;
                    }
                }
                Err(error) if error.outcome() == WriteFailure::Rejected || attempts > MAX_RETRIES => {
                    self.report(&name, side, ProblemReason::Rejected, error.on(side));
                }
                Err(_) => {}
            }
        }
        if let Err(Problem { reason, message }) = self.decide(&name) {
            self.report(&name, Side::Workspace, reason, message);
        } else if self.problems.lock().remove(&name).is_some() {
            self.context.trigger.fire();
        }
        name
    }

    /// How often the write that the namespace needs has just been made and undone.
    fn undone_attempts(&self, name: &str) -> u32 {
        let writes = self.recent_writes.lock();
        let Some(last) = writes.get(name).filter(|last| last.at.elapsed() < UNDO_WINDOW) else { return 0 };
        let is_same_write = self.next_step(name).is_some_and(|step| last.labels == *labels_of(&step));
        if is_same_write { last.attempts } else { 0 }
    }

    fn record_write(&self, name: &str, step: &Step, attempts: u32) {
        let mut writes = self.recent_writes.lock();
        writes.retain(|_, write| write.at.elapsed() < UNDO_WINDOW);
        writes.insert(
            name.into(),
            RecentWrite { labels: labels_of(step).clone(), at: Instant::now(), attempts },
        );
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
