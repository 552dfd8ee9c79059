//! A short soak, and proof that each of its checks can fail.

#[path = "../soak/mod.rs"]
mod engine;

use engine::promises::{Evidence, Promise};
use engine::{Plan, Side, Stage, matrix};

use crate::harness::prelude::*;

#[tokio::test]
async fn random_changes_and_faults_break_no_promise() -> Result<()> {
    let mut stage = Stage::set(Layout::Agent).await?;
    println!("{}", engine::run(&mut stage, Plan { operations: 450, faults: 9, seed: 1 }).await?);
    every_breach_is_noticed(&stage).await
}

/// Breaks each promise under the operator's name, in the servers that the soak has just used.
async fn every_breach_is_noticed(stage: &Stage) -> Result<()> {
    let t = &stage.scenario;
    let [cp, ws] = Side::BOTH.map(|side| stage.objects(side, WIDGET));
    let rogue = |side, kind| stage.relay(side).cluster.objects(kind, &t.name);
    let over = |object: &Value, change| {
        merged(change, json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}}))
    };
    stage.operator.process.signal("STOP")?;

    let observed = ws.create("observed", size(1)).await?;
    rogue(Side::Workspace, WIDGET).patch("observed", over(&observed, size(2))).await?;
    let full = ws.create("full", labelled("full", labels(json!({MANAGED_BY: "helm"})))).await?;
    let relabel = over(&full, labels(json!({MANAGED_BY: "syncer"})));
    rogue(Side::Workspace, WIDGET).patch("full", relabel).await?;
    rogue(Side::Workspace, WIDGET).delete("full").await?;
    rogue(Side::ControlPlane, WIDGET).create("invented", labels(json!({MANAGED_BY: "syncer"}))).await?;
    rogue(Side::ControlPlane, CONFIG_MAP).create("state", json!({})).await?;
    let leak = annotated(PROBLEM, "not-for-logs", json!({}));
    rogue(Side::ControlPlane, SECRET).create("leak", leak).await?;
    let intent = cp.create("intent", size(1)).await?;
    rogue(Side::ControlPlane, WIDGET).patch("intent", over(&intent, size(2))).await?;
    for edit in 0..12 {
        rogue(Side::ControlPlane, WIDGET).patch("invented", size(edit)).await?;
    }
    let quiet_since = jiff::Timestamp::now();
    rogue(Side::ControlPlane, WIDGET).patch("intent", size(3)).await?;
    mentions(format!("{:#}", matrix::check(stage).await.unwrap_err()), &["there is no copy"])?;
    stage.operator.process.signal("CONT")?;

    let breaches = Evidence::gather(stage, quiet_since).await?.breaches();
    for (promise, why) in [
        (Promise::ObservedIsUntouched, "it was observed"),
        (Promise::ObservedIsUntouched, "unconditional"),
        (Promise::DeletesAreRequested, "no full object was being deleted"),
        (Promise::ManagerIsKept, "managed-by went from"),
        (Promise::ManagerIsKept, "nobody gave"),
        (Promise::NoOtherState, "configmaps"),
        (Promise::QuietWhenIdle, "nothing had changed"),
        (Promise::QuietWhenIdle, "circles"),
        (Promise::SecretsStaySecret, "secret value"),
        (Promise::IntentIsSaved, "lost"),
    ] {
        let noticed = breaches.iter().any(|breach| breach.0 == promise && breach.1.contains(why));
        ensure!(noticed, "{promise:?} ({why}) is not among {breaches:#?}");
    }
    Ok(())
}

#[test]
fn a_pair_out_of_step_fails_the_matrix() {
    let finalizer = json!({"metadata": {"finalizers": [FINALIZER]}});
    let source = merged(merged(size(1), state("full")), finalizer.clone());
    let copy = labelled("full", size(1));
    let original = merged(size(1), json!({"metadata": {"uid": "1"}}));
    let mirror = labelled("observed", annotated(MIRRORED_UID, "1", merged(size(1), state("observed"))));
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    let cases = [
        (&source, json!({}), Some(&copy), "full"),
        (&source, size(2), Some(&copy), "the content differs"),
        (&source, json!({"status": {"phase": "old"}}), Some(&copy), "the status differs"),
        (&source, json!({"metadata": {"finalizers": null}}), Some(&copy), "the finalizer is wrong for full"),
        (&source, deleted, Some(&copy), "a finalizer is stuck"),
        (&source, json!({}), None, "there is no copy"),
        (&mirror, json!({}), Some(&original), "observed"),
        (&mirror, finalizer, Some(&original), "the finalizer is wrong for observed"),
        (&mirror, annotations(json!({MIRRORED_UID: "2"})), Some(&original), "it mirrors another"),
        (&mirror, json!({}), Some(&copy), "it is still a mirror"),
        (&mirror, json!({}), None, "the state is not orphaned"),
    ];
    for (control_plane, change, workspace, expected) in cases {
        let verdict = matrix::check_pair(WIDGET, Some(&merged(control_plane.clone(), change)), workspace);
        assert_eq!(verdict.map_or_else(|error| error.to_string(), String::from), expected);
    }
    assert!(matrix::check_pair(WIDGET, None, Some(&original)).is_err());
}
