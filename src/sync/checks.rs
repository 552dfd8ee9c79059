//! The live reads that come before a write that cannot be taken back. A cache may lag; these do not.

use serde_json::json;

use super::{pass::Setback, views::Views};
use crate::{
    api::{Key, Object, Problem, ProblemReason, Side, Write, marks},
    cluster::{Effect, Resource},
    plan::{Check, Step},
};

/// Passes if the write may go ahead. `source` and `namespace` are the control plane's, as cached.
pub async fn verify(
    views: &Views,
    pair: &Key,
    check: &Check,
    source: Option<&Object>,
    namespace: Option<&Object>,
) -> Result<(), Setback> {
    let (link, resource) = (&views.link, views.resource(Side::ControlPlane));
    let key = views.rules.scope().key_on(Side::ControlPlane, pair);
    match check {
        Check::DeletionMeant => {
            let live = link.control_plane.get(resource, &key).await.map_err(Setback::in_control_plane)?;
            let version = |object: Option<&Object>| {
                object.map(|object| (object.meta.uid.clone(), object.meta.resource_version.clone()))
            };
            if version(live.as_ref()) != version(source) {
                return Err(Setback::Stale);
            }
            if let Some(cached) = namespace {
                let live = link.control_plane.get(&Resource::namespaces(), &cached.key()).await;
                let live = live.map_err(Setback::in_control_plane)?.ok_or(Setback::Stale)?;
                if live.annotation(marks::RECONCILE_POLICY) != cached.annotation(marks::RECONCILE_POLICY) {
                    return Err(Setback::Stale);
                }
            }
            Ok(())
        }
        Check::CopyGone => {
            let copy = link
                .workspace
                .get(views.resource(Side::Workspace), pair)
                .await
                .map_err(Setback::in_workspace)?;
            copy.map_or(Ok(()), |_| Err(Setback::Stale))
        }
        Check::CrdGone => {
            let exists = match resource.crd() {
                Some(crd) => link
                    .workspace
                    .get(&Resource::crds(), &crd)
                    .await
                    .map_err(Setback::in_workspace)?
                    .is_some(),
                None => false,
            };
            // A built-in or aggregated kind has no CRD, and may be served at another version.
            if exists
                || link
                    .workspace
                    .discover_any_version(&resource.kind)
                    .await
                    .map_err(Setback::in_workspace)?
                    .is_some()
            {
                let message = format!(
                    "the workspace has {} but not at {}, so a copy may exist",
                    resource.name(),
                    resource.kind.version()
                );
                return Err(Setback::refused(Problem::new(ProblemReason::Rejected, message)));
            }
            Ok(())
        }
        // The server validates before it finds that the name is taken.
        Check::Accepted(creation) => {
            match link.control_plane.write(resource, &key, creation, Effect::DryRun).await {
                Err(error) if error.code() == Some(409) => Ok(()),
                Err(error) => Err(Setback::in_control_plane(error)),
                Ok(_) => Err(Setback::Stale),
            }
        }
    }
}

/// Deleting a CRD deletes all its objects, which nobody takes to mean "delete every database".
pub async fn rule_out_crd_deletion(views: &Views, pair: &Key, step: &Step) -> Result<(), Setback> {
    if step.check != Some(Check::DeletionMeant) {
        return Ok(());
    }
    let key = views.rules.scope().key_on(Side::ControlPlane, pair);
    if is_crd_deleting(views, &key).await? { Err(Setback::CrdDeleting) } else { Ok(()) }
}

async fn is_crd_deleting(views: &Views, key: &Key) -> Result<bool, Setback> {
    let (cluster, resource) = (&views.link.control_plane, views.resource(Side::ControlPlane));
    let Some(crd) = resource.crd() else { return Ok(false) };
    let denied = match cluster.get(&Resource::crds(), &crd).await {
        Ok(crd) => return Ok(crd.is_some_and(|crd| crd.is_deleting())),
        Err(error) if error.code() == Some(403) => error,
        Err(error) => return Err(Setback::in_control_plane(error)),
    };
    // Without the right to read CRDs, a dry run tells: a terminating CRD refuses every create first.
    let kind = &resource.kind;
    let probe = Write::Create(
        json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": key.name()}}),
    );
    match cluster.write(resource, key, &probe, Effect::DryRun).await {
        Err(error) if error.says("custom resource definition is terminating") => Ok(true),
        Err(error) if matches!(error.code(), Some(409 | 422)) || error.is_namespace_terminating() => {
            Ok(false)
        }
        Err(_) => Err(Setback::in_control_plane(denied)),
        Ok(_) => Err(Setback::Stale),
    }
}
