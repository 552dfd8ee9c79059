//! Crossplane. Version 2 has its own fields under `spec.crossplane`, and version 1 directly under `spec`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Vendor;
use crate::{
    api::marks,
    object::{
        Object, fields,
        pointer::{self, Pointer},
    },
};

const EXTERNAL_NAME: &str = "crossplane.io/external-name";
const EXTERNAL_NAME_FIELD: &str = "/metadata/annotations/crossplane.io~1external-name";
/// Each place of the revision, with that of the update policy.
const REVISIONS: [(&str, &str); 2] = [
    ("/spec/compositionRevisionRef", "/spec/compositionUpdatePolicy"),
    ("/spec/crossplane/compositionRevisionRef", "/spec/crossplane/compositionUpdatePolicy"),
];

pub(super) const VENDOR: Vendor = Vendor {
    // These bind an object to its real resource. For a claim without `resourceRef` Crossplane makes a second one.
    ignored: &[
        "/spec/resourceRef",
        "/spec/resourceRefs",
        "/spec/compositionRef",
        REVISIONS[0].0,
        "/spec/crossplane/resourceRefs",
        "/spec/crossplane/compositionRef",
        REVISIONS[1].0,
        "/metadata/annotations/crossplane.io~1external-*",
    ],
    progress: &["crossplane.io/external-create-*"],
    identity: &[EXTERNAL_NAME],
    ..Vendor::NO_RULES
};

/// Whether this is the composition revision, which its update policy decides about and `manageFields` does not.
pub fn is_revision(field: &Pointer) -> bool {
    REVISIONS.iter().any(|(revision, _)| *field == Pointer::parse(revision))
}

/// The field in which `content` pins a revision. Only under `Manual` does a person choose it.
pub fn pinned_revision(content: &Value) -> Option<Pointer> {
    let is_pinned = |(revision, policy): &&(&str, &str)| {
        content.pointer(revision).is_some()
            && content.pointer(policy).is_some_and(|policy| policy == "Manual")
    };
    REVISIONS.iter().find(is_pinned).map(|(revision, _)| Pointer::parse(revision))
}

/// Takes out of `content` a revision that Crossplane chose, and that would be out of date when it is next used.
pub fn drop_unpinned_revision(content: &mut Value) {
    if pinned_revision(content).is_none() {
        for (revision, _) in REVISIONS {
            fields::remove(content, &Pointer::parse(revision).0, None);
        }
    }
}

/// Notes in a source's `annotations` the name that the provider has given to the cloud resource of `copy`.
pub fn remember_external_name(annotations: &mut BTreeMap<String, String>, copy: &Object) {
    // A provider that has yet to name the resource of a new copy is no reason to forget the old one.
    let Some(name) = copy.annotation(EXTERNAL_NAME) else { return };
    annotations.insert(marks::EXTERNAL_NAME.into(), name.into());
}

/// Gives a new copy that name, so that the provider finds the cloud resource and does not make a second one.
/// The source's own annotation comes first only if the kind does not ignore it.
pub fn restore_external_name(ignored: &[Pointer], source: &Object, content: &mut Value) {
    let Some(name) = source.annotation(marks::EXTERNAL_NAME) else { return };
    let mut only_name = Value::Null;
    pointer::insert(&mut only_name, EXTERNAL_NAME_FIELD, name.into());
    let is_ignored = ignored.iter().any(|Pointer(path)| pointer::reaches(&only_name, path));
    if is_ignored || source.annotation(EXTERNAL_NAME).is_none() {
        pointer::insert(content, EXTERNAL_NAME_FIELD, name.into());
    }
}
