//! What becomes of a full source's content. The functions that could send it return a [`Delivery`], so a
//! branch that sends nothing has to say why.

use jiff::{SignedDuration, Timestamp};

use crate::{
    api::{Problem, ProblemReason},
    object::Object,
    plan::{input::PlanInput, step::Step},
};

/// Most deletions finish sooner, and are nobody's problem.
const USUAL_DELETION: SignedDuration = SignedDuration::from_secs(15);

pub enum Delivery {
    /// The copy has the source's content.
    Arrived,
    /// The next write towards that.
    Next(Step),
    Withheld(Withheld),
}

/// Why content that the copy lacks is not sent.
pub enum Withheld {
    /// The source shows this.
    Problem(Problem),
    /// The source, its namespace or its policy asks for `skip`.
    Skipped,
    /// The source is a Job that has finished, and needs no copy.
    Finished,
    /// The source must have our finalizer first. That is the decision's step.
    MarksFirst,
    /// The write is tried again soon. A failure that lasts comes back as a problem.
    Retrying,
}

impl Delivery {
    /// `step`, or why it was not carried out earlier in this reconcile.
    pub fn attempt(input: &PlanInput<'_>, step: Step) -> Self {
        match input.tried(step.action()) {
            None => Self::Next(step),
            Some(tried) => tried.problem().cloned().map_or(Self::Withheld(Withheld::Retrying), Self::blocked),
        }
    }

    pub fn blocked(problem: Problem) -> Self {
        Self::Withheld(Withheld::Problem(problem))
    }

    pub fn into_step(self) -> Option<Step> {
        self.into_parts().0
    }

    /// The write to make, and the problem to show.
    pub fn into_parts(self) -> (Option<Step>, Option<Problem>) {
        match self {
            Self::Next(step) => (Some(step), None),
            Self::Withheld(Withheld::Problem(problem)) => (None, Some(problem)),
            Self::Arrived
            | Self::Withheld(
                Withheld::Skipped | Withheld::Finished | Withheld::MarksFirst | Withheld::Retrying,
            ) => (None, None),
        }
    }
}

/// A wait for a deletion, which becomes a problem if it lasts.
pub struct SlowDeletion {
    problem: Problem,
    overdue_at: Timestamp,
}

impl SlowDeletion {
    /// None unless `deleted` is being deleted.
    pub fn new(deleted: &Object, problem: Problem) -> Option<Self> {
        let overdue_at = deleted.meta.deletion_timestamp?.checked_add(USUAL_DELETION).ok()?;
        Some(Self { problem, overdue_at })
    }

    pub fn of_copy(copy: &Object) -> Option<Self> {
        if copy.is_deleting() { Self::new(copy, copy_terminating(copy)) } else { None }
    }

    /// The problem if it is overdue, and otherwise when to look again.
    pub fn review(wait: Option<Self>, now: Timestamp) -> (Option<Problem>, Option<Timestamp>) {
        match wait {
            Some(wait) if wait.overdue_at <= now => (Some(wait.problem), None),
            Some(wait) => (None, Some(wait.overdue_at)),
            None => (None, None),
        }
    }
}

pub fn copy_terminating(copy: &Object) -> Problem {
    let message = match copy.meta.finalizers.as_slice() {
        [] => "the workspace copy is being deleted, and waits for its grace period or its kubelet".into(),
        finalizers => format!(
            "the workspace copy is being deleted, and is held by the finalizers {}; see why their controllers \
             have not finished",
            finalizers.join(", ")
        ),
    };
    Problem::new(ProblemReason::CopyTerminating, message)
}
