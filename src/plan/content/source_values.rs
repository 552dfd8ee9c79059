//! The annotation `source-values`, by which a copy remembers what its source asked for.
//!
//! The workspace may have its own value for a field: one that is ignored, one that an autoscaler sets, or one that
//! admission changed. Only this record then tells whether the source's value has changed since. It holds digests,
//! each under the field's pointer. A Secret has none, since a digest would let a reader of metadata test guesses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::marks,
    object::{Object, pointer},
    plan::last_applied,
};

/// Keeps the annotation small. Each of its maps has no more entries than this.
pub const MAX_FIELDS: usize = 64;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceValues {
    /// The content that the copy was created from, for as long as the source still has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<String>,
    /// The source's values in the fields that admission changed at creation.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub admitted: BTreeMap<String, String>,
    /// The source's replicas.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scaled: BTreeMap<String, String>,
    /// The source's values in its ignored fields, as they were last sent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ignored: BTreeMap<String, String>,
    /// The list of fields that were ignored then. While that is the same, a field that `ignored` lacks is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_fields: Option<String>,
}

impl SourceValues {
    /// None for a copy that an earlier release wrote, or whose annotation somebody has spoiled.
    pub fn of(copy: &Object) -> Option<Self> {
        serde_json::from_str(copy.annotation(marks::SOURCE_VALUES)?).ok()
    }

    pub fn write_to(&self, content: &mut Value) {
        let json = serde_json::to_string(self).unwrap_or_default();
        content["metadata"]["annotations"][marks::SOURCE_VALUES] = json.into();
    }
}

pub fn digest(value: &impl Serialize) -> String {
    format!("{:012x}", last_applied::hash(value) >> 16)
}

pub fn key_path(parent: &str, key: &str) -> String {
    format!("{parent}/{}", pointer::escape(key))
}

/// An item goes by its name if it has one, so that a new item before it is no change to it.
pub fn item_path(parent: &str, index: usize, item: &Value) -> String {
    match item["name"].as_str() {
        Some(name) => key_path(parent, name),
        None => format!("{parent}/{index}"),
    }
}
