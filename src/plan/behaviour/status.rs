//! The step that brings a workspace object's status up.

use serde_json::{Map, Value};

use crate::{
    api::marks,
    object::{Object, fields},
    plan::{
        content::{builtin, status::translate},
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
    let desired_hash = DesiredHash::new(Part::Status, &status);
    let write = if input.status_subresource {
        request::replace_status(&input.rules.kind, Object { status, ..target.clone() })
    } else {
        request::patch_status(target, status)
    };
    input.offer(input.up(Up::Status, write).with_desired_hash(desired_hash))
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
