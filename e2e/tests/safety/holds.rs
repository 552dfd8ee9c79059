//! `holdDeletions` makes a kind's workspace deletes wait for approval, with or without a guard.

use crate::harness::prelude::*;

fn holding(when: &str) -> Value {
    json!({"kinds": [WIDGET.with(json!({"holdDeletions": when})), GADGET.entry()]})
}

/// Deletes a source, and expects its copy to go with no approval.
async fn assert_deletion_goes(t: &Scenario, kind: Kind, name: &str) -> Result<()> {
    let (cp, ws) = t.sides(kind);
    t.push(kind, name, size(1)).await?;
    cp.delete(name).await?;
    cp.wait_gone(name).await?;
    ws.assert_absent(name).await
}

#[tokio::test]
async fn a_hold_lasts_until_it_is_approved_or_withdrawn() -> Result<()> {
    let t = Scenario::new("hold-always").await?;
    let mut operator = t.run(holding("always")).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "db", size(1)).await?;
    let rescued = t.push(WIDGET, "rescued", size(1)).await?;

    cp.delete_all().await?;
    let token = t.wait_held(2).await?;
    let degraded = t.wait_condition("Degraded", json!({"status": "True", "reason": "DeletionsHeld"})).await?;
    mentions(&degraded["message"], &["kubectl annotate", &format!("{APPROVE_DELETIONS}={token}")])?;
    operator.wait_metric("syncer_held_deletions", &[("policy", &t.name)], 2.0).await?;
    assert_deletion_goes(&t, GADGET, "other-kind").await?;

    let table = t.home().kubectl(&["get", "syncpolicies", &t.name]).await?;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let column = rows[0].iter().position(|heading| *heading == "HELD").context("there is no column HELD")?;
    assert_eq!(rows[1][column], "2");
    let wide = t.home().kubectl(&["get", "syncpolicies", &t.name, "-o", "wide"]).await?;
    mentions(wide, &[&t.control_plane.address.to_string(), &t.workspace.address.to_string()])?;

    t.apply_policy(json!({"kinds": [WIDGET.entry(), GADGET.entry()]})).await?;
    t.wait_ready().await?;
    assert_deletion_goes(&t, WIDGET, "after-removal").await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;
    assert_deletion_goes(&t, WIDGET, "after-restart").await?;
    assert_eq!(t.wait_held(2).await?, token);
    ws.assert_untouched(&copy).await?;

    cp.annotate("rescued", RECONCILE_POLICY, "detach-on-delete").await?;
    ws.wait_for("rescued", labelled("observed", same_uid(&rescued))).await?;
    t.policies().annotate(&t.name, APPROVE_DELETIONS, t.wait_held(1).await?).await?;
    cp.wait_gone("db").await?;
    ws.assert_absent("db").await?;
    t.wait_status(json!({"heldDeletions": null})).await.map(drop)
}

#[tokio::test]
async fn deleting_a_namespace_is_held_and_deleting_one_object_is_not() -> Result<()> {
    let t = Scenario::new("hold-namespace").await?;
    let mut operator = t.run(holding("onNamespaceDeletion")).await?;
    assert_deletion_goes(&t, WIDGET, "single").await?;
    let copy = t.push(WIDGET, "db", size(1)).await?;
    t.push(GADGET, "other-kind", size(1)).await?;
    let ((_, ws), namespaces) = (t.sides(WIDGET), t.control_plane.objects(NAMESPACE, ""));

    namespaces.delete(&t.name).await?;
    let token = t.wait_held(1).await?;
    t.sides(GADGET).0.wait_gone("other-kind").await?;
    t.sides(GADGET).1.assert_absent("other-kind").await?;
    operator.restart()?;
    t.settle().await?;
    ws.assert_untouched(&copy).await?;

    t.policies().annotate(&t.name, APPROVE_DELETIONS, token).await?;
    ws.wait_gone("db").await?;
    namespaces.wait_gone(&t.name).await
}

#[tokio::test]
async fn a_namespace_whose_deletion_the_watch_has_not_shown_yet_holds_too() -> Result<()> {
    let t = Scenario::new("hold-unseen").await?;
    let control_plane = t.gate_remote().await?;
    let _operator = t.run(holding("onNamespaceDeletion")).await?;
    let (_, ws) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "db", size(1)).await?;

    let lag = control_plane.hold_events(NAMESPACE);
    let reads = control_plane.count(|call| call.path.ends_with("/namespaces/hold-unseen"));
    t.control_plane.objects(NAMESPACE, "").delete(&t.name).await?;
    reads.caught().await?;
    t.settle().await?;
    drop(lag);
    super::unless_deleted(&ws, t.wait_held(1)).await?;
    ws.assert_untouched(&copy).await
}

#[tokio::test]
async fn holds_neither_count_towards_the_guard_nor_trip_it() -> Result<()> {
    let t = Scenario::new("hold-guard").await?;
    let guard = json!({"deletionGuard": {"max": 2, "window": "1s"}});
    let mut operator = t.run(merged(holding("always"), guard)).await?;
    let untripped = json!({"heldDeletions": {"count": 3, "guardTripped": false}});
    let widgets = t.push_many(WIDGET, 3).await?;

    t.sides(WIDGET).0.delete_all().await?;
    t.wait_status(untripped.clone()).await?;
    assert_deletion_goes(&t, GADGET, "before-restart").await?;
    operator.restart()?;
    assert_deletion_goes(&t, GADGET, "after-restart").await?;
    t.wait_status(untripped).await?;

    let gadgets = t.push_many(GADGET, 3).await?;
    operator.kill();
    t.sides(GADGET).0.delete_all().await?;
    operator.restart()?;
    let status = t.wait_status(json!({"heldDeletions": {"count": 6}})).await?;
    assert_ne!(status["heldDeletions"]["guardTripped"], false);
    assert_eq!([t.sides(WIDGET).1.names().await?, t.sides(GADGET).1.names().await?], [widgets, gadgets]);

    t.policies().annotate(&t.name, APPROVE_DELETIONS, t.wait_held(6).await?).await?;
    t.wait_status(json!({"heldDeletions": null, "summary": {"full": 0}})).await.map(drop)
}

#[tokio::test]
async fn plan_warns_of_a_kind_that_holds_no_deletion() -> Result<()> {
    let t = Scenario::new("hold-plan").await?;
    let warns = async |spec: Value| {
        let output = t.syncer_with("plan", &spec).await?;
        let errors = output.stderr.clone();
        anyhow::Ok((output.success()? + &errors).contains("holdDeletions: never for Widget"))
    };
    assert!(warns(holding("never")).await?);
    assert!(!warns(holding("onNamespaceDeletion")).await?);
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_is_forced_out_and_made_again_deletes_nothing() -> Result<()> {
    let t = Scenario::new("forced-namespace").await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let copy = t.push(WIDGET, "db", size(1)).await?;
    operator.kill();
    let namespaces = t.sides(NAMESPACE).0;
    namespaces.delete(&t.name).await?;
    t.sides(WIDGET)
        .0
        .wait_until("db", |source| mentions(&source["metadata"], &["deletionTimestamp"]))
        .await?;
    let forced = namespaces.manifest(&t.name, json!({"spec": {"finalizers": []}})).to_string();
    let path = format!("{}/finalize", namespaces.path(&t.name));
    t.control_plane.text(http::Method::PUT, &path, "application/json", &forced).await?;
    namespaces.wait_gone(&t.name).await?;
    operator.restart()?;
    t.wait_status(json!({"problems": [{"name": "db", "reason": "NamespaceMissing"}]})).await?;

    t.control_plane.create_namespace(&t.name).await?;
    let token = t.wait_held(1).await?;
    t.sides(WIDGET).1.assert_untouched(&copy).await?;
    t.policies().annotate(&t.name, APPROVE_DELETIONS, token).await?;
    t.sides(WIDGET).1.wait_gone("db").await
}
