//! A server whose history has changed is listed again, and a control plane that has gone back pauses its policy.
//! Such a server accepts a watch from any version and stays silent.

use crate::harness::Cluster;
use crate::harness::prelude::*;

fn data(value: &str) -> Value {
    json!({"data": {"value": value}})
}

/// Writes something that no policy syncs, and returns the cluster's resourceVersion.
async fn tick(cluster: &Cluster) -> Result<u64> {
    let clock = cluster.objects(GADGET, "default").apply("clock", size(fastrand::u32(..))).await?;
    Ok(clock["metadata"]["resourceVersion"].as_str().context("there is no resourceVersion")?.parse()?)
}

async fn advance_past(cluster: &Cluster, version: u64) -> Result<()> {
    while tick(cluster).await? <= version {}
    Ok(())
}

/// Takes the control plane well past its backup, and each of the operator's watches on it too.
async fn live_on(t: &Scenario, value: &str) -> Result<()> {
    advance_past(&t.control_plane, tick(&t.control_plane).await? + 150).await?;
    t.policies().annotate(&t.name, "touched", value).await?;
    t.home().objects(SECRET, &t.operator_namespace).annotate("remote", "touched", value).await?;
    t.control_plane.objects(NAMESPACE, "").annotate(&t.name, "touched", value).await?;
    let (cp, ws) = t.sides(CONFIG_MAP);
    cp.patch("db", data(value)).await?;
    ws.wait_for("db", data(value)).await.map(drop)
}

/// Waits for the pause, expects the workspace to be as it was, and resumes.
async fn resume(t: &Scenario, kept: &str) -> Result<()> {
    t.wait_not_ready("Restored").await?;
    t.sides(CONFIG_MAP).1.assert("db", data(kept)).await?;
    let token = t.wait_status(json!({})).await?["restored"]["token"].take();
    t.policies().annotate(&t.name, RESUME, token).await.map(drop)
}

#[tokio::test]
async fn every_watch_follows_a_proxy_to_a_restored_server() -> Result<()> {
    let mut t = Scenario::on(&Pair::with_own_control_plane().await?, "failover", Layout::Hub).await?;
    let spec = json!({"kinds": [CONFIG_MAP.entry()], "namespaces": {"include": ["failover", "failover-*"]}});
    let (_operator, home) = t.run_behind_gate(spec.clone()).await?;
    for name in ["db", "doomed"] {
        t.push(CONFIG_MAP, name, data("backed up")).await?;
    }
    let original = t.control_plane.clone();
    let restored = original.restore_elsewhere(&original.snapshot().await?).await?;
    live_on(&t, "lost").await?;
    assert!(tick(&restored).await? + 50 < tick(&original).await?);

    home.move_to(&restored.as_admin(&t.user)?)?;
    t.control_plane = restored.clone();
    let (cp, ws) = t.sides(CONFIG_MAP);
    resume(&t, "lost").await?;
    ws.wait_for("db", data("backed up")).await?;
    cp.patch("db", data("edited")).await?;
    cp.delete("doomed").await?;
    ws.wait_for("db", data("edited")).await?;
    cp.wait_gone("doomed").await?;
    ws.assert_absent("doomed").await?;

    // Namespaces, policies and Secrets have watches of their own.
    restored.create_namespace("failover-new").await?;
    t.sides_in(CONFIG_MAP, "failover-new").0.create("fresh", data("new")).await?;
    t.sides_in(CONFIG_MAP, "failover-new").1.wait_for("fresh", data("new")).await?;
    t.apply_policy(merged(spec, json!({"orphans": {"deleteAfter": "24h"}}))).await?;
    t.wait_ready().await?;
    let rotated = t.workspace.audit().await?.by("failover-rotated").verb("watch");
    t.connect_through(&t.workspace.as_admin("failover-rotated")?).await?;
    eventually("the new credential watches", async || rotated.requests().await?.pop().context("not yet"))
        .await?;

    // The first server has another history too. This time its version is ahead of the operator's.
    advance_past(&restored, tick(&original).await?).await?;
    live_on(&t, "lost again").await?;
    advance_past(&original, tick(&restored).await? + 50).await?;
    home.move_to(&original.as_admin(&t.user)?)?;
    t.control_plane = original;
    resume(&t, "lost again").await?;
    ws.wait_for("db", data("lost")).await.map(drop)
}

#[tokio::test]
async fn a_restored_hub_pauses_and_then_follows_its_policy() -> Result<()> {
    let t = Scenario::on(&Pair::with_own_control_plane().await?, "home-restored", Layout::Hub).await?;
    let mut operator = t.sync(&[CONFIG_MAP]).await?;
    let (cp, ws) = t.sides(CONFIG_MAP);
    let copy = t.push(CONFIG_MAP, "db", data("backed up")).await?;
    t.push(CONFIG_MAP, "deleted", data("backed up")).await?;
    // The backup catches one source in the middle of its deletion, and another later takes its name.
    t.push(CONFIG_MAP, "successor", data("old")).await?;
    ws.patch("successor", json!({"metadata": {"finalizers": ["example.com/teardown"]}})).await?;
    cp.delete("successor").await?;
    ws.wait_until("successor", |copy| mentions(&copy["metadata"], &["deletionTimestamp"])).await?;
    let backup = t.control_plane.snapshot().await?;
    ws.patch("successor", json!({"metadata": {"finalizers": null}})).await?;
    cp.delete("deleted").await?;
    tokio::try_join!(cp.wait_gone("successor"), cp.wait_gone("deleted"))?;
    let successor = t.push(CONFIG_MAP, "successor", data("new")).await?;
    live_on(&t, "lost").await?;

    // A hub is restored along with its control plane, so its operator remembers nothing.
    operator.kill();
    t.control_plane.restore(&backup).await?;
    operator.restart()?;
    t.wait_not_ready("Restored").await?;
    t.settle().await?;
    ws.assert_absent("deleted").await?;
    resume(&t, "lost").await?;
    ws.wait_for("db", data("backed up")).await?;
    cp.wait_event("deleted", "Recreated").await?;
    cp.wait_gone("successor").await?;
    ws.assert_untouched(&successor).await?;
    t.apply_policy(json!({"kinds": [CONFIG_MAP.entry()], "defaultReconcilePolicy": "detach-on-delete"}))
        .await?;
    cp.delete("db").await?;
    super::unless_deleted(&ws, ws.wait_for("db", labelled("observed", same_uid(&copy)))).await?;
    t.wait_ready().await.map(drop)
}
