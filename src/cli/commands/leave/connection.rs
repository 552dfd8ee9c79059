//! Undoes how a policy was connected: its place in a set, and what `syncer join` made for it.

use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{SecretRef, SyncPolicy, marks},
    cli::{
        Failure,
        home::{self, HOME, Home},
        joined::{self, HomeTag, Place},
        output, sets,
    },
    cluster::{Cluster, Resource, WriteMode},
    object::{Key, Object, Side, Write},
};

/// Keeps the set that made `policy`, if one did, from making it again.
pub async fn leave_set(home: &Home, policy: &SyncPolicy) -> Result<(), Failure> {
    let (Some(set), Some(reference)) =
        (policy.labels().get(marks::SET), policy.spec.kubeconfig(Side::Workspace))
    else {
        return Ok(());
    };
    let key = Key::new(&home.namespace, &reference.name);
    let secret =
        home.cluster().get(&Resource::secrets(), &key).await.map_err(|error| error.not_ready(HOME))?;
    let Some(secret) = secret else { return Ok(()) };
    let mut left: Vec<_> = secret
        .annotation(marks::LEFT)
        .into_iter()
        .flat_map(|sets| sets.split(','))
        .filter(|name| name != set)
        .collect();
    left.push(set);
    let patch = Write::Patch(
        json!({"metadata": {"uid": secret.meta.uid, "annotations": {marks::LEFT: left.join(",")}}}),
    );
    let answer = home.cluster().write(&Resource::secrets(), &key, &patch, WriteMode::Real).await;
    Ok(answer.map(drop).map_err(|error| error.not_ready(HOME))?)
}

/// A side that cannot be reached, because its kubeconfig Secret does not exist and no context stands in for it.
pub async fn missing_secret(home: &Home, policy: &SyncPolicy) -> Result<Option<(Side, Key)>, Failure> {
    for side in Side::BOTH.into_iter().filter(|side| !home.has_own_context(*side)) {
        let Some(reference) = policy.spec.kubeconfig(side) else { continue };
        let key = Key::new(&home.namespace, &reference.name);
        let secret =
            home.cluster().get(&Resource::secrets(), &key).await.map_err(|error| error.not_ready(HOME))?;
        if secret.is_none() {
            return Ok(Some((side, key)));
        }
    }
    Ok(None)
}

/// What `join` made for one policy, and no other policy uses, in the order in which to delete it.
#[derive(Default)]
pub struct Joined(pub Vec<(Place, Resource, Object)>);

impl Joined {
    pub async fn find(home: &Home, policy: &SyncPolicy) -> Result<Self, Failure> {
        match Self::search(home, policy).await {
            // Somebody who could not have run join can still leave.
            Err(error) if home::is_forbidden(&error) => {
                output::warn(format_args!(
                    "anything that join made stays, because it cannot be looked for: {error}"
                ));
                Ok(Self::default())
            }
            found => found,
        }
    }

    async fn search(home: &Home, policy: &SyncPolicy) -> Result<Self, Failure> {
        let (tag, name) = (HomeTag::of(home).await?, policy.name_any());
        let mut others = home.installed_policies().await?.unwrap_or_default();
        others.retain(|other| other.name_any() != name);
        let home_place = Place::home(home, policy);
        let (mut found, mut secrets) = (Self::default(), Vec::new());
        if home_place.side == Some(Side::Workspace) {
            found.add_protection(home, &home_place, &tag, &others).await?;
        }
        for side in Side::BOTH {
            let Some(reference) = policy.spec.kubeconfig(side) else { continue };
            let role_name = tag.role_name(&sets::remote_role_owner(policy), Some(side));
            let account = Key::new(&home.namespace, &tag.account_name(&reference.name));
            let secret =
                home_place.get(&Resource::secrets(), &Key::new(&home.namespace, &reference.name)).await?;
            let place = match &secret {
                Some(secret) if tag.has_made(secret) => joined_cluster(home, policy, side, secret).await?,
                // Git may have deleted or replaced the Secret, and the ServiceAccount's tokens are still valid.
                _ if home.has_own_context(side) => {
                    Place { cluster: home.side(policy, side).await?, side: Some(side) }
                }
                Some(_) => continue,
                None => {
                    output::note(format_args!(
                        "Secret {} is gone, so the {side} was not searched for ServiceAccount {account} and the roles \
                         called {role_name}; if they may be left, pass --{}-context",
                        reference.name,
                        side.as_str()
                    ));
                    continue;
                }
            };
            let sharers: Vec<_> = others.iter().filter(|other| uses(other, reference)).collect();
            // A policy that was applied beside this one, and not joined, runs on this one's rights.
            for other in &sharers {
                if place
                    .roles(&tag, &tag.role_name(&sets::remote_role_owner(other), Some(side)))
                    .await?
                    .is_empty()
                {
                    output::note(format_args!(
                        "what join made stays, because SyncPolicy {} uses it",
                        other.name_any()
                    ));
                    return Ok(Self::default());
                }
            }
            if side == Side::Workspace && sharers.is_empty() {
                found.add_protection(home, &place, &tag, &others).await?;
            }
            found.add(&place, place.roles(&tag, &role_name).await?);
            if sharers.is_empty() {
                let accounts = joined::service_accounts();
                let account = place.get(&accounts, &account).await?.filter(|account| tag.has_made(account));
                found.add(&place, account.map(|account| (accounts, account)));
                secrets.extend(
                    secret.filter(|secret| tag.has_made(secret)).map(|secret| (Resource::secrets(), secret)),
                );
            }
        }
        found.add_home_roles(home, policy, &tag, &others).await?;
        // The Secret goes last, because a run that was interrupted finds the rest by it.
        found.add(&home_place, secrets);
        Ok(found)
    }

    /// Adds the protection policy, unless another policy may have this workspace.
    async fn add_protection(
        &mut self,
        home: &Home,
        workspace: &Place,
        tag: &HomeTag,
        others: &[SyncPolicy],
    ) -> Result<(), Failure> {
        let made = workspace.made(tag, joined::admission_resources(), &tag.protection_name()).await?;
        if made.is_empty() {
            return Ok(());
        }
        let id = workspace.cluster.id().await?;
        for other in others {
            if cluster_id(home, other, Side::Workspace).await.as_deref() == Some(id) {
                return Ok(());
            }
        }
        self.add(workspace, made);
        Ok(())
    }

    /// Adds the operator's rights in its own cluster, unless something else runs on them.
    async fn add_home_roles(
        &mut self,
        home: &Home,
        policy: &SyncPolicy,
        tag: &HomeTag,
        others: &[SyncPolicy],
    ) -> Result<(), Failure> {
        let role_name = |policy: &SyncPolicy| {
            let set = policy.labels().get(marks::SET);
            tag.role_name(
                &set.map_or(policy.name_any(), |set| sets::role_owner(set)),
                Place::home(home, policy).side,
            )
        };
        let (place, own) = (Place::home(home, policy), role_name(policy));
        // A set needs its rights for as long as it exists.
        let set = policy.labels().get(marks::SET);
        if sets::installed(home).await?.iter().any(|live| live.metadata.name.as_ref() == set) {
            return Ok(());
        }
        let roles = place.roles(tag, &own).await?;
        if roles.is_empty() {
            return Ok(());
        }
        for other in others {
            // A policy that join never granted any may be running on these.
            let theirs = role_name(other);
            if theirs == own || place.roles(tag, &theirs).await?.is_empty() {
                output::note(format_args!(
                    "the roles called {own} stay in the {}, because SyncPolicy {} may run on them; once that has \
                     joined or left, run this again with -f",
                    place.name(),
                    other.name_any()
                ));
                return Ok(());
            }
        }
        self.add(&place, roles);
        Ok(())
    }

    fn add(&mut self, place: &Place, objects: impl IntoIterator<Item = (Resource, Object)>) {
        self.0.extend(objects.into_iter().map(|(resource, object)| (place.clone(), resource, object)));
    }

    pub async fn remove(&self) -> Result<(), Failure> {
        for (place, resource, object) in &self.0 {
            place.delete(resource, object).await?;
        }
        Ok(())
    }
}

/// The id of one of a policy's clusters. One that no operator has run yet is asked by its own kubeconfig.
pub async fn cluster_id(home: &Home, policy: &SyncPolicy, side: Side) -> Option<String> {
    if let Some(ids) = policy.status.as_ref().and_then(|status| status.clusters.as_ref()) {
        return Some(match side {
            Side::ControlPlane => ids.control_plane.clone(),
            Side::Workspace => ids.workspace.clone(),
        });
    }
    Some(home.stored(policy, side).await.ok()?.id().await.ok()?.into())
}

fn uses(policy: &SyncPolicy, secret: &SecretRef) -> bool {
    Side::BOTH
        .into_iter()
        .filter_map(|side| policy.spec.kubeconfig(side))
        .any(|other| other.name == secret.name)
}

/// The joined credential may not delete its own rights, so that takes one of the person's contexts.
async fn joined_cluster(
    home: &Home,
    policy: &SyncPolicy,
    side: Side,
    secret: &Object,
) -> Result<Place, Failure> {
    let mut cluster = None;
    if home.has_own_context(side) {
        cluster = Some(home.side(policy, side).await?);
    } else if let Some(context) = secret.annotation(marks::JOINED_CONTEXT) {
        cluster = home.context(context).await;
    }
    // A Secret that was made again by hand may have lost the annotation.
    let is_joined = async |cluster: &Cluster| {
        let id = cluster.id().await.ok();
        id.is_some() && secret.annotation(marks::JOINED_CLUSTER).is_none_or(|joined| Some(joined) == id)
    };
    match cluster {
        Some(cluster) if is_joined(&cluster).await => Ok(Place { cluster, side: Some(side) }),
        _ => Err(format!(
            "join made a ServiceAccount and roles in the {side}, which only your own rights can remove; name your \
             context for that cluster with --{}-context",
            side.as_str()
        )
        .into()),
    }
}
