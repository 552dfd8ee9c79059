//! Kubernetes events, rate-limited. kube's own recorder has no limit, and merges events that differ
//! only in their note, which would hide all but one orphan.

use std::{sync::Arc, time::Instant};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::MicroTime};
use parking_lot::Mutex;
use serde_json::json;

use super::{Cluster, Resource, WriteMode};
use crate::object::{Key, Write};

const BURST: f64 = 50.0;
const PER_SECOND: f64 = 1.0;
const NOTE_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

pub struct Event {
    pub severity: Severity,
    pub reason: &'static str,
    pub note: String,
}

pub struct Recorder {
    cluster: Arc<Cluster>,
    /// How many events may be sent, as of when.
    allowance: Mutex<(f64, Instant)>,
}

impl Recorder {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, allowance: Mutex::new((BURST, Instant::now())) }
    }

    fn allows(&self) -> bool {
        let (left, since) = &mut *self.allowance.lock();
        *left = (*left + std::mem::replace(since, Instant::now()).elapsed().as_secs_f64() * PER_SECOND)
            .min(BURST);
        let allowed = *left >= 1.0;
        *left -= f64::from(allowed);
        allowed
    }

    /// Sends the event in the background, or drops it: the status and the marks hold the same facts.
    pub fn record(&self, regarding: ObjectReference, event: &Event) {
        if !self.allows() {
            return;
        }
        // The object's own name may not be a legal event name.
        let name = format!("syncer.{:016x}", fastrand::u64(..));
        let key = Key::new(regarding.namespace.as_deref().unwrap_or("default"), &name);
        let write = Write::Create(json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name},
            "eventTime": MicroTime(jiff::Timestamp::now()),
            "reportingController": "sync.entigo.com/syncer",
            "reportingInstance": "syncer",
            "action": "Sync",
            "type": event.severity,
            "reason": event.reason,
            "note": event.note[..event.note.floor_char_boundary(NOTE_LIMIT)],
            "regarding": regarding,
        }));
        let cluster = self.cluster.clone();
        tokio::spawn(async move {
            match cluster.write(&Resource::events(), &key, &write, WriteMode::Real).await {
                Err(error) if !error.is_namespace_terminating() => {
                    tracing::warn!(%error, "an event was lost")
                }
                _ => {}
            }
        });
    }
}
