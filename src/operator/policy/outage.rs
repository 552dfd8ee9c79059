//! A policy that cannot connect to its workspace runs no kind, so it reports the outage to their sources itself.

use std::sync::Arc;

use super::{connect::Connected, managed_scope::ManagedScope, running::RunningPolicy};
use crate::{
    api::{NotReady, SyncPolicy},
    cluster::Cluster,
    plan,
    sync::{Outage, OutageReporter},
};

/// One reporter for each kind, for one revision of the policy and one connection.
pub struct OutageReporters {
    policy: Arc<SyncPolicy>,
    control_plane: Arc<Cluster>,
    _reporters: Vec<OutageReporter>,
}

impl RunningPolicy {
    pub(super) fn report_outage(
        &mut self,
        policy: &Arc<SyncPolicy>,
        control_plane: &Result<Option<Connected>, NotReady>,
        workspace: &Result<Option<Connected>, NotReady>,
    ) {
        let known = self.outage.take();
        let (Ok(Some(Connected { cluster, id })), Err(why)) = (control_plane, workspace) else { return };
        self.outage = known.filter(|known| {
            known.policy.is_same_revision(policy) && Arc::ptr_eq(&known.control_plane, cluster)
        });
        if self.outage.is_some() {
            return;
        }
        let ids = policy.status.as_ref().and_then(|status| status.clusters.clone());
        let Some(ids) = ids.filter(|ids| ids.control_plane == *id) else { return };
        let Ok(rules) = plan::compile(policy, ids, &self.operator.settings.namespace, &self.context.peers())
        else {
            return;
        };
        // Nothing is marked outside what the status records, since a release would not look there.
        let spec = ManagedScope::of_spec(policy, rules.first().map(|rules| &*rules.identity));
        if !ManagedScope::recorded(policy).covers(&spec) {
            return;
        }
        let reporters = rules.into_iter().map(|rules| {
            let outage = Outage::new(Arc::new(rules), cluster.clone(), self.context.clone(), why.reason);
            OutageReporter::start(outage, Vec::new())
        });
        self.outage = Some(OutageReporters {
            policy: policy.clone(),
            control_plane: cluster.clone(),
            _reporters: reporters.collect(),
        });
    }
}
