//! The public labels and annotations, spelt out again so that a change to one fails a test, and JSON
//! fragments that serve both as content and as patterns.

use serde_json::{Value, json};

use super::merged;

pub const MANAGEMENT_POLICY: &str = "entigo.com/management-policy";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const IGNORE: &str = "sync.entigo.com/ignore";
pub const STATE: &str = "sync.entigo.com/state";
pub const POLICY: &str = "sync.entigo.com/policy";
pub const OWNER_NAME: &str = "sync.entigo.com/owner-name";
pub const OWNER_GROUP_KIND: &str = "sync.entigo.com/owner-group-kind";
pub const OWNER_UID: &str = "sync.entigo.com/owner-uid";
pub const RECONCILE_POLICY: &str = "sync.entigo.com/reconcile-policy";
pub const CREDENTIAL_FROM: &str = "sync.entigo.com/credential-from";
pub const APPROVE_DELETIONS: &str = "sync.entigo.com/approve-deletions";
pub const ALLOW_DELETION: &str = "sync.entigo.com/allow-deletion";
pub const DELETION_HELD: &str = "sync.entigo.com/deletion-held";
pub const HANDED_BACK: &str = "sync.entigo.com/handed-back";
pub const RESUME: &str = "sync.entigo.com/resume";
pub const SENT_AS: &str = "sync.entigo.com/sent-as";
pub const MADE_FROM: &str = "sync.entigo.com/made-from";
pub const RESOURCE_ID: &str = "sync.entigo.com/resource-id";
pub const MIRRORED_UID: &str = "sync.entigo.com/mirrored-uid";
pub const DISPLACED: &str = "sync.entigo.com/displaced";
pub const INHERITED: &str = "sync.entigo.com/inherited";
pub const ORPHANED_AT: &str = "sync.entigo.com/orphaned-at";
pub const PROBLEM: &str = "sync.entigo.com/problem";
pub const PROBLEM_REASON: &str = "sync.entigo.com/problem-reason";
pub const PROTECTED: &str = "sync.entigo.com/protected";
pub const REDACTED: &str = "sync.entigo.com/redacted";
pub const RELATED_TO: &str = "sync.entigo.com/related-to";
pub const WORKSPACE: &str = "sync.entigo.com/workspace";
pub const FINALIZER: &str = "sync.entigo.com/workspace-object";

/// The simplest content of a test object.
pub fn size(size: u32) -> Value {
    json!({"spec": {"size": size}})
}

pub fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// `fields` with a management-policy label.
pub fn labelled(policy: &str, fields: Value) -> Value {
    merged(fields, labels(json!({MANAGEMENT_POLICY: policy})))
}

/// `fields` with an annotation.
pub fn annotated(key: &str, value: &str, fields: Value) -> Value {
    merged(fields, annotations(json!({key: value})))
}

pub fn state(state: &str) -> Value {
    labels(json!({STATE: state}))
}

/// `fields` with a controller owner reference to `owner`.
pub fn owned_by(owner: &Value, fields: Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    merged(fields, json!({"metadata": {"ownerReferences": [reference]}}))
}

/// The pattern of this very object, whatever has been written to it since.
pub fn same_uid(object: &Value) -> Value {
    json!({"metadata": {"uid": object["metadata"]["uid"]}})
}

/// The pattern of a control-plane object that no policy holds.
pub fn released() -> Value {
    json!({"metadata": {
        "finalizers": [],
        "labels": {STATE: null, POLICY: null, PROBLEM_REASON: null},
        "annotations": {PROBLEM: null, ORPHANED_AT: null},
    }})
}
