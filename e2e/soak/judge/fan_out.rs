//! Whether a fan-out wrote only its own sources, with its templates' content, wave by wave.

use jiff::Timestamp;

use super::super::fan_out::FAN_OUT;
use super::super::features::Feature;
use super::super::object::{annotation, content, is_deleting, is_full, is_mirror, label};
use super::super::world::{ClusterRef, Side};
use super::evidence::PairHistory;
use super::history::History;
use super::timeline::Timeline;
use super::write::Write;
use crate::harness::prelude::*;

const REVISION: &str = "fan-out.sync.entigo.com/revision";

fn is_generated(object: &Value) -> bool {
    label(object, FAN_OUT).is_some() && !is_mirror(object)
}

/// Whether a write in the control plane made, rewrote or deleted a fan-out's source. A policy only marks those.
pub fn is_by_fan_out(history: &History, write: &Write) -> bool {
    let replaced = history.replaced_by(write);
    if write.is_delete() {
        return replaced.is_some_and(is_generated);
    }
    let is_new =
        |result| replaced.map_or(write.only_creates(), |replaced| content(replaced) != content(result));
    write.result().is_some_and(|result| is_generated(result) && is_new(result))
}

pub fn check_write(pair: &PairHistory<'_>, write: &Write) -> Result<()> {
    // The fan-out works from caches, which were current when the round began.
    let (from, to) = (pair.evidence.journal.round_start_before(write.received), write.received);
    if write.is_delete() {
        ensure!(pair.evidence.world.has(Feature::Prune), "it pruned without being asked to");
        let is_wanted = [pair.template(), pair.workspace_namespace()]
            .iter()
            .all(|timeline| always(timeline, from, to, |_| true));
        ensure!(!is_wanted, "it pruned a source that was wanted");
        return Ok(());
    }
    let (result, replaced) = (&write.response, pair.history(Side::ControlPlane).replaced_by(write));
    ensure!(replaced.is_none_or(is_generated), "it overwrote an object that was not its own");
    let templates = pair.template().between(from, to);
    let is_from_template = templates
        .iter()
        .filter_map(|state| state.object)
        .any(|template| content(template) == content(result));
    ensure!(is_from_template, "no template had that content");

    let revision = annotation(result, REVISION);
    let first_wave = ClusterRef::Workspace(0);
    if pair.collection.policy.workspace == first_wave
        || replaced.is_none_or(|old| annotation(old, REVISION) == revision)
    {
        return Ok(());
    }
    for earlier in pair.pairs_of_its_kind() {
        if earlier.name == pair.name
            && earlier.collection.policy.workspace == first_wave
            && is_certainly_a_target(&earlier, from, to)
        {
            let copies = earlier.object(Side::Workspace).between(Timestamp::MIN, to);
            let has_arrived = copies
                .iter()
                .filter_map(|state| state.object)
                .any(|copy| annotation(copy, REVISION) == revision);
            let writes = earlier.history(Side::Workspace).writes_to(&earlier.key(Side::Workspace));
            ensure!(
                has_arrived || writes.into_iter().any(Write::is_in_doubt),
                "the first wave did not have that revision"
            );
        }
    }
    Ok(())
}

/// What is shadowed, or out of scope, holds up no wave.
fn is_certainly_a_target(pair: &PairHistory<'_>, from: Timestamp, to: Timestamp) -> bool {
    always(&pair.object(Side::ControlPlane), from, to, is_generated)
        && always(&pair.object(Side::Workspace), from, to, is_full)
        && always(&pair.workspace_namespace(), from, to, |_| true)
        && always(&pair.policy(), from, to, |policy| pair.collection.is_in_scope(&policy["spec"]))
}

/// Whether the object existed for all that time, was not being deleted, and passed `test`.
fn always(timeline: &Timeline<'_>, from: Timestamp, to: Timestamp, test: impl Fn(&Value) -> bool) -> bool {
    let states = timeline.between(from, to);
    states.iter().all(|state| state.object.is_some_and(|object| !is_deleting(object) && test(object)))
}
