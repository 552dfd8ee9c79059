//! A write to an object that exists is conditional on the state that decided it. A gate holds the write while that state changes.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::prelude::*;
use crate::harness::{Call, Operator};

/// Syncs Widgets with a gate in front of the remote cluster.
async fn gated(name: &str, layout: Layout) -> Result<(Scenario, Gate, Operator)> {
    let t = Scenario::on(&Pair::shared().await?, name, layout).await?;
    let gate = Gate::start(&t.remote().as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let operator = t.sync(&[WIDGET]).await?;
    Ok((t, gate, operator))
}

fn writes_a_widget(call: &Call) -> bool {
    call.is_write() && call.path.contains("/widgets")
}

#[tokio::test]
async fn an_object_that_appears_just_before_our_create_is_not_overwritten() -> Result<()> {
    let (t, gate, _operator) = gated("race-create", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    let hold = gate.hold(writes_a_widget);
    cp.create("a", size(1)).await?;
    hold.caught().await?;
    cp.assert("a", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    let theirs = ws.create("a", size(2)).await?;
    drop(hold);

    cp.wait_for("a", merged(size(2), json!({"metadata": {"finalizers": [], "labels": {STATE: "observed"}}})))
        .await?;
    t.settle().await?;
    ws.assert_untouched(&theirs).await
}

#[tokio::test]
async fn an_object_relabelled_just_before_our_delete_is_not_deleted() -> Result<()> {
    let (t, gate, _operator) = gated("race-delete", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    let hold = gate.hold(writes_a_widget);
    cp.delete("a").await?;
    hold.caught().await?;
    let theirs = ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    drop(hold);

    cp.wait_for("a", json!({"metadata": {"deletionTimestamp": null, "labels": {STATE: "observed"}}})).await?;
    t.settle().await?;
    ws.assert_untouched(&theirs).await
}

#[tokio::test]
async fn an_object_replaced_just_before_our_write_is_left_alone() -> Result<()> {
    let (t, gate, _operator) = gated("race-replace", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    for name in ["updated", "deleted"] {
        t.push(WIDGET, name, size(1)).await?;
        let hold = gate.hold(writes_a_widget);
        if name == "updated" {
            cp.patch(name, size(2)).await?
        } else {
            cp.delete(name).await?
        };
        hold.caught().await?;
        ws.delete(name).await?;
        let theirs = ws.create(name, size(3)).await?;
        drop(hold);

        cp.wait_for(name, merged(size(3), state("observed"))).await?;
        t.settle().await?;
        ws.assert_untouched(&theirs).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_stale_cache_neither_changes_nor_deletes_what_was_handed_back() -> Result<()> {
    let (t, gate, _operator) = gated("race-stale", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "updated", size(1)).await?;
    t.push(WIDGET, "deleted", size(1)).await?;

    gate.pause_watches(true);
    let updated = ws.label("updated", MANAGEMENT_POLICY, "observed").await?;
    let deleted = ws.label("deleted", MANAGEMENT_POLICY, "observed").await?;
    let (_, ws_audit) = t.audits().await?;
    cp.patch("updated", size(2)).await?;
    cp.delete("deleted").await?;
    for name in ["updated", "deleted"] {
        let tried = async || ws_audit.named(name).requests().await?.pop().context("it has not");
        eventually("the operator acts on its stale cache", tried).await?;
    }
    gate.pause_watches(false);

    t.wait_status(json!({"summary": {"full": 0, "observed": 2}})).await?;
    tokio::try_join!(ws.assert_untouched(&updated), ws.assert_untouched(&deleted)).map(drop)
}

#[tokio::test]
async fn a_copy_that_the_cache_has_not_seen_is_not_left_behind() -> Result<()> {
    let (t, gate, _operator) = gated("race-unseen", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    gate.pause_watches(true);
    t.push(WIDGET, "a", size(1)).await?;
    cp.delete("a").await?;
    ws.wait_gone("a").await?;

    gate.pause_watches(false);
    cp.wait_gone("a").await?;
    t.settle().await?;
    tokio::try_join!(cp.assert_absent("a"), ws.assert_absent("a")).map(drop)
}

#[tokio::test]
async fn intent_that_appears_just_before_our_mirror_is_saved() -> Result<()> {
    let (t, gate, _operator) = gated("race-mirror", Layout::Agent).await?;
    let (cp, ws) = t.sides(WIDGET);
    let hold = gate.hold(writes_a_widget);
    ws.create("a", size(2)).await?;
    hold.caught().await?;
    cp.create("a", json!({"spec": {"intent": "mine"}})).await?;
    drop(hold);

    let mirror = cp.wait_for("a", merged(size(2), state("observed"))).await?;
    mentions(&mirror["metadata"]["annotations"][DISPLACED], &["mine"])
}

#[tokio::test]
async fn adoption_survives_a_crash_before_any_of_its_workspace_writes() -> Result<()> {
    let (t, gate, mut operator) = gated("race-adoption", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    // The writes are: share the fields, take the one that goes, and update.
    for allowed in 0..3 {
        let name = &format!("after-{allowed}");
        let original = t.mirror(WIDGET, name, json!({"spec": {"size": 1, "old": true}})).await?;
        let seen = AtomicUsize::new(0);
        let hold =
            gate.hold(move |call| writes_a_widget(call) && seen.fetch_add(1, Ordering::Relaxed) >= allowed);
        let adopt_and_edit = async {
            ws.label(name, MANAGEMENT_POLICY, "full").await?;
            cp.wait_for(name, state("full")).await?;
            cp.patch(name, json!({"spec": {"old": null}})).await?;
            let uid = &original["metadata"]["uid"];
            ws.wait_for(name, json!({"metadata": {"uid": uid}, "spec": {"size": 1, "old": null}})).await
        };
        let crash = async {
            hold.caught().await?;
            operator.kill();
            drop(hold);
            operator.restart()
        };
        tokio::try_join!(adopt_and_edit, crash)?;
    }
    Ok(())
}

#[tokio::test]
async fn an_object_handed_back_and_deleted_before_we_look_is_not_resurrected() -> Result<()> {
    let (t, gate, _operator) = gated("race-farewell", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    gate.pause_watches(true);
    ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    ws.delete("a").await?;
    gate.pause_watches(false);

    cp.wait_for("a", state("orphaned")).await?;
    t.settle().await?;
    ws.assert_absent("a").await
}
