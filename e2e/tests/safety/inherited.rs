//! A `full` label that a controller copied to its child is nobody's request to adopt the child.

use crate::harness::prelude::*;

#[tokio::test]
async fn an_inherited_label_stays_inherited_when_a_restore_drops_the_owner() -> Result<()> {
    let t = Scenario::new("inherited-restore").await?;
    let mut operator = t.sync(&[WIDGET, GADGET]).await?;
    let (cp, ws) = t.sides(GADGET);
    let parent = t.push(WIDGET, "parent", size(1)).await?;
    let children = ["deleted", "adopted", "relabelled"];
    for name in children {
        t.mirror(GADGET, name, owned_by(&parent, labelled("full", size(1)))).await?;
    }

    operator.kill();
    let mut restored = Vec::new();
    for name in children {
        ws.delete(name).await?;
        restored.push(ws.by("restore").create(name, labelled("full", size(2))).await?);
    }
    operator.restart()?;
    for name in children {
        let mirror = cp.wait_for(name, size(2)).await?;
        check(&mirror, &json!({"metadata": {"labels": {STATE: "observed"}, "finalizers": []}}))?;
        mentions(&mirror["metadata"]["annotations"], &[INHERITED])?;
    }
    cp.delete("deleted").await?;
    t.settle().await?;
    for child in &restored {
        ws.assert_untouched(child).await?;
    }

    let adopted = merged(state("full"), annotations(json!({INHERITED: null})));
    t.syncer_here("adopt gadget/adopted --yes").await?.success()?;
    cp.assert("adopted", adopted.clone()).await?;

    ws.label("relabelled", MANAGEMENT_POLICY, ()).await?;
    cp.wait_for("relabelled", annotations(json!({INHERITED: null}))).await?;
    ws.label("relabelled", MANAGEMENT_POLICY, "full").await?;
    cp.wait_for("relabelled", adopted).await.map(drop)
}

#[tokio::test]
async fn the_resource_id_tells_whose_label_it_is() -> Result<()> {
    let t = Scenario::new("inherited-id").await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let parent = t.push(WIDGET, "parent", size(1)).await?;
    let ours = t.push(WIDGET, "ours", size(1)).await?;
    let marks_of = |copy: &Value| {
        merged(
            labels(copy["metadata"]["labels"].clone()),
            annotations(copy["metadata"]["annotations"].clone()),
        )
    };

    operator.kill();
    let child = ws.by("controller").create("child", merged(marks_of(&parent), size(1))).await?;
    // A restore gives every field to its own manager, and a controller has taken the copy under its wing.
    ws.delete("ours").await?;
    ws.by("restore").create("ours", owned_by(&parent, merged(marks_of(&ours), size(1)))).await?;
    cp.patch("ours", size(2)).await?;
    operator.restart()?;

    t.wait_status(json!({"summary": {"full": 2, "observed": 1, "orphaned": 0, "problems": 0}})).await?;
    cp.assert("child", state("observed")).await?;
    ws.wait_for("ours", size(2)).await?;
    ws.assert_untouched(&child).await
}
