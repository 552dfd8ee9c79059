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

pub fn is_job(kind: &KindRef) -> bool {
    kind.group_kind() == JOB
}

#[derive(Clone, Copy, PartialEq)]
pub enum JobRun {
    Unfinished,
    Finished,
}

/// How far a Job has got, by the status that came up. One that has started is never made again.
pub fn job_run(kind: &KindRef, source: &Object) -> Option<JobRun> {
    if !is_job(kind) {
        return None;
    }
    let status = source.status.as_ref()?;
    let ends = |c: &Value| (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True";
    if status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(ends)) {
        return Some(JobRun::Finished);
    }
    if status["startTime"].is_string() { Some(JobRun::Unfinished) } else { None }
}

/// Gives a Job's conditions the form of the other Kubernetes versions. Says whether that is a change.
///
/// A 1.34 server refuses `Complete` without `SuccessCriteriaMet`, and `Failed` without `FailureTarget`.
/// A 1.30 server refuses `SuccessCriteriaMet`.
pub fn convert_job_conditions(status: &mut Value, shown: &Value) -> bool {
    const SUCCESS: &str = "SuccessCriteriaMet";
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
