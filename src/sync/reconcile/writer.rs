//! The one place where a planned step is really sent, and the connection that it is sent on.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::{error::StepError, step_loop::StepLoop};
use crate::{
    cluster::{self, Cluster, Resource, WriteFailure, WriteMode},
    metrics,
    object::Side,
    plan::{Action, Step, Target, TargetResource, gate::Permit},
};

/// The connection for a write to `target`: a tenant's if the pair names one, else the policy's own.
pub async fn connection(steps: &StepLoop<'_>, target: &Target) -> Result<Arc<Cluster>, StepError> {
    let clusters = &steps.kind.clusters;
    // A tenant would have no rights yet in a namespace that does not exist.
    if target.side == Side::ControlPlane || target.resource == TargetResource::Namespace {
        return Ok(clusters.cluster(target.side).clone());
    }
    let Some(key) = steps.ask(|input| input.credential())? else { return Ok(clusters.workspace.clone()) };
    // The Secret is read for each write, so a revoked credential stops at once, and we need no right to
    // list tenants' Secrets.
    let connect = async {
        let secret = clusters.control_plane.get_once(&Resource::secrets(), &key).await;
        let secret = secret.map_err(StepError::on(Side::ControlPlane))?;
        Ok(clusters.tenants.connect(&clusters.workspace, &key, secret.as_ref()).await?)
    };
    // Boxed, or every reconcile would keep room for making a connection.
    Box::pin(connect).await
}

/// Asks the server what it would make of `step`, for a preview. It waits if the server is throttling.
pub async fn dry_run(step: &Step, cluster: &Cluster, resource: &Resource) -> Result<Bytes, cluster::Error> {
    cluster.write(resource, &step.target().key, step.proposed_write(), WriteMode::DryRun).await
}

/// Sends the step that `permit` is for, and counts and logs it.
pub async fn send(
    permit: Permit<'_>,
    policy: &str,
    cluster: &Cluster,
    resource: &Resource,
) -> Result<Bytes, cluster::Error> {
    let step = permit.step();
    let (Target { side, key, .. }, write) = (step.target(), step.proposed_write());
    let mode = match permit.time_left() {
        Some(left) => WriteMode::RealBy(Instant::now() + left),
        None => WriteMode::Real,
    };
    // The operator decides anew after any wait. A command has no queue to come back to, so it waits here.
    let answer = match (step.action(), permit.time_left()) {
        (Action::Manual(_), None) => cluster.write(resource, key, write, mode).await,
        _ => cluster.write_once(resource, key, write, mode).await,
    };
    let result = match answer.as_ref().map_err(cluster::Error::outcome) {
        Ok(_) => "ok",
        Err(WriteFailure::Conflict) => "conflict",
        Err(WriteFailure::Rejected) => "rejected",
        Err(WriteFailure::Failed) => "error",
    };
    metrics::count_write(policy, *side, write.verb(), result);
    if answer.is_ok() {
        tracing::info!(%policy, kind = %resource.kind, object = %key, cluster = %side.as_str(), "{}", step.describe());
    }
    answer
}
