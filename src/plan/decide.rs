//! From a pair to its next step: scope, then claims, then the matrix.

use super::{
    behaviour::{deletion, full, observe, orphan},
    input::{Decision, PairStatus, PlanInput},
    marking,
    matrix::{Behaviour, Label},
    scope_check::{ScopeCheck, check_scope},
};
use crate::{
    api::{Mode, Problem, ProblemReason, ReconcilePolicy, marks},
    object::{MAX_DEPTH, Side},
};

/// The pair's status, and the one write that brings it closer to being in step.
pub fn decide(input: &PlanInput<'_>) -> Decision {
    match decide_from_tombstone(input) {
        Some(decision) => decision,
        None => decide_with(input, input.reconcile_policy()),
    }
}

/// What the last state of a deleted copy still calls for, if anything.
///
/// A copy may finish, or be handed back, and be deleted before we look. Without its last state we
/// would lose a Job's result, or provision again what was uninstalled.
pub fn decide_from_tombstone(input: &PlanInput<'_>) -> Option<Decision> {
    let (Some(source), None, Some(tombstone)) = (input.control_plane, input.workspace, input.tombstone)
    else {
        return None;
    };
    if source.is_deleting() || !source.has_finalizer(marks::OBJECT_FINALIZER) {
        return None;
    }
    // Its namespace may have gone with it.
    let workspace_namespace = input.workspace_namespace.or(input.control_plane_namespace);
    let before = PlanInput { workspace: Some(tombstone), workspace_namespace, ..*input };
    // Under `skip` nothing is written to the object that no longer exists.
    let decision = decide_with(&before, ReconcilePolicy::Skip);
    let was_handed_back = Label::of_workspace(Some(source), Some(tombstone)) != Label::Full;
    let hand_back_was_refused = was_handed_back && !input.refusals.is_empty();
    if decision.step.is_none() && !hand_back_was_refused {
        return None;
    }
    Some(decision)
}

fn decide_with(input: &PlanInput<'_>, policy: ReconcilePolicy) -> Decision {
    match check_scope(input) {
        ScopeCheck::InScope => {}
        ScopeCheck::Excluded(_) => return release(input),
        ScopeCheck::NamespaceNotCached => return Decision::default(),
    }
    if let Some(problem) = control_plane_claim(input) {
        return report_only(problem);
    }
    let behaviour = input.behaviour();
    let workspace_claim = workspace_claim(input);
    let forbidden_mode = behaviour.mode().filter(|mode| !input.rules.modes.contains(mode));

    if let Some(source) = input.control_plane
        && source.is_deleting()
    {
        return match behaviour {
            Behaviour::Full(writable) if forbidden_mode.is_none() && workspace_claim.is_none() => {
                deletion::decide(input, source, policy, writable)
            }
            Behaviour::Full(_) | Behaviour::Observe | Behaviour::Orphaned(_) | Behaviour::Inert => {
                Decision::new(
                    input.pair_status(None, workspace_claim),
                    deletion::remove_finalizer(input, source),
                )
            }
        };
    }
    if let Some(problem) = workspace_claim {
        return report_only(problem);
    }
    if let Some(mode) = forbidden_mode {
        // A workspace object that the policy may not mirror is none of its business.
        if input.control_plane.is_none() {
            return Decision::default();
        }
        return leave_alone(input, Some(mode_not_allowed(mode)));
    }
    for side in Side::BOTH {
        if input.object(side).is_some_and(|object| object.too_deep) {
            let message =
                format!("the object in the {side} is nested more than {MAX_DEPTH} levels deep; flatten it");
            return leave_alone(input, Some(Problem::new(ProblemReason::Rejected, message)));
        }
    }

    match (behaviour, input.control_plane, input.workspace) {
        (Behaviour::Full(writable), Some(source), _) => full::decide(input, source, policy, writable),
        (Behaviour::Observe, _, Some(source)) => observe::decide(input, source),
        (Behaviour::Orphaned(reason), _, _) => orphan::decide(input, reason),
        (Behaviour::Inert, _, _) | (Behaviour::Full(_), None, _) | (Behaviour::Observe, _, None) => {
            leave_alone(input, None)
        }
    }
}

/// The problem, if the control-plane object or its namespace is another policy's or workspace's.
fn control_plane_claim(input: &PlanInput<'_>) -> Option<Problem> {
    let identity = &input.rules.identity;
    if let Some(object) = input.control_plane {
        if identity.holds(input.key, object) {
            return None;
        }
        if let Some(other) = object.label(marks::POLICY)
            && other != identity.policy
            && input.peers.exists(other)
        {
            let message =
                format!("SyncPolicy {other} holds the control-plane object; narrow one of the two policies");
            return Some(Problem::new(ProblemReason::ClaimedElsewhere, message));
        }
        if let Some(problem) = identity.foreign_id(Side::ControlPlane, input.key, object) {
            return Some(problem);
        }
    }
    input.peers.namespace_claim(identity, input.key)
}

/// The problem, if the workspace object is the full copy of another control plane's source.
fn workspace_claim(input: &PlanInput<'_>) -> Option<Problem> {
    // An observed object keeps the id of a control plane that once held it, since we may not remove it.
    if Label::of_workspace(input.control_plane, input.workspace) != Label::Full {
        return None;
    }
    input.rules.identity.foreign_id(Side::Workspace, input.key, input.workspace?)
}

fn mode_not_allowed(mode: Mode) -> Problem {
    let mode = mode.as_str();
    let message = format!(
        "the pair would be {mode}, which the policy's modes for this kind leave out; add {mode} there, or relabel the workspace object"
    );
    Problem::new(ProblemReason::ModeNotAllowed, message)
}

/// The pair is out of scope, so our marks come off.
fn release(input: &PlanInput<'_>) -> Decision {
    let status = PairStatus { problem: input.refusal_problem(), ..PairStatus::default() };
    let step =
        input.control_plane.and_then(|object| marking::release(&input.rules.identity, input.key, object));
    Decision::new(status, step.and_then(|step| input.offer(step)))
}

/// The objects are not ours to write, so the problem shows on the policy alone.
fn report_only(problem: Problem) -> Decision {
    Decision::new(PairStatus { problem: Some(problem), ..PairStatus::default() }, None)
}

/// Reports the problem, if the pair has one, and holds no state or finalizer.
fn leave_alone(input: &PlanInput<'_>, problem: Option<Problem>) -> Decision {
    if input.control_plane.is_none() && problem.is_none() {
        return Decision::default();
    }
    let status = input.pair_status(None, problem);
    let step = input.control_plane.and_then(|object| marking::mark(input, object, &status));
    Decision::new(status, step)
}
