//! The SyncPolicySet resource. Doc comments on its fields are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    policy::{SyncPolicySpec, default_kubeconfig_key},
    selector::LabelSelector,
    status::{Counts, unobserved},
};

/// In a template, this stands for the workspace's name.
pub const WORKSPACE_PLACEHOLDER: &str = "{workspace}";

/// Which workspaces get a SyncPolicy, and what it says.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "sync.entigo.com",
    version = "v1alpha1",
    kind = "SyncPolicySet",
    status = "SyncPolicySetStatus",
    doc = "A SyncPolicySet keeps one SyncPolicy for each workspace that it selects. A workspace is a kubeconfig Secret in the operator's namespace with the label sync.entigo.com/workspace.",
    validation = Rule::new("size(self.metadata.name) <= 61")
        .message("metadata.name must be at most 61 characters, because the policies' names begin with it"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Workspaces", type_ = "integer", json_path = ".status.summary.workspaces"),
    printcolumn(name = "Synced", type_ = "integer", json_path = ".status.summary.ready"),
    printcolumn(name = "Full", type_ = "integer", json_path = ".status.summary.full"),
    printcolumn(name = "Observed", type_ = "integer", json_path = ".status.summary.observed"),
    printcolumn(name = "Orphaned", type_ = "integer", json_path = ".status.summary.orphaned"),
    printcolumn(name = "Problems", type_ = "integer", json_path = ".status.summary.problems"),
    printcolumn(name = "Held", type_ = "integer", json_path = ".status.summary.held"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct SyncPolicySetSpec {
    /// Which kubeconfig Secrets get a policy. The default is all that name a workspace.
    #[serde(default)]
    pub workspaces: Workspaces,
    pub template: SyncPolicySpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workspaces {
    /// Labels that the Secret must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The key that holds the kubeconfig. Cluster API's Secrets use value.
    #[serde(default = "default_kubeconfig_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl Default for Workspaces {
    fn default() -> Self {
        Self { selector: None, key: default_kubeconfig_key() }
    }
}

/// The sum of what the set's policies report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncPolicySetStatus {
    /// The generation that this status describes; -1 until the operator has seen the set.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// As a policy's. A message names the first workspaces at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Counts over all its policies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<SetSummary>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetSummary {
    /// How many workspaces have a policy.
    pub workspaces: i64,
    /// How many of those policies are Ready.
    pub ready: i64,
    #[serde(flatten)]
    pub counts: Counts,
    /// Workspace deletions that await approval.
    pub held: i64,
}
