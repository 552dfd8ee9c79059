//! The `reconcile-policy` annotation, and its defaults from the namespace and the policy.

use crate::harness::prelude::*;

#[tokio::test]
async fn skip_writes_nothing_in_the_workspace_but_brings_status_up() -> Result<()> {
    let t = Scenario::new("skip").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    let (_, ws_audit) = t.audits().await?;

    cp.patch("a", annotated(RECONCILE_POLICY, "skip", size(2))).await?;
    let copy = ws.patch_status("a", json!({"phase": "Running"})).await?;
    cp.wait_for("a", json!({"status": {"phase": "Running"}})).await?;
    cp.create("missing", annotated(RECONCILE_POLICY, "skip", size(1))).await?;
    cp.wait_problem("missing", "NotFound").await?;
    cp.delete("a").await?;
    cp.wait_gone("a").await?;

    t.settle().await?;
    ws.assert_untouched(&copy).await?;
    ws_audit.of(WIDGET).assert_no_writes().await
}

#[tokio::test]
async fn detach_on_delete_leaves_the_copy_as_an_observed_object() -> Result<()> {
    let t = Scenario::new("detach").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "a", annotated(RECONCILE_POLICY, "detach-on-delete", size(1))).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;

    cp.delete("a").await?;
    let uid = &copy["metadata"]["uid"];
    cp.wait_for("a", json!({"metadata": {"deletionTimestamp": null, "annotations": {MIRRORED_UID: uid}}}))
        .await?;
    ws.assert("a", labelled("observed", json!({"metadata": {"uid": uid}, "spec": {"size": 2}}))).await?;
    cp.wait_event("a", "Detached").await.map(drop)
}

#[tokio::test]
async fn the_object_beats_its_namespace_which_beats_the_policy() -> Result<()> {
    let t = Scenario::new("precedence").await?;
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "defaultReconcilePolicy": "skip"})).await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("default", size(1)).await?;
    cp.create("unknown", annotated(RECONCILE_POLICY, "Manage", size(1))).await?;
    cp.create("skipped", annotated(RECONCILE_POLICY, "skip", size(1))).await?;
    t.push(WIDGET, "managed", annotated(RECONCILE_POLICY, "manage", size(1))).await?;
    cp.wait_problem("default", "NotFound").await?;
    cp.wait_problem("unknown", "NotFound").await?;
    eventually("the unknown value is reported", async || {
        let events = t.control_plane.objects(EVENT, &t.name).list().await?;
        let warning = json!({"type": "Warning", "involvedObject": {"name": "unknown"}});
        let mut warnings = events.iter().filter(|event| check(event, &warning).is_ok());
        warnings.find_map(|event| mentions(&event["message"], &["Manage"]).ok()).context("no such event")
    })
    .await?;

    t.control_plane.objects(NAMESPACE, "").annotate(&t.name, RECONCILE_POLICY, "detach-on-delete").await?;
    tokio::try_join!(ws.wait_for("default", size(1)), ws.wait_for("unknown", size(1)))?;
    tokio::try_join!(cp.delete("default"), cp.delete("managed"))?;
    ws.wait_for("default", labelled("observed", size(1))).await?;
    ws.wait_gone("managed").await?;
    ws.assert_absent("skipped").await
}
