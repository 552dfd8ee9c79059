use super::squeezed;
use crate::harness::prelude::*;

#[tokio::test]
async fn it_touches_only_its_own_objects_and_only_after_the_release() -> Result<()> {
    let t = Scenario::new("leave").await?;
    let widgets = |operator| {
        WIDGET.with(json!({"selector": {"matchExpressions": [{"key": "other", "operator": operator}]}}))
    };
    let spec = json!({"kinds": [widgets("DoesNotExist")]});
    t.policies().apply("leave-other", t.policy(json!({"kinds": [widgets("Exists")]}))).await?;
    let mut operator = t.run(spec.clone()).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copy =
        t.push(WIDGET, "source", annotated("argocd.argoproj.io/tracking-id", "shop:x", size(1))).await?;
    let other = labels(json!({"other": "true"}));
    let mut untouched = vec![t.push(WIDGET, "other-source", other.clone()).await?];
    for (name, fields) in [("mirror", size(1)), ("written", size(1)), ("other-mirror", other)] {
        untouched.push(t.mirror(WIDGET, name, fields).await?);
    }
    cp.patch("written", json!({"metadata": {"finalizers": ["example.com/backup"]}})).await?;

    let summary = squeezed(&t.syncer("leave leave --delete-mirrors --dry-run").await?.success()?);
    mentions(
        summary,
        &["control-plane Widget.test.example.com 1 delete", "workspace Widget.test.example.com 1 take"],
    )?;
    mentions(t.syncer("leave leave").await?.failure()?, &["--yes"])?;
    t.policies().assert(&t.name, json!({"metadata": {"deletionTimestamp": null}})).await?;

    operator.kill();
    mentions(
        t.syncer("leave leave --yes --timeout 1s").await?.failure()?,
        &["was not released", "syncer release leave"],
    )?;
    ws.assert_untouched(&copy).await?;
    operator.restart()?;
    let printed = t.syncer_with("leave --delete-mirrors --yes", &spec).await?.success()?;
    mentions(printed, &["off 1 workspace object; 1 mirror deleted"])?;

    let unmarked = json!({"metadata": {
        "uid": copy["metadata"]["uid"],
        "labels": {MANAGEMENT_POLICY: null},
        "annotations": {RESOURCE_ID: null, "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"},
    }});
    ws.assert("source", merged(size(1), unmarked)).await?;
    cp.assert_absent("mirror").await?;
    for name in ["source", "written"] {
        cp.assert(name, labels(json!({STATE: null}))).await?;
        cp.assert(name, json!({"metadata": {"deletionTimestamp": null}})).await?;
    }
    cp.assert("other-mirror", state("observed")).await?;
    for object in &untouched {
        ws.assert_untouched(object).await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_leaves_the_marks_that_a_successor_needs() -> Result<()> {
    let t = Scenario::new("leave-successor").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let copy = t.push(WIDGET, "db", size(1)).await?;
    let successor = t.policy(json!({"kinds": [WIDGET.entry()], "suspend": true}));
    t.policies().apply("leave-successor-new", successor).await?;
    t.policies().wait_for("leave-successor-new", json!({"status": {"clusters": {}}})).await?;
    t.syncer("leave leave-successor --yes").await?.success()?;
    t.sides(WIDGET).1.assert_untouched(&copy).await?;
    t.policies().patch("leave-successor-new", json!({"spec": {"suspend": false}})).await?;
    t.sides(WIDGET).0.wait_for("db", state("full")).await.map(drop)
}

#[tokio::test]
async fn it_leaves_the_inputs_of_a_successor_that_no_operator_has_seen_yet() -> Result<()> {
    let t = Scenario::new("leave-unseen").await?;
    let related = json!([{"kind": "ConfigMap", "direction": "down", "name": "{name}"}]);
    let spec = json!({"kinds": [WIDGET.with(json!({"related": related}))]});
    let _operator = t.run(spec.clone()).await?;
    t.sides(CONFIG_MAP).0.create("db", json!({})).await?;
    let copy = t.push(WIDGET, "db", size(1)).await?;
    let input = t.sides(CONFIG_MAP).1.wait_for("db", json!({})).await?;
    let mut successor = t.policy(spec);
    successor["metadata"]["labels"][TEST_LABEL] = "another-shard".into();
    t.policies().apply("leave-unseen-new", successor).await?;
    t.syncer("leave leave-unseen --yes").await?.success()?;
    t.sides(WIDGET).1.assert_untouched(&copy).await?;
    t.sides(CONFIG_MAP).1.assert_untouched(&input).await
}
