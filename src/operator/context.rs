//! What all the policies in one process share.

use std::sync::Arc;

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::store::PolicyStore;
use crate::{
    api::SyncPolicy,
    cluster::{Informers, Pool},
    sync::Slots,
};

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
    pub policies: PolicyStore,
    pub(super) informers: Arc<Informers>,
}

impl Operator {
    pub fn new(settings: Settings, pool: Pool) -> Self {
        let informers = Arc::new(Informers::default());
        let policies = PolicyStore::new(&informers, pool.home(), &settings.namespace);
        Self { settings, pool, policies, informers }
    }

    /// Whether the policy is in this process's shard.
    pub(super) fn runs(&self, policy: &SyncPolicy) -> bool {
        self.settings.selector.matches(policy.labels())
    }
}
