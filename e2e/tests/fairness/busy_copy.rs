//! A controller that writes a copy's status faster than the link's round trip makes every version stale.

use std::convert::Infallible;
use std::time::Duration;

use crate::harness::prelude::*;

async fn write_status_for_ever(copies: &Objects) -> Result<Infallible> {
    let mut turns = tokio::time::interval(Duration::from_millis(100));
    let mut turn = 0;
    loop {
        turns.tick().await;
        turn += 1;
        let written = copies.by("controller").patch_status("busy", json!({"turn": turn})).await;
        // The test ends by deleting the copy.
        if written.is_err() && copies.find("busy").await?.is_some() {
            written?;
        }
    }
}

/// Waits until the source shows a status that the copy does not have yet.
async fn assert_status_keeps_coming(t: &Scenario) -> Result<()> {
    let (cp, ws) = t.sides(WIDGET);
    let turn = |object: &Value| object["status"]["turn"].as_u64().unwrap_or_default();
    let now = turn(&ws.get("busy").await?);
    let is_later = |source: &Value| {
        ensure!(turn(source) > now, "its status is not past turn {now}");
        Ok(())
    };
    cp.wait_until("busy", is_later).await.map(drop)
}

#[tokio::test]
async fn edits_status_and_deletions_get_past_a_busy_status_writer() -> Result<()> {
    let t = Scenario::hub("busy-copy").await?;
    let link = t.relay_remote().await?;
    let guard = json!({"max": 5, "window": "1s"});
    let mut operator = t.run(json!({"kinds": [WIDGET.entry()], "deletionGuard": guard})).await?;
    let (cp, ws) = t.sides(WIDGET);
    // The patch tests the old values, which the server spells in its own way.
    let odd =
        |user: &str| json!({"spec": {"users": [{"name": user, "hook": "a && b <c>", "share": 0.000001}]}});
    t.push(WIDGET, "busy", merged(size(1), odd("first"))).await?;
    t.push(WIDGET, "other", size(1)).await?;
    link.set_delay(Duration::from_millis(150));

    let steps = async {
        assert_status_keeps_coming(&t).await?;
        cp.patch("busy", merged(size(2), odd("second"))).await?;
        ws.wait_for("busy", size(2)).await?;
        assert_status_keeps_coming(&t).await?;

        operator.kill();
        cp.patch("busy", size(3)).await?;
        cp.delete("other").await?;
        operator.restart()?;
        cp.wait_gone("other").await?;
        ws.wait_for("busy", size(3)).await?;

        // A delete keeps its resourceVersion, so it needs a round trip to fit between two status writes.
        cp.delete("busy").await?;
        mentions(cp.wait_problem("busy", "Contested").await?, &["delete copy", "pause that writer"])?;
        link.set_delay(Duration::ZERO);
        cp.wait_gone("busy").await?;
        assert_eq!(ws.names().await?, [""; 0]);
        Ok(())
    };
    tokio::select! {
        Err(error) = write_status_for_ever(&ws) => Err(error),
        done = steps => done,
    }
}

#[tokio::test]
async fn a_busy_copy_is_detached() -> Result<()> {
    let t = Scenario::hub("busy-detach").await?;
    let link = t.relay_remote().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "busy", annotated(RECONCILE_POLICY, "detach-on-delete", size(1))).await?;
    link.set_delay(Duration::from_millis(150));
    let steps = async {
        assert_status_keeps_coming(&t).await?;
        cp.delete("busy").await?;
        let detached = merged(same_uid(&copy), annotations(json!({RESOURCE_ID: null})));
        ws.wait_for("busy", labelled("observed", detached)).await.map(drop)
    };
    tokio::select! {
        Err(error) = write_status_for_ever(&ws) => Err(error),
        done = steps => done,
    }
}
