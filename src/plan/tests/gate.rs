//! What the live reads must show before a copy is deleted.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{object, widget_rules, with_input};
use crate::{
    api::marks,
    plan::{
        decide::decide,
        safety::{
            gate::{Denial, Facts, KindFact, MAX_AGE, Permit, PolicyFact, admit},
            guard::GuardDecision,
        },
    },
};

/// Everything that the gate is told, as it is when the delete may go.
fn all_is_well() -> Value {
    json!({
        "policy": {"metadata": {"uid": "p", "generation": 3}, "spec": {"kinds": []}},
        "crd": {"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}},
        "namespace": {"metadata": {}},
        "source": {"metadata": {
            "uid": "s", "resourceVersion": "7", "finalizers": [marks::OBJECT_FINALIZER],
            "creationTimestamp": "2026-02-01T00:00:00Z", "deletionTimestamp": "2026-03-01T00:00:00Z",
        }},
    })
}

fn verdict(change: &Value, age: Duration, guard: GuardDecision) -> Result<(), Denial> {
    let (cached, mut live) = (all_is_well(), all_is_well());
    json_patch::merge(&mut live, change);
    let read = |name: &str| live.get(name).map(object);
    let facts = Facts::DeletionMeant {
        policy: PolicyFact::Read {
            in_force: Arc::new(serde_json::from_value(cached["policy"].clone()).unwrap()),
            live: read("policy").map(Arc::new),
            set: read("set").map(Arc::new),
        },
        kind: match read("crd") {
            Some(crd) => KindFact::Crd(Arc::new(crd)),
            None => KindFact::NoCrd { accepts_creates: live.get("refusesCreates").is_none() },
        },
        namespace: read("namespace").map(Arc::new),
        source: read("source").map(Box::new),
        relatives: Default::default(),
    };
    let copy = object(
        &json!({"metadata": {"name": "a", "namespace": "ns", "labels": {marks::MANAGEMENT_POLICY: "full"}, "annotations": {marks::RESOURCE_ID: "cp/ns/a"}}}),
    );
    with_input(&widget_rules(), Some(&object(&cached["source"])), Some(&copy), |input| {
        let step = decide(&input).step.unwrap();
        assert!(Permit::without_reads(&step).is_none());
        admit(&step, &input, &facts, age, guard).map(drop)
    })
}

#[test]
fn a_delete_goes_only_if_every_live_read_agrees() {
    use Denial::{BehindSet, CacheIsStale, KindIsGoing, PolicyChanged};
    let metadata = |name: &str, metadata: Value| json!({name: {"metadata": metadata}});
    let at = |month: u8| format!("2026-{month:02}-01T00:00:00Z");
    let template = |changes: Value| {
        let mut template = json!({"kinds": []});
        json_patch::merge(&mut template, &changes);
        json!({"set": {"metadata": {}, "spec": {"template": template}}})
    };
    let cases = [
        (json!({}), Ok(())),
        (json!({"crd": null}), Ok(())),
        (json!({"crd": null, "refusesCreates": true}), Err(KindIsGoing)),
        (template(json!({})), Ok(())),
        (template(json!({"takeOverFrom": ["by-the-set"]})), Ok(())),
        (template(json!({"defaultReconcilePolicy": "detach-on-delete"})), Err(BehindSet)),
        (template(json!({"suspend": true})), Err(BehindSet)),
        (template(json!({"kinds": "from a newer release"})), Err(BehindSet)),
        (metadata("namespace", json!({"annotations": {marks::ALLOW_DELETION: "true"}})), Err(CacheIsStale)),
        (metadata("policy", json!({"labels": {"a": "b"}})), Ok(())),
        (json!({"policy": null}), Err(PolicyChanged)),
        (metadata("policy", json!({"uid": "made-anew"})), Err(PolicyChanged)),
        (metadata("policy", json!({"generation": 4})), Err(PolicyChanged)),
        (metadata("policy", json!({"deletionTimestamp": at(3)})), Err(PolicyChanged)),
        (json!({"policy": {"spec": {"suspend": true}}}), Err(PolicyChanged)),
        (metadata("crd", json!({"deletionTimestamp": at(4)})), Err(KindIsGoing)),
        (metadata("crd", json!({"creationTimestamp": at(4)})), Err(KindIsGoing)),
        (metadata("crd", json!({"creationTimestamp": at(3)})), Err(KindIsGoing)),
        (metadata("crd", json!({"creationTimestamp": "2026-02-15T00:00:00Z"})), Ok(())),
        (json!({"source": null}), Err(CacheIsStale)),
        (metadata("source", json!({"resourceVersion": "8"})), Err(CacheIsStale)),
        (metadata("source", json!({"uid": "another"})), Err(CacheIsStale)),
        (json!({"namespace": null}), Err(CacheIsStale)),
        (metadata("namespace", json!({"annotations": {marks::RECONCILE_POLICY: "skip"}})), Err(CacheIsStale)),
        (metadata("namespace", json!({"deletionTimestamp": at(3)})), Err(CacheIsStale)),
    ];
    for (change, expected) in cases {
        assert_eq!(verdict(&change, Duration::ZERO, GuardDecision::Go), expected, "{change}");
    }
}

#[test]
fn nor_does_it_go_on_old_reads_or_past_the_guard() {
    let late = MAX_AGE + Duration::from_millis(1);
    assert_eq!(verdict(&json!({}), late, GuardDecision::Go), Err(Denial::ReadsTooOld));
    for guard in [GuardDecision::Held, GuardDecision::Wait(Duration::from_secs(1))] {
        assert_eq!(verdict(&json!({}), Duration::ZERO, guard), Err(Denial::Held));
    }
}
