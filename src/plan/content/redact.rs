//! `redact`: fields that a mirror hides. A placeholder must never go down in a value's place.

use std::{borrow::Cow, cell::LazyCell, collections::BTreeMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{document, live};
use crate::{
    api::{
        KindRef, Problem, ProblemReason,
        marks::{self, Marks},
    },
    object::{
        Object, go_json,
        pointer::{self, Pointer, Segment},
    },
    plan::{builtin, spec::rules::KindRules, vendors},
};

const PLACEHOLDER: &str = "(redacted)";
const PLACEHOLDER_IN_BASE64: &str = "KHJlZGFjdGVkKQ==";

fn placeholder(kind: &KindRef, pointer: &str) -> &'static str {
    if builtin::holds_bytes(kind, pointer) { PLACEHOLDER_IN_BASE64 } else { PLACEHOLDER }
}

/// Hides the kind's redacted fields in `document`, which is shaped like an object, and takes out the
/// annotations that repeat their values.
pub fn hide(rules: &KindRules, document: &mut Value) {
    let secrets = HiddenValues::of(rules, document);
    for text in &rules.redacted {
        let hidden = |value: Value| value.is_string().then(|| placeholder(&rules.kind, text).into());
        pointer::edit(document, &Pointer::parse(text).0, &hidden);
    }
    if let Some(Value::Object(annotations)) = document.pointer_mut("/metadata/annotations") {
        annotations.retain(|_, value| !secrets.show_in(value.as_str().unwrap_or_default()));
    }
}

/// `object`, with the redacted fields of its status hidden, and without the annotations that repeat them.
pub fn with_hidden_status<'a>(rules: &KindRules, object: &'a Object) -> Cow<'a, Object> {
    if object.status.is_none() || !rules.redacted.iter().any(|text| text.starts_with("/status/")) {
        return Cow::Borrowed(object);
    }
    let (mut shown, mut document) = (object.clone(), json!({"status": object.status}));
    let secrets = HiddenValues::of(rules, &document);
    shown.meta.annotations.retain(|key, value| key.starts_with(marks::PREFIX) || !secrets.show_in(value));
    hide(rules, &mut document);
    shown.status = Some(document["status"].take());
    Cow::Owned(shown)
}

/// Takes the manifests out of the `annotations` of a mirror that hides something. They never cross, but a
/// source that was handed back has its own, and an earlier release copied some.
pub fn drop_manifests(annotations: &mut BTreeMap<String, String>) {
    annotations.retain(|key, value| !vendors::holds_manifest(key, value));
}

/// Each value in a document's redacted fields, in the spellings that an annotation may have it in.
struct HiddenValues(Vec<String>);

impl HiddenValues {
    fn of(rules: &KindRules, document: &Value) -> Self {
        let mut found = Self(Vec::new());
        for text in &rules.redacted {
            for value in pointer::values(document, &Pointer::parse(text).0) {
                found.add(value, builtin::holds_bytes(&rules.kind, &format!("{text}/")));
            }
        }
        found
    }

    fn add(&mut self, value: &Value, is_base64: bool) {
        match value {
            Value::Object(map) => map.values().for_each(|child| self.add(child, is_base64)),
            Value::Array(items) => items.iter().for_each(|item| self.add(item, is_base64)),
            Value::Number(number) => self.0.push(number.to_string()),
            Value::String(text) if ["", PLACEHOLDER, PLACEHOLDER_IN_BASE64].contains(&text.as_str()) => {}
            Value::String(text) if is_base64 => {
                let decoded = BASE64_STANDARD.decode(text).unwrap_or_default();
                self.0.push(text.clone());
                self.add(&String::from_utf8_lossy(&decoded).trim_end().into(), false);
            }
            Value::String(text) => {
                let in_json = [value.to_string(), go_json::to_string(value)];
                self.0.extend(in_json.map(|quoted| quoted[1..quoted.len() - 1].to_owned()));
                self.0.extend([text.clone(), BASE64_STANDARD.encode(text)]);
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn show_in(&self, annotation: &str) -> bool {
        annotation != PLACEHOLDER && self.0.iter().any(|secret| annotation.contains(secret))
    }
}

/// The redacted pointers at which `object` has content.
pub fn fields_in<'a>(rules: &'a KindRules, object: &Object) -> Vec<&'a str> {
    if rules.redacted.is_empty() {
        return Vec::new();
    }
    let content = live::whole(object);
    let is_present = |text: &&str| !pointer::values(&content, &Pointer::parse(text).0).is_empty();
    rules.redacted.iter().map(String::as_str).filter(is_present).collect()
}

/// The problem, if `source` has or may have a placeholder where a value belongs.
pub fn problem(rules: &KindRules, source: &Object) -> Option<Problem> {
    let message = if let Some(fields) = Marks::of(source).redacted {
        format!(
            "this object was mirrored with {fields} hidden; give those fields their values in the control plane, \
             and remove the annotation {}",
            marks::REDACTED
        )
    } else {
        let field = first_with_placeholder(rules, source)?;
        format!("{field} is {PLACEHOLDER} in the control plane; give it its value there")
    };
    Some(Problem::new(ProblemReason::Redacted, message))
}

fn first_with_placeholder<'a>(rules: &'a KindRules, source: &Object) -> Option<&'a String> {
    let content = LazyCell::new(|| live::whole(source));
    rules.redacted.iter().find(|text| {
        let placeholder = placeholder(&rules.kind, text);
        pointer::values(&content, &Pointer::parse(text).0).iter().any(|value| *value == placeholder)
    })
}

/// The problem, if content was saved on `mirror` before `redact` covered it. It may be the only record of
/// that content, so a person must remove it.
pub fn exposed_in_saved_content(rules: &KindRules, mirror: &Object) -> Option<Problem> {
    if rules.redacted.is_empty() {
        return None;
    }
    let field = first_exposed(rules, &document::parse_saved(Marks::of(mirror).displaced?)?)?;
    let message = format!(
        "the annotation {} shows {field}, which should be hidden; copy it if you need it, and remove it",
        marks::DISPLACED
    );
    Some(Problem::new(ProblemReason::Redacted, message))
}

/// The same, for a mirror that was orphaned before `redact` covered it.
pub fn exposed_in_orphan(rules: &KindRules, orphan: &Object) -> Option<Problem> {
    if rules.redacted.is_empty() || !Marks::of(orphan).has_been_mirrored() {
        return None;
    }
    let Some(field) = first_exposed(rules, &live::whole(orphan)) else {
        return exposed_in_saved_content(rules, orphan);
    };
    let message =
        format!("this orphaned mirror shows {field}, which should be hidden; delete it, or provision it");
    Some(Problem::new(ProblemReason::Redacted, message))
}

fn first_exposed<'a>(rules: &'a KindRules, content: &Value) -> Option<&'a String> {
    rules.redacted.iter().find(|text| {
        let placeholder = placeholder(&rules.kind, text);
        pointer::values(content, &Pointer::parse(text).0).iter().any(|value| *value != placeholder)
    })
}

/// Gives `content` the values that `workspace` has in the fields that were hidden from `mirror`.
pub fn fill(rules: &KindRules, mirror: &Object, content: &mut Value, workspace: &Value) {
    // The spec may have changed since the mirror was written, so its annotation counts too.
    let recorded = Marks::of(mirror).redacted.into_iter().flat_map(|list| list.split(','));
    for text in recorded.chain(rules.redacted.iter().map(String::as_str)) {
        fill_at(content, workspace, &Pointer::parse(text).0);
    }
    // The mirror lacks these too, and a source without them would take them off the copy.
    let secrets = HiddenValues::of(rules, workspace);
    for (key, value) in workspace["metadata"]["annotations"].as_object().into_iter().flatten() {
        if secrets.show_in(value.as_str().unwrap_or_default()) {
            pointer::insert(
                content,
                &format!("/metadata/annotations/{}", pointer::escape(key)),
                value.clone(),
            );
        }
    }
}

fn fill_at(content: &mut Value, workspace: &Value, path: &[Segment]) {
    let Some((first, rest)) = path.split_first() else { return };
    match (content, workspace) {
        (Value::Object(map), Value::Object(live)) => {
            for (key, value) in live.iter().filter(|(key, _)| first.matches_key(key)) {
                match map.get_mut(key) {
                    _ if rest.is_empty() => drop(map.insert(key.clone(), value.clone())),
                    Some(child) => fill_at(child, value, rest),
                    None => {}
                }
            }
        }
        // Items that were left out have moved the others, so the whole list is taken.
        (Value::Array(items), Value::Array(live)) if rest.is_empty() => items.clone_from(live),
        (Value::Array(items), Value::Array(live)) => {
            let names: Vec<_> = items.iter().map(|item| item.get("name").cloned()).collect();
            for (index, item) in items.iter_mut().enumerate().filter(|(index, _)| first.matches_index(*index))
            {
                let counterpart = match item.get("name") {
                    Some(name) => {
                        // A name may be given twice, and then the items with that name are paired in order.
                        let earlier =
                            names[..index].iter().filter(|other| other.as_ref() == Some(name)).count();
                        live.iter().filter(|other| other.get("name") == Some(name)).nth(earlier)
                    }
                    None => live.get(index),
                };
                if let Some(counterpart) = counterpart {
                    fill_at(item, counterpart, rest);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_filled_from_its_own_counterpart() {
        let users = |users: &[(&str, &str)]| -> Value {
            users.iter().map(|(name, password)| json!({"name": name, "password": password})).collect()
        };
        let live = users(&[("app", "x"), ("app", "y"), ("admin", "z")]);
        let mut content = users(&[("admin", PLACEHOLDER), ("app", PLACEHOLDER), ("app", PLACEHOLDER)]);
        fill_at(&mut content, &live, &Pointer::parse("/*/password").0);
        assert_eq!(content, users(&[("admin", "z"), ("app", "x"), ("app", "y")]));
    }
}
