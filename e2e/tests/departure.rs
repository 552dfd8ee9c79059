//! A deleted workspace object's last state counts once, and does not fight what follows from its absence.

use futures::future::try_join_all;

use crate::harness::prelude::*;

#[tokio::test]
async fn a_mirror_labelled_full_is_provisioned_in_one_go_when_its_source_is_deleted() -> Result<()> {
    let t = Scenario::new("departure").await?;
    let (cp, ws) = t.sides(WIDGET);
    let _operator = t.sync(&[WIDGET]).await?;
    t.mirror(WIDGET, "a", size(1)).await?;
    cp.label("a", MANAGEMENT_POLICY, "full").await?;
    t.settle().await?;
    let (audit, _) = t.audits().await?;

    ws.delete("a").await?;
    ws.wait_for("a", labelled("full", size(1))).await?;
    t.settle().await?;
    let writes = audit.of(WIDGET).writes().await?;
    assert_eq!(writes.len(), 1, "{writes:#?}");
    Ok(())
}

#[tokio::test]
async fn what_is_handed_back_and_deleted_while_the_control_plane_refuses_writes_is_not_resurrected()
-> Result<()> {
    let t = Scenario::new("departure-refused").await?;
    let (cp, ws) = t.sides(WIDGET);
    let gate = Gate::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    t.push(WIDGET, "a", size(1)).await?;

    let refusal = gate.refuse(403, |call| call.method != http::Method::GET);
    ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    ws.delete("a").await?;
    t.wait_status(json!({"problems": [{"name": "a", "reason": "Rejected"}]})).await?;
    let seen = refusal.count();
    eventually("the operator retries", async || check(&(refusal.count() > seen + 1).into(), &json!(true)))
        .await?;
    drop(refusal);
    cp.wait_for("a", state("orphaned")).await?;
    ws.assert_absent("a").await
}

#[tokio::test]
async fn nor_is_it_when_its_namespace_goes_too() -> Result<()> {
    let t = Scenario::new("departure-namespace").await?;
    let (cp, ws) = t.sides(WIDGET);
    let gate = Gate::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    t.push(WIDGET, "a", size(1)).await?;

    let refusal = gate.refuse(403, |call| call.method != http::Method::GET);
    ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    let namespaces = t.workspace.objects(NAMESPACE, "");
    namespaces.delete(&t.name).await?;
    namespaces.wait_gone(&t.name).await?;
    t.settle().await?;
    drop(refusal);
    cp.wait_for("a", state("orphaned")).await?;
    namespaces.assert_absent(&t.name).await
}

#[tokio::test]
async fn nor_are_many_whose_events_come_in_one_burst() -> Result<()> {
    const COUNT: usize = 300;
    let t = Scenario::new("departure-burst").await?;
    let (cp, ws) = t.sides(WIDGET);
    let names: Vec<_> = (0..COUNT).map(|number| format!("w{number}")).collect();
    for name in &names {
        cp.create(name, size(1)).await?;
    }
    let operator = t.sync(&[WIDGET]).await?;

    operator.process.signal("STOP")?;
    try_join_all(names.iter().map(|name| ws.label(name, MANAGEMENT_POLICY, "observed"))).await?;
    try_join_all(names.iter().map(|name| ws.delete(name))).await?;
    operator.process.signal("CONT")?;
    t.wait_status(json!({"summary": {"full": 0, "orphaned": COUNT}})).await?;
    assert_eq!(ws.names().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn nor_is_what_goes_while_the_policy_is_suspended() -> Result<()> {
    let t = Scenario::new("departure-suspended").await?;
    let (cp, ws) = t.sides(WIDGET);
    let _operator = t.sync(&[WIDGET]).await?;
    t.push(WIDGET, "a", size(1)).await?;
    t.policies().patch(&t.name, json!({"spec": {"suspend": true}})).await?;
    t.wait_condition("Ready", json!({"reason": "Suspended"})).await?;

    ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    ws.delete("a").await?;
    t.settle().await?;
    t.policies().patch(&t.name, json!({"spec": {"suspend": false}})).await?;
    cp.wait_for("a", state("orphaned")).await?;
    ws.assert_absent("a").await
}

#[tokio::test]
async fn nor_is_what_goes_while_only_the_write_of_its_mirror_fails() -> Result<()> {
    let t = Scenario::new("departure-displace").await?;
    let (cp, ws) = t.sides(WIDGET);
    let gate = t.gate_remote().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    t.push(WIDGET, "a", size(1)).await?;

    let held = gate.hold(|call| call.method == http::Method::PUT);
    ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    held.caught().await?;
    ws.delete("a").await?;
    let failure = gate.refuse(500, |call| call.method == http::Method::PUT);
    cp.annotate("a", "makes-the-held-write", "conflict").await?;
    drop(held);
    cp.wait_problem("a", "Rejected").await?;
    drop(failure);
    cp.wait_for("a", state("orphaned")).await?;
    ws.assert_absent("a").await
}
