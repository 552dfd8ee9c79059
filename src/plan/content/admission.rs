//! What the workspace's admission changed when a copy was created stays, until the source changes that field.
//!
//! The server records who owns a field before admission runs, and whoever changes a value later takes the field.
//! So where we own a field whose value is not the one that we sent, admission has changed it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    live::LiveCopy,
    source_values::{MAX_FIELDS, digest, item_path, key_path},
};
use crate::{
    api::marks,
    object::fields::{self, FieldSet},
};

/// How much of the source is known to be as it was when the copy was created.
#[derive(Clone, Copy, PartialEq)]
pub enum Unchanged {
    All,
    AllButMetadata,
    /// Only the fields whose digests are as recorded.
    Recorded,
}

/// Puts admission's values into `content`. `recorded` and the result have a digest of the source's value in
/// each such field.
pub fn keep_changes(
    content: &mut Value,
    copy: &LiveCopy<'_>,
    unchanged: Unchanged,
    recorded: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut search = AdmissionSearch { unchanged, recorded, found: BTreeMap::new() };
    if !copy.ours.is_leaf() && (unchanged != Unchanged::Recorded || !recorded.is_empty()) {
        search.visit("", content, &copy.content, &copy.ours);
    }
    search.found
}

struct AdmissionSearch<'a> {
    unchanged: Unchanged,
    recorded: &'a BTreeMap<String, String>,
    found: BTreeMap<String, String>,
}

impl AdmissionSearch<'_> {
    fn visit(&mut self, path: &str, desired: &mut Value, live: &Value, ours: &FieldSet) {
        if desired == live {
            return;
        }
        if ours.0.is_empty() {
            return self.keep(path, desired, live);
        }
        match desired {
            Value::Object(map) => {
                for (key, child) in map.iter_mut().filter(|(key, _)| !key.starts_with(marks::PREFIX)) {
                    if let (Some(ours), Some(live)) = (ours.field(key), live.get(key)) {
                        self.visit(&key_path(path, key), child, live, ours);
                    }
                }
            }
            Value::Array(items) => {
                for (element, ours) in ours.children() {
                    if let Some(index) = fields::position(items, element)
                        && let Some(live) = fields::select(live, element)
                    {
                        self.visit(&item_path(path, index, &items[index]), &mut items[index], live, ours);
                    }
                }
            }
            _ => {}
        }
    }

    /// For a field that we own whole.
    fn keep(&mut self, path: &str, desired: &mut Value, live: &Value) {
        // Others own what is inside a map that we sent empty. A field that is missing may have been pruned, which
        // must be reported.
        let is_empty = desired.is_null() || desired.as_object().is_some_and(|map| map.is_empty());
        if is_empty || fields::first_missing(desired, live, None).is_some() || self.found.len() == MAX_FIELDS
        {
            return;
        }
        let asked_for = digest(desired);
        let is_unchanged = match self.unchanged {
            Unchanged::All => true,
            Unchanged::AllButMetadata => !path.starts_with("/metadata/"),
            Unchanged::Recorded => self.recorded.get(path) == Some(&asked_for),
        };
        if is_unchanged {
            self.found.insert(path.into(), asked_for);
            desired.clone_from(live);
        }
    }
}
