//! Tells from `managedFields` how a tool's marks came to be on a control-plane object.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::{api::marks, object::ManagedFields, plan::vendors};

/// Whether a label or annotation names an object's manager.
pub fn is_manager_mark(key: &str) -> bool {
    key == marks::MANAGED_BY || vendors::is_tool_mark(key)
}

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
        if vendors::is_deployment_tool(&entry.manager) {
            Self::DeploymentTool
        } else if entry.manager == marks::FIELD_MANAGER && keys.any(is_manager_mark) {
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
