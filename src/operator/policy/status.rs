//! Gathers what the policy's status is made from, and writes it.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    managed_scope::ManagedScope,
    releases::ReleaseProgress,
    report::{self, ReportKeeper},
    running::{Desired, RunningPolicy, recorded_holds},
    summary::{self, StatusInput},
};
use crate::{
    api::{KindRef, NotReady, ReadyReason, Servers, SyncPolicy},
    cluster::{Cluster, Health},
    operator::{
        resources::HOME,
        runtime::{ReconcileError, STATUS_INTERVAL},
    },
    sync::KindReport,
};

impl RunningPolicy {
    pub(super) fn status_input(
        &mut self,
        policy: &SyncPolicy,
        desired: &Result<Desired, NotReady>,
        spec: &ManagedScope,
        release: Option<ReleaseProgress>,
    ) -> StatusInput {
        let matches_no_namespace = self.kinds.matches_no_namespace(&self.context);
        let lacks_protection = self.lacks_protection(desired.as_ref().ok());
        let managed = match release {
            Some(ReleaseProgress::Done) => spec.clone(),
            Some(ReleaseProgress::Working | ReleaseProgress::Blocked(_)) | None => {
                spec.plus(&ManagedScope::recorded(policy))
            }
        };
        let blocked_release = match release {
            Some(ReleaseProgress::Blocked(not_ready)) => Some(not_ready),
            Some(ReleaseProgress::Working | ReleaseProgress::Done) | None => None,
        };
        let report = |id: &KindRef| {
            if spec.kinds.contains(id) {
                return self.kinds.report(id).unwrap_or_default();
            }
            let releasing =
                NotReady::new(ReadyReason::Starting, format!("{id} has left the spec and is being released"));
            KindReport {
                not_ready: Some(blocked_release.clone().unwrap_or(releasing)),
                ..KindReport::default()
            }
        };
        // The kinds pause while the watch on policies is down.
        let lost_home = match &self.context.seen.borrow().health {
            Health::Failed(error) => Some(error.not_ready(HOME)),
            Health::Syncing | Health::CatchingUp | Health::Live => None,
        };
        let servers = |desired: &Desired| Servers {
            control_plane: desired.clusters.control_plane.server(),
            workspace: desired.clusters.workspace.server(),
        };
        StatusInput {
            kinds: managed.kinds.iter().map(|id| (id.clone(), report(id))).collect(),
            not_ready: desired.as_ref().err().cloned().or(blocked_release).or(lost_home),
            clusters: desired.as_ref().ok().map(|desired| desired.ids.clone()),
            servers: desired.as_ref().ok().map(servers),
            namespaces: managed.namespaces,
            matches_no_namespace,
            lacks_protection,
            namespace_problems: self.kinds.namespace_problems(),
            held_deletions: self.context.guard.lock().status(recorded_holds(policy)),
            restored: self.context.pause.review(policy),
            report: None,
        }
    }

    /// Returns the policy as it is afterwards.
    pub(super) async fn write_status(
        &mut self,
        policy: &Arc<SyncPolicy>,
        mut input: StatusInput,
        control_plane: Option<Arc<Cluster>>,
    ) -> Result<Arc<SyncPolicy>, ReconcileError> {
        input.report = report::remove_former(policy, control_plane.as_deref()).await;
        let status = summary::summarise(policy, input, Timestamp::now());
        self.series.set_policy_ready(status.is_ready());
        self.series.set_held_deletions(status.held_deletions.as_ref().map_or(0, |held| held.count));
        if policy.spec.report.is_some() || self.report.is_some() {
            let report = self.report.get_or_insert_with(|| ReportKeeper::start(&self.context));
            report.keep(policy, &status, control_plane);
        }
        if policy.status.as_ref() == Some(&status) {
            return Ok(policy.clone());
        }
        if let Some(wait) = self.next_status_write.checked_duration_since(Instant::now()) {
            self.unfinished = Some(wait);
            return Ok(policy.clone());
        }
        let written = self.operator.policies.set_status(policy, &status).await;
        self.next_status_write = Instant::now() + STATUS_INTERVAL;
        let before = policy.status.as_ref().and_then(|status| status.ready());
        if let (Ok(_), Some(ready)) = (&written, status.ready())
            && before.is_none_or(|before| before.reason != ready.reason)
        {
            tracing::info!(policy = %policy.name_any(), reason = %ready.reason, "{}", ready.message);
        }
        written
    }

    /// Says why no kind runs. What the status records of them stays.
    pub(super) async fn report_stopped(
        &mut self,
        policy: &Arc<SyncPolicy>,
        why: NotReady,
    ) -> Result<(), ReconcileError> {
        let recorded = ManagedScope::recorded(policy);
        let input = StatusInput {
            not_ready: Some(why),
            kinds: recorded.kinds.into_iter().map(|kind| (kind, KindReport::default())).collect(),
            namespaces: recorded.namespaces,
            restored: self.context.pause.review(policy),
            ..StatusInput::default()
        };
        self.write_status(policy, input, None).await.map(drop)
    }
}
