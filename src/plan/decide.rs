//! From a pair to its next step: scope, then claims, then the matrix.

use kube::core::SelectorExt;

use super::{
    behaviour::{deletion, full, observe, orphan},
    builtin,
    input::{Decision, PairStatus, PlanInput},
    marking::{self, ReleasedBy},
    matrix::{Behaviour, Label},
    related::{self, RelatedRole},
    scope_check::{self, ScopeCheck, check_place},
    step::TriedStep,
};
use crate::{
    api::{Mode, OrphanReason, Problem, ProblemReason, ReconcilePolicy, State, marks::Marks},
    object::{MAX_DEPTH, Object, Side},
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
    if source.is_deleting() || !Marks::of(source).has_finalizer {
        return None;
    }
    // Its namespace may have gone with it.
    let workspace_namespace = input.workspace_namespace.or(input.control_plane_namespace);
    let before = PlanInput { workspace: Some(tombstone), workspace_namespace, ..*input };
    // Under `skip` nothing is written to the object that no longer exists.
    let decision = decide_with(&before, ReconcilePolicy::Skip);
    let was_handed_back =
        Label::of_workspace(Some(source), Some(tombstone)) != Label::Full || Marks::of(tombstone).is_ignored;
    let hand_back_was_refused = was_handed_back && !input.tried.is_empty();
    // A Job is never made again, so nothing waits while its result is retried.
    let may_pass = |tried: &TriedStep| {
        tried.action.copies_status()
            && tried.refusal().is_some_and(|refusal| refusal.problem.is_some() && !refusal.invalid)
    };
    let result_was_refused = builtin::runs_once(&input.rules.kind) && input.tried.iter().any(may_pass);
    if decision.step.is_none() && !hand_back_was_refused && !result_was_refused {
        return None;
    }
    Some(decision)
}

/// Whether the pair is one that its policy syncs: by its place, and then by `kinds` or by a parent.
pub fn check_scope(input: &PlanInput<'_>) -> ScopeCheck {
    check_scope_as(input, &related::role(input))
}

fn check_scope_as(input: &PlanInput<'_>, role: &RelatedRole) -> ScopeCheck {
    let place = check_place(input);
    if place != ScopeCheck::InScope || *role != RelatedRole::Unrelated {
        return place;
    }
    let is_related_mirror = Marks::of(input.control_plane).related_to.is_some();
    if !input.rules.is_in_spec() || is_related_mirror && !input.rules.modes.contains(&Mode::Observed) {
        return ScopeCheck::Excluded("no full parent names it, or it does not belong to the one that does");
    }
    let source = match input.behaviour() {
        Behaviour::Full(_) | Behaviour::Inert | Behaviour::Orphaned(OrphanReason::MissingInWorkspace) => {
            input.control_plane
        }
        Behaviour::Observe | Behaviour::Orphaned(OrphanReason::MissingInControlPlane) => input.workspace,
    };
    if !source.is_some_and(|source| input.rules.selector.matches(&source.meta.labels)) {
        return ScopeCheck::Excluded("its source does not match the kind's selector");
    }
    ScopeCheck::InScope
}

fn decide_with(input: &PlanInput<'_>, policy: ReconcilePolicy) -> Decision {
    let role = related::role(input);
    match check_scope_as(input, &role) {
        ScopeCheck::InScope => {}
        ScopeCheck::Excluded(_) => return never_synced(input).unwrap_or_else(|| release(input)),
        ScopeCheck::NamespaceNotCached => return without_namespace(input),
    }
    if input.is_source_outdated() {
        return outdated();
    }
    if let Some(problem) = input.control_plane_claim() {
        return report_only(problem);
    }
    if let Some(object) = input.control_plane.filter(|_| input.is_exported()) {
        return Decision::new(input.pair_status(None, None), marking::forget(input, object));
    }
    let is_deleting = input.control_plane.is_some_and(Object::is_deleting);
    match (&role, input.workspace) {
        (RelatedRole::Output(output), Some(source)) if !is_deleting => {
            return observe::decide_related(input, source, output);
        }
        (RelatedRole::FormerOutput, _) if !is_deleting => return observe::remove_related(input),
        _ => {}
    }
    let behaviour = input.behaviour();
    let workspace_claim = input.workspace_claim();
    let forbidden_mode = behaviour.mode().filter(|mode| !is_allowed(input, &role, *mode));

    if let Some(deleted) = input.control_plane
        && deleted.is_deleting()
    {
        return match behaviour {
            Behaviour::Full(writable) if forbidden_mode.is_none() && workspace_claim.is_none() => {
                deletion::decide(input, deleted, policy, writable)
            }
            Behaviour::Full(_) | Behaviour::Observe | Behaviour::Orphaned(_) | Behaviour::Inert => {
                Decision::new(
                    input.pair_status(None, workspace_claim),
                    deletion::remove_finalizer(input, deleted),
                )
            }
        };
    }
    if let Some(problem) = workspace_claim {
        // The source is ours, and must say why it does not go down. Its other marks stay as they are.
        let step =
            input.control_plane.and_then(|source| marking::show_problem(input, source, Some(&problem)));
        return Decision { step, ..report_only(problem) };
    }
    if let Some(mode) = forbidden_mode {
        // A workspace object that the policy may not mirror is none of its business.
        if input.control_plane.is_none() {
            return Decision::default();
        }
        return leave_alone(input, Some(mode_not_allowed(&role, mode)));
    }
    if role == RelatedRole::Input
        && let Some(problem) = related::credential_problem(input)
    {
        return leave_alone(input, Some(problem));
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

/// Whether the pair may be in `mode`, by its kind's `modes` or as a parent's input.
pub fn allows_mode(input: &PlanInput<'_>, mode: Mode) -> bool {
    is_allowed(input, &related::role(input), mode)
}

fn is_allowed(input: &PlanInput<'_>, role: &RelatedRole, mode: Mode) -> bool {
    match (role, mode) {
        (RelatedRole::Input, Mode::Full) => true,
        (RelatedRole::Input, Mode::Observed) => {
            input.workspace.is_some_and(|object| input.rules.covers(mode, object))
        }
        (RelatedRole::Unrelated | RelatedRole::Output(_) | RelatedRole::FormerOutput, _) => {
            input.rules.modes.contains(&mode)
        }
    }
}

fn mode_not_allowed(role: &RelatedRole, mode: Mode) -> Problem {
    if *role == RelatedRole::Input {
        let message = "the workspace has an object of this name that is not a copy, so this input cannot go down; \
                       choose another name, or label the workspace object full";
        return Problem::new(ProblemReason::ModeNotAllowed, message);
    }
    let mode = mode.as_str();
    let message = format!(
        "the pair would be {mode}, which the policy's modes for this kind leave out; add {mode} there, or relabel the workspace object"
    );
    Problem::new(ProblemReason::ModeNotAllowed, message)
}

/// A namespace usually just lags its objects in the caches. But one that is forced out leaves them behind.
fn without_namespace(input: &PlanInput<'_>) -> Decision {
    match (input.control_plane, input.control_plane_namespace) {
        (Some(source), None) if source.is_deleting() && Marks::of(source).has_finalizer => {
            let message = format!(
                "the control plane's namespace {} was removed before this deletion finished; create it again, \
                 and the deletion will wait for approval",
                source.meta.namespace
            );
            report_only(Problem::new(ProblemReason::NamespaceMissing, message))
        }
        _ => Decision::default(),
    }
}

/// Somebody has labelled `full` an object that no policy ever syncs, and must be told so.
fn never_synced(input: &PlanInput<'_>) -> Option<Decision> {
    let why = scope_check::why_full_is_in_vain(input)?;
    let message = format!("it is labelled full, but {why}; remove the label, or use another object");
    let problem = Problem::new(ProblemReason::NeverSynced, message);
    if input.control_plane.is_some_and(Object::is_deleting) || input.control_plane_claim().is_some() {
        return None;
    }
    Some(leave_alone(input, Some(problem)))
}

/// The pair is out of scope, so our marks come off.
fn release(input: &PlanInput<'_>) -> Decision {
    let status = PairStatus { problem: input.refusal_problem(), ..PairStatus::default() };
    let scope = input.rules.scope();
    let has_left_selector =
        input.workspace_namespace.is_some_and(|namespace| !scope.admits_labels(namespace));
    let is_taken_back =
        Marks::of(input.workspace).is_ignored || has_left_selector || input.behaviour() == Behaviour::Observe;
    let by = if input.workspace.is_some() && is_taken_back {
        ReleasedBy::Workspace
    } else {
        ReleasedBy::ControlPlane
    };
    let step =
        input.control_plane.and_then(|object| marking::release(&input.rules.identity, input.key, object, by));
    Decision::new(status, step.and_then(|step| input.offer(step)))
}

/// Nothing is written, not even to the source: a new version would hide that it has gone back.
fn outdated() -> Decision {
    let message = "the source is older than the one that its copy was made from, so the control plane has been \
                   restored; run syncer resume";
    let problem = Some(Problem::new(ProblemReason::Restored, message));
    Decision::new(PairStatus { state: Some(State::Full), orphan: None, problem }, None)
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
