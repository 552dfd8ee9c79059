//! Who holds an object, by its `policy` label and `resource-id` annotation.

use std::borrow::Cow;

use super::scope::Scope;
pub use crate::api::marks::ResourceId;
use crate::{
    api::{
        ClusterIds, FORMER_PREFIX, Problem, ProblemReason, SecretRef,
        marks::{self, Marks},
    },
    object::{Key, Object, PerSide, Side},
};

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
    /// The identity for a kind with `prefixNames`, or for one without.
    pub fn with_prefixed_names(&self, prefixes_names: bool) -> Self {
        Self { scope: self.scope.with_prefixed_names(prefixes_names), ..self.clone() }
    }

    /// The identity under which `object` was marked, for those who do not have its kind's rules.
    pub fn for_object(&self, object: &Object) -> Cow<'_, Self> {
        let is_prefixed =
            object.annotation(marks::NAME_PREFIX) == Some(self.scope.prefix(Side::ControlPlane));
        if is_prefixed == self.name_prefix().is_some() {
            return Cow::Borrowed(self);
        }
        Cow::Owned(self.with_prefixed_names(is_prefixed))
    }

    /// The value of the annotation `name-prefix`.
    pub fn name_prefix(&self) -> Option<&str> {
        Some(self.scope.name_prefix(Side::ControlPlane)).filter(|prefix| !prefix.is_empty())
    }

    /// The cluster and key of the counterpart of the pair's object on `side`.
    fn counterpart(&self, side: Side, pair_key: &Key) -> (&str, Key) {
        match side {
            Side::ControlPlane => (&self.clusters.workspace, pair_key.clone()),
            Side::Workspace => {
                (&self.clusters.control_plane, self.scope.key_on(Side::ControlPlane, pair_key))
            }
        }
    }

    /// The `resource-id` for the pair's object on `side`.
    pub fn resource_id(&self, side: Side, pair_key: &Key) -> String {
        let (cluster, key) = self.counterpart(side, pair_key);
        format!("{cluster}/{}/{}", key.namespace(), key.name())
    }

    /// The problem, if `object` is paired with another cluster, namespace or prefix.
    pub fn foreign_id(&self, side: Side, pair_key: &Key, object: &Object) -> Option<Problem> {
        let id = ResourceId::of(object).filter(|id| id.belongs_to(side, object))?;
        if side == Side::ControlPlane && self.is_exported(pair_key, object) {
            return None;
        }
        let ResourceId { cluster, namespace, name } = id;
        let (our_cluster, ours) = self.counterpart(side, pair_key);
        let is_ours = cluster == our_cluster && namespace == ours.namespace() && name == ours.name();
        if is_ours || self.takes_over(side, pair_key, id) {
            return None;
        }
        let other_prefix = id.prefix_for(pair_key).filter(|_| side == Side::Workspace);
        let remedy = if let (true, Some(prefix)) = (cluster == our_cluster, other_prefix) {
            format!(
                "if the policy with that prefix is gone, add {FORMER_PREFIX}{prefix} to spec.takeOverFrom"
            )
        } else if cluster == our_cluster {
            format!("if it was copied from there, remove its {} annotation", marks::RESOURCE_ID)
        } else {
            format!("if that cluster was rebuilt or restored, add {cluster} to spec.takeOverFrom")
        };
        let other = Key::new(namespace, name);
        let message =
            format!("the object in the {side} is paired with {other} in cluster {cluster}; {remedy}");
        Some(Problem::new(ProblemReason::ClaimedElsewhere, message))
    }

    /// Whether `takeOverFrom` lifts the claim `id` of the pair's object on `side`.
    pub fn takes_over(&self, side: Side, pair_key: &Key, id: ResourceId<'_>) -> bool {
        let may_be_renamed = side == Side::Workspace && id.cluster == self.clusters.control_plane;
        self.take_over_from.iter().any(|entry| match entry.strip_prefix(FORMER_PREFIX) {
            Some(former) => may_be_renamed && id.prefix_for(pair_key) == Some(former),
            None => entry == id.cluster,
        })
    }

    /// Whether the control-plane object has the marks of a source with another name or namespace.
    pub fn is_exported(&self, pair_key: &Key, object: &Object) -> bool {
        let marks = Marks::of(object);
        if let Some(sent) = marks.sent_as {
            return !sent.has_place_of(object);
        }
        // A source that has not been written since before `sent-as` existed shows only its counterpart.
        let is_from_this_policy = marks.has_finalizer && marks.policy == Some(&self.policy);
        marks.resource_id.is_some_and(|id| {
            is_from_this_policy
                && id.cluster == self.clusters.workspace
                && (id.namespace, id.name) != (pair_key.namespace(), pair_key.name())
        })
    }

    /// Whether the control-plane object is ours to release. Agents in two workspaces may share a
    /// policy name, so the label is not enough.
    pub fn owns(&self, pair_key: &Key, object: &Object) -> bool {
        object.label(marks::POLICY) == Some(&self.policy)
            && self.foreign_id(Side::ControlPlane, pair_key, object).is_none()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::SyncPolicy;

    #[test]
    fn a_former_prefix_lifts_only_the_claims_that_the_same_pair_made_under_it() {
        let namespaces = json!({"include": ["*"], "controlPlanePrefix": "north-"});
        let spec = json!({"kinds": [], "namespaces": namespaces, "takeOverFrom": ["prefix:east-"]});
        let policy = SyncPolicy::new("p", serde_json::from_value(spec).unwrap());
        let clusters = ClusterIds { control_plane: "cp".into(), workspace: "ws".into() };
        let identity = PolicyIdentity::new(&policy, clusters, "syncer-system").unwrap();
        let cases = [
            (Side::Workspace, "a", "cp/east-a/db", true),
            (Side::Workspace, "", "cp//east-db", true),
            (Side::Workspace, "a", "cp/west-a/db", false),
            (Side::Workspace, "a", "cp/east-b/db", false),
            (Side::Workspace, "a", "cp/east-2-a/db", false),
            (Side::Workspace, "a", "cp/east-a/other", false),
            (Side::Workspace, "a", "another/east-a/db", false),
            (Side::ControlPlane, "a", "cp/east-a/db", false),
        ];
        for (side, namespace, id, is_lifted) in cases {
            let mut object = Object::default();
            object.meta.annotations.insert(marks::RESOURCE_ID.into(), id.into());
            let lifted =
                identity.takes_over(side, &Key::new(namespace, "db"), ResourceId::of(&object).unwrap());
            assert_eq!(lifted, is_lifted, "{id} in the {side}");
        }
    }
}
