//! A pair with one side missing. Absence never deletes anything in the workspace.

use super::{Check, Decision, Orphan, Situation, Step, Up, request, stamp};
use crate::api::{Object, OrphanReason, State, marks};

pub fn decide(pair: &Situation<'_>, reason: OrphanReason) -> Decision {
    let marked = pair.control_plane.and_then(|object| object.annotation(marks::ORPHANED_AT)?.parse().ok());
    let since = marked.unwrap_or(pair.now);
    let mut standing = pair.standing(Some(State::Orphaned), None);
    standing.orphan = Some(Orphan { reason, since });
    let Some(object) = pair.control_plane else { return Decision::new(standing, None) };

    // `since` is rounded down to a second, so one more keeps the deletion from coming early.
    let lifetime = pair.rules.delete_orphans_after.filter(|_| is_pure_mirror(object));
    let expiry = lifetime.and_then(|after| since.checked_add(after + std::time::Duration::from_secs(1)).ok());
    let expire = expiry.filter(|expiry| *expiry <= pair.now).and_then(|_| {
        pair.offer(
            Step::up(Up::Expire, request::delete_mirror(&pair.rules.kind, object)).after(Check::CopyGone),
        )
    });
    let step = expire.or_else(|| stamp::mark(pair, object, &standing));
    Decision { standing, step, look_again: expiry.filter(|expiry| *expiry > pair.now) }
}

/// Whether the syncer made the object and nobody else ever wrote to it.
fn is_pure_mirror(object: &Object) -> bool {
    let writers = &object.meta.managed_fields;
    object.annotation(marks::MIRRORED_UID).is_some()
        && object.annotation(marks::DISPLACED).is_none()
        && !writers.is_empty()
        && writers.iter().all(|entry| entry.manager == marks::FIELD_MANAGER)
}
