//! The workspace's Events, repeated in the control plane.

use crate::harness::prelude::*;

fn event(about: &Value, type_: &str, reason: &str, count: u32) -> Value {
    let metadata = &about["metadata"];
    json!({
        "involvedObject": {
            "apiVersion": about["apiVersion"], "kind": about["kind"],
            "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"],
        },
        "type": type_, "reason": reason, "message": "the disk is full", "count": count,
        "source": {"component": "database-controller"},
    })
}

#[tokio::test]
async fn a_warning_shows_once_with_its_count_across_a_restart() -> Result<()> {
    let t = Scenario::hub("events").await?;
    let kinds = [
        WIDGET.with(json!({"events": "warnings"})),
        GADGET.with(json!({"events": "all", "redact": ["/spec/key"]})),
    ];
    let mut operator = t.run_with_least_rights(json!({"kinds": kinds})).await?;
    let (cp, events) = (t.sides(WIDGET).0, t.sides(EVENT).1);
    let copy = t.push(WIDGET, "db", size(1)).await?;
    let shows = async |count: u32| {
        eventually("the count is up to date", async || {
            check(&cp.events("db", "Failing").await?.into(), &json!([{"count": count}]))
        })
        .await
    };
    events.create("first", event(&copy, "Warning", "Failing", 1)).await?;
    events.create("normal", event(&copy, "Normal", "Fine", 1)).await?;
    for count in 2..=250 {
        events.patch("first", json!({"count": count})).await?;
    }
    shows(250).await?;
    // A controller that restarts begins another Event.
    operator.kill();
    events.create("second", event(&copy, "Warning", "Failing", 250)).await?;
    operator.restart()?;
    shows(500).await?;
    let described = t.control_plane.kubectl(&["describe", "widget/db", "-n", &t.name]).await?;
    assert_eq!(described.matches("the disk is full").count(), 1, "{described}");
    mentions(described, &["x500", "database-controller"])?;

    let (hidden, full) = (t.mirror(GADGET, "hidden", size(1)).await?, t.push(GADGET, "full", size(1)).await?);
    events.create("hidden", event(&hidden, "Warning", "Failing", 1)).await?;
    events.create("full", event(&full, "Normal", "Fine", 1)).await?;
    t.sides(GADGET).0.wait_event("full", "Fine").await?;
    t.assert_silent_restart(&mut operator).await?;
    t.assert_idle().await?;
    assert_eq!(
        [cp.events("db", "Fine").await?.len(), t.sides(GADGET).0.events("hidden", "Failing").await?.len()],
        [0, 0]
    );
    Ok(())
}
