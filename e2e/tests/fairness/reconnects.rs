//! A watch that is cut resumes where it was: no list, and no outage in the status.

use crate::harness::Call;
use crate::harness::prelude::*;

/// Asking for one object, or only for the collection's version, costs the same however many exist.
fn is_whole_list(call: &Call) -> bool {
    let narrows = |parameter: &str| parameter == "limit=1" || parameter.contains("metadata.name");
    (call.is_list_of(WIDGET) || call.is_list_of(CONFIG_MAP)) && !call.query.split('&').any(narrows)
}

#[tokio::test]
async fn a_reset_link_and_a_proxys_idle_timeout_cost_no_list_and_no_outage() -> Result<()> {
    let t = Scenario::new("reconnect").await?;
    let proxy = Gate::start(&t.control_plane.as_admin(&t.user)?).await?;
    let link = Relay::start(&proxy.cluster).await?;
    t.connect_through(&link.cluster).await?;
    let lists = proxy.count(is_whole_list);
    let _operator = t.sync(&[WIDGET, CONFIG_MAP]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let names = t.push_many(WIDGET, 3).await?;
    t.settle().await?;
    let (_, home) = t.audits().await?;
    let lists_at_start = lists.count();
    assert!(lists_at_start >= 2);

    let reset_link = || {
        link.set(Link::Cut);
        link.set(Link::Open);
    };
    let faults: [&dyn Fn(); 3] = [&reset_link, &|| proxy.reset_watches(), &|| proxy.end_watches()];
    for (fault, name) in faults.into_iter().zip(&names) {
        let resumed =
            [WIDGET, CONFIG_MAP].map(|kind| proxy.count(move |call| call.is_watch() && call.is_for(kind)));
        let connections = link.traffic().connections;
        fault();
        cp.patch(name, size(2)).await?;
        ws.wait_for(name, size(2)).await?;
        for watch in resumed {
            watch.caught().await?;
        }
        t.settle().await?;
        assert_eq!(lists.count(), lists_at_start, "it listed again before {name} went down");
        assert!(link.traffic().connections - connections <= 2, "the watches do not share a connection");
        home.of(SYNC_POLICY).assert_no_writes().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_resumes_even_if_checking_its_history_takes_longer_than_it_lasts() -> Result<()> {
    /// Two such reads outlast a resumed watch.
    const SLOWNESS: std::time::Duration = std::time::Duration::from_millis(4500);
    let t = Scenario::new("slow-history").await?;
    let gate = Gate::start_without_http2(&t.remote().as_admin(&t.user)?).await?;
    t.connect_through(&gate.cluster).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    t.settle().await?;

    let hold_list = || gate.hold(|call| call.is_list_of(WIDGET));
    let (mut held, events) = (hold_list(), gate.hold_events(WIDGET));
    cp.patch("a", size(2)).await?;
    gate.reset_watches();
    drop(events);
    for _ in 0..2 {
        held.caught().await?;
        tokio::time::sleep(SLOWNESS).await;
        held = hold_list();
    }
    // Any further list is held, so the edit must come from this watch.
    ws.wait_for("a", size(2)).await.map(drop)
}
