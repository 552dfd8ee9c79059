//! The wiring of a controller to kube-runtime's `applier`.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{
        applier,
        controller::{self, Action},
        reflector::{ObjectRef, Store},
    },
};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{
    conditions,
    resources::{INSTALL_CRDS, OwnResources, Reconciled, with_remedy},
};
use crate::{
    api::{NotReady, ReadyReason},
    backoff,
    cluster::{Error, StoreEvent, Typed, TypedStore, WriteFailure},
};

/// The least time between two writes of a status that follows many objects.
pub const STATUS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ReconcileError {
    #[error("{}", with_remedy(.0))]
    Request(#[from] Error),
    #[error(
        "the CRD is older than the operator, and drops part of the status; upgrade it with: {INSTALL_CRDS}"
    )]
    OutdatedCrd,
    /// The reconcile panicked, or a task that works for the object did.
    #[error("stopped on an internal error, and is starting again; see the operator's log")]
    Panicked,
}

/// Logs the error, and says when to try again.
pub fn retry_after(error: &ReconcileError) -> Action {
    const AFTER_CONFLICT: Duration = Duration::from_secs(1);
    let asked = match error {
        // The watch is about to bring the newer object, which triggers a reconcile sooner than this.
        ReconcileError::Request(error) if error.outcome() == WriteFailure::Conflict => {
            return Action::requeue(AFTER_CONFLICT);
        }
        ReconcileError::Request(error) => error.retry_after(),
        ReconcileError::OutdatedCrd | ReconcileError::Panicked => Duration::ZERO,
    };
    tracing::warn!("{error}");
    Action::requeue(asked + backoff::with_jitter(backoff::RECONNECT))
}

/// Asks one controller for reconciles, by the object's name.
#[derive(Clone)]
pub struct Triggers(mpsc::UnboundedSender<String>);

/// The other end of [`Triggers`].
pub struct Requests {
    names: mpsc::UnboundedReceiver<String>,
    debounce: Duration,
}

impl Triggers {
    /// One reconcile answers all the requests for an object that come within `debounce`.
    pub fn new(debounce: Duration) -> (Self, Requests) {
        let (sender, names) = mpsc::unbounded_channel();
        (Self(sender), Requests { names, debounce })
    }

    pub fn request(&self, name: impl Into<String>) {
        // This fails only once the controller has stopped.
        let _ = self.0.send(name.into());
    }

    pub fn request_all<K: Typed>(&self, store: &Store<K>) {
        for object in store.state() {
            self.request(object.name_any());
        }
    }

    /// Requests each object of the controller's own `store`: now, when it changes, and when the watch recovers.
    pub fn follow<K: Typed>(&self, store: &TypedStore<K>) {
        let (triggers, reader) = (self.clone(), store.reader());
        self.request_all(&reader);
        store.subscribe(move |event| match event {
            StoreEvent::Changed { name, .. } => triggers.request(*name),
            StoreEvent::HealthChanged(_) => triggers.request_all(&reader),
        });
    }
}

impl Requests {
    /// kube-runtime's own debounce starts again with each request, so a busy object would never have its turn.
    fn debounced<K: Typed>(self) -> impl Stream<Item = Result<ObjectRef<K>, Infallible>> {
        let bursts = stream::unfold(self, async |mut requests| {
            let mut burst = BTreeSet::from([requests.names.recv().await?]);
            sleep(requests.debounce).await;
            burst.extend(std::iter::from_fn(|| requests.names.try_recv().ok()));
            Some((stream::iter(burst), requests))
        });
        bursts.flatten().map(|name| Ok(ObjectRef::new(&name)))
    }
}

/// What `reconcile` and `error_policy` are given.
pub trait Context: Send + Sync + 'static {
    type Object: Reconciled;

    fn resources(&self) -> &OwnResources<Self::Object>;

    /// The object has left the store, so `reconcile` is not called for it.
    fn forget(&self, name: &str);
}

/// Runs a controller until `stop`. An object whose reconcile panics says so in its status.
pub async fn run<C: Context, F>(
    reconcile: fn(Arc<C::Object>, Arc<C>) -> F,
    error_policy: fn(Arc<C::Object>, &ReconcileError, Arc<C>) -> Action,
    context: Arc<C>,
    requests: Requests,
    stop: &CancellationToken,
) where
    F: Future<Output = Result<Action, ReconcileError>> + Send + 'static,
{
    let supervised = |object: Arc<C::Object>, context: Arc<C>| {
        let reconciled = in_own_task(reconcile(object.clone(), context.clone()));
        Box::pin(async move {
            let outcome = reconciled.await;
            if let Err(ReconcileError::Panicked) = outcome {
                Box::pin(report_panic(context.resources(), &object.name_any())).await;
            }
            outcome
        })
    };
    let (store, config) = (context.resources().store.reader(), controller::Config::default());
    let results = applier(supervised, error_policy, context.clone(), store, requests.debounced(), config);
    let forget_deleted = results.for_each(async |result| {
        // It may have been made again since the store was asked.
        if let Err(controller::Error::ObjectNotFound(deleted)) = result
            && context.resources().store.get(&deleted.name).is_none()
        {
            context.forget(&deleted.name);
        }
    });
    stop.run_until_cancelled(forget_deleted).await;
}

/// `applier` polls all its reconciles in one task, where a panic in one would end them all.
async fn in_own_task(
    reconcile: impl Future<Output = Result<Action, ReconcileError>> + Send + 'static,
) -> Result<Action, ReconcileError> {
    let task = AbortOnDropHandle::new(tokio::spawn(reconcile.in_current_span()));
    task.await.unwrap_or(Err(ReconcileError::Panicked))
}

async fn report_panic<K: Reconciled>(resources: &OwnResources<K>, name: &str) {
    let Some(object) = resources.store.get(name) else { return };
    if let Err(error) = resources.set_status(&object, &status_after_panic(&*object, Timestamp::now())).await {
        tracing::warn!("{error}");
    }
}

/// The object is no longer Ready. All else that its status records stays.
fn status_after_panic<K: Reconciled>(object: &K, now: Timestamp) -> K::Status {
    let message = format!("{} {} {}", K::kind(&()), object.name_any(), ReconcileError::Panicked);
    let mut status = object.status().cloned().unwrap_or_default();
    let (why, generation) = (NotReady::new(ReadyReason::Starting, message), object.meta().generation);
    conditions::set_not_ready(K::conditions_mut(&mut status), why, generation.unwrap_or_default(), now);
    status
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{SyncPolicy, SyncPolicySpec};

    #[tokio::test]
    async fn a_reconcile_that_panics_is_an_error_that_the_status_reports() {
        let outcome = in_own_task(async { panic!("a bug") }).await;
        assert!(matches!(outcome, Err(ReconcileError::Panicked)), "{outcome:?}");

        let condition = |type_: &str, reason: &str| json!({"type": type_, "status": "True", "reason": reason, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let conditions = [condition("Ready", "Synced"), condition("Degraded", "DeletionsHeld")];
        let mut policy = SyncPolicy::new("p", SyncPolicySpec::default());
        policy.status =
            serde_json::from_value(json!({"conditions": conditions, "namespaces": ["a"]})).unwrap();
        let status = status_after_panic(&policy, Timestamp::now());
        let shown = status.conditions.iter().map(|c| format!("{}={}/{}", c.type_, c.status, c.reason));
        assert_eq!(
            Vec::from_iter(shown),
            ["Ready=False/Starting", "Reconciling=True/Starting", "Degraded=True/DeletionsHeld"]
        );
        assert!(status.conditions[0].message.starts_with("SyncPolicy p stopped on an internal error"));
        assert_eq!(status.namespaces, ["a"]);
    }

    #[tokio::test]
    async fn a_burst_of_requests_is_one_reconcile_and_a_steady_stream_starves_none() {
        let (triggers, requests) = Triggers::new(Duration::from_millis(20));
        for name in ["b", "a", "b"] {
            triggers.request(name);
        }
        let _steady = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                triggers.request("c");
                sleep(Duration::from_millis(1)).await;
            }
        }));
        let names = requests.debounced::<SyncPolicy>().map(|request| request.unwrap().name);
        assert_eq!(names.take(4).collect::<Vec<_>>().await, ["a", "b", "c", "c"]);
    }
}
