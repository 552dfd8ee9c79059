//! Takes the content out of an object, and puts content into one.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::allocated;
use crate::{
    api::{KindRef, marks},
    object::{
        Object, Side,
        fields::{self, FieldSet},
    },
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

/// Whether a label or annotation is content.
fn crosses(key: &str) -> bool {
    const STAY: [&str; 3] = [
        marks::MANAGEMENT_POLICY,
        "kubectl.kubernetes.io/last-applied-configuration",
        "applyset.kubernetes.io/part-of",
    ];
    // kcp, as a control plane, keeps its own records on every object.
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_kcp = domain == "kcp.io" || domain.ends_with(".kcp.io");
    !key.starts_with(marks::PREFIX) && !STAY.contains(&key) && !is_kcp
}

fn with_keys(object: &Object, is_kept: impl Fn(&str) -> bool) -> Value {
    let section = |map: &BTreeMap<String, String>| -> Value {
        map.iter().filter(|(key, _)| is_kept(key)).map(|(key, value)| (key.clone(), value.as_str())).collect()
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
    with_keys(object, |_| true)
}

/// The part of `object` that means the same on the side `to`, before any of the policy's rules.
pub fn of(kind: &KindRef, object: &Object, to: Side) -> Value {
    let mut content = with_keys(object, crosses);
    allocated::strip(kind, object, to, &mut content);
    content
}

/// `target` with its content replaced. What never crosses stays as it is.
pub fn replace(kind: &KindRef, target: &Object, mut content: Value) -> Object {
    allocated::keep(kind, target, &mut content);
    let mut body = match content {
        Value::Object(body) => body,
        _ => Map::new(),
    };
    let metadata = body.remove("metadata").unwrap_or_default();
    let mut meta = target.meta.clone();
    replace_keys(&mut meta.labels, &metadata["labels"]);
    replace_keys(&mut meta.annotations, &metadata["annotations"]);
    Object { meta, body, status: target.status.clone(), too_deep: false }
}

fn replace_keys(map: &mut BTreeMap<String, String>, section: &Value) {
    map.retain(|key, _| !crosses(key));
    for (key, value) in section.as_object().into_iter().flatten() {
        if let Some(value) = value.as_str()
            && crosses(key)
        {
            map.insert(key.clone(), value.into());
        }
    }
}

/// Reads the `displaced` annotation. People can edit it, so its shape is checked.
pub fn parse_saved(json: &str) -> Option<Value> {
    let mut content: Map<String, Value> = crate::object::parse_json(json.as_bytes()).ok()?;
    content.retain(|key, _| !matches!(key.as_str(), "apiVersion" | "kind" | "status"));
    if content.get("metadata").is_some_and(|metadata| !metadata.is_object()) {
        return None;
    }
    Some(content.into())
}
