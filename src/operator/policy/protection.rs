//! Notices a workspace that lacks the admission policy on which a policy's protected copies rely.

use std::sync::Arc;

use super::running::{Desired, RunningPolicy};
use crate::{
    api::Mode,
    cluster::{Cluster, Resource, Subscription},
    object::Object,
    ownership::protection,
    sync::PolicyContext,
};

impl RunningPolicy {
    /// None while it is not known.
    pub(super) fn lacks_protection(&mut self, desired: Option<&Desired>) -> Option<bool> {
        let protects = |desired: &&Desired| {
            desired.rules.iter().any(|rules| rules.protect_copies == Some(true) && rules.may_be(Mode::Full))
        };
        let Some(Desired { clusters, .. }) = desired.filter(protects) else {
            self.protection = None;
            return Some(false);
        };
        self.protection.take_if(|watch| !Arc::ptr_eq(&watch.workspace, &clusters.workspace));
        self.protection
            .get_or_insert_with(|| ProtectionWatch::start(&clusters.workspace, &self.context))
            .is_missing()
    }
}

/// Triggers a reconcile when the workspace's admission policies change.
pub struct ProtectionWatch {
    workspace: Arc<Cluster>,
    policies: Subscription,
    bindings: Subscription,
}

impl ProtectionWatch {
    fn start(workspace: &Arc<Cluster>, context: &PolicyContext) -> Self {
        let watch = |resource: Resource| {
            let trigger = context.trigger.clone();
            context.informers.subscribe(workspace, resource.within(""), move |_| trigger.fire())
        };
        Self {
            workspace: workspace.clone(),
            policies: watch(Resource::admission_policies()),
            bindings: watch(Resource::admission_bindings()),
        }
    }

    /// None while the watches cannot tell.
    fn is_missing(&self) -> Option<bool> {
        let objects = |cache: &Subscription| -> Vec<Object> {
            cache.keys().iter().filter_map(|key| cache.get(key)?.parse().ok()).collect()
        };
        let is_current = self.policies.is_usable() && self.bindings.is_usable();
        is_current.then(|| !protection::is_enforced(&objects(&self.policies), &objects(&self.bindings)))
    }
}
