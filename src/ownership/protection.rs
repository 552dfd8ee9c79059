//! Whether a workspace has the admission policy that refuses to delete protected copies.

use serde_json::Value;

use crate::{api::marks, object::Object};

pub const MISSING: &str = "the workspace lacks the protection policy, so anybody there can delete a protected copy; \
                           run syncer join, or apply config/protect there";

/// The chart, kustomize and `join` each give the policy another name, so it is known by what it selects.
pub fn is_enforced(policies: &[Object], bindings: &[Object]) -> bool {
    let spec = |object: &'_ Object| object.body.get("spec").cloned().unwrap_or(Value::Null);
    let selects_copies = |policy: &&Object| {
        spec(policy)["matchConstraints"]["objectSelector"]["matchLabels"][marks::PROTECTED] == "true"
    };
    policies.iter().filter(selects_copies).any(|policy| {
        bindings.iter().map(spec).any(|binding| {
            let mut actions = binding["validationActions"].as_array().into_iter().flatten();
            binding["policyName"] == policy.meta.name && actions.any(|action| action == "Deny")
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_takes_the_policy_and_a_binding_that_denies() {
        let shipped: Vec<Value> =
            serde_saphyr::from_multiple(include_str!("../../config/protect/policy.yaml")).unwrap();
        let changed = |index: usize, spec: Value| {
            let mut manifest = shipped[index].clone();
            json_patch::merge(&mut manifest["spec"], &spec);
            [Object::parse(manifest.to_string().as_bytes()).unwrap()]
        };
        let (policy, binding) = (changed(0, json!({})), changed(1, json!({})));
        assert!(is_enforced(&policy, &binding));
        assert!(!is_enforced(&policy, &[]));
        assert!(!is_enforced(&[], &binding));
        assert!(!is_enforced(&policy, &changed(1, json!({"validationActions": ["Warn"]}))));
        assert!(!is_enforced(&policy, &changed(1, json!({"policyName": "another"}))));
        assert!(!is_enforced(&changed(0, json!({"matchConstraints": null})), &binding));
    }
}
