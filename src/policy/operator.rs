//! Keeps one runner for each policy of this shard.

use std::{collections::HashMap, sync::Arc};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{PolicyStore, runner::PolicyReconciler};
use crate::{api::SyncPolicy, cluster::Pool, sync::Slots};

pub struct Settings {
    /// Where kubeconfig Secrets are.
    pub namespace: String,
    /// Which policies this process runs.
    pub selector: Selector,
    pub slots: Slots,
}

pub struct Operator {
    pub settings: Settings,
    pub pool: Pool,
    pub directory: PolicyStore,
}

impl Operator {
    pub(super) fn runs(&self, policy: &SyncPolicy) -> bool {
        self.settings.selector.matches(policy.labels())
    }

    /// Runs the policies until `stop`, and then until the writes in flight are answered. Dropping the
    /// future stops every write at once.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let mut policies = self.directory.policies();
        let (mut runners, mut names) = (JoinSet::new(), HashMap::<Id, String>::new());
        while !stop.is_cancelled() {
            // By name, so that a policy made anew waits for its predecessor's runner to end.
            for (name, policy) in policies.borrow_and_update().iter().flatten() {
                if self.runs(policy) && !names.values().any(|running| running == name) {
                    let runner = PolicyReconciler::new(self.clone(), policy.clone());
                    names.insert(runners.spawn(runner.run(stop.clone())).id(), name.clone());
                }
            }
            tokio::select! {
                () = stop.cancelled() => {}
                _ = policies.changed() => {}
                Some(ended) = runners.join_next_with_id() => {
                    if ended.is_err() {
                        // It panicked, and would again at once.
                        tokio::time::sleep(crate::backoff::RECONNECT).await;
                    }
                    names.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
            }
        }
        while runners.join_next().await.is_some() {}
    }
}
