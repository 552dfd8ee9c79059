//! A fan-out's writes, which are all in the control plane.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    plan::{Change, FanOutTarget, Survey, TargetState, fingerprint, release},
    watches::FanOutWatches,
};
use crate::{
    api::{KindRef, ProblemReason, marks},
    backoff,
    cluster::{Cluster, Error, Resource, Selection, WriteFailure, WriteMode},
    object::{Key, Object, Side},
};

const CONCURRENCY: usize = 64;
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// After this many failures in a row, an error that might have passed is a problem.
const MAX_RETRIES: u32 = 5;

/// What is remembered of the writes to each source. It only saves requests.
#[derive(Default)]
pub struct WriteHistory(HashMap<(KindRef, Key), LastWrite>);

struct LastWrite {
    /// What it was for.
    target: FanOutTarget,
    attempts: u32,
    retry_at: Instant,
    outcome: WriteOutcome,
}

enum WriteOutcome {
    Done,
    /// Setting it back would change nothing: the difference is the server's own, such as a default.
    NoChange,
    Failed(Error),
}

impl WriteHistory {
    /// The last write, if it was for what the target needs now.
    fn of(&self, target: &FanOutTarget) -> Option<&LastWrite> {
        let last = self.0.get(&(target.object.kind.clone(), target.change.map(|_| target.object.key())?))?;
        let is_same_change = last.target.change.map(Change::as_str) == target.change.map(Change::as_str);
        (is_same_change && last.target.revision == target.revision).then_some(last)
    }

    /// The target as the last write has shown it to be, if that is news.
    pub fn amend(&self, target: &FanOutTarget) -> Option<FanOutTarget> {
        let last = self.of(target)?;
        match &last.outcome {
            WriteOutcome::NoChange if last.target.change == target.change => {
                Some(FanOutTarget { change: None, ..target.clone() })
            }
            WriteOutcome::Failed(error)
                if error.outcome() == WriteFailure::Rejected || last.attempts > MAX_RETRIES =>
            {
                let state = TargetState::problem(ProblemReason::Rejected, error.on(Side::ControlPlane));
                Some(FanOutTarget { state, ..target.clone() })
            }
            WriteOutcome::Done | WriteOutcome::NoChange | WriteOutcome::Failed(_) => None,
        }
    }

    /// When the target's change may be tried, if not yet. A write that keeps being undone slows down too.
    pub fn retry_at(&self, target: &FanOutTarget) -> Option<Instant> {
        self.of(target).map(|last| last.retry_at).filter(|at| *at > Instant::now())
    }

    /// Forgets the writes that have stood for a while.
    pub fn expire(&mut self) {
        let now = Instant::now();
        self.0.retain(|_, last| {
            matches!(last.outcome, WriteOutcome::NoChange) || now < last.retry_at + LONGEST_DELAY
        });
    }

    /// Makes these targets' changes, and first the namespaces that they need.
    pub async fn send(&mut self, survey: &Survey<'_, FanOutWatches>, targets: Vec<FanOutTarget>) {
        let creating = targets.iter().filter(|target| target.change == Some(Change::Create));
        let by_namespace: BTreeMap<_, _> =
            creating.map(|target| (&target.object.namespace, target)).collect();
        let creations =
            Vec::from_iter(by_namespace.into_values().map(|target| create_namespace(survey, target)));
        let failed: Vec<_> = stream::iter(creations).buffer_unordered(CONCURRENCY).collect().await;
        let failed: HashMap<_, _> = failed.into_iter().flatten().collect();

        let mut sends = Vec::new();
        for target in targets {
            let no_namespace = failed.get(&target.object.namespace).cloned();
            sends.push(async move {
                let outcome = match no_namespace {
                    Some(error) => Err(error),
                    None => Box::pin(send(survey, &target)).await,
                };
                (target, outcome.unwrap_or_else(WriteOutcome::Failed))
            });
        }
        let mut answers = stream::iter(sends).buffer_unordered(CONCURRENCY);
        while let Some((target, outcome)) = answers.next().await {
            let attempts = self.of(&target).map_or(1, |last| last.attempts + 1);
            let mut retry_at = Instant::now() + backoff::delay(attempts, LONGEST_DELAY);
            if let WriteOutcome::Failed(error) = &outcome {
                retry_at += error.retry_after();
            }
            let id = (target.object.kind.clone(), target.object.key());
            self.0.insert(id, LastWrite { target, attempts, retry_at, outcome });
        }
    }
}

/// Returns the namespace's name and the error, if it is still missing.
async fn create_namespace(
    survey: &Survey<'_, FanOutWatches>,
    target: &FanOutTarget,
) -> Option<(String, Error)> {
    let (write, name) = (survey.namespace_creation(target)?, &target.object.namespace);
    let (watches, resource) = (survey.view, Resource::namespaces());
    match watches.control_plane().write_once(&resource, &Key::new("", name), &write, WriteMode::Real).await {
        Ok(json) => {
            tracing::info!(namespace = %name, "create namespace");
            watches.written(&resource, &json);
            None
        }
        // The policy has just made it, for a mirror.
        Err(error) if error.outcome() == WriteFailure::Conflict => None,
        Err(error) => Some((name.clone(), error)),
    }
}

async fn send(survey: &Survey<'_, FanOutWatches>, target: &FanOutTarget) -> Result<WriteOutcome, Error> {
    let (watches, kind, key) = (survey.view, &target.object.kind, target.object.key());
    let watched = watches.kinds.iter().find(|watched| watched.resource.kind == *kind);
    let (Some(watched), Some(change), Some(write)) = (watched, target.change, survey.write(target)) else {
        return Ok(WriteOutcome::Done);
    };
    let (cluster, resource) = (watches.control_plane(), &watched.resource);
    if let Change::SetBack(as_it_is) = change {
        let would_be = cluster.write_once(resource, &key, &write, WriteMode::DryRun).await?;
        if Object::parse(&would_be).is_ok_and(|would_be| fingerprint(kind, &would_be) == as_it_is) {
            return Ok(WriteOutcome::NoChange);
        }
    }
    let json = cluster.write_once(resource, &key, &write, WriteMode::Real).await?;
    tracing::info!(%kind, object = %key, "{} source", change.as_str());
    watches.written(resource, &json);
    Ok(WriteOutcome::Done)
}

/// Takes the fan-out's label off all its sources of these kinds. Nothing is deleted.
pub async fn release_all(control_plane: &Cluster, fan_out: &str, kinds: &[KindRef]) -> Result<(), Error> {
    for kind in kinds {
        let Some(resource) = control_plane.discover_any_version(kind).await? else { continue };
        let selection =
            Selection { labels: Some(format!("{}={fan_out}", marks::FAN_OUT)), ..resource.within("") };
        let sources = control_plane.list(&selection).metadata_only().all().await?;
        let releases =
            Vec::from_iter(sources.iter().map(|source| release_one(control_plane, &resource, source)));
        let outcomes: Vec<_> = stream::iter(releases).buffer_unordered(CONCURRENCY).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
    }
    Ok(())
}

async fn release_one(control_plane: &Cluster, resource: &Resource, source: &Object) -> Result<(), Error> {
    let Some(write) = release(source) else { return Ok(()) };
    control_plane.write(resource, &source.key(), &write, WriteMode::Real).await.map(drop)
}
