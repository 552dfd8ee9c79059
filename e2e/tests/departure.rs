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
