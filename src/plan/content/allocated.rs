//! What a cluster chose for itself is not anybody's intent, and stays in that cluster. `builtin` says what that is.

use std::cell::LazyCell;

use serde_json::Value;

use super::live::{self, LiveCopy};
use crate::{
    api::KindRef,
    object::{
        Object, Side, fields,
        pointer::{self, Pointer},
    },
    plan::{
        builtin::{
            self, ACCOUNT, CLAIM,
            Crosses::{DownIfChosen, If, IfChosen, Never},
            SERVICE,
        },
        vendors::openshift::{self, PULL_SECRETS},
    },
};

/// Takes out of `source`'s content what must not travel to the side `to`.
pub fn strip(kind: &KindRef, source: &Object, to: Side, content: &mut Value) {
    let chosen = LazyCell::new(|| builtin::chosen_fields(source));
    for &(path, crosses) in builtin::allocated(kind) {
        let kept = match (crosses, to) {
            (If(crosses), _) if crosses(source) => continue,
            (Never | If(_), _) | (DownIfChosen, Side::ControlPlane) => None,
            (IfChosen, _) | (DownIfChosen, Side::Workspace) => Some(&*chosen),
        };
        fields::remove(content, &Pointer::parse(path).0, kept);
    }
    if kind.group_kind() == ACCOUNT {
        openshift::strip_pull_secrets(source, content);
    }
}

/// Every field of the kind that a cluster may allocate, whoever wrote it.
pub fn paths(kind: &KindRef) -> impl Iterator<Item = Pointer> {
    builtin::allocated(kind).iter().map(|(path, _)| Pointer::parse(path))
}

/// Puts what the control plane allocated to `target` into the `content` that replaces it.
pub fn keep(kind: &KindRef, target: &Object, content: &mut Value) {
    // The API server does this itself for a Service, and knows what a change of type frees.
    if kind.group_kind() == SERVICE {
        return;
    }
    let live = LazyCell::new(|| live::whole(target));
    for &(path, crosses) in builtin::allocated(kind) {
        let is_allocated = match crosses {
            Never => true,
            If(crosses) => !crosses(target),
            IfChosen | DownIfChosen => false,
        };
        if is_allocated && let Some(value) = live.pointer(path) {
            pointer::insert(content, path, value.clone());
        }
    }
    if kind.group_kind() == ACCOUNT {
        openshift::keep_pull_secrets(target, content);
    }
    // The control plane gives its default class to the mirror of a claim that has none, and that is immutable.
    if kind.group_kind() == CLAIM
        && let Some(field) = builtin::defaulted_class(kind, target)
        && content["spec"].get(field).is_none()
    {
        pointer::insert(content, &format!("/spec/{field}"), live["spec"][field].clone());
    }
}

/// Leaves the choices that only matter at creation to the workspace. `copy` is the copy, if there is one.
pub fn leave_to_workspace(kind: &KindRef, source: &Object, content: &mut Value, copy: Option<&LiveCopy<'_>>) {
    // The list is atomic, so an apply that has it would drop OpenShift's entry.
    if let (ACCOUNT, Some(copy)) = (kind.group_kind(), copy)
        && (content.get(PULL_SECRETS).is_some() || copy.ours.field(PULL_SECRETS).is_some())
    {
        openshift::keep_pull_secrets(copy.object, content);
    }
    for field in builtin::settled_at_creation(kind, source, content) {
        let Some(spec) = content.get_mut("spec").and_then(Value::as_object_mut) else { return };
        spec.remove(field);
        // Leaving out a field that we once sent would remove it, so it is sent back as it is.
        if let Some(copy) = copy
            && copy.ours.at(&["spec", field]).is_some()
            && let Some(value) = copy.content["spec"].get(field)
        {
            spec.insert(field.into(), value.clone());
        }
    }
}
