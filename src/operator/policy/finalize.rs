//! When a policy lets go of objects: those that have left its spec, and all of them when it is deleted.

use std::sync::Arc;

use kube::ResourceExt;

use super::{
    connect::Connected,
    managed_scope::ManagedScope,
    releases::{self, CrdDeletionWatch, ReleaseProgress, Releasing},
    report,
    running::{Desired, RunningPolicy},
};
use crate::{
    api::{KindRef, NotReady, ReadyReason, SyncPolicy, marks},
    backoff,
    cluster::Cluster,
    object::Side,
    operator::runtime::ReconcileError,
    plan::PolicyIdentity,
    sync::Release,
};

impl RunningPolicy {
    /// Releases what has left the spec and no controller will see. None if there is nothing to do yet.
    pub(super) fn release_what_left(
        &mut self,
        policy: &SyncPolicy,
        spec: &ManagedScope,
        control_plane: Option<&Arc<Cluster>>,
        identity: Option<PolicyIdentity>,
        desired: &Result<Desired, NotReady>,
    ) -> Option<ReleaseProgress> {
        self.releasing.take_if(|releasing| !releasing.is_for(policy, control_plane));
        let recorded = ManagedScope::recorded(policy);
        // The status records any glob as all namespaces, so `covers` cannot tell that one was narrowed. Running
        // controllers release such objects. If one cannot run, and the spec was ever edited, it is done here.
        let was_edited = policy.metadata.generation > Some(1);
        let is_needed =
            !spec.covers(&recorded) || was_edited && (desired.is_err() || self.kinds.has_failing_kind());
        // A spec that cannot be run is no ground for a release, and a write in flight could undo one.
        let is_stalled = desired.as_ref().is_err_and(|not_ready| not_ready.reason.is_stalled());
        if self.releasing.is_none() && is_needed && !is_stalled && !self.kinds.is_draining() {
            let release = recorded.release(spec, control_plane?.clone(), Arc::new(identity?));
            let release = Release { peers: self.context.peers(), ..release };
            self.releasing = Some(Releasing::start(policy, release, &self.context));
        }
        self.releasing.as_ref().map(Releasing::progress)
    }

    /// A kind that cannot run, or whose deletions wait, would not notice that its CRD is being deleted.
    pub(super) fn watch_for_deleted_crds(
        &mut self,
        policy: &SyncPolicy,
        control_plane: Option<Arc<Cluster>>,
        can_run: bool,
    ) {
        let mut scope = ManagedScope::recorded(policy);
        if can_run {
            let waiting = self.context.guard.lock().waiting_kinds();
            let is_cut_off = |kind: &KindRef| {
                let not_ready = self.kinds.report(kind).and_then(|report| report.not_ready);
                not_ready.is_some_and(|why| {
                    !matches!(why.reason, ReadyReason::KindNotServed | ReadyReason::Starting)
                })
            };
            scope.kinds.retain(|kind| waiting.contains(kind) || is_cut_off(kind));
        }
        if !scope.kinds.is_empty()
            && !policy.spec.suspend
            && !self.context.pause.is_on()
            && let Some(control_plane) = control_plane
            && let Ok(identity) = PolicyIdentity::of_everything(policy, &self.operator.settings.namespace)
        {
            let release = scope.release(&ManagedScope::default(), control_plane, Arc::new(identity));
            if !self.crd_deletions.as_ref().is_some_and(|watch| watch.is_for(&release)) {
                self.crd_deletions = Some(CrdDeletionWatch::start(release, &self.context));
            }
        } else {
            self.crd_deletions = None;
        }
    }

    /// The policy is being deleted: releases all that it holds, then lets it go.
    pub(super) async fn finalize(&mut self, policy: &Arc<SyncPolicy>) -> Result<(), ReconcileError> {
        self.kinds.stop_all();
        (self.crd_deletions, self.outage) = (None, None);
        if self.kinds.is_draining() {
            // The last kind to stop triggers a reconcile.
            return Ok(());
        }
        let progress = self.release_everything(policy).await;
        match progress.unwrap_or_else(|not_ready| ReleaseProgress::Blocked(releases::blocked(not_ready))) {
            ReleaseProgress::Working => Ok(()),
            ReleaseProgress::Done => {
                if let Err(error) = self.release_bindings(policy).await {
                    self.unfinished = Some(backoff::RECONNECT);
                    return self
                        .report_stopped(policy, releases::blocked(error.on(Side::ControlPlane)))
                        .await;
                }
                self.remove_report(policy).await;
                self.operator.policies.set_finalizer(policy, marks::POLICY_FINALIZER, false).await?;
                Ok(())
            }
            ReleaseProgress::Blocked(not_ready) => self.report_stopped(policy, not_ready).await,
        }
    }

    /// A report that stayed would show an agent that has gone quiet.
    async fn remove_report(&mut self, policy: &SyncPolicy) {
        self.report = None;
        let recorded = policy.status.as_ref().and_then(|status| status.report.as_ref());
        if policy.spec.report.is_none() && recorded.is_none() {
            return;
        }
        let connected = self.connectors[Side::ControlPlane].connect(&self.operator, policy).await;
        if let Ok(Some(Connected { cluster, .. })) = connected
            && let Some(target) = report::remove_former(policy, Some(&cluster)).await
        {
            report::remove(&cluster, &target).await;
        }
    }

    async fn release_everything(&mut self, policy: &SyncPolicy) -> Result<ReleaseProgress, NotReady> {
        let recorded = ManagedScope::recorded(policy);
        if recorded.kinds.is_empty()
            || !policy.finalizers().iter().any(|name| name == marks::POLICY_FINALIZER)
        {
            return Ok(ReleaseProgress::Done);
        }
        let connected = self.connectors[Side::ControlPlane].connect(&self.operator, policy).await;
        self.note_connection(&[&connected]);
        let Some(Connected { cluster, .. }) = connected? else { return Ok(ReleaseProgress::Working) };
        self.releasing.take_if(|releasing| !releasing.is_for(policy, Some(&cluster)));
        let identity = Arc::new(PolicyIdentity::of_everything(policy, &self.operator.settings.namespace)?);
        let release = recorded.release(&ManagedScope::default(), cluster, identity);
        Ok(self.releasing.get_or_insert_with(|| Releasing::start(policy, release, &self.context)).progress())
    }
}
