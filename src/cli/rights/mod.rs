//! The least that a policy's operator must be granted in one cluster, for `rbac` and `join`.

mod grants;
mod options;
mod roles;

use k8s_openapi::api::rbac::v1::Subject;
use kube::ResourceExt;

pub use self::{
    options::{GrantOptions, GrantedCluster, SubjectArgs, account},
    roles::{Grants, RBAC, kept_binding_name},
};
use super::{Failure, home::Home, input::PolicyManifest, names, output};
use crate::{
    api::{ClusterIds, KindRef, SyncPolicy},
    cluster::Resource,
    object::{Object, Side},
    operator::members as set,
    plan::{self, Scope},
};

/// `side` is `None` for a home cluster that is neither side.
pub async fn grants(
    home: &Home,
    manifest: &PolicyManifest,
    side: Option<Side>,
    mut options: GrantOptions,
    subjects: &[Subject],
) -> Result<Grants, Failure> {
    let (mut policy, mut grants) = (manifest.policy.clone(), Grants::default());
    if let (Some(set), None) = (&manifest.set, &policy.spec.workspace) {
        // The rights are the same whichever workspace it is. One that exists can be asked about the kinds.
        let live = home.installed_policies().await.ok().flatten().unwrap_or_default();
        let member = live.into_iter().find(|live| set::is_member(set, live));
        policy.spec = set::policy_for(set, "w", &Object::default())?.spec;
        policy.spec.workspace = member.and_then(|member| member.spec.workspace).or(policy.spec.workspace);
    }
    let policy = &policy;
    let is_home = side.is_none_or(|side| policy.spec.kubeconfig(side).is_none());
    // Each workspace that joins a set has other namespaces in the control plane.
    options.cluster_wide |= manifest.set.is_some() && side == Some(Side::ControlPlane);
    let options = &options;
    if is_home {
        grants.at_home(&home.namespace);
        match manifest.set {
            Some(_) => grants.for_set(&home.namespace, options),
            None => grants.for_kubeconfigs(&policy.spec, &home.namespace, options),
        }
    } else if options.renew_token {
        grants.for_own_token(subjects)?;
    }
    if let (Some(report), Some(Side::ControlPlane)) = (&policy.spec.report, side) {
        grants.for_report(if manifest.set.is_some() { None } else { Some(report) });
    }
    let Some(side) = side else { return Ok(grants) };
    // Rights do not depend on which clusters these are, as long as they are two.
    let ids = ClusterIds { control_plane: "control-plane".into(), workspace: "workspace".into() };
    let rules = plan::compile(policy, ids, &home.namespace, &plan::Peers::default())
        .map_err(|not_ready| manifest.locate(not_ready))?;
    if let Some(first) = rules.first() {
        if manifest.set.is_some() && is_home {
            grants.for_fan_outs(first.scope());
        }
        grants.for_namespace_labels(side, first.scope(), options);
        grants.kept_namespaces = grants::named_namespaces(side, first.scope(), options).unwrap_or_default();
        grants.for_api_groups(side, &policy.spec, first.scope(), options);
    }
    if side == Side::Workspace {
        grants.for_protection();
    }
    grants.kcp_access = side == Side::ControlPlane && is_kcp(home, policy).await;
    let mut namespaced_scope = None;
    for (index, rules) in rules.iter().enumerate() {
        let at = |message: String| manifest.at(&format!("spec.kinds[{index}].kind"), message);
        let resource =
            discover(home, policy, side, &rules.kind).await.map_err(|error| at(error.to_string()))?;
        if resource.namespaced && !rules.scope().is_set() {
            return Err(at(format!("{} is namespaced; set spec.namespaces", rules.kind)).into());
        }
        if resource.namespaced {
            namespaced_scope = Some(rules.scope());
        }
        grants.for_kind(side, rules, &resource, options);
        for kind in rules.related.iter().flat_map(|relation| &relation.via) {
            if side == Side::Workspace {
                let owner =
                    discover(home, policy, side, kind).await.map_err(|error| at(error.to_string()))?;
                grants.for_owner(rules.scope(), &owner, options);
            }
        }
    }
    if !options.cluster_wide
        && let Some(scope) = namespaced_scope
    {
        explain_reach(&policy.name_any(), scope, side, options);
    }
    Ok(grants)
}

/// False for a control plane that cannot be reached yet.
async fn is_kcp(home: &Home, policy: &SyncPolicy) -> bool {
    let Ok(cluster) = home.dial(policy, Side::ControlPlane).await else { return false };
    let groups = cluster.api_groups().await.unwrap_or_default();
    groups.iter().any(|group| ["apis.kcp.io", "core.kcp.io"].contains(&group.name.as_str()))
}

/// Says where the rights reach further, or less far, than a reader of the policy would expect.
fn explain_reach(policy: &str, scope: &Scope, side: Side, options: &GrantOptions) {
    if scope.named().is_none() {
        output::warn(format_args!(
            "SyncPolicy {policy} chooses namespaces by a glob or a selector, which RBAC cannot express, so these \
             rights are cluster-wide; list plain names in namespaces.include to get Roles"
        ));
    } else if side == Side::ControlPlane && !options.keeps_bindings {
        output::note(
            "a Role is deleted with its namespace, so the deletion of a namespace that holds full objects cannot \
             finish under these rights; --cluster-wide and syncer join grant rights that outlast it",
        );
    }
}

/// Rights come before the kubeconfig that uses them, so any cluster that serves the kind will do.
async fn discover(home: &Home, policy: &SyncPolicy, side: Side, kind: &KindRef) -> Result<Resource, Failure> {
    let (mut served, mut failure) = (Vec::new(), None);
    let other = if side == Side::Workspace { Side::ControlPlane } else { Side::Workspace };
    for place in [None, Some(side), Some(other)] {
        let search = async {
            let cluster = match place {
                Some(side) => home.dial(policy, side).await?,
                None => home.cluster().clone(),
            };
            let found = cluster.discover(kind).await?;
            if found.is_none() {
                served.extend(cluster.served_beside(kind).await?);
            }
            Ok::<_, Failure>(found)
        };
        match search.await {
            Ok(Some(resource)) => return Ok(resource),
            Ok(None) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let guess = names::closest(&kind.kind, served.iter().map(|resource| resource.kind.as_str()));
    let cause = match failure {
        Some(error) if guess.is_none() => format!("; {error}"),
        _ => String::new(),
    };
    Err(format!(
        "no cluster within reach serves {} in {}{}{cause}",
        kind.kind,
        kind.api_version,
        names::hint(guess)
    )
    .into())
}
