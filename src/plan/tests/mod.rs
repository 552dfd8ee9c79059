//! Tests of the planner as a whole.

mod content;
mod crd;
mod gate;
mod guard;
mod lineage;
mod model;
mod namespace;
mod odd_content;
mod promises;
mod related;
mod silence;
mod tables;
mod vendors;

use serde_json::{Value, json};

use super::{
    decide::decide,
    input::{Decision, PlanInput},
    last_applied::LastApplied,
    spec::{
        peers::Peers,
        rules::{KindRules, compile},
    },
};
use crate::{
    api::{ClusterIds, NotReady, SyncPolicy},
    object::{Key, Object},
};

fn object(json: &Value) -> Object {
    Object::parse(json.to_string().as_bytes()).unwrap()
}

/// The rules of the policy `p`, between the clusters `cp` and `ws`, for these `kinds`.
fn compiled(kinds: Value) -> Result<Vec<KindRules>, NotReady> {
    let spec = json!({"kinds": kinds, "namespaces": {"include": ["ns"]}});
    let policy = SyncPolicy::new("p", serde_json::from_value(spec).unwrap());
    let clusters = ClusterIds { control_plane: "cp".into(), workspace: "ws".into() };
    compile(&policy, clusters, "syncer-system", &Peers::default())
}

fn widget_rules() -> KindRules {
    compiled(json!([{"apiVersion": "example.com/v1", "kind": "Widget"}])).unwrap().remove(0)
}

/// The decision for `ns/a`, whose namespace exists on both sides.
fn decision(
    rules: &KindRules,
    control_plane: Option<&Object>,
    workspace: Option<&Object>,
    last_applied: LastApplied,
) -> Decision {
    decision_after(0, rules, control_plane, workspace, last_applied)
}

/// The same, after this many updates of the copy have lost to another writer.
fn decision_after(
    conflicts: u32,
    rules: &KindRules,
    control_plane: Option<&Object>,
    workspace: Option<&Object>,
    last_applied: LastApplied,
) -> Decision {
    with_input(rules, control_plane, workspace, |input| {
        decide(&PlanInput { conflicts, last_applied, ..input })
    })
}

/// Asks about `ns/a`, whose namespace exists on both sides and to which nothing else has happened.
fn with_input<T>(
    rules: &KindRules,
    control_plane: Option<&Object>,
    workspace: Option<&Object>,
    ask: impl FnOnce(PlanInput<'_>) -> T,
) -> T {
    let namespace = Object::default();
    ask(PlanInput {
        control_plane,
        workspace,
        control_plane_namespace: Some(&namespace),
        workspace_namespace: Some(&namespace),
        ..PlanInput::empty(rules, &Key::new("ns", "a"), &Peers::default(), &Default::default())
    })
}
