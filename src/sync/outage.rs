//! Tells the sources that are touched while the workspace is away that their change has not gone down.
//!
//! No pair is reconciled then, and a kind may not even have started, so this needs only the control plane.
//! The pair's next reconcile takes the problem off.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, channel::mpsc};
use jiff::Timestamp;
use tokio::{task::coop::consume_budget, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    caches::{self, pair_of},
    context::PolicyContext,
    reconcile::writer,
};
use crate::{
    api::ReadyReason,
    backoff,
    cluster::{Cluster, Resource, Subscription, WatchEvent, WriteFailure},
    object::{Key, Object, Side},
    plan::{
        KindRules, PlanInput, Relatives, Step,
        gate::Permit,
        outage::{self, Evidence},
    },
};

const CONCURRENCY: usize = 8;

/// One kind's loss of its workspace.
pub struct Outage {
    pub rules: Arc<KindRules>,
    pub control_plane: Arc<Cluster>,
    pub context: Arc<PolicyContext>,
    pub cause: ReadyReason,
    /// The namespaces that are cut off, as the workspace calls them. The empty name stands for all.
    pub namespaces: Vec<String>,
}

/// Reports until it is dropped.
pub struct OutageReporter {
    cause: ReadyReason,
    namespaces: Vec<String>,
    _task: AbortOnDropHandle<()>,
}

enum Work {
    Pair(Key, Evidence),
    /// Every source in the watch on this namespace.
    All(String),
    /// The control plane has been restored, and no controller may be there to notice.
    Pause,
}

struct SourceCaches {
    resource: Resource,
    /// By the namespace that is watched, as in [`Outage::namespaces`].
    objects: HashMap<String, Subscription>,
    namespaces: Option<Subscription>,
}

impl OutageReporter {
    /// `undelivered` are the pairs whose last change had not gone down when the outage was noticed.
    pub fn start(outage: Outage, undelivered: Vec<Key>) -> Self {
        let (cause, namespaces, context) = (outage.cause, outage.namespaces.clone(), outage.context.clone());
        Self { cause, namespaces, _task: context.tasks.spawn(outage.run(undelivered)) }
    }

    pub fn is_for(&self, cause: ReadyReason, namespaces: &[String]) -> bool {
        self.cause == cause && self.namespaces == namespaces
    }
}

impl Outage {
    /// An outage in every namespace.
    pub fn new(
        rules: Arc<KindRules>,
        control_plane: Arc<Cluster>,
        context: Arc<PolicyContext>,
        cause: ReadyReason,
    ) -> Self {
        Self { rules, control_plane, context, cause, namespaces: vec![String::new()] }
    }

    async fn run(self, undelivered: Vec<Key>) {
        if self.rules.suspend {
            return;
        }
        let since = self.began_by();
        let resource = loop {
            match self.control_plane.discover(&self.rules.kind).await {
                Ok(Some(resource)) => break resource,
                Ok(None) | Err(_) => sleep(backoff::RECONNECT).await,
            }
        };
        let (sender, work) = mpsc::unbounded();
        let sources = self.watch(resource, &sender);
        // A shared cache may be complete already.
        let lists = sources.objects.keys().cloned().map(Work::All);
        let first = undelivered.into_iter().map(|key| Work::Pair(key, Evidence::Changed)).chain(lists);
        let pairs = futures::stream::iter(first.collect::<Vec<_>>()).chain(work).flat_map(|work| {
            futures::stream::iter(match work {
                Work::Pair(key, evidence) => vec![(key, evidence)],
                Work::Pause => {
                    self.context
                        .pause_for_restore(self.rules.epoch, "the control plane's history has gone back");
                    Vec::new()
                }
                Work::All(watched) => {
                    let keys = sources.objects.get(&watched).map(Subscription::keys).unwrap_or_default();
                    let keys = keys.iter().filter_map(|key| pair_of(&self.rules, Side::ControlPlane, key));
                    keys.map(|key| (key, Evidence::Listed(since))).collect()
                }
            })
        });
        pairs.for_each_concurrent(CONCURRENCY, |(key, evidence)| self.report(&sources, key, evidence)).await;
    }

    /// After a restart, only the policy's status remembers when the workspace went away.
    fn began_by(&self) -> Timestamp {
        let seen = self.context.seen.borrow();
        seen.policy
            .as_ref()
            .and_then(|policy| policy.not_ready_since(self.cause))
            .unwrap_or_else(Timestamp::now)
    }

    /// These are the controller's own watches, if it runs.
    fn watch(&self, resource: Resource, work: &mpsc::UnboundedSender<Work>) -> SourceCaches {
        let (informers, cluster) = (&self.context.informers, &self.control_plane);
        let mut objects = HashMap::new();
        for namespace in caches::namespaces_to_read(self.rules.scope(), &resource) {
            let selection = caches::selection(&self.rules, Side::ControlPlane, &resource, &namespace);
            let (rules, work, watched) = (self.rules.clone(), work.clone(), namespace.clone());
            let subscription = informers.subscribe(cluster, selection, move |event| {
                let next = match event {
                    WatchEvent::Changed(key) => {
                        pair_of(&rules, Side::ControlPlane, key).map(|key| Work::Pair(key, Evidence::Changed))
                    }
                    WatchEvent::Listed => Some(Work::All(watched.clone())),
                    WatchEvent::HistoryWentBack => Some(Work::Pause),
                    WatchEvent::Deleted(..) | WatchEvent::HealthChanged | WatchEvent::SchemaChanged => None,
                };
                // This fails only once the reporter has stopped.
                let _ = next.map(|next| work.unbounded_send(next));
            });
            objects.insert(namespace, subscription);
        }
        let namespaces = resource
            .namespaced
            .then(|| informers.subscribe(cluster, Resource::namespaces().within(""), |_| {}));
        SourceCaches { resource, objects, namespaces }
    }

    async fn report(&self, sources: &SourceCaches, key: Key, evidence: Evidence) {
        consume_budget().await;
        if !self.namespaces.iter().any(|namespace| namespace.is_empty() || namespace == key.namespace()) {
            return;
        }
        for failures in 1.. {
            if sources.namespaces.as_ref().is_none_or(Subscription::is_usable) {
                let Some(step) = self.plan(sources, &key, evidence) else { return };
                let Some(permit) = Permit::without_reads(&step) else { return };
                let policy = &self.rules.identity.policy;
                let answer = writer::send(permit, policy, &self.control_plane, &sources.resource).await;
                // After a conflict, the watch brings the newer version.
                if !answer.is_err_and(|error| error.outcome() == WriteFailure::Failed) {
                    return;
                }
            }
            sleep(backoff::delay(failures, backoff::RECONNECT)).await;
        }
    }

    fn plan(&self, sources: &SourceCaches, key: &Key, evidence: Evidence) -> Option<Step> {
        if self.context.pause.is_on() {
            return None;
        }
        let scope = self.rules.scope();
        let cache = sources.objects.get(key.namespace()).or(sources.objects.get(""))?;
        let source = cache.get(&scope.key_on(Side::ControlPlane, key))?.parse().ok()?;
        let namespace: Option<Object> = sources
            .namespaces
            .as_ref()
            .and_then(|cache| cache.get(&scope.namespace_key(Side::ControlPlane, key))?.parse().ok());
        let (peers, relatives) = (self.context.peers(), Relatives::default());
        let input = PlanInput {
            control_plane: Some(&source),
            control_plane_namespace: namespace.as_ref(),
            ..PlanInput::empty(&self.rules, key, &peers, &relatives)
        };
        outage::report(&input, evidence, self.cause)
    }
}
