//! An object as it stands in its cluster, before any content rule.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::object::{
    Object,
    fields::{self, FieldSet},
};

/// A workspace object that we apply to, with what every comparison needs to know about it.
pub struct LiveCopy<'a> {
    pub object: &'a Object,
    /// Its content, with every label and annotation.
    pub content: Value,
    /// The fields that our last write left us. There are none before our first apply.
    pub ours: FieldSet,
}

impl<'a> LiveCopy<'a> {
    pub fn new(object: &'a Object) -> Self {
        // What a patch to a busy copy changed is recorded beside our applies' fields, and is ours too.
        let has_applied = object.meta.managed_fields.iter().any(fields::is_ours);
        let ours = fields::owned_by(object, |entry| has_applied && fields::is_by_syncer(entry));
        Self { object, content: whole(object), ours }
    }
}

/// The object with only some of its labels and annotations.
pub(super) fn with_keys(object: &Object, is_kept: impl Fn(&str, &str) -> bool) -> Value {
    let section = |map: &BTreeMap<String, String>| -> Value {
        map.iter()
            .filter(|(key, value)| is_kept(key, value))
            .map(|(key, value)| (key.clone(), value.as_str()))
            .collect()
    };
    let mut metadata = json!({});
    metadata["labels"] = section(&object.meta.labels);
    metadata["annotations"] = section(&object.meta.annotations);
    let mut content = object.body.clone();
    content.insert("metadata".into(), metadata);
    content.into()
}

/// The object as it stands, with every label and annotation.
pub fn whole(object: &Object) -> Value {
    with_keys(object, |_, _| true)
}
