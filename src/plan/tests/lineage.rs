//! Which copy a source may act on, and what is taken for a restore.

use serde_json::{Value, json};

use super::{
    compiled,
    silence::{at, named, source},
    widget_rules, with_input,
};
use crate::{
    api::{ClusterIds, SyncPolicy, marks},
    object::{Object, Write},
    plan::{Action, Down, KindRules, Peers, Step, Up, compile, decide, manual},
};

fn metadata(metadata: Value) -> Value {
    json!({"metadata": metadata})
}

fn annotations(annotations: Value) -> Value {
    metadata(json!({"annotations": annotations}))
}

/// The copy of [`source`], with these changes.
fn copy(changes: &Value) -> Object {
    let marks = json!({
        "labels": {marks::MANAGEMENT_POLICY: "full"},
        "annotations": {marks::RESOURCE_ID: "cp/ns/a", marks::MADE_FROM: "1/0/0/0/0"},
    });
    named(json!({"metadata": marks, "spec": {"size": 1}}), changes)
}

fn next_step(rules: &KindRules, source: &Object, copy: Option<&Object>) -> Option<Step> {
    with_input(rules, Some(source), copy, |input| decide(&input).step)
}

fn patch(step: Option<Step>) -> Value {
    match step.unwrap().proposed_write() {
        Write::Patch(patch) => patch["metadata"].clone(),
        other => panic!("not a patch: {other:?}"),
    }
}

#[test]
fn a_source_deletes_only_what_it_made_or_adopted() {
    let deleted = source(&metadata(json!({"deletionTimestamp": at(1)})));
    let (delete, let_go) = (Action::Down(Down::Delete), Action::Up(Up::RemoveFinalizer));
    for (why, marks, expected) in [
        ("it made the copy", json!({}), delete),
        ("an earlier release made it", json!({marks::MADE_FROM: null}), delete),
        ("another source made it", json!({marks::MADE_FROM: "2/0/0/0/0"}), let_go),
        ("it has only the label", json!({marks::MADE_FROM: null, marks::RESOURCE_ID: null}), let_go),
    ] {
        let step = next_step(&widget_rules(), &deleted, Some(&copy(&annotations(marks))));
        assert_eq!(step.map(|step| step.action()), Some(expected), "{why}");
    }
}

#[test]
fn a_hand_back_that_also_leaves_the_selector_is_recorded() {
    let kind =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "selector": {"matchLabels": {"a": "b"}}});
    let rules = compiled(json!([kind])).unwrap().remove(0);
    let selected = source(&metadata(json!({"labels": {"a": "b"}})));
    let release = patch(next_step(&rules, &selected, Some(&copy(&metadata(json!({"labels": null}))))));
    assert_eq!(release["annotations"][marks::HANDED_BACK], "true");
}

#[test]
fn an_export_that_is_applied_again_keeps_what_the_object_has_since_become() {
    let exported =
        source(&annotations(json!({marks::SENT_AS: "9/ns/original", marks::RESOURCE_ID: "ws/ns/original"})));
    let mark = patch(next_step(&widget_rules(), &exported, Some(&copy(&json!({})))));
    assert!(mark.get("finalizers").is_none(), "{mark}");
    assert_eq!(mark["annotations"][marks::SENT_AS], "1/ns/a");

    let ours = json!({"f:metadata": {"f:annotations": {format!("f:{}", marks::HANDED_BACK): {}}}});
    let handed_back = source(&metadata(json!({
        "annotations": {marks::SENT_AS: "9/ns/original", marks::HANDED_BACK: "true"},
        "managedFields": [{"manager": marks::FIELD_MANAGER, "operation": "Update", "fieldsV1": ours}],
    })));
    let forget = patch(next_step(&widget_rules(), &handed_back, None));
    assert_eq!(forget["annotations"], json!({marks::SENT_AS: null, marks::RESOURCE_ID: null}));
}

#[test]
fn a_source_from_a_backup_is_proof_of_a_restore_only_if_it_would_undo_something() {
    let restored = |size: u32, policy: Option<&str>| {
        let marks = json!({marks::SENT_AS: "1/ns/a", marks::RECONCILE_POLICY: policy});
        source(
            &json!({"metadata": {"uid": "2", "resourceVersion": "5", "annotations": marks}, "spec": {"size": size}}),
        )
    };
    let (terminating, claimed) =
        (json!({"deletionTimestamp": at(1)}), json!({marks::RESOURCE_ID: "other/ns/a"}));
    for (why, source, changes, is_proof) in [
        ("its content is another", restored(2, None), json!({}), true),
        ("its content is the same", restored(1, None), json!({}), false),
        ("it is skipped", restored(2, Some("skip")), json!({}), false),
        ("its copy is going", restored(2, None), metadata(terminating), false),
        ("the copy is another control plane's", restored(2, None), annotations(claimed), false),
    ] {
        let copy = copy(&changes);
        let found =
            with_input(&widget_rules(), Some(&source), Some(&copy), |input| input.is_source_outdated());
        assert_eq!(found, is_proof, "{why}");
    }
}

#[test]
fn keeping_the_workspace_does_not_bring_back_a_copy_that_is_going() {
    let going = copy(&metadata(json!({"deletionTimestamp": at(1)})));
    let step = with_input(&widget_rules(), Some(&source(&json!({}))), Some(&going), |input| {
        manual::keep_workspace(&input)
    });
    assert_eq!(patch(step)["labels"][marks::MANAGEMENT_POLICY], "observed");
}

#[test]
fn only_kubectls_edits_since_the_upgrade_are_undone() {
    let rules = compiled(json!([{"apiVersion": "example.com/v1", "kind": "Widget", "protectCopies": false}]));
    let rules = rules.unwrap().remove(0);
    for (why, manager, edited_at, made_from, is_undone) in [
        ("it is new", "kubectl-rollout", 20, Some("1/0/0/0/0"), true),
        ("the copy has not been written since the upgrade", "kubectl-rollout", 20, None, false),
        ("the upgrade's write left it", "kubectl-rollout", 5, Some("1/0/0/0/0"), false),
        ("the last release undid these too", "kubectl-edit", 5, None, true),
    ] {
        let entry = |manager: &str, operation: &str, second: i64, field: &str| json!({"manager": manager, "operation": operation, "time": at(second), "fieldsV1": {"f:spec": {field: {}}}});
        let entries = [
            entry(marks::FIELD_MANAGER, "Apply", 10, "f:size"),
            entry(manager, "Update", edited_at, "f:restartedAt"),
        ];
        let marks = json!({"managedFields": entries, "annotations": {marks::MADE_FROM: made_from}});
        let copy = copy(&json!({"metadata": marks, "spec": {"restartedAt": "then"}}));
        let action = next_step(&rules, &source(&json!({})), Some(&copy)).map(|step| step.action());
        assert_eq!(action == Some(Action::Down(Down::TakeFields)), is_undone, "{why}");
    }
}

#[test]
fn prefix_names_cannot_change_under_marked_objects() {
    for (recorded, wanted, is_refused) in
        [(Some(false), true, true), (Some(true), false, true), (Some(true), true, false), (None, true, false)]
    {
        let kind = json!({"apiVersion": "example.com/v2", "kind": "Machine", "prefixNames": wanted});
        let before = json!({
            "apiVersion": "example.com/v1", "kind": "Machine", "prefixNames": recorded, "ready": true, "reason": "Synced",
            "full": 1, "observed": 0, "orphaned": 0, "problems": 0,
        });
        let policy: SyncPolicy = serde_json::from_value(json!({
            "metadata": {"name": "p"},
            "spec": {"kinds": [kind], "namespaces": {"include": ["ns"], "controlPlanePrefix": "a-"}},
            "status": {"kinds": [before]},
        }))
        .unwrap();
        let clusters = ClusterIds { control_plane: "cp".into(), workspace: "ws".into() };
        let outcome = compile(&policy, clusters, "syncer-system", &Peers::default());
        assert_eq!(outcome.is_err(), is_refused, "{recorded:?} to {wanted}");
    }
}
