//! A deleted workspace object's last state counts once, and does not fight what follows from its absence.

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
