//! One policy's controller: brings the running kinds and the status into line with the spec.

mod release;
mod status;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    connect::{Connected, Connector},
    context::Operator,
    kinds::Kinds,
    releases::{CrdDeletionWatch, ManagedScope, Releasing},
    report::ReportKeeper,
    writer::{PolicyWriter, Requeue},
};
use crate::{
    api::{ClusterIds, HeldDeletions, NotReady, ReadyReason, SyncPolicy, marks},
    backoff,
    cluster::Recorder,
    metrics::Series,
    object::PerSide,
    plan::{self, Guard, KindRules, Limits, Peers, PolicyIdentity},
    sync::{ClusterPair, PolicyContext, SeenPolicy, Wake},
};

/// Changes come in bursts, and one reconcile covers a burst.
const DEBOUNCE: Duration = Duration::from_millis(20);

pub struct PolicyReconciler {
    operator: Arc<Operator>,
    context: Arc<PolicyContext>,
    writer: PolicyWriter,
    connectors: PerSide<Connector>,
    clusters: Option<Arc<ClusterPair>>,
    kinds: Kinds,
    releasing: Option<Releasing>,
    crd_deletions: Option<CrdDeletionWatch>,
    report: Option<ReportKeeper>,
    /// The identity under which the spec was last compiled, and what it overlapped then.
    overlap: Option<(PolicyIdentity, Result<(), NotReady>)>,
    connection: Connection,
    series: Series,
}

/// What came of the last attempt to connect.
#[derive(Clone, Copy)]
enum Connection {
    /// A kubeconfig Secret has yet to be listed.
    Pending,
    /// It worked, or only an edit can help. An edit wakes the reconciler.
    Settled,
    /// A cluster's recovery wakes nobody, so it is polled for.
    FailingSince(Instant),
}

/// What a valid spec and two reachable clusters call for.
struct Desired {
    clusters: Arc<ClusterPair>,
    ids: ClusterIds,
    rules: Vec<KindRules>,
}

impl PolicyReconciler {
    pub fn new(operator: Arc<Operator>, policy: &SyncPolicy, seen: watch::Receiver<SeenPolicy>) -> Self {
        let mut series = Series::of_policy(&policy.name_any());
        let (home, pending) = (operator.pool.home(), series.pending_work());
        let context = Arc::new(PolicyContext {
            reference: policy.object_ref(&()),
            home: home.clone(),
            seen,
            peers: operator.policies.peers(),
            events: Recorder::new(home.clone(), pending.clone()),
            guard: Mutex::new(Guard::new(recorded_holds(policy))),
            guard_changed: Default::default(),
            reconciler: Arc::new(Wake::new(pending.clone())),
            pending,
            informers: operator.informers.clone(),
            slots: operator.settings.slots.clone(),
            tombstones: Mutex::default(),
        });
        // The first reconcile counts as pending work from now on.
        context.reconciler.wake();
        Self {
            connectors: PerSide::from_fn(|side| Connector::new(&operator, policy, side, &context)),
            writer: PolicyWriter::new(operator.clone(), &policy.name_any()),
            operator,
            context,
            clusters: None,
            kinds: Kinds::default(),
            releasing: None,
            crd_deletions: None,
            report: None,
            overlap: None,
            connection: Connection::Pending,
            series,
        }
    }

    /// Runs until `stop`, or until the policy is gone or in another shard. Ending releases nothing.
    pub async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.follow()).await;
        (self.releasing, self.crd_deletions, self.report) = (None, None, None);
        self.kinds.stop_all();
        self.kinds.drained().await;
    }

    async fn follow(&mut self) {
        let context = self.context.clone();
        let (mut seen, mut peers) = (context.seen.clone(), context.peers.clone());
        let mut work = context.reconciler.woken().await;
        loop {
            let Some(policy) = seen.borrow_and_update().policy.clone() else { return };
            if policy.metadata.uid != context.reference.uid || !self.operator.runs(&policy) {
                return;
            }
            let outcome = Box::pin(self.reconcile_or_report_panic(&policy)).await;
            let is_unfinished = matches!(outcome, Err(Requeue::RateLimited(_)))
                || matches!(self.connection, Connection::Pending);
            if !is_unfinished {
                drop(work.take());
            }
            let retry = self.retry_after(outcome);
            tokio::select! {
                _ = seen.changed() => {}
                unanswered = context.reconciler.woken() => work = unanswered,
                () = self.overlap_changed(&mut peers) => {}
                () = sleep(retry.unwrap_or_default()), if retry.is_some() => {}
            }
            work.get_or_insert_with(|| context.pending.begin());
            sleep(DEBOUNCE).await;
        }
    }

    fn retry_after(&self, outcome: Result<(), Requeue>) -> Option<Duration> {
        let write = outcome.err().map(|(Requeue::RateLimited(wait) | Requeue::Failed(wait))| wait);
        let reconnect = match self.connection {
            Connection::FailingSince(since) => Some(backoff::reconnect_delay(since.elapsed())),
            Connection::Pending | Connection::Settled => None,
        };
        write.into_iter().chain(reconnect).min()
    }

    /// An overlap is all that another policy can change about this one's status.
    async fn overlap_changed(&self, peers: &mut watch::Receiver<Arc<Peers>>) {
        while peers.changed().await.is_ok() {
            if let Some((identity, known)) = &self.overlap
                && peers.borrow().check_overlap(identity) != *known
            {
                return;
            }
        }
        std::future::pending().await
    }

    async fn reconcile_or_report_panic(&mut self, policy: &Arc<SyncPolicy>) -> Result<(), Requeue> {
        let reconcile = async {
            if policy.metadata.deletion_timestamp.is_some() {
                self.finalize(policy).await
            } else {
                self.reconcile(policy).await
            }
        };
        if let Ok(outcome) = AssertUnwindSafe(reconcile).catch_unwind().await {
            return outcome;
        }
        self.kinds.stop_all();
        let message =
            "the policy stopped on an internal error, and is starting again; see the operator's log";
        self.report_stopped(policy, NotReady::new(ReadyReason::Starting, message), recorded_holds(policy))
            .await?;
        Err(Requeue::Failed(backoff::RECONNECT))
    }

    async fn reconcile(&mut self, policy: &Arc<SyncPolicy>) -> Result<(), Requeue> {
        let policy = self.writer.set_finalizer(policy, true).await?;
        let PerSide { control_plane, workspace } = &mut self.connectors;
        let connected =
            tokio::join!(control_plane.connect(&self.operator), workspace.connect(&self.operator));
        self.note_connection(&[&connected.0, &connected.1]);
        let control_plane = connected.0.clone().ok().flatten().map(|side| side.cluster);
        let desired = match connected {
            (Ok(Some(control_plane)), Ok(Some(workspace))) => self.compile(&policy, control_plane, workspace),
            (Err(not_ready), _) | (_, Err(not_ready)) => Err(not_ready),
            (Ok(None), _) | (_, Ok(None)) => return Ok(()),
        };
        // The guard must have an edit's limits before any kind acts under that edit.
        self.configure_guard(&policy);
        match &desired {
            Ok(desired) => self.kinds.keep_only(&policy, &desired.rules, &desired.clusters),
            Err(_) => self.kinds.stop_all(),
        }

        let ids = match &desired {
            Ok(desired) => Some(desired.ids.clone()),
            Err(_) => policy.status.as_ref().and_then(|status| status.clusters.clone()),
        };
        let identity =
            PolicyIdentity::new(&policy, ids.unwrap_or_default(), &self.operator.settings.namespace).ok();
        let spec = ManagedScope::of_spec(&policy, identity.as_ref());
        let release = self.release_what_left(&policy, &spec, control_plane.as_ref(), identity, &desired);
        self.watch_for_deleted_crds(&policy, control_plane.clone(), desired.is_ok());

        if let Ok(desired) = &desired {
            self.start_kinds_if_recorded(&policy, desired, &spec);
        }
        let input = self.status_input(&policy, &desired, &spec, release);
        let policy = self.write_status(&policy, input, control_plane).await?;
        // Kinds start only once the status lists them, so try again now that it has been written.
        if let Ok(desired) = &desired {
            self.start_kinds_if_recorded(&policy, desired, &spec);
        }
        Ok(())
    }

    fn note_connection(&mut self, sides: &[&Result<Option<Connected>, NotReady>]) {
        let may_pass = |not_ready: &NotReady| {
            !not_ready.reason.is_stalled() && not_ready.reason != ReadyReason::KubeconfigMissing
        };
        if sides.iter().any(|side| side.as_ref().is_err_and(may_pass)) {
            if !matches!(self.connection, Connection::FailingSince(_)) {
                self.connection = Connection::FailingSince(Instant::now());
            }
        } else if sides.iter().any(|side| matches!(side, Ok(None))) {
            self.connection = Connection::Pending;
        } else {
            self.connection = Connection::Settled;
        }
    }

    /// Compiles the spec, and remembers the clusters and the overlap that it was compiled for.
    fn compile(
        &mut self,
        policy: &SyncPolicy,
        control_plane: Connected,
        workspace: Connected,
    ) -> Result<Desired, NotReady> {
        let (namespace, peers) = (&self.operator.settings.namespace, self.context.peers());
        let ids = ClusterIds { control_plane: control_plane.id, workspace: workspace.id };
        self.overlap = PolicyIdentity::new(policy, ids.clone(), namespace).ok().map(|identity| {
            let overlap = peers.check_overlap(&identity);
            (identity, overlap)
        });
        let rules = plan::compile(policy, ids.clone(), namespace, &peers)?;
        Limits::of(&policy.spec)?;

        let (control_plane, workspace) = (control_plane.cluster, workspace.cluster);
        let clusters = match self.clusters.take() {
            Some(known)
                if Arc::ptr_eq(&known.control_plane, &control_plane)
                    && Arc::ptr_eq(&known.workspace, &workspace) =>
            {
                known
            }
            _ => Arc::new(ClusterPair::new(control_plane, workspace, self.context.pending.clone())),
        };
        self.clusters = Some(clusters.clone());
        Ok(Desired { clusters, ids, rules })
    }

    fn configure_guard(&self, policy: &SyncPolicy) {
        let Ok(limits) = Limits::of(&policy.spec) else { return };
        let kinds = policy.spec.synced_kinds();
        let approval = policy.annotations().get(marks::APPROVE_DELETIONS).map(String::as_str);
        if self.context.guard.lock().configure(limits, &Vec::from_iter(&kinds), approval) {
            self.context.guard_changed.send_replace(());
        }
    }

    /// Starts the kinds that do not run, once the status records all that they may mark.
    fn start_kinds_if_recorded(&mut self, policy: &Arc<SyncPolicy>, desired: &Desired, spec: &ManagedScope) {
        let recorded_ids = policy.status.as_ref().and_then(|status| status.clusters.as_ref());
        if recorded_ids == Some(&desired.ids) && ManagedScope::recorded(policy).covers(spec) {
            self.kinds.start_missing(policy, &desired.rules, &desired.clusters, &self.context);
        }
    }
}

fn recorded_holds(policy: &SyncPolicy) -> Option<&HeldDeletions> {
    policy.status.as_ref()?.held_deletions.as_ref()
}
