//! Who owns which field, as server-side apply records it in `managedFields`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    model::{ManagedFields, Object, parse_json},
    pointer::Segment,
};

/// The field manager of every write.
pub const FIELD_MANAGER: &str = "syncer";

/// A tree of owned fields. An element is `f:name` for a map key, `k:{...}` for a list item with
/// those keys, `v:...` for a list item with that value, or `.` for the node itself. A leaf is owned
/// whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FieldSet(pub BTreeMap<String, FieldSet>);

pub fn is_ours(entry: &ManagedFields) -> bool {
    entry.manager == FIELD_MANAGER && entry.operation == "Apply" && entry.subresource.is_empty()
}

/// The fields that our last apply left us.
pub fn ours(object: &Object) -> FieldSet {
    owned_by(object, is_ours)
}

pub fn owned_by(object: &Object, chosen: impl Fn(&ManagedFields) -> bool) -> FieldSet {
    let sets = object.meta.managed_fields.iter().filter(|entry| chosen(entry)).map(FieldSet::of);
    sets.reduce(|mut all, set| {
        all.merge(set);
        all
    })
    .unwrap_or_default()
}

/// The child of `value` that a field set's element stands for.
pub fn select<'a>(value: &'a Value, element: &str) -> Option<&'a Value> {
    match element.strip_prefix("f:") {
        Some(key) => value.get(key),
        None => value.get(position(value.as_array()?, element)?),
    }
}

/// Where the item that a `k:` or `v:` element stands for is.
pub fn position(items: &[Value], element: &str) -> Option<usize> {
    let (form, json) = element.split_at_checked(2)?;
    let wanted: Value = serde_json::from_str(json).ok()?;
    items.iter().position(|item| match (form, &wanted) {
        // The server fills a key that the item leaves out with its default.
        ("k:", Value::Object(keys)) => {
            keys.iter().all(|(key, value)| item.get(key).is_none_or(|v| v == value))
        }
        _ => *item == wanted,
    })
}

impl FieldSet {
    pub fn of(entry: &ManagedFields) -> Self {
        entry.fields_v1.as_ref().and_then(|raw| parse_json(raw.get().as_bytes()).ok()).unwrap_or_default()
    }

    pub fn children(&self) -> impl Iterator<Item = (&String, &FieldSet)> {
        self.0.iter().filter(|(element, _)| *element != ".")
    }

    pub fn is_leaf(&self) -> bool {
        self.children().next().is_none()
    }

    pub fn field(&self, key: &str) -> Option<&FieldSet> {
        self.0.get(&["f:", key].concat())
    }

    pub fn at(&self, path: &[&str]) -> Option<&FieldSet> {
        path.iter().try_fold(self, |set, key| set.field(key))
    }

    /// The element and subtree that stand for a list item.
    pub fn item(&self, item: &Value) -> Option<(&String, &FieldSet)> {
        self.children().find(|(element, _)| position(std::slice::from_ref(item), element).is_some())
    }

    pub fn merge(&mut self, other: FieldSet) {
        for (element, set) in other.0 {
            self.0.entry(element).or_default().merge(set);
        }
    }

    /// Whether applying `wanted` would change nothing: we own exactly its fields, at its values.
    pub fn holds(&self, wanted: &Value, live: &Value) -> bool {
        match (wanted, live) {
            _ if self.is_leaf() => wanted == live,
            (Value::Object(wanted), Value::Object(live)) => {
                let mut owned = 0;
                let all_held = wanted.iter().all(|(key, wanted)| match (self.field(key), live.get(key)) {
                    (Some(set), Some(live)) => {
                        owned += 1;
                        set.holds(wanted, live)
                    }
                    // An empty list has no items to own.
                    (None, Some(_)) => wanted.as_array().is_some_and(Vec::is_empty),
                    (_, None) => false,
                });
                all_held && owned == self.children().count()
            }
            (Value::Array(wanted), Value::Array(live)) => {
                let places = self.children().map(|(element, set)| {
                    let (ours, theirs) = (position(wanted, element)?, position(live, element)?);
                    set.holds(&wanted[ours], &live[theirs]).then_some((ours, theirs))
                });
                places.collect::<Option<BTreeMap<_, _>>>().is_some_and(|places| {
                    // Others may add items, but ours keep their order.
                    places.len() == wanted.len() && places.values().is_sorted()
                })
            }
            _ => false,
        }
    }
}

/// The path of the first field of `wanted` that `live` lacks. `ours` pairs up the items of keyed lists.
pub fn first_missing(wanted: &Value, live: &Value, ours: Option<&FieldSet>) -> Option<String> {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(live)) => wanted.iter().find_map(|(key, wanted)| {
            let below = match live.get(key) {
                Some(live) => first_missing(wanted, live, ours.and_then(|set| set.field(key)))?,
                // Servers leave out what is empty.
                None if [Value::Null, json!({}), json!([])].contains(wanted) => return None,
                None => String::new(),
            };
            Some(format!(".{key}{below}"))
        }),
        (Value::Array(wanted), Value::Array(items)) => wanted.iter().enumerate().find_map(|(index, item)| {
            let keyed = ours.and_then(|set| set.item(item));
            let live = match keyed {
                Some((element, _)) => select(live, element)?,
                None => items.get(index).filter(|_| items.len() == wanted.len())?,
            };
            Some(format!("[{index}]{}", first_missing(item, live, keyed.map(|(_, set)| set))?))
        }),
        _ => None,
    }
}

/// Removes what `path` reaches in `value`, except the fields in `kept`.
pub fn remove(value: &mut Value, path: &[Segment], kept: Option<&FieldSet>) {
    let Some((first, rest)) = path.split_first() else { return };
    // Whether a child that the path matches stays.
    let stays = |child: &mut Value, kept: Option<&FieldSet>| {
        remove(child, rest, kept);
        !rest.is_empty() || kept.is_some()
    };
    match value {
        Value::Object(map) => {
            map.retain(|key, child| {
                !first.matches_key(key) || stays(child, kept.and_then(|set| set.field(key)))
            });
        }
        Value::Array(items) => {
            let mut indexes = 0..;
            items.retain_mut(|item| {
                let kept = kept.and_then(|set| set.item(item)).map(|(_, set)| set);
                !indexes.next().is_some_and(|index| first.matches_index(index)) || stays(item, kept)
            });
        }
        _ => {}
    }
}

/// The manager that has undone our write: one that owns a field that differs, else the latest.
pub fn rival<'a>(object: &'a Object, wanted: &Value, live: &Value) -> Option<&'a str> {
    fn differs(set: &FieldSet, wanted: &Value, live: &Value) -> bool {
        if set.is_leaf() {
            return wanted != live;
        }
        set.children().any(|(element, set)| {
            select(wanted, element).zip(select(live, element)).is_some_and(|(a, b)| differs(set, a, b))
        })
    }
    let others = object.meta.managed_fields.iter().filter(|entry| entry.manager != FIELD_MANAGER);
    let entry = others.max_by_key(|entry| (differs(&FieldSet::of(entry), wanted, live), &entry.time))?;
    Some(&entry.manager)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_field_is_named_and_additions_do_not_count() {
        let keyed: FieldSet = serde_json::from_value(json!({"f:l": {"k:{\"n\":1}": {"f:n": {}}}})).unwrap();
        let cases = [
            (json!({"a": {"b": false}}), json!({"a": {}}), None, Some(".a.b")),
            (json!({"a": 1, "e": {}, "n": null}), json!({"a": 2, "b": 3}), None, None),
            (json!({"l": [{"n": 1, "x": 1}]}), json!({"l": [{"n": 1}]}), None, Some(".l[0].x")),
            (json!({"l": [{"n": 1, "x": 1}]}), json!({"l": [{"n": 0}, {"n": 1, "x": 1}]}), None, None),
            (
                json!({"l": [{"n": 1, "x": 1}]}),
                json!({"l": [{"n": 0}, {"n": 1}]}),
                Some(&keyed),
                Some(".l[0].x"),
            ),
        ];
        for (wanted, live, ours, expected) in cases {
            assert_eq!(first_missing(&wanted, &live, ours).as_deref(), expected, "{wanted} {live}");
        }
    }

    #[test]
    fn an_apply_is_needed_exactly_when_it_would_change_a_value_or_an_owner() {
        let (a, b, c) = (json!({"n": "a"}), json!({"n": "b"}), json!({"n": "c"}));
        let list = json!({"f:l": {"k:{\"n\":\"a\"}": {".": {}, "f:n": {}}, "k:{\"n\":\"b\"}": {"f:n": {}}}});
        let cases = [
            ("same", json!({"f:a": {}}), json!({"a": 1}), json!({"a": 1}), true),
            ("another's field", json!({"f:a": {}}), json!({"a": 1}), json!({"a": 1, "b": 2}), true),
            ("changed value", json!({"f:a": {}}), json!({"a": 1}), json!({"a": 2}), false),
            ("not ours yet", json!({"f:a": {}}), json!({"a": 1, "b": 2}), json!({"a": 1, "b": 2}), false),
            ("removed", json!({"f:a": {}, "f:b": {}}), json!({"a": 1}), json!({"a": 1, "b": 2}), false),
            (
                "atomic map shrank",
                json!({"f:m": {}}),
                json!({"m": {"a": 1}}),
                json!({"m": {"a": 1, "b": 2}}),
                false,
            ),
            ("empty list", json!({"f:a": {}}), json!({"a": 1, "l": []}), json!({"a": 1, "l": []}), true),
            ("injected item", list.clone(), json!({"l": [a, b]}), json!({"l": [a, c, b]}), true),
            ("reordered", list.clone(), json!({"l": [b, a]}), json!({"l": [a, b]}), false),
            ("item added", list.clone(), json!({"l": [a, b, c]}), json!({"l": [a, b, c]}), false),
            ("item removed", list, json!({"l": [a]}), json!({"l": [a, b]}), false),
        ];
        for (case, set, wanted, live, expected) in cases {
            let set: FieldSet = serde_json::from_value(set).unwrap();
            assert_eq!(set.holds(&wanted, &live), expected, "{case}");
        }
    }
}
