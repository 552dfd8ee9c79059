//! Deleting the control plane's CRD deletes no copy, however that deletion goes.

use crate::harness::prelude::*;

#[tokio::test]
async fn a_crd_can_be_deleted_while_the_workspace_is_away() -> Result<()> {
    const KIND: Kind = Kind::namespaced("away.example.com/v1", "Doomed", "doomeds");
    let t = Scenario::hub("crd-workspace-away").await?;
    t.install_crd(KIND).await?;
    let link = t.relay_remote().await?;
    let _operator = t.sync(&[KIND]).await?;
    let copy = t.push(KIND, "db", size(1)).await?;

    link.set(Link::Cut);
    t.wait_not_ready("ClusterUnreachable").await?;
    let crds = t.control_plane.objects(CRD, "");
    crds.delete(&KIND.crd_name()).await?;
    crds.wait_gone(&KIND.crd_name()).await?;

    t.control_plane.install_crds(&[KIND.crd()]).await?;
    link.set(Link::Open);
    t.wait_status(json!({"orphans": [{"name": "db", "reason": "MissingInControlPlane"}]})).await?;
    t.sides(KIND).1.assert_untouched(&copy).await
}

#[tokio::test]
async fn deletions_that_return_with_the_next_crd_keep_their_copies() -> Result<()> {
    const KIND: Kind = Kind::namespaced("forced.example.com/v1", "Doomed", "doomeds");
    let t = Scenario::hub("crd-forced").await?;
    t.install_crd(KIND).await?;
    let mut operator = t.sync(&[KIND]).await?;
    let (cp, ws) = t.sides(KIND);
    let copy = t.push(KIND, "db", size(1)).await?;

    operator.kill();
    let crds = t.control_plane.objects(CRD, "");
    crds.delete(&KIND.crd_name()).await?;
    cp.wait_until("db", |source| mentions(&source["metadata"], &["deletionTimestamp"])).await?;
    // The usual remedy for a CRD that hangs. It leaves the objects in etcd.
    crds.patch(&KIND.crd_name(), json!({"metadata": {"finalizers": null}})).await?;
    crds.wait_gone(&KIND.crd_name()).await?;
    t.control_plane.install_crds(&[KIND.crd()]).await?;
    cp.wait_for("db", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;

    operator.restart()?;
    cp.wait_gone("db").await?;
    ws.assert_untouched(&copy).await?;

    t.wait_status(json!({"orphans": [{"name": "db", "reason": "MissingInControlPlane"}]})).await?;
    t.push(KIND, "later", size(1)).await?;
    // Times have whole seconds, and a deletion in the second of the CRD's creation is in doubt.
    t.control_plane.wait_next_second().await?;
    cp.delete("later").await?;
    cp.wait_gone("later").await?;
    ws.assert_absent("later").await
}
