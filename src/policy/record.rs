//! Writes to the policy itself: its finalizer and its status.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{SyncPolicy, SyncPolicyStatus, marks},
    backoff,
    cluster::{Cluster, Error, Resource, WriteFailure, WriteMode},
    object::{Key, Write},
};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// The policy as we last saw or wrote it.
pub struct Record {
    home: Arc<Cluster>,
    policy: Arc<SyncPolicy>,
    /// The last version that the watch gave.
    watched: Arc<SyncPolicy>,
    /// The versions that our writes have replaced, which the watch may yet show.
    superseded: Vec<Option<String>>,
    status_allowed: Instant,
    failures: u32,
}

/// A write was not made, and should be tried again after this long.
pub struct Later(pub Duration);

impl Record {
    pub fn new(home: Arc<Cluster>, policy: Arc<SyncPolicy>) -> Self {
        Self {
            home,
            watched: policy.clone(),
            policy,
            superseded: Vec::new(),
            status_allowed: Instant::now(),
            failures: 0,
        }
    }

    pub fn policy(&self) -> &Arc<SyncPolicy> {
        &self.policy
    }

    /// Takes in what the watch shows, unless our own writes are ahead of it.
    pub fn observe(&mut self, policy: &Arc<SyncPolicy>) {
        if !Arc::ptr_eq(policy, &self.watched) && !self.superseded.contains(&policy.metadata.resource_version)
        {
            self.superseded.clear();
            self.policy = policy.clone();
        }
        self.watched = policy.clone();
    }

    pub async fn set_finalizer(&mut self, wanted: bool) -> Result<(), Later> {
        let Some(patch) = finalizer_patch(&self.policy, wanted) else { return Ok(()) };
        let answer = self.home.write(&Resource::policies(), &self.key(), &patch, WriteMode::Real).await;
        self.accept(answer)
    }

    pub async fn set_status(&mut self, status: SyncPolicyStatus) -> Result<(), Later> {
        if self.policy.status.as_ref() == Some(&status) {
            return Ok(());
        }
        if let Some(wait) = self.status_allowed.checked_duration_since(Instant::now()) {
            return Err(Later(wait));
        }
        let meta = &self.policy.metadata;
        let patch = json!({"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version}, "status": status});
        let answer = self.home.patch_status(&Resource::policies(), &self.key(), &patch).await;
        self.status_allowed = Instant::now() + STATUS_INTERVAL;
        let was = readiness(self.policy.status.as_ref()).map(|(reason, _)| reason.to_owned());
        self.accept(answer)?;
        if let Some((reason, message)) =
            readiness(Some(&status)).filter(|(reason, _)| Some(*reason) != was.as_deref())
        {
            tracing::info!(policy = %self.key(), %reason, "{message}");
        }
        Ok(())
    }

    fn key(&self) -> Key {
        Key::new("", &self.policy.name_any())
    }

    fn accept(&mut self, answer: Result<bytes::Bytes, Error>) -> Result<(), Later> {
        match answer {
            Ok(json) => {
                self.failures = 0;
                if let Ok(policy) = serde_json::from_slice(&json) {
                    self.superseded
                        .push(std::mem::replace(&mut self.policy, Arc::new(policy)).resource_version());
                }
                Ok(())
            }
            Err(error) => {
                self.failures += 1;
                if error.outcome() != WriteFailure::Conflict {
                    tracing::warn!(policy = %self.key(), "{}", error.on("home cluster"));
                }
                Err(Later(backoff::delay(self.failures, backoff::RECONNECT)))
            }
        }
    }
}

/// The write that puts our finalizer on `policy` or takes it off, unless that is done.
pub fn finalizer_patch(policy: &SyncPolicy, wanted: bool) -> Option<Write> {
    let meta = &policy.metadata;
    let mut finalizers: Vec<_> = policy.finalizers().iter().map(String::as_str).collect();
    if finalizers.contains(&marks::POLICY_FINALIZER) == wanted {
        return None;
    }
    finalizers.retain(|name| *name != marks::POLICY_FINALIZER);
    finalizers.extend(wanted.then_some(marks::POLICY_FINALIZER));
    let metadata =
        json!({"uid": meta.uid, "resourceVersion": meta.resource_version, "finalizers": finalizers});
    Some(Write::Patch(json!({"metadata": metadata})))
}

fn readiness(status: Option<&SyncPolicyStatus>) -> Option<(&str, &str)> {
    let ready = status?.conditions.iter().find(|condition| condition.type_ == "Ready")?;
    Some((&ready.reason, &ready.message))
}
