//! Adopting a workspace object, and handing it back.

use crate::harness::prelude::*;

#[tokio::test]
async fn adoption_keeps_the_object_and_takes_over_its_fields() -> Result<()> {
    let t = Scenario::new("adopt").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let content = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"size": 1, "created": true}});
    t.mirror(WIDGET, "a", content).await?;
    ws.by("terraform").apply("a", json!({"spec": {"applied": true}})).await?;

    // The same write changes the content, so the mirror is behind at the moment of adoption.
    let adopted = ws.patch("a", labelled("full", size(2))).await?;
    let source = cp.wait_for("a", state("full")).await?;
    let marks = json!({"finalizers": [FINALIZER], "labels": {MANAGEMENT_POLICY: null}, "annotations": {MIRRORED_UID: null}});
    check(&source, &json!({"metadata": marks, "spec": adopted["spec"]}))?;
    cp.wait_event("a", "Adopted").await?;
    t.settle().await?;
    let same = json!({"uid": adopted["metadata"]["uid"], "generation": adopted["metadata"]["generation"]});
    ws.assert("a", json!({"metadata": same})).await?;

    let removal = json!({"metadata": {"labels": {"team": null}}, "spec": {"created": null, "applied": null}});
    cp.patch("a", removal.clone()).await?;
    ws.wait_for("a", removal).await?;
    cp.delete("a").await?;
    ws.wait_gone("a").await
}

#[tokio::test]
async fn relabelling_or_unlabelling_hands_an_object_back() -> Result<()> {
    let t = Scenario::new("hand-back").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    for (name, label) in [("relabelled", json!("observed")), ("unlabelled", Value::Null)] {
        t.push(WIDGET, name, size(1)).await?;
        ws.label(name, MANAGEMENT_POLICY, label).await?;
        cp.wait_for(name, json!({"metadata": {"finalizers": [], "labels": {STATE: "observed"}}})).await?;
        cp.wait_event(name, "HandedBack").await?;

        let theirs = ws.patch(name, size(2)).await?;
        cp.wait_for(name, size(2)).await?;
        cp.delete(name).await?;
        cp.wait_for(name, size(2)).await?;
        ws.assert_untouched(&theirs).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_helm_release_can_be_adopted_and_handed_back() -> Result<()> {
    let t = Scenario::new("helm-release").await?;
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/fixtures/web");
    t.workspace.helm(&["install", "web", chart, "-n", &t.name]).await?;
    let _operator = t.sync(&[DEPLOYMENT]).await?;
    let ((cp, ws), (_, replica_sets)) = (t.sides(DEPLOYMENT), t.sides(REPLICA_SET));
    let by_helm = labels(json!({MANAGED_BY: "Helm"}));
    cp.wait_for(
        "web",
        merged(by_helm.clone(), json!({"spec": {"minReadySeconds": 5}, "status": {"replicas": 1}})),
    )
    .await?;
    let (uid, before) = (ws.get("web").await?["metadata"]["uid"].take(), replica_sets.names().await?);

    ws.label("web", MANAGEMENT_POLICY, "full").await?;
    cp.wait_for("web", state("full")).await?;
    cp.patch("web", json!({"spec": {"minReadySeconds": null, "replicas": 2}})).await?;
    ws.wait_for("web", json!({"spec": {"minReadySeconds": null}, "status": {"replicas": 2}})).await?;
    t.settle().await?;
    ws.assert("web", merged(by_helm, json!({"metadata": {"uid": uid}}))).await?;
    assert_eq!(replica_sets.names().await?, before);

    ws.label("web", MANAGEMENT_POLICY, "observed").await?;
    cp.wait_for("web", state("observed")).await?;
    // Helm applies server-side, and the syncer still owns the fields that it changed.
    t.workspace
        .helm(&["upgrade", "web", chart, "-n", &t.name, "--set=replicas=3", "--force-conflicts"])
        .await?;
    cp.wait_for("web", json!({"spec": {"minReadySeconds": 5, "replicas": 3}})).await?;

    t.workspace.helm(&["uninstall", "web", "-n", &t.name]).await?;
    cp.wait_for("web", state("orphaned")).await?;
    t.settle().await?;
    ws.assert_absent("web").await
}
