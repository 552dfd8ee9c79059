//! `protectCopies`, with the admission policy that enforces it.

use crate::harness::prelude::*;

#[tokio::test]
async fn only_the_syncer_and_kubernetes_can_delete_a_protected_copy() -> Result<()> {
    let t = Scenario::hub("protect").await?;
    // The policy matches only protected copies, so it disturbs no other test.
    t.workspace.kubectl(&["apply", "-k", "config/protect"]).await?;
    let (cp, ws) = t.sides(CONFIG_MAP);
    t.install_release(
        "shop",
        &[CONFIG_MAP.with(json!({"metadata": {"name": "adopted"}, "data": {"a": "b"}}))],
    )
    .await?;
    let tenant = t.workspace.as_service_account(&t.name, "tenant").await?;
    t.workspace
        .grant(
            &tenant.user,
            &t.name,
            json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]),
        )
        .await?;
    t.sides(SECRET).0.create("tenant", json!({"stringData": {"token": tenant.token()}})).await?;
    let kind = CONFIG_MAP.with(json!({"protectCopies": true, "holdDeletions": "always"}));
    let _operator = t.run(json!({"kinds": [kind], "credentials": {"namespaceSecret": "tenant"}})).await?;
    let protected = labels(json!({PROTECTED: "true"}));

    t.syncer_here("adopt --helm-release shop --yes").await?.success()?;
    let adopted = ws.wait_for("adopted", protected.clone()).await?;
    let refusal = eventually("the admission policy is in force", async || {
        let delete = ["delete", "configmap/adopted", "-n", "protect", "--dry-run=server"];
        t.workspace.run(Tool::Kubectl, &delete, "").await?.failure()
    });
    mentions(refusal.await?, &["protected copy", "kubectl label --overwrite -n protect configmaps/adopted"])?;
    // A child that inherits the marks is no copy, even with its parent's name and no owner.
    let (labels_of_parent, annotations) =
        (&adopted["metadata"]["labels"], &adopted["metadata"]["annotations"]);
    let children = t.sides(WIDGET).1;
    children
        .create("adopted", json!({"metadata": {"labels": labels_of_parent, "annotations": annotations}}))
        .await?;
    children.delete("adopted").await?;
    t.workspace.run(Tool::Helm, &["uninstall", "shop", "-n", "protect"], "").await?.failure()?;
    ws.assert_untouched(&adopted).await?;

    // The label stays on for as long as the deletion is held.
    cp.delete("adopted").await?;
    let token = t.wait_held(1).await?;
    t.settle().await?;
    ws.assert_untouched(&adopted).await?;
    t.policies().annotate(&t.name, APPROVE_DELETIONS, token).await?;
    cp.wait_gone("adopted").await?;
    ws.assert_absent("adopted").await?;

    t.push(CONFIG_MAP, "detached", annotated(RECONCILE_POLICY, "detach-on-delete", json!({}))).await?;
    ws.assert("detached", protected.clone()).await?;
    cp.delete("detached").await?;
    ws.wait_for("detached", labelled("observed", labels(json!({})))).await?;
    ws.assert("detached", labels(json!({PROTECTED: null}))).await?;

    t.push(CONFIG_MAP, "last", json!({})).await?;
    ws.assert("last", protected).await?;
    t.policies().patch(&t.name, json!({"spec": {"suspend": true}})).await?;
    t.wait_condition("Ready", json!({"reason": "Suspended"})).await?;
    t.workspace.objects(NAMESPACE, "").delete(&t.name).await?;
    ws.wait_gone("last").await
}

#[tokio::test]
async fn events_tell_of_a_repaired_and_of_a_recreated_copy() -> Result<()> {
    let t = Scenario::new("repair-events").await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    t.settle().await?;
    assert_eq!(cp.events("a", "DriftRepaired").await?.len(), 0, "an edit at the source is no drift");

    operator.kill();
    ws.by("kubectl-edit").patch("a", size(9)).await?;
    operator.restart()?;
    let event = cp.wait_event("a", "DriftRepaired").await?;
    mentions(&event, &["Normal", "kubectl-edit", ".spec.size"])?;
    ws.delete("a").await?;
    mentions(cp.wait_event("a", "Recreated").await?, &["Warning", "new UID"])
}
