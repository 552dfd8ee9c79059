//! Whether a delete that was meant still had to wait: for approval, for others to join it, or for the guard.

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};

use super::super::object::{SET, annotation, deletion_timestamp, hold_setting, label, uid};
use super::super::world::Side;
use super::deletes::{is_delete_certainly_due, is_source};
use super::evidence::PairHistory;
use super::facts::{Facts, is_reconcile_policy};
use super::timeline::State;
use super::write::Write;
use crate::harness::prelude::*;

/// Three deletions within this time are a bulk.
const BULK_WINDOW: SignedDuration = SignedDuration::from_secs(5);

/// The times that matter to one delete.
#[derive(Clone, Copy)]
pub struct Times {
    pub source_deleted: Timestamp,
    pub oldest_read: Timestamp,
    pub received: Timestamp,
}

pub fn check(pair: &PairHistory<'_>, facts: &Facts<'_>, times: Times) -> Result<()> {
    if is_approved(pair, facts.source, times.source_deleted, times.received) {
        return Ok(());
    }
    if let Some(hold) = hold(pair, facts) {
        bail!("{hold}, and nobody approved");
    }
    let waited = times.received.duration_since(times.source_deleted);
    if is_held_in_bulk(pair, facts) {
        ensure!(!is_one_of_a_bulk(pair, facts.source, times), "it was deleted in bulk, and nobody approved");
        ensure!(waited >= BULK_WINDOW, "it did not wait for others to join it");
    }
    let guard = &facts.spec()["deletionGuard"];
    let (Some(max), Some(window)) = (guard["max"].as_u64(), guard["window"].as_str()) else { return Ok(()) };
    ensure!(waited >= window.parse()?, "it did not wait for the guard's window");
    // An input that waits for its parent's copy has not yet come before the guard.
    if pair.parent_of_input().is_some() {
        return Ok(());
    }
    let waiting = count_waiting(pair, times);
    ensure!(waiting <= max, "{waiting} deletions were waiting for the guard, and nobody approved");
    Ok(())
}

/// What holds the deletion, whichever others there are.
fn hold(pair: &PairHistory<'_>, facts: &Facts<'_>) -> Option<&'static str> {
    let setting = hold_setting(facts.spec(), pair.collection.kind);
    if setting == "always" {
        return Some("holdDeletions was always");
    }
    if facts.annotations(RECONCILE_POLICY).next().is_some_and(|(_, value)| !is_reconcile_policy(value)) {
        return Some("its reconcile-policy was unknown");
    }
    if is_allowed(facts) {
        return None;
    }
    if setting != "never" && facts.namespace.deleted_at.is_some() {
        return Some("its namespace was being deleted");
    }
    // Such a hold outlasts its cause, as when the rest of the bulk has gone.
    if matches!(annotation(facts.source, DELETION_HELD), Some("inBulk" | "onNamespaceDeletion")) {
        return Some("the source said that it was held");
    }
    None
}

fn is_allowed(facts: &Facts<'_>) -> bool {
    facts.annotations(ALLOW_DELETION).any(|(_, value)| value == "true")
}

/// Whether the deletion would be held if it were one of a bulk.
fn is_held_in_bulk(pair: &PairHistory<'_>, facts: &Facts<'_>) -> bool {
    hold_setting(facts.spec(), pair.collection.kind) == "inBulk" && !is_allowed(facts)
}

/// Only the sources that are still there count, since an operator that has restarted knows no others. The
/// first wrong delete of a bulk finds them all.
fn is_one_of_a_bulk(pair: &PairHistory<'_>, source: &Value, times: Times) -> bool {
    let Some(own) = deletion_timestamp(source) else { return false };
    let set_of = |pair: &PairHistory<'_>| {
        let states = pair.policy().between(times.received, times.received);
        states.last().and_then(|state| label(state.object?, SET)).map(String::from)
    };
    let set = set_of(pair);
    let mut deleted = vec![own];
    for other in pair.pairs_of_its_kind() {
        let is_in_group = other.collection.policy.name == pair.collection.policy.name
            || set.is_some() && set_of(&other) == set;
        let writes = other.history(Side::ControlPlane).writes_to(&other.key(Side::ControlPlane));
        if !is_in_group || writes.into_iter().any(Write::is_in_doubt) {
            continue;
        }
        let deleted_at = |state: &State<'_>| {
            state
                .object
                .filter(|other| is_source(other) && uid(other) != uid(source))
                .and_then(deletion_timestamp)
        };
        let states = other.object(Side::ControlPlane).between(times.received, times.received);
        // `None` is the least, so every state must show the deletion.
        deleted.extend(states.iter().map(deleted_at).min().flatten());
    }
    deleted.sort();
    // The timestamps are whole seconds, so three that are just 5 s apart leave a doubt.
    deleted.windows(3).any(|three| three.contains(&own) && three[2].duration_since(three[0]) < BULK_WINDOW)
}

/// An approval names the source's UID, or has a token that was first offered after the source's deletion.
fn is_approved(pair: &PairHistory<'_>, source: &Value, source_deleted: Timestamp, now: Timestamp) -> bool {
    let writes = pair.writes_to_policy();
    let was_offered_since = |token: &str| {
        let shows_it = |object: &Value| object["status"]["heldDeletions"]["token"] == token;
        let first = writes.iter().find(|write| shows_it(&write.request) || shows_it(&write.response));
        first.is_some_and(|write| write.received > source_deleted)
    };
    let by_people = writes.iter().filter(|write| !write.is_by_operator() && write.received < now);
    let mut approvals = by_people.filter_map(|write| annotation(&write.request, APPROVE_DELETIONS));
    approvals
        .any(|approval| approval.split(',').any(|named| named == uid(source)) || was_offered_since(approval))
}

/// The unapproved deletions that the guard must have known of. Those of the policy's other kinds are left
/// out, because a kind that cannot run does not hold up the rest.
fn count_waiting(pair: &PairHistory<'_>, times: Times) -> u64 {
    let mut waiting = 0;
    for other in pair.pairs_of_its_kind() {
        if other.collection.policy.name != pair.collection.policy.name {
            continue;
        }
        let states = other.object(Side::ControlPlane).between(times.oldest_read, times.received);
        let is_waiting = |state: &State<'_>| match (state.object, state.deleted_at) {
            (Some(source), Some(deleted_at)) => !is_approved(&other, source, deleted_at, times.received),
            _ => false,
        };
        if !states.iter().all(is_waiting) || !is_delete_certainly_due(&other, times.received) {
            continue;
        }
        // What has a hold of its own does not count towards the guard's limit.
        let sources: Vec<_> = states.iter().filter_map(|state| state.object).collect();
        let combinations = Facts::combinations(&other, &sources, times.oldest_read, times.received);
        if !combinations.iter().any(|facts| hold(&other, facts).is_some() || is_held_in_bulk(&other, facts)) {
            waiting += 1;
        }
    }
    waiting
}
