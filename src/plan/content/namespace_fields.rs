//! `namespaceFields`: strings that hold a namespace, which the two clusters call by different names.

use serde_json::Value;

use crate::{
    object::{
        Side,
        pointer::{self, Pointer},
    },
    plan::{builtin::rbac, spec::rules::KindRules},
};

/// Spells the namespaces in `content`, which comes from the other cluster, as the side `to` does.
pub fn translate(rules: &KindRules, content: &mut Value, to: Side) {
    let scope = rules.scope();
    let translated = |name: &str| match to {
        Side::ControlPlane => scope.name_on(Side::ControlPlane, name),
        Side::Workspace => scope.namespace_of(Side::ControlPlane, name).unwrap_or(name).into(),
    };
    let is_binding = rbac::is_binding(&rules.kind);
    if is_binding {
        rbac::translate_subjects(content, translated);
    }
    for Pointer(path) in &rules.namespace_fields {
        // A policy may list a binding's subjects too, and they must not be translated twice.
        if is_binding && path.first().is_some_and(|first| first.matches_key("subjects")) {
            continue;
        }
        pointer::edit(content, path, &|value| {
            Some(value.as_str().map(translated).map_or(value, Value::from))
        });
    }
}
