//! Leader election by Lease. Only local clocks are compared, so skew between hosts does no harm.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Cluster, Error, Resource, WriteFailure, WriteMode};
use crate::object::{Key, Object, Write};

const DURATION: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Lease {
    cluster: Arc<Cluster>,
    key: Key,
    identity: String,
    /// The Lease as we last wrote it, which saves a read for each renewal.
    held: Option<Object>,
    /// The version that another holder left, and when we first saw it.
    seen: Option<(String, Instant)>,
    renewed: Instant,
}

impl Lease {
    pub fn new(cluster: Arc<Cluster>, key: Key) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "syncer".into());
        let identity = format!("{host}_{:08x}", fastrand::u32(..));
        Self { cluster, key, identity, held: None, seen: None, renewed: Instant::now() }
    }

    /// Returns once we hold the Lease.
    pub async fn acquire(&mut self) {
        let mut reported = None;
        loop {
            let news = match self.claim().await {
                Ok(true) => return,
                Ok(false) => Some("another replica leads; standing by".into()),
                Err(error) if error.outcome() == WriteFailure::Conflict && error.code() != Some(404) => {
                    reported.clone()
                }
                Err(error) => Some(error.to_string()),
            };
            if let Some(news) = news.as_ref().filter(|_| news != reported) {
                tracing::info!(lease = %self.key, "{news}");
            }
            reported = news;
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
                Ok(Ok(true)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "the Lease was not renewed"),
                Ok(Ok(false)) | Err(_) => return,
            }
        }
    }

    /// Gives the Lease up, so that a standby need not wait for it to run out.
    pub async fn release(mut self) {
        let release = async {
            let lease = self.cluster.get(&Resource::leases(), &self.key).await?;
            match lease.filter(|lease| holder(lease) == self.identity) {
                Some(lease) => self.write(Some(&lease), Value::Null).await,
                None => Ok(()),
            }
        };
        if !matches!(timeout(RENEW_INTERVAL, release).await, Ok(Ok(()))) {
            tracing::warn!("the Lease was not released; a standby takes over when it runs out");
        }
    }

    /// Takes or renews the Lease. Says whether we hold it.
    async fn claim(&mut self) -> Result<bool, Error> {
        let started = Instant::now();
        let lease = match self.held.take() {
            Some(lease) => Some(lease),
            None => self.cluster.get(&Resource::leases(), &self.key).await?,
        };
        if let Some(lease) = lease.as_ref().filter(|lease| !["", &self.identity].contains(&holder(lease))) {
            let version = &lease.meta.resource_version;
            self.seen.take_if(|(seen, _)| seen != version);
            if self.seen.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed() < DURATION {
                return Ok(false);
            }
        }
        // Somebody deleted it, and its holder may not have noticed yet.
        if lease.is_none() && self.seen.as_ref().is_some_and(|(_, since)| since.elapsed() < DURATION) {
            return Ok(false);
        }
        self.write(lease.as_ref(), self.identity.as_str().into()).await?;
        (self.renewed, self.seen) = (started, None);
        Ok(true)
    }

    async fn write(&mut self, lease: Option<&Object>, new_holder: Value) -> Result<(), Error> {
        let now = json!(MicroTime(jiff::Timestamp::now()));
        let mut spec = lease.and_then(|lease| lease.body.get("spec")).cloned().unwrap_or_else(|| json!({}));
        if spec["holderIdentity"] != new_holder && !new_holder.is_null() {
            spec["acquireTime"] = now.clone();
            spec["leaseTransitions"] = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1).into();
        }
        (spec["holderIdentity"], spec["renewTime"]) = (new_holder, now);
        spec["leaseDurationSeconds"] = DURATION.as_secs().into();
        let metadata = lease.map_or_else(|| json!({"name": self.key.name()}), |lease| json!(lease.meta));
        let body = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        let write = if lease.is_some() { Write::Replace(body) } else { Write::Create(body) };
        let json = self.cluster.write(&Resource::leases(), &self.key, &write, WriteMode::Real).await?;
        self.held = Object::parse(&json).ok();
        Ok(())
    }
}

fn holder(lease: &Object) -> &str {
    lease.body.get("spec").and_then(|spec| spec["holderIdentity"].as_str()).unwrap_or_default()
}
