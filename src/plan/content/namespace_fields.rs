//! `namespaceFields`: strings that hold a namespace, which the two clusters call by different names.

use serde_json::Value;

use crate::{
    object::{
        Side,
        pointer::{self, Pointer},
    },
    plan::spec::rules::KindRules,
};

/// Spells the namespaces in `content`, which comes from the other cluster, as the side `to` does.
pub fn translate(rules: &KindRules, content: &mut Value, to: Side) {
    let scope = rules.scope();
    let translated = |value: Value| {
        let Value::String(name) = &value else { return Some(value) };
        Some(match to {
            Side::ControlPlane => scope.name_on(Side::ControlPlane, name).into(),
            Side::Workspace => scope.namespace_of(Side::ControlPlane, name).unwrap_or(name).into(),
        })
    };
    for Pointer(path) in &rules.namespace_fields {
        pointer::edit(content, path, &translated);
    }
}
