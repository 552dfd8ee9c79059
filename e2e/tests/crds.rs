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
async fn a_published_crd_is_one_version_kept_current_and_never_deleted() -> Result<()> {
    const KIND: Kind = Kind::namespaced("published.example.com/v1", "Book", "books");
    let t = Scenario::new("publish-crd").await?;
    let with_old_version = |mut crd: Value| {
        let old = merged(crd["spec"]["versions"][0].clone(), json!({"name": "v1beta1", "storage": false}));
        crd["spec"]["versions"] = json!([crd["spec"]["versions"][0], old]);
        crd
    };
    let number = json!({"type": "integer"});
    t.workspace.install_crds(&[with_old_version(strict(KIND, json!({"size": number})))]).await?;
    let _operator = t.run(json!({"kinds": [KIND.with(json!({"publishCRD": true}))]})).await?;
    let crds = t.control_plane.objects(CRD, "");
    let one_version =
        json!({"versions": [{"name": "v1", "storage": true}], "conversion": {"strategy": "None"}});
    crds.assert(&KIND.crd_name(), json!({"spec": one_version})).await?;
    t.mirror(KIND, "a", size(1)).await?;

    t.workspace
        .install_crds(&[with_old_version(strict(KIND, json!({"size": number, "pages": number})))])
        .await?;
    crds.wait_until(&KIND.crd_name(), |crd| mentions(&crd["spec"], &["pages"])).await?;
    t.settle().await?;

    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await?;
    crds.assert(&KIND.crd_name(), json!({"metadata": {"deletionTimestamp": null}})).await.map(drop)
}

/// `crd` with a second version, v2, that is like its first.
fn with_v2(mut crd: Value) -> Value {
    let second = merged(crd["spec"]["versions"][0].clone(), json!({"name": "v2", "storage": false}));
    crd["spec"]["versions"] = json!([crd["spec"]["versions"][0], second]);
    crd
}

fn published_at(kind: Kind, version: &str) -> Value {
    let api_version = format!("{}/{version}", kind.group_and_version().0);
    json!({"kinds": [kind.with(json!({"apiVersion": api_version, "publishCRD": true}))]})
}

#[tokio::test]
async fn a_published_version_that_only_a_webhook_can_convert_is_not_changed() -> Result<()> {
    const KIND: Kind = Kind::namespaced("converted.example.com/v1", "Book", "books");
    let t = Scenario::on(&Pair::start().await?, "publish-converted", Layout::Agent).await?;
    let hook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": t.workspace.url()}});
    let conversion = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": hook}}});
    t.workspace.install_crds(&[merged(with_v2(KIND.crd()), conversion)]).await?;
    let _operator = t.run(published_at(KIND, "v1")).await?;
    t.settle().await?;
    let crds = t.control_plane.objects(CRD, "");
    let published = crds.get(&KIND.crd_name()).await?;

    t.apply_policy(published_at(KIND, "v2")).await?;
    let explained = |policy: &Value| mentions(&policy["status"]["conditions"], &["conversion webhook", "v1"]);
    t.policies().wait_until(&t.name, explained).await?;
    crds.assert_untouched(&published).await?;

    t.apply_policy(published_at(KIND, "v1")).await?;
    t.wait_ready().await.map(drop)
}

#[tokio::test]
async fn two_policies_do_not_take_turns_at_a_published_version() -> Result<()> {
    const KIND: Kind = Kind::namespaced("two-versions.example.com/v1", "Book", "books");
    let t = Scenario::new("publish-twice").await?;
    t.workspace.install_crds(&[with_v2(KIND.crd())]).await?;
    let _operator = t.run(published_at(KIND, "v1")).await?;

    let elsewhere = json!({"namespaces": {"include": ["publish-elsewhere"]}});
    let second = "publish-twice-second";
    t.policies().apply(second, t.policy(merged(published_at(KIND, "v2"), elsewhere))).await?;
    let explained =
        |policy: &Value| mentions(&policy["status"]["conditions"], &["SyncPolicy publish-twice publishes"]);
    t.policies().wait_until(second, explained).await?;
    t.settle().await?;
    t.mirror(KIND, "a", size(1)).await?;

    t.apply_policy(published_at(KIND, "v2")).await?;
    t.wait_ready().await?;
    t.policies().wait_for(second, json!({"status": {"kinds": [{"ready": true}]}})).await.map(drop)
}

#[tokio::test]
async fn a_crd_that_somebody_else_installed_is_not_changed() -> Result<()> {
    const KIND: Kind = Kind::namespaced("foreign.example.com/v1", "Book", "books");
    let t = Scenario::new("foreign-crd").await?;
    t.control_plane.install_crds(&[KIND.crd()]).await?;
    t.workspace.install_crds(&[strict(KIND, json!({"size": {"type": "integer"}}))]).await?;
    let (cp_audit, _) = t.audits().await?;
    let _operator = t.run(json!({"kinds": [KIND.with(json!({"publishCRD": true}))]})).await?;
    t.mirror(KIND, "a", size(1)).await?;
    cp_audit.of(CRD).assert_no_writes().await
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
