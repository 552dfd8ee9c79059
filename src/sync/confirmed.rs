//! Sends a step that a person has confirmed. It passes the same gate, and the same writer, as the operator's.

use tokio::time::Instant;

use super::{
    cascade,
    reconcile::{StepError, StepLoop, live_reads::LiveReads, writer},
};
use crate::{
    cluster::{Cluster, ErrorKind, Resource, WriteFailure},
    object::Side,
    plan::{
        GuardDecision, Peers, PolicyIdentity, Step,
        gate::{self, Denial, Permit},
    },
};

/// What came of a step that did not fail.
#[derive(Clone, Copy, PartialEq)]
#[must_use]
pub enum Sent {
    Done,
    /// Its objects have changed since they were read, so it must be decided again.
    Stale,
}

/// A command's one way to meet a conflict. `attempt` returns `None` when its objects have changed since they were
/// read, and has then read them again. The result is `None` if they keep changing.
pub async fn retry_if_stale<T, E>(
    mut attempt: impl AsyncFnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    const MAX_ATTEMPTS: usize = 8;
    for _ in 0..MAX_ATTEMPTS {
        if let Some(result) = attempt().await? {
            return Ok(Some(result));
        }
    }
    Ok(None)
}

/// Sends a step that was decided on the pair in `steps`.
pub async fn send(steps: &StepLoop<'_>, step: &Step) -> Result<Sent, String> {
    let (kind, target) = (steps.kind, step.target());
    let (cluster, resource) = (kind.clusters.cluster(target.side), kind.resource_of(target));
    let Some(check) = step.check() else {
        return send_without_reads(step, cluster, &resource, &kind.rules.identity, &steps.peers).await;
    };
    let send = async {
        let step = cascade::spare_sources(step, cluster, &kind.rules.identity, &steps.peers).await;
        let step = step.map_err(StepError::on(target.side))?;
        let reads = LiveReads::for_command(kind, &steps.pair.key, Instant::now());
        let facts = reads.gather(check).await?;
        let permit = steps
            .ask(|input| gate::admit(&step, input, &facts.fact, facts.began.elapsed(), GuardDecision::Go))?;
        let answer = writer::send(permit, &kind.rules.identity.policy, cluster, &resource).await;
        answer.map(drop).map_err(StepError::on(target.side))
    };
    outcome(step, send.await)
}

/// Sends a step that belongs to no pair of a running kind. One that needs live reads is refused.
pub async fn send_without_reads(
    step: &Step,
    cluster: &Cluster,
    resource: &Resource,
    identity: &PolicyIdentity,
    peers: &Peers,
) -> Result<Sent, String> {
    let on_target = StepError::on(step.target().side);
    let send = async {
        let step = cascade::spare_sources(step, cluster, identity, peers).await.map_err(&on_target)?;
        let permit = Permit::without_reads(&step).ok_or(Denial::CacheIsStale)?;
        writer::send(permit, &identity.policy, cluster, resource).await.map(drop).map_err(&on_target)
    };
    outcome(step, send.await)
}

fn outcome(step: &Step, result: Result<(), StepError>) -> Result<Sent, String> {
    match result {
        Ok(()) => Ok(Sent::Done),
        // The step for another pair has just made it.
        Err(StepError::Request(_, error))
            if step.action().creates_namespace() && error.kind() == ErrorKind::Conflict =>
        {
            Ok(Sent::Done)
        }
        Err(StepError::Request(_, error)) if error.outcome() == WriteFailure::Conflict => Ok(Sent::Stale),
        Err(StepError::Request(side, error)) => Err(error.on(side.unwrap_or(Side::ControlPlane))),
        Err(StepError::Blocked(problem)) => Err(problem.message),
        Err(StepError::Denied(_) | StepError::Deferred | StepError::Stopping) => Ok(Sent::Stale),
    }
}
