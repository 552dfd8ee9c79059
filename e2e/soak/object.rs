//! Reading objects as JSON, and the marks that the soak puts on them.

use jiff::Timestamp;

use crate::harness::Kind;
use crate::harness::prelude::*;

/// Every Secret value starts with this. Its length divides by three, so its base64 form is a prefix too.
pub const SECRET_PREFIX: &str = "not-for-logs";
/// The annotation of an object that has its `full` label from its parent. The operator does not know it,
/// and the checks use it to tell what nobody asked to adopt.
pub const CHILD: &str = "test.example.com/child";
/// The label that takes a source out of a policy with a selector.
pub const SCRATCH: &str = "test.example.com/scratch";
/// The label of a policy that a set made.
pub const SET: &str = "sync.entigo.com/set";
/// What a mirror has in a hidden value's place.
pub const PLACEHOLDER: &str = "(redacted)";

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

pub fn namespace(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or_default()
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn finalizers(object: &Value) -> &[Value] {
    items(&object["metadata"]["finalizers"])
}

/// Whether it has the operator's finalizer.
pub fn has_finalizer(object: &Value) -> bool {
    finalizers(object).iter().any(|name| name == FINALIZER)
}

pub fn creation_timestamp(object: &Value) -> Option<Timestamp> {
    object["metadata"]["creationTimestamp"].as_str()?.parse().ok()
}

pub fn deletion_timestamp(object: &Value) -> Option<Timestamp> {
    object["metadata"]["deletionTimestamp"].as_str()?.parse().ok()
}

pub fn is_deleting(object: &Value) -> bool {
    deletion_timestamp(object).is_some()
}

/// Whether a workspace object is full, and so may be written to.
pub fn is_full(object: &Value) -> bool {
    label(object, MANAGEMENT_POLICY) == Some("full") && annotation(object, CHILD).is_none()
}

pub fn is_mirror(object: &Value) -> bool {
    annotation(object, MIRRORED_UID).is_some() || label(object, MANAGEMENT_POLICY) == Some("observed")
}

/// A source that was handed back provisions only once somebody has labelled it `full` since.
pub fn may_provision(source: &Value) -> bool {
    match (label(source, MANAGEMENT_POLICY), annotation(source, HANDED_BACK)) {
        (None | Some("full"), None) => true,
        (Some("full"), Some(label_then)) => label_then != "full",
        _ => false,
    }
}

pub fn content(object: &Value) -> [&Value; 2] {
    [&object["spec"], &object["data"]]
}

/// The reason of a policy's Ready condition.
pub fn ready_reason(policy: &Value) -> Option<&str> {
    let conditions = items(&policy["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == "Ready")?["reason"].as_str()
}

/// The token that would resume a policy, while a restore has paused it.
pub fn pause_token(policy: &Value) -> Option<&str> {
    let token = policy["status"]["restored"]["token"].as_str();
    token.filter(|token| annotation(policy, RESUME) != Some(token))
}

/// The entry of a policy's spec that has `kind` synced. That of a related ConfigMap is its parent's.
pub fn syncing_entry(spec: &Value, kind: Kind) -> Option<&Value> {
    let kind = if kind.kind == CONFIG_MAP.kind { WIDGET } else { kind };
    items(&spec["kinds"]).iter().find(|entry| entry["kind"] == kind.kind)
}

/// The `holdDeletions` that is in force for `kind` under a policy's spec.
pub fn hold_setting(spec: &Value, kind: Kind) -> &str {
    let entry = items(&spec["kinds"]).iter().find(|entry| entry["kind"] == kind.kind);
    let default = if is_custom(kind) { "inBulk" } else { "onNamespaceDeletion" };
    entry.and_then(|entry| entry["holdDeletions"].as_str()).unwrap_or(default)
}

pub fn is_custom(kind: Kind) -> bool {
    kind.api_version == WIDGET.api_version
}
