//! `--leader-elect`: one replica writes at a time.

use jiff::{SignedDuration, Timestamp};

use crate::harness::prelude::*;
use crate::harness::{Cluster, Operator};

const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(15);

/// A replica whose Lease identity starts with `name`.
fn replica(t: &Scenario, name: &str, home: Cluster) -> Result<Operator> {
    let mut launch = t.launch()?.args(&["--leader-elect"]).env("HOSTNAME", name);
    launch.home = home;
    launch.start()
}

async fn leader(t: &Scenario, home: Cluster) -> Result<Operator> {
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let leader = replica(t, "first", home)?;
    t.wait_ready().await?;
    Ok(leader)
}

async fn standby(t: &Scenario, name: &str) -> Result<Operator> {
    let standby = replica(t, name, t.workspace.as_admin(&format!("{}-{name}", t.user))?)?;
    standby.wait_for_log("standing by").await?;
    Ok(standby)
}

async fn lease(t: &Scenario) -> Result<Value> {
    let mut leases = t.workspace.objects(LEASE, &t.operator_namespace).list().await?;
    ensure!(leases.len() == 1, "there are {} Leases", leases.len());
    Ok(leases[0]["spec"].take())
}

fn time(lease: &Value, field: &str) -> Result<Timestamp> {
    Ok(serde_json::from_value(lease[field].clone())?)
}

#[tokio::test]
async fn a_standby_writes_nothing_until_a_killed_leaders_lease_runs_out() -> Result<()> {
    let t = Scenario::new("leader-killed").await?;
    let audit = t.workspace.audit().await?.by(&format!("{}-second", t.user));
    let mut first = leader(&t, t.workspace.as_admin(&t.user)?).await?;
    let second = standby(&t, "second").await?;
    t.push(WIDGET, "a", size(1)).await?;
    first.wait_metric("syncer_leader", &[], 1.0).await?;
    second.wait_metric("syncer_leader", &[], 0.0).await?;
    // Otherwise a rollout would wait for it for ever.
    eventually("the standby is ready", async || check(&second.get("/readyz").await?.0.into(), &json!(200)))
        .await?;
    audit.assert_no_writes().await?;

    first.kill();
    let (killed, left) = (Timestamp::now(), lease(&t).await?);
    t.push(WIDGET, "b", size(1)).await?;

    let taken = lease(&t).await?;
    mentions(&taken["holderIdentity"], &["second_"])?;
    assert_eq!(taken["leaseTransitions"], 1);
    assert!(time(&taken, "acquireTime")? >= time(&left, "renewTime")? + LEASE_DURATION);
    assert_eq!(audit.writes().await?[0].resource, LEASE.plural);
    println!("taken over {:#} after the kill", time(&taken, "acquireTime")?.duration_since(killed));
    Ok(())
}

#[tokio::test]
async fn sigterm_finishes_the_writes_in_flight_then_frees_the_lease() -> Result<()> {
    let t = Scenario::new("leader-terminated").await?;
    let (cp, ws) = t.sides(WIDGET);
    let gate = Gate::start(&t.workspace.as_admin(&t.user)?).await?;
    let mut first = leader(&t, gate.cluster.clone()).await?;
    let in_flight = gate.hold(|call| call.is_write() && call.path.contains("/widgets/"));
    cp.create("a", size(1)).await?;
    in_flight.caught().await?;

    first.process.signal("TERM")?;
    first.wait_for_log("stopping").await?;
    let before = lease(&t).await?;
    eventually("the Lease is renewed while the write is unanswered", async || {
        let now = lease(&t).await?;
        ensure!(now["holderIdentity"].is_string() && now["renewTime"] != before["renewTime"], "it is {now}");
        Ok(())
    })
    .await?;
    drop(in_flight);

    assert_eq!(first.process.exited().await?.code(), Some(0));
    ws.assert("a", size(1)).await?;
    check(&lease(&t).await?, &json!({"holderIdentity": null}))
}

#[tokio::test]
async fn a_standby_takes_a_freed_lease_and_leaves_a_held_one_when_it_stops() -> Result<()> {
    let t = Scenario::new("leader-handover").await?;
    let mut first = leader(&t, t.workspace.as_admin(&t.user)?).await?;
    let (_second, mut third) = tokio::try_join!(standby(&t, "second"), standby(&t, "third"))?;
    assert_eq!(third.terminate().await?.code(), Some(0));
    mentions(&lease(&t).await?["holderIdentity"], &["first_"])?;

    let signalled = Timestamp::now();
    assert_eq!(first.terminate().await?.code(), Some(0));
    t.push(WIDGET, "a", size(1)).await?;
    let taken = lease(&t).await?;
    println!("taken over {:#} after SIGTERM", time(&taken, "acquireTime")?.duration_since(signalled));
    mentions(&taken["holderIdentity"], &["second_"])
}

#[tokio::test]
async fn deleting_the_lease_does_not_make_two_leaders() -> Result<()> {
    let t = Scenario::new("leader-deleted").await?;
    let _first = leader(&t, t.workspace.as_admin(&t.user)?).await?;
    let _second = standby(&t, "second").await?;
    let leases = t.workspace.objects(LEASE, &t.operator_namespace);
    leases.delete(&leases.names().await?[0]).await?;
    mentions(&eventually("it is made again", async || lease(&t).await).await?["holderIdentity"], &["first_"])
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_before_its_lease_runs_out() -> Result<()> {
    let t = Scenario::new("leader-cut-off").await?;
    let (cp, _) = t.sides(WIDGET);
    let gate = Gate::start(&t.workspace.as_admin(&t.user)?).await?;
    let mut first = leader(&t, gate.cluster.clone()).await?;
    t.push(WIDGET, "a", size(0)).await?;
    let (_, audit) = t.audits().await?;

    let _renewals = gate.hold(|call| call.path.contains("/leases"));
    let mut edits = 0;
    eventually("the leader gives up, with work still coming", async || {
        edits += 1;
        cp.patch("a", size(edits)).await?;
        first.process.ensure_running().err().context("it still runs")
    })
    .await?;

    assert!(!first.process.exited().await?.success());
    mentions(first.log(), &["lost the Lease"])?;
    let last = audit.of(WIDGET).writes().await?.pop().context("it had no work")?;
    assert!(last.received < time(&lease(&t).await?, "renewTime")? + LEASE_DURATION);
    Ok(())
}
