//! Whether an operator runs a policy, as far as the Leases show.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use crate::{
    api::SyncPolicy,
    cli::{
        home::{self, Home},
        output,
    },
    cluster::Resource,
};

pub const NO_OPERATOR: &str =
    "No operator holds its Lease, so nothing is being synced; check the operator's pods";

/// The Leases of the operator's shards.
pub struct Leases(Vec<Lease>);

impl Leases {
    /// Somebody who may not list them learns nothing.
    pub async fn read(home: &Home) -> Self {
        let listed = home::list_as(home.cluster(), &Resource::leases().within(&home.namespace)).await;
        let mut leases: Vec<Lease> = listed.unwrap_or_default();
        leases.retain(|lease| lease.name_any() == "syncer" || lease.name_any().starts_with("syncer-"));
        Self(leases)
    }

    /// An operator without `--leader-elect` makes no Lease, so only one that has run out is evidence.
    pub fn is_abandoned(&self, _policy: &SyncPolicy) -> bool {
        !self.0.is_empty() && !self.0.iter().any(is_held)
    }
}

fn is_held(lease: &Lease) -> bool {
    let Some(spec) = &lease.spec else { return false };
    // Twice the Lease's duration allows for the difference between the operator's clock and this one.
    let allowed = 2 * u64::try_from(spec.lease_duration_seconds.unwrap_or_default()).unwrap_or_default();
    spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
        && spec.renew_time.as_ref().is_some_and(|renewed| output::elapsed(renewed.0).as_secs() <= allowed)
}
