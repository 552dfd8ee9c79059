//! Tells an edit of a source's ignored field, which is not sent, from a change in the workspace, which is expected.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    live::LiveCopy,
    source_values::{MAX_FIELDS, digest, item_path, key_path},
};
use crate::{
    api::{Problem, ProblemReason},
    object::{
        fields,
        pointer::{self, Pointer, Segment},
    },
    plan::{spec::default_ignores, vendors::crossplane},
};

/// The values in a document's ignored fields, each under its own pointer and with the one that ignores it.
pub struct IgnoredValues<'a>(BTreeMap<String, (Value, &'a Pointer)>);

impl<'a> IgnoredValues<'a> {
    pub fn of(ignored: &'a [Pointer], document: &Value) -> Self {
        let mut found = Self(BTreeMap::new());
        for pointer in ignored {
            if pointer::reaches(document, &pointer.0) {
                found.collect(pointer, &pointer.0, document, "");
            }
        }
        found
    }

    fn collect(&mut self, pointer: &'a Pointer, rest: &[Segment], value: &Value, path: &str) {
        match (rest.split_first(), value) {
            (None, _) => drop(self.0.insert(path.into(), (value.clone(), pointer))),
            (Some((first, rest)), Value::Object(map)) => {
                for (key, child) in map.iter().filter(|(key, _)| first.matches_key(key)) {
                    self.collect(pointer, rest, child, &key_path(path, key));
                }
            }
            (Some((first, rest)), Value::Array(items)) => {
                for (index, item) in items.iter().enumerate().filter(|(index, _)| first.matches_index(*index))
                {
                    self.collect(pointer, rest, item, &item_path(path, index, item));
                }
            }
            (Some(_), _) => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there are too many for the record, so that a field that it lacks need not be new.
    pub fn overflows(&self) -> bool {
        self.0.len() > MAX_FIELDS
    }

    pub fn digests(&self) -> BTreeMap<String, String> {
        self.0.iter().take(MAX_FIELDS).map(|(path, (value, _))| (path.clone(), digest(value))).collect()
    }

    /// The fields of this source whose values a copy will not have after `desired` is applied to `live`.
    pub fn unsent(&self, ignored: &[Pointer], desired: &Value, live: &Value) -> Vec<&str> {
        if self.is_empty() {
            return Vec::new();
        }
        let (desired, live) = (IgnoredValues::of(ignored, desired), IgnoredValues::of(ignored, live));
        let has = |copy: &IgnoredValues<'_>, path: &str, value: &Value| {
            copy.0.get(path).is_some_and(|(other, _)| other == value)
        };
        let unsent = self
            .0
            .iter()
            .filter(|(path, (value, _))| !has(&desired, path, value) && !has(&live, path, value));
        unsent.map(|(path, _)| path.as_str()).collect()
    }

    /// The problem of a source that was edited at `path`. It shows no value, which may be a secret.
    pub fn problem(&self, path: &str) -> Option<Problem> {
        let (_, pointer) = self.0.get(path)?;
        let remedy = if crossplane::is_revision(pointer) {
            "set compositionUpdatePolicy to Manual"
        } else if default_ignores::shared().contains(pointer) {
            "list the field in the kind's manageFields"
        } else {
            "take the field out of the kind's ignoreFields"
        };
        let message = format!(
            "{path} was changed here, but it is ignored and the workspace keeps its value; undo the change, or to \
             send it, {remedy}"
        );
        Some(Problem::new(ProblemReason::FieldIgnored, message))
    }
}

/// For a copy with no record: whether only we have ever written the field, so that it still has what we sent.
pub fn has_what_we_sent(copy: &LiveCopy<'_>, path: &str) -> bool {
    let Pointer(segments) = Pointer::parse(path);
    let keys = segments
        .iter()
        .filter_map(|segment| if let Segment::Key(key) = segment { Some(key.as_str()) } else { None });
    fields::is_only_by_syncer(copy.object, &keys.collect::<Vec<_>>())
}
