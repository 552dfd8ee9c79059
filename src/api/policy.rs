//! The SyncPolicy resource. Doc comments on its fields are what `kubectl explain` prints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    duration::Span,
    kind::{KindRef, KindSpec, Orphans},
    reason::ReadyReason,
    selector::{LabelSelector, label_map},
    status::SyncPolicyStatus,
};
use crate::object::Side;

/// What to keep in step, and between which two clusters.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "sync.entigo.com",
    version = "v1alpha1",
    kind = "SyncPolicy",
    plural = "syncpolicies",
    status = "SyncPolicyStatus",
    doc = "A SyncPolicy keeps the named kinds in step between a control plane and a workspace. The label entigo.com/management-policy decides, object by object, which side is the truth.",
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("metadata.name must be at most 63 characters, because it is used as a label value"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Kinds", type_ = "integer", json_path = ".status.summary.kinds"),
    printcolumn(name = "Full", type_ = "integer", json_path = ".status.summary.full"),
    printcolumn(name = "Observed", type_ = "integer", json_path = ".status.summary.observed"),
    printcolumn(name = "Orphaned", type_ = "integer", json_path = ".status.summary.orphaned"),
    printcolumn(name = "Problems", type_ = "integer", json_path = ".status.summary.problems"),
    printcolumn(name = "Held", type_ = "integer", json_path = ".status.heldDeletions.count"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Control-Plane", type_ = "string", json_path = ".status.servers.controlPlane", priority = 1),
    printcolumn(name = "Workspace", type_ = "string", json_path = ".status.servers.workspace", priority = 1)
)]
#[x_kube(
    validation = Rule::new("has(self.controlPlane) || has(self.workspace)")
        .message("set controlPlane, workspace or both: a side that is left out is the operator's own cluster"),
    validation = Rule::new("has(self.controlPlane) == has(oldSelf.controlPlane) && (!has(self.controlPlane) || self.controlPlane == oldSelf.controlPlane)")
        .message("controlPlane is immutable: change the Secret's content, or make a new policy")
        .field_path(".controlPlane"),
    validation = Rule::new("has(self.workspace) == has(oldSelf.workspace) && (!has(self.workspace) || self.workspace == oldSelf.workspace)")
        .message("workspace is immutable: change the Secret's content, or make a new policy")
        .field_path(".workspace"),
    validation = Rule::new("(has(self.namespaces) && has(self.namespaces.controlPlanePrefix) ? self.namespaces.controlPlanePrefix : '') == (has(oldSelf.namespaces) && has(oldSelf.namespaces.controlPlanePrefix) ? oldSelf.namespaces.controlPlanePrefix : '')")
        .message("controlPlanePrefix is immutable: make a new policy")
        .field_path(".namespaces.controlPlanePrefix")
)]
#[serde(rename_all = "camelCase")]
pub struct SyncPolicySpec {
    /// The API where people define and view resources. Left out, it is the operator's own cluster. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<ClusterRef>,
    /// The cluster where the resources run. Left out, it is the operator's own cluster. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<ClusterRef>,
    /// The kinds to keep in step. Each gets its own controller.
    #[schemars(length(min = 1, max = 128))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["apiVersion".into(), "kind".into()]))]
    pub kinds: Vec<KindSpec>,
    /// The namespaces in scope. Needed when a kind is namespaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<NamespacesSpec>,
    /// What may be done to a full object's workspace copy, unless the annotation sync.entigo.com/reconcile-policy on the object or its namespace says otherwise. manage: everything. skip: no write or delete. detach-on-delete: changes go down, but the copy outlives its source.
    #[serde(default)]
    pub default_reconcile_policy: ReconcilePolicy,
    /// Whose rights workspace writes use. By default, those of the policy's own connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
    /// What happens to orphaned mirrors. By default they stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<Orphans>,
    /// Holds a burst of workspace deletions until a person approves it. Off by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_guard: Option<DeletionGuard>,
    /// Ids of rebuilt or restored clusters whose claims on objects this policy may take over. The entry prefix:OLD takes over the copies that were made under the controlPlanePrefix OLD.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 128)))]
    pub take_over_from: Vec<String>,
    /// Stops all writes to synced objects. Deleting the policy still removes its finalizers, and its counts stay current.
    #[serde(default)]
    pub suspend: bool,
    /// Keeps a SyncReport in the control plane, with this policy's health and a heartbeat each minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<ReportRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportRef {
    /// A namespace that exists in the control plane.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: String,
    /// The SyncReport's name. Each policy needs its own.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRef {
    /// A Secret in the operator's namespace that holds a kubeconfig. Changes to it are followed.
    pub kubeconfig_secret_ref: SecretRef,
}

/// Begins an entry of `takeOverFrom` that is a former `controlPlanePrefix`, and not a cluster's id.
pub const FORMER_PREFIX: &str = "prefix:";

pub(super) const DNS_LABEL: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
    /// The key that holds the kubeconfig.
    #[serde(default = "default_kubeconfig_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

pub(super) fn default_kubeconfig_key() -> String {
    "kubeconfig".into()
}

pub(super) const NAMESPACE_GLOB: &str = r"^[-a-z0-9*?!\[\]{},]+$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(has(self.include) && size(self.include) > 0) || has(self.selector)")
    .message("namespaces needs include or selector"))]
#[serde(rename_all = "camelCase")]
pub struct NamespacesSpec {
    /// Workspace namespace names, or globs such as team-*. With a selector, the default is *. kube-system, kube-public, kube-node-lease and the operator's namespace match only when named exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63), pattern(NAMESPACE_GLOB)))]
    pub include: Vec<String>,
    /// Names or globs to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63), pattern(NAMESPACE_GLOB)))]
    pub exclude: Vec<String>,
    /// Labels that the namespace must have: the workspace's if it exists, else the control plane's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Creates a missing namespace when an object needs it. None is ever deleted.
    #[serde(default = "yes")]
    pub create_missing: bool,
    /// Labels to put on the namespaces that the syncer creates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "label_map")]
    pub labels: BTreeMap<String, String>,
    /// Label keys, or globs such as pod-security.kubernetes.io/*, that follow between the two namespaces: down to one that is labelled full, else up to one that is labelled observed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 317)))]
    pub sync_labels: Vec<String>,
    /// Put before each namespace's name in the control plane: with prod-, the workspace's team-a is prod-team-a there. Immutable.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 62), pattern(r"^([a-z0-9][-a-z0-9]*)?$"))]
    pub control_plane_prefix: String,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReconcilePolicy {
    #[default]
    Manage,
    Skip,
    DetachOnDelete,
}

impl ReconcilePolicy {
    pub fn parse(value: &str) -> Option<Self> {
        match value {
            "manage" => Some(Self::Manage),
            "skip" => Some(Self::Skip),
            "detach-on-delete" => Some(Self::DetachOnDelete),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// The name of a Secret, in each object's own control-plane namespace, with token or tls.crt and tls.key. The annotation sync.entigo.com/credential-from overrides it. If the Secret is missing there is no fallback.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub namespace_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletionGuard {
    /// When more deletions than this are waiting, all are held until they are approved.
    #[schemars(range(min = 0, max = 1_000_000))]
    pub max: i32,
    /// How long each workspace deletion waits, such as 30s.
    pub window: Span,
}

impl SyncPolicy {
    /// The id that the status records for one side's cluster.
    pub fn recorded_id(&self, side: Side) -> Option<&str> {
        let ids = self.status.as_ref()?.clusters.as_ref()?;
        Some(match side {
            Side::ControlPlane => &ids.control_plane,
            Side::Workspace => &ids.workspace,
        })
    }

    /// Since when the status has said that the policy is not ready, if it gives this reason.
    pub fn not_ready_since(&self, reason: ReadyReason) -> Option<Timestamp> {
        let ready = self.status.as_ref()?.ready().filter(|ready| ready.reason == reason.as_str())?;
        Some(ready.last_transition_time.0)
    }

    /// Whether both are the same policy with the same spec. The generation alone would not tell, since a
    /// restore of the home cluster takes it back.
    pub fn is_same_revision(&self, other: &Self) -> bool {
        self.metadata.uid == other.metadata.uid
            && self.metadata.generation == other.metadata.generation
            && self.spec == other.spec
    }
}

impl SyncPolicySpec {
    /// Every kind that gets a controller: those in `kinds`, and then those that are only related to them.
    pub fn synced_kinds(&self) -> Vec<KindRef> {
        let mut synced: Vec<_> = self.kinds.iter().map(|kind| kind.id.clone()).collect();
        for related in self.kinds.iter().flat_map(|kind| &kind.related) {
            let kind = KindRef::from(related.kind);
            if !synced.iter().any(|known| known.group_kind() == kind.group_kind()) {
                synced.push(kind);
            }
        }
        synced
    }

    pub fn prefix(&self) -> &str {
        self.namespaces.as_ref().map_or("", |namespaces| &namespaces.control_plane_prefix)
    }

    pub fn namespace_secret(&self) -> Option<&str> {
        self.credentials.as_ref()?.namespace_secret.as_deref()
    }

    /// The Secret with one side's kubeconfig, unless that side is the home cluster.
    pub fn kubeconfig(&self, side: Side) -> Option<&SecretRef> {
        let cluster = match side {
            Side::ControlPlane => &self.control_plane,
            Side::Workspace => &self.workspace,
        };
        cluster.as_ref().map(|cluster| &cluster.kubeconfig_secret_ref)
    }
}
