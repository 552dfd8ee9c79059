//! The labels, annotations and finalizer that show a pair's status on its control-plane object.

use std::collections::BTreeMap;

use super::{
    input::{Decision, PairStatus, PlanInput},
    last_applied::{DesiredHash, Part, labels_but_problem},
    matrix::{self, Behaviour},
    related::{self, RelatedRole},
    request,
    spec::claim::PolicyIdentity,
    step::{Step, Up},
    vendors::crossplane,
};
use crate::{
    api::{
        Problem, State,
        marks::{self, Label, Marks, SentAs},
    },
    object::{Key, Meta, Object, Side, fields},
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
    set_problem(meta, status.problem.as_ref());

    let annotations = &mut meta.annotations;
    set(annotations, marks::NAME_PREFIX, identity.name_prefix().map(String::from));
    if is_full && related::role(input) == RelatedRole::Input {
        annotations.insert(marks::INPUT.into(), related::parent_kinds(input).join(","));
    }
    if let Some(copy) = input.workspace
        && (is_full || annotations.contains_key(marks::EXTERNAL_NAME))
    {
        crossplane::remember_external_name(annotations, copy);
    }
    set(annotations, marks::RESOURCE_ID, Some(identity.resource_id(Side::ControlPlane, input.key)));
    set(annotations, marks::ORPHANED_AT, status.orphan.map(|orphan| orphan.since.to_string()));
    set(annotations, marks::DELETION_HELD, input.hold_to_record().map(|hold| hold.as_str().into()));
    set(annotations, marks::CASCADE, input.orphans_dependents().then(|| "orphan".into()));
    // A source with no problem is sent at once, and must not have the annotation when it is.
    set_flag(annotations, marks::NEVER_SENT, input.is_unsent() && (status.problem.is_some() || !is_full));
    // A source from a backup keeps the mark that says so until it has a copy.
    if let Some(source) = input.control_plane
        && is_full
        && (input.workspace.is_some() || !input.is_from_backup())
    {
        annotations.insert(marks::SENT_AS.into(), SentAs::new(source).to_string());
    }
    // An orphan keeps the record, because a restore may bring the workspace object back.
    if input.workspace.is_some() || is_full {
        set_flag(annotations, marks::INHERITED, matrix::is_inherited(input.control_plane, input.workspace));
    }

    let before = Marks::of(input.control_plane);
    let is_handed_back = before.has_finalizer && input.behaviour() == Behaviour::Observe;
    record_hand_back(meta, !is_full && (is_handed_back || before.handed_back.is_some()));
    if meta.annotations.contains_key(marks::MIRRORED_UID) {
        meta.annotations.remove(marks::SENT_AS);
    }

    if !is_full {
        meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    } else if !meta.finalizers.iter().any(|name| name == marks::OBJECT_FINALIZER) {
        meta.finalizers.push(marks::OBJECT_FINALIZER.into());
    }
}

/// Keeps a former source from provisioning again. The label `observed` does that too, and needs no help.
fn record_hand_back(meta: &mut Meta, is_handed_back: bool) {
    let value = match Label::parse(meta.labels.get(marks::MANAGEMENT_POLICY)) {
        _ if !is_handed_back => None,
        Label::Observed => None,
        Label::Full => Some("full"),
        Label::Unset | Label::Invalid | Label::NoObject => Some("true"),
    };
    set(&mut meta.annotations, marks::HANDED_BACK, value.map(String::from));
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
    if gains_only_sent_as(&object.meta, &meta) {
        return None;
    }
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

/// The step that makes `object` show `problem`, or none, and leaves its other marks as they are.
pub fn show_problem(input: &PlanInput<'_>, object: &Object, problem: Option<&Problem>) -> Option<Step> {
    let mut meta = object.meta.clone();
    // The object may have no marks yet, and a release finds it by this label.
    meta.labels.insert(marks::POLICY.into(), input.rules.identity.policy.clone());
    set_problem(&mut meta, problem);
    if input.orphans_dependents() {
        meta.annotations.insert(marks::CASCADE.into(), "orphan".into());
    }
    input.offer(input.up(Up::Mark, request::patch_marks(object, &meta)?))
}

fn set_problem(meta: &mut Meta, problem: Option<&Problem>) {
    set(&mut meta.labels, marks::PROBLEM_REASON, problem.map(|problem| problem.reason.to_string()));
    set(&mut meta.annotations, marks::PROBLEM, problem.map(ToString::to_string));
}

/// An object that an earlier release marked gains `sent-as` with its next write, and is not written for that alone.
fn gains_only_sent_as(old: &Meta, new: &Meta) -> bool {
    let others = new.annotations.iter().filter(|(key, _)| *key != marks::SENT_AS);
    old.labels == new.labels && old.finalizers == new.finalizers && old.annotations.iter().eq(others)
}

/// The step that takes off an exported source all the marks that it brought along.
pub fn forget(input: &PlanInput<'_>, object: &Object) -> Option<Step> {
    let mut meta = object.meta.clone();
    meta.labels.retain(|key, _| !marks::is_written_by_syncer(key));
    // An export that is applied again must not undo a hand-back that we recorded on this very object.
    let is_own = |key: &str| {
        key == marks::HANDED_BACK && fields::is_only_by_syncer(object, &["metadata", "annotations", key])
    };
    meta.annotations.retain(|key, _| !marks::is_written_by_syncer(key) || is_own(key));
    meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    input.offer(input.up(Up::Mark, request::patch_marks(object, &meta)?))
}

/// Who wanted a pair out of scope.
#[derive(Clone, Copy, PartialEq)]
pub enum ReleasedBy {
    ControlPlane,
    /// By the labels on its object or on its namespace. It has taken the copy back.
    Workspace,
}

/// The step that releases a control-plane object, if the policy holds it. The marks that record the
/// object's past stay, so that applying the policy again resumes.
pub fn release(identity: &PolicyIdentity, pair_key: &Key, object: &Object, by: ReleasedBy) -> Option<Step> {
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
    if by == ReleasedBy::Workspace && Marks::of(object).has_finalizer {
        record_hand_back(&mut meta, true);
    }
    meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    Some(Step::up(&identity.scope, pair_key, Up::Release, request::patch_marks(object, &meta)?))
}
