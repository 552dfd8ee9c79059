//! `--policy-selector`: policies spread over several operators.

use crate::harness::Launch;
use crate::harness::prelude::*;

#[tokio::test]
async fn a_policy_moves_between_shards_without_a_write_to_its_objects() -> Result<()> {
    let t = Scenario::new("shard-move").await?;
    let (cp, ws) = t.sides(WIDGET);
    let ready = [("policy", "shard-move")];
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let old = t.launch()?.args(&["--leader-elect"]).start()?;
    let selector = format!("{TEST_LABEL}=shard-move-new");
    let new = Launch::new(t.workspace.as_admin("syncer-shard-move-new")?)
        .args(&["--namespace", &t.operator_namespace, "--policy-selector", &selector, "--leader-elect"])
        .echo_log()
        .start()?;
    t.push(WIDGET, "full", size(1)).await?;
    t.mirror(WIDGET, "observed", size(1)).await?;
    t.wait_status(json!({"summary": {"full": 1, "observed": 1}})).await?;
    new.wait_metric("syncer_leader", &[], 1.0).await?;
    assert_eq!(t.workspace.objects(LEASE, &t.operator_namespace).list().await?.len(), 2);
    assert!(new.metrics().await?.sum("syncer_policy_ready", &ready).is_err());

    let (above, below) = (t.control_plane.audit().await?, t.workspace.audit().await?);
    t.policies().label(&t.name, TEST_LABEL, "shard-move-new").await?;
    new.wait_metric("syncer_objects", &ready, 2.0).await?;
    eventually("the old shard forgets the policy", async || {
        let metrics = old.metrics().await?;
        metrics.sum("syncer_policy_ready", &ready).err().context("it still reports it")
    })
    .await?;
    t.settle().await?;
    for audit in [&above, &below] {
        audit.in_namespace(&t.name).of(WIDGET).assert_no_writes().await?;
    }
    cp.assert("full", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;

    cp.patch("full", size(2)).await?;
    ws.wait_for("full", size(2)).await?;
    below.by(&t.user).of(WIDGET).assert_no_writes().await
}
