//! A policy that has no current view of a cluster is not Ready, though the cluster still answers.

use crate::harness::prelude::*;
use crate::harness::{Call, Rule};

async fn loses_readiness(name: &str, layout: Layout, fault: fn(&Gate) -> Rule) -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, name, layout).await?;
    let remote = t.gate_remote().await?;
    let _operator = t.sync(&[CONFIG_MAP]).await?;

    let fault = fault(&remote);
    remote.end_watches();
    fault.caught().await?;
    t.wait_condition("Ready", json!({"status": "False"})).await.context(name.to_owned()).map(drop)
}

#[tokio::test]
async fn watches_that_cannot_be_renewed_end_readiness() -> Result<()> {
    let unanswered = |gate: &Gate| gate.hold(Call::is_watch);
    let throttled = |gate: &Gate| gate.answer(Answer::Throttled { retry_after: 240 }, Call::is_watch);
    let no_namespaces = |gate: &Gate| {
        gate.answer(Answer::BadGateway, |call| call.is_watch() && call.path.ends_with("/namespaces"))
    };
    tokio::try_join!(
        loses_readiness("view-unanswered", Layout::Agent, unanswered),
        loses_readiness("view-throttled", Layout::Hub, throttled),
        loses_readiness("view-namespaces", Layout::Agent, no_namespaces),
    )
    .map(drop)
}
