//! Jobs. One that may have run is never made again.

use serde_json::Value;

use super::{Allocated, Crosses::If, JOB};
use crate::{api::KindRef, object::Object};

pub(super) const ALLOCATED: &[Allocated] = &[
    ("/spec/selector", If(selects_by_hand)),
    ("/spec/template/metadata/labels/controller-uid", If(selects_by_hand)),
    ("/spec/template/metadata/labels/job-name", If(selects_by_hand)),
    ("/spec/template/metadata/labels/batch.kubernetes.io~1controller-uid", If(selects_by_hand)),
    ("/spec/template/metadata/labels/batch.kubernetes.io~1job-name", If(selects_by_hand)),
    ("/metadata/labels/controller-uid", If(selects_by_hand)),
    ("/metadata/labels/job-name", If(selects_by_hand)),
    ("/metadata/labels/batch.kubernetes.io~1controller-uid", If(selects_by_hand)),
    ("/metadata/labels/batch.kubernetes.io~1job-name", If(selects_by_hand)),
];

fn selects_by_hand(job: &Object) -> bool {
    job.body.get("spec").is_some_and(|spec| spec["manualSelector"] == true)
}

/// Whether making a copy of the kind does some work, which must not be done twice.
pub fn runs_once(kind: &KindRef) -> bool {
    kind.group_kind() == JOB
}

/// Whether a source that has no copy may get one.
pub enum NextRun {
    Allowed,
    /// It has finished, so it needs none.
    NotNeeded,
    Refused(&'static str),
}

/// Judges by the status that came up. `is_unsent` says that no copy can ever have existed.
pub fn next_run(kind: &KindRef, source: &Object, is_unsent: bool) -> NextRun {
    if !runs_once(kind) {
        return NextRun::Allowed;
    }
    let status = source.status.as_ref().unwrap_or(&Value::Null);
    let ends = |c: &Value| (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True";
    if status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(ends)) {
        NextRun::NotNeeded
    } else if status["startTime"].is_string() {
        NextRun::Refused("a Job that has started is not run again; delete it and create a new one")
    } else if !is_unsent {
        NextRun::Refused("a Job that may have run is not run again; delete it and create a new one")
    } else {
        NextRun::Allowed
    }
}

/// Gives a Job's conditions the form of the other Kubernetes versions. Says whether that is a change.
///
/// A 1.34 server refuses `Complete` without `SuccessCriteriaMet`, and `Failed` without `FailureTarget`.
/// A 1.30 server refuses `SuccessCriteriaMet`.
pub fn convert_conditions(kind: &KindRef, status: &mut Value, shown: &Value) -> bool {
    const SUCCESS: &str = "SuccessCriteriaMet";
    if kind.group_kind() != JOB {
        return false;
    }
    let Some(Value::Array(conditions)) = status.get_mut("conditions") else { return false };
    let position =
        |conditions: &[Value], type_: &str| conditions.iter().position(|other| other["type"] == type_);
    let shows_success =
        shown["conditions"].as_array().is_some_and(|shown| position(shown, SUCCESS).is_some());
    if let (Some(index), false) = (position(conditions, SUCCESS), shows_success) {
        conditions.remove(index);
        return true;
    }
    for (last, interim) in [("Complete", SUCCESS), ("Failed", "FailureTarget")] {
        if let (Some(index), None) = (position(conditions, last), position(conditions, interim)) {
            let mut added = conditions[index].clone();
            added["type"] = interim.into();
            conditions.insert(index, added);
            return true;
        }
    }
    false
}
