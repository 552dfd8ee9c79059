//! Keeps one side's credential renewed, and warns before it expires.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    backoff,
    cluster::{Cluster, Event, Lifetime, Recorder, RenewalError, Severity, StoredKubeconfig},
    metrics::CredentialSeries,
    object::Side,
    sync::PolicyContext,
};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// The connection whose credential is kept.
#[derive(Clone)]
pub struct OpenedCluster {
    pub cluster: Arc<Cluster>,
    /// None for the home cluster.
    pub stored: Option<StoredKubeconfig>,
}

impl PartialEq for OpenedCluster {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cluster, &other.cluster) && self.stored == other.stored
    }
}

/// Works in the background until it is dropped, so that a slow plugin or issuer holds nothing up.
pub struct CredentialKeeper {
    target: watch::Sender<Option<OpenedCluster>>,
    _task: AbortOnDropHandle<()>,
}

impl CredentialKeeper {
    pub fn start(context: &PolicyContext, side: Side) -> Self {
        let (target, targets) = watch::channel(None);
        let task = Task {
            series: CredentialSeries::new(context.reference.name.as_deref().unwrap_or_default(), side),
            events: Recorder::new(context.home.clone(), context.pending.clone()),
            home: context.home.clone(),
            policy: context.reference.clone(),
            side,
            last_failure: None,
            warned_about: None,
        };
        Self { target, _task: context.tasks.spawn(task.run(targets)) }
    }

    /// None while the side has no usable kubeconfig.
    pub fn keep(&self, target: Option<OpenedCluster>) {
        if *self.target.borrow() != target {
            self.target.send_replace(target);
        }
    }
}

struct Task {
    home: Arc<Cluster>,
    policy: ObjectReference,
    side: Side,
    series: CredentialSeries,
    events: Recorder,
    /// Why the last attempt to renew failed, if it did.
    last_failure: Option<String>,
    /// The expiry that an event has been sent for.
    warned_about: Option<Timestamp>,
}

impl Task {
    async fn run(mut self, mut targets: watch::Receiver<Option<OpenedCluster>>) {
        loop {
            let target = targets.borrow_and_update().clone();
            let mut lifetime = None;
            if let Some(target) = target {
                self.check(&target).await;
                lifetime = target.cluster.credential_lifetime();
            }
            self.series.set(lifetime.map(|lifetime| (lifetime.issued, lifetime.expires)));
            tokio::select! {
                Ok(()) = targets.changed() => {}
                () = tokio::time::sleep(interval(lifetime)) => {}
            }
        }
    }

    async fn check(&mut self, target: &OpenedCluster) {
        // Boxed, because the task is idle nearly all of the time.
        match Box::pin(self.renew(target)).await {
            Ok(secret_changed) => {
                self.last_failure = None;
                if secret_changed {
                    // The cluster still has the old token, which is no cause for a warning.
                    return;
                }
            }
            Err(error) => self.note_failure(&error),
        }
        // A credential that something renews is replaced at half its life, so it never gets this old.
        if let Some(lifetime) = target.cluster.credential_lifetime()
            && lifetime.is_in_last_tenth(Timestamp::now())
            && self.warned_about != Some(lifetime.expires)
        {
            self.warned_about = Some(lifetime.expires);
            self.warn(target, lifetime.expires);
        }
    }

    /// Says whether the kubeconfig Secret has changed.
    async fn renew(&self, target: &OpenedCluster) -> Result<bool, RenewalError> {
        target.cluster.renew_credential().await?;
        match &target.stored {
            Some(stored) => target.cluster.renew_stored_token(stored, &self.home).await,
            None => Ok(false),
        }
    }

    fn note_failure(&mut self, error: &RenewalError) {
        let failure = Some(error.to_string());
        if self.last_failure != failure {
            let policy = self.policy.name.as_deref();
            tracing::warn!(policy, %error, "the {}'s credential was not renewed; will try again", self.side);
            self.last_failure = failure;
        }
    }

    fn warn(&self, target: &OpenedCluster, expires: Timestamp) {
        let place = match &target.stored {
            Some(stored) => format!("in Secret {}", stored.secret),
            None => "in the operator's own kubeconfig".into(),
        };
        let remedy = match &self.last_failure {
            Some(failure) => format!("renewing it fails: {failure}"),
            None => "nothing will renew it; replace it".into(),
        };
        let note =
            format!("The {}'s credential {place} is valid until {expires:.0}, and {remedy}", self.side);
        tracing::warn!(policy = self.policy.name.as_deref(), "{note}");
        let event = Event { severity: Severity::Warning, reason: "CredentialExpiring", note };
        self.events.record(self.policy.clone(), &event);
    }
}

/// The second half of a life has room for twenty attempts. The jitter lets one of the policies that
/// share a Secret renew it before the others ask.
fn interval(lifetime: Option<Lifetime>) -> Duration {
    let wanted = lifetime.map_or(LONGEST_INTERVAL, |lifetime| lifetime.length() / 40);
    // A hub has a thousand of these tasks, which need not wake up every minute while nothing is due.
    let is_young = lifetime.is_some_and(|lifetime| !lifetime.is_due_for_renewal(Timestamp::now()));
    let longest = if is_young { 10 * LONGEST_INTERVAL } else { LONGEST_INTERVAL };
    backoff::with_jitter(wanted.clamp(SHORTEST_INTERVAL, longest))
}
