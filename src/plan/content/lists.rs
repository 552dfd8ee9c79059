//! Lets a key that a controller adds inside an item of an atomic list stay.
//!
//! The server gives such a list to its last writer whole, so `managedFields` cannot tell a key that a
//! controller added from one that has left the source. The copy's annotation `applied-generation` can.
//! It has a digest for each list that we sent, of the keys in its items and not of their values. While
//! the source's list has the same digest it has lost no key, so any further key is not ours.
//!
//! The source's `metadata.generation` would not do. Some kinds have none, it rises with the status of a
//! kind that has no status subresource, and it starts again after a restore.

use std::cell::LazyCell;

use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::{ignore, live::LiveCopy};
use crate::{
    api::marks,
    object::{
        fields::{self, FieldSet, select},
        pointer::Pointer,
    },
};

/// Keeps the annotation small. In a list beyond these, a controller's key is drift.
const MAX_LISTS: usize = 64;

/// The outermost lists of maps in a source's content.
pub struct ListShapes(Vec<ListShape>);

struct ListShape {
    path: Vec<String>,
    digest: String,
}

impl ListShapes {
    /// Ignored fields do not count, since a change to one must cause no write.
    pub fn of(content: &Value, ignored: &[Pointer]) -> Self {
        let mut shapes = Self(Vec::new());
        shapes.collect(&ignore::without(ignored, content), &mut Vec::new());
        shapes
    }

    fn collect<'a>(&mut self, value: &'a Value, path: &mut Vec<&'a str>) {
        if let Value::Object(map) = value {
            for (key, child) in map {
                path.push(key);
                self.collect(child, path);
                path.pop();
            }
        } else if maps_in(value).is_some() && self.0.len() < MAX_LISTS {
            let mut hasher = Xxh3::new();
            hasher.update(path.join("/").as_bytes());
            hash_keys(value, &mut hasher);
            let digest = format!("{:08x}", hasher.digest() >> 32);
            self.0.push(ListShape { path: path.iter().map(|key| (*key).into()).collect(), digest });
        }
    }

    /// Puts the annotation into the `content` that is applied to `copy`.
    pub fn record(&self, content: &mut Value, copy: Option<&LiveCopy<'_>>) {
        // A copy that lacks the annotation gains it in a write that we make anyway: when it is adopted, or
        // when another writer takes a list.
        if let Some(copy) = copy
            && !copy.ours.is_leaf()
            && copy.object.annotation(marks::APPLIED_GENERATION).is_none()
            && owns_every_list(Some(&copy.ours), content)
        {
            return;
        }
        if !self.0.is_empty() {
            let digests: Vec<_> = self.0.iter().map(|list| list.digest.as_str()).collect();
            content["metadata"]["annotations"][marks::APPLIED_GENERATION] = digests.join(",").into();
        }
    }

    /// Adds to `content` the keys that controllers have added inside the atomic lists of `copy`.
    pub fn keep_added_keys(&self, content: &mut Value, copy: &LiveCopy<'_>) {
        let recorded = copy.object.annotation(marks::APPLIED_GENERATION).unwrap_or_default();
        let anybody = LazyCell::new(|| fields::owned_by(copy.object, |_| true));
        let by_hand = LazyCell::new(|| fields::owned_by(copy.object, fields::is_by_hand));
        for ListShape { path, digest } in &self.0 {
            let desired = path.iter().try_fold(&mut *content, |value, key| value.get_mut(key));
            let live = path.iter().try_fold(&copy.content, |value, key| value.get(key));
            if let (Some(desired), Some(live)) = (desired, live)
                && desired != live
                && recorded.split(',').any(|recorded| recorded == digest)
            {
                let mut owners = Owners { anybody: Some(&anybody), by_hand: Some(&by_hand) };
                for key in path {
                    owners = owners.below(&format!("f:{key}"));
                }
                keep_keys(desired, live, owners);
            }
        }
    }
}

/// The items of `value`, if it is a list that has a map among them.
fn maps_in(value: &Value) -> Option<&Vec<Value>> {
    value.as_array().filter(|items| items.iter().any(Value::is_object))
}

fn hash_keys(value: &Value, hasher: &mut Xxh3) {
    if let Value::Object(map) = value {
        hasher.update(b"{");
        for (key, child) in map {
            hasher.update(key.as_bytes());
            hash_keys(child, hasher);
        }
    } else if let Some(items) = maps_in(value) {
        hasher.update(b"[");
        for item in items {
            hash_keys(item, hasher);
        }
    }
    hasher.update(b";");
}

fn owns_every_list(ours: Option<&FieldSet>, value: &Value) -> bool {
    if ours.is_some_and(|ours| ours.0.is_empty()) {
        return true;
    }
    if let Value::Object(map) = value {
        return map.iter().all(|(key, child)| owns_every_list(ours.and_then(|ours| ours.field(key)), child));
    }
    let owns_item =
        |item| ours.and_then(|ours| ours.item(item)).is_some_and(|(_, set)| owns_every_list(Some(set), item));
    maps_in(value).is_none_or(|items| items.iter().all(owns_item))
}

/// The parts of two field sets that stand for one value.
#[derive(Clone, Copy)]
struct Owners<'a> {
    anybody: Option<&'a FieldSet>,
    by_hand: Option<&'a FieldSet>,
}

impl<'a> Owners<'a> {
    /// The value's field set, unless the value is owned whole.
    fn granular(self) -> Option<&'a FieldSet> {
        self.anybody.filter(|set| !set.is_leaf())
    }

    fn below(self, element: &str) -> Self {
        let Some(anybody) = self.granular() else { return self };
        Self { anybody: anybody.0.get(element), by_hand: self.by_hand.and_then(|set| set.0.get(element)) }
    }
}

/// Finds the atomic lists in `desired`. Outside them the server keeps other writers' keys itself.
fn keep_keys(desired: &mut Value, live: &Value, owners: Owners<'_>) {
    match (desired, owners.granular()) {
        (Value::Object(map), _) => {
            for (key, child) in map {
                keep_keys(child, &live[key], owners.below(&format!("f:{key}")));
            }
        }
        (Value::Array(items), Some(keyed)) => {
            for item in items {
                if let Some((element, _)) = keyed.item(item)
                    && let Some(live) = select(live, element)
                {
                    keep_keys(item, live, owners.below(element));
                }
            }
        }
        // A key that was added by hand is drift, as it is in a map.
        (list @ Value::Array(_), None) if owners.by_hand.is_none() => add_missing_keys(list, live),
        _ => {}
    }
}

fn add_missing_keys(desired: &mut Value, live: &Value) {
    match (desired, live) {
        (Value::Object(desired), Value::Object(live)) => {
            for (key, live) in live {
                match desired.get_mut(key) {
                    Some(desired) => add_missing_keys(desired, live),
                    None => drop(desired.insert(key.clone(), live.clone())),
                }
            }
        }
        // The digest vouches for the keys at each place, so items are paired by place.
        (Value::Array(desired), Value::Array(live)) => {
            let is_only_item = desired.len() == 1 && live.len() == 1;
            for (desired, live) in desired.iter_mut().zip(live) {
                // After a reordering, one item's keys must not end up in another.
                let is_same_item = match desired.get("name") {
                    Some(name) => live.get("name") == Some(name),
                    None => is_only_item || fields::differences(desired, live).is_empty(),
                };
                if is_same_item {
                    add_missing_keys(desired, live);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::Object;

    /// The list to send, when we last sent `sent`, `manager` has made that `live`, and the source has `source`.
    fn to_send(sent: Value, manager: &str, live: Value, source: Value) -> Value {
        let mut copy = json!({"spec": {"l": sent}});
        ListShapes::of(&copy, &[]).record(&mut copy, None);
        copy["spec"]["l"] = live;
        copy["metadata"]["managedFields"] =
            json!([{"manager": manager, "fieldsV1": {"f:spec": {"f:l": {}}}}]);
        let copy = Object::parse(copy.to_string().as_bytes()).unwrap();
        let mut content = json!({"spec": {"l": source}});
        ListShapes::of(&content, &[]).keep_added_keys(&mut content, &LiveCopy::new(&copy));
        content["spec"]["l"].take()
    }

    #[test]
    fn a_controllers_key_stays_until_the_sources_keys_change() {
        let (one, two, filled) = (json!({"n": 1}), json!({"n": 2}), json!({"n": 1, "added": 1}));
        let (a, b, filled_a) = (json!({"name": "a"}), json!({"name": "b"}), json!({"name": "a", "added": 1}));
        // What we sent, who changed it to what, the source, and what to send.
        let cases = [
            (json!([one]), "provider", json!([filled]), json!([one]), json!([filled])),
            (json!([one]), "kubectl-edit", json!([filled]), json!([one]), json!([one])),
            (json!([one]), "provider", json!([filled]), json!([two]), json!([{"n": 2, "added": 1}])),
            (json!([one]), "provider", json!([filled, two]), json!([one]), json!([filled])),
            (json!([filled]), "provider", json!([filled]), json!([one]), json!([one])),
            (json!([a, b]), "provider", json!([filled_a, b]), json!([b, a]), json!([b, a])),
            (json!([one, two]), "provider", json!([filled, two]), json!([two, one]), json!([two, one])),
        ];
        for (index, (sent, manager, live, source, expected)) in cases.into_iter().enumerate() {
            assert_eq!(to_send(sent, manager, live, source), expected, "case {index}");
        }
    }
}
