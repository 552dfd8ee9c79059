//! A full pair: the finalizer first, then content down, then status up.

use super::{
    adopt, status,
    update::{self, Comparison, CopyUpdate},
};
use crate::{
    api::{
        Problem, ProblemReason, ReconcilePolicy, State,
        marks::{self, Marks},
    },
    object::{Object, Side},
    plan::{
        builtin::{self, NextRun, duplicates},
        content::redact,
        input::{Decision, PlanInput},
        marking,
        matrix::Writable,
        parent::{self, Inputs},
        step::{Down, Step},
    },
};

pub fn decide(
    input: &PlanInput<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Writable,
) -> Decision {
    let credential_problem = input.credential().err();
    // Under `skip`, or with no usable credential, the workspace is only read.
    let is_read_only = policy == ReconcilePolicy::Skip || credential_problem.is_some();
    let mut writable = if is_read_only { None } else { Some(writable) };
    let marks = Marks::of(source);
    if marks.has_been_mirrored() || marks.displaced.is_some() {
        return adopt::decide(input, source, writable, credential_problem);
    }

    let mut obstacle = credential_problem.or_else(|| redact::problem(input.rules, source));
    if obstacle.is_none() && writable.is_some() && input.workspace.is_none() {
        match parent::inputs(input, source) {
            Inputs::Ready => {}
            // The source is not marked yet, since a marked source counts as one that may have been sent.
            Inputs::Pending => return Decision::new(input.pair_status(Some(State::Full), None), None),
            Inputs::Blocked(problem) => obstacle = Some(problem),
        }
    }
    if obstacle.is_some() {
        writable = None;
    }
    let (problem, step) = match input.workspace {
        None => match provision(input, source, policy, writable) {
            Ok(step) => (obstacle, step),
            Err(problem) => (Some(problem), None),
        },
        Some(copy) => {
            let (problem, step) = keep_in_step(input, source, copy, writable);
            (obstacle.or(problem), step)
        }
    };
    let problem = problem.or_else(|| input.refusal_problem()).or_else(|| parent::problem(input, source));
    let pair_status = input.pair_status(Some(State::Full), problem);
    // Nothing goes down before the finalizer and the claim are on. The other marks wait for the step's
    // outcome, so that a problem is not taken off and put back with each retry.
    if step.is_some() && is_claimed(input, source) {
        return Decision::new(pair_status, step);
    }
    let step = marking::mark(input, source, &pair_status);
    Decision::new(pair_status, step)
}

/// Whether `source` has our finalizer, and names this policy and this copy.
fn is_claimed(input: &PlanInput<'_>, source: &Object) -> bool {
    let identity = &input.rules.identity;
    source.has_finalizer(marks::OBJECT_FINALIZER)
        && source.label(marks::POLICY) == Some(&identity.policy)
        && source.annotation(marks::RESOURCE_ID) == Some(&identity.resource_id(Side::ControlPlane, input.key))
}

/// The next step towards a copy that does not exist, or why there cannot be one.
fn provision(
    input: &PlanInput<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Option<Writable>,
) -> Result<Option<Step>, Problem> {
    let not_found = |why: &str| {
        Err(Problem::new(ProblemReason::NotFound, format!("the workspace has no copy, and {why}")))
    };
    let kind = &input.rules.kind;
    match builtin::next_run(kind, source, input.is_unsent()) {
        NextRun::NotNeeded => return Ok(None),
        NextRun::Refused(why) => return not_found(why),
        NextRun::Allowed if policy == ReconcilePolicy::Skip => {
            return not_found("the reconcile policy is skip; set it to manage to make one");
        }
        NextRun::Allowed => {}
    }
    let Some(writable) = writable else { return Ok(None) };
    let desired = update::new_copy(input, source);
    if let Some(duplicate) = duplicates::find(kind, &desired) {
        return Err(duplicate.problem(Side::ControlPlane));
    }
    let namespace_to_create = input.namespace_to_create(Side::Workspace)?;
    if !is_claimed(input, source) {
        return Ok(None);
    }
    if let Some(namespace) = namespace_to_create {
        return Ok(input.offer(input.down(writable, Down::CreateNamespace, namespace)));
    }
    // A Job's `never-sent` must come off before it is sent. The dry run keeps that from coming off, and going
    // back on, with every retry of a Job that the workspace still refuses.
    let action = if !input.is_unsent() {
        Down::Recreate
    } else if builtin::runs_once(kind) && Marks::of(source).is_never_sent {
        Down::TryCreate
    } else {
        Down::Create
    };
    Ok(input.offer(update::creation(input, source, desired, action, writable)))
}

/// The problem of a pair whose copy exists, and its next step: content down, or else status up.
fn keep_in_step(
    input: &PlanInput<'_>,
    source: &Object,
    copy: &Object,
    writable: Option<Writable>,
) -> (Option<Problem>, Option<Step>) {
    let update = CopyUpdate::from_source(input, source, copy);
    let (comparison, unsent_edit) = (update.compare(), update.unsent_edit.clone());
    let mut step = match writable {
        Some(writable) if !copy.is_deleting() => update.next_step(&comparison, writable),
        _ => None,
    };
    let in_step = comparison == Comparison::InStep && unsent_edit.is_none();
    let problem = match comparison {
        Comparison::Blocked(problem) => Some(problem),
        Comparison::InStep | Comparison::Differs => unsent_edit,
    };
    if step.is_none() {
        step = status::copy(input, source, copy, in_step);
    }
    (problem, step)
}

/// The next step that brings the content of `source` down to `copy`, unless it is there.
pub fn update_copy(
    input: &PlanInput<'_>,
    source: &Object,
    copy: &Object,
    writable: Writable,
) -> Option<Step> {
    if redact::problem(input.rules, source).is_some() {
        return None;
    }
    let update = CopyUpdate::from_source(input, source, copy);
    let comparison = update.compare();
    update.next_step(&comparison, writable)
}
