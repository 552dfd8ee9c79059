//! How a namespace is made, and whose labels follow whose.

use serde_json::{Value, json};

use super::object;
use crate::{
    api::{ClusterIds, ProblemReason, ReconcilePolicy, SyncPolicy, marks},
    object::{PerSide, Side, Write, merge},
    plan::{Peers, PolicyIdentity, namespace},
};

const LEVEL: &str = "security.example.com/level";

fn policy(name: &str, sync_labels: Value) -> SyncPolicy {
    let namespaces = json!({"include": ["team*"], "syncLabels": sync_labels, "labels": {"made": "here"}});
    let spec = json!({"kinds": [{"apiVersion": "v1", "kind": "ConfigMap"}], "namespaces": namespaces});
    SyncPolicy::new(name, serde_json::from_value(spec).unwrap())
}

fn identity(sync_labels: Value) -> PolicyIdentity {
    let clusters = ClusterIds { control_plane: "cp".into(), workspace: "ws".into() };
    PolicyIdentity::new(&policy("p", sync_labels), clusters, "syncer-system").unwrap()
}

#[test]
fn a_new_namespace_has_its_labels_from_the_first_write() {
    let counterpart =
        object(&json!({"metadata": {"name": "team", "labels": {LEVEL: "high", "other": "stays"}}}));
    let following = |mode: &str| json!({"made": "here", LEVEL: "high", marks::MANAGEMENT_POLICY: mode, marks::POLICY: "p"});
    let cases = [
        (json!([LEVEL]), Side::Workspace, following("full"), json!("cp//team")),
        (json!([LEVEL]), Side::ControlPlane, following("observed"), json!("ws//team")),
        (json!([]), Side::Workspace, json!({"made": "here"}), Value::Null),
    ];
    for (sync_labels, side, labels, id) in cases {
        let metadata =
            namespace::manifest(&identity(sync_labels), side, "team", Some(&counterpart))["metadata"].take();
        assert_eq!((&metadata["labels"], &metadata["annotations"][marks::RESOURCE_ID]), (&labels, &id));
    }
}

#[test]
fn labels_follow_only_to_a_namespace_that_is_labelled_for_it_and_is_ours() {
    let labels = |labels: Value| json!({"labels": labels});
    let (none, full) = (json!({}), labels(json!({marks::MANAGEMENT_POLICY: "full"})));
    let observed = labels(json!({marks::MANAGEMENT_POLICY: "observed"}));
    let and = |one: &Value, other: Value| {
        let mut both = one.clone();
        merge::overlay(&mut both, &other, None);
        both
    };
    let paired = |id: &str| json!({"annotations": {marks::RESOURCE_ID: id}});
    let (down, up) =
        (Ok(Some((Side::Workspace, json!("above")))), Ok(Some((Side::ControlPlane, json!("below")))));
    // The metadata in the control plane and in the workspace, and the side and value that is written.
    let cases = [
        ("full", none.clone(), full.clone(), down.clone()),
        (
            "removed at the source",
            labels(json!({LEVEL: null})),
            full.clone(),
            Ok(Some((Side::Workspace, Value::Null))),
        ),
        ("observed", observed.clone(), none.clone(), up),
        ("neither is labelled", none.clone(), none.clone(), Ok(None)),
        ("only the control plane says full", full.clone(), none.clone(), Ok(None)),
        ("skipped", json!({"annotations": {marks::RECONCILE_POLICY: "skip"}}), full.clone(), Ok(None)),
        ("ignored", labels(json!({marks::IGNORE: "true"})), full.clone(), Ok(None)),
        ("being deleted", json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}), full.clone(), Ok(None)),
        ("out of scope", json!({"name": "other"}), and(&full, json!({"name": "other"})), Ok(None)),
        ("another policy's", none.clone(), and(&full, labels(json!({marks::POLICY: "rival"}))), Ok(None)),
        ("a former policy's", none.clone(), and(&full, labels(json!({marks::POLICY: "gone"}))), down),
        (
            "another control plane's",
            none.clone(),
            and(&full, paired("other//team")),
            Err(ProblemReason::ClaimedElsewhere),
        ),
        ("it follows another workspace", and(&observed, paired("other//team")), none.clone(), Ok(None)),
    ];
    let peers = Peers::new("syncer-system", [&policy("rival", json!([LEVEL]))]);
    for (case, above, below, expected) in cases {
        let namespace = |level: &str, more: Value| {
            let mut metadata = and(&json!({"name": "team", "labels": {LEVEL: level}}), more);
            metadata["labels"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
            object(&json!({"metadata": metadata}))
        };
        let (above, below) = (namespace("above", above), namespace("below", below));
        let namespaces = PerSide { control_plane: &above, workspace: &below };
        let step =
            namespace::sync_labels(&identity(json!([LEVEL])), &peers, ReconcilePolicy::Manage, namespaces);
        let written = step.map_err(|problem| problem.reason).map(|step| {
            let step = step?;
            let Write::Patch(patch) = step.proposed_write() else { panic!("{case}") };
            Some((step.target().side, patch["metadata"]["labels"].get(LEVEL)?.clone()))
        });
        assert_eq!(written, expected, "{case}");
    }
}
