//! A collection of rights, and the roles and bindings that grant it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::api::marks;

pub const RBAC: &str = "rbac.authorization.k8s.io";
/// Stands in for a namespace where a right is cluster-wide.
pub const EVERYWHERE: &str = "";

/// Stands in for each of the namespaces in which the operator keeps its own binding.
pub const WHERE_KEPT: &str = "*";

/// The name of that binding, and of the ClusterRole that it refers to.
pub fn kept_binding_name(role_name: &str) -> String {
    format!("{role_name}:namespaces")
}

/// What a rule is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuleTarget {
    group: String,
    resource: String,
    /// Set if the right is to only one object.
    name: Option<String>,
}

impl RuleTarget {
    pub fn new(group: &str, resource: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), name: None }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    fn includes(&self, other: &Self) -> bool {
        self.group == other.group
            && (self.resource == "*" || self.resource == other.resource)
            && (self.name.is_none() || self.name == other.name)
    }
}

#[derive(Default)]
pub struct Grants {
    /// By namespace and target.
    verbs: BTreeMap<String, BTreeMap<RuleTarget, BTreeSet<&'static str>>>,
    /// kcp refuses every request of a user who lacks its ClusterRole for that.
    pub(super) kcp_access: bool,
    /// The namespaces that `WHERE_KEPT` stands for.
    pub(super) kept_namespaces: Vec<String>,
}

impl Grants {
    pub(super) fn allow(&mut self, namespace: &str, target: RuleTarget, verbs: &[&'static str]) {
        self.verbs.entry(namespace.into()).or_default().entry(target).or_default().extend(verbs);
    }

    /// Whether a wider rule allows the verb already.
    fn is_redundant(&self, namespace: &str, target: &RuleTarget, verb: &str) -> bool {
        [namespace, EVERYWHERE].into_iter().any(|place| {
            self.verbs.get(place).into_iter().flatten().any(|(other, verbs)| {
                (place, other) != (namespace, target) && other.includes(target) && verbs.contains(verb)
            })
        })
    }

    /// The rules for one namespace, less what a wider rule allows.
    fn rules(&self, namespace: &str) -> Vec<PolicyRule> {
        let mut rules = Vec::new();
        for (target, verbs) in &self.verbs[namespace] {
            let needed = verbs.iter().filter(|verb| !self.is_redundant(namespace, target, verb));
            let verbs: Vec<_> = needed.map(ToString::to_string).collect();
            if !verbs.is_empty() {
                rules.push(PolicyRule {
                    api_groups: Some(vec![target.group.clone()]),
                    resources: Some(vec![target.resource.clone()]),
                    resource_names: target.name.clone().map(|name| vec![name]),
                    verbs,
                    ..PolicyRule::default()
                });
            }
        }
        rules
    }

    /// The binding that the operator keeps, without a namespace, and the namespaces in which it may.
    pub fn kept_binding(&self, role_name: &str, subjects: &[Subject]) -> Option<(RoleBinding, &[String])> {
        if !self.verbs.contains_key(WHERE_KEPT) {
            return None;
        }
        let name = kept_binding_name(role_name);
        let binding = RoleBinding {
            metadata: metadata(EVERYWHERE, &name),
            role_ref: role_ref("ClusterRole", &name),
            subjects: Some(subjects.to_vec()),
        };
        Some((binding, &self.kept_namespaces))
    }

    /// A role and its binding for the cluster, and for each namespace that needs more.
    pub fn objects(&self, name: &str, subjects: &[Subject]) -> Vec<Value> {
        let mut objects = Vec::new();
        if let Some((mut binding, namespaces)) = self.kept_binding(name, subjects) {
            let (metadata, rules) = (binding.metadata.clone(), Some(self.rules(WHERE_KEPT)));
            objects.push(json!(ClusterRole { metadata, rules, aggregation_rule: None }));
            for namespace in namespaces {
                binding.metadata.namespace = Some(namespace.clone());
                objects.push(json!(binding));
            }
        }
        for namespace in self.verbs.keys().filter(|namespace| *namespace != WHERE_KEPT) {
            let rules = self.rules(namespace);
            if rules.is_empty() {
                continue;
            }
            let (metadata, rules, subjects) =
                (metadata(namespace, name), Some(rules), Some(subjects.to_vec()));
            if namespace == EVERYWHERE {
                let role_ref = role_ref("ClusterRole", name);
                objects.push(json!(ClusterRole {
                    metadata: metadata.clone(),
                    rules,
                    aggregation_rule: None
                }));
                objects.push(json!(ClusterRoleBinding { metadata, role_ref, subjects }));
            } else {
                objects.push(json!(Role { metadata: metadata.clone(), rules }));
                objects.push(json!(RoleBinding { metadata, role_ref: role_ref("Role", name), subjects }));
            }
        }
        if self.kcp_access {
            objects.push(json!(ClusterRoleBinding {
                metadata: metadata(EVERYWHERE, &format!("{name}:kcp")),
                role_ref: role_ref("ClusterRole", "system:kcp:workspace:access"),
                subjects: Some(subjects.to_vec()),
            }));
        }
        objects
    }
}

fn metadata(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        namespace: (namespace != EVERYWHERE).then(|| namespace.into()),
        // A policy that syncs roles would otherwise copy one side's rights to the other.
        labels: Some([(marks::IGNORE.into(), "true".into())].into()),
        ..ObjectMeta::default()
    }
}

fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef { api_group: RBAC.into(), kind: kind.into(), name: name.into() }
}
