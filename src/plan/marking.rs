//! The labels, annotations and finalizer that show a pair's status on its control-plane object.

use std::collections::BTreeMap;

use super::{
    input::{Decision, PairStatus, PlanInput},
    last_applied::{DesiredHash, Part, labels_but_problem},
    matrix,
    related::{self, Role},
    request,
    spec::claim::PolicyIdentity,
    step::{Step, Up},
};
use crate::{
    api::{Problem, State, marks},
    object::{Key, Meta, Object, Side},
};

fn set(map: &mut BTreeMap<String, String>, key: &str, value: Option<String>) {
    match value {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    };
}

fn set_flag(map: &mut BTreeMap<String, String>, key: &str, is_set: bool) {
    set(map, key, is_set.then(|| "true".into()));
}

/// The control plane's `object` gets no state and no finalizer, and shows the problem if there is one.
pub fn leave_alone(input: &PlanInput<'_>, object: &Object, problem: Option<Problem>) -> Decision {
    let status = input.pair_status(None, problem);
    let step = mark(input, object, &status);
    Decision::new(status, step)
}

/// Makes `meta` show `status`. Only a full object has the finalizer.
pub fn set_marks(input: &PlanInput<'_>, meta: &mut Meta, status: &PairStatus) {
    let identity = &input.rules.identity;
    let is_full = status.state == Some(State::Full);
    set(&mut meta.labels, marks::POLICY, Some(identity.policy.clone()));
    set(&mut meta.labels, marks::STATE, status.state.map(|state| state.as_str().into()));
    set(
        &mut meta.labels,
        marks::PROBLEM_REASON,
        status.problem.as_ref().map(|problem| problem.reason.to_string()),
    );

    let annotations = &mut meta.annotations;
    set(annotations, marks::NAME_PREFIX, identity.name_prefix().map(String::from));
    if is_full && related::role(input) == Role::Input {
        annotations.insert(marks::INPUT.into(), related::parent_kinds(input).join(","));
    }
    set(annotations, marks::RESOURCE_ID, Some(identity.resource_id(Side::ControlPlane, input.key)));
    set(annotations, marks::PROBLEM, status.problem.as_ref().map(ToString::to_string));
    set(annotations, marks::ORPHANED_AT, status.orphan.map(|orphan| orphan.since.to_string()));
    set(annotations, marks::DELETION_HELD, input.deletion_hold().map(String::from));
    // A Job with no problem is sent at once, and must not have the annotation when it is.
    set_flag(annotations, marks::NEVER_SENT, input.is_unsent_job() && status.problem.is_some());
    // An orphan keeps the record, because a restore may bring the workspace object back.
    if input.workspace.is_some() || is_full {
        set_flag(annotations, marks::INHERITED, matrix::is_inherited(input.control_plane, input.workspace));
    }

    if !is_full {
        meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    } else if !meta.finalizers.iter().any(|name| name == marks::OBJECT_FINALIZER) {
        meta.finalizers.push(marks::OBJECT_FINALIZER.into());
    }
}

/// The step that makes `object` show `status`, unless it does already.
pub fn mark(input: &PlanInput<'_>, object: &Object, status: &PairStatus) -> Option<Step> {
    mark_from(input, object, object.meta.clone(), status)
}

/// Like [`mark`], with the other changes that `meta` holds.
pub fn mark_from(
    input: &PlanInput<'_>,
    object: &Object,
    mut meta: Meta,
    status: &PairStatus,
) -> Option<Step> {
    set_marks(input, &mut meta, status);
    let mut step = input.up(Up::Mark, request::patch_marks(object, &meta)?);
    // Problems come and go, but making the same claim twice means that somebody undid it.
    let changes_claim = labels_but_problem(&object.meta).ne(labels_but_problem(&meta))
        || object.meta.finalizers != meta.finalizers
        || object.annotation(marks::RESOURCE_ID)
            != meta.annotations.get(marks::RESOURCE_ID).map(String::as_str);
    if changes_claim {
        let claim = (&meta.uid, meta.labels.get(marks::STATE));
        step = step.with_desired_hash(DesiredHash::new(Part::Marks, &claim));
    }
    input.offer(step)
}

/// The step that releases a control-plane object, if the policy holds it. The marks that record the
/// object's past stay, so that applying the policy again resumes.
pub fn release(identity: &PolicyIdentity, pair_key: &Key, object: &Object) -> Option<Step> {
    if !identity.owns(pair_key, object) {
        return None;
    }
    let mut meta = object.meta.clone();
    for label in [marks::STATE, marks::POLICY, marks::PROBLEM_REASON] {
        meta.labels.remove(label);
    }
    for annotation in [marks::PROBLEM, marks::ORPHANED_AT, marks::DELETION_HELD] {
        meta.annotations.remove(annotation);
    }
    meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    Some(Step::up(&identity.scope, pair_key, Up::Release, request::patch_marks(object, &meta)?))
}
