//! The instruments work, so that a test which sees nothing has proved something.

use std::time::{Duration, Instant};

use anyhow::Result;
use http::Request;
use http_body_util::{BodyExt, Full};
use serde_json::json;

use crate::harness::kinds::{CONFIG_MAP, WIDGET};
use crate::harness::{Answer, ApiError, Gate, Link, Pair, Relay, check, eventually, mentions};

#[test]
fn patterns_match_subsets_and_name_the_difference() {
    let value = json!({"a": {"b": 1, "c": [{"d": 2, "e": 3}]}});
    for pattern in [json!({}), json!({"a": {"c": [{"d": 2}], "x": null, "y": [], "z": {"k": null}}})] {
        check(&value, &pattern).unwrap();
    }
    for (pattern, message) in [
        (json!({"a": {"b": null}}), ".a.b is 1, not null"),
        (json!({"a": {"c": [{"d": 3}]}}), ".a.c[0].d is 2, not 3"),
        (json!({"a": {"c": []}}), r#".a.c is [{"d":2,"e":3}], not []"#),
        (json!({"x": {"y": 1}}), ".x.y is null, not 1"),
    ] {
        assert_eq!(check(&value, &pattern).unwrap_err().to_string(), message);
    }
}

#[tokio::test]
async fn the_audit_log_shows_granted_and_refused_writes_at_once() -> Result<()> {
    let cluster = Pair::shared().await?.control_plane;
    cluster.create_namespace("rig-audit").await?;
    let tenant = cluster.as_service_account("rig-audit", "tenant").await?;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "list"]}]);
    cluster.grant(&tenant.user, "rig-audit", rules).await?;
    let maps = tenant.objects(CONFIG_MAP, "rig-audit");
    eventually("the grant is in force", async || maps.list().await).await?;

    let audit = cluster.audit().await?.by(&tenant.user);
    audit.assert_no_writes().await?;
    maps.create("a", json!({})).await?;
    maps.delete("a").await.unwrap_err();
    let writes = audit.of(CONFIG_MAP).named("a").writes().await?;
    let seen: Vec<_> = writes.iter().map(|write| (write.verb.as_str(), write.code)).collect();
    assert_eq!(seen, [("create", Some(201)), ("delete", Some(403))]);
    audit.of(WIDGET).assert_no_writes().await
}

#[tokio::test]
async fn the_relay_cuts_silences_and_holds() -> Result<()> {
    let relay = Relay::start(&Pair::shared().await?.workspace).await?;
    let maps = relay.cluster.objects(CONFIG_MAP, "default");
    let brief = Duration::from_millis(300);
    maps.list().await?;

    relay.set(Link::Cut);
    maps.list().await.unwrap_err();
    relay.set(Link::Open);
    eventually("the link works again", async || maps.list().await).await?;

    for hold in [Link::HoldRequests, Link::HoldResponses] {
        relay.set(hold);
        let mut list = std::pin::pin!(maps.list());
        tokio::time::timeout(brief, &mut list).await.unwrap_err();
        relay.set(Link::Open);
        list.await?;
    }

    let (before, start) = (relay.traffic(), Instant::now());
    relay.set_delay(brief);
    maps.list().await?;
    assert!(start.elapsed() >= 2 * brief);
    assert!(relay.traffic().to_server > before.to_server && relay.traffic().to_client > before.to_client);
    relay.set_delay(Duration::ZERO);

    relay.set(Link::Silent);
    relay.set(Link::Open);
    tokio::time::timeout(brief, maps.list()).await.unwrap_err();
    relay.cluster.kubectl(&["get", "configmaps"]).await.map(drop)
}

#[tokio::test]
async fn the_gate_holds_and_refuses_single_requests() -> Result<()> {
    let cluster = Pair::shared().await?.workspace;
    cluster.create_namespace("rig-gate").await?;
    let gate = Gate::start(&cluster).await?;
    let maps = gate.cluster.objects(CONFIG_MAP, "rig-gate");

    let hold = gate.hold(|call| call.is_write());
    let meanwhile = async {
        hold.caught().await?;
        maps.assert_absent("a").await?;
        drop(hold);
        Ok(())
    };
    tokio::try_join!(maps.create("a", json!({})), meanwhile)?;

    let refuse = gate.refuse(503, |call| call.path.ends_with("/a"));
    assert_eq!(maps.get("a").await.unwrap_err().downcast::<ApiError>()?.code, 503);
    drop(refuse);
    let no_route = gate.answer(Answer::ProxyNotFound, |_| true);
    assert_eq!(maps.get("a").await.unwrap_err().downcast::<ApiError>()?.message, "404 page not found\n");
    drop(no_route);

    let tenant = cluster.as_service_account("rig-gate", "tenant").await?.via(gate.cluster.address);
    let refusal = tenant.objects(CONFIG_MAP, "rig-gate").get("a").await.unwrap_err();
    mentions(format!("{refusal:#}"), &["403", "User \"system:serviceaccount:rig-gate:tenant\""])?;

    let watch = async || {
        let request =
            Request::get(format!("{}?watch=true&resourceVersion=0", maps.path(""))).body(Full::default())?;
        anyhow::Ok(gate.cluster.send(request).await?.into_body())
    };
    let events = watch().await?;
    gate.end_watches();
    events.collect().await?;
    let events = watch().await?;
    gate.reset_watches();
    events.collect().await.unwrap_err();
    maps.get("a").await.map(drop)
}
