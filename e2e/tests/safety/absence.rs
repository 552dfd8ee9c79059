//! An object is absent only when the expected cluster says so by name.

use super::unless_deleted;
use crate::harness::Call;
use crate::harness::prelude::*;

/// The two ways to say 404 that prove nothing about an object.
const NAMELESS: [(&str, Answer); 2] =
    [("proxy", Answer::ProxyNotFound), ("status", Answer::NotFoundWithoutDetails)];

fn is_about_db(call: &Call) -> bool {
    call.path.ends_with("/widgets/db")
}

#[tokio::test]
async fn a_workspace_that_answers_everything_with_404_is_an_outage() -> Result<()> {
    let case = async |(name, answer): (&str, Answer)| {
        let t = Scenario::hub(&format!("no-route-{name}")).await?;
        let workspace = t.gate_remote().await?;
        let _operator = t.sync(&[WIDGET]).await?;
        let (cp, ws) = t.sides(WIDGET);
        t.push(WIDGET, "db", size(1)).await?;

        let no_route = workspace.answer(answer, |_| true);
        workspace.end_watches();
        t.wait_condition("Ready", json!({"status": "False"})).await?;
        cp.delete("db").await?;
        unless_deleted(&cp, no_route.caught_at_least(no_route.count() + 4)).await?;
        t.wait_not_ready("ClusterUnreachable").await?;
        t.settle().await?;
        cp.assert("db", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;

        drop(no_route);
        cp.wait_gone("db").await?;
        ws.assert_absent("db").await
    };
    futures::future::try_join_all(NAMELESS.map(case)).await.map(drop)
}

#[tokio::test]
async fn a_404_that_names_no_object_frees_no_source_and_expires_no_mirror() -> Result<()> {
    let t = Scenario::hub("nameless-404").await?;
    let workspace = t.gate_remote().await?;
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "orphans": {"deleteAfter": "1s"}})).await?;
    let (cp, ws) = t.sides(WIDGET);
    for (_, answer) in NAMELESS {
        t.push(WIDGET, "db", size(1)).await?;
        let not_found = workspace.answer(answer, is_about_db);
        cp.delete("db").await?;
        unless_deleted(&cp, not_found.caught_at_least(3)).await?;
        drop(not_found);
        cp.wait_gone("db").await?;
        ws.assert_absent("db").await?;

        t.mirror(WIDGET, "db", size(1)).await?;
        let not_found = workspace.answer(answer, is_about_db);
        ws.delete("db").await?;
        unless_deleted(&cp, not_found.caught_at_least(2)).await?;
        drop(not_found);
        cp.wait_gone("db").await?;
    }
    Ok(())
}

/// A hub whose workspace is behind a gate, and another cluster that has a namespace of the same name.
async fn hub_and_stranger(name: &str) -> Result<(Scenario, Gate, Scenario)> {
    let stranger = Scenario::on(&Pair::with_second_workspace().await?, name, Layout::Hub).await?;
    let t = Scenario::hub(name).await?;
    let gate = t.gate_remote().await?;
    Ok((t, gate, stranger))
}

#[tokio::test]
async fn another_cluster_at_the_address_cannot_say_that_an_object_is_gone() -> Result<()> {
    let (t, gate, stranger) = hub_and_stranger("stranger-404").await?;
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "orphans": {"deleteAfter": "1s"}})).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.mirror(WIDGET, "db", size(1)).await?;
    t.settle().await?;

    // The open watch reports the deletion, and the read that should confirm it reaches the stranger.
    gate.route_to(&stranger.workspace.as_admin(&t.user)?)?;
    ws.delete("db").await?;
    let noticed = json!({"clusters": {"workspace": stranger.workspace.id().await?}});
    unless_deleted(&cp, t.wait_status(noticed)).await?;
    t.settle().await?;
    cp.assert("db", json!({})).await?;

    gate.move_to(&t.workspace.as_admin(&t.user)?)?;
    cp.wait_gone("db").await
}

#[tokio::test]
async fn a_new_watch_notices_another_cluster_at_the_address() -> Result<()> {
    let (t, gate, stranger) = hub_and_stranger("stranger-watch").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    // As a policy that once had this kind left it.
    let claim = format!("{}/{}/password", t.workspace.id().await?, t.name);
    t.sides(SECRET).0.create("password", annotated(RESOURCE_ID, &claim, json!({}))).await?;

    gate.route_to(&stranger.workspace.as_admin(&t.user)?)?;
    t.apply_policy(json!({"kinds": [WIDGET.entry(), SECRET.entry()]})).await?;
    t.wait_status(json!({"kinds": [{"ready": true}, {"ready": true}]})).await?;
    stranger.sides(SECRET).1.assert_absent("password").await?;
    t.wait_status(json!({
        "clusters": {"workspace": stranger.workspace.id().await?},
        "problems": [{"name": "password", "reason": "ClaimedElsewhere"}],
    }))
    .await
    .map(drop)
}
