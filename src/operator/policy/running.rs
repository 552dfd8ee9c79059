//! What a policy keeps between reconciles, and how its running kinds are brought into line with its spec.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt, runtime::controller::Action};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    bindings::BindingKeeper,
    connect::{Connected, Connector},
    kinds::Kinds,
    managed_scope::ManagedScope,
    outage::OutageReporters,
    protection::ProtectionWatch,
    releases::{CrdDeletionWatch, Releasing},
    report::ReportKeeper,
};
use crate::{
    api::{ClusterIds, HeldDeletions, NotReady, ReadyReason, SyncPolicy, marks},
    backoff,
    cluster::{Recorder, WatchGroup},
    metrics::{Series, WorkInHand},
    object::PerSide,
    operator::{
        context::Operator,
        runtime::{ReconcileError, Triggers},
    },
    plan::{self, Guard, KindRules, Limits, Peers, PolicyIdentity},
    sync::{ClusterPair, PolicyContext, SeenPolicy, Tasks, Trigger},
};

pub struct RunningPolicy {
    pub(super) operator: Arc<Operator>,
    pub(super) context: Arc<PolicyContext>,
    pub(super) connectors: PerSide<Connector>,
    clusters: Option<Arc<ClusterPair>>,
    connection: LastConnect,
    pub(super) kinds: Kinds,
    pub(super) releasing: Option<Releasing>,
    pub(super) crd_deletions: Option<CrdDeletionWatch>,
    pub(super) outage: Option<OutageReporters>,
    pub(super) report: Option<ReportKeeper>,
    pub(super) bindings: Option<BindingKeeper>,
    pub(super) protection: Option<ProtectionWatch>,
    pub(super) series: Series,
    /// The status is not written again before this.
    pub(super) next_status_write: Instant,
    /// Set when this reconcile has had to leave something for a later one.
    pub(super) unfinished: Option<Duration>,
    /// These count as pending work: a reconcile that has been triggered, and one that has not finished.
    triggered_work: Arc<Mutex<Option<WorkInHand>>>,
    work: Option<WorkInHand>,
}

/// What came of the last attempt to connect.
#[derive(Clone, Copy)]
enum LastConnect {
    /// A kubeconfig Secret has yet to be listed.
    Pending,
    /// It worked, or only an edit can help. An edit triggers a reconcile.
    Settled,
    /// A cluster's recovery triggers nothing, so it is polled for.
    FailingSince(Instant),
}

/// What a valid spec and two reachable clusters call for.
pub(super) struct Desired {
    pub clusters: Arc<ClusterPair>,
    pub ids: ClusterIds,
    pub rules: Vec<KindRules>,
}

impl RunningPolicy {
    pub fn new(
        operator: Arc<Operator>,
        policy: &SyncPolicy,
        seen: watch::Receiver<SeenPolicy>,
        peers: watch::Receiver<Arc<Peers>>,
        triggers: Triggers,
    ) -> Self {
        let mut series = Series::of_policy(&policy.name_any());
        let (home, pending) = (operator.pool.home(), series.pending_work());
        let triggered_work = Arc::new(Mutex::new(None));
        let trigger = Trigger::new({
            let (name, work, pending) = (policy.name_any(), triggered_work.clone(), pending.clone());
            move || {
                work.lock().get_or_insert_with(|| pending.begin());
                triggers.request(&name);
            }
        });
        let context = Arc::new(PolicyContext {
            reference: policy.object_ref(&()),
            home: home.clone(),
            seen,
            peers,
            events: Recorder::new(home.clone(), pending.clone()),
            guard: Mutex::new(Guard::new(recorded_holds(policy))),
            guard_changed: Default::default(),
            deletion_logs: operator.deletion_logs.clone(),
            pause: Default::default(),
            tasks: Tasks::new(trigger.clone()),
            trigger,
            pending,
            informers: WatchGroup::new(operator.informers.clone()),
            slots: operator.settings.slots.clone(),
            tombstones: Mutex::default(),
        });
        Self {
            connectors: PerSide::from_fn(|side| Connector::new(&operator, policy, side, &context)),
            operator,
            context,
            clusters: None,
            connection: LastConnect::Pending,
            kinds: Kinds::default(),
            releasing: None,
            crd_deletions: None,
            outage: None,
            report: None,
            bindings: None,
            protection: None,
            series,
            next_status_write: Instant::now(),
            unfinished: None,
            triggered_work,
            work: None,
        }
    }

    /// What to call when the policy needs a reconcile. It counts as pending work until that has run.
    pub fn trigger(&self) -> Trigger {
        self.context.trigger.clone()
    }

    /// Starts no further write, and releases nothing.
    pub fn stop(&mut self) {
        (self.releasing, self.crd_deletions, self.report) = (None, None, None);
        (self.bindings, self.protection) = (None, None);
        self.outage = None;
        self.kinds.stop_all();
        self.series.set_policy_ready(false);
    }

    /// Fails if one of the policy's background tasks has died.
    pub fn begin_reconcile(&mut self) -> Result<(), ReconcileError> {
        self.work = Some(self.context.pending.begin());
        *self.triggered_work.lock() = None;
        self.unfinished = None;
        if self.context.tasks.has_panicked() { Err(ReconcileError::Panicked) } else { Ok(()) }
    }

    /// When to reconcile again, if nothing triggers that sooner.
    pub fn end_reconcile(&mut self) -> Action {
        let reconnect = match self.connection {
            LastConnect::FailingSince(since) => Some(backoff::reconnect_delay(since.elapsed())),
            LastConnect::Pending | LastConnect::Settled => None,
        };
        if self.unfinished.is_none() && !matches!(self.connection, LastConnect::Pending) {
            self.work = None;
        }
        self.unfinished.into_iter().chain(reconnect).min().map_or(Action::await_change(), Action::requeue)
    }

    /// Brings the running kinds and the status into line with the spec.
    pub async fn apply(&mut self, policy: &Arc<SyncPolicy>) -> Result<(), ReconcileError> {
        let policy = self.operator.policies.set_finalizer(policy, marks::POLICY_FINALIZER, true).await?;
        let PerSide { control_plane, workspace } = &mut self.connectors;
        let connected = tokio::join!(
            control_plane.connect(&self.operator, &policy),
            workspace.connect(&self.operator, &policy)
        );
        self.note_connection(&[&connected.0, &connected.1]);
        self.report_outage(&policy, &connected.0, &connected.1);
        let control_plane = connected.0.clone().ok().flatten().map(|side| side.cluster);
        let desired = match connected {
            (Ok(Some(control_plane)), Ok(Some(workspace))) => self.compile(&policy, control_plane, workspace),
            (Err(not_ready), _) | (_, Err(not_ready)) => Err(not_ready),
            (Ok(None), _) | (_, Ok(None)) => return Ok(()),
        };
        // A resume must reach the pause before the kinds start again under its epoch.
        let policy = match self.context.pause.review(&policy) {
            Some(_) => self.withdraw_approval(policy).await?,
            None => policy,
        };
        // The guard must have an edit's limits before any kind acts under that edit.
        self.configure_guard(&policy);
        match &desired {
            Ok(desired) => self.kinds.keep_only(&policy, &desired.rules, &desired.clusters, &self.context),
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
        self.keep_bindings(&policy, control_plane.as_ref());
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

    pub(super) fn note_connection(&mut self, sides: &[&Result<Option<Connected>, NotReady>]) {
        let may_pass = |not_ready: &NotReady| {
            !not_ready.reason.is_stalled() && not_ready.reason != ReadyReason::KubeconfigMissing
        };
        if sides.iter().any(|side| side.as_ref().is_err_and(may_pass)) {
            if !matches!(self.connection, LastConnect::FailingSince(_)) {
                self.connection = LastConnect::FailingSince(Instant::now());
            }
        } else if sides.iter().any(|side| matches!(side, Ok(None))) {
            self.connection = LastConnect::Pending;
        } else {
            self.connection = LastConnect::Settled;
        }
    }

    /// Compiles the spec, and remembers the clusters that it was compiled for.
    fn compile(
        &mut self,
        policy: &SyncPolicy,
        control_plane: Connected,
        workspace: Connected,
    ) -> Result<Desired, NotReady> {
        let (namespace, peers) = (&self.operator.settings.namespace, self.context.peers());
        let ids = ClusterIds { control_plane: control_plane.id, workspace: workspace.id };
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

    /// A restore brings sources back under the UIDs that an old approval names, and their next deletion would
    /// count as approved.
    async fn withdraw_approval(&self, policy: Arc<SyncPolicy>) -> Result<Arc<SyncPolicy>, ReconcileError> {
        Ok(self.operator.policies.remove_annotation(&policy, marks::APPROVE_DELETIONS).await?)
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

pub(super) fn recorded_holds(policy: &SyncPolicy) -> Option<&HeldDeletions> {
    policy.status.as_ref()?.held_deletions.as_ref()
}
