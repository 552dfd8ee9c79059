//! `syncer leave`: what a deleted policy has left on both sides.

use serde_json::json;

use crate::{
    api::{
        KindRef,
        marks::{self, Label, Marks},
    },
    object::{Key, Object, Side, Write},
    plan::{
        behaviour::orphan::is_pure_mirror,
        request,
        spec::claim::PolicyIdentity,
        step::{Manual, Step},
    },
};

/// Whether a workspace object names the source of the pair `pair_key` in the policy's control plane.
fn names_source(identity: &PolicyIdentity, pair_key: &Key, object: &Object) -> bool {
    if object.annotation(marks::RESOURCE_ID) == Some(&identity.resource_id(Side::Workspace, pair_key)) {
        return true;
    }
    Marks::of(object).resource_id.is_some_and(|id| {
        let is_of_this_name = id.name == pair_key.name() || id.prefix_for(pair_key).is_some();
        is_of_this_name && identity.takes_over(Side::Workspace, pair_key, id)
    })
}

/// Takes our marks off a workspace object that is, or was, a copy of the policy's control plane.
pub fn unmark_copy(identity: &PolicyIdentity, pair_key: &Key, object: &Object) -> Option<Step> {
    if !names_source(identity, pair_key, object) {
        return None;
    }
    unmark(identity, pair_key, Manual::Mark(Side::Workspace), object)
}

/// Takes off the marks that a controller copied from such an object to its child.
pub fn unmark_child(identity: &PolicyIdentity, child: &Object) -> Option<Step> {
    let owner_key = Key::new(&child.meta.namespace, &child.controller()?.name);
    if !names_source(identity, &owner_key, child) {
        return None;
    }
    unmark(identity, &child.key(), Manual::Mark(Side::Workspace), child)
}

/// Takes the marks of `syncLabels` off a workspace namespace. The labels that followed stay.
pub fn unmark_namespace(identity: &PolicyIdentity, namespace: &Object) -> Option<Step> {
    let marks = Marks::of(namespace);
    if marks.policy != Some(&identity.policy) || marks.resource_id?.cluster != identity.clusters.control_plane
    {
        return None;
    }
    unmark(identity, &Key::new(&namespace.meta.name, ""), Manual::MarkNamespace(Side::Workspace), namespace)
}

/// What keeps Argo CD or Flux from pruning the object stays, and so does the `ignore` label, which is a user's.
fn unmark(identity: &PolicyIdentity, pair_key: &Key, action: Manual, object: &Object) -> Option<Step> {
    let is_ours = |key: &String| {
        key.starts_with(marks::PREFIX) && key != marks::IGNORE || key == marks::FAN_OUT_REVISION
    };
    let mut meta = object.meta.clone();
    meta.labels.retain(|key, _| !is_ours(key));
    meta.annotations.retain(|key, _| !is_ours(key));
    if Label::of(Some(object)) == Label::Full {
        meta.labels.remove(marks::MANAGEMENT_POLICY);
    }
    let Write::Patch(mut patch) = request::patch_marks(object, &meta)? else { return None };
    // While we own its fields, the next tool's server-side apply would conflict with us.
    let entries = &object.meta.managed_fields;
    let others: Vec<_> = entries.iter().filter(|entry| entry.manager != marks::FIELD_MANAGER).collect();
    if others.len() < entries.len() {
        // The server takes an empty list for "no change", and one empty entry for "none".
        patch["metadata"]["managedFields"] = if others.is_empty() { json!([{}]) } else { json!(others) };
    }
    Some(Step::manual(&identity.scope, pair_key, action, "take the syncer's marks off", Write::Patch(patch)))
}

/// Deletes a mirror of the policy's workspace, unless somebody else wrote to it.
pub fn delete_left_mirror(
    identity: &PolicyIdentity,
    kind: &KindRef,
    pair_key: &Key,
    object: &Object,
) -> Option<Step> {
    let is_ours =
        object.annotation(marks::RESOURCE_ID) == Some(&identity.resource_id(Side::ControlPlane, pair_key));
    if !is_ours || !is_pure_mirror(object) || object.is_deleting() || Marks::of(object).has_finalizer {
        return None;
    }
    let write = request::delete_mirror(kind, object);
    Some(Step::manual(&identity.scope, pair_key, Manual::Delete, "delete the mirror", write))
}
