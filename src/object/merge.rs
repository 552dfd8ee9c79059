//! What a server-side apply would do, worked out here.
//!
//! The server knows from the schema which lists have keys and which maps are atomic. We have no schema,
//! but the object's `managedFields` show the same for every field that somebody owns. `layout` is the
//! union of those field sets.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::fields::{FieldSet, position, select};

/// Removes from `value` the fields in `ours` that are neither desired nor in `kept`.
pub fn drop_undesired(value: &mut Value, ours: &FieldSet, kept: Option<&FieldSet>, desired: Option<&Value>) {
    for (element, ours) in ours.children() {
        let kept = kept.and_then(|kept| kept.0.get(element));
        let desired = desired.and_then(|desired| select(desired, element));
        let goes = kept.is_none() && desired.is_none();
        match (&mut *value, element.strip_prefix("f:")) {
            (Value::Object(map), Some(key)) => {
                let Some(child) = map.get_mut(key) else { continue };
                drop_undesired(child, ours, kept, desired);
                if goes && (ours.is_leaf() || is_empty(child)) {
                    map.remove(key);
                }
            }
            (Value::Array(items), None) => {
                let Some(index) = position(items, element) else { continue };
                if goes {
                    items.remove(index);
                } else {
                    drop_undesired(&mut items[index], ours, kept, desired);
                }
            }
            _ => {}
        }
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// Writes `desired` over `live`, and returns the fields that the writer then owns.
pub fn overlay(live: &mut Value, desired: &Value, layout: Option<&FieldSet>) -> FieldSet {
    let is_atomic = layout.is_some_and(|layout| layout.0.is_empty());
    match (&mut *live, desired, layout) {
        (Value::Object(live), Value::Object(desired), _) if !is_atomic => {
            let mut owned = FieldSet::default();
            for (key, desired) in desired {
                let live = live.entry(key).or_insert_with(|| desired.clone());
                let set = overlay(live, desired, layout.and_then(|layout| layout.field(key)));
                owned.0.insert(format!("f:{key}"), set);
            }
            owned
        }
        (Value::Array(live), Value::Array(desired), Some(layout)) if !layout.is_leaf() => {
            overlay_keyed_list(live, desired, layout)
        }
        _ => {
            live.clone_from(desired);
            FieldSet::default()
        }
    }
}

fn overlay_keyed_list(live: &mut Vec<Value>, desired: &[Value], layout: &FieldSet) -> FieldSet {
    let mut owned = FieldSet::default();
    let mut unplaced = std::mem::take(live);
    for item in desired {
        let element = element_for(item, layout);
        let mut merged = match position(&unplaced, &element) {
            Some(index) => {
                let counterpart = unplaced.remove(index);
                // Other writers' items that came before this one stay before it.
                live.extend(unplaced.extract_if(..index, |other| !has_item(desired, other, layout)));
                counterpart
            }
            None => item.clone(),
        };
        let mut set = overlay(&mut merged, item, layout.0.get(&element));
        if element.starts_with("k:") {
            set.0.insert(".".into(), FieldSet::default());
        }
        owned.0.insert(element, set);
        live.push(merged);
    }
    live.append(&mut unplaced);
    owned
}

fn has_item(items: &[Value], item: &Value, layout: &FieldSet) -> bool {
    position(items, &element_for(item, layout)).is_some()
}

/// The field set's element for an item of a keyed list. A new item has the key fields of the others.
fn element_for(item: &Value, layout: &FieldSet) -> String {
    if let Some((element, _)) = layout.item(item) {
        return element.clone();
    }
    let key_fields = layout.key_fields();
    if key_fields.is_empty() {
        return format!("v:{item}");
    }
    let keys: BTreeMap<_, _> = key_fields.iter().filter_map(|key| Some((key, item.get(key)?))).collect();
    format!("k:{}", serde_json::json!(keys))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(json: Value) -> FieldSet {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn an_overlay_keeps_what_others_own_and_leaves_the_writer_in_step() {
        let item = |name: &str| json!({"name": name});
        let (a, b, c, theirs) = (item("a"), item("b"), item("c"), item("theirs"));
        let keyed =
            json!({"f:l": {"k:{\"name\":\"a\"}": {"f:name": {}}, "k:{\"name\":\"b\"}": {"f:name": {}}}});
        // The layout, the live value, the desired one, and the result.
        let cases = [
            (
                json!({"f:m": {"f:a": {}}}),
                json!({"m": {"a": 1, "b": 1}}),
                json!({"m": {"a": 2}}),
                json!({"m": {"a": 2, "b": 1}}),
            ),
            (
                json!({"f:m": {}}),
                json!({"m": {"a": 1, "b": 1}}),
                json!({"m": {"a": 2}}),
                json!({"m": {"a": 2}}),
            ),
            (json!({"f:l": {}}), json!({"l": [a, theirs]}), json!({"l": [a, b]}), json!({"l": [a, b]})),
            (
                keyed.clone(),
                json!({"l": [theirs, a, b]}),
                json!({"l": [a, c, b]}),
                json!({"l": [theirs, a, c, b]}),
            ),
            (keyed, json!({"l": [a, b, theirs]}), json!({"l": [b, a]}), json!({"l": [b, a, theirs]})),
            (
                json!({"f:l": {"v:1": {}}}),
                json!({"l": [1, 2]}),
                json!({"l": [1, 3]}),
                json!({"l": [1, 3, 2]}),
            ),
        ];
        for (layout, mut live, desired, expected) in cases {
            let owned = overlay(&mut live, &desired, Some(&set(layout)));
            assert_eq!(live, expected);
            assert!(owned.holds(&desired, &live), "{desired} as {owned:?}");
        }
    }

    #[test]
    fn only_our_undesired_fields_are_dropped() {
        let ours =
            set(json!({"f:emptied": {"f:a": {}}, "f:shared": {"f:a": {}}, "f:l": {"v:1": {}, "v:2": {}}}));
        let mut live = json!({"emptied": {"a": 1}, "shared": {"a": 1, "b": 1}, "l": [1, 2, 3], "theirs": 1});
        drop_undesired(&mut live, &ours, None, Some(&json!({"l": [2]})));
        assert_eq!(live, json!({"shared": {"b": 1}, "l": [2, 3], "theirs": 1}));
    }
}
