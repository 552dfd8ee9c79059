//! Metrics and logs.

use crate::harness::prelude::*;

#[tokio::test]
async fn metrics_follow_the_objects_and_name_none() -> Result<()> {
    let t = Scenario::new("metrics").await?;
    let operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "named-a", size(1)).await?;
    t.push(WIDGET, "named-b", size(1)).await?;
    t.mirror(WIDGET, "named-c", size(1)).await?;
    ws.create("named-d", labelled("full", size(1))).await?;
    cp.create("named-e", labelled("Full", size(1))).await?;

    let kind = [("policy", "metrics"), ("kind", "Widget.test.example.com")];
    let with = |label| [kind[0], kind[1], label];
    let created = |cluster, verb| [kind[0], ("cluster", cluster), ("verb", verb), ("result", "ok")];
    for (name, labels, value) in [
        ("syncer_objects", &with(("state", "full"))[..], 2.0),
        ("syncer_objects", &with(("state", "observed")), 1.0),
        ("syncer_objects", &with(("state", "orphaned")), 1.0),
        ("syncer_problems", &with(("reason", "InvalidLabel")), 1.0),
        ("syncer_writes_total", &created("workspace", "create"), 2.0),
        ("syncer_writes_total", &created("control-plane", "create"), 1.0),
        ("syncer_queue_depth", &kind, 0.0),
        ("syncer_policy_ready", &kind[..1], 1.0),
        ("syncer_held_deletions", &kind[..1], 0.0),
        ("syncer_leader", &[], 1.0),
    ] {
        operator.wait_metric(name, labels, value).await?;
    }
    let metrics = operator.metrics().await?;
    assert!(metrics.sum("syncer_sync_duration_seconds_count", &kind)? >= 4.0);
    assert!(!metrics.0.contains("named-"), "{}", metrics.0);
    let born: jiff::Timestamp =
        serde_json::from_value(cp.get("named-a").await?["metadata"]["creationTimestamp"].take())?;
    for cluster in ["control-plane", "workspace"] {
        let seen = metrics.sum("syncer_watch_last_seen_timestamp_seconds", &with(("cluster", cluster)))?;
        assert!((seen - born.as_second() as f64).abs() < 300.0, "{cluster}: {seen}");
    }

    cp.delete("named-e").await?;
    operator.wait_metric("syncer_problems", &kind, 0.0).await?;
    t.policies().delete(&t.name).await?;
    eventually("a deleted policy leaves no series", async || {
        let metrics = operator.metrics().await?.0;
        ensure!(!metrics.contains("policy=\"metrics\""), "{metrics}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_log_has_a_line_for_each_change_and_none_while_idle() -> Result<()> {
    let t = Scenario::new("logs").await?;
    let (cp, ws) = t.sides(WIDGET);
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let operator =
        t.launch()?.args(&["--log-format", "json", "--leader-elect"]).env("RUST_LOG", "info").start()?;
    let (above, below) = t.audits().await?;
    t.push(WIDGET, "a", size(1)).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    cp.delete("a").await?;
    cp.wait_gone("a").await?;
    t.settle().await?;

    let log = operator.log();
    let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    for (cluster, audit, expected) in [
        ("control-plane", above, &["mark", "finish deletion"][..]),
        ("workspace", below, &["create copy", "update copy", "delete copy"]),
    ] {
        let about = json!({"policy": "logs", "kind": WIDGET.label(), "object": "logs/a", "cluster": cluster});
        let logged: Vec<_> =
            lines.iter().filter(|line| check(line, &about).is_ok()).map(|line| &line["message"]).collect();
        assert_eq!(logged, expected);
        assert_eq!(
            audit.of(WIDGET).writes().await?.iter().filter(|write| write.succeeded()).count(),
            logged.len()
        );
    }
    t.assert_idle().await?;
    assert_eq!(operator.log(), log);
    Ok(())
}
