//! A control-plane object is being deleted. This is the only source of workspace deletes.

use serde_json::json;

use super::{delivery::SlowDeletion, full, status, update::CopyUpdate};
use crate::{
    api::{
        Mode, Problem, ProblemReason, ReconcilePolicy, State,
        marks::{self, Marks},
    },
    object::{Object, Propagation},
    plan::{
        builtin,
        input::{Decision, PairStatus, PlanInput},
        marking,
        matrix::Writable,
        related::{self, InputUse},
        request,
        step::{Action, Down, LiveCheck, Step, TriedStep, Up},
    },
};

/// The deleted `source` is full, and no other control plane claims its copy.
pub fn decide(
    input: &PlanInput<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Writable,
) -> Decision {
    // Without the finalizer it was never a source: a mirror, or an object deleted before we saw it.
    let marks = Marks::of(source);
    if !marks.has_finalizer || marks.has_been_mirrored() {
        return Decision::new(input.pair_status(None, None), remove_finalizer(input, source));
    }
    let credential_problem = input.credential().err();
    let has_credential = credential_problem.is_none();
    let pair_status = input.pair_status(Some(State::Full), credential_problem);
    let Some(copy) = input.workspace else {
        let step = remove_finalizer(input, source).map(|step| step.after(LiveCheck::CopyGone));
        return Decision::new(pair_status, step);
    };
    if input.deletion.kind_is_going
        || !input.has_copy_of_this_source()
        || has_lost_credential_for_good(input, &pair_status)
    {
        return Decision::new(pair_status, remove_finalizer(input, source));
    }

    let mut step = match policy {
        ReconcilePolicy::Skip => return Decision::new(pair_status, remove_finalizer(input, source)),
        ReconcilePolicy::DetachOnDelete | ReconcilePolicy::Manage if !has_credential => None,
        ReconcilePolicy::DetachOnDelete => detach(input, copy, writable),
        ReconcilePolicy::Manage if copy.is_deleting() => edit_terminating_copy(input, source, copy, writable),
        ReconcilePolicy::Manage => match related::input_use(input) {
            InputUse::Unused if has_facts_to_record(input, &marks) => {
                marking::mark(input, source, &pair_status).or_else(|| delete(input, source, copy, writable))
            }
            InputUse::Unused => delete(input, source, copy, writable),
            InputUse::ByCopy(_) => None,
            InputUse::ForGood => detach(input, copy, writable),
        },
    };
    if step.is_none() && !source.too_deep && !copy.too_deep {
        step = status::copy(input, source, copy, false);
    }
    let (overdue, requeue_at) =
        SlowDeletion::review(what_it_waits_for(input, source, copy, policy), input.now);
    let pair_status = PairStatus { problem: pair_status.problem.or(overdue), ..pair_status };
    let step = step.or_else(|| marking::mark(input, source, &pair_status));
    Decision { pair_status, step, requeue_at }
}

/// What keeps the deleted `source` from going, if that is neither a hold nor a write of ours.
fn what_it_waits_for(
    input: &PlanInput<'_>,
    source: &Object,
    copy: &Object,
    policy: ReconcilePolicy,
) -> Option<SlowDeletion> {
    if policy != ReconcilePolicy::Manage {
        return None;
    }
    if copy.is_deleting() {
        return SlowDeletion::of_copy(copy);
    }
    let InputUse::ByCopy(parents) = related::input_use(input) else { return None };
    let parent = parents.first()?;
    if input.deletion_hold().is_some() {
        return None;
    }
    let message = format!(
        "the workspace copy of {parent} still uses it; delete that object, or have it name another input"
    );
    SlowDeletion::new(source, Problem::new(ProblemReason::DeletionBlocked, message))
}

/// Whether the copy will be deleted once nothing holds that up, and is as it was until then.
pub fn awaits_deletion(input: &PlanInput<'_>) -> bool {
    if !input.control_plane.is_some_and(Object::is_deleting)
        || input.workspace.is_none_or(Object::is_deleting)
    {
        return false;
    }
    // The question is what would follow the marks, once no parent's copy is left to wait for.
    let mut relatives = input.relatives.clone();
    if let InputUse::ByCopy(_) = related::input_use(input) {
        relatives.parents.iter_mut().for_each(|parent| parent.objects.workspace = None);
    }
    let tried = &[TriedStep::deferred(Action::Up(Up::Mark))];
    let decision = crate::plan::decide(&PlanInput { tried, relatives: &relatives, ..*input });
    decision.step.is_some_and(|step| step.action().is_guarded())
}

/// A terminating namespace cannot get its tenant's Secret back, and would wait for us for ever.
fn has_lost_credential_for_good(input: &PlanInput<'_>, pair_status: &PairStatus) -> bool {
    let reason = pair_status.problem.as_ref().map(|problem| problem.reason);
    reason == Some(ProblemReason::CredentialMissing)
        && input.control_plane_namespace.is_some_and(Object::is_deleting)
}

/// A hold is written on the source before it is reported, so that none that was reported is lost. So is
/// `--cascade=orphan`, which the source soon stops showing.
fn has_facts_to_record(input: &PlanInput<'_>, marks: &Marks<'_>) -> bool {
    input.hold_to_record().is_some_and(|hold| marks.hold != Some(hold))
        || input.orphans_dependents() && !marks.orphans_dependents
}

/// The workspace's controller may be refusing the teardown because of a field such as `deletionProtection`.
/// So edits still go down, but what a controller changes while it tears the copy down is not set back.
fn edit_terminating_copy(
    input: &PlanInput<'_>,
    source: &Object,
    copy: &Object,
    writable: Writable,
) -> Option<Step> {
    let was_edited = !source.too_deep
        && !copy.too_deep
        && CopyUpdate::from_source(input, source, copy).is_edit_of_source();
    if was_edited { full::update_copy(input, source, copy, writable) } else { None }
}

fn detach(input: &PlanInput<'_>, copy: &Object, writable: Writable) -> Option<Step> {
    if input.is_copy_busy() {
        return input.offer(input.down(writable, Down::Detach, request::detach_busy_copy(copy)));
    }
    let relabel = json!({
        "labels": {marks::MANAGEMENT_POLICY: Mode::Observed.as_str(), marks::PROTECTED: null},
        "annotations": {marks::RESOURCE_ID: null, marks::NAME_PREFIX: null, marks::MADE_FROM: null},
    });
    input.offer(input.down(writable, Down::Detach, request::patch_metadata(copy, relabel)))
}

fn delete(input: &PlanInput<'_>, source: &Object, copy: &Object, writable: Writable) -> Option<Step> {
    if Marks::of(copy).is_protected {
        return input.offer(input.down(
            writable,
            Down::Unprotect,
            request::remove_label(copy, marks::PROTECTED),
        ));
    }
    let Some(tried) = input.tried(Action::Down(Down::Delete)) else {
        let propagation =
            if input.orphans_dependents() { Propagation::Orphan } else { Propagation::Background };
        return Some(input.down(writable, Down::Delete, request::delete(copy, propagation)));
    };
    // The workspace may refuse because of a field such as `deletionProtection`, so edits still go down.
    let is_rejected = tried.problem().is_some_and(|problem| problem.reason == ProblemReason::Rejected);
    if is_rejected && !source.too_deep && !copy.too_deep {
        return full::update_copy(input, source, copy, writable);
    }
    None
}

/// Removes what we, or the lack of a kubelet or volume controller, keep a deleted object waiting on.
pub fn remove_finalizer(input: &PlanInput<'_>, object: &Object) -> Option<Step> {
    let kind = &input.rules.kind;
    let mut meta = object.meta.clone();
    meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    if let Some(protection) = builtin::protection_finalizer(kind) {
        meta.finalizers.retain(|name| name != protection);
    }
    let waits_for_kubelet = kind.group_kind() == builtin::POD
        && meta.deletion_grace_period_seconds.is_some_and(|grace| grace > 0);
    let write = match request::patch_marks(object, &meta) {
        Some(patch) => patch,
        None if waits_for_kubelet => request::delete_mirror(kind, object),
        None => return None,
    };
    input.offer(input.up(Up::RemoveFinalizer, write))
}

/// All that can be done while the workspace does not serve the kind: let our deleted objects go, if their
/// copies have gone with the kind or would stay anyway.
pub fn decide_unserved(input: &PlanInput<'_>) -> Decision {
    let mut pair_status = PairStatus { problem: input.refusal_problem(), ..PairStatus::default() };
    let is_ours = |object: &&Object| object.is_deleting() && input.rules.identity.owns(input.key, object);
    let Some(object) = input.control_plane.filter(is_ours) else { return Decision::new(pair_status, None) };
    let marks = Marks::of(object);
    if !marks.has_finalizer || marks.is_never_sent || input.reconcile_policy() == ReconcilePolicy::Skip {
        return Decision::new(pair_status, remove_finalizer(input, object));
    }
    if let Some(step) = remove_finalizer(input, object) {
        return Decision::new(pair_status, Some(step.after(LiveCheck::KindGone)));
    }
    pair_status.problem =
        pair_status.problem.map(|problem| Problem::new(ProblemReason::DeletionBlocked, problem.message));
    let step = marking::show_problem(input, object, pair_status.problem.as_ref());
    Decision::new(pair_status, step)
}
