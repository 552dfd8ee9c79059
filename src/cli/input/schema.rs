//! Checks a document against the CRD's schema, which needs no cluster. Only a server runs its CEL rules.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};

use super::document::Document;
use crate::{
    api::{SyncPolicy, SyncPolicySet, crds},
    cli::names,
};

const MAX_MISTAKES: usize = 20;

/// Many times the size of the largest valid spec.
const MAX_POLICY_VALUES: usize = 100_000;

static POLICY_SCHEMA: LazyLock<Value> = LazyLock::new(|| schema(crds::policy()));
static SET_SCHEMA: LazyLock<Value> = LazyLock::new(|| schema(crds::set()));
/// Compiling a pattern costs far more than matching it.
static PATTERNS: Mutex<BTreeMap<String, Option<Regex>>> = Mutex::new(BTreeMap::new());

pub enum Checked {
    Policy(SyncPolicy),
    Set(SyncPolicySet),
}

/// The policy or set, or `None` for an object of another kind.
pub fn check(document: &Document) -> Result<Option<Checked>, String> {
    let twice = |field: &str| Err(format!("{}: {field:.200} is given twice", document.place(field)));
    // Two objects with no `---` between them, of which the first may be a policy.
    if document.has_repeated_kind() {
        return twice("kind");
    }
    if !is_policy_or_set(document)? {
        return Ok(None);
    }
    let is_set = document.kind.as_deref() == Some(&SyncPolicySet::kind(&()));
    if document.root.size() > MAX_POLICY_VALUES {
        return Err(format!("{}: this SyncPolicy has over {MAX_POLICY_VALUES} values", document.place("")));
    }
    if let Some(field) = document.repeated_field() {
        return twice(&field);
    }
    let mut value = document.root.to_value();
    value["apiVersion"] = document.api_version.clone().into();
    value["kind"] = document.kind.clone().into();
    // An exported policy has a status, which describes another time.
    value["status"].take();
    let mut checker = Checker { document, mistakes: Vec::new() };
    checker.check("", &mut value, if is_set { &SET_SCHEMA } else { &POLICY_SCHEMA });
    if !checker.mistakes.is_empty() {
        return Err(checker.mistakes.join("\n"));
    }
    // An exported object's `managedFields` are never used, and can be large.
    value["metadata"]["managedFields"].take();
    let checked = if is_set {
        serde_json::from_value(value).map(Checked::Set)
    } else {
        serde_json::from_value(value).map(Checked::Policy)
    };
    checked.map(Some).map_err(|error| format!("{}: {error}", document.place("")))
}

/// A near miss is an error, because skipping it would leave a policy out without a word.
fn is_policy_or_set(document: &Document) -> Result<bool, String> {
    let mistake = |field, message| Err(format!("{}: {message}", document.place(field)));
    let (Some(kind), Some(version)) = (document.kind.as_deref(), document.api_version.as_deref()) else {
        return mistake("", "this is not a Kubernetes object: it needs apiVersion and kind".into());
    };
    let (policy, set) = (SyncPolicy::kind(&()), SyncPolicySet::kind(&()));
    let our_kinds = [&*policy, &*set];
    let our_version = &*SyncPolicy::api_version(&());
    let is_our_group = version.split('/').next() == Some(&SyncPolicy::group(&()));
    if !our_kinds.contains(&kind) {
        if is_our_group && kind != "SyncReport" && !kind.ends_with("List") {
            let guess = names::closest(kind, our_kinds).map_or_else(|| our_kinds.join(" or "), String::from);
            return mistake("kind", format!("{version} has no kind {kind:?}; did you mean {guess}?"));
        }
        return Ok(false);
    }
    if version == our_version {
        return Ok(true);
    }
    // Other projects have a SyncPolicy too.
    if is_our_group || names::closest(version, [our_version]).is_some() || !version.contains('/') {
        return mistake("apiVersion", format!("{kind} is not in {version:?}; did you mean {our_version}?"));
    }
    Ok(false)
}

fn schema(mut crd: Value) -> Value {
    let mut schema = crds::schema_of(&mut crd).take();
    let mut metadata = json!(schemars::schema_for!(ObjectMeta))["properties"].take();
    // It becomes a label's value.
    metadata["name"] =
        json!({"type": "string", "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"});
    for (field, part) in [
        ("apiVersion", json!({})),
        ("kind", json!({})),
        ("metadata", json!({"type": "object", "properties": metadata, "required": ["name"]})),
    ] {
        schema["properties"][field] = part;
    }
    schema["required"] = json!(["metadata", "spec"]);
    schema
}

struct Checker<'a> {
    document: &'a Document,
    mistakes: Vec<String>,
}

impl Checker<'_> {
    fn is_full(&self) -> bool {
        self.mistakes.len() >= MAX_MISTAKES
    }

    fn complain(&mut self, path: &str, message: impl std::fmt::Display) {
        if !self.is_full() {
            self.mistakes.push(format!("{}: {path:.200} {message}", self.document.place(path)));
        }
    }

    /// Also drops the nulls, as the API server does.
    fn check(&mut self, path: &str, value: &mut Value, schema: &Value) {
        if schema.is_null() || self.is_full() {
            return;
        }
        let wanted = match (schema["type"].as_str(), &*value) {
            (Some("object"), Value::Object(_)) | (Some("array"), Value::Array(_)) => None,
            (Some("string"), Value::String(_)) | (Some("boolean"), Value::Bool(_)) | (None, _) => None,
            (Some("integer"), _) if value.is_i64() => None,
            (Some("string"), Value::Bool(_) | Value::Number(_)) => Some("text; put it in quotes"),
            (Some("string"), _) => Some("text"),
            (Some("object"), _) => Some("a map"),
            (Some("array"), _) => Some("a list"),
            (Some("boolean"), _) => Some("true or false"),
            (Some(_), _) => Some("a whole number"),
        };
        if let Some(wanted) = wanted {
            return self.complain(path, format_args!("must be {wanted}"));
        }
        self.check_bounds(path, value, schema);
        match value {
            Value::Object(_) => self.check_fields(path, value, schema),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.check(&format!("{path}[{index}]"), item, &schema["items"]);
                }
            }
            Value::String(text) => self.check_text(path, text, schema),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn check_bounds(&mut self, path: &str, value: &Value, schema: &Value) {
        let (size, [least, most], unit) = match value {
            Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"], " items"),
            Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"], " characters"),
            Value::Number(number) => (number.as_f64().unwrap_or_default(), ["minimum", "maximum"], ""),
            Value::Null | Value::Bool(_) | Value::Object(_) => return,
        };
        if let Some(least) = schema[least].as_f64()
            && size < least
        {
            self.complain(path, format_args!("has {size}{unit}, and the least is {least}"));
        } else if let Some(most) = schema[most].as_f64()
            && size > most
        {
            self.complain(path, format_args!("has {size}{unit}, and the most is {most}"));
        }
    }

    fn check_fields(&mut self, path: &str, value: &mut Value, schema: &Value) {
        let Some(fields) = value.as_object_mut() else { return };
        let child = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        let (known, mut meant) = (schema["properties"].as_object(), Vec::new());
        for (key, value) in fields.iter_mut() {
            if self.is_full() {
                return;
            }
            match known.map(|known| (known, known.get(key))) {
                Some((known, None)) => {
                    let guess = names::closest(key, known.keys().map(String::as_str));
                    meant.extend(guess);
                    self.complain(&child(key), format_args!("is not a field{}", names::hint(guess)));
                }
                _ if value.is_null() => {}
                Some((_, Some(schema))) => self.check(&child(key), value, schema),
                None => self.check(&child(key), value, &schema["additionalProperties"]),
            }
        }
        fields.retain(|_, value| !value.is_null());
        for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(key) && !meant.contains(&key) {
                self.complain(&child(key), "is missing");
            }
        }
    }

    fn check_text(&mut self, path: &str, text: &str, schema: &Value) {
        let allowed: Vec<_> =
            schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let shown = || text.chars().take(80).collect::<String>();
        if !allowed.is_empty() && !allowed.contains(&text) {
            self.complain(path, format_args!("is {:?}, and must be one of {}", shown(), allowed.join(", ")));
        } else if let Some(pattern) = schema["pattern"].as_str()
            && !matches_pattern(pattern, text)
        {
            self.complain(path, format_args!("is {:?}, and must match {pattern}", shown()));
        }
    }
}

/// A pattern that only the server's engine understands is left to the server.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    let mut patterns = PATTERNS.lock();
    let regex = patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
    regex.as_ref().is_none_or(|regex| regex.is_match(text))
}
