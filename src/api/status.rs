//! What a SyncPolicy reports. Doc comments on fields are what `kubectl explain` prints.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{kind::KindRef, policy::ReportRef, restore::Restored};
use crate::object::Key;

/// How many orphans, and how many problems, the status lists.
pub const LIST_LIMIT: usize = 50;
/// In `status.namespaces`: objects may be marked in any namespace.
pub const ALL_NAMESPACES: &str = "*";

/// What the operator last saw. It follows a change within two seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncPolicyStatus {
    /// The generation that this status describes; -1 until the operator has seen the policy.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Ready, Orphaned and Degraded; Reconciling and Stalled while they are true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The two clusters' ids: the UID of kube-system, or of default where there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<ClusterIds>,
    /// The two API servers' addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers: Option<Servers>,
    /// Counts over all kinds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// Each kind's health and counts. A kind that left the spec stays here until its objects are released.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<KindStatus>,
    /// The workspace namespaces whose objects may carry this policy's marks, or * for any. One that left the spec stays here until its objects are released.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The first 50 orphans, by kind, namespace and name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<OrphanEntry>,
    /// The first 50 objects with a problem, by kind, namespace and name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ProblemEntry>,
    /// The workspace deletions that await approval, while there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_deletions: Option<HeldDeletions>,
    /// Set while the policy is paused because the control plane has been restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Restored>,
    /// The SyncReport that may have been written. It is deleted when the spec names another, or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<ReportRef>,
}

impl SyncPolicyStatus {
    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    /// The `prefixNames` that is recorded for `kind`, at any version.
    pub fn prefix_names(&self, kind: &KindRef) -> Option<bool> {
        self.kinds.iter().find(|recorded| recorded.id.group_kind() == kind.group_kind())?.prefix_names
    }

    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }
}

pub(super) fn unobserved() -> i64 {
    -1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterIds {
    /// The control plane's id.
    pub control_plane: String,
    /// The workspace's id.
    pub workspace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Servers {
    /// The control plane's host and port.
    pub control_plane: String,
    /// The workspace's host and port.
    pub workspace: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Pairs whose truth is the control plane.
    pub full: i64,
    /// Pairs whose truth is the workspace.
    pub observed: i64,
    /// Objects whose other side is missing.
    pub orphaned: i64,
    /// Objects with a problem.
    pub problems: i64,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            full: a.full + b.full,
            observed: a.observed + b.observed,
            orphaned: a.orphaned + b.orphaned,
            problems: a.problems + b.problems,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// How many kinds the spec names.
    pub kinds: i64,
    #[serde(flatten)]
    pub counts: Counts,
}

/// One kind's health and counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KindStatus {
    #[serde(flatten)]
    pub id: KindRef,
    /// Whether the kind's controller runs and has made one full pass.
    pub ready: bool,
    /// Why, in one of the Ready condition's reasons.
    pub reason: String,
    /// What is wrong, and the remedy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether its objects were marked under prefixNames, which cannot change until they have been released.
    #[serde(rename = "prefixNames", skip_serializing_if = "Option::is_none")]
    pub prefix_names: Option<bool>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ObjectRef {
    #[serde(flatten)]
    pub kind: KindRef,
    /// The namespace: in the control plane if the object exists there, else in the workspace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl ObjectRef {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn sort_key(&self) -> (&str, &str, &str, &str) {
        (&self.kind.kind, &self.kind.api_version, &self.namespace, &self.name)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.key())
    }
}

/// An object whose other side is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrphanEntry {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// MissingInWorkspace or MissingInControlPlane.
    pub reason: String,
    /// When it became an orphan.
    pub since: Time,
}

/// An object that cannot be kept in step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProblemEntry {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// The kind of problem, such as Rejected.
    pub reason: String,
    /// What is wrong, and the remedy.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldDeletions {
    /// How many deletions are held.
    pub count: i64,
    /// Annotate the policy sync.entigo.com/approve-deletions=TOKEN to let these deletions, and no others, go.
    pub token: String,
    /// Whether the deletion guard has tripped, so that every further deletion is held too. False when these are held for other reasons. Absent means true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard_tripped: Option<bool>,
}
