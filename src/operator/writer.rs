//! Writes to the policy itself: its finalizer and its status.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use kube::core::ObjectMeta;
use serde_json::json;
use tokio::time::Instant;

use super::context::Operator;
use crate::{
    api::{SyncPolicy, SyncPolicyStatus, marks},
    backoff,
    cluster::{Error, Resource, WriteFailure, WriteMode},
    object::{Key, Write},
};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// A write was not made, and should be tried again after this long.
pub enum Requeue {
    /// The status is written once a second at most.
    RateLimited(Duration),
    Failed(Duration),
}

pub struct PolicyWriter {
    operator: Arc<Operator>,
    key: Key,
    next_status_write: Instant,
    failures: u32,
    /// A status that we sent, and what the server kept of it. The CRD of an earlier release drops the
    /// fields that it lacks, and sending them again would change nothing.
    pruned: Option<Box<(SyncPolicyStatus, SyncPolicyStatus)>>,
}

impl PolicyWriter {
    pub fn new(operator: Arc<Operator>, name: &str) -> Self {
        Self {
            operator,
            key: Key::new("", name),
            next_status_write: Instant::now(),
            failures: 0,
            pruned: None,
        }
    }

    /// Returns the policy as it is afterwards.
    pub async fn set_finalizer(
        &mut self,
        policy: &Arc<SyncPolicy>,
        wanted: bool,
    ) -> Result<Arc<SyncPolicy>, Requeue> {
        let Some(patch) = finalizer_patch(&policy.metadata, marks::POLICY_FINALIZER, wanted) else {
            return Ok(policy.clone());
        };
        let home = self.operator.pool.home();
        let answer = home.write_once(&Resource::policies(), &self.key, &patch, WriteMode::Real).await;
        self.accept(answer, policy, WriteMode::Real)
    }

    /// Returns the policy as it is afterwards.
    pub async fn set_status(
        &mut self,
        policy: &Arc<SyncPolicy>,
        status: SyncPolicyStatus,
    ) -> Result<Arc<SyncPolicy>, Requeue> {
        let stored = policy.status.clone().unwrap_or_default();
        let was_sent = self.pruned.as_deref().is_some_and(|(sent, kept)| *sent == status && *kept == stored);
        if status == stored || was_sent {
            return Ok(policy.clone());
        }
        if let Some(wait) = self.next_status_write.checked_duration_since(Instant::now()) {
            return Err(Requeue::RateLimited(wait));
        }
        // Under such a CRD, only a dry run tells whether a new status would change anything.
        let may_be_pruned = stored.clusters.is_some() && stored.servers.is_none();
        if may_be_pruned
            && self.send_status(policy, &status, WriteMode::DryRun).await?.status == policy.status
        {
            return Ok(policy.clone());
        }
        let written = self.send_status(policy, &status, WriteMode::Real).await;
        self.next_status_write = Instant::now() + STATUS_INTERVAL;
        if let (Ok(_), Some(ready)) = (&written, status.ready())
            && stored.ready().is_none_or(|before| before.reason != ready.reason)
        {
            tracing::info!(policy = %self.key, reason = %ready.reason, "{}", ready.message);
        }
        written
    }

    async fn send_status(
        &mut self,
        policy: &Arc<SyncPolicy>,
        status: &SyncPolicyStatus,
        mode: WriteMode,
    ) -> Result<Arc<SyncPolicy>, Requeue> {
        let meta = &policy.metadata;
        let body = json!({"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version}, "status": status});
        let answer =
            self.operator.pool.home().patch_status(&Resource::policies(), &self.key, &body, mode).await;
        let result = self.accept(answer, policy, mode)?;
        self.pruned = match &result.status {
            Some(kept) if kept != status => Some(Box::new((status.clone(), kept.clone()))),
            _ => None,
        };
        Ok(result)
    }

    fn accept(
        &mut self,
        answer: Result<Bytes, Error>,
        before: &Arc<SyncPolicy>,
        mode: WriteMode,
    ) -> Result<Arc<SyncPolicy>, Requeue> {
        match answer {
            Ok(json) => {
                self.failures = 0;
                if mode == WriteMode::Real {
                    self.operator.policies.written(&json);
                }
                let Ok(mut policy) = serde_json::from_slice::<SyncPolicy>(&json) else {
                    return Ok(before.clone());
                };
                policy.metadata.managed_fields = None;
                Ok(Arc::new(policy))
            }
            Err(error) => {
                self.failures += 1;
                if error.outcome() != WriteFailure::Conflict {
                    tracing::warn!(policy = %self.key, "{}", error.on("home cluster"));
                }
                Err(Requeue::Failed(error.retry_after() + backoff::delay(self.failures, backoff::RECONNECT)))
            }
        }
    }
}

/// The write that puts `finalizer` on an object or takes it off, unless that is done.
pub fn finalizer_patch(meta: &ObjectMeta, finalizer: &str, wanted: bool) -> Option<Write> {
    let mut finalizers: Vec<_> = meta.finalizers.iter().flatten().map(String::as_str).collect();
    if finalizers.contains(&finalizer) == wanted {
        return None;
    }
    finalizers.retain(|name| *name != finalizer);
    if wanted {
        finalizers.push(finalizer);
    }
    let metadata =
        json!({"uid": meta.uid, "resourceVersion": meta.resource_version, "finalizers": finalizers});
    Some(Write::Patch(json!({"metadata": metadata})))
}
