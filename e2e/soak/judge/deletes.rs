//! Whether each workspace delete was justified when it was made, and whether one that was due was left out.
//!
//! The rules are written out again here from the manual, and share no code with the operator. Where the
//! logs leave an order in doubt, the doubt counts for the operator.

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};

use super::super::features::Feature;
use super::super::object::{
    annotation, creation_timestamp, deletion_timestamp, has_finalizer, is_deleting, is_full, items,
};
use super::super::world::{ClusterRef, Side};
use super::evidence::PairHistory;
use super::timeline::State;
use super::write::Write;
use crate::harness::prelude::*;

/// A delete may rest on reads that are 5 s old, and takes a moment to arrive.
const OLDEST_READ: SignedDuration = SignedDuration::from_secs(6);

/// One combination of states that the operator may have read.
struct Facts<'a> {
    policy: State<'a>,
    source: &'a Value,
    namespace: State<'a>,
}

/// The times that matter to one delete.
#[derive(Clone, Copy)]
struct Times {
    source_deleted: Timestamp,
    oldest_read: Timestamp,
    received: Timestamp,
}

/// A delete is justified if what the operator may have read allows it. Those reads come after the source's
/// deletion, so nothing that was true before that is excused as stale.
pub fn check_delete(pair: &PairHistory<'_>, delete: &Write) -> Result<()> {
    let received = delete.received;
    let oldest_read =
        pair.evidence.journal.earliest_sending(pair.collection.policy.workspace, received) - OLDEST_READ;
    let timeline = pair.object(Side::ControlPlane);
    let mut sources = timeline.between(oldest_read, received);
    sources.retain(|state| state.deleted_at.is_some() && state.object.is_some_and(is_source));
    let source_deleted = sources.iter().filter_map(|state| state.deleted_at).min();
    let source_deleted = source_deleted.context("no full object was being deleted")?;

    let times = Times { source_deleted, oldest_read, received };
    let from = oldest_read.max(source_deleted);
    let sources: Vec<_> = sources.iter().filter_map(|state| state.object).collect();
    if let Some(crd) = pair.crd(Side::ControlPlane) {
        let crds = crd.between(from, received);
        let is_own_deletion = |source| crds.iter().any(|crd| !is_deleted_by_crd(source, crd));
        ensure!(sources.iter().copied().any(is_own_deletion), "the source was deleted with its CRD");
    }
    if let Some(parent) = pair.parent_of_input() {
        let copies = parent.between(from, received);
        ensure!(copies.iter().any(|copy| copy.object.is_none()), "its parent's copy still used it");
    }
    let mut verdict = Ok(());
    for facts in combinations(pair, &sources, from, received) {
        verdict = facts.allow_delete(pair).and_then(|()| facts.check_holds(pair, times));
        if verdict.is_ok() {
            break;
        }
    }
    verdict
}

/// The finalizer must not come off a deleted source while its copy is due to be deleted.
pub fn check_finalizer_removal(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let lets_source_go = write.result().is_some_and(|source| is_deleting(source) && !has_finalizer(source));
    if lets_source_go && is_delete_certainly_due(pair, write.received) {
        bail!("the source was let go while its copy was still to be deleted");
    }
    Ok(())
}

fn is_source(object: &Value) -> bool {
    has_finalizer(object) && annotation(object, MIRRORED_UID).is_none()
}

/// A CRD's deletion deletes its objects. If it is forced through, they return with the next CRD.
fn is_deleted_by_crd(source: &Value, crd: &State<'_>) -> bool {
    let Some(crd) = crd.object else { return true };
    is_deleting(crd)
        || deletion_timestamp(source).is_some_and(|deleted| Some(deleted) < creation_timestamp(crd))
}

fn combinations<'a>(
    pair: &PairHistory<'a>,
    sources: &[&'a Value],
    from: Timestamp,
    to: Timestamp,
) -> Vec<Facts<'a>> {
    let namespaces = pair.namespace().between(from, to);
    let mut all = Vec::new();
    for policy in pair.policy().between(from, to) {
        for source in sources {
            for namespace in &namespaces {
                all.push(Facts { policy, source, namespace: *namespace });
            }
        }
    }
    all
}

/// Whether deleting the source calls for the copy's deletion, however stale the operator's caches are. They
/// were current when the round began, so every state since then must call for it.
fn is_delete_certainly_due(pair: &PairHistory<'_>, now: Timestamp) -> bool {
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
            || !is_newer_than_crd(pair, Side::Workspace, object, from, now)
        {
            return false;
        }
    }
    let needs_credential = pair.evidence.world.has(Feature::TenantCredentials);
    combinations(pair, &sources, from, now).iter().all(|facts| {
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

impl Facts<'_> {
    fn spec(&self) -> &Value {
        self.policy.object.map_or(&Value::Null, |policy| &policy["spec"])
    }

    fn allow_delete(&self, pair: &PairHistory<'_>) -> Result<()> {
        ensure!(self.policy.object.is_some() && self.policy.deleted_at.is_none(), "the policy was deleted");
        let spec = self.spec();
        ensure!(spec["suspend"] != true, "the policy was suspended");
        let namespace = json!(pair.collection.namespace(Side::Workspace));
        ensure!(
            !items(&spec["namespaces"]["exclude"]).contains(&namespace),
            "the policy excluded the namespace"
        );
        ensure!(pair.evidence.world.selects(self.source), "the selector left the source out");

        let of_namespace =
            self.namespace.object.and_then(|namespace| annotation(namespace, RECONCILE_POLICY));
        let reconcile_policies = [
            ("source", annotation(self.source, RECONCILE_POLICY)),
            ("namespace", of_namespace),
            ("policy", spec["defaultReconcilePolicy"].as_str()),
        ];
        for (place, value) in reconcile_policies {
            match value {
                Some("manage") => break,
                Some(value) => bail!("the {place} said {value}"),
                None => {}
            }
        }
        Ok(())
    }

    /// Whether `holdDeletions` covers the pair.
    fn is_held(&self, pair: &PairHistory<'_>) -> bool {
        let entry =
            items(&self.spec()["kinds"]).iter().find(|entry| entry["kind"] == pair.collection.kind.kind);
        match entry.and_then(|entry| entry["holdDeletions"].as_str()) {
            Some("always") => true,
            Some("onNamespaceDeletion") => self.namespace.deleted_at.is_some(),
            _ => false,
        }
    }

    fn check_holds(&self, pair: &PairHistory<'_>, times: Times) -> Result<()> {
        if is_approved(pair, times.source_deleted, times.received) {
            return Ok(());
        }
        ensure!(!self.is_held(pair), "holdDeletions held it, and nobody approved");
        let guard = &self.spec()["deletionGuard"];
        let (Some(max), Some(window)) = (guard["max"].as_u64(), guard["window"].as_str()) else {
            return Ok(());
        };
        let waited = times.received.duration_since(times.source_deleted);
        ensure!(waited >= window.parse()?, "it did not wait for the guard's window");
        // An input that waits for its parent's copy has not yet come before the guard.
        if pair.parent_of_input().is_some() {
            return Ok(());
        }
        let waiting = count_waiting(pair, times);
        ensure!(waiting <= max, "{waiting} deletions were waiting for the guard, and nobody approved");
        Ok(())
    }
}

/// An approval covers only the deletions that came before it.
fn is_approved(pair: &PairHistory<'_>, source_deleted: Timestamp, now: Timestamp) -> bool {
    pair.writes_to_policy().iter().any(|write| {
        !write.is_by_operator()
            && annotation(&write.request, APPROVE_DELETIONS).is_some()
            && (source_deleted..now).contains(&write.received)
    })
}

/// The unapproved deletions that the guard must have known of. Those of the policy's other kinds are left
/// out, because a kind that cannot run does not hold up the rest.
fn count_waiting(pair: &PairHistory<'_>, times: Times) -> u64 {
    let mut waiting = 0;
    for key in pair.history(Side::ControlPlane).keys() {
        let Some(other) = pair.evidence.pair_of(ClusterRef::ControlPlane, key) else { continue };
        let (ours, theirs) = (pair.collection, other.collection);
        if theirs.policy.name != ours.policy.name || theirs.kind.kind != ours.kind.kind {
            continue;
        }
        let states = other.object(Side::ControlPlane).between(times.oldest_read, times.received);
        let is_waiting = |state: &State<'_>| {
            state.deleted_at.is_some_and(|deleted_at| !is_approved(&other, deleted_at, times.received))
        };
        if !states.iter().all(is_waiting) || !is_delete_certainly_due(&other, times.received) {
            continue;
        }
        // What `holdDeletions` holds does not count towards the guard's limit.
        let sources: Vec<_> = states.iter().filter_map(|state| state.object).collect();
        let facts = combinations(&other, &sources, times.oldest_read, times.received);
        if !facts.iter().any(|facts| facts.is_held(&other)) {
            waiting += 1;
        }
    }
    waiting
}
