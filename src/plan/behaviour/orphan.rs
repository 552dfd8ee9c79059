//! A pair with one side missing. Absence never deletes anything in the workspace.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    api::{
        OrphanReason, State,
        marks::{self, Marks},
    },
    object::Object,
    plan::{
        content::redact,
        input::{Decision, Orphan, PlanInput},
        marking, request,
        step::Up,
    },
};

pub fn decide(input: &PlanInput<'_>, reason: OrphanReason) -> Decision {
    let marked = Marks::of(input.control_plane).orphaned_at.and_then(|since| since.parse().ok());
    let since = marked.unwrap_or(input.now);
    let problem = input.control_plane.and_then(|object| redact::exposed_in_orphan(input.rules, object));
    let mut pair_status = input.pair_status(Some(State::Orphaned), problem);
    pair_status.orphan = Some(Orphan { reason, since });
    let Some(object) = input.control_plane else { return Decision::new(pair_status, None) };

    let (mut step, mut requeue_at) = (None, None);
    match expiry(input, object, since) {
        Some(expiry) if expiry <= input.now => {
            step = input.offer(input.up(Up::Expire, request::delete_mirror(&input.rules.kind, object)));
        }
        Some(expiry) => requeue_at = Some(expiry),
        None => {}
    }
    let step = step.or_else(|| marking::mark(input, object, &pair_status));
    Decision { pair_status, step, requeue_at }
}

/// When `orphans.deleteAfter` deletes the orphan, if it ever does.
fn expiry(input: &PlanInput<'_>, orphan: &Object, since: Timestamp) -> Option<Timestamp> {
    let lifetime = input.rules.delete_orphans_after?;
    if !is_pure_mirror(orphan) {
        return None;
    }
    // `since` is rounded down to a second, so one more keeps the deletion from coming early.
    since.checked_add(lifetime + Duration::from_secs(1)).ok()
}

/// Whether the syncer made the object and nobody else ever wrote to it.
pub fn is_pure_mirror(object: &Object) -> bool {
    let writers = &object.meta.managed_fields;
    let marks = Marks::of(object);
    marks.mirrored_uid.is_some()
        && marks.displaced.is_none()
        && !writers.is_empty()
        && writers.iter().all(|entry| entry.manager == marks::FIELD_MANAGER)
}
