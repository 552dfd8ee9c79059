//! Who holds an object, by its `policy` label and `resource-id` annotation.

use super::scope::Scope;
use crate::{
    api::{ClusterIds, Problem, ProblemReason, marks},
    object::{Key, Object, Side},
};

/// A policy, as the marks on objects name it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyIdentity {
    pub policy: String,
    pub clusters: ClusterIds,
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
        let (cluster, rest) = object.annotation(marks::RESOURCE_ID)?.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        let ours = self.counterpart(side, pair_key);
        let taken_over = self.take_over_from.iter().any(|id| id == cluster);
        (name == pair_key.name() && (cluster, namespace) != (ours.0, &ours.1) && !taken_over).then(|| {
            let remedy = match cluster == ours.0 {
                true => format!("if it was copied from there, remove its {} annotation", marks::RESOURCE_ID),
                false => {
                    format!("if that cluster was rebuilt or restored, add {cluster} to spec.takeOverFrom")
                }
            };
            let other = Key::new(namespace, name);
            let message =
                format!("the object in the {side} is paired with {other} in cluster {cluster}; {remedy}");
            Problem::new(ProblemReason::ClaimedElsewhere, message)
        })
    }

    /// The problem, if another policy or workspace holds the control-plane object.
    pub fn rival(
        &self,
        pair_key: &Key,
        object: &Object,
        policy_exists: &dyn Fn(&str) -> bool,
    ) -> Option<Problem> {
        let other = object.label(marks::POLICY).filter(|name| *name != self.policy && policy_exists(name));
        let held = other.map(|name| {
            let message =
                format!("SyncPolicy {name} holds the control-plane object; narrow one of the two policies");
            Problem::new(ProblemReason::ClaimedElsewhere, message)
        });
        held.or_else(|| self.foreign_id(Side::ControlPlane, pair_key, object))
    }

    /// Whether the control-plane object is ours to release. Agents in two workspaces may share a
    /// policy name, so the label is not enough.
    pub fn holds(&self, pair_key: &Key, object: &Object) -> bool {
        object.label(marks::POLICY) == Some(&self.policy)
            && self.foreign_id(Side::ControlPlane, pair_key, object).is_none()
    }
}
