//! Builds writes. This is the one place that makes them conditional.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::{builtin, content::LiveCopy};
use crate::{
    api::{KindRef, Mode, marks},
    object::{
        Key, Meta, Object, Propagation, Write,
        fields::{self, FieldSet},
    },
};

fn typed(kind: &KindRef, mut body: Value) -> Value {
    body["apiVersion"] = kind.api_version.as_str().into();
    body["kind"] = kind.kind.as_str().into();
    body
}

fn named(kind: &KindRef, key: &Key, mut content: Value) -> Value {
    content["metadata"]["name"] = key.name().into();
    if !key.namespace().is_empty() {
        content["metadata"]["namespace"] = key.namespace().into();
    }
    typed(kind, content)
}

fn conditional(target: &Object, mut body: Value) -> Value {
    body["metadata"]["uid"] = target.meta.uid.as_str().into();
    body["metadata"]["resourceVersion"] = target.meta.resource_version.as_str().into();
    body
}

/// The object as a manifest, without what only the server writes.
pub fn whole(kind: &KindRef, object: Object) -> Value {
    let mut body = object.body;
    body.insert("metadata".into(), json!(object.meta));
    body.extend(object.status.map(|status| ("status".into(), status)));
    typed(kind, body.into())
}

pub fn create(kind: &KindRef, object: Object) -> Write {
    Write::Create(whole(kind, object))
}

/// `object` is an edited clone of the live one, so it has its UID and resourceVersion.
pub fn replace(kind: &KindRef, object: Object) -> Write {
    Write::Replace(whole(kind, object))
}

pub fn replace_status(kind: &KindRef, object: Object) -> Write {
    Write::ReplaceStatus(whole(kind, object))
}

/// Not a replace: for some seconds after a CRD gains a field, the cache shows objects without it.
pub fn patch_status(target: &Object, status: Option<Value>) -> Write {
    Write::PatchStatus(conditional(target, json!({"status": status})))
}

/// An apply creates a missing object whatever its resourceVersion, and answers 409 when an existing
/// one has another. No object has the version 1, so this can only create.
pub fn apply_new(kind: &KindRef, key: &Key, content: Value) -> Write {
    let mut body = named(kind, key, content);
    body["metadata"]["resourceVersion"] = "1".into();
    Write::ApplyNew(body)
}

/// The UID is what keeps an apply from creating.
pub fn apply(kind: &KindRef, target: &Object, content: Value) -> Write {
    Write::Apply(conditional(target, named(kind, &target.key(), content)))
}

/// The patch that gives a full copy `content`, and gives each entry of its `managedFields` the fields in
/// `owners`. `ours` is for an entry of our own, if it has none.
///
/// In place of the resourceVersion, it tests that the object is still our full copy and that what it
/// changes is as we saw it. So a write to anything else, such as the status, does not make it fail.
pub fn patch_copy(
    kind: &KindRef,
    copy: &LiveCopy<'_>,
    content: &Value,
    ours: &FieldSet,
    owners: &[FieldSet],
) -> Write {
    let object = copy.object;
    let mut patch = tests_of_full_copy(object);
    let mut live = copy.content.clone();
    if let Some(metadata) = live["metadata"].as_object_mut()
        && object.meta.annotations.is_empty()
    {
        metadata.remove("annotations");
    }
    push_changes(&mut patch, "", Some(&live), Some(content));

    let entries = &object.meta.managed_fields;
    for (index, (entry, set)) in entries.iter().zip(owners).enumerate() {
        let (path, old) = (format!("/metadata/managedFields/{index}"), FieldSet::of(entry));
        let is_outdated = fields::is_ours_at_another_version(entry, &kind.api_version);
        if old != *set || is_outdated {
            // The server sorts the entries by time, so this one may have moved.
            patch.push(test(&format!("{path}/manager"), entry.manager.as_str()));
            if is_outdated {
                patch.push(
                    json!({"op": "replace", "path": format!("{path}/apiVersion"), "value": kind.api_version}),
                );
            }
            push_replacement(&mut patch, &format!("{path}/fieldsV1"), Some(&json!(old)), Some(&json!(set)));
        }
    }
    if !entries.iter().any(fields::is_ours) {
        let entry = json!({
            "manager": marks::FIELD_MANAGER, "operation": "Apply", "apiVersion": kind.api_version,
            "fieldsType": "FieldsV1", "fieldsV1": ours,
        });
        if entries.is_empty() {
            push_replacement(&mut patch, "/metadata/managedFields", None, Some(&json!([entry])));
        } else {
            patch.push(json!({"op": "add", "path": "/metadata/managedFields/-", "value": entry}));
        }
    }
    Write::JsonPatch(patch.into())
}

/// Takes a label off a full copy, whatever is written to its status meanwhile.
pub fn remove_label(copy: &Object, key: &str) -> Write {
    let mut patch = tests_of_full_copy(copy);
    patch.push(json!({"op": "remove", "path": child_path("/metadata/labels", key)}));
    Write::JsonPatch(patch.into())
}

/// Relabels a full copy `observed` and takes our claim off, whatever is written to its status meanwhile.
pub fn detach_busy_copy(copy: &Object) -> Write {
    let mut patch = tests_of_full_copy(copy);
    let label = child_path("/metadata/labels", marks::MANAGEMENT_POLICY);
    patch.push(json!({"op": "replace", "path": label, "value": Mode::Observed.as_str()}));
    if copy.label(marks::PROTECTED).is_some() {
        patch.push(json!({"op": "remove", "path": child_path("/metadata/labels", marks::PROTECTED)}));
    }
    for key in [marks::RESOURCE_ID, marks::NAME_PREFIX, marks::MADE_FROM] {
        if copy.annotation(key).is_some() {
            patch.push(json!({"op": "remove", "path": child_path("/metadata/annotations", key)}));
        }
    }
    Write::JsonPatch(patch.into())
}

fn tests_of_full_copy(copy: &Object) -> Vec<Value> {
    let mut tests = vec![
        test("/metadata/uid", copy.meta.uid.as_str()),
        test(&child_path("/metadata/labels", marks::MANAGEMENT_POLICY), Mode::Full.as_str()),
    ];
    if let Some(id) = copy.annotation(marks::RESOURCE_ID) {
        tests.push(test(&child_path("/metadata/annotations", marks::RESOURCE_ID), id));
    }
    tests
}

fn test(path: &str, value: impl Into<Value>) -> Value {
    json!({"op": "test", "path": path, "value": value.into()})
}

fn child_path(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Adds the operations that turn `old` into `new`. A list is replaced whole, since its indexes may shift.
fn push_changes(patch: &mut Vec<Value>, path: &str, old: Option<&Value>, new: Option<&Value>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                push_changes(patch, &child_path(path, key), old.get(key), new.get(key));
            }
        }
        _ => push_replacement(patch, path, old, new),
    }
}

fn push_replacement(patch: &mut Vec<Value>, path: &str, old: Option<&Value>, new: Option<&Value>) {
    // To the API server, a missing field equals null.
    patch.push(test(path, old.cloned().unwrap_or_default()));
    patch.push(match new {
        Some(value) => json!({"op": "add", "path": path, "value": value}),
        None => json!({"op": "remove", "path": path}),
    });
}

pub fn patch(target: &Object, patch: Value) -> Write {
    Write::Patch(conditional(target, patch))
}

pub fn patch_metadata(target: &Object, metadata: Value) -> Write {
    patch(target, json!({"metadata": metadata}))
}

/// The patch that gives `target` the labels, annotations and finalizers of `wanted`, if they differ.
pub fn patch_marks(target: &Object, wanted: &Meta) -> Option<Write> {
    let diff = |old: &BTreeMap<String, String>, new: &BTreeMap<String, String>| -> Value {
        let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
        let set = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
        removed.chain(set.map(|(key, value)| (key.clone(), value.as_str().into()))).collect()
    };
    let (old, mut metadata) = (&target.meta, Map::new());
    if old.labels != wanted.labels {
        metadata.insert("labels".into(), diff(&old.labels, &wanted.labels));
    }
    if old.annotations != wanted.annotations {
        metadata.insert("annotations".into(), diff(&old.annotations, &wanted.annotations));
    }
    if old.finalizers != wanted.finalizers {
        metadata.insert("finalizers".into(), json!(wanted.finalizers));
    }
    if metadata.is_empty() { None } else { Some(patch_metadata(target, metadata.into())) }
}

fn delete_options(target: &Object, propagation: Propagation) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "preconditions": {"uid": target.meta.uid, "resourceVersion": target.meta.resource_version},
        // The default for a Job would leave its Pods behind.
        "propagationPolicy": propagation,
    })
}

/// Deletes a copy, or a source that is being deleted already.
pub fn delete(target: &Object, propagation: Propagation) -> Write {
    Write::Delete(delete_options(target, propagation))
}

/// The executor changes the propagation if the object may own a source.
pub fn delete_mirror(kind: &KindRef, target: &Object) -> Write {
    let mut options = delete_options(target, Propagation::Background);
    if kind.group_kind() == builtin::POD {
        // No kubelet will confirm that it has stopped.
        options["gracePeriodSeconds"] = 0.into();
    }
    Write::Delete(options)
}
