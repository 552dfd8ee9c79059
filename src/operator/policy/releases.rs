//! The background release of what has left a policy's spec.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{KindRef, NotReady, ReadyReason, SyncPolicy},
    backoff,
    cluster::Cluster,
    object::Side,
    sync::{self, PolicyContext, Release},
};

#[derive(Clone)]
pub enum ReleaseProgress {
    Working,
    Blocked(NotReady),
    Done,
}

/// A release that is retried until it is done, or until this is dropped.
pub struct Releasing {
    generation: Option<i64>,
    control_plane: Arc<Cluster>,
    progress: Arc<Mutex<ReleaseProgress>>,
    _task: AbortOnDropHandle<()>,
}

pub fn blocked(why: impl std::fmt::Display) -> NotReady {
    NotReady::new(ReadyReason::ReleaseBlocked, format!("objects cannot be released: {why}"))
}

impl Releasing {
    pub fn start(policy: &SyncPolicy, release: Release, context: &PolicyContext) -> Self {
        let progress = Arc::new(Mutex::new(ReleaseProgress::Working));
        let control_plane = release.control_plane.clone();
        let (shown, trigger) = (progress.clone(), context.trigger.clone());
        let mut work = Some(context.pending.begin());
        let task = context.tasks.spawn(async move {
            let mut failures = 0;
            while let Err(error) = release.run().await {
                *shown.lock() = ReleaseProgress::Blocked(blocked(error.on(Side::ControlPlane)));
                trigger.fire();
                // A release that has said why it is blocked has no work in hand.
                drop(work.take());
                failures += 1;
                tokio::time::sleep(backoff::delay(failures, backoff::RECONNECT)).await;
            }
            *shown.lock() = ReleaseProgress::Done;
            trigger.fire();
        });
        Self { generation: policy.metadata.generation, control_plane, progress, _task: task }
    }

    /// Whether it was started for this spec and this connection.
    pub fn is_for(&self, policy: &SyncPolicy, control_plane: Option<&Arc<Cluster>>) -> bool {
        self.generation == policy.metadata.generation
            && control_plane.is_some_and(|now| Arc::ptr_eq(now, &self.control_plane))
    }

    pub fn progress(&self) -> ReleaseProgress {
        self.progress.lock().clone()
    }
}

/// Looks for deleted CRDs on behalf of the kinds that could not notice one, until this is dropped.
pub struct CrdDeletionWatch {
    kinds: Vec<KindRef>,
    namespaces: Vec<String>,
    control_plane: Arc<Cluster>,
    _task: AbortOnDropHandle<()>,
}

impl CrdDeletionWatch {
    pub fn start(release: Release, context: &PolicyContext) -> Self {
        Self {
            kinds: release.dropped.clone(),
            namespaces: release.namespaces.clone(),
            control_plane: release.control_plane.clone(),
            _task: context.tasks.spawn(sync::release_when_crds_are_deleted(release)),
        }
    }

    pub fn is_for(&self, release: &Release) -> bool {
        self.kinds == release.dropped
            && self.namespaces == release.namespaces
            && Arc::ptr_eq(&self.control_plane, &release.control_plane)
    }
}
