//! What a step waits for before its live reads: other deletions that would make a bulk, and proof of a restore.

use std::time::Duration;

use tokio::time::Instant;

use super::{error::StepError, executor::LiveExecutor, state::Waiting, step_loop::StepLoop};
use crate::{
    api::{HoldDeletions, marks::Marks},
    object::{ORPHAN_FINALIZER, Object, Side},
    plan::{BULK_WAIT, Step},
};

/// How often a waiting deletion looks whether others have joined it.
const BULK_POLL: Duration = Duration::from_millis(500);
/// A restore object by object takes a while, and its proof may be in an object that has yet to arrive.
const BACKUP_WAIT: Duration = Duration::from_secs(5);
/// The most versions of a deleted source that are read.
const MAX_VERSIONS: usize = 32;

impl LiveExecutor<'_> {
    /// Finds out how the source was deleted, if it was.
    pub(super) async fn inspect_deletion(&self, steps: &mut StepLoop<'_>) -> Result<(), StepError> {
        let StepLoop { pair, state, deletion, kind, .. } = steps;
        let source = pair.object(Side::ControlPlane);
        let Some(source) = source.filter(|source| source.is_deleting() && Marks::of(*source).has_finalizer)
        else {
            state.waiting.take_if(|waiting| waiting.is_for_deletion || pair.objects.workspace.is_some());
            return Ok(());
        };
        if kind.rules.hold_deletions == HoldDeletions::InBulk {
            deletion.is_in_bulk = self.env.deletion_log().note(source);
        }
        let waiting = Waiting::of(&mut state.waiting, source);
        let is_known = waiting.orphans_dependents || Marks::of(source).orphans_dependents;
        let has_copy = pair.object(Side::Workspace).is_some_and(|copy| !copy.is_deleting());
        if source.has_finalizer(ORPHAN_FINALIZER) {
            waiting.orphans_dependents = true;
        } else if has_copy && !is_known && !state.has_seen_every_version {
            waiting.orphans_dependents =
                Box::pin(self.had_orphan_finalizer(source, waiting.inspected)).await?;
        }
        waiting.inspected = version(source);
        deletion.orphans_dependents = waiting.orphans_dependents;
        Ok(())
    }

    /// The garbage collector may have taken the finalizer off before we looked, so the versions of the
    /// deleted source that came after `inspected` are read from the server's history.
    async fn had_orphan_finalizer(&self, source: &Object, inspected: u64) -> Result<bool, StepError> {
        let (cluster, resource) =
            (&self.env.kind.clusters.control_plane, self.env.kind.resource(Side::ControlPlane));
        let mut later = Object { meta: source.meta.clone(), ..Object::default() };
        for _ in 0..MAX_VERSIONS {
            if version(&later) <= inspected {
                break;
            }
            let earlier = cluster
                .previous_version(resource, &later)
                .await
                .map_err(StepError::on(Side::ControlPlane))?;
            let Some(earlier) = earlier.filter(Object::is_deleting) else { break };
            if earlier.has_finalizer(ORPHAN_FINALIZER) {
                return Ok(true);
            }
            later = earlier;
        }
        Ok(false)
    }

    /// Defers a delete until no other can join it. Says whether it has turned out to be one of a bulk.
    pub(super) async fn wait_for_bulk(&mut self, steps: &mut StepLoop<'_>) -> Result<bool, StepError> {
        if !steps.ask(|input| input.may_be_in_bulk()) {
            return Ok(false);
        }
        let Some(source) = steps.pair.object(Side::ControlPlane) else { return Ok(false) };
        let waiting = Waiting::of(&mut steps.state.waiting, source);
        if waiting.is_lone {
            return Ok(false);
        }
        // Our own clock decides the wait, so that it does not matter how the server's is set.
        let closes_at = waiting.since + BULK_WAIT;
        if let Some(left) = closes_at.checked_duration_since(Instant::now()) {
            self.progress.requeue_within(left.min(BULK_POLL));
            return Err(StepError::Deferred);
        }
        let (log, peers) = (self.env.deletion_log(), self.env.context.peers());
        Box::pin(log.complete(steps.kind, &peers, closes_at))
            .await
            .map_err(StepError::on(Side::ControlPlane))?;
        steps.deletion.is_in_bulk = log.note(source);
        waiting.is_lone = !steps.deletion.is_in_bulk;
        Ok(steps.deletion.is_in_bulk)
    }

    /// Defers the steps that make a copy again, or give it to another source, while a restore could still come
    /// to light.
    pub(super) fn wait_for_proof(&mut self, steps: &mut StepLoop<'_>, step: &Step) -> Result<(), StepError> {
        let has_copy = steps.pair.objects.workspace.is_some();
        let is_in_doubt =
            steps.ask(|input| if has_copy { input.has_copy_of_another_source() } else { !input.is_unsent() });
        if step.target().side != Side::Workspace || !is_in_doubt {
            return Ok(());
        }
        if !self.env.context.has_seen_every_pair() {
            steps.state.awaits_sweeps = true;
            return Err(StepError::Deferred);
        }
        if !has_copy
            && steps.ask(|input| input.is_from_backup())
            && let Some(source) = steps.pair.object(Side::ControlPlane)
        {
            let ends_at = Waiting::of(&mut steps.state.waiting, source).since + BACKUP_WAIT;
            if let Some(left) = ends_at.checked_duration_since(Instant::now()) {
                self.progress.requeue_within(left);
                return Err(StepError::Deferred);
            }
        }
        Ok(())
    }

    /// Pauses the policy if the source is older than its copy's. Returns false if it only seems so, because
    /// the cache lags.
    pub(super) async fn confirm_restore(&self, steps: &StepLoop<'_>) -> bool {
        let (kind, context) = (&self.env.kind, &self.env.context);
        let Some(cached) = steps.pair.object(Side::ControlPlane) else { return false };
        if context.pause.is_on() {
            return true;
        }
        let live =
            kind.clusters.control_plane.get_metadata(kind.resource(Side::ControlPlane), &cached.key()).await;
        let is_current = |live: &Object| live.meta.uid == cached.meta.uid && version(live) == version(cached);
        if !matches!(live, Ok(Some(live)) if is_current(&live)) {
            return false;
        }
        let proof = format!("{} {} is older than the source of its copy", kind.rules.kind, cached.key());
        context.pause_for_restore(kind.rules.epoch, &proof);
        true
    }
}

fn version(object: &Object) -> u64 {
    object.meta.resource_version.parse().unwrap_or(0)
}
