//! A control-plane object is being deleted. This is the only source of workspace deletes.

use serde_json::json;

use crate::{
    api::{Mode, ProblemReason, ReconcilePolicy, State, marks},
    object::Object,
    plan::{
        content::{builtin, status},
        input::{Decision, PlanInput},
        marking,
        matrix::Writable,
        request,
        step::{Action, Down, LiveCheck, Step, Up},
    },
};

/// The deleted `source` is full, and no other control plane claims its copy.
pub fn decide(
    input: &PlanInput<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Writable,
) -> Decision {
    let credential = input.credential().err();
    let pair_status = input.pair_status(Some(State::Full), credential.clone());
    // Without the finalizer it was never a source: a mirror, or an object deleted before we saw it.
    if !source.has_finalizer(marks::OBJECT_FINALIZER) || source.annotation(marks::MIRRORED_UID).is_some() {
        return Decision::new(input.pair_status(None, None), remove_finalizer(input, source));
    }
    let Some(copy) = input.workspace else {
        return Decision::new(
            pair_status,
            remove_finalizer(input, source).map(|step| step.after(LiveCheck::CopyGone)),
        );
    };

    // A terminating namespace cannot get its Secret back, and would wait for us for ever.
    let stranded = input.control_plane_namespace.is_some_and(Object::is_deleting)
        && pair_status
            .problem
            .as_ref()
            .is_some_and(|problem| problem.reason == ProblemReason::CredentialMissing);
    let down = match policy {
        _ if input.crd_deleting || stranded => {
            return Decision::new(pair_status, remove_finalizer(input, source));
        }
        ReconcilePolicy::Skip => return Decision::new(pair_status, remove_finalizer(input, source)),
        ReconcilePolicy::DetachOnDelete => {
            let relabel = json!({
                "labels": {marks::MANAGEMENT_POLICY: Mode::Observed.as_str()},
                "annotations": {marks::RESOURCE_ID: null},
            });
            Some(Step::down(writable, Down::Detach, request::patch_metadata(copy, relabel)))
        }
        ReconcilePolicy::Manage if copy.is_deleting() => None,
        ReconcilePolicy::Manage => Some(Step::down(writable, Down::Delete, request::delete_copy(copy))),
    };
    let step = down
        .filter(|_| credential.is_none())
        .and_then(|step| input.offer(step.after(LiveCheck::DeletionMeant)))
        .or_else(|| status::copy(input, source, copy, false).filter(|_| !source.too_deep && !copy.too_deep))
        .or_else(|| marking::mark(input, source, &pair_status));
    Decision::new(pair_status, step)
}

/// Removes what we, or the lack of a kubelet or volume controller, keep a deleted object waiting on.
pub fn remove_finalizer(input: &PlanInput<'_>, object: &Object) -> Option<Step> {
    let kind = &input.rules.kind;
    let mut meta = object.meta.clone();
    meta.finalizers.retain(|name| {
        name != marks::OBJECT_FINALIZER
            && !(kind.group_kind() == builtin::CLAIM && name == builtin::CLAIM_PROTECTION)
    });
    let lingers = kind.group_kind() == builtin::POD
        && meta.deletion_grace_period_seconds.is_some_and(|grace| grace > 0);
    let write = request::patch_marks(object, &meta)
        .or_else(|| lingers.then(|| request::delete_mirror(kind, object)))?;
    input.offer(Step::up(Up::RemoveFinalizer, write))
}

/// All that can be done while the workspace does not serve the kind: let our deleted objects go.
pub fn decide_unserved(input: &PlanInput<'_>) -> Decision {
    let ours = |object: &&Object| object.is_deleting() && input.rules.identity.holds(input.key, object);
    let step = input.control_plane.filter(ours).and_then(|object| remove_finalizer(input, object));
    let refused = input.refusal(Action::Up(Up::RemoveFinalizer)).and_then(|refusal| refusal.problem.clone());
    let pair_status = crate::plan::input::PairStatus { problem: refused, ..Default::default() };
    Decision::new(pair_status, step.map(|step| step.after(LiveCheck::CrdGone)))
}
