//! A delete rests on what the API servers say at that moment, not on a cache or an earlier answer.

use std::time::Duration;

use super::unless_deleted;
use crate::harness::prelude::*;
use crate::harness::{Call, Operator};

/// Longer than the 5 s for which a delete may rely on its reads.
const TOO_OLD: u32 = 6;

fn is_read_of_policy(call: &Call) -> bool {
    call.method == http::Method::GET && call.path.contains("/syncpolicies/")
}

fn detaching() -> Value {
    json!({"kinds": [WIDGET.entry()], "defaultReconcilePolicy": "detach-on-delete"})
}

/// Starts a hub with one full Widget, `db`. Then makes `change` to the policy and deletes the source, while
/// the operator's watch on policies lags. Returns the copy as it was, and what must keep running.
async fn delete_after_unseen<T>(
    t: &Scenario,
    change: impl AsyncFnOnce() -> Result<T>,
) -> Result<(Value, (Operator, Gate))> {
    let (operator, home) = t.run_behind_gate(json!({"kinds": [WIDGET.entry()]})).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "db", size(1)).await?;
    // A status write that is still to come would bring the changed policy back with its answer.
    t.settle().await?;

    let _lag = home.hold_events(SYNC_POLICY);
    change().await?;
    let reads = home.count(is_read_of_policy);
    cp.delete("db").await?;
    unless_deleted(&ws, reads.caught()).await?;
    Ok((copy, (operator, home)))
}

async fn assert_detached(t: &Scenario, copy: &Value) -> Result<()> {
    let (cp, ws) = t.sides(WIDGET);
    eventually("the source is gone", async || match cp.find("db").await? {
        Some(object) => check(&object, &json!({"metadata": {"deletionTimestamp": null}})),
        None => Ok(()),
    })
    .await?;
    ws.assert("db", labelled("observed", same_uid(copy))).await.map(drop)
}

#[tokio::test]
async fn an_unseen_change_to_detach_keeps_the_copy() -> Result<()> {
    let t = Scenario::hub("stale-detach").await?;
    let (copy, _running) = delete_after_unseen(&t, async || t.apply_policy(detaching()).await).await?;
    assert_detached(&t, &copy).await
}

#[tokio::test]
async fn an_unseen_suspension_keeps_the_copy_until_the_policy_resumes() -> Result<()> {
    let t = Scenario::hub("stale-suspend").await?;
    let suspend = async || t.apply_policy(json!({"kinds": [WIDGET.entry()], "suspend": true})).await;
    let (copy, _running) = delete_after_unseen(&t, suspend).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.wait_condition("Ready", json!({"reason": "Suspended"})).await?;
    t.settle().await?;
    ws.assert_untouched(&copy).await?;

    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    cp.wait_gone("db").await?;
    ws.assert_absent("db").await
}

#[tokio::test]
async fn an_unseen_deletion_of_the_policy_keeps_the_copy() -> Result<()> {
    let t = Scenario::hub("stale-deleted").await?;
    let (copy, _running) = delete_after_unseen(&t, async || t.policies().delete(&t.name).await).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.policies().wait_gone(&t.name).await?;
    cp.wait_gone("db").await?;
    ws.assert_untouched(&copy).await
}

#[tokio::test]
async fn a_policy_made_anew_at_the_same_generation_is_another_policy() -> Result<()> {
    let t = Scenario::hub("stale-anew").await?;
    let replace = async || {
        let old = t.policies().patch(&t.name, json!({"metadata": {"finalizers": null}})).await?;
        t.policies().delete(&t.name).await?;
        let new = t.apply_policy(detaching()).await?;
        check(&new["metadata"]["generation"], &old["metadata"]["generation"])
    };
    let (copy, _running) = delete_after_unseen(&t, replace).await?;
    assert_detached(&t, &copy).await
}

#[tokio::test]
async fn an_unseen_removal_of_delete_after_keeps_the_mirror() -> Result<()> {
    let t = Scenario::hub("stale-expiry").await?;
    let expiring = json!({"kinds": [WIDGET.entry()], "orphans": {"deleteAfter": "1s"}});
    let (_operator, home) = t.run_behind_gate(expiring).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.mirror(WIDGET, "db", size(1)).await?;
    t.settle().await?;

    let lag = home.hold_events(SYNC_POLICY);
    let status_writes = home.hold(|call| call.is_for(SYNC_POLICY) && call.is_write());
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let reads = home.count(is_read_of_policy);
    ws.delete("db").await?;
    unless_deleted(&cp, reads.caught()).await?;
    drop((lag, status_writes));
    t.wait_ready().await?;
    t.settle().await?;
    cp.assert("db", state("orphaned")).await.map(drop)
}

#[tokio::test]
async fn a_policy_that_cannot_be_read_deletes_nothing() -> Result<()> {
    let t = Scenario::hub("unreadable-policy").await?;
    let (_operator, home) = t.run_behind_gate(json!({"kinds": [WIDGET.entry()]})).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "db", size(1)).await?;

    let refusal = home.refuse(503, is_read_of_policy);
    cp.delete("db").await?;
    unless_deleted(&ws, refusal.caught_at_least(2)).await?;
    ws.assert_untouched(&copy).await?;
    drop(refusal);
    cp.wait_gone("db").await?;
    ws.assert_absent("db").await
}

#[tokio::test]
async fn an_answer_that_comes_late_is_asked_for_again() -> Result<()> {
    let t = Scenario::hub("late-answer").await?;
    let (_operator, home) = t.run_behind_gate(json!({"kinds": [WIDGET.entry()]})).await?;
    let (cp, _) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "db", size(1)).await?;

    let lag = home.hold_events(NAMESPACE);
    let answer = home.hold_answer(|call| call.path.ends_with("/namespaces/late-answer"));
    cp.delete("db").await?;
    answer.caught().await?;
    t.control_plane.objects(NAMESPACE, "").annotate(&t.name, RECONCILE_POLICY, "detach-on-delete").await?;
    // This is the fault, a slow answer, and not a wait for the operator.
    tokio::time::sleep(Duration::from_secs(TOO_OLD.into())).await;
    let asked_again = home.count(|call| call.path.ends_with("/namespaces/late-answer"));
    drop(answer);
    unless_deleted(&t.sides(WIDGET).1, asked_again.caught()).await?;
    drop(lag);
    assert_detached(&t, &copy).await
}

#[tokio::test]
async fn a_throttled_delete_is_decided_again() -> Result<()> {
    let t = Scenario::hub("throttled-delete").await?;
    let workspace = t.gate_remote().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, _) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "db", size(1)).await?;

    let throttle = workspace.answer(Answer::Throttled { retry_after: TOO_OLD }, Call::is_delete);
    cp.delete("db").await?;
    throttle.caught().await?;
    cp.annotate("db", RECONCILE_POLICY, "detach-on-delete").await?;
    drop(throttle);
    assert_detached(&t, &copy).await
}
