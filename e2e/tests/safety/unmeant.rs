//! Deletes that nobody meant: by a cascade, by a kind's removal, or on facts that cannot be read.

use crate::harness::{Answer, prelude::*};

#[tokio::test]
async fn deleting_a_mirror_does_not_cascade_to_a_source() -> Result<()> {
    let t = Scenario::new("mirror-owner").await?;
    let _operator = t.sync(&[SERVICE, CONFIG_MAP]).await?;
    let ((mirrors, services), (cp, ws)) = (t.sides(SERVICE), t.sides(CONFIG_MAP));
    t.mirror(SERVICE, "owner", json!({"spec": {"ports": [{"port": 80}]}})).await?;
    let mirror = merged(mirrors.get("owner").await?, SERVICE.entry());
    let copy = t.push(CONFIG_MAP, "db", owned_by(&mirror, json!({}))).await?;

    services.delete("owner").await?;
    mirrors.wait_for("owner", state("orphaned")).await?;
    t.syncer(&format!("orphans {} --delete --yes", t.name)).await?.success()?;
    mirrors.wait_gone("owner").await?;
    cp.assert("db", json!({"metadata": {"ownerReferences": null, "deletionTimestamp": null}})).await?;

    // The operator replaces a mirror whose immutable field has changed.
    let frozen = |value: &str| json!({"immutable": true, "data": {"key": value}});
    t.mirror(CONFIG_MAP, "frozen", frozen("old")).await?;
    cp.patch("db", owned_by(&merged(cp.get("frozen").await?, CONFIG_MAP.entry()), json!({}))).await?;
    ws.delete("frozen").await?;
    ws.create("frozen", frozen("new")).await?;
    super::unless_deleted(&ws, cp.wait_for("frozen", frozen("new"))).await?;
    cp.assert("db", json!({"metadata": {"ownerReferences": null, "deletionTimestamp": null}})).await?;
    ws.assert("db", same_uid(&copy)).await.map(drop)
}

#[tokio::test]
async fn cascade_orphan_reaches_the_copy_after_a_restart_and_a_hold() -> Result<()> {
    let t = Scenario::new("cascade-orphan").await?;
    let mut operator = t.run(json!({"kinds": [CONFIG_MAP.with(json!({"holdDeletions": "always"}))]})).await?;
    let ((cp, ws), (_, dependents)) = (t.sides(CONFIG_MAP), t.sides(SECRET));
    for name in ["seen", "unseen", "plain"] {
        let copy = merged(t.push(CONFIG_MAP, name, json!({})).await?, CONFIG_MAP.entry());
        dependents.create(name, owned_by(&copy, json!({}))).await?;
    }
    let delete_alone = async |name: &str| {
        cp.cluster
            .request(http::Method::DELETE, &cp.path(name), &json!({"propagationPolicy": "Orphan"}))
            .await?;
        cp.wait_until(name, |source| {
            ensure!(
                source["metadata"]["finalizers"] == json!([FINALIZER]),
                "the garbage collector has not finished"
            );
            Ok(())
        })
        .await
    };
    delete_alone("seen").await?;
    t.wait_held(1).await?;
    operator.kill();
    delete_alone("unseen").await?;
    cp.delete("plain").await?;
    operator.restart()?;

    t.policies().annotate(&t.name, APPROVE_DELETIONS, t.wait_held(3).await?).await?;
    tokio::try_join!(ws.wait_gone("seen"), ws.wait_gone("unseen"), dependents.wait_gone("plain"))?;
    for name in ["seen", "unseen"] {
        dependents.assert(name, json!({"metadata": {"ownerReferences": null}})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_kind_with_no_crd_to_read_deletes_no_copy_when_it_is_taken_out() -> Result<()> {
    const KIND: Kind = Kind::namespaced("bound.example.com/v1", "Bound", "bounds");
    const NO_CRD: &str = r#"{"apiVersion":"v1","kind":"Status","status":"Failure","code":404,"message":"not found","reason":"NotFound","details":{"name":"bounds.bound.example.com"}}"#;
    let t = Scenario::new("kind-unbound").await?;
    t.install_crd(KIND).await?;
    let control_plane = t.gate_remote().await?;
    let _operator = t.sync(&[KIND]).await?;
    let (cp, ws) = t.sides(KIND);
    let names = t.push_many(KIND, 4).await?;
    let is_for_crd = |call: &crate::harness::Call| call.path.ends_with(&KIND.crd_name());

    // Without the right to ask, nothing is deleted.
    let refusal = control_plane.answer(
        Answer::Json(403, r#"{"apiVersion":"v1","kind":"Status","status":"Failure","code":403,"message":"User \"u\" cannot get resource \"customresourcedefinitions\""}"#),
        is_for_crd,
    );
    cp.delete("n000").await?;
    mentions(
        cp.wait_problem("n000", "Rejected").await?,
        &["get", "customresourcedefinitions", "control plane"],
    )?;
    assert_eq!(ws.names().await?, names);

    // As on kcp, where a binding provides the kind.
    let _no_crd = control_plane.answer(Answer::Json(404, NO_CRD), is_for_crd);
    drop(refusal);
    ws.wait_gone("n000").await?;
    cp.wait_gone("n000").await?;
    let crds = t.control_plane.objects(CRD, "");
    crds.delete(&KIND.crd_name()).await?;
    crds.wait_gone(&KIND.crd_name()).await?;
    assert_eq!(ws.names().await?, names[1..]);
    Ok(())
}

#[tokio::test]
async fn a_parent_kind_that_is_not_served_for_now_keeps_its_inputs() -> Result<()> {
    const KIND: Kind = Kind::namespaced("unserved.example.com/v1", "Parent", "parents");
    let t = Scenario::hub("parent-unserved").await?;
    t.install_crd(KIND).await?;
    let related = json!([{"kind": "Secret", "direction": "down", "name": "db"}]);
    let mut operator = t.run(json!({"kinds": [KIND.with(json!({"related": related}))]})).await?;
    let (secrets, inputs) = t.sides(SECRET);
    secrets.create("db", json!({})).await?;
    t.push(KIND, "parent", size(1)).await?;
    let input = inputs.get("db").await?;

    operator.kill();
    let unserve = json!([{"op": "replace", "path": "/spec/versions/0/served", "value": false}]);
    t.workspace.objects(CRD, "").patch(&KIND.crd_name(), unserve).await?;
    eventually("the kind is not served", async || {
        t.workspace
            .request(http::Method::GET, "/apis/unserved.example.com/v1", &Value::Null)
            .await
            .err()
            .context("it is")
    })
    .await?;
    secrets.delete("db").await?;
    operator.restart()?;
    let unready = json!({"kinds": [{"kind": "Parent"}, {"kind": "Secret", "reason": "KindNotServed"}]});
    super::unless_deleted(&inputs, t.wait_status(unready)).await?;
    inputs.assert_untouched(&input).await
}

#[tokio::test]
async fn a_source_whose_owner_went_with_its_kind_keeps_its_copy() -> Result<()> {
    const OWNER: Kind = Kind::namespaced("owning.example.com/v1", "Owner", "owners");
    let t = Scenario::new("owner-kind-gone").await?;
    t.install_crd(OWNER).await?;
    let _operator = t.sync(&[OWNER, WIDGET]).await?;
    let ((owners, _), (cp, ws)) = (t.sides(OWNER), t.sides(WIDGET));
    t.push(OWNER, "parent", size(1)).await?;
    let parent = owners.get("parent").await?;
    // Somebody else's finalizer keeps the CRD terminating, as slow objects would.
    owners
        .create("slow", labelled("observed", json!({"metadata": {"finalizers": ["example.com/cleanup"]}})))
        .await?;
    let copy = t.push(WIDGET, "volume", owned_by(&parent, size(1))).await?;
    t.push(WIDGET, "unwanted", owned_by(&parent, size(1))).await?;
    cp.delete("unwanted").await?;
    ws.wait_gone("unwanted").await?;

    t.control_plane.objects(CRD, "").delete(&OWNER.crd_name()).await?;
    owners.wait_gone("parent").await?;
    // The garbage collector does this too, once it has discovered the new kind.
    let _ = cp.delete("volume").await;
    cp.wait_gone("volume").await?;
    ws.assert("volume", same_uid(&copy)).await?;
    owners.patch("slow", json!({"metadata": {"finalizers": null}})).await.map(drop)
}
