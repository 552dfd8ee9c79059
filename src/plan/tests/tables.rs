//! The planner's rules, case by case.

use serde_json::{Value, json};

use super::{compiled, decision, object, widget_rules};
use crate::{
    api::{KindRef, marks},
    object::{Side, pointer::Pointer},
    plan::{
        content::{self, ignore},
        last_applied::LastApplied,
        step::{Action, Down, Up},
    },
};

#[test]
fn each_row_of_the_matrix_has_its_state_and_first_step() {
    const ANY: &[&str] = &["", "full", "observed", "Full"];
    const OBSERVED: &[&str] = &["", "observed", "Full"];
    const ABSENT: &[&str] = &["absent"];
    let rows = [
        (ANY, &["full"][..], Some("full"), Some(Action::Up(Up::Mark))),
        (&["", "full", "Full"], OBSERVED, Some("observed"), Some(Action::Up(Up::Displace))),
        (&["observed"], OBSERVED, Some("observed"), Some(Action::Up(Up::Mark))),
        (&["", "full"], ABSENT, Some("full"), Some(Action::Up(Up::Mark))),
        (&["observed"], ABSENT, Some("orphaned"), Some(Action::Up(Up::Mark))),
        (&["Full"], ABSENT, None, Some(Action::Up(Up::Mark))),
        (ABSENT, OBSERVED, Some("observed"), Some(Action::Up(Up::CreateMirror))),
        (ABSENT, &["full"], Some("orphaned"), None),
        (ABSENT, ABSENT, None, None),
    ];
    let side = |label: &str| {
        let labels = if label.is_empty() { json!({}) } else { json!({marks::MANAGEMENT_POLICY: label}) };
        (label != "absent").then(|| object(&json!({"metadata": {"name": "a", "labels": labels}})))
    };
    let mut cases = 0;
    for (control_planes, workspaces, state, action) in rows {
        for (up, down) in control_planes.iter().flat_map(|up| workspaces.iter().map(move |down| (*up, *down)))
        {
            let decided =
                decision(&widget_rules(), side(up).as_ref(), side(down).as_ref(), LastApplied::default());
            let found = (
                decided.pair_status.state.map(|state| state.as_str()),
                decided.step.map(|step| step.action()),
            );
            assert_eq!(found, (state, action), "{up:?} and {down:?}");
            assert_eq!(
                decided.pair_status.problem.is_some(),
                up == "Full" || down == "Full",
                "{up:?} and {down:?}"
            );
            cases += 1;
        }
    }
    assert_eq!(cases, 25);
}

#[test]
fn a_deletion_reaches_only_a_copy_that_is_full_and_ours() {
    let full = json!({marks::MANAGEMENT_POLICY: "full"});
    let owner = json!([{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "o", "controller": true}]);
    let id = |id: &str| json!({"labels": full, "annotations": {marks::RESOURCE_ID: id}});
    let (delete, remove_finalizer) = (Action::Down(Down::Delete), Action::Up(Up::RemoveFinalizer));
    let cases = [
        ("ours", "manage", id("cp/ns/a"), delete),
        ("an id inherited from another object", "manage", id("other/ns/b"), remove_finalizer),
        ("another control plane's", "manage", id("other/ns/a"), remove_finalizer),
        ("another namespace's", "manage", id("cp/other/a"), remove_finalizer),
        ("observed", "manage", json!({}), remove_finalizer),
        (
            "a child that inherited the label",
            "manage",
            json!({"labels": full, "ownerReferences": owner}),
            remove_finalizer,
        ),
        ("skipped", "skip", id("cp/ns/a"), remove_finalizer),
        ("detached", "detach-on-delete", id("cp/ns/a"), Action::Down(Down::Detach)),
    ];
    for (case, policy, mut copy, expected) in cases {
        copy["name"] = "a".into();
        let source = object(&json!({"metadata": {
            "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [marks::OBJECT_FINALIZER], "annotations": {marks::RECONCILE_POLICY: policy},
        }}));
        let decided = decision(
            &widget_rules(),
            Some(&source),
            Some(&object(&json!({"metadata": copy}))),
            LastApplied::default(),
        );
        assert_eq!(decided.step.map(|step| step.action()), Some(expected), "{case}");
    }
}

fn managed(manager: &str, operation: &str, spec: Value) -> Value {
    json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}})
}

#[test]
fn a_chosen_node_port_goes_down_but_never_into_a_mirror() {
    let chosen = managed("kubectl", "Update", json!({"f:ports": {"k:{\"port\":1}": {"f:nodePort": {}}}}));
    let ports = json!([{"port": 1, "nodePort": 30001}, {"port": 2, "nodePort": 30002}]);
    let service = object(
        &json!({"metadata": {"managedFields": [chosen]}, "spec": {"clusterIP": "10.0.0.1", "ports": ports}}),
    );
    let spec = |to| content::of(&KindRef::new("v1", "Service"), &service, to)["spec"].take();
    assert_eq!(spec(Side::Workspace), json!({"ports": [{"port": 1, "nodePort": 30001}, {"port": 2}]}));
    assert_eq!(spec(Side::ControlPlane), json!({"ports": [{"port": 1}, {"port": 2}]}));
}

#[test]
fn an_ignored_field_is_sent_so_that_the_live_value_stands() {
    let (none, n, list) = (json!({}), json!({"f:n": {}}), json!({"f:l": {}}));
    let item = |name: &str, n: u8| json!({"name": name, "n": n});
    // The pointer, our fields, theirs, the source, the copy, and what to send.
    let cases = [
        ("/spec/n", &n, &none, json!({"n": 1}), json!({"n": 2}), json!({"n": 2})),
        ("/spec/n", &none, &n, json!({"n": 1}), json!({"n": 2}), json!({})),
        ("/spec/n", &n, &none, json!({}), json!({"n": 2}), json!({"n": 2})),
        ("/spec/n", &none, &none, json!({"n": 1}), json!({}), json!({})),
        (
            "/spec/l/*/n",
            &none,
            &list,
            json!({"l": [item("new", 1), item("old", 1)]}),
            json!({"l": [item("old", 2)]}),
            json!({"l": [item("new", 1), item("old", 2)]}),
        ),
    ];
    for (pointer, ours, theirs, source, live, expected) in cases {
        let entries = [managed("syncer", "Apply", ours.clone()), managed("other", "Update", theirs.clone())];
        let copy = object(&json!({"metadata": {"managedFields": entries}, "spec": live}));
        let mut wanted = json!({"spec": source});
        ignore::keep_live(&[Pointer::parse(pointer)], &mut wanted, &content::LiveCopy::new(&copy));
        assert_eq!(wanted["spec"], expected, "{pointer} of {source} over {live}");
    }
}

#[test]
fn a_spec_that_only_the_operator_can_fault_names_its_field() {
    let ignoring = |pointer| json!([{"apiVersion": "v1", "kind": "A", "ignoreFields": [pointer]}]);
    let cases = [
        (
            json!([{"apiVersion": "x.io/v1", "kind": "A"}, {"apiVersion": "x.io/v2", "kind": "A"}]),
            "spec.kinds[1]: A.x.io",
        ),
        (json!([{"apiVersion": "v1", "kind": "Namespace"}]), "spec.kinds[0]: namespaces"),
        (ignoring("/status/phase"), "spec.kinds[0]: ignoreFields"),
        (ignoring("/metadata/annotations/example.com/key"), "spec.kinds[0]: ignoreFields"),
    ];
    for (kinds, expected) in cases {
        let message = compiled(kinds).unwrap_err().message;
        assert!(message.starts_with(expected), "{message}");
    }
}
