//! What the operator does about a step that failed: retry it quietly, or go on and show a problem.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    error::StepError,
    executor::LiveExecutor,
    retries::{Attempt, FailureKind},
    step_loop::{Recovery, StepLoop},
};
use crate::{
    api::{Problem, ProblemReason},
    cluster::{ErrorKind, WriteFailure},
    object::Side,
    plan::{Action, Down, Refusal, gate::Denial},
};

impl LiveExecutor<'_> {
    pub(super) fn count_failure(
        &mut self,
        steps: &mut StepLoop<'_>,
        action: Action,
        error: StepError,
    ) -> Recovery {
        let now = Instant::now();
        let Some(attempt) = attempt_of(&error, self.scratch.step_started.unwrap_or(now), now) else {
            return Recovery::Stop;
        };
        let earlier = self.progress.failed.unwrap_or(attempt);
        let gravest = if earlier.failure < attempt.failure { attempt } else { earlier };
        self.progress.failed =
            Some(Attempt { retry_after: earlier.retry_after.max(attempt.retry_after), ..gravest });
        if let (StepError::Request(side, _), false) = (&error, attempt.retry_after.is_zero()) {
            self.scratch.throttled = *side;
        }
        let lost_to_writer = action.side() == Side::Workspace
            && matches!(&error, StepError::Request(Some(Side::Workspace), error) if error.kind() == ErrorKind::Conflict)
            && steps.pair.objects.workspace.is_some();
        if lost_to_writer && !self.progress.lost_an_update {
            self.progress.lost_an_update = true;
            steps.state.conflicts += 1;
        }

        let is_problem = steps.state.retries.is_problem(&attempt, now);
        // If the watch shows nothing new, there is no other writer to blame.
        if is_problem && lost_to_writer && !steps.state.retries.would_repeat_failure() {
            return Recovery::Skip(Refusal::with(Some(outpaced(action))));
        }
        if is_problem {
            return Recovery::Skip(error.into_refusal(action));
        }
        // A busy copy may win many times in a row, and its status must keep coming up meanwhile.
        if lost_to_writer && matches!(action, Action::Down(Down::Update | Down::TakeFields | Down::Delete)) {
            return Recovery::Skip(Refusal::with(self.earlier_problem.clone()));
        }
        if let Some(problem) = error.into_refusal(action).problem {
            tracing::debug!(object = %steps.pair.key, "will retry: {}", problem.message);
        }
        Recovery::Stop
    }
}

/// `error` as a failure to count, unless it is none.
fn attempt_of(error: &StepError, started: Instant, now: Instant) -> Option<Attempt> {
    let mut attempt = Attempt {
        failure: FailureKind::Stale,
        started,
        answered_after: Duration::ZERO,
        retry_after: Duration::ZERO,
    };
    match error {
        StepError::Deferred | StepError::Stopping => return None,
        StepError::Blocked(_) | StepError::Denied(Denial::KindStillExists) => {
            attempt.failure = FailureKind::Refused
        }
        StepError::Denied(_) => {}
        StepError::Request(_, error) => {
            attempt.retry_after = error.retry_after();
            attempt.failure = match error.outcome() {
                WriteFailure::Conflict => FailureKind::Stale,
                WriteFailure::Failed => FailureKind::Transient,
                WriteFailure::Rejected => FailureKind::Refused,
            };
            if matches!(error.kind(), ErrorKind::WebhookFailed | ErrorKind::ServerError) {
                attempt.answered_after = now - started;
            }
        }
    }
    Some(attempt)
}

fn outpaced(action: Action) -> Problem {
    let message = format!(
        "cannot {}: another writer changes the workspace object faster than a write can reach it; pause that writer",
        action.describe()
    );
    Problem::new(ProblemReason::Contested, message)
}
