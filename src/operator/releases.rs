//! What a policy may have marked, and the background release of what has left its spec.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{ALL_NAMESPACES, KindRef, NotReady, ReadyReason, SyncPolicy},
    backoff,
    cluster::Cluster,
    object::Side,
    plan::PolicyIdentity,
    sync::{self, PolicyContext, Release},
};

/// Kinds in namespaces. The status holds one of these before any object in it is marked, so that a
/// change of spec while the operator is down leaves nothing behind.
#[derive(Clone, Debug, Default)]
pub struct ManagedScope {
    pub kinds: Vec<KindRef>,
    pub namespaces: Vec<String>,
}

impl ManagedScope {
    pub fn recorded(policy: &SyncPolicy) -> Self {
        // A policy that never reached both clusters has marked nothing.
        let Some(status) = policy.status.as_ref().filter(|status| status.clusters.is_some()) else {
            return Self::default();
        };
        Self {
            kinds: status.kinds.iter().map(|kind| kind.id.clone()).collect(),
            namespaces: status.namespaces.clone(),
        }
    }

    /// What the spec covers. It has no `identity` if its namespaces are invalid.
    pub fn of_spec(policy: &SyncPolicy, identity: Option<&PolicyIdentity>) -> Self {
        Self {
            kinds: policy.spec.synced_kinds(),
            namespaces: identity.map(|identity| identity.scope.record()).unwrap_or_default(),
        }
    }

    /// The release of what is in this and not in `spec`.
    pub fn release(self, spec: &Self, control_plane: Arc<Cluster>, identity: Arc<PolicyIdentity>) -> Release {
        let (kept, dropped) = self.kinds.into_iter().partition(|kind| spec.has_kind(kind));
        Release { control_plane, identity, dropped, kept, namespaces: self.namespaces }
    }

    pub fn has_kind(&self, kind: &KindRef) -> bool {
        self.kinds.iter().any(|own| own.group_kind() == kind.group_kind())
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|own| own == namespace || own == ALL_NAMESPACES)
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.kinds.iter().all(|kind| self.has_kind(kind))
            && other.namespaces.iter().all(|name| self.has_namespace(name))
    }

    /// This, followed by what only `other` has.
    pub fn plus(&self, other: &Self) -> Self {
        let kinds = other.kinds.iter().filter(|kind| !self.has_kind(kind));
        let namespaces = other.namespaces.iter().filter(|name| !self.has_namespace(name));
        Self {
            kinds: self.kinds.iter().chain(kinds).cloned().collect(),
            namespaces: self.namespaces.iter().chain(namespaces).cloned().collect(),
        }
    }
}

#[derive(Clone)]
pub enum Progress {
    Working,
    Blocked(NotReady),
    Done,
}

/// A release that is retried until it is done, or until this is dropped.
pub struct Releasing {
    generation: Option<i64>,
    control_plane: Arc<Cluster>,
    progress: Arc<Mutex<Progress>>,
    _task: AbortOnDropHandle<()>,
}

pub fn blocked(why: impl std::fmt::Display) -> NotReady {
    NotReady::new(ReadyReason::ReleaseBlocked, format!("objects cannot be released: {why}"))
}

impl Releasing {
    pub fn start(policy: &SyncPolicy, release: Release, context: &PolicyContext) -> Self {
        let progress = Arc::new(Mutex::new(Progress::Working));
        let control_plane = release.control_plane.clone();
        let (shown, reconciler) = (progress.clone(), context.reconciler.clone());
        let mut work = Some(context.pending.begin());
        let task = tokio::spawn(async move {
            let mut failures = 0;
            while let Err(error) = release.run().await {
                *shown.lock() = Progress::Blocked(blocked(error.on(Side::ControlPlane)));
                reconciler.wake();
                // A release that has said why it is blocked has no work in hand.
                drop(work.take());
                failures += 1;
                tokio::time::sleep(backoff::delay(failures, backoff::RECONNECT)).await;
            }
            *shown.lock() = Progress::Done;
            reconciler.wake();
        });
        Self {
            generation: policy.metadata.generation,
            control_plane,
            progress,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Whether it was started for this spec and this connection.
    pub fn is_for(&self, policy: &SyncPolicy, control_plane: Option<&Arc<Cluster>>) -> bool {
        self.generation == policy.metadata.generation
            && control_plane.is_some_and(|now| Arc::ptr_eq(now, &self.control_plane))
    }

    pub fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }
}

/// Looks for deleted CRDs on behalf of the kinds that could not notice one, until this is dropped.
pub struct CrdDeletionWatch {
    kinds: Vec<KindRef>,
    namespaces: Vec<String>,
    control_plane: Arc<Cluster>,
    _task: AbortOnDropHandle<std::convert::Infallible>,
}

impl CrdDeletionWatch {
    pub fn start(release: Release) -> Self {
        Self {
            kinds: release.dropped.clone(),
            namespaces: release.namespaces.clone(),
            control_plane: release.control_plane.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(sync::release_when_crds_are_deleted(release))),
        }
    }

    pub fn is_for(&self, release: &Release) -> bool {
        self.kinds == release.dropped
            && self.namespaces == release.namespaces
            && Arc::ptr_eq(&self.control_plane, &release.control_plane)
    }
}
