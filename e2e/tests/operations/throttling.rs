//! A server that answers 429 is left alone for as long as its `Retry-After` asks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::harness::Call;
use crate::harness::prelude::*;

/// Runs `provoke`, refuses the matching requests several times, and checks the gaps between them.
async fn throttle<T>(
    gate: &Gate,
    matches: impl Fn(&Call) -> bool + Send + Sync + 'static,
    provoke: impl AsyncFnOnce() -> Result<T>,
) -> Result<T> {
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    let rule =
        gate.refuse(429, move |call| matches(call).then(|| seen.lock().push(Instant::now())).is_some());
    let provoked = provoke().await?;
    // More than the operator tries in one go, so that its later retries are covered too.
    eventually("the request is retried", async || (rule.count() > 6).then_some(()).context("too seldom"))
        .await?;
    let gaps: Vec<_> = times.lock().windows(2).map(|pair| pair[1] - pair[0]).collect();
    ensure!(gaps.iter().all(|gap| *gap >= Duration::from_secs(1)), "it waited only {gaps:?}");
    Ok(provoked)
}

#[tokio::test]
async fn a_throttled_write_waits_and_holds_up_no_other() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "throttled-write", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    let gate = Gate::start(&t.workspace.as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;

    let provoke = async || {
        cp.create("slow", size(1)).await?;
        t.push(WIDGET, "other", size(1)).await
    };
    throttle(&gate, |call| call.path.ends_with("/widgets/slow"), provoke).await?;
    ws.wait_for("slow", size(1)).await?;
    cp.wait_no_problem("slow").await.map(drop)
}

#[tokio::test]
async fn throttled_lists_and_watches_wait() -> Result<()> {
    let attempt = async |name: &str, plural: &'static str, watch: bool| {
        let t = Scenario::new(name).await?;
        let gate = Gate::start(&t.workspace.as_admin(&t.user)?).await?;
        t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
        let mut launch = t.launch()?;
        launch.home = gate.cluster.clone();
        let matches = move |call: &Call| call.path.ends_with(plural) && call.is_watch() == watch;
        let _operator = throttle(&gate, matches, async || launch.start()).await.context(name.to_owned())?;
        t.push(WIDGET, "a", size(1)).await
    };
    tokio::try_join!(
        attempt("throttled-list", "/widgets", false),
        attempt("throttled-watch", "/widgets", true),
        attempt("throttled-policies", "/syncpolicies", false),
    )
    .map(drop)
}
