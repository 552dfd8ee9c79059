//! A slow or failing namespace, kind or policy does not hold up another.

use crate::harness::prelude::*;

#[tokio::test]
async fn a_namespace_whose_writes_hang_holds_up_no_other() -> Result<()> {
    const SLOW: &str = "slow-admission-stuck";
    let t = Scenario::hub("slow-admission").await?;
    t.create_namespace(SLOW).await?;
    let workspace = t.gate_remote().await?;
    let _operator =
        t.run(json!({"kinds": [WIDGET.entry()], "namespaces": {"include": [t.name, SLOW]}})).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "old", size(1)).await?;

    // To the operator, this is an admission webhook that does not answer.
    let admission = workspace.hold(|call| call.path.contains(SLOW) && call.method != http::Method::GET);
    // More than --concurrency, so that they could take every place.
    for number in 0..100 {
        t.sides_in(WIDGET, SLOW).0.create(&format!("n{number}"), size(1)).await?;
    }
    admission.caught().await?;
    cp.patch("old", size(2)).await?;
    t.push(WIDGET, "new", size(1)).await?;
    ws.wait_for("old", size(2)).await?;
    assert_eq!(admission.abandoned(), 0, "the healthy namespace waited until stuck writes timed out");

    let degraded = t.wait_condition("Degraded", json!({"status": "True", "reason": "ProblemsFound"})).await?;
    mentions(&degraded["message"], &[SLOW])?;
    drop(admission);
    t.wait_status(json!({"summary": {"full": 102, "problems": 0}})).await.map(drop)
}

#[tokio::test]
async fn a_policy_edit_makes_no_kind_wait_for_another_kinds_write() -> Result<()> {
    const ADDED: &str = "edit-stalls-added";
    let t = Scenario::hub("edit-stalls").await?;
    t.create_namespace(ADDED).await?;
    let workspace = t.gate_remote().await?;
    let _operator = t.sync(&[WIDGET, GADGET]).await?;
    let (cp, ws) = t.sides(GADGET);
    t.push(GADGET, "a", size(1)).await?;

    let slow = workspace.hold(|call| call.is_for(WIDGET) && call.is_write());
    t.sides(WIDGET).0.create("slow", size(1)).await?;
    slow.caught().await?;
    let namespaces = json!({"include": [t.name, ADDED]});
    t.apply_policy(json!({"kinds": [WIDGET.entry(), GADGET.entry()], "namespaces": namespaces})).await?;
    t.sides_in(GADGET, ADDED).0.create("b", size(1)).await?;
    t.sides_in(GADGET, ADDED).1.wait_for("b", size(1)).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    assert_eq!(slow.abandoned(), 0, "the Gadgets waited until the Widget's write was given up");

    drop(slow);
    t.sides(WIDGET).1.wait_for("slow", size(1)).await?;
    t.wait_ready().await.map(drop)
}

#[tokio::test]
async fn a_namespace_that_takes_its_role_with_it_stops_no_other() -> Result<()> {
    const DOOMED: &str = "lost-role-doomed";
    let t = Scenario::new("lost-role").await?;
    t.create_namespace(DOOMED).await?;
    let reads = json!([
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get"]},
    ]);
    let writes =
        json!([{"apiGroups": ["*"], "resources": ["widgets", "widgets/status", "events"], "verbs": ["*"]}]);
    t.control_plane.grant(&t.user, "", reads).await?;
    for namespace in [&t.name, DOOMED] {
        t.control_plane.grant(&t.user, namespace, writes.clone()).await?;
        t.sides_in(WIDGET, namespace).0.create("db", size(1)).await?;
    }
    let control_plane = Gate::start(&t.control_plane.as_user(&t.user)?).await?;
    t.connect_through(&control_plane.cluster).await?;
    let spec = json!({
        "kinds": [WIDGET.entry()],
        "namespaces": {"include": [t.name, DOOMED]},
        "deletionGuard": {"max": 5, "window": "1s"},
    });
    let _operator = t.run(spec).await?;
    let (cp, ws) = t.sides(WIDGET);

    // The Role is gone before the operator can take its finalizer off.
    let too_late = control_plane.hold(|call| call.path.contains(DOOMED) && call.is_write());
    let namespaces = t.control_plane.objects(NAMESPACE, "");
    namespaces.delete(DOOMED).await?;
    let as_operator = t.control_plane.as_user(&t.user)?.objects(WIDGET, DOOMED);
    eventually("the Role is gone", async || as_operator.list().await.err().context("it is not")).await?;
    drop(too_late);
    let refused = control_plane.count(|call| call.path.contains(DOOMED) && call.is_watch());
    let relisted = control_plane.count(|call| call.path.contains(DOOMED) && call.is_list_of(WIDGET));
    control_plane.end_watches();
    tokio::select! {
        asked = refused.caught() => asked?,
        asked = relisted.caught() => asked?,
    }

    let names_it = |policy: &Value| mentions(&policy["status"]["conditions"], &[DOOMED, "syncer rbac"]);
    t.policies().wait_until(&t.name, names_it).await?;
    cp.patch("db", size(2)).await?;
    ws.wait_for("db", size(2)).await?;
    cp.delete("db").await?;
    cp.wait_gone("db").await?;
    ws.assert_absent("db").await?;

    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    t.control_plane.grant(&t.user, "", everything).await?;
    t.sides_in(WIDGET, DOOMED).0.wait_gone("db").await?;
    t.wait_ready().await.map(drop)
}

#[tokio::test]
async fn adding_a_policy_causes_no_request_for_the_others() -> Result<()> {
    const ADDED: &str = "undisturbed-added";
    let t = Scenario::hub("undisturbed").await?;
    t.create_namespace(ADDED).await?;
    let _operator = t.sync(&[WIDGET, SECRET]).await?;
    t.push(WIDGET, "a", size(1)).await?;
    t.push(SECRET, "a", json!({})).await?;
    t.settle().await?;
    let (above, below) = t.audits().await?;

    let connection = t.connection(ADDED, &t.workspace.as_admin(ADDED)?).await?;
    let spec = json!({"kinds": [WIDGET.entry(), SECRET.entry()], "namespaces": {"include": [ADDED]}});
    t.policies().apply(ADDED, t.policy(merged(connection, spec))).await?;
    t.sides_in(SECRET, ADDED).0.create("b", json!({})).await?;
    t.policies().wait_for(ADDED, json!({"status": {"summary": {"full": 1}}})).await?;
    t.settle().await?;

    let mut requests = below.requests().await?;
    requests.extend(above.in_namespace(&t.name).requests().await?);
    requests.extend(above.of(SYNC_POLICY).named(&t.name).requests().await?);
    ensure!(requests.is_empty(), "{requests:#?}");
    Ok(())
}
