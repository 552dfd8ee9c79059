//! A policy that names its namespaces gets Roles in them, so `join` makes the missing ones before the operator can.

use kube::ResourceExt;

use super::installation::Installation;
use crate::{
    api::SyncPolicy,
    cli::{Failure, home::Home, joined::Place},
    cluster::Resource,
    object::{Key, Meta, Object, Side},
    plan::namespace,
};

/// Gives those namespaces the labels that the operator would have given them.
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
