//! What crosses between the clusters.
//!
//! Content is shaped like its object, `{metadata: {labels, annotations}, spec, ...}`, so that JSON
//! pointers and field sets apply to it as they are.

pub mod argocd;
pub mod builtin;
pub mod crd;
pub mod ignore;
pub mod status;
pub mod takeover;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{
    api::{KindRef, marks},
    object::{Object, Side},
};

const OWNER_LABELS: [&str; 3] = [marks::OWNER_NAME, marks::OWNER_GROUP_KIND, marks::OWNER_UID];

/// Whether a label or annotation travels.
fn crosses(key: &str) -> bool {
    const STAY: [&str; 3] = [
        marks::MANAGEMENT_POLICY,
        "kubectl.kubernetes.io/last-applied-configuration",
        "applyset.kubernetes.io/part-of",
    ];
    !key.starts_with(marks::PREFIX) && !STAY.contains(&key)
}

fn document(object: &Object, kept: impl Fn(&str) -> bool) -> Value {
    let section = |map: &BTreeMap<String, String>| -> Value {
        map.iter().filter(|(key, _)| kept(key)).map(|(key, value)| (key.clone(), value.as_str())).collect()
    };
    let metadata =
        [("labels", section(&object.meta.labels)), ("annotations", section(&object.meta.annotations))];
    let mut content = object.body.clone();
    content.insert("metadata".into(), metadata.into_iter().collect());
    content.into()
}

/// The object as it stands, with every label and annotation.
pub fn whole(object: &Object) -> Value {
    document(object, |_| true)
}

/// What `source` sends to the side `to`.
pub fn of(kind: &KindRef, source: &Object, to: Side) -> Value {
    let mut content = document(source, crosses);
    builtin::strip_allocated(kind, source, to, &mut content);
    content
}

/// `target` with its content replaced. What never crosses stays as it is.
pub fn replace(kind: &KindRef, target: &Object, mut content: Value) -> Object {
    builtin::keep_allocated(kind, target, &whole(target), &mut content);
    let mut body = match content {
        Value::Object(body) => body,
        _ => Map::new(),
    };
    let metadata = body.remove("metadata").unwrap_or_default();
    let mut meta = target.meta.clone();
    for (section, map) in [("labels", &mut meta.labels), ("annotations", &mut meta.annotations)] {
        map.retain(|key, _| !crosses(key));
        let entries = metadata[section].as_object().into_iter().flatten().filter(|(key, _)| crosses(key));
        map.extend(entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))));
    }
    Object { meta, body, status: target.status.clone(), too_deep: false }
}

/// Reads the `displaced` annotation. People can edit it, so its shape is checked.
pub fn parse_saved(json: &str) -> Option<Value> {
    let mut content: Map<String, Value> = crate::object::parse_json(json.as_bytes()).ok()?;
    content.retain(|key, _| !matches!(key.as_str(), "apiVersion" | "kind" | "status"));
    content.get("metadata").is_none_or(Value::is_object).then(|| content.into())
}

/// Labels that name the source's owner. A copy that kept ownerReferences would be garbage-collected.
pub fn owner_labels(source: &Object) -> impl Iterator<Item = (&'static str, String)> {
    let owner = source.controller().or(source.meta.owner_references.first());
    owner.into_iter().flat_map(|owner| {
        let group_kind = KindRef::new(&owner.api_version, &owner.kind).to_string();
        OWNER_LABELS.into_iter().zip([&owner.name, &group_kind, &owner.uid].map(|text| label_value(text)))
    })
}

/// Makes the owner labels of `labels` those of `source`, or takes them off.
pub fn set_owner_labels(labels: &mut BTreeMap<String, String>, source: Option<&Object>) {
    labels.retain(|key, _| !OWNER_LABELS.contains(&key.as_str()));
    labels.extend(source.into_iter().flat_map(owner_labels).map(|(key, value)| (key.into(), value)));
}

fn label_value(text: &str) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let cut: String = text.chars().map(legal).take(63).collect();
    cut.trim_matches(|c: char| !c.is_ascii_alphanumeric()).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn owner_names_are_cut_to_valid_label_values() {
        let long = format!("{}-b", "a".repeat(62));
        for (name, value) in [("web-1", "web-1"), ("system:node a?", "system-node-a"), (&long, &long[..62])] {
            assert_eq!(super::label_value(name), value);
        }
    }
}
