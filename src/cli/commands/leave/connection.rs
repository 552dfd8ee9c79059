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
        let home_side = Side::BOTH.into_iter().find(|side| policy.spec.kubeconfig(*side).is_none());
        let home_place = Place { cluster: home.cluster().clone(), side: home_side };
        let (mut found, mut secrets) = (Self::default(), Vec::new());
        for side in Side::BOTH {
            let Some(reference) = policy.spec.kubeconfig(side) else { continue };
            let key = Key::new(&home.namespace, &reference.name);
            let Some(secret) =
                home_place.get(&Resource::secrets(), &key).await?.filter(|secret| tag.has_made(secret))
            else {
                continue;
            };
            let place = own_way_to(home, policy, side, &secret).await?;
            let mut sharers = others.iter().filter(|other| uses(other, reference)).peekable();
            let is_shared = sharers.peek().is_some();
            // A policy that was applied beside this one, and not joined, runs on this one's rights.
            for other in sharers {
                if place.roles(&tag, &tag.role_name(&other.name_any(), Some(side))).await?.is_empty() {
                    output::note(format_args!(
                        "what join made stays, because SyncPolicy {} uses it",
                        other.name_any()
                    ));
                    return Ok(Self::default());
                }
            }
            found.add(&place, place.roles(&tag, &tag.role_name(&name, Some(side))).await?);
            if !is_shared {
                let (accounts, key) = (
                    joined::service_accounts(),
                    Key::new(&home.namespace, &tag.account_name(&reference.name)),
                );
                let account = place.get(&accounts, &key).await?.filter(|account| tag.has_made(account));
                found.add(&place, account.map(|account| (accounts, account)));
                secrets.push((Resource::secrets(), secret));
            }
        }
        // A set needs its rights at home for as long as it exists.
        let set = policy.labels().get(marks::SET);
        if !sets::installed(home).await?.iter().any(|live| live.metadata.name.as_ref() == set)
            && !others.iter().any(|other| set.is_some() && other.labels().get(marks::SET) == set)
        {
            let owner = set.map_or(name, |set| sets::role_owner(set));
            found.add(&home_place, home_place.roles(&tag, &tag.role_name(&owner, home_side)).await?);
        }
        // The Secret goes last, because a run that was interrupted finds the rest by it.
        found.add(&home_place, secrets);
        Ok(found)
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

fn uses(policy: &SyncPolicy, secret: &SecretRef) -> bool {
    Side::BOTH
        .into_iter()
        .filter_map(|side| policy.spec.kubeconfig(side))
        .any(|other| other.name == secret.name)
}

/// The joined credential may not delete its own rights, so that takes one of the person's contexts.
async fn own_way_to(home: &Home, policy: &SyncPolicy, side: Side, secret: &Object) -> Result<Place, Failure> {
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
