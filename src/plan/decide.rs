//! From a pair to its next step: scope, then claims, then the matrix.

use kube::core::SelectorExt;

use super::{
    behaviour::{deletion, full, observe, orphan},
    content::builtin,
    input::{Decision, PairStatus, PlanInput},
    marking,
    matrix::{Behaviour, Label},
};
use crate::{
    api::{OrphanReason, Problem, ProblemReason, ReconcilePolicy, marks},
    object::{MAX_DEPTH, Side},
};

const SIDES: [Side; 2] = [Side::ControlPlane, Side::Workspace];

/// The pair's standing, and the one write that brings it closer to settled.
pub fn decide(input: &PlanInput<'_>) -> Decision {
    decide_from_tombstone(input).unwrap_or_else(|| decide_with(input, input.reconcile_policy()))
}

/// A copy may finish, or be handed back, and be deleted before we look. Its last state still counts,
/// or we would run the Job again or resurrect what was uninstalled.
pub fn decide_from_tombstone(input: &PlanInput<'_>) -> Option<Decision> {
    let source = input.control_plane.filter(|_| input.workspace.is_none() && input.tombstone.is_some())?;
    if source.is_deleting() || !source.has_finalizer(marks::OBJECT_FINALIZER) {
        return None;
    }
    // Its namespace may have gone with it.
    let workspace_namespace = input.workspace_namespace.or(input.control_plane_namespace);
    let before = PlanInput { workspace: input.tombstone, workspace_namespace, ..*input };
    let last = decide_with(&before, ReconcilePolicy::Skip);
    // A hand-back that was refused is still owed.
    let owed = !input.refusals.is_empty() && Label::of_workspace(input.tombstone) != Label::Full;
    (last.step.is_some() || owed).then_some(last)
}

fn decide_with(input: &PlanInput<'_>, policy: ReconcilePolicy) -> Decision {
    let (identity, behaviour) = (&input.rules.identity, Behaviour::of(input.control_plane, input.workspace));
    match in_scope(input, behaviour) {
        Some(Ok(())) => {}
        Some(Err(_)) => {
            let release =
                input.control_plane.and_then(|object| marking::release(identity, input.key, object));
            let problem = input.refusals.iter().find_map(|refusal| refusal.problem.clone());
            return Decision::new(
                PairStatus { problem, ..PairStatus::default() },
                release.and_then(|step| input.offer(step)),
            );
        }
        None => return Decision::default(),
    }

    let claimed = |problem| PairStatus { problem: Some(problem), ..PairStatus::default() };
    if let Some(problem) =
        input.control_plane.and_then(|object| identity.rival(input.key, object, input.policy_exists))
    {
        return Decision::new(claimed(problem), None);
    }
    // An observed object keeps the id of a control plane that once held it: we may not remove it.
    let copy = input.workspace.filter(|_| Label::of_workspace(input.workspace) == Label::Full);
    let foreign = copy.and_then(|copy| identity.foreign_id(Side::Workspace, input.key, copy));
    let allowed = behaviour.mode().is_none_or(|mode| input.rules.modes.contains(&mode));

    if let Some(source) = input.control_plane.filter(|source| source.is_deleting()) {
        return match behaviour {
            Behaviour::Full(writable) if allowed && foreign.is_none() => {
                deletion::decide(input, source, policy, writable)
            }
            Behaviour::Full(_) | Behaviour::Observe | Behaviour::Orphaned(_) | Behaviour::Inert => {
                Decision::new(input.pair_status(None, foreign), deletion::remove_finalizer(input, source))
            }
        };
    }
    if let Some(problem) = foreign {
        return Decision::new(claimed(problem), None);
    }
    if let Some(mode) = behaviour.mode().filter(|_| !allowed) {
        let mode = mode.as_str();
        let message = format!(
            "the pair would be {mode}, which the policy's modes for this kind leave out; add {mode} there, or relabel the workspace object"
        );
        return leave_alone(
            input,
            input.control_plane.map(|_| Problem::new(ProblemReason::ModeNotAllowed, message)),
        );
    }
    if let Some(side) =
        SIDES.into_iter().find(|side| input.object(*side).is_some_and(|object| object.too_deep))
    {
        let message =
            format!("the object in the {side} is nested more than {MAX_DEPTH} levels deep; flatten it");
        return leave_alone(input, Some(Problem::new(ProblemReason::Rejected, message)));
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

/// Reports the problem, if the pair has one, and holds no state or finalizer.
fn leave_alone(input: &PlanInput<'_>, problem: Option<Problem>) -> Decision {
    if input.control_plane.is_none() && problem.is_none() {
        return Decision::default();
    }
    let pair_status = input.pair_status(None, problem);
    let step = input.control_plane.and_then(|object| marking::mark(input, object, &pair_status));
    Decision::new(pair_status, step)
}

/// Why the pair is out of scope, if it is. `None` while an object's namespace has yet to reach the
/// cache: its labels and annotations count.
pub fn in_scope(input: &PlanInput<'_>, behaviour: Behaviour) -> Option<Result<(), &'static str>> {
    let (rules, scope) = (input.rules, input.rules.scope());
    let mut objects = SIDES.into_iter().filter_map(|side| input.object(side));
    if objects.clone().any(|object| object.label(marks::IGNORE) == Some("true")) {
        return Some(Err("it has the label sync.entigo.com/ignore=true"));
    }
    if objects.any(|object| builtin::is_cluster_own(&rules.kind, object)) || rules.is_named_secret(input.key)
    {
        return Some(Err("it is a cluster's, Helm's or a policy's own, and is never synced"));
    }
    if !scope.admits_name(input.key.namespace()) {
        return Some(Err("spec.namespaces leaves its namespace out"));
    }
    if !input.key.namespace().is_empty() {
        if SIDES.into_iter().any(|side| input.object(side).is_some() && input.namespace(side).is_none()) {
            return None;
        }
        if !scope.admits_labels(input.workspace_namespace.or(input.control_plane_namespace)?) {
            return Some(Err("its namespace does not match spec.namespaces.selector"));
        }
    }
    let source = match behaviour {
        Behaviour::Full(_) | Behaviour::Inert | Behaviour::Orphaned(OrphanReason::MissingInWorkspace) => {
            input.control_plane
        }
        Behaviour::Observe | Behaviour::Orphaned(OrphanReason::MissingInControlPlane) => input.workspace,
    };
    let selected = source.is_some_and(|source| rules.selector.matches(&source.meta.labels));
    Some(if selected { Ok(()) } else { Err("its source does not match the kind's selector") })
}
