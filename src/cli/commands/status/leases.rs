//! Whether an operator runs a policy, as far as the Leases show.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, core::SelectorExt};

use crate::{
    api::{SyncPolicy, parse_selector},
    cli::{
        home::{self, Home},
        output,
    },
    cluster::{self, Resource},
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

    /// An operator without `--leader-elect` makes no Lease, so where there is none at all, nothing is known.
    pub fn is_abandoned(&self, policy: &SyncPolicy) -> bool {
        !self.0.is_empty() && !self.0.iter().any(|lease| is_held(lease) && selects(lease, policy))
    }
}

fn selects(lease: &Lease, policy: &SyncPolicy) -> bool {
    let text = lease.annotations().get(cluster::Lease::POLICY_SELECTOR).map_or("", String::as_str);
    parse_selector(text).unwrap_or_default().matches(policy.labels())
}

fn is_held(lease: &Lease) -> bool {
    let Some(spec) = &lease.spec else { return false };
    // Twice the Lease's duration allows for the difference between the operator's clock and this one.
    let allowed = 2 * u64::try_from(spec.lease_duration_seconds.unwrap_or_default()).unwrap_or_default();
    spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
        && spec.renew_time.as_ref().is_some_and(|renewed| output::elapsed(renewed.0).as_secs() <= allowed)
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use serde_json::json;

    use super::*;

    /// Its selector, its holder, and how many seconds ago it was renewed.
    fn lease(selector: &str, holder: Option<&str>, age: i64) -> Lease {
        // The operator writes the selector as the library prints it.
        let selector = parse_selector(selector).unwrap().to_string();
        let renewed = Timestamp::now() - SignedDuration::from_secs(age);
        serde_json::from_value(json!({
            "metadata": {"annotations": {cluster::Lease::POLICY_SELECTOR: selector}},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed.to_string()},
        }))
        .unwrap()
    }

    #[test]
    fn a_policy_is_abandoned_unless_a_live_shard_selects_it() {
        let mut policy = SyncPolicy::new("p", Default::default());
        policy.labels_mut().insert("region".into(), "eu".into());
        let cases = [
            ("no election", vec![], false),
            ("held", vec![lease("", Some("a"), 0)], false),
            ("given up", vec![lease("", None, 0)], true),
            ("run out", vec![lease("", Some("a"), 3600)], true),
            (
                "its shard is up",
                vec![lease("region in (eu,uk),!old", Some("a"), 0), lease("", None, 0)],
                false,
            ),
            (
                "only another is",
                vec![lease("region=eu", None, 0), lease("region notin (eu)", Some("b"), 0)],
                true,
            ),
        ];
        for (case, leases, expected) in cases {
            assert_eq!(Leases(leases).is_abandoned(&policy), expected, "{case}");
        }
    }
}
