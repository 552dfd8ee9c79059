//! The admission policies that `join` installs.

use serde_json::Value;

use crate::cli::{Failure, joined::HomeTag};

/// The chart's protection policy and its binding, under a name of this home's own. So neither an uninstalled
/// chart nor another hub's `leave` takes it away.
pub fn protection(tag: &HomeTag) -> Result<Vec<Value>, Failure> {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../../../config/protect/policy.yaml"))?;
    for object in &mut objects {
        for field in ["/metadata/name", "/spec/policyName"] {
            if let Some(name) = object.pointer_mut(field) {
                *name = tag.protection_name().into();
            }
        }
    }
    Ok(objects)
}
