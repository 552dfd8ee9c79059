//! What the operator puts on the wire: few connections, and compressed lists.

use crate::harness::prelude::*;

#[tokio::test]
async fn more_watches_than_a_connection_holds_share_a_few_and_block_no_write() -> Result<()> {
    let t = Scenario::new("many-watches").await?;
    let relay = Relay::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&relay.cluster).await?;
    // Each named namespace has a watch of its own, and a server allows 100 streams on a connection.
    let mut namespaces: Vec<_> = (1..130).map(|number| format!("{}-{number}", t.name)).collect();
    namespaces.push(t.name.clone());
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "namespaces": {"include": namespaces}})).await?;
    t.push(WIDGET, "before", size(1)).await?;
    let at_start = relay.traffic().connections;
    assert!((2..=4).contains(&at_start), "{at_start} connections");

    let watches = t.control_plane.audit().await?.by(&t.user).of(WIDGET).verb("watch");
    relay.set(Link::Cut);
    relay.set(Link::Open);
    eventually("every watch is back", async || {
        let count = watches.requests().await?.len();
        ensure!(count >= namespaces.len(), "{count} are");
        Ok(())
    })
    .await?;
    t.push(WIDGET, "after", size(1)).await?;
    let dialled = relay.traffic().connections - at_start;
    assert!((2..=4).contains(&dialled), "{dialled} connections");
    Ok(())
}

#[tokio::test]
async fn the_lease_has_a_connection_of_its_own() -> Result<()> {
    let t = Scenario::new("lease-connection").await?;
    let relay = Relay::start(&t.home().as_admin(&t.user)?).await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let mut launch = t.launch()?.args(&["--leader-elect"]);
    launch.home = relay.cluster.clone();
    let _operator = launch.start()?;
    t.push(WIDGET, "a", size(1)).await?;
    assert_eq!(relay.traffic().connections, 2);
    Ok(())
}

#[tokio::test]
async fn a_list_is_compressed_unless_the_kubeconfig_says_not_to() -> Result<()> {
    const SIZE: usize = 600_000;
    let t = Scenario::new("compression").await?;
    let large = json!({"metadata": {"labels": {IGNORE: "true"}}, "data": {"text": "x".repeat(SIZE)}});
    t.sides(CONFIG_MAP).0.create("large", large).await?;
    t.apply_policy(json!({"kinds": [CONFIG_MAP.entry()]})).await?;
    for disabled in [false, true] {
        let relay = Relay::start(&t.control_plane.as_admin(&t.user)?).await?;
        let mut kubeconfig: Value = serde_json::from_str(&relay.cluster.kubeconfig())?;
        kubeconfig["clusters"][0]["cluster"]["disable-compression"] = disabled.into();
        t.set_kubeconfig(&kubeconfig.to_string()).await?;
        let _operator = t.launch()?.start()?;
        t.push(CONFIG_MAP, &format!("disabled-{disabled}"), json!({})).await?;
        let received = relay.traffic().to_client;
        assert!(if disabled { received > SIZE } else { received < SIZE / 4 }, "{disabled}: {received} bytes");
    }
    Ok(())
}
