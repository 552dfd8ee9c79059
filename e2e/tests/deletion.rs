//! A workspace object is deleted only because its full control-plane object is.

use crate::harness::prelude::*;

#[tokio::test]
async fn the_source_waits_for_the_workspaces_finalizers_and_shows_their_progress() -> Result<()> {
    let t = Scenario::new("slow-deletion").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    ws.by("provider").patch("a", json!({"metadata": {"finalizers": ["example.com/snapshot"]}})).await?;

    cp.delete("a").await?;
    ws.wait_until("a", |copy| copy["metadata"].get("deletionTimestamp").map(drop).context("not deleted"))
        .await?;
    ws.patch_status("a", json!({"phase": "Snapshotting"})).await?;
    cp.wait_for("a", json!({"status": {"phase": "Snapshotting"}, "metadata": {"finalizers": [FINALIZER]}}))
        .await?;

    ws.patch("a", json!({"metadata": {"finalizers": null}})).await?;
    cp.wait_gone("a").await?;
    t.settle().await?;
    tokio::try_join!(cp.assert_absent("a"), ws.assert_absent("a")).map(drop)
}

#[tokio::test]
async fn other_finalizers_and_orphaning_do_not_keep_the_copy() -> Result<()> {
    let t = Scenario::new("other-finalizers").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "kept", json!({"metadata": {"finalizers": ["example.com/keep"]}})).await?;
    t.push(WIDGET, "orphaning", size(1)).await?;

    cp.delete("kept").await?;
    t.control_plane
        .kubectl(&["delete", "widget", "orphaning", "-n", &t.name, "--cascade=orphan", "--wait=false"])
        .await?;
    cp.wait_for("kept", json!({"metadata": {"finalizers": ["example.com/keep"]}})).await?;
    cp.wait_gone("orphaning").await?;
    t.settle().await?;
    assert_eq!(ws.names().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_source_deleted_while_the_operator_is_down_is_cleaned_up() -> Result<()> {
    let t = Scenario::new("deleted-while-down").await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "deleted", size(1)).await?;
    let survivor = t.push(WIDGET, "vanished", size(1)).await?;

    operator.kill();
    cp.delete("deleted").await?;
    cp.patch("vanished", json!({"metadata": {"finalizers": null}})).await?;
    cp.delete("vanished").await?;
    operator.restart()?;

    cp.wait_gone("deleted").await?;
    ws.assert_absent("deleted").await?;
    // Absence alone deletes nothing.
    t.wait_status(json!({"orphans": [{"name": "vanished", "reason": "MissingInControlPlane"}]})).await?;
    ws.assert_untouched(&survivor).await
}

#[tokio::test]
async fn deleting_the_control_planes_crd_keeps_the_copies() -> Result<()> {
    const KIND: Kind = Kind::namespaced("above.example.com/v1", "Doomed", "doomeds");
    let t = Scenario::new("crd-gone-above").await?;
    t.install_crd(KIND).await?;
    let _operator = t.sync(&[KIND]).await?;
    let copy = t.push(KIND, "a", size(1)).await?;

    let crds = t.control_plane.objects(CRD, "");
    crds.delete(&KIND.crd_name()).await?;
    crds.wait_gone(&KIND.crd_name()).await?;
    t.wait_not_ready("KindNotServed").await?;
    t.sides(KIND).1.assert_untouched(&copy).await
}

#[tokio::test]
async fn neither_the_guard_nor_a_lost_credential_holds_up_a_crds_deletion() -> Result<()> {
    const KIND: Kind = Kind::namespaced("guarded.example.com/v1", "Doomed", "doomeds");
    let t = Scenario::new("crd-gone-guarded").await?;
    t.install_crd(KIND).await?;
    let _operator =
        t.run(json!({"kinds": [KIND.entry()], "deletionGuard": {"max": 1, "window": "1h"}})).await?;
    let (cp, ws) = t.sides(KIND);
    for name in ["a", "b", "c"] {
        t.push(KIND, name, size(1)).await?;
    }
    cp.annotate("c", CREDENTIAL_FROM, "lost").await?;

    let crds = t.control_plane.objects(CRD, "");
    crds.delete(&KIND.crd_name()).await?;
    crds.wait_gone(&KIND.crd_name()).await?;
    assert_eq!(ws.names().await?, ["a", "b", "c"]);
    t.wait_not_ready("KindNotServed").await?;
    t.wait_status(json!({"heldDeletions": null})).await.map(drop)
}

#[tokio::test]
async fn a_source_can_be_deleted_after_the_workspace_lost_its_crd() -> Result<()> {
    const KIND: Kind = Kind::namespaced("below.example.com/v1", "Doomed", "doomeds");
    let t = Scenario::new("crd-gone-below").await?;
    t.install_crd(KIND).await?;
    let mut operator = t.sync(&[KIND]).await?;
    let (cp, _) = t.sides(KIND);
    t.push(KIND, "a", size(1)).await?;
    t.push(KIND, "b", size(1)).await?;

    let crds = t.workspace.objects(CRD, "");
    crds.delete(&KIND.crd_name()).await?;
    crds.wait_gone(&KIND.crd_name()).await?;
    t.wait_not_ready("KindNotServed").await?;
    cp.delete("a").await?;
    cp.wait_gone("a").await?;

    operator.restart()?;
    cp.delete("b").await?;
    cp.wait_gone("b").await
}

#[tokio::test]
async fn a_deleted_workspace_namespace_is_restored() -> Result<()> {
    let t = Scenario::new("namespace-deleted").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    // Keeps the namespace terminating until the problem has been seen.
    let (_, gadgets) = t.sides(GADGET);
    gadgets.create("brake", json!({"metadata": {"finalizers": ["example.com/brake"]}})).await?;

    t.workspace.objects(NAMESPACE, "").delete(&t.name).await?;
    cp.wait_problem("a", "NamespaceTerminating").await?;
    gadgets.patch("brake", json!({"metadata": {"finalizers": null}})).await?;
    cp.wait_no_problem("a").await?;
    ws.wait_for("a", labelled("full", size(1))).await.map(drop)
}
