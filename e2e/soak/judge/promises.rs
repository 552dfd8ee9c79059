//! The promises, checked against every write that the operator made or tried to make.
//!
//! Each write names the version that it is conditional on, and an earlier answer in the log shows that
//! version. So the checks know what the operator wrote over, without trusting any cache.

use super::super::features::Feature;
use super::super::object::{
    CHILD, PLACEHOLDER, annotation, content, is_full, is_mirror, label, ready_reason,
};
use super::super::world::{ClusterRef, Side};
use super::evidence::{Evidence, PairHistory};
use super::write::Write;
use super::{deletes, fan_out, lineage};
use crate::harness::prelude::*;

/// More writes than any one change to a pair calls for.
const MOST_WRITES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    ObservedIsUntouched,
    DeletesAreJustified,
    ManagerIsKept,
    /// Nothing is written outside the policies' scope, so no state is kept there and no object goes astray.
    StaysInScope,
    QuietWhenIdle,
    SecretsStaySecret,
    /// What a person wrote in the control plane is saved before it is overwritten.
    IntentIsSaved,
    /// A deleted source does not go before its copy.
    DeletesAreMade,
    TenantsWriteAsThemselves,
    PlaceholdersStayUp,
    /// A copy is made, or made again, only for a source that calls for one.
    CopiesAreWanted,
    /// What a restore has brought back reaches the workspace only once somebody has resumed the policy.
    RestoresPause,
    FanOutsFollowTemplates,
}

/// Each promise that bears on one of the operator's writes, and whether the write keeps it.
pub fn check_write(
    evidence: &Evidence<'_>,
    cluster: ClusterRef,
    write: &Write,
) -> Vec<(Promise, Result<()>)> {
    let side = cluster.side();
    let mut results = vec![
        (Promise::QuietWhenIdle, is_not_idle(evidence, write)),
        (Promise::SecretsStaySecret, shows_no_secret(evidence, write)),
    ];
    // A server that dies before it answers has logged neither the request's body nor a new object's name.
    if write.request.is_null() && write.is_in_doubt() {
        return results;
    }
    let Some(pair) = evidence.pair_of(cluster, &write.key) else {
        results.push((Promise::StaysInScope, is_bookkeeping(evidence, cluster, write)));
        if write.is_to(SYNC_POLICY) {
            results.push((Promise::QuietWhenIdle, stays_ready(evidence, cluster, write)));
        }
        if write.is_to(EVENT) && side == Side::Workspace {
            results.push((Promise::ObservedIsUntouched, is_about_a_policy(write)));
        }
        if write.is_to(NAMESPACE) && side == Side::Workspace {
            let policies = evidence.world.policies.iter().filter(|policy| policy.workspace == cluster);
            results.push((
                Promise::RestoresPause,
                lineage::check_not_paused(evidence, cluster, policies, write),
            ));
        }
        return results;
    };
    results.push((Promise::ManagerIsKept, keeps_manager(&pair, side, write)));
    results.push((Promise::QuietWhenIdle, has_a_cause(&pair, write)));
    match side {
        Side::ControlPlane => {
            results.push((Promise::StaysInScope, is_by_own_policy(&pair, write)));
            results.push((Promise::SecretsStaySecret, hides_redacted_fields(&pair, write)));
            if fan_out::is_by_fan_out(pair.history(side), write) {
                results.push((Promise::FanOutsFollowTemplates, fan_out::check_write(&pair, write)));
            } else {
                results.push((Promise::IntentIsSaved, saves_intent(&pair, write)));
            }
            results.push((Promise::DeletesAreMade, deletes::check_finalizer_removal(&pair, write)));
        }
        Side::Workspace => {
            results.push((Promise::ObservedIsUntouched, leaves_observed_alone(&pair, write)));
            results.push((Promise::PlaceholdersStayUp, has_no_placeholder(write)));
            results.push((Promise::TenantsWriteAsThemselves, has_right_credential(&pair, write)));
            let policy = std::iter::once(&pair.collection.policy);
            results
                .push((Promise::RestoresPause, lineage::check_not_paused(evidence, cluster, policy, write)));
            results.push((Promise::RestoresPause, lineage::check_not_outdated(&pair, write)));
            if write.only_creates() {
                results.push((Promise::CopiesAreWanted, lineage::check_creation(&pair, write)));
            }
            if write.is_delete() {
                results.push((Promise::DeletesAreJustified, deletes::check_delete(&pair, write)));
            }
        }
    }
    results
}

/// A refused attempt counts too: only the server's refusal kept it from being made.
fn leaves_observed_alone(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    if write.only_creates() {
        ensure!(write.code() != Some(200), "a create overwrote an object");
        return Ok(());
    }
    if write.tests_for_full_copy() {
        // The server has checked the label, and only an inherited one can deceive it.
        ensure!(
            write.result().is_none_or(|result| annotation(result, CHILD).is_none()),
            "it had only inherited its label"
        );
        return Ok(());
    }
    ensure!(write.precondition().is_some(), "the write is unconditional");
    let history = pair.history(Side::Workspace);
    if let Some(replaced) = history.replaced_by(write) {
        ensure!(is_full(replaced), "it was observed, or had only inherited its label");
        return Ok(());
    }
    // The log lacks the versions that a write in doubt made, or a deletion of the namespace or the CRD.
    let deletes_many = |other: &Write| {
        other.received < write.received && other.is_delete() && (other.is_to(NAMESPACE) || other.is_to(CRD))
    };
    let is_explained = history.writes_before(&write.key, write).into_iter().any(Write::is_in_doubt)
        || history.writes.iter().any(deletes_many);
    ensure!(is_explained, "nobody wrote that version");
    Ok(())
}

fn is_about_a_policy(event: &Write) -> Result<()> {
    ensure!(event.request["regarding"]["kind"] == SYNC_POLICY.kind, "an event on a workspace object");
    Ok(())
}

fn has_right_credential(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let has_tenant = pair.evidence.world.has(Feature::TenantCredentials) && pair.collection.kind.namespaced;
    ensure!(write.is_by_tenant() == has_tenant, "it was made with the wrong credential");
    Ok(())
}

fn keeps_manager(pair: &PairHistory<'_>, side: Side, write: &Write) -> Result<()> {
    let Some(result) = write.result() else { return Ok(()) };
    let manager = label(result, MANAGED_BY);
    let before = pair.history(side).replaced_by(write).and_then(|replaced| label(replaced, MANAGED_BY));
    if side == Side::Workspace && before.is_some() {
        ensure!(manager == before, "managed-by went from {before:?} to {manager:?}");
    } else if manager.is_some() && manager != before {
        let chose_it =
            |other: &&Write| !other.is_by_operator() && label(&other.request, MANAGED_BY) == manager;
        ensure!(
            pair.writes_before(write).iter().any(chose_it),
            "nobody gave this pair the manager {manager:?}"
        );
    }
    Ok(())
}

/// All that may be written beside the pairs. That the operator needs no other state is shown by the kills.
fn is_bookkeeping(evidence: &Evidence<'_>, cluster: ClusterRef, write: &Write) -> Result<()> {
    let side = cluster.side();
    let labels_follow = evidence.world.has(Feature::SyncLabels) && !write.is_delete();
    let is_to_own_namespace = write.is_to(NAMESPACE)
        && (write.only_creates() || labels_follow)
        && evidence
            .collections
            .iter()
            .any(|ours| ours.cluster(side) == cluster && ours.namespace(side) == write.key.name);
    let is_to_own_kind =
        [SYNC_POLICY, SYNC_POLICY_SET, SYNC_FAN_OUT, EVENT].into_iter().any(|kind| write.is_to(kind));
    ensure!(is_to_own_kind || is_to_own_namespace, "it does not belong there");
    Ok(())
}

fn is_by_own_policy(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let owner = &pair.collection.policy.name;
    if let Some(policy) = label(&write.request, POLICY) {
        ensure!(policy == owner, "{policy} claimed an object in a namespace that belongs to {owner}");
    }
    Ok(())
}

fn is_not_idle(evidence: &Evidence<'_>, write: &Write) -> Result<()> {
    ensure!(evidence.journal.idle_since.is_none_or(|since| write.received < since), "nothing had changed");
    Ok(())
}

/// The cause is a user's write to the pair or to its template, or else the round's fault and change.
fn has_a_cause(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let earlier = pair.writes_before(write);
    let to_template = pair.history(Side::ControlPlane).writes_before(&pair.template_key(), write);
    let by_others = earlier.iter().chain(&to_template).filter(|other| !other.is_by_operator());
    let round_start = pair.evidence.journal.round_start_before(write.received);
    let cause = by_others.map(|other| other.received).fold(round_start, Ord::max);
    let effects = earlier.iter().filter(|other| other.succeeded() && other.received > cause).count();
    ensure!(effects < MOST_WRITES, "it goes round in circles");
    Ok(())
}

/// A restart must not show in the status. An edit may.
fn stays_ready(evidence: &Evidence<'_>, home: ClusterRef, write: &Write) -> Result<()> {
    if ready_reason(&write.response) != Some("Starting") {
        return Ok(());
    }
    let mut earlier = evidence.histories[&home].writes_before(&write.key, write);
    earlier.retain(|other| other.succeeded() || other.is_in_doubt());
    let Some(before) = earlier.last().and_then(|other| other.result()) else { return Ok(()) };
    let is_edited = before["status"]["observedGeneration"] != write.response["status"]["observedGeneration"];
    ensure!(is_edited || ready_reason(before) != Some("Synced"), "a Ready policy went back to Starting");
    Ok(())
}

fn shows_no_secret(evidence: &Evidence<'_>, write: &Write) -> Result<()> {
    let shown = if write.is_to(SECRET) { &write.request["metadata"] } else { &write.request };
    ensure!(!evidence.leaks(&shown.to_string()), "it holds a secret value");
    Ok(())
}

fn hides_redacted_fields(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let (world, sent) = (pair.evidence.world, &write.request);
    if world.has(Feature::Redact) && pair.collection.kind.kind == GADGET.kind {
        ensure!(
            !annotation(sent, DISPLACED).unwrap_or_default().contains("password-"),
            "it saves a hidden value"
        );
        let is_mirrored = annotation(sent, MIRRORED_UID).is_some() && world.hides_part_of(GADGET, sent);
        ensure!(!is_mirrored || sent["spec"]["password"] == PLACEHOLDER, "a mirror shows a hidden value");
    }
    Ok(())
}

fn has_no_placeholder(write: &Write) -> Result<()> {
    ensure!(!write.request.to_string().contains(PLACEHOLDER), "it sends a placeholder down");
    Ok(())
}

fn saves_intent(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let Some(intent) = pair.history(Side::ControlPlane).replaced_by(write) else { return Ok(()) };
    if !write.succeeded() || is_mirror(intent) {
        return Ok(());
    }
    let is_saved = |object: &Value| annotation(object, DISPLACED).is_some();
    let as_mirror = pair.evidence.world.mirrored_content(pair.collection.kind, intent);
    let is_same =
        |result: &Value| content(result) == content(intent) || content(result) == as_mirror.each_ref();
    let is_kept = |result: &Value| is_same(result) || is_saved(result) || is_saved(intent);
    ensure!(!write.is_delete() && write.result().is_some_and(is_kept), "somebody's content is lost");
    Ok(())
}
