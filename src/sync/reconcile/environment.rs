//! What all the reconciles of one controller share.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    api::SyncPolicy,
    sync::{caches::KindCaches, context::PolicyContext, served::SyncedKind},
};

pub struct Environment {
    pub kind: SyncedKind,
    pub caches: KindCaches,
    pub context: Arc<PolicyContext>,
    /// The latest revision of the policy that is known to compile to the kind's rules.
    pub in_force: watch::Receiver<Arc<SyncPolicy>>,
    pub stop: CancellationToken,
}

impl Environment {
    /// Whether the watch on policies is current, and shows the revision that is in force.
    pub fn is_policy_in_force(&self) -> bool {
        let seen = self.context.seen.borrow();
        let is_in_force = |policy: &Arc<SyncPolicy>| {
            policy.metadata.deletion_timestamp.is_none() && policy.is_same_revision(&self.in_force.borrow())
        };
        seen.health.is_usable() && seen.policy.as_ref().is_some_and(is_in_force)
    }
}
