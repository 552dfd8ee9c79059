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

/// Waits until so many deletions are held, and returns their token.
async fn held(t: &Scenario, count: usize) -> Result<String> {
    let status = t.wait_status(json!({"heldDeletions": {"count": count}})).await?;
    Ok(status["heldDeletions"]["token"].as_str().context("there is no token")?.into())
}

async fn delete_all(objects: &Objects) -> Result<()> {
    objects.cluster.request(http::Method::DELETE, &objects.path(""), &Value::Null).await.map(drop)
}

#[tokio::test]
async fn two_hundred_deletions_wait_for_approval() -> Result<()> {
    let t = Scenario::new("guard-burst").await?;
    let mut operator =
        t.run(json!({"kinds": [WIDGET.entry()], "deletionGuard": {"max": 20, "window": "5s"}})).await?;
    let (cp, ws) = t.sides(WIDGET);
    push_all(&t, (0..200).map(|number| format!("w{number}"))).await?;
    let (_, ws_audit) = t.audits().await?;

    delete_all(&cp).await?;
    let token = held(&t, 200).await?;
    let degraded = t.wait_condition("Degraded", json!({"status": "True", "reason": "DeletionsHeld"})).await?;
    mentions(&degraded["message"], &["kubectl annotate", &format!("{APPROVE_DELETIONS}={token}")])?;

    // Neither a wrong token, nor a restart, nor the end of the window lets them go.
    t.policies().annotate(&t.name, APPROVE_DELETIONS, "yes").await?;
    operator.restart()?;
    for _ in 0..3 {
        t.settle().await?;
    }
    ws_audit.of(WIDGET).assert_no_writes().await?;
    assert_eq!(held(&t, 200).await?, token);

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
    delete_all(&cp).await?;
    held(&t, 3).await?;

    cp.annotate("rescued", RECONCILE_POLICY, "detach-on-delete").await?;
    ws.wait_for("rescued", labelled("observed", size(1))).await?;
    t.policies().annotate(&t.name, APPROVE_DELETIONS, held(&t, 2).await?).await?;
    t.wait_status(json!({"heldDeletions": null, "summary": {"full": 0}})).await?;

    // The same names again, with the old approval still on the policy.
    push_all(&t, ["a", "b"].into_iter().map(String::from)).await?;
    tokio::try_join!(cp.delete("a"), cp.delete("b"))?;
    held(&t, 2).await?;
    t.settle().await?;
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
    delete_all(&cp).await?;
    tokio::try_join!(ws.wait_gone("a"), ws.wait_gone("b"))?;
    for delete in ws_audit.of(WIDGET).writes().await? {
        // A deletion timestamp is rounded down to the second.
        assert!(delete.received.duration_since(asked).as_secs() >= 2, "{delete:?} did not wait");
    }
    Ok(())
}
