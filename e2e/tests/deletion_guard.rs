//! The deletion guard holds a burst of deletions until a person approves it.

use crate::harness::prelude::*;

async fn push_all(t: &Scenario, names: impl Iterator<Item = String>) -> Result<()> {
    let (cp, ws) = t.sides(WIDGET);
    let names: Vec<_> = names.collect();
    for name in &names {
        cp.create(name, size(1)).await?;
    }
    for name in &names {
        ws.wait_for(name, size(1)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn two_hundred_deletions_wait_for_approval() -> Result<()> {
    let t = Scenario::new("guard-burst").await?;
    let mut operator =
        t.run(json!({"kinds": [WIDGET.entry()], "deletionGuard": {"max": 20, "window": "5s"}})).await?;
    let (cp, ws) = t.sides(WIDGET);
    push_all(&t, (0..200).map(|number| format!("w{number}"))).await?;
    let (_, ws_audit) = t.audits().await?;

    cp.delete_all().await?;
    let token = t.wait_held(200).await?;
    let degraded = t.wait_condition("Degraded", json!({"status": "True", "reason": "DeletionsHeld"})).await?;
    mentions(&degraded["message"], &["kubectl annotate", &format!("{APPROVE_DELETIONS}={token}")])?;

    // Neither a wrong token, nor a restart, nor the end of the window lets them go.
    t.policies().annotate(&t.name, APPROVE_DELETIONS, "yes").await?;
    operator.restart()?;
    t.settle().await?;
    t.outlast("5s").await?;
    t.settle().await?;
    ws_audit.of(WIDGET).assert_no_writes().await?;
    assert_eq!(t.wait_held(200).await?, token);

    t.policies().annotate(&t.name, APPROVE_DELETIONS, token).await?;
    t.wait_status(json!({"heldDeletions": null, "summary": {"full": 0}})).await?;
    assert_eq!([cp.names().await?, ws.names().await?].concat(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_token_covers_only_the_deletions_that_it_counted() -> Result<()> {
    let t = Scenario::new("guard-token").await?;
    let _operator =
        t.run(json!({"kinds": [WIDGET.entry()], "deletionGuard": {"max": 1, "window": "3s"}})).await?;
    let (cp, ws) = t.sides(WIDGET);
    push_all(&t, ["a", "b", "rescued"].into_iter().map(String::from)).await?;
    cp.delete_all().await?;
    t.wait_held(3).await?;

    cp.annotate("rescued", RECONCILE_POLICY, "detach-on-delete").await?;
    ws.wait_for("rescued", labelled("observed", size(1))).await?;
    t.policies().annotate(&t.name, APPROVE_DELETIONS, t.wait_held(2).await?).await?;
    t.wait_status(json!({"heldDeletions": null, "summary": {"full": 0}})).await?;

    // The same names again, with the old approval still on the policy.
    push_all(&t, ["a", "b"].into_iter().map(String::from)).await?;
    tokio::try_join!(cp.delete("a"), cp.delete("b"))?;
    t.wait_held(2).await?;
    t.outlast("3s").await?;
    t.settle().await?;
    assert_eq!(ws.names().await?, ["a", "b", "rescued"]);
    Ok(())
}

#[tokio::test]
async fn a_few_deletions_only_wait_out_the_window() -> Result<()> {
    let t = Scenario::new("guard-few").await?;
    let _operator =
        t.run(json!({"kinds": [WIDGET.entry()], "deletionGuard": {"max": 2, "window": "3s"}})).await?;
    let (cp, ws) = t.sides(WIDGET);
    push_all(&t, ["a", "b"].into_iter().map(String::from)).await?;
    let (_, ws_audit) = t.audits().await?;

    let asked = jiff::Timestamp::now();
    cp.delete_all().await?;
    tokio::try_join!(ws.wait_gone("a"), ws.wait_gone("b"))?;
    let deletes = ws_audit.of(WIDGET).writes().await?;
    assert_eq!(deletes.len(), 2, "{deletes:#?}");
    for delete in deletes {
        // A deletion timestamp is rounded down to the second.
        assert!(delete.received.duration_since(asked).as_secs() >= 2, "{delete:?} did not wait");
    }
    Ok(())
}
