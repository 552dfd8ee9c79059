//! The SyncReport resource. Doc comments on its fields are what `kubectl explain` prints.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::Summary;

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);

/// Whose report this is.
#[allow(clippy::duplicated_attributes, reason = "several columns have the same type")]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sync.entigo.com",
    version = "v1alpha1",
    kind = "SyncReport",
    namespaced,
    status = "SyncReportStatus",
    doc = "A SyncReport shows a SyncPolicy's health in its control plane. The operator writes it, and nobody else should.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Full", type_ = "integer", json_path = ".status.summary.full"),
    printcolumn(name = "Observed", type_ = "integer", json_path = ".status.summary.observed"),
    printcolumn(name = "Orphaned", type_ = "integer", json_path = ".status.summary.orphaned"),
    printcolumn(name = "Problems", type_ = "integer", json_path = ".status.summary.problems"),
    printcolumn(name = "Held", type_ = "integer", json_path = ".status.held"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(name = "Heartbeat", type_ = "date", json_path = ".status.heartbeat")
)]
pub struct SyncReportSpec {
    /// The SyncPolicy's name, in the cluster where its operator runs.
    pub policy: String,
    /// The workspace's cluster id, once the operator has reached it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
}

/// What the operator last said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyncReportStatus {
    /// The policy's conditions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The policy's counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// Workspace deletions that await approval.
    #[serde(default)]
    pub held: i64,
    /// The operator's version.
    #[serde(default)]
    pub version: String,
    /// When the operator last wrote this report. It does so each minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Time>,
}
