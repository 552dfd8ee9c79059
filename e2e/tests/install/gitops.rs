//! A GitOps tool applies things in any order, and then reads the policy's health.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::harness::kinds::SECRET;
use crate::harness::{Kind, Scenario, Tool, run};

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, value)| format!("[{}]={}", json!(key), lua(value))).collect())
        }
        Value::Bool(_) | Value::Number(_) | Value::String(_) => value.to_string(),
    }
}

/// Runs the health check as Argo CD does by default: with `obj`, and without Lua's string library.
async fn argocd_health(policy: &Value) -> Result<String> {
    let config: Value = serde_saphyr::from_str(&fs::read_to_string("config/argocd/argocd-cm.yaml")?)?;
    let script = &config["data"]["resource.customizations.health.sync.entigo.com_SyncPolicy"];
    let program = format!(
        "local health = assert(load({script}, 'health', 't', {{obj = {}, ipairs = ipairs}}))()
         io.write(health.status, ' ', health.message)",
        lua(policy)
    );
    let mut interpreter = Command::new(Tool::Lua.path()?);
    interpreter.arg("-");
    run(interpreter, &program).await?.success()
}

#[tokio::test]
async fn argo_cd_reads_each_state_of_a_policy() -> Result<()> {
    let condition =
        |kind, status, reason| json!({"type": kind, "status": status, "reason": reason, "message": "why"});
    let ready = condition("Ready", "True", "Synced");
    for (observed, conditions, health) in [
        (-1, json!(null), "Progressing Waiting"),
        (1, json!([ready]), "Progressing Waiting"),
        (2, json!([condition("Ready", "False", "Starting")]), "Progressing Starting: why"),
        (
            2,
            json!([condition("Ready", "False", "Overlap"), condition("Stalled", "True", "Overlap")]),
            "Degraded Overlap",
        ),
        (2, json!([condition("Ready", "True", "Suspended")]), "Suspended Suspended: why"),
        (2, json!([ready, condition("Degraded", "True", "DeletionsHeld")]), "Degraded DeletionsHeld: why"),
        (2, json!([ready, condition("Degraded", "True", "ProblemsFound")]), "Healthy Synced"),
        (2, json!([ready, condition("Orphaned", "True", "OrphansFound")]), "Healthy Synced"),
    ] {
        let status = json!({"observedGeneration": observed, "conditions": conditions});
        let found = argocd_health(&json!({"metadata": {"generation": 2}, "status": status})).await?;
        assert!(found.starts_with(health), "{status} gives {found}");
    }
    assert!(argocd_health(&json!({"metadata": {"generation": 1}})).await?.starts_with("Progressing"));
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Piece {
    Policy,
    Secret,
    Crds,
}

async fn arrive(name: &str, api_version: &'static str, order: [Piece; 3]) -> Result<()> {
    let scenario = Scenario::new(name).await?;
    scenario.home().objects(SECRET, &scenario.operator_namespace).delete("remote").await?;
    let _operator = scenario.launch()?.start()?;
    let kind = Kind::namespaced(api_version, "Arrival", "arrivals");
    let health = async || argocd_health(&scenario.policies().get(name).await?).await;

    for (step, piece) in order.into_iter().enumerate() {
        match piece {
            Piece::Policy => scenario.apply_policy(json!({"kinds": [kind.entry()]})).await.map(drop)?,
            Piece::Secret => scenario.connect_through(&scenario.remote().as_admin(&scenario.user)?).await?,
            Piece::Crds => {
                scenario.control_plane.install_crds(&[kind.crd()]).await?;
                scenario.workspace.install_crds(&[kind.crd()]).await?;
            }
        }
        let missing = &order[step + 1..];
        if !missing.is_empty() && !missing.contains(&Piece::Policy) {
            let reason = if missing.contains(&Piece::Secret) { "KubeconfigMissing" } else { "KindNotServed" };
            scenario.wait_condition("Ready", json!({"status": "False", "reason": reason})).await?;
            // Flux waits on Reconciling, and would give up on Stalled.
            scenario.wait_condition("Reconciling", json!({"status": "True"})).await?;
            scenario.wait_condition("Stalled", Value::Null).await?;
            assert!(health().await?.starts_with(&format!("Progressing {reason}")));
        }
    }

    scenario.home().kubectl(&["wait", "--for=condition=Ready", "--timeout=60s", "syncpolicy", name]).await?;
    scenario.wait_condition("Reconciling", Value::Null).await?;
    assert!(health().await?.starts_with("Healthy"));
    let (control_plane, workspace) = scenario.sides(kind);
    control_plane.create("first", json!({})).await?;
    workspace.wait_for("first", json!({})).await.map(drop)
}

#[tokio::test]
async fn a_policy_its_secret_and_its_crds_may_arrive_in_any_order() -> Result<()> {
    use Piece::{Crds, Policy, Secret};
    let orders = [
        ("order-a", "a.order.example.com/v1", [Policy, Secret, Crds]),
        ("order-b", "b.order.example.com/v1", [Policy, Crds, Secret]),
        ("order-c", "c.order.example.com/v1", [Secret, Policy, Crds]),
        ("order-d", "d.order.example.com/v1", [Secret, Crds, Policy]),
        ("order-e", "e.order.example.com/v1", [Crds, Policy, Secret]),
        ("order-f", "f.order.example.com/v1", [Crds, Secret, Policy]),
    ];
    let arrivals = orders.map(async |(name, api_version, order)| {
        arrive(name, api_version, order).await.with_context(|| format!("in the order {order:?}"))
    });
    try_join_all(arrivals).await.map(drop)
}
