//! A source whose content is not going down says why.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{compiled, object, widget_rules, with_input};
use crate::{
    api::{Problem, ProblemReason, ReadyReason, marks},
    object::{Object, Write},
    plan::{
        Action, Down, Refusal, Step, TriedStep,
        decide::decide,
        input::PlanInput,
        outage::{self, Evidence},
    },
};

pub(super) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// `base` with the name `ns/a` and these `changes`.
pub(super) fn named(mut base: Value, changes: &Value) -> Object {
    json_patch::merge(&mut base, &json!({"metadata": {"name": "a", "namespace": "ns", "uid": "1"}}));
    json_patch::merge(&mut base, changes);
    object(&base)
}

pub(super) fn source(changes: &Value) -> Object {
    let metadata = json!({
        "labels": {marks::POLICY: "p", marks::STATE: "full"},
        "annotations": {marks::RESOURCE_ID: "ws/ns/a"},
        "finalizers": [marks::OBJECT_FINALIZER],
    });
    named(json!({"metadata": metadata, "spec": {"size": 1}}), changes)
}

/// The reason that `step` writes on the source.
fn shown(step: Option<Step>) -> Option<String> {
    let Write::Patch(patch) = step?.proposed_write().clone() else { return None };
    patch["metadata"]["labels"][marks::PROBLEM_REASON].as_str().map(String::from)
}

#[test]
fn a_terminating_copy_is_reported_when_it_lasts_or_holds_up_an_edit() {
    let owned = json!({
        "f:spec": {"f:size": {}},
        "f:metadata": {
            "f:labels": {format!("f:{}", marks::MANAGEMENT_POLICY): {}, format!("f:{}", marks::PROTECTED): {}},
            "f:annotations": {format!("f:{}", marks::RESOURCE_ID): {}},
        },
    });
    let metadata = json!({
        "labels": {marks::MANAGEMENT_POLICY: "full", marks::PROTECTED: "true"},
        "annotations": {marks::RESOURCE_ID: "cp/ns/a"},
        "finalizers": ["example.com/database"],
        "deletionTimestamp": at(100),
        "managedFields": [{"manager": marks::FIELD_MANAGER, "operation": "Apply", "fieldsV1": owned}],
    });
    let copy = named(json!({"metadata": metadata, "spec": {"size": 1}}), &json!({}));
    let edited = json!({"spec": {"size": 2}});
    let deleted = json!({"metadata": {"deletionTimestamp": at(99)}});
    let skipped = json!({"metadata": {"annotations": {marks::RECONCILE_POLICY: "skip"}}});
    for (why, changes, now, is_reported, requeue_at) in [
        ("it may yet go by itself", json!({}), 101, false, Some(115)),
        ("it has lasted", json!({}), 115, true, None),
        ("an edit cannot go down", edited, 101, true, Some(115)),
        ("a deletion may yet finish", deleted.clone(), 101, false, Some(115)),
        ("a deletion has lasted", deleted, 115, true, None),
        ("the copy is not managed", skipped, 200, false, None),
    ] {
        let decision = with_input(&widget_rules(), Some(&source(&changes)), Some(&copy), |input| {
            decide(&PlanInput { now: at(now), ..input })
        });
        let problem = decision.pair_status.problem;
        let reason = problem.as_ref().map(|problem| problem.reason);
        assert_eq!(reason, is_reported.then_some(ProblemReason::CopyTerminating), "{why}");
        assert!(problem.is_none_or(|problem| problem.message.contains("example.com/database")), "{why}");
        assert_eq!(decision.requeue_at, requeue_at.map(at), "{why}");
    }
}

#[test]
fn a_full_label_on_what_is_never_synced_is_reported() {
    let rules = compiled(json!([{"apiVersion": "v1", "kind": "ConfigMap"}])).unwrap().remove(0);
    let labelled = |labels: Value| {
        named(json!({}), &json!({"metadata": {"name": "kube-root-ca.crt", "labels": labels}}))
    };
    let full = labelled(json!({marks::MANAGEMENT_POLICY: "full"}));
    let ignored = labelled(json!({marks::MANAGEMENT_POLICY: "full", marks::IGNORE: "true"}));
    let plain = labelled(json!({}));
    for (why, control_plane, workspace, is_reported) in [
        ("nobody asked for it", &plain, &plain, false),
        ("the control plane asks", &full, &plain, true),
        ("the workspace asks", &plain, &full, true),
        ("it is ignored on purpose", &ignored, &plain, false),
    ] {
        let decision = with_input(&rules, Some(control_plane), Some(workspace), |input| decide(&input));
        assert_eq!(decision.pair_status.state, None, "{why}");
        assert_eq!(shown(decision.step).as_deref(), is_reported.then_some("NeverSynced"), "{why}");
    }
}

#[test]
fn an_outage_is_shown_only_on_the_sources_that_were_touched() {
    let written = |theirs: i64, ours: i64| {
        json!({"metadata": {"managedFields": [
            {"manager": "kubectl-edit", "time": at(theirs)}, {"manager": marks::FIELD_MANAGER, "time": at(ours)},
        ]}})
    };
    let metadata = |metadata: Value| json!({"metadata": metadata});
    let unmarked = |labels: Value| named(metadata(json!({"labels": labels})), &json!({}));
    let (listed, changed) = (Evidence::Listed(at(100)), Evidence::Changed);
    let held = json!({"deletionTimestamp": at(50), "annotations": {marks::DELETION_HELD: "always"}});
    let rejected = json!({"labels": {marks::PROBLEM_REASON: "Rejected"}, "annotations": {marks::PROBLEM: "Rejected: no"}});
    let annotated = |key: &str, value: &str| source(&metadata(json!({"annotations": {key: value}})));
    for (why, object, evidence, is_reported) in [
        ("it was seen to change", source(&json!({})), changed, true),
        ("nobody touched it", source(&written(50, 51)), listed, false),
        ("it was edited since", source(&written(101, 51)), listed, true),
        ("we have written it since that edit", source(&written(101, 102)), listed, false),
        ("it is new", unmarked(json!({})), listed, true),
        ("it was deleted", source(&metadata(json!({"deletionTimestamp": at(101)}))), listed, true),
        ("its deletion is held anyway", source(&metadata(held)), listed, false),
        ("it would be a mirror", unmarked(json!({marks::MANAGEMENT_POLICY: "observed"})), changed, false),
        ("it is ignored", unmarked(json!({marks::IGNORE: "true"})), changed, false),
        ("it is skipped", annotated(marks::RECONCILE_POLICY, "skip"), changed, false),
        ("it is another workspace's", annotated(marks::RESOURCE_ID, "other/ns/a"), changed, false),
        ("it has a problem already", source(&metadata(rejected)), changed, false),
    ] {
        let step = with_input(&widget_rules(), Some(&object), None, |input| {
            outage::report(&input, evidence, ReadyReason::ClusterUnreachable)
        });
        assert_eq!(shown(step).as_deref(), is_reported.then_some("ClusterUnreachable"), "{why}");
    }
}

#[test]
fn a_create_that_got_no_answer_is_reported_before_it_is_tried_again() {
    let timeout = Problem::new(ProblemReason::Rejected, "no answer");
    let tried = &[TriedStep::refused(Action::Down(Down::Create), Refusal::with(Some(timeout)))];
    let decision = with_input(&widget_rules(), Some(&source(&json!({}))), None, |input| {
        decide(&PlanInput { tried, ..input })
    });
    assert_eq!(shown(decision.step).as_deref(), Some("Rejected"));
}
