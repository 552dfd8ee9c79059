//! People write annotations, and a schema may allow anything. No content may make the planner panic.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Map, Value, json};

use super::{compiled, decision_after, object};
use crate::{api::marks, plan::last_applied::LastApplied};

/// The names that the content rules look for, so that they meet each with the wrong type.
const KEYS: [&str; 24] = [
    "metadata",
    "labels",
    "annotations",
    "spec",
    "template",
    "selector",
    "containers",
    "env",
    "name",
    "ports",
    "nodePort",
    "clusterIP",
    "ipFamilies",
    "storageClassName",
    "imagePullSecrets",
    "secrets",
    "crossplane",
    "resourceRefs",
    "conditions",
    "type",
    "observedGeneration",
    "startTime",
    "items",
    "size",
];

const KINDS: [(&str, &str); 6] = [
    ("batch/v1", "Job"),
    ("apps/v1", "Deployment"),
    ("v1", "Service"),
    ("v1", "ServiceAccount"),
    ("v1", "PersistentVolumeClaim"),
    ("example.com/v1", "Widget"),
];

fn value() -> impl Strategy<Value = Value> {
    let leaf =
        select(vec![json!(null), json!(true), json!(1), json!("1"), json!("None"), json!([]), json!({})]);
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), 3 => map(inner)]
    })
}

fn map(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let entries = prop::collection::vec((select(&KEYS[..]).prop_map(String::from), values), 0..6);
    entries.prop_map(|entries| Map::from_iter(entries).into())
}

/// Any content, with a `spec` and a `metadata` of any type.
fn content() -> impl Strategy<Value = Value> {
    (map(value()), value(), value()).prop_map(|(mut content, spec, status)| {
        (content["spec"], content["status"]) = (spec, status);
        content
    })
}

/// The field set of a manager that owns all of `value`, in which lists are keyed by name.
fn owning(value: &Value) -> Value {
    match value {
        Value::Object(map) => map.iter().map(|(key, child)| (format!("f:{key}"), owning(child))).collect(),
        Value::Array(items) => {
            items.iter().map(|item| (format!("k:{}", json!({"name": item["name"]})), owning(item))).collect()
        }
        _ => json!({}),
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_shape_of_content_makes_the_planner_panic(
        (api_version, kind) in select(&KINDS[..]),
        (mut source, mut copy) in (content(), content()),
        displaced in prop::option::of(prop_oneof![value(), content(), Just(json!({"spec": []}))]),
        label in select(&["full", "observed"][..]),
        rival in select(&["kubectl-edit", "controller"][..]),
        conflicts in 0..3_u32,
    ) {
        let ignored = ["/spec/items/*/size", "/spec/ports/0", "/metadata/labels", "/metadata/annotations"];
        let entry = json!({"apiVersion": api_version, "kind": kind, "modes": ["full", "observed"], "ignoreFields": ignored});
        let rules = compiled(json!([entry])).unwrap().remove(0);
        let owners = json!([
            {"manager": "syncer", "operation": "Apply", "fieldsV1": owning(&source)},
            {"manager": rival, "operation": "Update", "fieldsV1": owning(&copy)},
        ]);
        copy["metadata"] = json!({"name": "a", "labels": {marks::MANAGEMENT_POLICY: label}, "managedFields": owners});
        source["metadata"] = json!({
            "name": "a", "finalizers": [marks::OBJECT_FINALIZER], "labels": {marks::POLICY: "p"},
            "annotations": {marks::RESOURCE_ID: "ws/ns/a", marks::IP_FAMILIES: ":"},
        });
        if let Some(displaced) = displaced {
            source["metadata"]["annotations"][marks::DISPLACED] = displaced.to_string().into();
        }
        let (source, copy) = (object(&source), object(&copy));
        for workspace in [None, Some(&copy)] {
            let decision = decision_after(conflicts, &rules, Some(&source), workspace, LastApplied::default());
            // The source lacks its state label, so whatever else is wrong there is something to do or to say.
            prop_assert!(decision.step.is_some() || decision.pair_status.problem.is_some());
        }
    }
}
