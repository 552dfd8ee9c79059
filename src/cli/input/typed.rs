//! From an object in a file to a SyncPolicy, a SyncPolicySet or a SyncFanOut.

use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{constraints, document::InputObject};
use crate::{
    api::{SyncFanOut, SyncPolicy, SyncPolicySet},
    cli::names,
};

/// Many times the size of the largest valid spec.
const MAX_POLICY_VALUES: usize = 100_000;

pub fn is_policy_or_set(document: &InputObject) -> Result<bool, String> {
    Ok(is_ours(document)? && document.kind() != Some(&SyncFanOut::kind(&())))
}

/// A near miss is an error, because skipping it would leave a policy out without a word.
pub fn is_ours(document: &InputObject) -> Result<bool, String> {
    let mistake = |field, message| Err(format!("{}: {message}", document.place(field)));
    let (Some(kind), Some(version)) = (document.kind(), document.api_version()) else {
        return mistake("", "this is not a Kubernetes object: it needs apiVersion and kind".into());
    };
    let (policy, set, fan_out) = (SyncPolicy::kind(&()), SyncPolicySet::kind(&()), SyncFanOut::kind(&()));
    let our_kinds = [&*policy, &*set, &*fan_out];
    let our_version = &*SyncPolicy::api_version(&());
    let is_our_group = version.split('/').next() == Some(&SyncPolicy::group(&()));
    if !our_kinds.contains(&kind) {
        if is_our_group && kind != "SyncReport" && !kind.ends_with("List") {
            let guess = names::closest(kind, our_kinds).map_or_else(|| our_kinds.join(" or "), String::from);
            return mistake("kind", format!("{version} has no kind {kind:?}; did you mean {guess}?"));
        }
        return Ok(false);
    }
    if version == our_version {
        return Ok(true);
    }
    // Other projects have a SyncPolicy too.
    if is_our_group || names::closest(version, [our_version]).is_some() || !version.contains('/') {
        return mistake("apiVersion", format!("{kind} is not in {version:?}; did you mean {our_version}?"));
    }
    Ok(false)
}

/// The object as a `T`, whose CRD has this `schema`. Each error has its file, line and field.
pub fn read<T: DeserializeOwned>(document: &InputObject, schema: &Value) -> Result<T, String> {
    if count_values(&document.value) > MAX_POLICY_VALUES {
        return Err(format!("{}: this SyncPolicy has over {MAX_POLICY_VALUES} values", document.place("")));
    }
    let mut value = document.value.clone();
    // An exported object has a status, which describes another time, and `managedFields`, which can be large.
    for unused in ["/status", "/metadata/managedFields"] {
        value.pointer_mut(unused).map(Value::take);
    }
    let describe =
        |(field, fault): (String, String)| format!("{}: {field:.200} {fault:.300}", document.place(&field));
    let faults = constraints::check(&mut value, schema);
    if !faults.is_empty() {
        return Err(faults.into_iter().map(describe).collect::<Vec<_>>().join("\n"));
    }
    serde_path_to_error::deserialize(value)
        .map_err(|error| describe((error.path().to_string(), format!("is wrong: {}", error.inner()))))
}

fn count_values(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(count_values).sum::<usize>(),
        Value::Object(fields) => 1 + fields.len() + fields.values().map(count_values).sum::<usize>(),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => 1,
    }
}
