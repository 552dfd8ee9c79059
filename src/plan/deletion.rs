//! A control-plane object is being deleted. This is the only source of workspace deletes.

use serde_json::json;

use super::{
    Action, Check, Decision, Down, Situation, Step, Up, builtin, matrix::Writable, request, stamp, status,
};
use crate::api::{Mode, Object, ProblemReason, ReconcilePolicy, State, marks};

/// The deleted `source` is full, and no other control plane claims its copy.
pub fn decide(
    pair: &Situation<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Writable,
) -> Decision {
    let credential = pair.credential().err();
    let standing = pair.standing(Some(State::Full), credential.clone());
    // Without the finalizer it was never a source: a mirror, or an object deleted before we saw it.
    if !source.has_finalizer(marks::OBJECT_FINALIZER) || source.annotation(marks::MIRRORED_UID).is_some() {
        return Decision::new(pair.standing(None, None), let_go(pair, source));
    }
    let Some(copy) = pair.workspace else {
        return Decision::new(standing, let_go(pair, source).map(|step| step.after(Check::CopyGone)));
    };

    // A terminating namespace cannot get its Secret back, and would wait for us for ever.
    let stranded = pair.control_plane_namespace.is_some_and(Object::is_deleting)
        && standing
            .problem
            .as_ref()
            .is_some_and(|problem| problem.reason == ProblemReason::CredentialMissing);
    let down = match policy {
        _ if pair.crd_deleting || stranded => return Decision::new(standing, let_go(pair, source)),
        ReconcilePolicy::Skip => return Decision::new(standing, let_go(pair, source)),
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
        .and_then(|step| pair.offer(step.after(Check::DeletionMeant)))
        .or_else(|| status::copy(pair, source, copy, false).filter(|_| !source.too_deep && !copy.too_deep))
        .or_else(|| stamp::mark(pair, source, &standing));
    Decision::new(standing, step)
}

/// Removes what we, or the lack of a kubelet or volume controller, keep a deleted object waiting on.
pub fn let_go(pair: &Situation<'_>, object: &Object) -> Option<Step> {
    let kind = &pair.rules.kind;
    let mut meta = object.meta.clone();
    meta.finalizers.retain(|name| {
        name != marks::OBJECT_FINALIZER
            && !(kind.group_kind() == builtin::CLAIM && name == builtin::CLAIM_PROTECTION)
    });
    let lingers = kind.group_kind() == builtin::POD
        && meta.deletion_grace_period_seconds.is_some_and(|grace| grace > 0);
    let write = request::patch_marks(object, &meta)
        .or_else(|| lingers.then(|| request::delete_mirror(kind, object)))?;
    pair.offer(Step::up(Up::LetGo, write))
}

/// All that can be done while the workspace does not serve the kind: let our deleted objects go.
pub fn decide_unserved(pair: &Situation<'_>) -> Decision {
    let ours = |object: &&Object| object.is_deleting() && pair.rules.holder.holds(pair.key, object);
    let step = pair.control_plane.filter(ours).and_then(|object| let_go(pair, object));
    let refused = pair.refusal(Action::Up(Up::LetGo)).and_then(|refusal| refusal.problem.clone());
    let standing = super::Standing { problem: refused, ..Default::default() };
    Decision::new(standing, step.map(|step| step.after(Check::CrdGone)))
}
