//! Kinds whose CRDs arrive late, differ between the clusters, or are published by the operator.

use crate::harness::prelude::*;

/// A CRD whose spec has exactly these properties, and whose top level may or may not be open.
fn typed(kind: Kind, properties: Value, open: bool) -> Value {
    let spec = json!({"x-kubernetes-preserve-unknown-fields": null, "properties": properties});
    let root =
        json!({"x-kubernetes-preserve-unknown-fields": open.then_some(true), "properties": {"spec": spec}});
    kind.crd_with(json!({"schema": {"openAPIV3Schema": root}}))
}

fn strict(kind: Kind, properties: Value) -> Value {
    typed(kind, properties, false)
}

#[tokio::test]
async fn a_kind_named_before_its_crd_starts_by_itself() -> Result<()> {
    const LATE: Kind = Kind::namespaced("late.example.com/v1", "Latecomer", "latecomers");
    let t = Scenario::new("late-crd").await?;
    t.apply_policy(json!({"kinds": [LATE.entry(), WIDGET.entry()]})).await?;
    let _operator = t.launch()?.start()?;

    mentions(t.wait_not_ready("KindNotServed").await?, &["Latecomer"])?;
    t.push(WIDGET, "meanwhile", size(1)).await?;
    let kinds =
        json!([{"kind": "Latecomer", "ready": false, "reason": "KindNotServed"}, {"ready": true, "full": 1}]);
    t.wait_status(json!({"kinds": kinds})).await?;

    t.install_crd(LATE).await?;
    t.wait_ready().await?;
    t.push(LATE, "a", size(1)).await.map(drop)
}

#[tokio::test]
async fn a_field_that_the_other_schema_lacks_is_rejected_by_name() -> Result<()> {
    const KIND: Kind = Kind::namespaced("skew.example.com/v1", "Skewed", "skeweds");
    let t = Scenario::new("schema-skew").await?;
    let number = json!({"type": "integer"});
    t.control_plane.install_crds(&[strict(KIND, json!({"size": number, "onlyAbove": number}))]).await?;
    t.workspace.install_crds(&[strict(KIND, json!({"size": number, "onlyBelow": number}))]).await?;
    let _operator = t.sync(&[KIND]).await?;
    let (cp, ws) = t.sides(KIND);

    cp.create("down", json!({"spec": {"size": 1, "onlyAbove": 1}})).await?;
    mentions(cp.wait_problem("down", "Rejected").await?, &["onlyAbove"])?;
    check(&cp.wait_event("down", "Rejected").await?, &json!({"type": "Warning"}))?;
    ws.create("up", json!({"spec": {"size": 1, "onlyBelow": 1}})).await?;
    let status =
        t.wait_status(json!({"problems": [{"name": "down"}, {"name": "up", "reason": "Rejected"}]})).await?;
    mentions(&status["problems"][1]["message"], &["onlyBelow"])?;
    tokio::try_join!(ws.assert_absent("down"), cp.assert_absent("up"))?;

    cp.patch("down", json!({"spec": {"onlyAbove": null}})).await?;
    ws.patch("up", json!({"spec": {"onlyBelow": null}})).await?;
    t.wait_status(json!({"summary": {"full": 1, "observed": 1, "problems": 0}})).await?;

    // An update is held to the same rule as a create.
    cp.patch("down", json!({"spec": {"onlyAbove": 2}})).await?;
    ws.patch("up", json!({"spec": {"onlyBelow": 2}})).await?;
    mentions(cp.wait_problem("down", "Rejected").await?, &["onlyAbove"])?;
    mentions(cp.wait_problem("up", "Rejected").await?, &["onlyBelow"])
}

#[tokio::test]
async fn a_field_that_the_workspace_prunes_in_silence_is_rejected_until_its_schema_grows() -> Result<()> {
    const KIND: Kind = Kind::namespaced("pruning.example.com/v1", "Pruned", "pruneds");
    let t = Scenario::new("silent-pruning").await?;
    let number = json!({"type": "integer"});
    t.control_plane.install_crds(&[KIND.crd()]).await?;
    t.workspace.install_crds(&[typed(KIND, json!({"size": number}), true)]).await?;
    let mut operator = t.sync(&[KIND]).await?;
    let (cp, ws) = t.sides(KIND);

    cp.create("a", json!({"spec": {"size": 1, "newer": 1}})).await?;
    mentions(cp.wait_problem("a", "Rejected").await?, &[".spec.newer"])?;
    t.wait_status(json!({"summary": {"problems": 1}})).await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;

    t.workspace.install_crds(&[typed(KIND, json!({"size": number, "newer": number}), true)]).await?;
    ws.wait_for("a", json!({"spec": {"newer": 1}})).await?;
    cp.wait_no_problem("a").await.map(drop)
}

#[tokio::test]
async fn a_field_set_just_after_the_schema_gained_it_arrives() -> Result<()> {
    const KIND: Kind = Kind::namespaced("growing.example.com/v1", "Book", "books");
    let t = Scenario::new("growing-schema").await?;
    let install = async |properties: Value| {
        let crds = [strict(KIND, properties)];
        tokio::try_join!(t.control_plane.install_crds(&crds), t.workspace.install_crds(&crds))
    };
    let number = json!({"type": "integer"});
    install(json!({"size": number})).await?;
    let _operator = t.sync(&[KIND]).await?;
    let (cp, ws) = t.sides(KIND);
    t.push(KIND, "down", size(1)).await?;
    t.mirror(KIND, "up", size(1)).await?;

    install(json!({"size": number, "pages": number})).await?;
    let edit = json!({"spec": {"pages": 300}});
    for (name, source) in [("down", &cp), ("up", &ws)] {
        let set = async || check(&source.patch(name, edit.clone()).await?, &edit);
        eventually("the server knows the field", set).await?;
    }
    tokio::try_join!(ws.wait_for("down", edit.clone()), cp.wait_for("up", edit)).map(drop)
}

#[tokio::test]
async fn a_published_crd_is_kept_current_loses_no_field_in_use_and_is_never_deleted() -> Result<()> {
    const KIND: Kind = Kind::namespaced("published.example.com/v1", "Book", "books");
    let t = Scenario::new("publish-crd").await?;
    let install = async |fields: &[&str]| {
        let properties = fields.iter().map(|name| (name.to_string(), json!({"type": "integer"})));
        t.workspace.install_crds(&[strict(KIND, properties.collect())]).await
    };
    install(&["size", "pages", "unused"]).await?;
    let _operator = t.run(json!({"kinds": [KIND.with(json!({"publishCRD": true}))]})).await?;
    t.mirror(KIND, "a", size(1)).await?;

    // It stands for another workspace's source, since this policy does not sync its namespace.
    t.control_plane.create_namespace("publish-crd-other").await?;
    let (others, content) = (t.sides_in(KIND, "publish-crd-other").0, json!({"spec": {"pages": 300}}));
    others.create("b", content.clone()).await?;
    install(&["size", "added"]).await?;
    let crds = t.control_plane.objects(CRD, "");
    let published = crds.wait_until(&KIND.crd_name(), |crd| mentions(&crd["spec"], &["added"])).await?;
    let schema = &published["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    check(schema, &json!({"properties": {"pages": {}, "unused": null}}))?;
    let says_so = |policy: &Value| mentions(&policy["status"]["kinds"][0], &["lacks the field /spec/pages"]);
    t.policies().wait_until(&t.name, says_so).await?;
    others.assert("b", content).await?;

    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await?;
    crds.assert(&KIND.crd_name(), json!({"metadata": {"deletionTimestamp": null}})).await.map(drop)
}

#[tokio::test]
async fn after_a_move_to_the_next_version_old_manifests_and_new_fields_go_down() -> Result<()> {
    const OLD: Kind = Kind::namespaced("moving.example.com/v1", "Book", "books");
    const NEW: Kind = Kind::namespaced("moving.example.com/v2", "Book", "books");
    let t = Scenario::new("next-version").await?;
    let number = json!({"type": "integer"});
    let mut crd = strict(OLD, json!({"size": number}));
    let next = strict(NEW, json!({"size": number, "pages": number}))["spec"]["versions"][0].take();
    crd["spec"]["versions"] =
        json!([merged(crd["spec"]["versions"][0].take(), json!({"storage": false})), next]);
    t.workspace.install_crds(&[crd]).await?;
    let publishing = |kind: Kind| json!({"kinds": [kind.with(json!({"publishCRD": true}))]});
    let _operator = t.run(publishing(OLD)).await?;
    t.push(OLD, "a", size(1)).await?;

    t.apply_policy(publishing(NEW)).await?;
    t.wait_ready().await?;
    let (cp, ws) = t.sides(NEW);
    t.sides(OLD).0.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    let edit = json!({"spec": {"pages": 300}});
    eventually("the server stores the field", async || check(&cp.patch("a", edit.clone()).await?, &edit))
        .await?;
    ws.wait_for("a", edit).await.map(drop)
}

#[tokio::test]
async fn a_status_write_does_not_erase_a_field_that_the_cache_has_yet_to_see() -> Result<()> {
    const KIND: Kind = Kind::namespaced("no-erasure.example.com/v1", "Book", "books");
    let t = Scenario::new("no-erasure").await?;
    let install = async |properties: Value| {
        let mut crd = strict(KIND, properties);
        crd["spec"]["versions"][0]["subresources"] = json!({});
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
        let crds = [crd];
        tokio::try_join!(t.control_plane.install_crds(&crds), t.workspace.install_crds(&crds))
    };
    let number = json!({"type": "integer"});
    install(json!({"size": number})).await?;
    let _operator = t.sync(&[KIND]).await?;
    let (cp, ws) = t.sides(KIND);
    t.push(KIND, "a", size(1)).await?;

    // For some seconds the operator's watch shows the source without the new field.
    install(json!({"size": number, "pages": number})).await?;
    let (edit, status) = (json!({"spec": {"pages": 300}}), json!({"phase": "Printed"}));
    eventually("the server knows the field", async || check(&cp.patch("a", edit.clone()).await?, &edit))
        .await?;
    ws.patch_status("a", status.clone()).await?;
    check(&cp.wait_for("a", json!({"status": status})).await?, &edit)?;
    ws.wait_for("a", edit).await.map(drop)
}
