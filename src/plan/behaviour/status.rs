//! The step that brings a workspace object's status up.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::{
    api::marks::{self, Marks},
    object::{Object, fields},
    plan::{
        builtin,
        content::status::translate,
        input::PlanInput,
        last_applied::{DesiredHash, Part},
        request,
        step::{Step, Up},
    },
};

/// The step that gives `target`, in the control plane, the status of `from`, unless it has it.
/// `in_step` says whether the two have the same content.
pub fn copy(input: &PlanInput<'_>, target: &Object, from: &Object, in_step: bool) -> Option<Step> {
    let kind = &input.rules.kind;
    if builtin::server_keeps_status(kind) {
        return None;
    }
    if kind.group_kind() == builtin::QUOTA {
        return clear_quota(input, target);
    }
    let shown = target.status.as_ref();
    let mut status = translate(from, in_step, target.meta.generation, shown);
    if status.as_ref() == shown
        || is_blank(status.as_ref()) && is_blank(shown)
        || input.last_applied.covers(DesiredHash::new(Part::Status, &status), target)
    {
        return None;
    }
    if !input.status_subresource {
        // Without the subresource, this write itself raises the generation.
        status = translate(from, in_step, target.meta.generation + 1, shown);
    }
    // What the server makes of a part is remembered under the whole, so that it is not tried again.
    let desired_hash = DesiredHash::new(Part::Status, &status);
    let mut action = Up::Status;
    if input.tried.iter().any(|tried| tried.action.copies_status()) {
        status = Some(accepted_part(input, target, status?)?);
        if status.as_ref() == shown {
            return None;
        }
        action = Up::PartialStatus;
    }
    let write = if input.status_subresource {
        request::replace_status(&input.rules.kind, Object { status, ..target.clone() })
    } else {
        request::patch_status(target, status)
    };
    Some(input.up(action, write).with_desired_hash(desired_hash))
}

/// Whether a part of the status is left to try, after what the control plane has refused.
pub fn has_partial_status(input: &PlanInput<'_>) -> bool {
    let (Some(target), Some(from)) = (input.control_plane, input.workspace.or(input.tombstone)) else {
        return false;
    };
    let status = translate(from, true, target.meta.generation, target.status.as_ref());
    status.is_some_and(|status| accepted_part(input, target, status).is_some())
}

/// `status`, changed to get round each refusal in turn. None if one of them leaves nothing to change.
fn accepted_part(input: &PlanInput<'_>, target: &Object, mut status: Value) -> Option<Value> {
    let shown = target.status.as_ref().unwrap_or(&Value::Null);
    let is_mirror = Marks::of(target).has_been_mirrored();
    let mut may_convert = true;
    for tried in input.tried.iter().filter(|tried| tried.action.copies_status()) {
        let refusal = tried.refusal()?;
        let before = status.clone();
        let names =
            refusal.fields.iter().filter_map(|path| path.strip_prefix("status.")?.split(['.', '[']).next());
        for name in names.collect::<BTreeSet<_>>() {
            if name == "conditions"
                && std::mem::take(&mut may_convert)
                && builtin::convert_conditions(&input.rules.kind, &mut status, shown)
            {
                continue;
            }
            match shown.get(name) {
                // A new mirror would take the field, so this one is replaced instead.
                Some(_) if is_mirror => return None,
                Some(value) => status.as_object_mut()?.insert(name.into(), value.clone()),
                None => status.as_object_mut()?.remove(name),
            };
        }
        if status == before {
            return None;
        }
    }
    Some(status)
}

/// An API server enforces a quota once it has `status.hard`, so a quota's status must not come up. One
/// that a controller in the control plane wrote is meant, and stays.
fn clear_quota(input: &PlanInput<'_>, quota: &Object) -> Option<Step> {
    let ours = fields::owned_by(quota, |entry| entry.manager == marks::FIELD_MANAGER);
    ours.at(&["status", "hard"])?;
    let write = request::replace_status(&input.rules.kind, Object { status: None, ..quota.clone() });
    let desired_hash = DesiredHash::new(Part::Status, &Value::Null);
    input.offer(input.up(Up::Status, write).with_desired_hash(desired_hash))
}

fn is_blank(status: Option<&Value>) -> bool {
    status.is_none_or(|status| status.as_object().is_some_and(Map::is_empty))
}
