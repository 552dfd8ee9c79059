//! Whether each copy was made for a source that wanted it, and whether a restore was kept from the workspace.

use jiff::SignedDuration;

use super::super::object::{annotation, may_provision, pause_token, uid};
use super::super::world::{ClusterRef, Policy, Side};
use super::evidence::{Evidence, PairHistory};
use super::facts::{self, Facts};
use super::history::History;
use super::write::Write;
use crate::harness::prelude::*;

/// How long a write that was sent just before a pause may take to arrive.
const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(1);

/// What a copy records of its source.
pub struct MadeFrom<'a> {
    pub uid: &'a str,
    version: u64,
    /// It grows each time that the policy is resumed.
    epoch: u64,
}

impl<'a> MadeFrom<'a> {
    pub fn of(copy: &'a Value) -> Option<Self> {
        let parts: Vec<_> = annotation(copy, MADE_FROM)?.split('/').collect();
        let [uid, _created, _generation, version, epoch] = parts[..] else { return None };
        Some(Self { uid, version: version.parse().ok()?, epoch: epoch.parse().ok()? })
    }
}

/// Whether `write` made a copy for a source that has had one before.
pub fn makes_copy_again(history: &History, write: &Write) -> bool {
    let source_of = |write| Write::result(write).and_then(MadeFrom::of).map(|made_from| made_from.uid);
    let Some(source) = source_of(write).filter(|_| write.only_creates()) else { return false };
    history.writes_before(&write.key, write).into_iter().any(|earlier| source_of(earlier) == Some(source))
}

/// A first copy may rest on caches, which were current when the round began. A later one needs live reads.
pub fn check_creation(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let made_from = MadeFrom::of(&write.request).context("the copy does not say what it is made from")?;
    let mut from = facts::oldest_read(pair, write);
    if !makes_copy_again(pair.history(Side::Workspace), write) {
        from = from.min(pair.evidence.journal.round_start_before(write.received));
    }
    let mut states = pair.object(Side::ControlPlane).between(from, write.received);
    states.retain(|state| state.deleted_at.is_none());
    let mut sources: Vec<_> = states.iter().filter_map(|state| state.object).collect();
    sources.retain(|source| uid(source) == made_from.uid);
    ensure!(!sources.is_empty(), "its source had been deleted");

    // The log lacks what a write in doubt did to the labels.
    let source_writes = pair.history(Side::ControlPlane).writes_before(&pair.key(Side::ControlPlane), write);
    if !source_writes.into_iter().any(Write::is_in_doubt) {
        sources.retain(|source| may_provision(source));
        ensure!(!sources.is_empty(), "its source was a mirror, or had been handed back");
    }
    let combinations = Facts::combinations(pair, &sources, from, write.received);
    facts::check_any(&combinations, |facts| facts.allow_creation(pair))
}

/// `policies` are those that may have made the write.
pub fn check_not_paused<'a>(
    evidence: &Evidence<'_>,
    cluster: ClusterRef,
    mut policies: impl Iterator<Item = &'a Policy>,
    write: &Write,
) -> Result<()> {
    let sent = evidence.journal.earliest_sending(cluster, write.received) - IN_FLIGHT;
    let was_running = |policy| {
        let states = evidence.policy(policy).between(sent, write.received);
        states.iter().any(|state| state.object.and_then(pause_token).is_none())
    };
    ensure!(policies.any(was_running), "the policy was paused by a restore");
    Ok(())
}

/// An older version of a source goes down only once somebody has resumed the policy.
pub fn check_not_outdated(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    let before = pair.history(Side::Workspace).replaced_by(write).and_then(MadeFrom::of);
    let (Some(before), Some(after)) = (before, write.result().and_then(MadeFrom::of)) else { return Ok(()) };
    let goes_back = after.uid == before.uid && after.version < before.version && after.epoch <= before.epoch;
    ensure!(!goes_back, "it took the copy back to an older source, and nobody had resumed");
    Ok(())
}
