//! Related objects beside a second policy, a policy edit, or a changed CRD.

use super::related::{password, spec, with_input};
use crate::harness::{Kind, prelude::*};

fn down_only(kind: Kind) -> Value {
    kind.with(json!({"related": [{"kind": "Secret", "direction": "down", "name": "{/spec/input}"}]}))
}

#[tokio::test]
async fn two_policies_keep_to_their_own_inputs() -> Result<()> {
    let t = Scenario::hub("two-senders").await?;
    t.policies().apply("two-senders-b", t.policy(json!({"kinds": [down_only(GADGET)]}))).await?;
    let _operator = t.run(json!({"kinds": [down_only(WIDGET)]})).await?;
    let (secrets, inputs) = t.sides(SECRET);
    for (kind, name) in [(WIDGET, "a"), (GADGET, "b")] {
        secrets.create(name, password(name)).await?;
        t.push(kind, name, with_input(name)).await?;
    }
    t.settle().await?;
    for name in ["two-senders", "two-senders-b"] {
        t.policies().wait_for(name, json!({"status": {"summary": {"full": 2, "problems": 0}}})).await?;
    }

    let gadgets = t.sides(GADGET);
    gadgets.0.patch("b", with_input("a")).await?;
    mentions(gadgets.0.wait_problem("b", "ClaimedElsewhere").await?, &["SyncPolicy two-senders holds"])?;

    // The Widget runs on after its entry is gone, so its input must stay.
    t.policies().delete("two-senders-b").await?;
    t.apply_policy(json!({"kinds": [down_only(WIDGET), down_only(GADGET)]})).await?;
    secrets
        .wait_until("a", |input| mentions(&input["metadata"]["annotations"], &["Gadget.", "Widget."]))
        .await?;
    let up_only =
        WIDGET.with(json!({"related": [{"kind": "Secret", "direction": "up", "name": "{name}-app"}]}));
    t.apply_policy(json!({"kinds": [up_only, down_only(GADGET)]})).await?;
    t.wait_ready().await?;
    gadgets.0.delete("b").await?;
    secrets.delete("a").await?;
    secrets.wait_gone("a").await?;
    inputs.assert("a", labelled("observed", json!({}))).await.map(drop)
}

#[tokio::test]
async fn an_input_whose_source_is_lost_is_an_orphan_and_can_be_imported() -> Result<()> {
    let t = Scenario::hub("lost-input").await?;
    let mut operator = t.run(spec(json!({}))).await?;
    let (secrets, inputs) = t.sides(SECRET);
    secrets.create("seed", password("a")).await?;
    t.push(WIDGET, "db", with_input("seed")).await?;
    operator.kill();
    secrets.patch("seed", json!({"metadata": {"finalizers": null}})).await?;
    secrets.delete("seed").await?;
    operator.restart()?;
    t.wait_status(json!({"orphans": [{"name": "seed", "reason": "MissingInControlPlane"}]})).await?;

    t.syncer_here("adopt secret/seed --yes").await?.success()?;
    secrets.patch("seed", password("b")).await?;
    inputs.wait_for("seed", json!({"data": {"password": "Yg=="}})).await.map(drop)
}

#[tokio::test]
async fn a_version_that_is_no_longer_served_is_not_taken_for_absence() -> Result<()> {
    const DATABASE: Kind = Kind::namespaced("unserved.example.com/v1", "Database", "databases");
    const EXTERNAL: Kind = Kind::namespaced("unserved.example.com/v1", "External", "externals");
    let t = Scenario::hub("unserved-relative").await?;
    tokio::try_join!(t.install_crd(DATABASE), t.install_crd(EXTERNAL))?;
    let related = json!([
        {"kind": "Secret", "direction": "down", "name": "{/spec/input}"},
        {"kind": "Secret", "direction": "up", "name": "{name}-app", "via": [EXTERNAL.entry()]},
    ]);
    let _operator = t.run(json!({"kinds": [DATABASE.with(json!({"related": related}))]})).await?;
    let (above, below) = t.sides(SECRET);
    above.create("seed", password("a")).await?;
    let copy = t.push(DATABASE, "db", with_input("seed")).await?;
    let mut external = t.sides(EXTERNAL).1.create("db", json!({})).await?;
    t.sides(EXTERNAL).1.patch("db", owned_by(&copy, json!({}))).await?;
    // The garbage collector needs a version that will still be served.
    external["apiVersion"] = "unserved.example.com/v2".into();
    let crds = t.workspace.objects(CRD, "");
    let serve_v2 = async |kind: Kind, serves_v1: bool| {
        let v1 = kind.crd()["spec"]["versions"][0].take();
        let v2 = merged(v1.clone(), json!({"name": "v2", "storage": false}));
        let versions = [merged(v1, json!({"served": serves_v1})), v2];
        crds.patch(&kind.crd_name(), json!({"spec": {"versions": versions}})).await
    };
    serve_v2(EXTERNAL, true).await?;
    below.create("db-app", owned_by(&external, password("a"))).await?;
    let mirror = above.wait_for("db-app", state("observed")).await?;
    above.delete("seed").await?;

    serve_v2(EXTERNAL, false).await?;
    t.wait_not_ready("KindNotServed").await?;
    t.wait_ready().await?;
    below.patch("db-app", password("b")).await?;
    above.wait_for("db-app", merged(same_uid(&mirror), json!({"data": {"password": "Yg=="}}))).await?;

    serve_v2(DATABASE, false).await?;
    let is_stopped = |policy: &Value| mentions(&policy["status"]["kinds"][1], &["is related to Database"]);
    t.policies().wait_until(&t.name, is_stopped).await?;
    below.assert("seed", labelled("full", json!({}))).await?;
    above.assert("db-app", same_uid(&mirror)).await.map(drop)
}

#[tokio::test]
async fn a_parent_kind_that_cannot_be_watched_does_not_stop_anothers_inputs() -> Result<()> {
    let t = Scenario::hub("failing-parent").await?;
    let workspace = t.gate_remote().await?;
    let _refusal = workspace.refuse(403, |call| call.is_for(GADGET));
    t.apply_policy(json!({"kinds": [down_only(WIDGET), down_only(GADGET)]})).await?;
    let _operator = t.launch()?.start()?;
    t.wait_not_ready("Forbidden").await?;
    t.sides(SECRET).0.create("seed", password("a")).await?;
    t.push(WIDGET, "db", with_input("seed")).await?;
    t.sides(SECRET).1.assert("seed", labelled("full", json!({}))).await.map(drop)
}
