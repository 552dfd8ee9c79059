//! Full objects: content goes down, and drift is repaired.

use crate::harness::prelude::*;

#[tokio::test]
async fn content_and_removals_go_down_for_every_shape_of_kind() -> Result<()> {
    let t = Scenario::new("full-content").await?;
    let own = REGION.with(json!({"selector": {"matchLabels": {TEST_LABEL: t.name}}}));
    let _operator = t.run(json!({"kinds": [WIDGET.entry(), GADGET.entry(), own]})).await?;
    let (cp_id, ws_id) = (t.control_plane.id().await?, t.workspace.id().await?);
    let name = &t.name;

    for kind in [WIDGET, GADGET, REGION] {
        let (cp, ws) = t.sides(kind);
        let content = json!({
            "metadata": {"labels": {TEST_LABEL: name, "team": "a"}, "annotations": {"note": "hello"}},
            "spec": {"size": 1, "zones": ["a", "b"], "backup": {"hour": 3}},
            "extra": "a top-level field",
        });
        check(&t.push(kind, name, content.clone()).await?, &labelled("full", content))?;
        let id =
            |cluster: &str| annotations(json!({RESOURCE_ID: format!("{cluster}/{}/{name}", cp.namespace)}));
        cp.assert(name, id(&ws_id)).await?;
        ws.assert(name, id(&cp_id)).await?;

        let edit = json!({
            "metadata": {"labels": {"team": null}, "annotations": {"note": null}},
            "spec": {"size": 2, "zones": ["b"], "backup": null},
            "extra": null,
        });
        cp.patch(name, edit.clone()).await?;
        ws.wait_for(name, edit).await?;
        ws.patch_status(name, json!({"phase": "Running"})).await?;
        cp.wait_for(name, json!({"status": {"phase": "Running"}})).await?;

        cp.delete(name).await?;
        cp.wait_gone(name).await?;
        ws.assert_absent(name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_belongs_to_one_cluster_does_not_cross() -> Result<()> {
    let t = Scenario::new("local-metadata").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let (applied, part_of) =
        ("kubectl.kubernetes.io/last-applied-configuration", "applyset.kubernetes.io/part-of");

    for (name, source, target) in [("down", &cp, &ws), ("up", &ws, &cp)] {
        let long_name = "owner-".repeat(20) + "end";
        let owner = source.cluster.objects(GADGET, &t.name).create(&long_name, json!({})).await?;
        let uid = &owner["metadata"]["uid"];
        let metadata = json!({
            "finalizers": ["example.com/keep"],
            "ownerReferences": [GADGET.with(json!({"name": long_name, "uid": uid}))],
            "labels": {part_of: "set", "sync.entigo.com/other": "x"},
            "annotations": {applied: "{}", RECONCILE_POLICY: "manage", "serviceoperator.azure.com/reconcile-policy": "skip"},
        });
        source.create(name, json!({"metadata": metadata})).await?;
        let copied = json!({
            "finalizers": [],
            "ownerReferences": [],
            "labels": {
                part_of: null, "sync.entigo.com/other": null, MANAGED_BY: null,
                OWNER_NAME: long_name[..63], OWNER_GROUP_KIND: "Gadget.test.example.com", OWNER_UID: uid,
            },
            "annotations": {applied: null, RECONCILE_POLICY: null, "serviceoperator.azure.com/reconcile-policy": "skip"},
        });
        target.wait_for(name, json!({"metadata": copied})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn drift_is_repaired_and_what_controllers_add_stays() -> Result<()> {
    let t = Scenario::new("drift").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let first = t.push(WIDGET, "a", merged(size(1), labels(json!({"team": "a"})))).await?;

    ws.by("provider")
        .patch("a", json!({"spec": {"size": 9}, "metadata": {"labels": {"team": null}}}))
        .await?;
    ws.wait_for("a", merged(size(1), labels(json!({"team": "a"})))).await?;

    ws.by("provider").patch("a", json!({"spec": {"zone": "late-initialised"}})).await?;
    let patch = r#"{"spec": {"debug": true}, "metadata": {"labels": {"by-hand": "yes"}}}"#;
    t.workspace.kubectl(&["patch", "widget", "a", "-n", &t.name, "--type=merge", "-p", patch]).await?;
    ws.wait_for("a", json!({"spec": {"debug": null}})).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    t.settle().await?;
    ws.assert("a", json!({"spec": {"zone": "late-initialised"}, "metadata": {"labels": {"by-hand": "yes"}}}))
        .await?;
    cp.assert("a", json!({"spec": {"zone": null}})).await?;

    ws.delete("a").await?;
    let second = ws.wait_for("a", labelled("full", size(2))).await?;
    assert_ne!(first["metadata"]["uid"], second["metadata"]["uid"]);
    Ok(())
}

#[tokio::test]
async fn managed_by_is_copied_once_and_never_changed_in_the_workspace() -> Result<()> {
    let t = Scenario::new("managed-by").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let managed_by = |manager: Value| labels(json!({MANAGED_BY: manager}));

    check(&t.push(WIDGET, "a", size(1)).await?, &managed_by(Value::Null))?;
    cp.label("a", MANAGED_BY, "entigo-web").await?;
    ws.wait_for("a", managed_by("entigo-web".into())).await?;
    for (step, manager) in [(2, json!("Helm")), (3, Value::Null)] {
        cp.patch("a", json!({"spec": {"size": step}, "metadata": {"labels": {MANAGED_BY: manager}}})).await?;
        check(&ws.wait_for("a", size(step)).await?, &managed_by("entigo-web".into()))?;
    }

    t.mirror(WIDGET, "b", managed_by("Helm".into())).await?;
    cp.assert("b", managed_by("Helm".into())).await.map(drop)
}

#[tokio::test]
async fn copies_with_argo_cd_marks_cannot_be_pruned() -> Result<()> {
    let t = Scenario::new("argo-marks").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let (sync, compare) = ("argocd.argoproj.io/sync-options", "argocd.argoproj.io/compare-options");
    let tracked = annotations(
        json!({"argocd.argoproj.io/tracking-id": "shop:test.example.com/Widget:a/b", sync: "Validate=false"}),
    );
    t.push(WIDGET, "down", tracked.clone()).await?;
    t.mirror(WIDGET, "up", tracked.clone()).await?;
    check(&t.push(WIDGET, "untracked", size(1)).await?, &annotations(json!({sync: null, compare: null})))?;
    t.settle().await?;

    for (name, source, copy) in [("down", &cp, &ws), ("up", &ws, &cp)] {
        let marks = &copy.get(name).await?["metadata"]["annotations"];
        mentions(&marks[sync], &["Validate=false", "Prune=false", "Delete=false"])?;
        mentions(&marks[compare], &["IgnoreExtraneous"])?;
        mentions(&marks["argocd.argoproj.io/tracking-id"], &["shop:"])?;
        check(&source.assert(name, tracked.clone()).await?, &annotations(json!({compare: null})))?;
    }

    // The sources swap places, and the former copy's additions must not become its content.
    ws.label("down", MANAGEMENT_POLICY, "observed").await?;
    cp.wait_for("down", state("observed")).await?;
    ws.label("down", MANAGEMENT_POLICY, "full").await?;
    cp.wait_for("down", state("full")).await?;
    t.settle().await?;
    check(&cp.assert("down", tracked).await?, &annotations(json!({compare: null})))
}

#[tokio::test]
async fn an_update_that_keeps_failing_is_a_problem_however_busy_the_copy_is() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "busy-and-failing", Layout::Hub).await?;
    let gate = Gate::start(&t.workspace.as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;

    let outage = gate.refuse(500, |call| call.method == http::Method::PATCH);
    cp.patch("a", size(2)).await?;
    eventually("the failure shows, and status comes up", async || {
        ws.patch_status("a", json!({"phase": "Busy", "beat": fastrand::u32(..)})).await?;
        let source = cp.assert("a", json!({"status": {"phase": "Busy"}})).await?;
        mentions(&source["metadata"]["annotations"][PROBLEM], &["Rejected"])
    })
    .await?;
    drop(outage);
    ws.wait_for("a", size(2)).await?;
    cp.wait_no_problem("a").await.map(drop)
}
