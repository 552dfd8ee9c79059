//! A source whose content is not going down says so on its own object.

use crate::harness::prelude::*;

#[tokio::test]
async fn an_outage_shows_on_the_touched_sources_alone_across_a_restart() -> Result<()> {
    let t = Scenario::hub("silence-outage").await?;
    let (cp, ws) = t.sides(WIDGET);
    let relay = t.relay_remote().await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    for name in ["untouched", "edited", "deleted", "edited-after-restart"] {
        t.push(WIDGET, name, size(1)).await?;
    }
    t.settle().await?;
    let untouched = cp.get("untouched").await?;

    relay.set(Link::Cut);
    cp.patch("edited", size(2)).await?;
    mentions(cp.wait_problem("edited", "ClusterUnreachable").await?, &["workspace", &t.name])?;
    cp.create("created", size(2)).await?;
    cp.delete("deleted").await?;
    cp.wait_problem("created", "ClusterUnreachable").await?;
    cp.wait_problem("deleted", "ClusterUnreachable").await?;

    operator.kill();
    cp.create("created-while-down", size(2)).await?;
    operator.restart()?;
    cp.wait_problem("created-while-down", "ClusterUnreachable").await?;
    cp.patch("edited-after-restart", size(2)).await?;
    cp.wait_problem("edited-after-restart", "ClusterUnreachable").await?;
    cp.assert_untouched(&untouched).await?;

    relay.set(Link::Open);
    for name in ["edited", "created", "created-while-down", "edited-after-restart"] {
        ws.wait_for(name, size(2)).await?;
        cp.wait_no_problem(name).await?;
    }
    cp.wait_gone("deleted").await?;
    assert!(cp.events("created", "Recreated").await?.is_empty());
    cp.assert_untouched(&untouched).await
}

#[tokio::test]
async fn a_policy_deleted_during_an_outage_takes_its_problems_off() -> Result<()> {
    let t = Scenario::hub("silence-released").await?;
    let (cp, _) = t.sides(WIDGET);
    let relay = t.relay_remote().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    relay.set(Link::Cut);
    cp.create("new", size(1)).await?;
    cp.wait_problem("new", "ClusterUnreachable").await?;

    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await?;
    cp.assert("new", json!({"metadata": {"labels": null, "annotations": null}})).await.map(drop)
}

#[tokio::test]
async fn a_terminating_copy_and_a_needless_full_label_are_named() -> Result<()> {
    let t = Scenario::new("silence-terminating").await?;
    let (cp, ws) = t.sides(WIDGET);
    let _operator = t.sync(&[WIDGET, CONFIG_MAP]).await?;
    for name in ["edited", "deleted"] {
        t.push(WIDGET, name, size(1)).await?;
        ws.patch(name, json!({"metadata": {"finalizers": ["example.com/database"]}})).await?;
    }
    cp.delete("deleted").await?;
    ws.delete("edited").await?;
    t.settle().await?;
    cp.patch("edited", size(2)).await?;

    let (maps, _) = t.sides(CONFIG_MAP);
    maps.apply("kube-root-ca.crt", labelled("full", json!({}))).await?;
    mentions(maps.wait_problem("kube-root-ca.crt", "NeverSynced").await?, &["remove the label"])?;
    maps.label("kube-root-ca.crt", MANAGEMENT_POLICY, Value::Null).await?;
    maps.wait_for("kube-root-ca.crt", json!({"metadata": {"labels": null}})).await?;

    for name in ["edited", "deleted"] {
        mentions(cp.wait_problem(name, "CopyTerminating").await?, &["example.com/database"])?;
        ws.patch(name, json!({"metadata": {"finalizers": null}})).await?;
    }
    cp.wait_gone("deleted").await?;
    ws.wait_for("edited", size(2)).await?;
    cp.wait_no_problem("edited").await.map(drop)
}
