//! Thousands of orphans at once.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};

use crate::harness::prelude::*;

#[tokio::test]
async fn five_thousand_orphans_leave_the_status_small_and_the_events_few() -> Result<()> {
    const STRAY: Kind = Kind::namespaced("flood.example.com/v1", "Stray", "strays");
    let t = Scenario::new("orphan-flood").await?;
    t.install_crd(STRAY).await?;
    let (_, ws) = t.sides(STRAY);
    let create =
        async |number| ws.create(&format!("stray-{number:04}"), labelled("full", json!({}))).await.map(drop);
    stream::iter(0..5000).map(create).buffer_unordered(4).try_collect::<()>().await?;
    let (_, audit) = t.audits().await?;

    let started = Instant::now();
    let _operator = t.sync(&[STRAY]).await?;
    let status = t.wait_status(json!({"summary": {"orphaned": 5000}})).await?;
    t.settle().await?;

    let listed = status["orphans"].as_array().context("no orphan is listed")?;
    assert_eq!((listed.len(), &listed[49]["name"]), (50, &json!("stray-0049")));
    assert!(status.to_string().len() < 16 << 10);
    mentions(t.wait_condition("Orphaned", json!({"status": "True"})).await?, &["5000", "stray-0000"])?;
    let (events, seconds) = (audit.of(EVENT).writes().await?.len(), started.elapsed().as_secs() as usize + 1);
    assert!((1..=50 + seconds).contains(&events), "{events} events in {seconds} s");
    assert!(audit.of(SYNC_POLICY).writes().await?.len() <= 1 + seconds);
    audit.of(STRAY).assert_no_writes().await
}
