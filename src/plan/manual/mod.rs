//! The steps that a person asks for, a file for each command. In the workspace they only change marks, and
//! the operator does the rest.

mod handover;
mod leave;
mod orphans;
mod resume;
pub mod undo;

pub use handover::{adopt, adopt_by_reimport, hand_back, has_own_content};
pub use leave::{delete_left_mirror, unmark_child, unmark_copy, unmark_namespace};
pub use orphans::{delete_orphan, provision_orphan};
pub use resume::keep_workspace;

use super::{
    input::PlanInput,
    request,
    step::{Manual, Step},
};
use crate::{
    api::{Mode, marks},
    object::{Meta, Object, Side},
};

/// The steps to take in order, or why they cannot be taken, with the remedy.
pub type ManualSteps = Result<Vec<Step>, String>;

/// Sets a label on the pair's object on `side`, unless it has that value.
pub fn label(input: &PlanInput<'_>, side: Side, key: &str, value: &str) -> Option<Step> {
    let object = input.object(side)?;
    let mut meta = object.meta.clone();
    meta.labels.insert(key.into(), value.into());
    mark(input, side, format!("label {key}={value}"), object, &meta)
}

fn set_mode(input: &PlanInput<'_>, side: Side, mode: Mode) -> Option<Step> {
    label(input, side, marks::MANAGEMENT_POLICY, mode.as_str())
}

/// Gives `object` the marks of `meta`, unless it has them.
fn mark(
    input: &PlanInput<'_>,
    side: Side,
    what: impl Into<Box<str>>,
    object: &Object,
    meta: &Meta,
) -> Option<Step> {
    Some(input.manual(Manual::Mark(side), what, request::patch_marks(object, meta)?))
}

fn delete_mirror(input: &PlanInput<'_>, what: &str, mirror: &Object) -> Step {
    input.manual(Manual::Delete, what, request::delete_mirror(&input.rules.kind, mirror))
}
