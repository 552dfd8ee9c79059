//! Status comes up, and its `observedGeneration` tells the truth in the control plane.

use crate::harness::prelude::*;

/// What a workspace controller writes once it has seen the object's present content.
async fn acknowledge(ws: &Objects, name: &str, phase: &str) -> Result<()> {
    let generation = ws.get(name).await?["metadata"]["generation"].as_i64().context("no generation")?;
    // Without a status subresource, this write raises the generation itself.
    let generation = generation + i64::from(ws.kind.kind == GADGET.kind);
    let ready = json!({"type": "Ready", "status": "True", "observedGeneration": generation});
    let status = json!({"phase": phase, "observedGeneration": generation, "conditions": [ready]});
    ws.patch_status(name, status).await.map(drop)
}

fn is_current(object: &Value) -> Result<()> {
    let seen = json!({"observedGeneration": object["metadata"]["generation"]});
    check(&object["status"], &merged(seen.clone(), json!({"conditions": [seen]})))
}

fn is_behind(object: &Value) -> Result<()> {
    for seen in
        [&object["status"]["observedGeneration"], &object["status"]["conditions"][0]["observedGeneration"]]
    {
        let generation = object["metadata"]["generation"].as_i64();
        ensure!(seen.as_i64() < generation, "generation {generation:?} is said to be observed: {object}");
    }
    Ok(())
}

#[tokio::test]
async fn observed_generation_is_translated_in_both_behaviours() -> Result<()> {
    let t = Scenario::new("generations").await?;
    // Edits before the first sync leave the two sides' generations apart.
    for kind in [WIDGET, GADGET] {
        let (cp, ws) = t.sides(kind);
        for step in 1..=5 {
            cp.apply("full", size(step)).await?;
            ws.apply("observed", size(step)).await?;
        }
    }
    let _operator = t.sync(&[WIDGET, GADGET]).await?;

    for kind in [WIDGET, GADGET] {
        let (cp, ws) = t.sides(kind);
        for (name, source) in [("full", &cp), ("observed", &ws)] {
            ws.wait_for(name, size(5)).await?;
            acknowledge(&ws, name, "First").await?;
            cp.wait_until(name, is_current).await?;

            source.patch(name, size(6)).await?;
            ws.wait_for(name, size(6)).await?;
            ws.patch_status(name, json!({"phase": "Stale"})).await?;
            is_behind(&cp.wait_for(name, json!({"spec": {"size": 6}, "status": {"phase": "Stale"}})).await?)?;

            acknowledge(&ws, name, "Second").await?;
            cp.wait_until(name, is_current).await?;
        }
    }
    t.settle().await
}

#[tokio::test]
async fn an_edit_that_has_not_gone_down_is_not_reported_as_observed() -> Result<()> {
    let t = Scenario::new("undelivered").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;

    cp.patch("a", annotated(RECONCILE_POLICY, "skip", size(2))).await?;
    acknowledge(&ws, "a", "Running").await?;
    is_behind(&cp.wait_for("a", json!({"status": {"phase": "Running"}})).await?)
}

#[tokio::test]
async fn status_is_copied_whole_and_never_goes_down() -> Result<()> {
    let t = Scenario::new("whole-status").await?;
    let _operator = t.sync(&[WIDGET, GADGET]).await?;
    for kind in [WIDGET, GADGET] {
        let (cp, ws) = t.sides(kind);
        let copy = t.push(kind, "a", merged(size(1), json!({"status": {"phase": "Wished"}}))).await?;
        check(&copy, &json!({"status": null}))?;

        ws.patch_status("a", json!({"phase": "Running", "endpoint": "db:5432"})).await?;
        cp.wait_for("a", json!({"status": {"phase": "Running", "endpoint": "db:5432"}})).await?;
        let copy = ws.patch_status("a", json!({"endpoint": null})).await?;
        cp.patch_status("a", json!({"phase": "Forged", "extra": 1})).await?;
        cp.wait_for("a", json!({"status": {"phase": "Running", "endpoint": null, "extra": null}})).await?;
        ws.assert_untouched(&copy).await?;
    }
    Ok(())
}
