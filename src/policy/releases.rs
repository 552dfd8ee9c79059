//! What a policy may have marked, and the background release of what has left its spec.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{ALL_NAMESPACES, KindRef, NotReady, ReadyReason, SyncPolicy},
    backoff,
    cluster::Cluster,
    object::Side,
    plan::PolicyIdentity,
    sync::Release,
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
            kinds: policy.spec.kinds.iter().map(|kind| kind.id.clone()).collect(),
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
    pub fn start(policy: &SyncPolicy, release: Release, news: Arc<Notify>) -> Self {
        let (progress, control_plane) =
            (Arc::new(Mutex::new(Progress::Working)), release.control_plane.clone());
        let shown = progress.clone();
        let task = tokio::spawn(async move {
            let mut failures = 0;
            while let Err(error) = release.run().await {
                *shown.lock() = Progress::Blocked(blocked(error.on(Side::ControlPlane)));
                news.notify_one();
                failures += 1;
                tokio::time::sleep(backoff::delay(failures, backoff::RECONNECT)).await;
            }
            *shown.lock() = Progress::Done;
            news.notify_one();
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
