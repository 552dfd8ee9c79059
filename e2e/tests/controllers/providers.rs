//! Controllers that behave as Crossplane, Azure Service Operator and the Gateway API's do.

use std::convert::Infallible;

use crate::harness::prelude::*;

#[tokio::test]
async fn a_key_that_a_provider_adds_in_a_list_stays_and_a_removal_still_goes_down() -> Result<()> {
    let t = Scenario::new("late-init").await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let rules = |rule: Value| json!({"spec": {"rules": [rule]}});
    t.push(WIDGET, "a", rules(json!({"days": 1, "prefix": "logs"}))).await?;
    let filled = ws.by("provider").patch("a", rules(json!({"days": 1, "prefix": "logs", "id": "x"}))).await?;
    t.assert_silent_restart(&mut operator).await?;
    ws.assert("a", json!({"spec": filled["spec"]})).await?;

    cp.patch("a", rules(json!({"days": 2, "prefix": "logs"}))).await?;
    ws.wait_for("a", rules(json!({"days": 2, "id": "x"}))).await?;
    operator.kill();
    cp.patch("a", rules(json!({"days": 2}))).await?;
    operator.restart()?;
    ws.wait_for("a", rules(json!({"days": 2, "prefix": null}))).await.map(drop)
}

#[tokio::test]
async fn a_claim_stays_bound_through_a_hand_back_a_replaced_source_and_a_lost_copy() -> Result<()> {
    const EXTERNAL_NAME: &str = "crossplane.io/external-name";
    let t = Scenario::new("bound-claim").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let bound = annotated(EXTERNAL_NAME, "db-123", json!({"spec": {"resourceRef": {"name": "a-x7k2p"}}}));
    t.push(WIDGET, "a", size(1)).await?;
    ws.by("crossplane").patch("a", bound.clone()).await?;
    ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    cp.wait_for("a", state("observed")).await?;
    ws.by("crossplane").patch("a", json!({"spec": {"size": 2, "zone": "chosen"}})).await?;
    ws.label("a", MANAGEMENT_POLICY, "full").await?;
    ws.wait_for("a", size(1)).await?;
    t.settle().await?;
    ws.assert("a", merged(bound.clone(), json!({"spec": {"zone": "chosen"}}))).await?;

    t.mirror(WIDGET, "b", merged(bound.clone(), size(1))).await?;
    ws.label("b", MANAGEMENT_POLICY, "full").await?;
    cp.wait_for("b", state("full")).await?;
    cp.patch(
        "b",
        json!({"metadata": {"annotations": {EXTERNAL_NAME: null}}, "spec": {"size": 2, "resourceRef": null}}),
    )
    .await?;
    check(&ws.wait_for("b", size(2)).await?, &bound)?;

    ws.delete("a").await?;
    ws.wait_for("a", annotations(json!({EXTERNAL_NAME: "db-123"}))).await.map(drop)
}

#[tokio::test]
async fn a_composite_that_inherits_its_claims_marks_is_mirrored() -> Result<()> {
    let t = Scenario::new("composite").await?;
    let _operator = t.sync(&[WIDGET, GADGET]).await?;
    let claim = t.push(WIDGET, "claim", size(1)).await?;
    let marks = json!({"metadata": {"labels": claim["metadata"]["labels"], "annotations": claim["metadata"]["annotations"]}});
    let composite = t.mirror(GADGET, "claim-x7k2p", merged(marks, size(1))).await?;
    t.settle().await?;
    t.wait_status(json!({"summary": {"observed": 1, "orphaned": 0}})).await?;
    t.sides(GADGET).1.assert_untouched(&composite).await
}

#[tokio::test]
async fn a_controller_that_slowly_consumes_a_field_is_a_contest() -> Result<()> {
    let t = Scenario::new("slow-fight").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", json!({"spec": {"size": 1, "request": "restart"}})).await?;
    let consume = async {
        // Too slow for the rule of eight undos in ten seconds.
        let mut turns = tokio::time::interval(std::time::Duration::from_millis(1600));
        loop {
            turns.tick().await;
            ws.by("controller").patch("a", json!({"spec": {"request": null}})).await?;
        }
    };
    let failed: Result<Infallible> = tokio::select! {
        failed = consume => failed,
        message = cp.wait_problem("a", "Contested") => return mentions(message?, &[".spec.request", "ignoreFields"]),
    };
    failed.map(drop)
}

#[tokio::test]
async fn every_observed_generation_is_translated() -> Result<()> {
    let t = Scenario::new("nested-generations").await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("a", size(1)).await?;
    for edit in 2..=3 {
        cp.patch("a", size(edit)).await?;
    }
    let _operator = t.sync(&[WIDGET]).await?;
    let status = |n: i64| json!({"observedGeneration": n.to_string(), "parents": [{"conditions": [{"type": "Accepted", "observedGeneration": n}]}]});
    ws.wait_for("a", json!({"metadata": {"generation": 1}})).await?;
    ws.patch_status("a", status(1)).await?;
    cp.wait_for("a", json!({"status": status(3)})).await.map(drop)
}

#[tokio::test]
async fn a_status_that_missed_a_step_still_comes_up_but_for_that_field() -> Result<()> {
    const KIND: crate::harness::Kind =
        crate::harness::Kind::namespaced("steps.example.com/v1", "Ratchet", "ratchets");
    let t = Scenario::new("missed-step").await?;
    let rises = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    let status = json!({"type": "object", "properties": {"epoch": rises, "phase": {"type": "string"}}});
    let crd = KIND.crd_with(json!({"subresources": {"status": {}}, "schema": {"openAPIV3Schema": {"properties": {"status": status}}}}));
    let crds = [crd];
    tokio::try_join!(t.control_plane.install_crds(&crds), t.workspace.install_crds(&crds))?;
    let _operator = t.sync(&[KIND]).await?;
    let (cp, ws) = t.sides(KIND);
    t.push(KIND, "a", size(1)).await?;
    ws.patch_status("a", json!({"epoch": 5, "phase": "Old"})).await?;
    cp.wait_for("a", json!({"status": {"epoch": 5}})).await?;

    ws.delete("a").await?;
    ws.wait_for("a", json!({"status": null})).await?;
    ws.patch_status("a", json!({"epoch": 6, "phase": "New"})).await?;
    cp.wait_for("a", json!({"status": {"epoch": 6}})).await?;
    t.policies().patch(&t.name, json!({"spec": {"suspend": true}})).await?;
    t.wait_condition("Ready", json!({"reason": "Suspended"})).await?;
    ws.patch_status("a", json!({"epoch": null})).await?;
    ws.patch_status("a", json!({"epoch": 1, "phase": "Again"})).await?;
    t.policies().patch(&t.name, json!({"spec": {"suspend": false}})).await?;
    cp.wait_for("a", json!({"status": {"epoch": 6, "phase": "Again"}})).await?;
    mentions(cp.wait_problem("a", "Rejected").await?, &["status.epoch"])
}

#[tokio::test]
async fn flux_may_not_prune_a_copy_and_adoption_leaves_progress_to_the_controller() -> Result<()> {
    const PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
    const PROGRESS: &str = "serviceoperator.azure.com/latest-reconciled-generation";
    let t = Scenario::new("flux-aso").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let by_flux = merged(labels(json!({"kustomize.toolkit.fluxcd.io/name": "apps"})), size(1));
    t.mirror(WIDGET, "a", annotated(PROGRESS, "1", by_flux)).await?;
    ws.label("a", MANAGEMENT_POLICY, "full").await?;
    ws.wait_for("a", annotations(json!({PRUNE: "disabled"}))).await?;
    cp.assert("a", merged(state("full"), size(1))).await?;
    cp.assert("a", annotations(json!({PRUNE: null, PROGRESS: null}))).await?;
    let moved_on = ws.by("aso").annotate("a", PROGRESS, "2").await?;
    t.settle().await?;
    ws.assert_untouched(&moved_on).await
}

#[tokio::test]
async fn an_edit_reaches_a_terminating_copy_and_its_teardown_is_not_undone() -> Result<()> {
    let t = Scenario::new("teardown-edit").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "db", json!({"spec": {"deletionProtection": true, "replicas": 3}})).await?;
    let provider = ws.by("provider");
    provider.patch("db", json!({"metadata": {"finalizers": ["example.com/cloud"]}})).await?;
    cp.delete("db").await?;
    ws.wait_until("db", |copy| mentions(&copy["metadata"], &["deletionTimestamp"])).await?;

    cp.patch("db", json!({"spec": {"deletionProtection": false}})).await?;
    ws.wait_for("db", json!({"spec": {"deletionProtection": false}})).await?;
    let scaled_down = provider.patch("db", json!({"spec": {"replicas": 0}})).await?;
    t.settle().await?;
    ws.assert_untouched(&scaled_down).await?;
    cp.patch("db", json!({"spec": {"skipFinalSnapshot": true}})).await?;
    ws.wait_for("db", json!({"spec": {"skipFinalSnapshot": true}})).await?;
    provider.patch("db", json!({"metadata": {"finalizers": null}})).await?;
    cp.wait_gone("db").await
}

#[tokio::test]
async fn a_controller_that_keeps_deleting_the_copy_or_adding_to_a_selector_is_contested() -> Result<()> {
    let t = Scenario::new("other-fights").await?;
    let _operator = t.sync(&[WIDGET, SERVICE]).await?;
    let ((widgets, copies), services) = (t.sides(WIDGET), t.sides(SERVICE));
    t.push(WIDGET, "a", size(1)).await?;
    t.push(SERVICE, "a", json!({"spec": {"selector": {"app": "a"}, "ports": [{"port": 80}]}})).await?;
    for _ in 0..5 {
        copies.wait_for("a", json!({})).await?;
        copies.delete("a").await?;
        services.1.wait_for("a", json!({"spec": {"selector": {"hash": null}}})).await?;
        services.1.by("rollouts").patch("a", json!({"spec": {"selector": {"hash": "1"}}})).await?;
    }
    mentions(widgets.wait_problem("a", "Contested").await?, &["keeps deleting"])?;
    mentions(services.0.wait_problem("a", "Contested").await?, &["rollouts", ".spec.selector.hash"])
}

#[tokio::test]
async fn a_removal_outlasts_a_failure_to_take_its_field() -> Result<()> {
    let t = Scenario::hub("take-refused").await?;
    let workspace = t.gate_remote().await?;
    let _operator = t.sync(&[CONFIG_MAP]).await?;
    let (cp, ws) = t.sides(CONFIG_MAP);
    let data = json!({"data": {"kept": "1", "revoked": "2"}});
    t.push(CONFIG_MAP, "a", data.clone()).await?;
    ws.by("helm").apply("a", data).await?;

    // Only an apply is forced.
    let failure =
        workspace.refuse(500, |call| call.method == http::Method::PATCH && !call.query.contains("force"));
    cp.patch("a", json!({"data": {"revoked": null}})).await?;
    cp.wait_problem("a", "Rejected").await?;
    drop(failure);
    ws.wait_for("a", json!({"data": {"kept": "1", "revoked": null}})).await.map(drop)
}
