//! Leader election by Lease. Only local clocks are compared, so skew between hosts does no harm.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::Lease as LeaseObject, apimachinery::pkg::apis::meta::v1::MicroTime,
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    connection::Cluster,
    error::{Error, ErrorKind},
    http_request::WriteMode,
    resource::Resource,
};
use crate::object::{Key, Write};

const DURATION: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum LeaseRole {
    Leader,
    Standby,
}

/// Decides whether this replica may write the Lease, from what it has read of it and when.
struct Election {
    identity: String,
    /// The version that another holder left, and when we first saw it.
    rival: Option<(Option<String>, Instant)>,
}

impl Election {
    fn may_claim(&mut self, lease: Option<&LeaseObject>, now: Instant) -> bool {
        if let Some(lease) = lease {
            if holder(lease).is_empty() || holder(lease) == self.identity {
                self.rival = None;
                return true;
            }
            let version = &lease.metadata.resource_version;
            if self.rival.as_ref().is_none_or(|(seen, _)| seen != version) {
                self.rival = Some((version.clone(), now));
            }
        }
        // This holds for a deleted Lease too, since its holder may not have noticed yet.
        self.rival.as_ref().is_none_or(|(_, since)| now - *since >= DURATION)
    }
}

pub struct Lease {
    cluster: Arc<Cluster>,
    key: Key,
    policy_selector: String,
    election: Election,
    /// The Lease as we last wrote it, which saves a read for each renewal.
    held: Option<LeaseObject>,
    renewed: Instant,
}

impl Lease {
    /// The annotation that says which policies the Lease's holder runs.
    pub const POLICY_SELECTOR: &str = "sync.entigo.com/policy-selector";

    pub fn new(cluster: Arc<Cluster>, key: Key, policy_selector: String) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "syncer".into());
        let election = Election { identity: format!("{host}_{:08x}", fastrand::u32(..)), rival: None };
        Self { cluster, key, policy_selector, election, held: None, renewed: Instant::now() }
    }

    /// Returns once we hold the Lease.
    pub async fn acquire(&mut self) {
        let mut logged = String::new();
        loop {
            let message = match self.claim().await {
                Ok(LeaseRole::Leader) => return,
                Ok(LeaseRole::Standby) => "another replica leads; standing by".into(),
                // Another replica was quicker, which the next read shows.
                Err(error) if error.kind() == ErrorKind::Conflict => logged.clone(),
                Err(error) => error.to_string(),
            };
            if message != logged {
                tracing::info!(lease = %self.key, "{message}");
                logged = message;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease, and returns when it can no longer be relied on.
    pub async fn keep(&mut self) {
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep(RENEW_INTERVAL).await;
                self.claim().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(LeaseRole::Leader)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "the Lease was not renewed"),
                Ok(Ok(LeaseRole::Standby)) | Err(_) => return,
            }
        }
    }

    /// Gives the Lease up, so that a standby need not wait for it to run out.
    pub async fn release(mut self) {
        let release = async {
            match self.cluster.get_as(&Resource::leases(), &self.key).await? {
                Some(lease) if holder(&lease) == self.election.identity => {
                    self.write(Some(lease), LeaseRole::Standby).await
                }
                _ => Ok(()),
            }
        };
        if !matches!(timeout(RENEW_INTERVAL, release).await, Ok(Ok(()))) {
            tracing::warn!("the Lease was not released; a standby takes over when it runs out");
        }
    }

    /// Takes or renews the Lease, if we may.
    async fn claim(&mut self) -> Result<LeaseRole, Error> {
        let started = Instant::now();
        let lease = match self.held.take() {
            Some(lease) => Some(lease),
            None => self.cluster.get_as(&Resource::leases(), &self.key).await?,
        };
        if !self.election.may_claim(lease.as_ref(), Instant::now()) {
            return Ok(LeaseRole::Standby);
        }
        self.write(lease, LeaseRole::Leader).await?;
        self.renewed = started;
        Ok(LeaseRole::Leader)
    }

    /// Writes the Lease with us as its holder, or with none.
    async fn write(&mut self, existing: Option<LeaseObject>, role: LeaseRole) -> Result<(), Error> {
        let write = if existing.is_some() { Write::Replace } else { Write::Create };
        let mut lease = existing.unwrap_or_default();
        lease.metadata.name = Some(self.key.name().into());
        let annotations = lease.metadata.annotations.get_or_insert_default();
        annotations.insert(Self::POLICY_SELECTOR.into(), self.policy_selector.clone());
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(jiff::Timestamp::now()));
        let new_holder = match role {
            LeaseRole::Leader => Some(self.election.identity.clone()),
            LeaseRole::Standby => None,
        };
        if role == LeaseRole::Leader && spec.holder_identity != new_holder {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = new_holder;
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        let json =
            self.cluster.write(&Resource::leases(), &self.key, &write(json!(lease)), WriteMode::Real).await?;
        self.held = serde_json::from_slice(&json).ok();
        Ok(())
    }
}

fn holder(lease: &LeaseObject) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_takes_over_only_after_fifteen_seconds_without_a_renewal() {
        /// The second, the Lease's holder and version unless it is absent, and the decision.
        type Look = (u64, Option<(&'static str, &'static str)>, bool);
        let cases: [(&str, &[Look]); 5] = [
            ("no Lease", &[(0, None, true)]),
            ("released", &[(0, Some(("other", "1")), false), (1, Some(("", "2")), true)]),
            ("ours", &[(0, Some(("us", "1")), true)]),
            (
                "renewed, then silent",
                &[
                    (0, Some(("other", "1")), false),
                    (10, Some(("other", "2")), false),
                    (24, Some(("other", "2")), false),
                    (25, Some(("other", "2")), true),
                ],
            ),
            (
                "deleted under its holder",
                &[(0, Some(("other", "1")), false), (14, None, false), (15, None, true)],
            ),
        ];
        for (case, steps) in cases {
            let (mut election, start) = (Election { identity: "us".into(), rival: None }, Instant::now());
            for (second, lease, expected) in steps {
                let lease = lease.map(|(holder, version)| {
                    let json =
                        json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": holder}});
                    serde_json::from_value::<LeaseObject>(json).unwrap()
                });
                let now = start + Duration::from_secs(*second);
                assert_eq!(election.may_claim(lease.as_ref(), now), *expected, "{case}, at {second} s");
            }
        }
    }
}
