//! A pair with one side missing. Absence never deletes anything in the workspace.

use crate::{
    api::{OrphanReason, State, marks},
    object::Object,
    plan::{
        input::{Decision, Orphan, PlanInput},
        marking, request,
        step::{LiveCheck, Step, Up},
    },
};

pub fn decide(input: &PlanInput<'_>, reason: OrphanReason) -> Decision {
    let marked = input.control_plane.and_then(|object| object.annotation(marks::ORPHANED_AT)?.parse().ok());
    let since = marked.unwrap_or(input.now);
    let mut pair_status = input.pair_status(Some(State::Orphaned), None);
    pair_status.orphan = Some(Orphan { reason, since });
    let Some(object) = input.control_plane else { return Decision::new(pair_status, None) };

    // `since` is rounded down to a second, so one more keeps the deletion from coming early.
    let lifetime = input.rules.delete_orphans_after.filter(|_| is_pure_mirror(object));
    let expiry = lifetime.and_then(|after| since.checked_add(after + std::time::Duration::from_secs(1)).ok());
    let expire = expiry.filter(|expiry| *expiry <= input.now).and_then(|_| {
        input.offer(
            Step::up(Up::Expire, request::delete_mirror(&input.rules.kind, object))
                .after(LiveCheck::CopyGone),
        )
    });
    let step = expire.or_else(|| marking::mark(input, object, &pair_status));
    Decision { pair_status, step, requeue_at: expiry.filter(|expiry| *expiry > input.now) }
}

/// Whether the syncer made the object and nobody else ever wrote to it.
fn is_pure_mirror(object: &Object) -> bool {
    let writers = &object.meta.managed_fields;
    object.annotation(marks::MIRRORED_UID).is_some()
        && object.annotation(marks::DISPLACED).is_none()
        && !writers.is_empty()
        && writers.iter().all(|entry| entry.manager == marks::FIELD_MANAGER)
}
