//! What a run of `join` takes from the runs before it, so that leaving out a flag takes no right away.

use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

use super::Args;
use crate::{
    api::marks,
    cli::{Failure, home::Home, input::PolicyManifest, rights::GrantOptions, sets},
    cluster::Resource,
    object::{Key, Object, Side},
};

/// The home cluster, with the last run's context for each side that the person named none for.
pub async fn open(args: &Args, written: &PolicyManifest, workspace: Option<&str>) -> Result<Home, Failure> {
    let home = args.home.clone().open().await?;
    let mut home_args = args.home.clone();
    for side in Side::BOTH.into_iter().filter(|side| !home.has_own_context(*side)) {
        let secret = match (&written.set, workspace, written.policy.spec.kubeconfig(side)) {
            (Some(_), Some(workspace), _) if side == Side::Workspace => {
                Some(sets::secret_of(&home, workspace).await?)
            }
            (None, _, Some(reference)) => {
                let key = Key::new(&home.namespace, &reference.name);
                // A missing right is named by the next read of this Secret.
                home.cluster().get(&Resource::secrets(), &key).await.unwrap_or_default()
            }
            _ => None,
        };
        if let Some(context) = secret.as_ref().and_then(|secret| secret.annotation(marks::JOINED_CONTEXT)) {
            home_args = home_args.with_context(side, context);
        }
    }
    home_args.open().await
}

fn find<'a>(home_roles: &'a [(Resource, Object)], kind: &str) -> Option<&'a Object> {
    // The list is sorted by name, so the one without a suffix comes first.
    home_roles.iter().find(|(resource, _)| resource.kind.kind == kind).map(|(_, object)| object)
}

/// This run's flags, with those that the home cluster's role records.
pub fn options(args: &Args, home_roles: &[(Resource, Object)]) -> GrantOptions {
    let recorded = find(home_roles, "ClusterRole").and_then(|role| role.annotation(marks::JOINED_OPTIONS));
    let earlier: GrantOptions = match recorded {
        Some(json) if !args.reset_rights => serde_json::from_str(json).unwrap_or_default(),
        _ => GrantOptions::default(),
    };
    let mut api_groups = [earlier.api_groups, args.options.api_groups.clone()].concat();
    api_groups.sort();
    api_groups.dedup();
    GrantOptions {
        api_groups,
        cluster_wide: earlier.cluster_wide || args.options.cluster_wide,
        credential_from: earlier.credential_from || args.options.credential_from,
        renew_token: true,
        keeps_bindings: false,
    }
}

pub fn record(options: &GrantOptions, home_objects: &mut [Value]) {
    if let Some(role) = home_objects.iter_mut().find(|object| object["kind"] == "ClusterRole") {
        role["metadata"]["annotations"] = json!({marks::JOINED_OPTIONS: json!(options).to_string()});
    }
}

/// Who the operator is in its own cluster: as the flags say, or else as it was.
pub fn subjects(args: &Args, home: &Home, home_roles: &[(Resource, Object)]) -> Vec<Subject> {
    let bound = find(home_roles, "ClusterRoleBinding").and_then(|binding| binding.body.get("subjects"));
    let earlier = bound.and_then(|subjects| serde_json::from_value(subjects.clone()).ok());
    args.subjects.given().or(earlier).unwrap_or_else(|| args.subjects.subjects(&home.namespace))
}
