//! The live reads that come before a write that cannot be taken back. A cache may lag; these do not.

use serde_json::json;

use super::{pass::StepError, views::KindCaches};
use crate::{
    api::{Problem, ProblemReason, marks},
    cluster::{Resource, WriteMode},
    object::{Key, Object, Side, Write},
    plan::{LiveCheck, Step},
};

/// Passes if the write may go ahead. `source` and `namespace` are the control plane's, as cached.
pub async fn verify(
    views: &KindCaches,
    pair: &Key,
    check: &LiveCheck,
    source: Option<&Object>,
    namespace: Option<&Object>,
) -> Result<(), StepError> {
    let (cluster_pair, resource) = (&views.cluster_pair, views.resource(Side::ControlPlane));
    let key = views.rules.scope().key_on(Side::ControlPlane, pair);
    match check {
        LiveCheck::DeletionMeant => {
            let live =
                cluster_pair.control_plane.get(resource, &key).await.map_err(StepError::in_control_plane)?;
            let version = |object: Option<&Object>| {
                object.map(|object| (object.meta.uid.clone(), object.meta.resource_version.clone()))
            };
            if version(live.as_ref()) != version(source) {
                return Err(StepError::Stale);
            }
            if let Some(cached) = namespace {
                let live = cluster_pair.control_plane.get(&Resource::namespaces(), &cached.key()).await;
                let live = live.map_err(StepError::in_control_plane)?.ok_or(StepError::Stale)?;
                if live.annotation(marks::RECONCILE_POLICY) != cached.annotation(marks::RECONCILE_POLICY) {
                    return Err(StepError::Stale);
                }
            }
            Ok(())
        }
        LiveCheck::CopyGone | LiveCheck::StillOrphaned => {
            let copy = cluster_pair
                .workspace
                .get(views.resource(Side::Workspace), pair)
                .await
                .map_err(StepError::in_workspace)?;
            copy.map_or(Ok(()), |_| Err(StepError::Stale))
        }
        LiveCheck::KindGone => {
            let exists = match resource.crd() {
                Some(crd) => cluster_pair
                    .workspace
                    .get(&Resource::crds(), &crd)
                    .await
                    .map_err(StepError::in_workspace)?
                    .is_some(),
                None => false,
            };
            // A built-in or aggregated kind has no CRD, and may be served at another version.
            if exists
                || cluster_pair
                    .workspace
                    .discover_any_version(&resource.kind)
                    .await
                    .map_err(StepError::in_workspace)?
                    .is_some()
            {
                let message = format!(
                    "the workspace has {} but not at {}, so a copy may exist",
                    resource.name(),
                    resource.kind.version()
                );
                return Err(StepError::refused(Problem::new(ProblemReason::Rejected, message)));
            }
            Ok(())
        }
        // The server validates before it finds that the name is taken.
        LiveCheck::Replaceable(creation) => {
            match cluster_pair.control_plane.write(resource, &key, creation, WriteMode::DryRun).await {
                Err(error) if error.code() == Some(409) => Ok(()),
                Err(error) => Err(StepError::in_control_plane(error)),
                Ok(_) => Err(StepError::Stale),
            }
        }
    }
}

/// Deleting a CRD deletes all its objects, which nobody takes to mean "delete every database".
pub async fn rule_out_crd_deletion(views: &KindCaches, pair: &Key, step: &Step) -> Result<(), StepError> {
    if step.check() != Some(&LiveCheck::DeletionMeant) {
        return Ok(());
    }
    let key = views.rules.scope().key_on(Side::ControlPlane, pair);
    if is_crd_deleting(views, &key).await? { Err(StepError::CrdDeleting) } else { Ok(()) }
}

async fn is_crd_deleting(views: &KindCaches, key: &Key) -> Result<bool, StepError> {
    let (cluster, resource) = (&views.cluster_pair.control_plane, views.resource(Side::ControlPlane));
    let Some(crd) = resource.crd() else { return Ok(false) };
    let denied = match cluster.get(&Resource::crds(), &crd).await {
        Ok(crd) => return Ok(crd.is_some_and(|crd| crd.is_deleting())),
        Err(error) if error.code() == Some(403) => error,
        Err(error) => return Err(StepError::in_control_plane(error)),
    };
    // Without the right to read CRDs, a dry run tells: a terminating CRD refuses every create first.
    let kind = &resource.kind;
    let probe = Write::Create(
        json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": key.name()}}),
    );
    match cluster.write(resource, key, &probe, WriteMode::DryRun).await {
        Err(error) if error.says("custom resource definition is terminating") => Ok(true),
        Err(error) if matches!(error.code(), Some(409 | 422)) || error.is_namespace_terminating() => {
            Ok(false)
        }
        Err(_) => Err(StepError::in_control_plane(denied)),
        Ok(_) => Err(StepError::Stale),
    }
}
