//! Who holds an object, by its `policy` label and `resource-id` annotation.

use super::scope::Scope;
use crate::{
    api::{ClusterIds, Problem, ProblemReason, SecretRef, marks},
    object::{Key, Object, PerSide, Side},
};

/// The `resource-id` annotation, which names an object's counterpart.
pub struct ResourceId<'a> {
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> ResourceId<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        let (cluster, rest) = object.annotation(marks::RESOURCE_ID)?.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        Some(Self { cluster, namespace, name })
    }
}

/// A policy, as the marks on objects name it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyIdentity {
    pub policy: String,
    pub clusters: ClusterIds,
    /// The Secret that leads to each side, unless that is the home cluster.
    pub kubeconfigs: PerSide<Option<SecretRef>>,
    pub take_over_from: Vec<String>,
    pub scope: Scope,
}

impl PolicyIdentity {
    /// The cluster and namespace of the counterpart of the pair's object on `side`.
    fn counterpart(&self, side: Side, pair_key: &Key) -> (&str, String) {
        match side {
            Side::ControlPlane => (&self.clusters.workspace, pair_key.namespace().into()),
            Side::Workspace => {
                (&self.clusters.control_plane, self.scope.name_on(Side::ControlPlane, pair_key.namespace()))
            }
        }
    }

    /// The `resource-id` for the pair's object on `side`.
    pub fn resource_id(&self, side: Side, pair_key: &Key) -> String {
        let (cluster, namespace) = self.counterpart(side, pair_key);
        format!("{cluster}/{namespace}/{}", pair_key.name())
    }

    /// The problem, if `object` is paired with another cluster or namespace. An id with another name
    /// was inherited or pasted from another object, and claims nothing.
    pub fn foreign_id(&self, side: Side, pair_key: &Key, object: &Object) -> Option<Problem> {
        let ResourceId { cluster, namespace, name } = ResourceId::of(object)?;
        let (our_cluster, our_namespace) = self.counterpart(side, pair_key);
        let is_ours = cluster == our_cluster && namespace == our_namespace;
        let is_taken_over = self.take_over_from.iter().any(|id| id == cluster);
        if name != pair_key.name() || is_ours || is_taken_over {
            return None;
        }
        let remedy = if cluster == our_cluster {
            format!("if it was copied from there, remove its {} annotation", marks::RESOURCE_ID)
        } else {
            format!("if that cluster was rebuilt or restored, add {cluster} to spec.takeOverFrom")
        };
        let other = Key::new(namespace, name);
        let message =
            format!("the object in the {side} is paired with {other} in cluster {cluster}; {remedy}");
        Some(Problem::new(ProblemReason::ClaimedElsewhere, message))
    }

    /// Whether the control-plane object is ours to release. Agents in two workspaces may share a
    /// policy name, so the label is not enough.
    pub fn holds(&self, pair_key: &Key, object: &Object) -> bool {
        object.label(marks::POLICY) == Some(&self.policy)
            && self.foreign_id(Side::ControlPlane, pair_key, object).is_none()
    }
}
