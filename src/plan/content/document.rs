//! Takes the content out of an object, and puts content into one.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{allocated, live::with_keys};
use crate::{
    api::{KindRef, marks},
    object::{Object, Side},
    plan::vendors,
};

/// Whether a label or annotation is content.
fn crosses(key: &str, value: &str) -> bool {
    const STAY: [&str; 2] = [marks::MANAGEMENT_POLICY, "applyset.kubernetes.io/part-of"];
    !key.starts_with(marks::PREFIX) && !STAY.contains(&key) && !vendors::stays_in_its_cluster(key, value)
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
    map.retain(|key, value| !crosses(key, value));
    for (key, value) in section.as_object().into_iter().flatten() {
        if let Some(value) = value.as_str()
            && crosses(key, value)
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
