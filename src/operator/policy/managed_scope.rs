//! Where a policy may have marked objects.

use std::sync::Arc;

use crate::{
    api::{ALL_NAMESPACES, KindRef, SyncPolicy},
    cluster::Cluster,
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
            kinds: policy.spec.synced_kinds(),
            namespaces: identity.map(|identity| identity.scope.record()).unwrap_or_default(),
        }
    }

    /// The release of what is in this and not in `spec`.
    pub fn release(self, spec: &Self, control_plane: Arc<Cluster>, identity: Arc<PolicyIdentity>) -> Release {
        let (kept, dropped) = self.kinds.into_iter().partition(|kind| spec.has_kind(kind));
        let drops_related_mirrors = !spec.kinds.is_empty();
        Release {
            control_plane,
            identity,
            dropped,
            kept,
            namespaces: self.namespaces,
            drops_related_mirrors,
            peers: Arc::default(),
        }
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
