//! Tells from `managedFields` how a tool's marks came to be on a control-plane object.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::{api::marks, object::ManagedFields};

/// The labels and annotations that name an object's manager.
pub const MANAGER_MARKS: [&str; 9] = [
    marks::MANAGED_BY,
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

const DEPLOYMENT_TOOLS: [&str; 4] = ["argocd-controller", "kustomize-controller", "helm-controller", "helm"];

/// What one entry of `managedFields` shows.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "ManagedFieldsEntry")]
pub enum Writer {
    /// The syncer wrote a manager's marks, which it does only when it copies them from the workspace.
    SyncerCopyingMarks,
    DeploymentTool,
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFieldsEntry {
    manager: String,
    fields_v1: Option<OwnedFields>,
}

#[derive(Default, Deserialize)]
struct OwnedFields {
    #[serde(default, rename = "f:metadata")]
    metadata: OwnedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnedMetadata {
    #[serde(rename = "f:labels")]
    labels: BTreeMap<String, IgnoredAny>,
    #[serde(rename = "f:annotations")]
    annotations: BTreeMap<String, IgnoredAny>,
}

impl From<ManagedFieldsEntry> for Writer {
    fn from(entry: ManagedFieldsEntry) -> Self {
        let OwnedMetadata { labels, annotations } = entry.fields_v1.unwrap_or_default().metadata;
        let mut keys = labels.keys().chain(annotations.keys()).filter_map(|key| key.strip_prefix("f:"));
        if DEPLOYMENT_TOOLS.contains(&entry.manager.as_str()) {
            Self::DeploymentTool
        } else if entry.manager == marks::FIELD_MANAGER && keys.any(|key| MANAGER_MARKS.contains(&key)) {
            Self::SyncerCopyingMarks
        } else {
            Self::Other
        }
    }
}

impl From<&ManagedFields> for Writer {
    fn from(entry: &ManagedFields) -> Self {
        let fields_v1 = entry.fields_v1.as_ref().and_then(|fields| serde_json::from_str(fields.get()).ok());
        ManagedFieldsEntry { manager: entry.manager.clone(), fields_v1 }.into()
    }
}
