//! `syncer deletions --undo`.

use super::kill_at;
use crate::harness::prelude::*;
use crate::tenants::related::{password, spec, with_input};

const CLEANUP: &str = "example.com/cleanup";

/// The pattern of a source that is back, and in step.
fn is_back(fields: Value) -> Value {
    let metadata = json!({"deletionTimestamp": null, "labels": {STATE: "full", IGNORE: null}, "annotations": {DELETION_HELD: null}});
    merged(fields, json!({"metadata": metadata}))
}

#[tokio::test]
async fn a_bulk_delete_is_undone_with_its_inputs_even_if_the_undo_is_killed() -> Result<()> {
    let t = Scenario::new("undo-bulk").await?.with_safe_defaults();
    let control_plane = t.gate_remote().await?;
    let mut operator = t.run(spec(json!({}))).await?;
    let ((cp, ws), (secrets, inputs)) = (t.sides(WIDGET), t.sides(SECRET));
    let undo = format!("deletions {} --undo --yes", t.name);
    mentions(
        t.syncer(&format!("{undo} --name db")).await?.failure()?,
        &["no deletion of db is held", "orphans"],
    )?;

    secrets.create("seed", password("b")).await?;
    let content =
        annotated(RECONCILE_POLICY, "manage", merged(with_input("seed"), labels(json!({"team": "a"}))));
    cp.by("argocd").apply("db", content.clone()).await?;
    let copy = ws.wait_for("db", json!({})).await?;
    let input = inputs.get("seed").await?;
    inputs.create("db-app", owned_by(&copy, password("c"))).await?;
    secrets.wait_for("db-app", state("observed")).await?;
    let others = t.push_many(WIDGET, 2).await?;
    tokio::try_join!(cp.delete_all(), secrets.delete("seed"))?;
    t.wait_held(3).await?;

    let creation = control_plane.hold(|call| call.is_for(WIDGET) && call.method == http::Method::POST);
    kill_at(t.admin_command(&undo)?, async { creation.caught().await.map(|()| creation) }).await?;
    t.syncer(&undo).await?.success()?;
    cp.wait_for("db", is_back(content)).await?;
    secrets.wait_for("seed", is_back(json!({"data": input["data"]}))).await?;
    secrets.wait_for("db-app", state("observed")).await?;
    t.wait_status(json!({"heldDeletions": null, "summary": {"full": 4, "orphaned": 0, "problems": 0}}))
        .await?;
    t.settle().await?;
    ws.assert("db", labelled("full", same_uid(&copy))).await?;
    inputs.assert("seed", labelled("full", same_uid(&input))).await?;
    assert_eq!(ws.names().await?[1..], others);
    assert_eq!(t.home().objects(SECRET, &t.operator_namespace).names().await?, ["remote"]);
    t.assert_silent_restart(&mut operator).await?;

    // The tool that applied the source still owns its fields, and the new source still owns its copy.
    cp.by("argocd").apply("db", annotated(ALLOW_DELETION, "true", with_input("seed"))).await?;
    ws.wait_for("db", labels(json!({"team": null}))).await?;
    cp.delete("db").await?;
    ws.wait_gone("db").await
}

#[tokio::test]
async fn a_namespace_is_put_back_once_nothing_else_keeps_it_from_going() -> Result<()> {
    let t = Scenario::hub("undo-namespace").await?.with_safe_defaults();
    let mut kinds = spec(json!({}));
    kinds["kinds"].as_array_mut().context("no kinds")?.push(JOB.entry());
    let _operator = crate::safety::defaults::join(&t, kinds).await?;
    let ((cp, ws), (secrets, inputs), namespaces) = (t.sides(WIDGET), t.sides(SECRET), t.sides(NAMESPACE).0);
    namespaces.label(&t.name, "team", "a").await?;
    secrets.create("seed", password("b")).await?;
    let copy = t.push(WIDGET, "db", with_input("seed")).await?;
    let job = t.push(JOB, "migrate", crate::workloads::job()).await?;
    let input = inputs.get("seed").await?;
    t.mirror(WIDGET, "mirrored", size(1)).await?;
    let unsynced = t.sides(CONFIG_MAP).0;
    unsynced.create("stuck", json!({"metadata": {"finalizers": [CLEANUP]}})).await?;

    namespaces.delete(&t.name).await?;
    t.wait_held(3).await?;
    // One name is enough, since the namespace comes back only when all of them have gone.
    let undo = format!("deletions {} --name db --undo --yes", t.name);
    let refusal = t.syncer(&format!("{undo} --timeout 1s")).await?.failure()?;
    mentions(
        refusal,
        &[&t.name, "still terminating", CLEANUP, "control plane", "run this again", "no policy syncs"],
    )?;

    unsynced.patch("stuck", json!({"metadata": {"finalizers": null}})).await?;
    t.syncer(&undo).await?.success()?;
    namespaces
        .assert(&t.name, json!({"metadata": {"labels": {"team": "a"}, "deletionTimestamp": null}}))
        .await?;
    cp.wait_for("db", is_back(with_input("seed"))).await?;
    cp.wait_for("mirrored", state("observed")).await?;
    t.wait_status(json!({"heldDeletions": null, "summary": {"full": 3, "orphaned": 0, "problems": 0}}))
        .await?;
    ws.assert("db", labelled("full", same_uid(&copy))).await?;
    inputs.assert("seed", labelled("full", same_uid(&input))).await?;
    t.sides(JOB).1.assert("migrate", labelled("full", same_uid(&job))).await.map(drop)
}
