//! Who owns which field, as server-side apply records it in `managedFields`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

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

/// Whether an entry is that of our applies.
pub fn is_ours(entry: &ManagedFields) -> bool {
    is_by_syncer(entry) && entry.operation == "Apply"
}

/// Whether an entry is that of our applies, and was written at another version than `api_version`.
pub fn is_ours_at_another_version(entry: &ManagedFields, api_version: &str) -> bool {
    is_ours(entry) && !entry.api_version.is_empty() && entry.api_version != api_version
}

/// Whether an entry is that of our applies or of our patches, which the server records apart.
pub fn is_by_syncer(entry: &ManagedFields) -> bool {
    entry.manager == FIELD_MANAGER && entry.subresource.is_empty()
}

/// Whether a field manager is a program that a person types into. Each of kubectl's subcommands has its own.
pub fn is_interactive(manager: &str) -> bool {
    manager.starts_with("kubectl") || manager == "k9s"
}

/// Whether an entry is that of a person's edit to the content.
pub fn is_by_hand(entry: &ManagedFields) -> bool {
    is_interactive(&entry.manager) && entry.subresource != "status"
}

/// Whether an entry is that of an autoscaler: a program that writes through the `scale` subresource.
pub fn is_by_autoscaler(entry: &ManagedFields) -> bool {
    entry.subresource == "scale" && !is_interactive(&entry.manager)
}

/// Whether the syncer owns the field at `path`, and nobody else does.
pub fn is_only_by_syncer(object: &Object, path: &[&str]) -> bool {
    owned_by(object, is_by_syncer).at(path).is_some()
        && owned_by(object, |entry| !is_by_syncer(entry)).at(path).is_none()
}

/// The fields that our last apply left us.
pub fn ours(object: &Object) -> FieldSet {
    owned_by(object, is_ours)
}

/// The union of the fields of the entries that `is_chosen` picks.
pub fn owned_by(object: &Object, is_chosen: impl Fn(&ManagedFields) -> bool) -> FieldSet {
    let mut all = FieldSet::default();
    for entry in object.meta.managed_fields.iter().filter(|entry| is_chosen(entry)) {
        all.merge(FieldSet::of(entry));
    }
    all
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
    let desired: Value = serde_json::from_str(json).ok()?;
    items.iter().position(|item| match (form, &desired) {
        // The server fills a key that the item leaves out with its default.
        ("k:", Value::Object(keys)) => {
            keys.iter().all(|(key, value)| item.get(key).is_none_or(|v| v == value))
        }
        _ => *item == desired,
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

    /// The names of the fields by which a list tells its items apart. A list of plain values has none.
    pub fn key_fields(&self) -> Vec<String> {
        let keys = self.0.keys().find_map(|element| element.strip_prefix("k:"));
        let keys: Map<String, Value> =
            keys.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        keys.into_iter().map(|(name, _)| name).collect()
    }

    pub fn merge(&mut self, other: FieldSet) {
        if self.0.is_empty() {
            *self = other;
            return;
        }
        for (element, set) in other.0 {
            self.0.entry(element).or_default().merge(set);
        }
    }

    /// Whether applying `desired` would change nothing: we own exactly its fields, at its values.
    pub fn holds(&self, desired: &Value, live: &Value) -> bool {
        match (desired, live) {
            _ if self.is_leaf() => desired == live,
            (Value::Object(desired), Value::Object(live)) => {
                let mut owned = 0;
                let all_held = desired.iter().all(|(key, desired)| match (self.field(key), live.get(key)) {
                    (Some(set), Some(live)) => {
                        owned += 1;
                        set.holds(desired, live)
                    }
                    // An empty list has no items to own.
                    (None, Some(_)) => desired.as_array().is_some_and(Vec::is_empty),
                    // Servers differ in the nulls that they keep, such as a template's `creationTimestamp`.
                    (Some(_), None) if desired.is_null() => {
                        owned += 1;
                        true
                    }
                    (_, None) => false,
                });
                all_held && owned == self.children().count()
            }
            (Value::Array(desired), Value::Array(live)) => {
                let places = self.children().map(|(element, set)| {
                    let (ours, theirs) = (position(desired, element)?, position(live, element)?);
                    set.holds(&desired[ours], &live[theirs]).then_some((ours, theirs))
                });
                places.collect::<Option<BTreeMap<_, _>>>().is_some_and(|places| {
                    // Others may add items, but ours keep their order.
                    places.len() == desired.len() && places.values().is_sorted()
                })
            }
            _ => false,
        }
    }
}

/// The path of the first field of `desired` that `live` lacks. `ours` pairs up the items of keyed lists.
pub fn first_missing(desired: &Value, live: &Value, ours: Option<&FieldSet>) -> Option<String> {
    match (desired, live) {
        (Value::Object(desired), Value::Object(live)) => desired.iter().find_map(|(key, desired)| {
            let below = match live.get(key) {
                Some(live) => first_missing(desired, live, ours.and_then(|set| set.field(key)))?,
                None if is_left_out(desired) => return None,
                None => String::new(),
            };
            Some(format!(".{key}{below}"))
        }),
        (Value::Array(desired), Value::Array(items)) => {
            desired.iter().enumerate().find_map(|(index, item)| {
                let keyed = ours.and_then(|set| set.item(item));
                let live = match keyed {
                    Some((element, _)) => select(live, element)?,
                    None if items.len() == desired.len() => &items[index],
                    None => return None,
                };
                Some(format!("[{index}]{}", first_missing(item, live, keyed.map(|(_, set)| set))?))
            })
        }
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
            for index in (0..items.len()).rev().filter(|index| first.matches_index(*index)) {
                let kept = kept.and_then(|set| set.item(&items[index])).map(|(_, set)| set);
                if !stays(&mut items[index], kept) {
                    items.remove(index);
                }
            }
        }
        _ => {}
    }
}

/// Removes from `value` all that is not in `set`. A list item that stays keeps its keys.
pub fn retain(value: &mut Value, set: &FieldSet) {
    fn retain_with(value: &mut Value, set: &FieldSet, keys: &[String]) {
        match value {
            Value::Object(map) => map.retain(|key, child| match set.field(key) {
                Some(owned_whole) if owned_whole.0.is_empty() => true,
                Some(set) => {
                    retain_with(child, set, &[]);
                    true
                }
                None => keys.contains(key),
            }),
            Value::Array(items) => items.retain_mut(|item| {
                let Some((_, owned)) = set.item(item) else { return false };
                retain_with(item, owned, &set.key_fields());
                true
            }),
            _ => {}
        }
    }
    retain_with(value, set, &[]);
}

/// The paths, such as `.spec.replicas`, at which `live` lacks a field of `desired` or has another value.
pub fn differences(desired: &Value, live: &Value) -> Vec<String> {
    let below = |step: String, desired: &Value, live: Option<&Value>| match live {
        Some(live) => differences(desired, live).into_iter().map(|rest| format!("{step}{rest}")).collect(),
        None if is_left_out(desired) => Vec::new(),
        None => vec![step],
    };
    match (desired, live) {
        (Value::Object(desired), Value::Object(live)) => {
            desired.iter().flat_map(|(key, field)| below(format!(".{key}"), field, live.get(key))).collect()
        }
        (Value::Array(desired), Value::Array(live)) if desired.len() == live.len() => {
            let items = desired.iter().enumerate();
            items.flat_map(|(index, item)| below(format!("[{index}]"), item, live.get(index))).collect()
        }
        _ if desired == live => Vec::new(),
        _ => vec![String::new()],
    }
}

/// Servers leave out what is empty.
fn is_left_out(value: &Value) -> bool {
    [Value::Null, json!({}), json!([])].contains(value)
}

/// The manager that has undone our write. That is one that owns a field that differs. Nobody owns a
/// field that was removed, so then it is the latest writer, if it has written since we did.
pub fn rival<'a>(object: &'a Object, desired: &Value, live: &Value) -> Option<&'a str> {
    if let Some(owner) = owner_of_a_difference(object, desired, live) {
        return Some(owner);
    }
    let entries = &object.meta.managed_fields;
    let others = || entries.iter().filter(|entry| entry.manager != FIELD_MANAGER);
    let ours = entries.iter().filter(|entry| entry.manager == FIELD_MANAGER);
    let our_last_write = ours.filter_map(|entry| entry.time.as_ref()).max();
    let latest = others().max_by_key(|entry| &entry.time)?;
    if latest.time.as_ref() >= our_last_write { Some(&latest.manager) } else { None }
}

/// The latest other manager that owns a field in which `live` differs from `desired`. One that shares the
/// field with us has the value that we gave it, and changed nothing.
pub fn owner_of_a_difference<'a>(object: &'a Object, desired: &Value, live: &Value) -> Option<&'a str> {
    fn owns_a_difference(set: &FieldSet, ours: Option<&FieldSet>, desired: &Value, live: &Value) -> bool {
        if set.is_leaf() {
            return ours.is_none() && !differences(desired, live).is_empty() && !set.0.contains_key(".");
        }
        set.children().any(|(element, set)| match (select(desired, element), select(live, element)) {
            (Some(desired), Some(live)) => {
                owns_a_difference(set, ours.and_then(|ours| ours.0.get(element)), desired, live)
            }
            _ => false,
        })
    }
    let ours = ours(object);
    let others = object.meta.managed_fields.iter().filter(|entry| entry.manager != FIELD_MANAGER);
    let owners = others.filter(|entry| owns_a_difference(&FieldSet::of(entry), Some(&ours), desired, live));
    owners.max_by_key(|entry| &entry.time).map(|entry| entry.manager.as_str())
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
        for (desired, live, ours, expected) in cases {
            assert_eq!(first_missing(&desired, &live, ours).as_deref(), expected, "{desired} {live}");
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
        for (case, set, desired, live, expected) in cases {
            let set: FieldSet = serde_json::from_value(set).unwrap();
            assert_eq!(set.holds(&desired, &live), expected, "{case}");
        }
    }
}
