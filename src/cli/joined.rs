//! What `syncer join` makes in a cluster, and how it and `syncer leave` find that again.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Failure,
    home::{HOME, Home},
    rights::RBAC,
};
use crate::{
    api::{SyncPolicy, marks},
    cluster::{Cluster, Resource, Selection, WriteMode},
    object::{Key, Object, Side, Write},
};

pub fn service_accounts() -> Resource {
    Resource::known("v1", "ServiceAccount", "serviceaccounts", true)
}

/// Bindings come first, which is the order in which to delete them.
pub fn rbac_resources() -> [Resource; 4] {
    let kinds =
        [("ClusterRoleBinding", false), ("RoleBinding", true), ("ClusterRole", false), ("Role", true)];
    kinds.map(|(kind, namespaced)| {
        Resource::known(&format!("{RBAC}/v1"), kind, &format!("{}s", kind.to_lowercase()), namespaced)
    })
}

pub fn admission_resources() -> [Resource; 2] {
    [Resource::admission_bindings(), Resource::admission_policies()]
}

/// The start of the home cluster's id. It is in every name, because many agents with one policy name may
/// join one control plane.
pub struct HomeTag(String);

impl HomeTag {
    pub async fn of(home: &Home) -> Result<Self, Failure> {
        let id = home.cluster().id().await.map_err(|error| error.not_ready(HOME))?;
        Ok(Self::of_id(id))
    }

    /// The tag of the agent in the workspace that has this id.
    pub fn of_id(id: &str) -> Self {
        Self(id.chars().take(8).collect())
    }

    pub fn labels(&self) -> Value {
        // A policy that syncs these kinds must not carry them to the other cluster.
        json!({marks::JOINED: self.0, marks::IGNORE: "true"})
    }

    pub fn has_made(&self, object: &Object) -> bool {
        object.label(marks::JOINED) == Some(&self.0)
    }

    /// The ServiceAccount whose token is in a kubeconfig Secret.
    pub fn account_name(&self, secret: &str) -> String {
        format!("syncer-{secret}-{}", self.0)
    }

    /// The protection policy and its binding, which all of this home's policies in a workspace share.
    pub fn protection_name(&self) -> String {
        format!("syncer-protection-{}", self.0)
    }

    /// The name of all the roles and bindings that a policy or set has on one side, or at home.
    pub fn role_name(&self, owner: &str, side: Option<Side>) -> String {
        format!("syncer-{owner}-{}-{}", side.map_or("home", Side::as_str), self.0)
    }
}

/// A policy's further roles in one cluster have its role's name, a colon and a suffix.
pub fn is_called(name: &str, role_name: &str) -> bool {
    name.strip_prefix(role_name).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

/// A cluster that the person reaches with their own rights.
#[derive(Clone)]
pub struct Place {
    pub cluster: Arc<Cluster>,
    /// None for a home cluster that is neither side.
    pub side: Option<Side>,
}

impl Place {
    pub fn name(&self) -> String {
        self.side.map_or(HOME.into(), |side| side.to_string())
    }

    /// The home cluster, which is the side that the policy has no kubeconfig for.
    pub fn home(home: &Home, policy: &SyncPolicy) -> Self {
        let side = Side::BOTH.into_iter().find(|side| policy.spec.kubeconfig(*side).is_none());
        Self { cluster: home.cluster().clone(), side }
    }

    /// The roles and bindings of this name that `join` made, in all namespaces, and last the admission policy that
    /// limits them.
    pub async fn roles(&self, tag: &HomeTag, name: &str) -> Result<Vec<(Resource, Object)>, Failure> {
        self.made(tag, rbac_resources().into_iter().chain(admission_resources()), name).await
    }

    /// The objects of these kinds and this name that `join` made.
    pub async fn made(
        &self,
        tag: &HomeTag,
        resources: impl IntoIterator<Item = Resource>,
        name: &str,
    ) -> Result<Vec<(Resource, Object)>, Failure> {
        let mut found = Vec::new();
        for resource in resources {
            let labels = Some(format!("{}={}", marks::JOINED, tag.0));
            let selection = Selection { labels, ..resource.within("") };
            let listed =
                self.cluster.list(&selection).all().await.map_err(|error| error.not_ready(self.name()))?;
            let made = listed.into_iter().filter(|object| is_called(&object.meta.name, name));
            found.extend(made.map(|object| (resource.clone(), object)));
        }
        Ok(found)
    }

    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Failure> {
        Ok(self.cluster.get(resource, key).await.map_err(|error| error.not_ready(self.name()))?)
    }

    pub async fn delete(&self, resource: &Resource, object: &Object) -> Result<(), Failure> {
        let mut writes = vec![Write::delete_by_uid(&object.meta.uid)];
        // The operator may have lost the right to take it off.
        if object.has_finalizer(marks::BINDING_FINALIZER) {
            let others: Vec<_> =
                object.meta.finalizers.iter().filter(|name| *name != marks::BINDING_FINALIZER).collect();
            writes.push(Write::Patch(json!({"metadata": {"uid": object.meta.uid, "finalizers": others}})));
        }
        for write in writes {
            match self.cluster.write(resource, &object.key(), &write, WriteMode::Real).await {
                Err(error) if error.code() != Some(404) => return Err(error.not_ready(self.name()).into()),
                _ => {}
            }
        }
        Ok(())
    }
}
