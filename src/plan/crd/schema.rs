//! Widens a CRD's schema, so that the server prunes no field that an earlier schema kept.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::object::pointer::{Pointer, Segment};

const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";
/// The server never prunes these from an object, whatever its schema says.
const OBJECT_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

static ANYTHING: LazyLock<Value> = LazyLock::new(|| json!({PRESERVES: true}));

/// Finds each place at which `new` would prune what `old` keeps. Where `must_keep` says so, `new` gets
/// that part of `old` back.
pub fn widen(new: &mut Value, old: &Value, must_keep: &mut dyn FnMut(Pointer) -> bool) {
    Widening { path: Vec::new(), must_keep }.node(new, old);
}

/// The first field that a server keeps under the schema `old`, and would prune under `new`.
pub fn first_lost_field(old: &Value, new: &Value) -> Option<Pointer> {
    let mut first = None;
    widen(&mut new.clone(), old, &mut |field| {
        first.get_or_insert(field);
        false
    });
    first
}

/// The schema of a map's values, for the keys that `properties` does not name. None if they are pruned.
fn other_values(schema: &Value) -> Option<&Value> {
    match &schema["additionalProperties"] {
        values @ Value::Object(_) => Some(values),
        values if *values == true || schema[PRESERVES] == true => Some(&ANYTHING),
        _ => None,
    }
}

fn property_names(schema: &Value) -> Vec<String> {
    schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys().cloned()).collect()
}

struct Widening<'a> {
    /// Where in an object the schemas in hand apply.
    path: Vec<Segment>,
    must_keep: &'a mut dyn FnMut(Pointer) -> bool,
}

impl Widening<'_> {
    fn node(&mut self, new: &mut Value, old: &Value) {
        let old_is_untyped = old["type"].is_null() && old[PRESERVES] == true;
        let was = |type_: &str| old["type"] == type_ || old_is_untyped;
        let new_is_untyped = new["type"].is_null() && new[PRESERVES] == true;
        if new_is_untyped || !was("object") && !was("array") {
            return;
        }
        if new["type"] == "object" && was("object") {
            self.map(new, old);
        } else if new["type"] == "array" && was("array") {
            self.child(Segment::Each, &mut new["items"], old.get("items").unwrap_or(&ANYTHING));
        } else if self.keeps(Segment::Each) {
            // The type has changed, and the server empties a value that has the old one.
            new.clone_from(old);
        }
    }

    fn map(&mut self, new: &mut Value, old: &Value) {
        let is_whole_object = self.path.is_empty() || new["x-kubernetes-embedded-resource"] == true;
        let has_typed_values = new["additionalProperties"].is_object();
        let mut names = [property_names(old), property_names(new)].concat();
        names.sort();
        names.dedup();
        for name in &names {
            if is_whole_object && OBJECT_FIELDS.contains(&name.as_str()) {
                continue;
            }
            let Some(old_child) = old["properties"].get(name).or(other_values(old)) else { continue };
            let key = Segment::Key(name.clone());
            if new["properties"].get(name).is_some() {
                self.child(key, &mut new["properties"][name], old_child);
            } else if has_typed_values {
                self.child(key, &mut new["additionalProperties"], old_child);
            } else if other_values(new).is_none() && self.keeps(key) {
                new["properties"][name] = old_child.clone();
            }
        }

        let Some(old_values) = other_values(old) else { return };
        let other_keys = Segment::Prefix { prefix: String::new(), except: names };
        if has_typed_values {
            self.child(other_keys, &mut new["additionalProperties"], old_values);
        } else if other_values(new).is_none() && self.keeps(other_keys) {
            new[PRESERVES] = true.into();
        }
    }

    fn child(&mut self, segment: Segment, new: &mut Value, old: &Value) {
        self.path.push(segment);
        self.node(new, old);
        self.path.pop();
    }

    fn keeps(&mut self, last: Segment) -> bool {
        (self.must_keep)(Pointer([&self.path[..], &[last]].concat()))
    }
}
