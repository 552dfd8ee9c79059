//! Observed objects: content comes up, and the workspace is never written to.

use crate::harness::prelude::*;

#[tokio::test]
async fn a_mirror_follows_its_source_and_is_restored() -> Result<()> {
    let t = Scenario::new("observe").await?;
    let own = REGION.with(json!({"selector": {"matchLabels": {TEST_LABEL: t.name}}}));
    let _operator = t.run(json!({"kinds": [WIDGET.entry(), GADGET.entry(), own]})).await?;
    let (_, ws_audit) = t.audits().await?;
    let name = &t.name;

    for kind in [WIDGET, GADGET, REGION] {
        let (cp, ws) = t.sides(kind);
        let content =
            json!({"metadata": {"labels": {TEST_LABEL: name, "team": "a"}}, "spec": {"size": 1, "old": 1}});
        let source = t.mirror(kind, name, content.clone()).await?;
        let marks =
            json!({"metadata": {"finalizers": [], "annotations": {MIRRORED_UID: source["metadata"]["uid"]}}});
        check(&cp.assert(name, labelled("observed", content)).await?, &marks)?;

        let edit = json!({"metadata": {"labels": {"team": null}}, "spec": {"size": 2, "old": null}});
        ws.patch(name, edit.clone()).await?;
        ws.patch_status(name, json!({"phase": "Running"})).await?;
        let current = json!({"spec": {"size": 2, "added": null}, "status": {"phase": "Running"}});
        cp.wait_for(name, edit).await?;
        cp.wait_for(name, current.clone()).await?;

        cp.by("kubectl-edit").patch(name, json!({"spec": {"size": 7, "added": true}})).await?;
        cp.wait_for(name, current.clone()).await?;
        cp.patch_status(name, json!({"phase": "Forged"})).await?;
        cp.wait_for(name, current.clone()).await?;
        cp.delete(name).await?;
        cp.wait_for(name, current).await?;
        ws_audit.of(kind).assert_no_writes().await?;
    }
    ws_audit.in_namespace(name).assert_no_writes().await
}

#[tokio::test]
async fn a_mirror_that_cannot_be_updated_is_replaced() -> Result<()> {
    let t = Scenario::new("immutable-mirror").await?;
    let _operator = t.sync(&[CONFIG_MAP]).await?;
    let (cp, ws) = t.sides(CONFIG_MAP);
    let frozen = |value: &str| json!({"immutable": true, "data": {"key": value}});
    t.mirror(CONFIG_MAP, "a", frozen("old")).await?;

    ws.delete("a").await?;
    ws.create("a", frozen("new")).await?;
    cp.wait_for("a", merged(frozen("new"), state("observed"))).await.map(drop)
}

#[tokio::test]
async fn a_mirror_is_not_replaced_while_it_has_the_finalizer() -> Result<()> {
    let t = Scenario::new("held-mirror").await?;
    let gate = Gate::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    cp.label("a", MANAGEMENT_POLICY, "observed").await?;

    // The update seems impossible, and the finalizer cannot be taken off.
    let invalid = gate.refuse(422, |call| call.method == http::Method::PUT);
    let denied = gate.refuse(403, |call| call.method == http::Method::PATCH);
    ws.patch("a", labelled("observed", size(2))).await?;
    denied.caught().await?;
    t.settle().await?;
    cp.assert("a", json!({"metadata": {"deletionTimestamp": null}})).await?;

    ws.label("a", MANAGEMENT_POLICY, "full").await?;
    t.wait_status(json!({"summary": {"full": 1}})).await?;
    drop((invalid, denied));
    ws.wait_for("a", size(1)).await.map(drop)
}

#[tokio::test]
async fn a_headless_mirror_is_replaced_when_its_source_gets_an_address() -> Result<()> {
    let t = Scenario::new("headless-mirror").await?;
    let _operator = t.sync(&[SERVICE]).await?;
    let (cp, ws) = t.sides(SERVICE);
    t.mirror(SERVICE, "a", json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}})).await?;

    ws.delete("a").await?;
    ws.create("a", json!({"spec": {"ports": [{"port": 80}]}})).await?;
    cp.wait_until("a", |mirror| mentions(&mirror["spec"]["clusterIP"], &["10.96."])).await?;
    t.settle().await
}

#[tokio::test]
async fn somebodys_intent_is_saved_before_a_mirror_replaces_it() -> Result<()> {
    let t = Scenario::new("displaced").await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("a", json!({"spec": {"size": 1, "intent": "mine"}})).await?;
    ws.create("a", size(2)).await?;
    let _operator = t.sync(&[WIDGET]).await?;

    cp.wait_for("a", json!({"spec": {"size": 2, "intent": null}})).await?;
    check(&cp.wait_event("a", "Displaced").await?, &json!({"type": "Warning"}))?;
    ws.patch("a", size(3)).await?;
    let mirror = cp.wait_for("a", size(3)).await?;
    let saved = mirror["metadata"]["annotations"][DISPLACED].as_str().context("nothing was saved")?;
    check(&serde_json::from_str(saved)?, &json!({"spec": {"size": 1, "intent": "mine"}}))?;

    ws.label("a", MANAGEMENT_POLICY, "full").await?;
    ws.wait_for("a", json!({"spec": {"size": 1, "intent": "mine"}})).await?;
    cp.assert("a", merged(size(1), state("full"))).await?;
    cp.assert("a", annotations(json!({DISPLACED: null, MIRRORED_UID: null}))).await.map(drop)
}

#[tokio::test]
async fn intent_that_cannot_be_saved_is_shadowed_until_it_is_given_up() -> Result<()> {
    let t = Scenario::new("shadowed").await?;
    let cases = [
        (SECRET, json!({"data": {"key": "bWluZQ=="}}), json!({"data": {"key": "dGhlaXJz"}})),
        (WIDGET, json!({"spec": {"blob": "x".repeat(70_000)}}), json!({"spec": {"blob": "small"}})),
    ];
    for (kind, intent, actual) in &cases {
        t.sides(*kind).0.create("a", intent.clone()).await?;
        t.sides(*kind).1.create("a", actual.clone()).await?;
    }
    let _operator = t
        .run(json!({"kinds": [SECRET.with(json!({"modes": ["full", "observed"]})), WIDGET.entry()]}))
        .await?;

    for (kind, intent, actual) in cases {
        let (cp, _) = t.sides(kind);
        cp.wait_problem("a", "Shadowed").await?;
        let unmarked =
            json!({"labels": {MANAGEMENT_POLICY: null, STATE: null}, "annotations": {DISPLACED: null}});
        check(&cp.assert("a", intent).await?, &json!({"metadata": unmarked}))?;

        cp.label("a", MANAGEMENT_POLICY, "observed").await?;
        cp.wait_for("a", merged(actual, state("observed"))).await?;
        cp.wait_no_problem("a").await?;
    }
    Ok(())
}
