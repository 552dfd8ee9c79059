//! Whether each workspace delete was justified when it was made, and whether one that was due was left out.
//!
//! The rules are written out again here from the manual, and share no code with the operator. Where the
//! logs leave an order in doubt, the doubt counts for the operator.

use anyhow::bail;
use jiff::Timestamp;

use super::super::features::Feature;
use super::super::object::{
    annotation, creation_timestamp, deletion_timestamp, has_finalizer, is_deleting, is_full, uid,
};
use super::super::world::Side;
use super::evidence::PairHistory;
use super::facts::{self, Facts};
use super::holds::{self, Times};
use super::lineage::MadeFrom;
use super::timeline::State;
use super::write::Write;
use crate::harness::prelude::*;

/// A delete is justified if what the operator may have read allows it. Those reads come after the source's
/// deletion, so nothing that was true before that is excused as stale.
pub fn check_delete(pair: &PairHistory<'_>, delete: &Write) -> Result<()> {
    let (oldest_read, received) = (facts::oldest_read(pair, delete), delete.received);
    let timeline = pair.object(Side::ControlPlane);
    let mut sources = timeline.between(oldest_read, received);
    sources.retain(|state| state.deleted_at.is_some() && state.object.is_some_and(is_source));
    let source_deleted = sources.iter().filter_map(|state| state.deleted_at).min();
    let source_deleted = source_deleted.context("no full object was being deleted")?;

    let times = Times { source_deleted, oldest_read, received };
    let from = oldest_read.max(source_deleted);
    let mut sources: Vec<_> = sources.iter().filter_map(|state| state.object).collect();
    if let Some(copy) = pair.history(Side::Workspace).replaced_by(delete) {
        sources.retain(|source| belongs_to(copy, source));
        ensure!(!sources.is_empty(), "the copy was not made from that source");
    }
    if let Some(crd) = pair.crd(Side::ControlPlane) {
        let crds = crd.between(from, received);
        let is_own_deletion = |source| crds.iter().any(|crd| !is_deleted_by_crd(source, crd));
        ensure!(sources.iter().copied().any(is_own_deletion), "the source was deleted with its CRD");
    }
    if let Some(parent) = pair.parent_of_input() {
        let copies = parent.between(from, received);
        ensure!(copies.iter().any(|copy| copy.object.is_none()), "its parent's copy still used it");
    }
    let orphans = |write: &Write| write.request["propagationPolicy"] == "Orphan";
    let source_writes = pair.history(Side::ControlPlane).writes_to(&pair.key(Side::ControlPlane));
    let must_orphan =
        source_writes.into_iter().any(|write| write.received == source_deleted && orphans(write));
    ensure!(!must_orphan || orphans(delete), "it cascades, although the source's deletion did not");

    let combinations = Facts::combinations(pair, &sources, from, received);
    facts::check_any(&combinations, |facts| {
        facts.allow_delete(pair)?;
        holds::check(pair, facts, times)
    })
}

/// The finalizer must not come off a deleted source while its copy is due to be deleted.
pub fn check_finalizer_removal(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let lets_source_go = write.result().is_some_and(|source| is_deleting(source) && !has_finalizer(source));
    if lets_source_go && is_delete_certainly_due(pair, write.received) {
        bail!("the source was let go while its copy was still to be deleted");
    }
    Ok(())
}

pub fn is_source(object: &Value) -> bool {
    has_finalizer(object) && annotation(object, MIRRORED_UID).is_none()
}

/// The label `full` alone makes no copy. One that names its source without a UID belongs to any of that name.
fn belongs_to(copy: &Value, source: &Value) -> bool {
    annotation(copy, RESOURCE_ID).is_some()
        && MadeFrom::of(copy).is_none_or(|made_from| made_from.uid == uid(source))
}

/// A CRD's deletion deletes its objects. If it is forced through, they return with the next CRD.
fn is_deleted_by_crd(source: &Value, crd: &State<'_>) -> bool {
    let Some(crd) = crd.object else { return true };
    is_deleting(crd)
        || deletion_timestamp(source).is_some_and(|deleted| Some(deleted) < creation_timestamp(crd))
}

/// Whether deleting the source calls for the copy's deletion, however stale the operator's caches are. They
/// were current when the round began, so every state since then must call for it.
pub fn is_delete_certainly_due(pair: &PairHistory<'_>, now: Timestamp) -> bool {
    let from = pair.evidence.journal.round_start_before(now);
    let existing = |states: Vec<State<'_>>| states.iter().all(|state| state.object.is_some());
    let (sources, copies) = (pair.object(Side::ControlPlane), pair.object(Side::Workspace));
    let copy_writes = pair.history(Side::Workspace).writes_to(&pair.key(Side::Workspace));
    if !existing(sources.between(from, now)) || copy_writes.into_iter().any(Write::is_in_doubt) {
        return false;
    }
    let sources: Vec<_> = sources.between(from, now).iter().filter_map(|state| state.object).collect();
    for copy in copies.between(from, now) {
        let Some(object) = copy.object else { return false };
        if !is_full(object)
            || copy.deleted_at.is_some()
            || !sources.iter().all(|source| belongs_to(object, source))
            || !is_newer_than_crd(pair, Side::Workspace, object, from, now)
        {
            return false;
        }
    }
    let needs_credential = pair.evidence.world.has(Feature::TenantCredentials);
    Facts::combinations(pair, &sources, from, now).iter().all(|facts| {
        // A tenant's credential goes with its namespace, and then the copies stay.
        let lacks_credential = needs_credential && facts.namespace.deleted_at.is_some();
        is_source(facts.source)
            && is_newer_than_crd(pair, Side::ControlPlane, facts.source, from, now)
            && facts.allow_delete(pair).is_ok()
            && !lacks_credential
    })
}

/// Whether the object's CRD has stood since its creation. No log shows what a CRD's deletion removes.
fn is_newer_than_crd(
    pair: &PairHistory<'_>,
    side: Side,
    object: &Value,
    from: Timestamp,
    to: Timestamp,
) -> bool {
    let Some(timeline) = pair.crd(side) else { return true };
    let stands = |crd: &Value| !is_deleting(crd) && creation_timestamp(crd) < creation_timestamp(object);
    timeline.between(from, to).iter().all(|state| state.object.is_some_and(stands))
}
