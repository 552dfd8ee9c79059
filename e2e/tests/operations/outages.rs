//! Clusters that go away, and come back with more or less than they had.

use std::time::Instant;

use crate::harness::prelude::*;

#[tokio::test]
async fn a_dead_workspace_holds_up_no_other_policy_and_fails_no_probe() -> Result<()> {
    let pair = Pair::shared().await?;
    let live = Scenario::on(&pair, "beside-live", Layout::Hub).await?;
    let dead = Scenario::on(&pair, "beside-dead", Layout::Hub).await?;
    let relay = Relay::start(&dead.workspace.as_admin(&dead.user)?).await?;
    let kubeconfig = json!({"stringData": {"kubeconfig": relay.cluster.kubeconfig()}});
    live.home().objects(SECRET, &live.operator_namespace).create("dead", kubeconfig).await?;
    let policy = dead
        .policy(json!({"kinds": [WIDGET.entry()], "workspace": {"kubeconfigSecretRef": {"name": "dead"}}}));
    dead.policies().apply(&dead.name, merged(policy, labels(json!({TEST_LABEL: live.name})))).await?;
    let operator = live.sync(&[WIDGET]).await?;
    dead.push(WIDGET, "a", size(1)).await?;

    relay.set(Link::Silent);
    let silenced = Instant::now();
    let (cp, ws) = dead.sides(WIDGET);
    // More than --concurrency, so that that policy takes every place that it can.
    for number in 0..70 {
        cp.create(&format!("stuck-{number}"), size(1)).await?;
    }
    live.push(WIDGET, "while-unnoticed", size(1)).await?;
    mentions(dead.wait_not_ready("ClusterUnreachable").await?, &["workspace"])?;
    println!("noticed {:.1?} after the link went silent", silenced.elapsed());
    live.push(WIDGET, "once-noticed", size(1)).await?;
    live.wait_ready().await?;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(operator.get(probe).await?.0, 200, "{probe}");
    }

    relay.set(Link::Open);
    dead.wait_status(json!({"summary": {"full": 71, "problems": 0}})).await?;
    dead.wait_ready().await?;
    ws.wait_for("stuck-69", size(1)).await.map(drop)
}

#[tokio::test]
async fn a_control_plane_that_loses_objects_while_unreachable_deletes_nothing() -> Result<()> {
    let t = Scenario::new("unreachable").await?;
    let (cp, ws) = t.sides(WIDGET);
    let relay = Relay::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&relay.cluster).await?;
    let mut operator = t.run(json!({"kinds": [WIDGET.entry()], "orphans": {"deleteAfter": "1s"}})).await?;
    let copy = t.push(WIDGET, "lost", size(1)).await?;
    let (_, audit) = t.audits().await?;

    relay.set(Link::Cut);
    mentions(t.wait_not_ready("ClusterUnreachable").await?, &["control plane"])?;
    // As a restore from an older backup does: the object is gone, and no deletion was ever seen.
    cp.patch("lost", json!({"metadata": {"finalizers": null}})).await?;
    cp.delete("lost").await?;
    t.settle().await?;
    operator.restart()?;
    t.settle().await?;
    assert_eq!(operator.get("/healthz").await?.0, 200);

    relay.set(Link::Open);
    t.wait_status(json!({"orphans": [{"name": "lost", "reason": "MissingInControlPlane"}]})).await?;
    t.wait_ready().await?;
    t.outlast("1s").await?;
    t.settle().await?;
    ws.assert_untouched(&copy).await?;
    audit.of(WIDGET).assert_no_writes().await
}

#[tokio::test]
async fn a_control_plane_that_comes_back_empty_deletes_nothing() -> Result<()> {
    let t = Scenario::on(&Pair::start().await?, "rebuilt", Layout::Agent).await?;
    let (cp, ws) = t.sides(WIDGET);
    let spec = json!({"kinds": [WIDGET.entry()], "orphans": {"deleteAfter": "1s"}});
    let _operator = t.run(spec.clone()).await?;
    let copy = t.push(WIDGET, "full", size(1)).await?;
    t.mirror(WIDGET, "observed", size(1)).await?;
    let (old_id, audit) = (t.control_plane.id().await?, t.workspace.audit().await?.by(&t.user));

    t.control_plane.rebuild().await?;
    cp.wait_for("observed", state("observed")).await?;
    t.wait_status(json!({
        "clusters": {"controlPlane": t.control_plane.id().await?},
        "problems": [{"name": "full", "reason": "ClaimedElsewhere"}],
    }))
    .await?;
    t.outlast("1s").await?;
    t.settle().await?;
    ws.assert_untouched(&copy).await?;
    audit.of(WIDGET).assert_no_writes().await?;

    cp.create("full", size(2)).await?;
    t.apply_policy(merged(spec, json!({"takeOverFrom": [old_id]}))).await?;
    ws.wait_for("full", merged(size(2), json!({"metadata": {"uid": copy["metadata"]["uid"]}})))
        .await
        .map(drop)
}
