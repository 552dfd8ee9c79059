//! Orphans are reported everywhere that an admin looks, and stay until somebody decides.

use crate::harness::prelude::*;

#[tokio::test]
async fn an_orphan_shows_in_marks_status_events_and_kubectl() -> Result<()> {
    let t = Scenario::new("orphan-report").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.wait_condition("Orphaned", json!({"status": "False", "reason": "NoOrphans"})).await?;
    t.wait_condition("Degraded", json!({"status": "False", "reason": "NoProblems"})).await?;
    t.push(WIDGET, "pushed", size(1)).await?;
    t.mirror(WIDGET, "lost", size(1)).await?;

    ws.delete("lost").await?;
    let orphan = cp.wait_for("lost", state("orphaned")).await?;
    let since = &orphan["metadata"]["annotations"][ORPHANED_AT];
    since.as_str().context("no orphaned-at")?.parse::<jiff::Timestamp>()?;
    t.wait_status(json!({
        "clusters": {"controlPlane": t.control_plane.id().await?, "workspace": t.workspace.id().await?},
        "kinds": [WIDGET.with(json!({"ready": true, "full": 1, "observed": 0, "orphaned": 1, "problems": 0}))],
        "orphans": [WIDGET.with(json!({"namespace": t.name, "name": "lost", "reason": "MissingInWorkspace", "since": since}))],
    }))
    .await?;
    let condition = t.wait_condition("Orphaned", json!({"status": "True", "reason": "OrphansFound"})).await?;
    mentions(&condition["message"], &["1", "lost"])?;
    let table = t.home().kubectl(&["get", "syncpolicies", &t.name]).await?;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        rows[0],
        ["NAME", "READY", "STATUS", "KINDS", "FULL", "OBSERVED", "ORPHANED", "PROBLEMS", "HELD", "AGE"]
    );
    assert_eq!(rows[1][..8], [&t.name, "True", "Synced", "1", "1", "0", "1", "0"]);

    ws.create("lost", size(2)).await?;
    check(&cp.wait_for("lost", state("observed")).await?, &annotations(json!({ORPHANED_AT: null})))?;
    t.wait_condition("Orphaned", json!({"status": "False"})).await?;
    t.settle().await?;
    for (reason, severity) in [("Orphaned", "Warning"), ("OrphanResolved", "Normal")] {
        let once = json!([{"type": severity}]);
        check(&cp.events("lost", reason).await?.into(), &once)?;
        let on_policy = t.policies().events(&t.name, reason).await?;
        check(&on_policy.clone().into(), &once)?;
        mentions(&on_policy[0]["message"], &["lost"])?;
    }
    Ok(())
}

#[tokio::test]
async fn a_person_resolves_an_orphan_by_relabelling_deleting_or_restoring() -> Result<()> {
    let t = Scenario::new("orphan-resolve").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    for name in ["relabelled", "deleted"] {
        t.mirror(WIDGET, name, size(1)).await?;
        ws.delete(name).await?;
    }
    let restored = ws.create("restored", labelled("full", size(1))).await?;
    t.wait_status(json!({"summary": {"orphaned": 3}})).await?;

    cp.label("relabelled", MANAGEMENT_POLICY, "full").await?;
    cp.delete("deleted").await?;
    cp.create("restored", size(2)).await?;
    t.wait_status(json!({"summary": {"full": 2, "orphaned": 0}, "orphans": []})).await?;
    ws.wait_for("relabelled", labelled("full", size(1))).await?;
    cp.assert("relabelled", annotations(json!({MIRRORED_UID: null, ORPHANED_AT: null}))).await?;
    ws.wait_for("restored", merged(size(2), json!({"metadata": {"uid": restored["metadata"]["uid"]}})))
        .await?;
    ws.assert_absent("deleted").await
}

#[tokio::test]
async fn delete_after_removes_only_mirrors_that_nobody_else_wrote() -> Result<()> {
    let t = Scenario::new("orphan-expiry").await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("displaced", size(7)).await?;
    ws.create("displaced", size(1)).await?;
    cp.create("hand-made", labelled("observed", size(1))).await?;
    let in_workspace = ws.create("no-intent", labelled("full", size(1))).await?;
    let kinds = [WIDGET.with(json!({"orphans": {"deleteAfter": "1s"}})), GADGET.entry()];
    let _operator = t.run(json!({"kinds": kinds, "orphans": {"deleteAfter": "24h"}})).await?;
    t.mirror(WIDGET, "expires", size(1)).await?;
    t.mirror(GADGET, "young", size(1)).await?;
    cp.wait_for("displaced", state("observed")).await?;

    t.sides(GADGET).1.delete("young").await?;
    ws.delete("displaced").await?;
    ws.delete("expires").await?;
    cp.wait_gone("expires").await?;
    t.outlast("1s").await?;
    t.settle().await?;
    assert_eq!(cp.names().await?, ["displaced", "hand-made"]);
    t.sides(GADGET).0.assert("young", state("orphaned")).await?;
    ws.assert_untouched(&in_workspace).await
}

#[tokio::test]
async fn the_status_lists_the_first_fifty_and_counts_them_all() -> Result<()> {
    let t = Scenario::new("orphan-list").await?;
    let (_, ws) = t.sides(WIDGET);
    for number in (0..60).rev() {
        ws.create(&format!("w{number:02}"), labelled("full", size(1))).await?;
    }
    let _operator = t.sync(&[WIDGET]).await?;
    let first: Vec<_> = (0..50).map(|number| json!({"name": format!("w{number:02}")})).collect();
    t.wait_status(json!({"summary": {"orphaned": 60}, "orphans": first})).await.map(drop)
}
