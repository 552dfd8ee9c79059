//! A full pair: the finalizer first, then content down, then status up.

use super::{
    adopt,
    delivery::{self, Delivery, SlowDeletion, Withheld},
    status,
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
        step::{Action, Down, Step},
    },
};

pub fn decide(
    input: &PlanInput<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Writable,
) -> Decision {
    let mut access = match input.credential() {
        Err(problem) => Err(Withheld::Problem(problem)),
        Ok(_) if policy == ReconcilePolicy::Skip => Err(Withheld::Skipped),
        Ok(_) => Ok(writable),
    };
    let marks = Marks::of(source);
    if marks.has_been_mirrored() || marks.displaced.is_some() {
        return adopt::decide(input, source, access.ok(), input.credential().err());
    }

    if let (Ok(_) | Err(Withheld::Skipped), Some(problem)) = (&access, redact::problem(input.rules, source)) {
        access = Err(Withheld::Problem(problem));
    }
    if access.is_ok() && input.workspace.is_none() {
        match parent::inputs(input, source) {
            Inputs::Ready => {}
            // The input either arrives or gets a problem, and both wake this pair. The source is not marked
            // yet, since a marked source counts as one that may have been sent.
            Inputs::Pending => return Decision::new(input.pair_status(Some(State::Full), None), None),
            Inputs::Blocked(problem) => access = Err(Withheld::Problem(problem)),
        }
    }
    let ContentAndStatus { delivery, ignored_edit, status_step } = match input.workspace {
        None => ContentAndStatus::from(provision(input, source, policy, access)),
        Some(copy) => keep_in_step(input, source, copy, access),
    };
    let (content_step, problem) = delivery.into_parts();
    let managed_copy = input.workspace.filter(|_| policy != ReconcilePolicy::Skip);
    let (terminating, requeue_at) =
        SlowDeletion::review(managed_copy.and_then(SlowDeletion::of_copy), input.now);
    let problem = problem
        .or(terminating)
        .or(ignored_edit)
        .or_else(|| input.refusal_problem())
        .or_else(|| parent::problem(input, source));
    let pair_status = input.pair_status(Some(State::Full), problem);
    // Nothing goes down before the finalizer and the claim are on. The other marks wait for the step's
    // outcome, so that a problem is not taken off and put back with each retry.
    let step = content_step
        .or(status_step)
        .filter(|_| is_claimed(input, source))
        .or_else(|| marking::mark(input, source, &pair_status));
    Decision { pair_status, step, requeue_at }
}

/// Permission to write in the workspace, or why it may only be read.
type Access = Result<Writable, Withheld>;

struct ContentAndStatus {
    delivery: Delivery,
    /// An edit of the source that does not go down with the rest, because its field is ignored.
    ignored_edit: Option<Problem>,
    status_step: Option<Step>,
}

impl From<Delivery> for ContentAndStatus {
    fn from(delivery: Delivery) -> Self {
        Self { delivery, ignored_edit: None, status_step: None }
    }
}

/// Whether `source` has our finalizer, and names this policy and this copy.
fn is_claimed(input: &PlanInput<'_>, source: &Object) -> bool {
    let identity = &input.rules.identity;
    source.has_finalizer(marks::OBJECT_FINALIZER)
        && source.label(marks::POLICY) == Some(&identity.policy)
        && source.annotation(marks::RESOURCE_ID) == Some(&identity.resource_id(Side::ControlPlane, input.key))
}

/// The way to a copy that does not exist.
fn provision(input: &PlanInput<'_>, source: &Object, policy: ReconcilePolicy, access: Access) -> Delivery {
    let not_found = |why: &str| {
        Delivery::blocked(Problem::new(
            ProblemReason::NotFound,
            format!("the workspace has no copy, and {why}"),
        ))
    };
    let kind = &input.rules.kind;
    let writable = match (builtin::next_run(kind, source, input.is_unsent()), access) {
        (NextRun::Refused(why), _) => return not_found(why),
        (NextRun::Allowed, _) if policy == ReconcilePolicy::Skip => {
            return not_found("the reconcile policy is skip; set it to manage to make one");
        }
        (_, Err(withheld)) => return Delivery::Withheld(withheld),
        (NextRun::NotNeeded, Ok(_)) => return Delivery::Withheld(Withheld::Finished),
        (NextRun::Allowed, Ok(writable)) => writable,
    };
    let desired = update::new_copy(input, source);
    if let Some(duplicate) = duplicates::find(kind, &desired) {
        return Delivery::blocked(duplicate.problem(Side::ControlPlane));
    }
    let namespace_to_create = match input.namespace_to_create(Side::Workspace) {
        Ok(write) => write,
        Err(problem) => return Delivery::blocked(problem),
    };
    if !is_claimed(input, source) {
        return Delivery::Withheld(Withheld::MarksFirst);
    }
    if let Some(namespace) = namespace_to_create {
        return Delivery::attempt(input, input.down(writable, Down::CreateNamespace, namespace));
    }
    // A Job's `never-sent` must come off before it is sent. The dry run keeps that from coming off, and going
    // back on, with every retry of a Job that the workspace still refuses.
    let action = if input.tried(Action::Down(Down::Create)).is_some() {
        // A create that got no answer leaves the source counting as sent, but this reconcile has had its try.
        Down::Create
    } else if !input.is_unsent() {
        Down::Recreate
    } else if builtin::runs_once(kind) && Marks::of(source).is_never_sent {
        Down::TryCreate
    } else {
        Down::Create
    };
    Delivery::attempt(input, update::creation(input, source, desired, action, writable))
}

/// Content goes down to a copy that exists. Status comes up when there is no content to send.
fn keep_in_step(input: &PlanInput<'_>, source: &Object, copy: &Object, access: Access) -> ContentAndStatus {
    let update = CopyUpdate::from_source(input, source, copy);
    let (comparison, ignored_edit) = (update.compare(), update.unsent_edit.clone());
    let in_step = comparison == Comparison::InStep && ignored_edit.is_none();
    let delivery = match (access, comparison) {
        (Err(Withheld::Problem(problem)), _) | (_, Comparison::Blocked(problem)) => {
            Delivery::blocked(problem)
        }
        (Err(withheld), _) => Delivery::Withheld(withheld),
        (Ok(_), Comparison::Differs)
            if copy.is_deleting() && update::would_change_content(input, source, copy) =>
        {
            Delivery::blocked(delivery::copy_terminating(copy))
        }
        (Ok(_), _) if copy.is_deleting() => Delivery::Arrived,
        (Ok(writable), comparison) => update.deliver(comparison, writable),
    };
    let status_step = match delivery {
        Delivery::Next(_) => None,
        Delivery::Arrived | Delivery::Withheld(_) => status::copy(input, source, copy, in_step),
    };
    ContentAndStatus { delivery, ignored_edit, status_step }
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
    update.deliver(comparison, writable).into_step()
}
