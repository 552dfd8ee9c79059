//! Policies with the same cluster, credential and kind share one watch.

use crate::harness::prelude::*;

#[tokio::test]
async fn two_policies_list_a_kind_once_and_one_can_leave() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "one-watch", Layout::Hub).await?;
    let (cp, ws) = t.audits().await?;
    let spec = |glob: &str| json!({"kinds": [WIDGET.entry()], "namespaces": {"include": [glob]}});
    let _operator = t.run(spec("one-watc?")).await?;
    t.policies().apply("one-watch-b", t.policy(spec("one-watch-?"))).await?;
    t.policies().wait_for("one-watch-b", json!({"status": {"kinds": [{"ready": true}]}})).await?;
    for side in [&cp, &ws] {
        let mut lists = side.of(WIDGET).verb("list").requests().await?;
        // A list of many objects has further pages, and a server that is busy is asked again.
        lists.retain(|list| list.uri.ends_with("continue=") && list.succeeded());
        ensure!(lists.len() == 1, "{lists:#?}");
    }

    t.policies().delete("one-watch-b").await?;
    t.policies().wait_gone("one-watch-b").await?;
    t.push(WIDGET, "a", size(1)).await.map(drop)
}
