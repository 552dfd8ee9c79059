//! Roles and their bindings.

use serde_json::Value;

use super::{Allocated, Crosses::If, RBAC};
use crate::{api::KindRef, object::Object};

/// For a ClusterRole.
pub(super) const ALLOCATED: &[Allocated] = &[("/rules", If(lists_own_rules))];

fn lists_own_rules(role: &Object) -> bool {
    !role.body.contains_key("aggregationRule")
}

pub fn is_binding(kind: &KindRef) -> bool {
    matches!(kind.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
}

/// Gives each namespace that a binding's subjects name the name that `translate` has for it.
pub fn translate_subjects(binding: &mut Value, translate: impl Fn(&str) -> String) {
    let Some(Value::Array(subjects)) = binding.get_mut("subjects") else { return };
    for subject in subjects {
        if let Some(Value::String(namespace)) = subject.get_mut("namespace") {
            *namespace = translate(namespace);
        }
        // A ServiceAccount can also be named as a user, and all those of a namespace as a group.
        let prefix = match subject["kind"].as_str() {
            Some("User") => "system:serviceaccount:",
            Some("Group") => "system:serviceaccounts:",
            _ => continue,
        };
        if let Some(Value::String(name)) = subject.get_mut("name")
            && let Some(rest) = name.strip_prefix(prefix)
        {
            let (namespace, account) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
            *name = format!("{prefix}{}{account}", translate(namespace));
        }
    }
}
