//! What a CRD demands and its Rust type cannot: no unknown field, and its bounds and patterns.
//!
//! `rbac` has no cluster to ask, and `plan` often runs before the CRD is installed. Only a server runs CEL rules.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Map, Value, json};

use crate::{api::crds, cli::names};

const MAX_FAULTS: usize = 20;

pub static POLICY_SCHEMA: LazyLock<Value> = LazyLock::new(|| schema(crds::policy()));
pub static SET_SCHEMA: LazyLock<Value> = LazyLock::new(|| schema(crds::set()));
pub static FAN_OUT_SCHEMA: LazyLock<Value> = LazyLock::new(|| schema(crds::fan_out()));
/// Compiling a pattern costs far more than matching it.
static PATTERNS: Mutex<BTreeMap<String, Option<Regex>>> = Mutex::new(BTreeMap::new());

/// Each field at fault, and what is wrong with it.
type FieldFaults = Vec<(String, String)>;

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

/// Also drops the nulls, as the API server does.
pub fn check(object: &mut Value, schema: &Value) -> FieldFaults {
    let mut faults = Vec::new();
    check_value("", object, schema, &mut faults);
    faults.truncate(MAX_FAULTS);
    faults
}

fn check_value(path: &str, value: &mut Value, schema: &Value, faults: &mut FieldFaults) {
    if schema.is_null() || faults.len() >= MAX_FAULTS {
        return;
    }
    if let Some(fault) = broken_bound(value, schema).or_else(|| broken_pattern(value, schema)) {
        faults.push((path.into(), fault));
    }
    if let Value::Array(items) = value {
        for (index, item) in items.iter_mut().enumerate() {
            check_value(&format!("{path}[{index}]"), item, &schema["items"], faults);
        }
    } else if let Value::Object(fields) = value {
        check_fields(path, fields, schema, faults);
    }
}

fn check_fields(path: &str, fields: &mut Map<String, Value>, schema: &Value, faults: &mut FieldFaults) {
    let child = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    let mut meant = Vec::new();
    for (key, value) in fields.iter_mut() {
        if faults.len() >= MAX_FAULTS {
            return;
        }
        match schema["properties"].as_object() {
            Some(known) if !known.contains_key(key) => {
                let guess = names::closest(key, known.keys().map(String::as_str));
                meant.extend(guess);
                faults.push((child(key), format!("is not a field{}", names::hint(guess))));
            }
            Some(known) => check_value(&child(key), value, &known[key], faults),
            None => check_value(&child(key), value, &schema["additionalProperties"], faults),
        }
    }
    fields.retain(|_, value| !value.is_null());
    for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if !fields.contains_key(key) && !meant.contains(&key) {
            faults.push((child(key), "is missing".into()));
        }
    }
}

fn broken_bound(value: &Value, schema: &Value) -> Option<String> {
    let (size, [least, most], unit) = match value {
        Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"], " items"),
        Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"], " characters"),
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"], ""),
        Value::Null | Value::Bool(_) | Value::Object(_) => return None,
    };
    if let Some(least) = schema[least].as_f64().filter(|least| size < *least) {
        return Some(format!("has {size}{unit}, and the least is {least}"));
    }
    let most = schema[most].as_f64().filter(|most| size > *most)?;
    Some(format!("has {size}{unit}, and the most is {most}"))
}

/// A pattern that only the server's engine understands is left to the server.
fn broken_pattern(value: &Value, schema: &Value) -> Option<String> {
    let (text, pattern) = (value.as_str()?, schema["pattern"].as_str()?);
    let mut patterns = PATTERNS.lock();
    let regex = patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok()).as_ref()?;
    let shown = &text[..text.floor_char_boundary(80)];
    if regex.is_match(text) { None } else { Some(format!("is {shown:?}, and must match {pattern}")) }
}
