//! `spec.report`: keeps a SyncReport in the control plane. One that cannot be written stops nothing.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{
        HEARTBEAT_INTERVAL, ReportRef, SyncPolicy, SyncPolicyStatus, SyncReport, SyncReportSpec,
        SyncReportStatus,
    },
    backoff,
    cluster::{Cluster, Event, Resource, Severity, WriteMode},
    object::{Key, Side, Write},
    sync::PolicyContext,
};

const REMOVAL_DEADLINE: Duration = Duration::from_secs(5);

/// A report without its heartbeat, and where it goes.
#[derive(Clone)]
struct WantedReport {
    control_plane: Arc<Cluster>,
    target: ReportRef,
    report: SyncReport,
}

/// Works in the background until it is dropped.
pub struct ReportKeeper {
    desired: watch::Sender<Option<WantedReport>>,
    _task: AbortOnDropHandle<()>,
}

impl ReportKeeper {
    pub fn start(context: &Arc<PolicyContext>) -> Self {
        let (desired, changes) = watch::channel(None);
        Self { desired, _task: context.tasks.spawn(run(context.clone(), changes)) }
    }

    /// `control_plane` is None while it cannot be reached. The last connection is then kept, and if that still
    /// works, the report says why the policy has stopped.
    pub fn keep(&self, policy: &SyncPolicy, status: &SyncPolicyStatus, control_plane: Option<Arc<Cluster>>) {
        let last_used = self.desired.borrow().as_ref().map(|desired| desired.control_plane.clone());
        let Some(control_plane) = control_plane.or(last_used) else { return };
        let desired = policy.spec.report.clone().map(|target| WantedReport {
            report: report_of(policy, status.clone(), &target),
            control_plane,
            target,
        });
        let is_same = match (&*self.desired.borrow(), &desired) {
            (Some(old), Some(new)) => {
                Arc::ptr_eq(&old.control_plane, &new.control_plane)
                    && old.target == new.target
                    && json!(old.report) == json!(new.report)
            }
            (old, new) => old.is_none() && new.is_none(),
        };
        if !is_same {
            self.desired.send_replace(desired);
        }
    }
}

fn report_of(policy: &SyncPolicy, status: SyncPolicyStatus, target: &ReportRef) -> SyncReport {
    let spec =
        SyncReportSpec { policy: policy.name_any(), workspace: status.clusters.map(|ids| ids.workspace) };
    let mut report = SyncReport::new(&target.name, spec);
    report.status = Some(SyncReportStatus {
        conditions: status.conditions,
        summary: status.summary,
        held: status.held_deletions.map_or(0, |held| held.count),
        version: env!("CARGO_PKG_VERSION").into(),
        heartbeat: None,
    });
    report
}

async fn run(context: Arc<PolicyContext>, mut changes: watch::Receiver<Option<WantedReport>>) {
    let (mut written, mut failures) = (None::<WantedReport>, 0);
    loop {
        let desired = changes.borrow_and_update().clone();
        let work = context.pending.begin();
        if let Some(old) = written.take_if(|old| desired.as_ref().is_none_or(|new| new.target != old.target))
        {
            remove(&old.control_plane, &old.target).await;
        }
        if let Some(desired) = desired {
            match write(&desired).await {
                Ok(()) => (written, failures) = (Some(desired), 0),
                Err(note) => {
                    if failures == 0 {
                        tracing::warn!(policy = context.reference.name.as_deref(), "{note}");
                        let event = Event { severity: Severity::Warning, reason: "ReportNotWritten", note };
                        context.events.record(context.reference.clone(), &event);
                    }
                    failures += 1;
                }
            }
        }
        drop(work);
        let wait =
            if failures == 0 { HEARTBEAT_INTERVAL } else { backoff::delay(failures + 3, HEARTBEAT_INTERVAL) };
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = sleep(wait) => {}
        }
    }
}

async fn write(WantedReport { control_plane, target, report }: &WantedReport) -> Result<(), String> {
    let mut report = report.clone();
    report.status.get_or_insert_default().heartbeat = Some(Time(Timestamp::now()));
    let (key, apply) = (Key::new(&target.namespace, &target.name), Write::Apply(json!(report)));
    match control_plane.write(&Resource::reports(), &key, &apply, WriteMode::Real).await {
        Ok(_) => Ok(()),
        Err(error) => Err(format!(
            "{}; the control plane needs that namespace, the CRD from `syncer crd`, and the rights from `syncer rbac`",
            error.on(Side::ControlPlane)
        )),
    }
}

/// Deletes the report that the status records, if the spec was changed to name another while no operator ran.
/// Returns what the status should record.
pub async fn remove_former(policy: &SyncPolicy, control_plane: Option<&Cluster>) -> Option<ReportRef> {
    let recorded = policy.status.as_ref().and_then(|status| status.report.as_ref());
    if let Some(former) = recorded.filter(|former| Some(*former) != policy.spec.report.as_ref()) {
        let Some(control_plane) = control_plane else { return Some(former.clone()) };
        remove(control_plane, former).await;
    }
    policy.spec.report.clone()
}

pub async fn remove(control_plane: &Cluster, target: &ReportRef) {
    let (resource, key) = (Resource::reports(), Key::new(&target.namespace, &target.name));
    let delete = Write::Delete(json!({"apiVersion": "v1", "kind": "DeleteOptions"}));
    if let Ok(Err(error)) =
        timeout(REMOVAL_DEADLINE, control_plane.write(&resource, &key, &delete, WriteMode::Real)).await
        && error.code() != Some(404)
    {
        tracing::warn!("SyncReport {key} stays: {}", error.on(Side::ControlPlane));
    }
}
