//! `join` makes the missing namespaces that a policy names, for the Roles and the sources that will be put in them.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::installation::Installation;
use crate::{
    api::SyncPolicy,
    cli::{Failure, home::Home, joined::Place},
    cluster::Resource,
    object::{Key, Meta, Object, Side},
    plan::{Scope, namespace},
};

/// The namespaces that the policy names plainly and may have created, as the control plane calls them.
pub fn named_in_control_plane(home: &Home, policy: &SyncPolicy) -> Result<BTreeSet<String>, Failure> {
    let scope = Scope::new(policy.spec.namespaces.as_ref(), &home.namespace)?;
    let names = scope.named().filter(|_| scope.creates_namespaces()).unwrap_or_default();
    Ok(names.iter().map(|name| scope.name_on(Side::ControlPlane, name)).collect())
}

/// Gives the missing namespaces the labels that the operator would have given them.
pub async fn label(
    home: &Home,
    policy: &SyncPolicy,
    installations: &mut [Installation],
) -> Result<(), Failure> {
    if installations.iter().all(|installation| installation.namespaces.is_empty()) {
        return Ok(());
    }
    let connected = home.connect(policy, &[]).await?;
    let Some(rules) = connected.rules.first() else { return Ok(()) };
    let scope = rules.scope();
    for installation in installations {
        let Some(side) = installation.place.side else { continue };
        let other_side = if side == Side::Workspace { Side::ControlPlane } else { Side::Workspace };
        for manifest in &mut installation.namespaces {
            let own_name = manifest["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            let Some(name) = scope.namespace_of(side, &own_name).filter(|name| scope.admits_name(name))
            else {
                continue;
            };
            if !scope.creates_namespaces() {
                return Err(format!(
                    "the {side} has no namespace {own_name}, in which SyncPolicy {} needs a Role; create it, or set \
                     spec.namespaces.createMissing",
                    policy.name_any()
                )
                .into());
            }
            let other = Place { cluster: home.side(policy, other_side).await?, side: Some(other_side) };
            let other_name = scope.name_on(other_side, name);
            let mut counterpart = other.get(&Resource::namespaces(), &Key::new("", &other_name)).await?;
            // Where both are new, the control plane's is the truth.
            if counterpart.is_none() && side == Side::Workspace {
                counterpart =
                    Some(Object { meta: Meta { name: other_name, ..Meta::default() }, ..Object::default() });
            }
            *manifest = namespace::manifest(&rules.identity, side, name, counterpart.as_ref());
        }
    }
    Ok(())
}
