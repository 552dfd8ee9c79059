//! Builds writes. This is the one place that makes them conditional.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::content::builtin;
use crate::{
    api::KindRef,
    object::{Key, Meta, Object, Write},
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

fn whole(kind: &KindRef, object: Object) -> Value {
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

pub fn patch_metadata(target: &Object, metadata: Value) -> Write {
    Write::Patch(conditional(target, json!({"metadata": metadata})))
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

fn delete_options(target: &Object) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "preconditions": {"uid": target.meta.uid, "resourceVersion": target.meta.resource_version},
        // The default for a Job would leave its Pods behind.
        "propagationPolicy": "Background",
    })
}

pub fn delete_copy(target: &Object) -> Write {
    Write::Delete(delete_options(target))
}

pub fn delete_mirror(kind: &KindRef, target: &Object) -> Write {
    let mut options = delete_options(target);
    if kind.group_kind() == builtin::POD {
        // No kubelet will confirm that it has stopped.
        options["gracePeriodSeconds"] = 0.into();
    }
    Write::Delete(options)
}

pub fn create_namespace(name: &str, labels: &BTreeMap<String, String>) -> Write {
    Write::Create(
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}),
    )
}
