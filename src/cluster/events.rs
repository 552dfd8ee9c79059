//! Kubernetes events, rate-limited.
//!
//! kube-runtime's `Recorder` cannot serve here. It names an event after its object, and the server
//! refuses that for an RBAC name with `:` or for a name of 253 characters. It also merges events that
//! differ only in their note, which would hide all but one orphan of a policy.

use std::{sync::Arc, time::Instant};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as events},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{connection::Cluster, error::ErrorKind, http_request::WriteMode, resource::Resource};
use crate::{
    metrics::PendingWork,
    object::{Key, Write},
};

const BURST: f64 = 50.0;
const PER_SECOND: f64 = 1.0;
const NOTE_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Severity {
    Normal,
    Warning,
}

impl Severity {
    /// As an event's `type` spells it.
    fn as_str(self) -> &'static str {
        match self {
            Self::Normal => "Normal",
            Self::Warning => "Warning",
        }
    }
}

pub struct Event {
    pub severity: Severity,
    pub reason: &'static str,
    pub note: String,
}

/// A token bucket.
pub struct Limiter {
    burst: f64,
    per_second: f64,
    tokens: f64,
    filled_at: Instant,
}

impl Limiter {
    pub fn new(burst: f64, per_second: f64) -> Self {
        Self { burst, per_second, tokens: burst, filled_at: Instant::now() }
    }

    /// Takes a token, if `reserve` tokens are left afterwards.
    pub fn allows(&mut self, reserve: f64) -> bool {
        let now = Instant::now();
        self.tokens = (self.tokens + (now - self.filled_at).as_secs_f64() * self.per_second).min(self.burst);
        self.filled_at = now;
        if self.tokens < 1.0 + reserve {
            return false;
        }
        self.tokens -= 1.0;
        true
    }
}

pub struct Recorder {
    cluster: Arc<Cluster>,
    limiter: Mutex<Limiter>,
    pending: PendingWork,
}

impl Recorder {
    pub fn new(cluster: Arc<Cluster>, pending: PendingWork) -> Self {
        Self { cluster, limiter: Mutex::new(Limiter::new(BURST, PER_SECOND)), pending }
    }

    /// Sends the event in the background, or drops it: the status and the marks hold the same facts.
    pub fn record(&self, regarding: ObjectReference, event: &Event) {
        if !self.limiter.lock().allows(0.0) {
            return;
        }
        // The object's own name may not be a legal event name.
        let name = format!("syncer.{:016x}", fastrand::u64(..));
        let key = Key::new(regarding.namespace.as_deref().unwrap_or("default"), &name);
        let event = events::Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            reporting_controller: Some("sync.entigo.com/syncer".into()),
            reporting_instance: Some("syncer".into()),
            action: Some("Sync".into()),
            type_: Some(event.severity.as_str().into()),
            reason: Some(event.reason.into()),
            note: Some(event.note[..event.note.floor_char_boundary(NOTE_LIMIT)].into()),
            regarding: Some(regarding),
            ..events::Event::default()
        };
        let write = Write::Create(json!(event));
        let (cluster, work) = (self.cluster.clone(), self.pending.begin());
        tokio::spawn(async move {
            if let Err(error) = cluster.write(&Resource::events(), &key, &write, WriteMode::Real).await
                && error.kind() != ErrorKind::NamespaceTerminating
            {
                tracing::warn!(%error, "an event was lost");
            }
            drop(work);
        });
    }
}
