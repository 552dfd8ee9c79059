//! From a pair to its next step: scope, then claims, then the matrix.

use kube::core::SelectorExt;

use super::{
    Behaviour, Decision, Label, Situation, Standing, builtin, deletion, full, observe, orphan, stamp,
};
use crate::api::{MAX_DEPTH, OrphanReason, Problem, ProblemReason, ReconcilePolicy, Side, marks};

const SIDES: [Side; 2] = [Side::ControlPlane, Side::Workspace];

/// The pair's standing, and the one write that brings it closer to settled.
pub fn decide(pair: &Situation<'_>) -> Decision {
    farewell(pair).unwrap_or_else(|| decide_with(pair, pair.reconcile_policy()))
}

/// A copy may finish, or be handed back, and be deleted before we look. Its last state still counts,
/// or we would run the Job again or resurrect what was uninstalled.
pub fn farewell(pair: &Situation<'_>) -> Option<Decision> {
    let source = pair.control_plane.filter(|_| pair.workspace.is_none() && pair.departed.is_some())?;
    if source.is_deleting() || !source.has_finalizer(marks::OBJECT_FINALIZER) {
        return None;
    }
    // Its namespace may have gone with it.
    let workspace_namespace = pair.workspace_namespace.or(pair.control_plane_namespace);
    let before = Situation { workspace: pair.departed, workspace_namespace, ..*pair };
    let last = decide_with(&before, ReconcilePolicy::Skip);
    // A hand-back that was refused is still owed.
    let owed = !pair.refusals.is_empty() && Label::of_workspace(pair.departed) != Label::Full;
    (last.step.is_some() || owed).then_some(last)
}

fn decide_with(pair: &Situation<'_>, policy: ReconcilePolicy) -> Decision {
    let (holder, behaviour) = (&pair.rules.holder, Behaviour::of(pair.control_plane, pair.workspace));
    match in_scope(pair, behaviour) {
        Some(Ok(())) => {}
        Some(Err(_)) => {
            let release = pair.control_plane.and_then(|object| stamp::release(holder, pair.key, object));
            let problem = pair.refusals.iter().find_map(|refusal| refusal.problem.clone());
            return Decision::new(
                Standing { problem, ..Standing::default() },
                release.and_then(|step| pair.offer(step)),
            );
        }
        None => return Decision::default(),
    }

    let claimed = |problem| Standing { problem: Some(problem), ..Standing::default() };
    if let Some(problem) =
        pair.control_plane.and_then(|object| holder.rival(pair.key, object, pair.policy_exists))
    {
        return Decision::new(claimed(problem), None);
    }
    // An observed object keeps the id of a control plane that once held it: we may not remove it.
    let copy = pair.workspace.filter(|_| Label::of_workspace(pair.workspace) == Label::Full);
    let foreign = copy.and_then(|copy| holder.foreign_id(Side::Workspace, pair.key, copy));
    let allowed = behaviour.mode().is_none_or(|mode| pair.rules.modes.contains(&mode));

    if let Some(source) = pair.control_plane.filter(|source| source.is_deleting()) {
        return match behaviour {
            Behaviour::Full(writable) if allowed && foreign.is_none() => {
                deletion::decide(pair, source, policy, writable)
            }
            Behaviour::Full(_) | Behaviour::Observe | Behaviour::Orphaned(_) | Behaviour::Inert => {
                Decision::new(pair.standing(None, foreign), deletion::let_go(pair, source))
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
            pair,
            pair.control_plane.map(|_| Problem::new(ProblemReason::ModeNotAllowed, message)),
        );
    }
    if let Some(side) =
        SIDES.into_iter().find(|side| pair.object(*side).is_some_and(|object| object.too_deep))
    {
        let message =
            format!("the object in the {side} is nested more than {MAX_DEPTH} levels deep; flatten it");
        return leave_alone(pair, Some(Problem::new(ProblemReason::Rejected, message)));
    }

    match (behaviour, pair.control_plane, pair.workspace) {
        (Behaviour::Full(writable), Some(source), _) => full::decide(pair, source, policy, writable),
        (Behaviour::Observe, _, Some(source)) => observe::decide(pair, source),
        (Behaviour::Orphaned(reason), _, _) => orphan::decide(pair, reason),
        (Behaviour::Inert, _, _) | (Behaviour::Full(_), None, _) | (Behaviour::Observe, _, None) => {
            leave_alone(pair, None)
        }
    }
}

/// Reports the problem, if the pair has one, and holds no state or finalizer.
fn leave_alone(pair: &Situation<'_>, problem: Option<Problem>) -> Decision {
    if pair.control_plane.is_none() && problem.is_none() {
        return Decision::default();
    }
    let standing = pair.standing(None, problem);
    let step = pair.control_plane.and_then(|object| stamp::mark(pair, object, &standing));
    Decision::new(standing, step)
}

/// Why the pair is out of scope, if it is. `None` while an object's namespace has yet to reach the
/// cache: its labels and annotations count.
pub fn in_scope(pair: &Situation<'_>, behaviour: Behaviour) -> Option<Result<(), &'static str>> {
    let (rules, scope) = (pair.rules, pair.rules.scope());
    let mut objects = SIDES.into_iter().filter_map(|side| pair.object(side));
    if objects.clone().any(|object| object.label(marks::IGNORE) == Some("true")) {
        return Some(Err("it has the label sync.entigo.com/ignore=true"));
    }
    if objects.any(|object| builtin::is_cluster_own(&rules.kind, object)) || rules.is_named_secret(pair.key) {
        return Some(Err("it is a cluster's, Helm's or a policy's own, and is never synced"));
    }
    if !scope.admits_name(pair.key.namespace()) {
        return Some(Err("spec.namespaces leaves its namespace out"));
    }
    if !pair.key.namespace().is_empty() {
        if SIDES.into_iter().any(|side| pair.object(side).is_some() && pair.namespace(side).is_none()) {
            return None;
        }
        if !scope.admits_labels(pair.workspace_namespace.or(pair.control_plane_namespace)?) {
            return Some(Err("its namespace does not match spec.namespaces.selector"));
        }
    }
    let source = match behaviour {
        Behaviour::Full(_) | Behaviour::Inert | Behaviour::Orphaned(OrphanReason::MissingInWorkspace) => {
            pair.control_plane
        }
        Behaviour::Observe | Behaviour::Orphaned(OrphanReason::MissingInControlPlane) => pair.workspace,
    };
    let selected = source.is_some_and(|source| rules.selector.matches(&source.meta.labels));
    Some(if selected { Ok(()) } else { Err("its source does not match the kind's selector") })
}
