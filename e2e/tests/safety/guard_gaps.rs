//! The deletion guard does not go by a count that a gap in its view has made too low.

use crate::harness::prelude::*;

#[tokio::test]
async fn deletions_that_straddle_an_outage_longer_than_the_window_are_all_held() -> Result<()> {
    const WINDOW: &str = "10s";
    let t = Scenario::new("guard-outage").await?;
    let link = t.relay_remote().await?;
    let guard = json!({"max": 5, "window": WINDOW});
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "deletionGuard": guard})).await?;
    let (cp, ws) = t.sides(WIDGET);
    let names = t.push_many(WIDGET, 40).await?;
    let (_, audit) = t.audits().await?;

    for name in &names[..4] {
        cp.delete(name).await?;
    }
    // Events come in order, so once this edit is down, the four windows have begun.
    cp.patch(&names[4], size(2)).await?;
    ws.wait_for(&names[4], size(2)).await?;
    link.set(Link::Cut);
    cp.delete_all().await?;
    t.outlast(WINDOW).await?;
    link.set(Link::Open);

    t.wait_condition("Degraded", json!({"reason": "DeletionsHeld"})).await?;
    t.wait_ready().await?;
    t.settle().await?;
    audit.of(WIDGET).verb("delete").assert_no_writes().await?;
    t.wait_held(names.len()).await.map(drop)
}

#[tokio::test]
async fn a_kind_that_stays_faulted_does_not_stop_the_others_deletions_for_ever() -> Result<()> {
    let t = Scenario::new("guard-faulted-kind").await?;
    let control_plane = t.gate_remote().await?;
    let guard = json!({"max": 5, "window": "1s"});
    let _operator = t.run(json!({"kinds": [WIDGET.entry(), GADGET.entry()], "deletionGuard": guard})).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "db", size(1)).await?;

    let _forbidden = control_plane.refuse(403, |call| call.is_for(GADGET));
    control_plane.end_watches();
    t.wait_not_ready("Forbidden").await?;
    cp.delete("db").await?;
    cp.wait_gone("db").await?;
    ws.assert_absent("db").await
}
