//! From a SyncPolicySet to the policies that it has, or would have.

use kube::ResourceExt;

use super::{
    Failure,
    home::{self, HOME, Home},
    input::PolicyManifest,
    output,
    scan::MetadataOnly,
};
use crate::{
    api::{SyncPolicy, SyncPolicySet, marks},
    cluster::Resource,
    object::{Meta, Object, Side},
    operator::members as set,
};

const SECRET_PREFIX: &str = "workspace-";

/// The Secrets in the operator's namespace, without their values.
pub async fn secrets(home: &Home) -> Result<Vec<Object>, Failure> {
    let listed =
        home::list_metadata_as::<MetadataOnly>(home.cluster(), &Resource::secrets().within(&home.namespace))
            .await;
    Ok(listed.map_err(|error| error.not_ready(HOME))?.into_iter().map(Object::from).collect())
}

/// The Secret that leads to `workspace`, or the one that `join` would make for it.
pub async fn secret_of(home: &Home, workspace: &str) -> Result<Object, Failure> {
    let secrets = secrets(home).await?;
    if let Some(existing) = secrets.iter().find(|secret| secret.label(marks::WORKSPACE) == Some(workspace)) {
        return Ok(existing.clone());
    }
    // A workspace that was renamed keeps its Secret, which has the old name.
    let is_taken = |name: &str| {
        secrets.iter().any(|secret| secret.meta.name == name && secret.label(marks::WORKSPACE).is_some())
    };
    let mut name = format!("{SECRET_PREFIX}{workspace}");
    while is_taken(&name) {
        name += ".new";
    }
    Ok(Object { meta: Meta { name, ..Meta::default() }, ..Object::default() })
}

/// What stands for a policy in the names of its roles in the other cluster. For a set's policy that comes from
/// the Secret, so that it outlasts a rename of the workspace.
pub fn remote_role_owner(policy: &SyncPolicy) -> String {
    let secret =
        policy.spec.kubeconfig(Side::Workspace).and_then(|secret| secret.name.strip_prefix(SECRET_PREFIX));
    match (policy.labels().get(marks::SET), secret) {
        (Some(set), Some(first_name)) => format!("{set}-{first_name}"),
        _ => policy.name_any(),
    }
}

/// What stands for a set in the names of its roles. No policy can have such a name.
pub fn role_owner(set: &str) -> String {
    format!("set:{set}")
}

/// The sets in the home cluster. Somebody who may not read them, or a cluster without their CRD, has none.
pub async fn installed(home: &Home) -> Result<Vec<SyncPolicySet>, Failure> {
    match home::list_as(home.cluster(), &Resource::sets().within("")).await {
        Err(error) if !matches!(error.code(), Some(403 | 404)) => Err(error.not_ready(HOME).into()),
        listed => Ok(listed.unwrap_or_default()),
    }
}

/// What a name on the command line stands for.
pub enum Named<'a> {
    Policy(&'a SyncPolicy),
    Set(Box<SyncPolicySet>),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchPolicy(Failure);

/// The policy of this name, or else the set. `syncpolicyset/NAME` can only be a set.
pub async fn select<'a>(home: &Home, policies: &'a [SyncPolicy], typed: &str) -> Result<Named<'a>, Failure> {
    let is_set = typed.to_lowercase().starts_with("syncpolicyset") && typed.contains('/');
    let not_found = match home::select(policies, Some(typed)) {
        Ok(chosen) if !is_set => return Ok(Named::Policy(chosen[0])),
        Ok(_) => format!("there is no {typed}").into(),
        Err(error) => error,
    };
    let set = installed(home).await?.into_iter().find(|set| set.name_any() == home::policy_name(typed));
    Ok(Named::Set(set.ok_or(NoSuchPolicy(not_found))?.into()))
}

/// The policy that `set` would keep for a workspace, given the `live` ones.
pub fn member(
    set: &SyncPolicySet,
    workspace: &str,
    secret: &Object,
    live: &[SyncPolicy],
) -> Result<SyncPolicy, String> {
    let desired =
        set::policy_for(set, workspace, secret).map_err(|why| format!("workspace {workspace}: {why}"))?;
    match live.iter().find(|live| live.name_any() == desired.name_any()) {
        Some(live) if set::is_member(set, live) => Ok(set::updated(live, desired)),
        Some(live) => Err(format!(
            "SyncPolicy {} exists, and this set did not make it; choose another name",
            live.name_any()
        )),
        None => Ok(desired),
    }
}

/// Replaces each set with its policies, and warns of the workspaces that would get none.
pub async fn expand(home: &Home, manifests: Vec<PolicyManifest>) -> Result<Vec<PolicyManifest>, Failure> {
    if manifests.iter().all(|manifest| manifest.set.is_none()) {
        return Ok(manifests);
    }
    let (secrets, live) = (secrets(home).await?, home.installed_policies().await?.unwrap_or_default());
    let mut expanded = Vec::new();
    for manifest in manifests {
        let Some(set) = &manifest.set else {
            expanded.push(manifest);
            continue;
        };
        let plan = set::plan(set, &secrets, &Vec::from_iter(&live));
        for (workspace, why) in &plan.faults {
            output::warn(format_args!("workspace {workspace} is left out: {why}"));
        }
        for (policy, _) in &plan.removals {
            output::warn(format_args!(
                "SyncPolicy {} would be deleted, and its objects released",
                policy.name_any()
            ));
        }
        let before = expanded.len();
        for secret in &secrets {
            if let Some(workspace) =
                set::workspace_of(set, secret).filter(|name| !plan.faults.contains_key(*name))
            {
                expanded.push(manifest.for_member(member(set, workspace, secret, &live)?));
            }
        }
        if expanded.len() == before {
            output::note(format_args!(
                "SyncPolicySet {} selects no workspace; add one with syncer join",
                set.name_any()
            ));
        }
    }
    Ok(expanded)
}
