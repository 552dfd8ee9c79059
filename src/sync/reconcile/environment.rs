//! What all the reconciles of one controller share.

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    api::SyncPolicy,
    sync::{bulk::SharedLog, caches::KindCaches, context::PolicyContext, served::SyncedKind},
};

pub struct Environment {
    pub kind: SyncedKind,
    pub caches: KindCaches,
    pub context: Arc<PolicyContext>,
    /// The latest revision of the policy that is known to compile to the kind's rules.
    pub in_force: watch::Receiver<Arc<SyncPolicy>>,
    pub stop: CancellationToken,
    deletion_log: OnceLock<Arc<SharedLog>>,
}

impl Environment {
    pub fn new(
        kind: SyncedKind,
        caches: KindCaches,
        context: Arc<PolicyContext>,
        in_force: watch::Receiver<Arc<SyncPolicy>>,
        stop: CancellationToken,
    ) -> Self {
        Self { kind, caches, context, in_force, stop, deletion_log: OnceLock::new() }
    }

    pub(in crate::sync) fn deletion_log(&self) -> &SharedLog {
        self.deletion_log
            .get_or_init(|| self.context.deletion_logs.of(&self.in_force.borrow(), &self.kind.rules.kind))
    }

    /// Whether the watch on policies is current, and shows the revision that is in force.
    pub fn is_policy_in_force(&self) -> bool {
        let seen = self.context.seen.borrow();
        let is_in_force = |policy: &Arc<SyncPolicy>| {
            policy.metadata.deletion_timestamp.is_none() && policy.is_same_revision(&self.in_force.borrow())
        };
        seen.health.is_usable() && seen.policy.as_ref().is_some_and(is_in_force)
    }
}
