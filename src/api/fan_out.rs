//! The SyncFanOut resource. Doc comments on its fields are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    kind::KindRef,
    policy::{DNS_LABEL, NAMESPACE_GLOB},
    selector::LabelSelector,
    status::{ProblemEntry, unobserved},
};

/// Which objects go to which workspaces, and in what order.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "sync.entigo.com",
    version = "v1alpha1",
    kind = "SyncFanOut",
    status = "SyncFanOutStatus",
    doc = "A SyncFanOut puts one set of objects in many workspaces of a SyncPolicySet. It writes an ordinary source for each template and target namespace, and the set's policies do the rest.",
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("metadata.name must be at most 63 characters, because it is used as a label value"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Wave", type_ = "integer", json_path = ".status.wave"),
    printcolumn(name = "Templates", type_ = "integer", json_path = ".status.summary.templates"),
    printcolumn(name = "Targets", type_ = "integer", json_path = ".status.summary.targets"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.summary.current"),
    printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.summary.waiting"),
    printcolumn(name = "Problems", type_ = "integer", json_path = ".status.summary.problems"),
    printcolumn(name = "Unwanted", type_ = "integer", json_path = ".status.summary.unwanted"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct SyncFanOutSpec {
    /// Where the templates are.
    pub from: FanOutFrom,
    /// Where they go.
    pub to: FanOutTo,
    /// Changes to the templates for some workspaces, applied in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub overrides: Vec<FanOutOverride>,
    /// Selectors of workspaces. A workspace is in the first wave that it matches, or else comes last. A change goes to a wave once every target of the earlier ones is current.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub waves: Vec<LabelSelector>,
    /// Deletes the sources that are no longer wanted, wave by wave and through the usual holds. By default they stay, and are reported.
    #[serde(default)]
    pub prune: bool,
    /// Stops all writes to sources. Deleting the fan-out still releases them.
    #[serde(default)]
    pub suspend: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FanOutFrom {
    /// A control-plane namespace that no policy syncs. Its objects of the set's namespaced kinds that may be full are the templates.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: String,
    /// Labels that a template must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FanOutTo {
    /// The SyncPolicySet whose policies sync the sources.
    #[schemars(length(min = 1, max = 61))]
    pub set: String,
    /// Labels that a workspace's policy must have; it has those of the kubeconfig Secret. The default is all of the set's workspaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspaces: Option<LabelSelector>,
    /// Workspace namespace names, or globs such as team-*, within the set's scope. A glob matches only the namespaces that the workspace has.
    #[schemars(length(min = 1, max = 256), inner(length(max = 63), pattern(NAMESPACE_GLOB)))]
    pub namespaces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FanOutOverride {
    /// The workspaces that it is for. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspaces: Option<LabelSelector>,
    /// The templates that it changes.
    pub target: OverrideTarget,
    /// A JSON patch. It may not touch a name, a namespace or one of the syncer's marks.
    #[schemars(length(min = 1, max = 64))]
    pub patch: Vec<PatchOperation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OverrideTarget {
    /// The templates' kind, such as ConfigMap, or Kind.group where two have one name.
    #[schemars(length(min = 1, max = 317))]
    pub kind: String,
    /// The template's name. The default is every template of the kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
}

const JSON_POINTER: &str = r"^(/([^/~]|~[01])*)+$";

/// One operation of a JSON patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(self.op in ['move', 'copy']) == has(self.from)")
    .message("from must be given for move and copy, and left out otherwise"))]
pub struct PatchOperation {
    /// add, remove, replace, move, copy or test.
    pub op: PatchVerb,
    /// A JSON pointer, such as /data/endpoint.
    #[schemars(length(max = 512), pattern(JSON_POINTER))]
    pub path: String,
    /// For move and copy: the pointer to the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(JSON_POINTER))]
    pub from: Option<String>,
    /// For add, replace and test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub value: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchVerb {
    Add,
    Remove,
    Replace,
    Move,
    Copy,
    Test,
}

fn any_value(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// How far the templates have got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncFanOutStatus {
    /// The generation that this status describes; -1 until the operator has seen the fan-out.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// As a set's. A message names the first targets at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Counts over all targets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<FanOutSummary>,
    /// The first wave that is not current, counting from 1, or else the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<i64>,
    /// The first 50 targets with a problem, and then sources that are no longer wanted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ProblemEntry>,
    /// The kinds whose objects may carry this fan-out's label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<KindRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FanOutSummary {
    /// How many templates there are.
    pub templates: i64,
    /// One for each template in each target namespace.
    pub targets: i64,
    /// Targets whose content has arrived, and is healthy.
    pub current: i64,
    /// Targets that wait for their wave, for their content to arrive, or to become healthy.
    pub waiting: i64,
    /// Targets with a problem.
    pub problems: i64,
    /// Sources that the fan-out made and no longer wants.
    pub unwanted: i64,
}
