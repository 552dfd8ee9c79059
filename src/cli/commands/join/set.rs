//! What is different when a workspace joins a SyncPolicySet.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::{
    api::{SyncPolicy, SyncPolicySet, marks},
    cli::{Failure, home::Home, output, sets},
    object::Side,
    operator::members as set,
};

/// The policy that `set` will make for the workspace, and the labels that its Secret needs.
pub async fn member(
    home: &Home,
    set: &SyncPolicySet,
    workspace: &str,
    labels: &[(String, String)],
) -> Result<(SyncPolicy, BTreeMap<String, String>), Failure> {
    let mut secret = sets::secret_of(home, workspace).await?;
    secret.meta.annotations.remove(marks::LEFT);
    secret.meta.labels.extend(labels.iter().cloned().chain([(marks::WORKSPACE.into(), workspace.into())]));
    if set::workspace_of(set, &secret).is_none() {
        let selector =
            set.spec.workspaces.selector.as_ref().map(|selector| selector.compile()).unwrap_or_default();
        return Err(format!(
            "SyncPolicySet {} selects workspaces with {selector}; give this one those labels with --label",
            set.name_any()
        )
        .into());
    }
    let live = home.installed_policies().await?.unwrap_or_default();
    let policy = sets::member(set, workspace, &secret, &live)?;
    refuse_second_name(home, set, &policy, &live).await?;
    Ok((policy, secret.meta.labels))
}

/// With the wrong context, this workspace's objects would be provisioned in another.
async fn refuse_second_name(
    home: &Home,
    set: &SyncPolicySet,
    policy: &SyncPolicy,
    live: &[SyncPolicy],
) -> Result<(), Failure> {
    let Some(context) = home.own_context(Side::Workspace) else { return Ok(()) };
    let cluster = home.dial(policy, Side::Workspace).await?;
    let id = cluster.id().await.map_err(|error| error.not_ready(Side::Workspace))?;
    for other in
        live.iter().filter(|other| set::is_member(set, other) && other.name_any() != policy.name_any())
    {
        let ids = other.status.as_ref().and_then(|status| status.clusters.as_ref());
        if ids.is_some_and(|ids| ids.workspace == id) {
            return Err(format!(
                "context {context} is cluster {id}, which has already joined as SyncPolicy {}; check \
                 --workspace-context",
                other.name_any()
            )
            .into());
        }
    }
    Ok(())
}

/// The plan shows one workspace, but the file and the labels may change others.
pub async fn warn_of_other_workspaces(
    home: &Home,
    set: &SyncPolicySet,
    policy: &SyncPolicy,
    workspace: &str,
    labels: &BTreeMap<String, String>,
) -> Result<(), Failure> {
    let mut secret = sets::secret_of(home, workspace).await?;
    secret.meta.annotations.remove(marks::LEFT);
    secret.meta.labels.clone_from(labels);
    let live = home.installed_policies().await?.unwrap_or_default();
    let mut secrets = sets::secrets(home).await?;
    secrets.retain(|other| other.meta.name != secret.meta.name);
    secrets.push(secret);
    let mut all_sets = sets::installed(home).await?;
    all_sets.retain(|other| other.name_any() != set.name_any());
    all_sets.push(set.clone());

    let live = Vec::from_iter(&live);
    for set in &all_sets {
        let plan = set::plan(set, &secrets, &live);
        for (removed, _) in &plan.removals {
            output::warn(format_args!(
                "SyncPolicy {} would be deleted, and its objects released",
                removed.name_any()
            ));
        }
        let changed = plan.writes.iter().filter(|other| other.name_any() != policy.name_any()).count();
        if changed > 0 {
            output::warn(format_args!(
                "this also changes {} of SyncPolicySet {}; syncer plan shows what they would do",
                output::count(changed, "other workspace"),
                set.name_any()
            ));
        }
    }
    Ok(())
}
