//! What a source is told while its kind has no view of the workspace. Only its problem is ever written.

use jiff::Timestamp;

use super::{
    decide::check_scope, input::PlanInput, marking, matrix::Behaviour, scope_check::ScopeCheck, step::Step,
};
use crate::{
    api::{
        Mode, Problem, ProblemReason, ReadyReason, ReconcilePolicy, State,
        marks::{self, Marks},
    },
    object::Object,
};

/// Why a source is looked at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// It has a change that was seen not to go down.
    Changed,
    /// A list has found it. The workspace has been away at least since this time.
    Listed(Timestamp),
}

/// The step that shows on a source that its change has not gone down, because of `cause`. There is none for
/// an object that nobody has touched. `input` has no workspace object, since that cannot be known.
pub fn report(input: &PlanInput<'_>, evidence: Evidence, cause: ReadyReason) -> Option<Step> {
    let source = input.control_plane?;
    let marks = Marks::of(source);
    let is_new = marks.state.is_none() && marks.resource_id.is_none();
    let is_source = if is_new {
        !source.is_deleting() && would_go_down(input)
    } else {
        marks.state == Some(State::Full)
            && marks.has_finalizer
            && input.rules.identity.owns(input.key, source)
    };
    let was_touched = match evidence {
        Evidence::Changed => true,
        Evidence::Listed(since) => {
            is_new || source.is_deleting() && marks.hold.is_none() || was_edited_after(source, since)
        }
    };
    let is_skipped = input.reconcile_policy() == ReconcilePolicy::Skip && !source.is_deleting();
    if !is_source || !was_touched || is_skipped {
        return None;
    }
    // A source that shows a problem is written again only to record `--cascade=orphan`.
    let problem = marks.problem().unwrap_or_else(|| problem(input, cause));
    marking::show_problem(input, source, Some(&problem))
}

fn would_go_down(input: &PlanInput<'_>) -> bool {
    matches!(input.behaviour(), Behaviour::Full(_))
        && input.rules.modes.contains(&Mode::Full)
        && check_scope(input) == ScopeCheck::InScope
        && input.control_plane_claim().is_none()
}

/// Whether somebody else has written `source` after `since`, and after our own last write.
fn was_edited_after(source: &Object, since: Timestamp) -> bool {
    let last_write = |by_us: bool| {
        let entries = source.meta.managed_fields.iter();
        let entries = entries.filter(|entry| (entry.manager == marks::FIELD_MANAGER) == by_us);
        entries.filter_map(|entry| entry.time.as_deref()?.parse::<Timestamp>().ok()).max()
    };
    last_write(false) > last_write(true).max(Some(since))
}

/// Tenants read this, so it leaves the workspace's address and the server's words to the policy's status.
fn problem(input: &PlanInput<'_>, cause: ReadyReason) -> Problem {
    let (reason, why) = match cause {
        ReadyReason::Forbidden => (ProblemReason::Rejected, "refuses the syncer's credential"),
        ReadyReason::KindNotServed => (ProblemReason::Rejected, "does not serve this kind"),
        _ => (ProblemReason::ClusterUnreachable, "cannot be reached"),
    };
    let message = format!(
        "the workspace {why}, so the last change has not gone down yet; see the Ready condition of SyncPolicy {}",
        input.rules.identity.policy
    );
    Problem::new(reason, message)
}
