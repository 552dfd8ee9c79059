//! A policy with no safety option, under the rights that `join` grants: only a lone delete goes unconfirmed.

use crate::harness::{Operator, prelude::*, run};

const SET: &str = "sync.entigo.com/set";

/// Joins the two clusters with `spec`, and runs an operator that has no other right.
pub async fn join(t: &Scenario, spec: Value) -> Result<Operator> {
    t.home().install_all_crds().await?;
    let mut launch = t.launch()?;
    launch.home = t.home().as_user(&t.user)?;
    let operator = launch.start()?;
    let remote = t.remote().name();
    let side = if remote == "workspace" { "workspace" } else { "controlPlane" };
    let spec = merged(spec, json!({side: {"kubeconfigSecretRef": {"name": t.name}}}));
    let policy = t.policies().manifest(&t.name, t.policy(spec));
    let line = format!("join -f - --user {} --{remote}-context {remote} --yes", t.user);
    run(t.command_with_contexts(&line)?, &policy.to_string()).await?.success()?;
    Ok(operator)
}

async fn held(t: &Scenario) -> Result<Value> {
    Ok(serde_json::from_str(&t.syncer(&format!("deletions {} -o json", t.name)).await?.success()?)?)
}

async fn everyday_accidents_destroy_nothing(t: Scenario) -> Result<()> {
    let t = t.with_safe_defaults();
    let doomed = format!("{}-doomed", t.name);
    t.create_namespace(&doomed).await?;
    let namespaces = json!({"include": [t.name, doomed]});
    let spec = json!({"kinds": [WIDGET.entry(), CONFIG_MAP.entry()], "namespaces": namespaces});
    let _operator = join(&t, spec).await?;
    let ((cp, ws), (settings, copies_of_settings)) = (t.sides(WIDGET), t.sides_in(CONFIG_MAP, &doomed));
    let names = t.push_many(WIDGET, 4).await?;
    settings.create("settings", json!({})).await?;
    let kept = copies_of_settings.wait_for("settings", json!({})).await?;
    eventually("the workspace protects a database's copy", async || {
        let refusal = ws.cluster.kubectl(&["-n", &t.name, "delete", "widget/n000", "--dry-run=server"]).await;
        mentions(refusal.err().context("it could be deleted")?, &["protect"])
    })
    .await?;

    cp.delete_all().await?;
    t.control_plane.objects(NAMESPACE, "").delete(&doomed).await?;
    t.wait_held(5).await?;
    let event = cp.wait_event("n000", "DeletionHeld").await?;
    check(&event, &json!({"type": "Warning"}))?;
    mentions(&event["message"], &["--approve", "--undo", ALLOW_DELETION])?;
    mentions(t.syncer_here("get widgets").await?.success()?, &["DeletionHeld: inBulk"])?;
    let first = json!({"policy": t.name, "apiVersion": "v1", "kind": "ConfigMap", "namespace": doomed});
    let listed = held(&t).await?;
    check(&listed[0], &merged(first, json!({"name": "settings", "reason": "onNamespaceDeletion"})))?;
    check(&listed[1], &json!({"name": "n000", "reason": "inBulk"}))?;
    listed[1]["since"].as_str().context("it has no time")?.parse::<jiff::Timestamp>()?;
    assert_eq!(ws.names().await?, names);
    copies_of_settings.assert_untouched(&kept).await?;

    // A tenant confirms one, and an administrator another and the namespace.
    cp.annotate("n000", ALLOW_DELETION, "true").await?;
    t.syncer(&format!("deletions {} --name n001 --approve --yes", t.name)).await?.success()?;
    t.syncer(&format!("deletions {} -n {doomed} --approve --yes", t.name)).await?.success()?;
    tokio::try_join!(cp.wait_gone("n000"), cp.wait_gone("n001"))?;
    t.control_plane.objects(NAMESPACE, "").wait_gone(&doomed).await?;
    copies_of_settings.assert_absent("settings").await?;

    // A hold covers only its own deletions.
    t.push(WIDGET, "lone", size(1)).await?;
    let last_of_bulk = cp.get("n003").await?["metadata"]["deletionTimestamp"].take();
    let bulk_ends =
        last_of_bulk.as_str().context("n003 is not deleted")?.parse::<jiff::Timestamp>()?.as_second() + 5;
    eventually("the bulk is over", async || {
        ensure!(jiff::Timestamp::now().as_second() > bulk_ends);
        Ok(())
    })
    .await?;
    cp.delete("lone").await?;
    cp.wait_gone("lone").await?;
    assert_eq!(ws.names().await?, names[2..]);
    t.wait_held(2).await.map(drop)
}

#[tokio::test]
async fn everyday_accidents_on_a_hub_destroy_nothing() -> Result<()> {
    everyday_accidents_destroy_nothing(Scenario::hub("accidents-hub").await?).await
}

#[tokio::test]
async fn everyday_accidents_under_an_agent_destroy_nothing() -> Result<()> {
    everyday_accidents_destroy_nothing(Scenario::new("accidents-agent").await?).await
}

#[tokio::test]
async fn a_watch_that_lags_hides_no_bulk() -> Result<()> {
    let t = Scenario::new("bulk-unseen").await?.with_safe_defaults();
    let control_plane = t.gate_remote().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    for name in ["db", "second", "third"] {
        t.push(WIDGET, name, size(1)).await?;
    }
    // The check for a CRD that is going shows that the operator has seen the first deletion.
    let seen = control_plane.count(|call| call.path.ends_with(&WIDGET.crd_name()));
    cp.delete("db").await?;
    seen.caught().await?;
    let _lag = control_plane.hold_events(WIDGET);
    tokio::try_join!(cp.delete("second"), cp.delete("third"))?;
    super::unless_deleted(&ws, cp.wait_for("db", annotations(json!({DELETION_HELD: "inBulk"}))))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_bulk_counts_across_a_set_and_a_restart_and_no_delete_runs_ahead_of_the_template() -> Result<()> {
    let t = Scenario::hub("bulk-set").await?.with_safe_defaults();
    t.home().install_all_crds().await?;
    let other = "bulk-set-other";
    t.create_namespace(other).await?;
    for namespace in [&t.name, other] {
        let spec =
            json!({"kinds": [WIDGET.entry(), CONFIG_MAP.entry()], "namespaces": {"include": [namespace]}});
        t.policies().apply(namespace, merged(t.policy(spec), labels(json!({SET: t.name})))).await?;
    }
    let mut operator = t.launch()?.start()?;
    let ((cp, ws), (others, copies_of_others)) = (t.sides(WIDGET), t.sides_in(WIDGET, other));
    t.push(WIDGET, "db", size(1)).await?;
    t.push(WIDGET, "allowed", annotated(ALLOW_DELETION, "true", size(1))).await?;
    others.create("third", size(1)).await?;
    copies_of_others.wait_for("third", json!({})).await?;

    operator.kill();
    tokio::try_join!(cp.delete("db"), cp.delete("allowed"), others.delete("third"))?;
    operator.restart()?;
    let is_held = annotations(json!({DELETION_HELD: "inBulk"}));
    super::unless_deleted(&ws, cp.wait_for("db", is_held.clone())).await?;
    others.wait_for("third", is_held).await?;
    ws.wait_gone("allowed").await?;

    // This set is in no shard, so its template never reaches the policy.
    let (sources, copies) = t.sides(CONFIG_MAP);
    t.push(CONFIG_MAP, "db", json!({})).await?;
    let template = json!({
        "kinds": [CONFIG_MAP.entry()], "defaultReconcilePolicy": "detach-on-delete",
        "namespaces": {"include": [t.name], "controlPlanePrefix": "{workspace}-"},
    });
    let sets = t.home().objects(SYNC_POLICY_SET, "");
    sets.create(&t.name, json!({"spec": {"template": template}})).await?;
    let reads = t.control_plane.audit().await?.by(&t.user).of(SYNC_POLICY_SET).verb("get");
    sources.delete("db").await?;
    let has_tried_twice = eventually("the delete has been refused", async || {
        ensure!(reads.requests().await?.len() >= 2);
        Ok(())
    });
    super::unless_deleted(&copies, has_tried_twice).await?;
    sets.delete(&t.name).await?;
    copies.wait_gone("db").await
}

#[tokio::test]
async fn a_mistyped_reconcile_policy_holds_the_delete_until_it_is_corrected() -> Result<()> {
    let t = Scenario::new("hold-typo").await?;
    let _operator = t.sync(&[CONFIG_MAP]).await?;
    let (cp, ws) = t.sides(CONFIG_MAP);
    let copy = t
        .push(CONFIG_MAP, "db", annotations(json!({RECONCILE_POLICY: "detach", ALLOW_DELETION: "true"})))
        .await?;
    cp.delete("db").await?;
    super::unless_deleted(&ws, t.wait_held(1)).await?;
    check(&held(&t).await?, &json!([{"name": "db", "reason": "InvalidReconcilePolicy"}]))?;
    cp.annotate("db", RECONCILE_POLICY, "detach-on-delete").await?;
    ws.wait_for("db", labelled("observed", same_uid(&copy))).await.map(drop)
}
