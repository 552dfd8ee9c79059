//! One entry of a SyncPolicy's `kinds`. Doc comments on its fields are what `kubectl explain` prints.

use std::fmt;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{duration::Span, selector::LabelSelector};

const POINTER: &str = r"^(/([^/~]|~[01])+)+$";

/// Names a kind at one version.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindRef {
    /// The group and version, such as apps/v1, or v1 for the core group.
    #[schemars(
        length(max = 317),
        pattern(r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$")
    )]
    pub api_version: String,
    /// The kind, such as Deployment.
    #[schemars(length(max = 63), pattern(r"^[A-Za-z][-A-Za-z0-9]*$"))]
    pub kind: String,
}

impl KindRef {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_version, |(_, version)| version)
    }

    /// Whether Kubernetes itself defines the kind, so that its fields depend on the server's version.
    pub fn is_built_in(&self) -> bool {
        // Projects such as the Gateway API have groups under `k8s.io` too, so the suffix does not tell.
        const GROUPS: [&str; 13] = [
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "networking",
            "node",
            "resource",
            "scheduling",
            "storage",
        ];
        let group = self.group();
        !group.contains('.')
            || group == "rbac.authorization.k8s.io"
            || group.strip_suffix(".k8s.io").is_some_and(|name| GROUPS.contains(&name))
    }

    /// Whether its objects may stand for data: any custom resource, and the built-in kinds that hold storage.
    pub fn is_data(&self) -> bool {
        let holds_storage = matches!(
            self.group_kind(),
            ("", "PersistentVolumeClaim" | "PersistentVolume")
                | ("apps", "StatefulSet")
                | ("apiextensions.k8s.io", "CustomResourceDefinition")
        );
        holds_storage || !self.is_built_in()
    }

    /// The kind's identity, whatever its version.
    pub fn group_kind(&self) -> (&str, &str) {
        (self.group(), &self.kind)
    }
}

/// `Kind.group`, or `Kind` in the core group.
impl fmt::Display for KindRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// One kind to keep in step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindSpec {
    #[serde(flatten)]
    pub id: KindRef,
    /// The behaviours allowed: full (content down, status up) and observed (a read-only mirror). The default is both, but only full for Secrets, ServiceAccounts, RBAC kinds and admission configuration, whose mirrors leak values or grant rights.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2), extend("x-kubernetes-list-type" = "set"))]
    pub modes: Option<Vec<Mode>>,
    /// Only pairs whose source has these labels are in scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// JSON pointers, such as /spec/engineVersion, to fields that are sent when a full copy is created and left to the workspace afterwards. * stands for every list item or map value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 512), pattern(POINTER)))]
    pub ignore_fields: Vec<String>,
    /// JSON pointers to fields that are ignored by default, such as /metadata/annotations/crossplane.io~1external-name, and that should follow the source like any other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 512), pattern(POINTER)))]
    pub manage_fields: Vec<String>,
    /// Copies the workspace's CRD to the control plane and keeps it current. A CRD that somebody else installed there is never changed.
    #[serde(default, rename = "publishCRD")]
    pub publish_crd: bool,
    /// Overrides the policy's orphans setting for this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<Orphans>,
    /// Which of this kind's workspace deletions wait for a person's approval, with or without a deletionGuard. never: none. onNamespaceDeletion: those whose control-plane namespace is being deleted. inBulk: those, and three or more within 5 s. always: all. The default is inBulk for data kinds (custom resources, PersistentVolumeClaims, PersistentVolumes, StatefulSets and CustomResourceDefinitions), and onNamespaceDeletion for the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_deletions: Option<HoldDeletions>,
    /// Labels each full copy sync.entigo.com/protected=true. With the protection policy installed in the workspace, only the syncer can then delete it. The default is true for data kinds. Unless this is false, an adopted copy of any kind is protected while it has the marks of the tool that deployed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protect_copies: Option<bool>,
    /// The Secrets and ConfigMaps that go down before, or come up from, each full object. For namespaced kinds only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub related: Vec<RelatedSpec>,
    /// Which of the workspace's Events about an object are repeated in the control plane. The default is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Events>,
    /// JSON pointers to fields that mirrors hide: a string becomes (redacted), and any other value is left out. * stands for every list item or map value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 512), pattern(POINTER)))]
    pub redact: Vec<String>,
    /// JSON pointers to strings that hold a namespace. They gain controlPlanePrefix going up, and lose it going down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 512), pattern(POINTER)))]
    pub namespace_fields: Vec<String>,
    /// Puts controlPlanePrefix before each object's name in the control plane. For cluster-scoped kinds only. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix_names: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HoldDeletions {
    Never,
    OnNamespaceDeletion,
    InBulk,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Full,
    Observed,
}

impl Mode {
    /// As the management-policy label and `modes` spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Observed => "observed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Orphans {
    /// Deletes an orphaned mirror that nobody else wrote after this long, such as 10m or 24h. Nothing in the workspace is deleted. The default is never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_after: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Events {
    #[default]
    None,
    Warnings,
    All,
}

/// A Secret or ConfigMap that each full object of the kind brings into scope, in its own namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("self.direction == 'up' || !has(self.keys)").message("keys is only for direction: up").field_path(".keys"),
    validation = Rule::new("self.direction == 'up' || !has(self.via)").message("via is only for direction: up").field_path(".via"),
    validation = Rule::new("self.direction == 'up' || !has(self.requireOwner)").message("requireOwner is only for direction: up").field_path(".requireOwner"),
    validation = Rule::new("!has(self.requireOwner) || self.requireOwner || !self.name.contains('{')")
        .message("requireOwner: false needs a name with no placeholder, or a tenant could name any object")
        .field_path(".requireOwner")
)]
#[serde(rename_all = "camelCase")]
pub struct RelatedSpec {
    /// Secret or ConfigMap.
    pub kind: RelatedKind,
    /// down: an input, which is sent before its parent. up: made in the workspace, and mirrored.
    pub direction: Direction,
    /// Its name. {name} is the parent's name, and {/pointer} a string in the parent. * in a pointer gives one name for each list item or map value.
    #[schemars(length(max = 253), pattern(r"^([-a-z0-9.]|\{name\}|\{(/([^/~{}]|~[01])+)+\})+$"))]
    pub name: String,
    /// Up only: the keys that the mirror has. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 253)))]
    pub keys: Option<Vec<String>>,
    /// Up only: the kinds of the owners, at most three, through which the object may belong to its parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub via: Vec<KindRef>,
    /// Up only: false mirrors the object whoever owns it. The name must then have no placeholder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_owner: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RelatedKind {
    Secret,
    ConfigMap,
}

impl From<RelatedKind> for KindRef {
    fn from(kind: RelatedKind) -> Self {
        match kind {
            RelatedKind::Secret => Self::new("v1", "Secret"),
            RelatedKind::ConfigMap => Self::new("v1", "ConfigMap"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Up,
    Down,
}

impl Direction {
    /// The one mode in which a parent brings such an object into scope.
    pub fn mode(self) -> Mode {
        match self {
            Self::Up => Mode::Observed,
            Self::Down => Mode::Full,
        }
    }
}
