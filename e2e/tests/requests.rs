//! What the operator costs the API servers, counted in their audit logs.

use crate::harness::Audit;
use crate::harness::prelude::*;

/// The requests about one kind, watches aside, as `verb` or `verb/subresource`.
async fn requests(audit: &Audit, kind: Kind) -> Result<Vec<String>> {
    let requests = audit.of(kind).requests().await?.into_iter().filter(|request| request.verb != "watch");
    let verb = |write| if write { "write" } else { "read" };
    Ok(requests
        .map(|request| {
            format!("{}/{}", verb(request.is_write()), request.subresource).trim_end_matches('/').into()
        })
        .collect())
}

/// Runs `step`, and checks all that the operator then asks of the control plane and of the workspace.
async fn costs<T>(
    t: &Scenario,
    kind: Kind,
    step: impl Future<Output = Result<T>>,
    expected: [&[&str]; 2],
) -> Result<()> {
    let (cp_audit, ws_audit) = t.audits().await?;
    step.await?;
    t.settle().await?;
    assert_eq!([requests(&cp_audit, kind).await?, requests(&ws_audit, kind).await?], expected);
    cp_audit.of(EVENT).assert_no_writes().await?;
    ws_audit.of(EVENT).assert_no_writes().await
}

#[tokio::test]
async fn a_full_object_costs_two_writes_and_each_change_one() -> Result<()> {
    let t = Scenario::new("cost-full").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let running = json!({"phase": "Running", "observedGeneration": 1});

    costs(&t, WIDGET, t.push(WIDGET, "a", size(1)), [&["write"], &["write"]]).await?;
    costs(&t, WIDGET, ws.patch_status("a", running), [&["write/status"], &[]]).await?;
    costs(&t, WIDGET, cp.patch("a", size(2)), [&[], &["write"]]).await?;
    costs(&t, WIDGET, ws.patch_status("a", json!({"observedGeneration": 2})), [&["write/status"], &[]])
        .await?;
    costs(&t, WIDGET, ws.by("provider").annotate("a", "zone", "a"), [&[], &[]]).await
}

#[tokio::test]
async fn a_mirror_costs_one_write_and_each_change_one() -> Result<()> {
    let t = Scenario::new("cost-mirror").await?;
    let (_, ws) = t.sides(WIDGET);
    ws.create("with-status", size(1)).await?;
    ws.patch_status("with-status", json!({"phase": "Running"})).await?;
    let (cp_audit, _) = t.audits().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    t.settle().await?;
    assert_eq!(requests(&cp_audit.named("with-status"), WIDGET).await?, ["write", "write/status"]);

    costs(&t, WIDGET, t.mirror(WIDGET, "a", size(1)), [&["write"], &[]]).await?;
    let running = json!({"phase": "Running", "observedGeneration": 1});
    costs(&t, WIDGET, ws.patch_status("a", running), [&["write/status"], &[]]).await?;
    costs(&t, WIDGET, ws.patch("a", size(2)), [&["write"], &[]]).await
}

#[tokio::test]
async fn nothing_is_written_while_idle_or_across_a_restart() -> Result<()> {
    let t = Scenario::new("idle").await?;
    let mut operator = t.sync(&[WIDGET, GADGET]).await?;
    for kind in [WIDGET, GADGET] {
        let (cp, ws) = t.sides(kind);
        t.push(kind, "full", size(1)).await?;
        t.mirror(kind, "observed", size(1)).await?;
        for name in ["full", "observed"] {
            ws.patch_status(name, json!({"phase": "Running", "observedGeneration": 1})).await?;
            cp.wait_for(name, json!({"status": {"phase": "Running"}})).await?;
        }
        cp.create("no-source", labelled("observed", size(1))).await?;
        ws.create("no-intent", labelled("full", size(1))).await?;
        cp.create("mistyped", labelled("Full", size(1))).await?;
    }
    t.wait_status(json!({"summary": {"full": 2, "observed": 2, "orphaned": 4, "problems": 2}})).await?;
    t.settle().await?;
    let (cp_audit, ws_audit) = t.audits().await?;
    t.assert_idle().await?;
    for audit in [&cp_audit, &ws_audit] {
        assert_eq!(requests(audit, WIDGET).await?, [""; 0]);
    }

    assert!(operator.terminate().await?.success());
    operator.restart()?;
    t.assert_silent_restart(&mut operator).await?;
    for audit in [cp_audit, ws_audit] {
        audit.assert_no_writes().await?;
        assert!(audit.of(WIDGET).verb("get").requests().await?.is_empty(), "objects were read one by one");
    }
    // The silence was not that of a dead operator.
    t.push(WIDGET, "later", size(1)).await.map(drop)
}

#[tokio::test]
async fn editing_one_kind_leaves_the_others_running() -> Result<()> {
    let t = Scenario::new("edit-one-kind").await?;
    let _operator = t.sync(&[WIDGET, GADGET]).await?;
    let (cp_audit, ws_audit) = t.audits().await?;

    let edited = GADGET.with(json!({"modes": ["full"]}));
    t.apply_policy(json!({"kinds": [WIDGET.entry(), edited, CONFIG_MAP.entry()]})).await?;
    t.wait_ready().await?;
    t.push(CONFIG_MAP, "a", json!({})).await?;
    for audit in [cp_audit, ws_audit] {
        assert_eq!(requests(&audit, WIDGET).await?, [""; 0]);
    }
    t.push(WIDGET, "a", size(1)).await.map(drop)
}

#[tokio::test]
async fn the_policys_status_is_written_at_most_once_a_second() -> Result<()> {
    let t = Scenario::new("status-rate").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let audit = t.home().audit().await?.by(&t.user).of(SYNC_POLICY);
    let mut count = 0;
    while audit.writes().await?.len() < 4 {
        count += 1;
        t.mirror(WIDGET, &format!("w{count}"), size(1)).await?;
        ensure!(count < 500, "the status does not follow the changes");
    }
    t.wait_status(json!({"summary": {"observed": count}})).await?;
    for writes in audit.writes().await?.windows(2) {
        assert!(writes[1].received.duration_since(writes[0].received).as_secs() >= 1, "{writes:?}");
    }
    Ok(())
}
