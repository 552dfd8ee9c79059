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

#[tokio::test]
async fn an_edit_starts_no_watch_for_a_kind_whose_scope_stays() -> Result<()> {
    let t = Scenario::hub("kept-watch").await?;
    let kinds = [WIDGET.with(json!({"events": "all"})), GADGET.entry()];
    let _operator = t.run(json!({"kinds": kinds})).await?;
    t.push(WIDGET, "a", size(1)).await?;
    t.settle().await?;

    let (cp, ws) = t.audits().await?;
    t.apply_policy(json!({"kinds": kinds, "defaultReconcilePolicy": "detach-on-delete"})).await?;
    t.wait_ready().await?;
    t.sides(WIDGET).0.patch("a", size(2)).await?;
    t.sides(WIDGET).1.wait_for("a", size(2)).await?;
    t.settle().await?;
    // A new watch begins with a list. An old one may be renewed at any time.
    for side in [cp, ws] {
        let mut lists = side.verb("list").requests().await?;
        lists.retain(|list| list.uri.ends_with("continue=") && list.succeeded());
        ensure!(lists.is_empty(), "{lists:#?}");
    }
    Ok(())
}
