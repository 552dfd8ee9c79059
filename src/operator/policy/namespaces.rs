//! Notices a policy whose `namespaces` match nothing, which would otherwise look healthy and do nothing.

use crate::{
    cluster::{Resource, Subscription, WatchEvent},
    object::{PerSide, Side},
    plan::Scope,
    sync::{ClusterPair, PolicyContext},
};

/// Shares the watches of the policy's namespaced kinds, and triggers a reconcile when a match may change.
pub struct NamespaceMatches {
    scope: Scope,
    caches: PerSide<Subscription>,
}

impl NamespaceMatches {
    pub fn watch(scope: &Scope, clusters: &ClusterPair, context: &PolicyContext) -> Self {
        let caches = PerSide::from_fn(|side| {
            let (scope, trigger) = (scope.clone(), context.trigger.clone());
            let namespaces = Resource::namespaces().within("");
            context.informers.subscribe(clusters.cluster(side), namespaces, move |event| {
                if let WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) = event
                    && !scope.admits_name_on(side, key.name())
                {
                    return;
                }
                trigger.fire();
            })
        });
        Self { scope: scope.clone(), caches }
    }

    pub fn is_empty(&self) -> bool {
        let has_match = |side: Side| {
            let cache = &self.caches[side];
            let named = cache.keys().into_iter().filter(|key| self.scope.admits_name_on(side, key.name()));
            named
                .filter_map(|key| cache.get(&key)?.parse().ok())
                .any(|found| self.scope.admits_labels(&found))
        };
        // A hub's control plane has far more namespaces than a workspace.
        !has_match(Side::Workspace) && !has_match(Side::ControlPlane)
    }

    pub fn is_current(&self) -> bool {
        self.caches.iter().all(Subscription::is_usable)
    }
}
