//! Replicas that an autoscaler has set are the workspace's, until the source's own value changes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::source_values::{SourceValues, digest, key_path};
use crate::object::{
    Object,
    fields::{self, FieldSet},
    pointer::Pointer,
};

/// Where nearly every kind has them. This field is recorded before any autoscaler shows itself.
const REPLICAS: &str = "/spec/replicas";

/// A digest of the replicas in `content`, under their pointer. `copy` may show where a kind has them.
pub fn replicas(content: &Value, copy: Option<&Object>) -> BTreeMap<String, String> {
    let mut paths = copy.map(set_by_autoscaler).unwrap_or_default();
    paths.extend(copy.and_then(SourceValues::of).unwrap_or_default().scaled.into_keys());
    paths.extend(content.pointer(REPLICAS).map(|_| REPLICAS.into()));
    let entry = |path: String| {
        let digest = digest(&content.pointer(&path));
        (path, digest)
    };
    paths.into_iter().map(entry).collect()
}

/// The fields in which an autoscaler's value stands, given the source's replicas `now` and as `recorded`.
pub fn standing_fields(
    copy: &Object,
    now: &BTreeMap<String, String>,
    recorded: &BTreeMap<String, String>,
) -> Vec<Pointer> {
    let is_unchanged = |path: &&String| recorded.get(*path).is_none_or(|then| now.get(*path) == Some(then));
    set_by_autoscaler(copy).iter().filter(is_unchanged).map(|path| Pointer::parse(path)).collect()
}

/// A custom resource may have its replicas anywhere, and `managedFields` show where.
fn set_by_autoscaler(copy: &Object) -> Vec<String> {
    fn leaves(set: &FieldSet, path: &str, found: &mut Vec<String>) {
        for (element, child) in set.children() {
            let Some(key) = element.strip_prefix("f:") else { continue };
            let path = key_path(path, key);
            if child.is_leaf() { found.push(path) } else { leaves(child, &path, found) }
        }
    }
    let mut found = Vec::new();
    leaves(&fields::owned_by(copy, fields::is_by_autoscaler), "", &mut found);
    found
}
