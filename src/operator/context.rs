//! What all the controllers in one process share.

use std::sync::Arc;

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::resources::OwnResources;
use crate::{
    api::{SyncFanOut, SyncPolicy, SyncPolicySet},
    cluster::{Informers, Pool, Resource},
    sync::{DeletionLogs, Slots},
};

pub struct Settings {
    /// Where kubeconfig Secrets are.
    pub namespace: String,
    /// Which policies, sets and fan-outs this process runs.
    pub selector: Selector,
    pub slots: Slots,
}

pub struct Operator {
    pub settings: Settings,
    pub pool: Pool,
    pub(super) informers: Arc<Informers>,
    pub(super) deletion_logs: Arc<DeletionLogs>,
    /// Those of every shard, because claims and overlaps concern them all.
    pub(super) policies: OwnResources<SyncPolicy>,
    pub(super) sets: OwnResources<SyncPolicySet>,
    pub(super) fan_outs: OwnResources<SyncFanOut>,
}

impl Operator {
    pub fn new(settings: Settings, pool: Pool) -> Self {
        let informers = Arc::new(Informers::default());
        Self {
            policies: OwnResources::new(&informers, pool.home(), Resource::policies()),
            sets: OwnResources::new(&informers, pool.home(), Resource::sets()),
            fan_outs: OwnResources::new(&informers, pool.home(), Resource::fan_outs()),
            settings,
            pool,
            informers,
            deletion_logs: Arc::default(),
        }
    }

    /// Keeps the stores current, for ever. A standby does this too, so that it can take over at once.
    pub async fn watch(&self) {
        tokio::join!(self.policies.store.follow(), self.sets.store.follow(), self.fan_outs.store.follow());
    }

    pub fn is_ready(&self) -> bool {
        self.policies.store.has_listed()
    }

    /// Whether the object is in this process's shard.
    pub(super) fn runs(&self, object: &impl ResourceExt) -> bool {
        self.settings.selector.matches(object.labels())
    }
}
