//! Many pairs: the cold start, a change during it, idling, a relist, restarts and a reset link.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::harness::{Layout, Objects, Operator, Pair, Scenario, operator_binary, run};
use crate::report::{self, median};
use crate::watch::Watch;
use crate::{bare, far, probe};

/// The size for which the targets are set.
const REFERENCE: usize = 10_000;
const IDLE: Duration = Duration::from_secs(30);

pub struct Point {
    pub pairs: usize,
    pub cold_seconds: f64,
    pub peak_mib: f64,
}

pub async fn measure(pair: &Pair, pairs: usize, runs: u8) -> Result<Point> {
    let t = crate::scenario(pair, "scale", Layout::Agent).await?;
    bare::seed(&t.sides(WIDGET).0, pairs).await?;
    bare::seed(&t.sides(GADGET).0, 1).await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry(), GADGET.entry()]})).await?;

    let started = Instant::now();
    let mut operator = t.launch()?.quiet().start()?;
    if pairs == REFERENCE {
        changes_during_backlog(&t, pairs).await?;
    }
    probe::passed(&operator, pairs + 1, Duration::from_millis(100)).await?;
    let cold_seconds = started.elapsed().as_secs_f64();
    report::note(&format!("Cold start, {pairs} full objects"), &format!("{cold_seconds:.1} s"));

    if pairs == REFERENCE {
        idle(&t, &operator).await?;
    }
    relist(&t, pairs).await?;
    let peak_mib = probe::peak_memory(&operator)?;
    let (measure, result) = (format!("Peak RSS, {pairs} pairs, with a relist"), format!("{peak_mib:.1} MiB"));
    if pairs == REFERENCE {
        report::row(&measure, &result, "64 MiB", peak_mib <= 64.0);
        restarts(&t, &mut operator, pairs, runs).await?;
        inventory(&t, pairs, runs).await?;
    } else {
        report::note(&measure, &result);
    }
    if pairs <= REFERENCE {
        reconnect(&t, &mut operator, pairs).await?;
    }
    Ok(Point { pairs, cold_seconds, peak_mib })
}

/// Edits a source, and returns the seconds until its copy shows the edit.
async fn edit((control_plane, workspace): (Objects, Objects), index: usize) -> Result<f64> {
    let (name, change) = (bare::name(index), json!({"spec": {"edit": fastrand::u32(..)}}));
    let mut watch = Watch::start(&workspace, &name).await?;
    let started = Instant::now();
    control_plane.patch(&name, change.clone()).await?;
    watch.until(&change).await?;
    Ok(started.elapsed().as_secs_f64())
}

async fn changes_during_backlog(t: &Scenario, pairs: usize) -> Result<()> {
    let workspace = t.sides(WIDGET).1;
    workspace.wait_for(&bare::name(100), json!({})).await?;
    let (mut same, mut other) = (0.0_f64, 0.0_f64);
    for round in 0..3 {
        // One object that has been synced, and one that is still at the end of the backlog.
        same = same
            .max(edit(t.sides(WIDGET), round).await?)
            .max(edit(t.sides(WIDGET), pairs - 10 - round).await?);
        other = other.max(edit(t.sides(GADGET), 0).await?);
    }
    workspace.assert_absent(&bare::name(pairs - 1)).await.context("the backlog ended too soon")?;
    let result =
        format!("at worst {:.0} ms in the same kind, {:.0} ms in another", same * 1000.0, other * 1000.0);
    report::row(&format!("A change during a backlog of {pairs}"), &result, "1 s", same.max(other) <= 1.0);
    Ok(())
}

async fn idle(t: &Scenario, operator: &Operator) -> Result<()> {
    let requests = async || probe::requests(&[&t.control_plane, &t.workspace], WIDGET, &["WATCH"]).await;
    t.wait_ready().await?;
    let before = requests().await?;
    let percent = probe::idle_cpu(operator, IDLE).await?;
    let requests = requests().await? - before;
    let result = format!("{requests} object requests; {percent:.3}% of a core");
    report::row(
        &format!("Idle for {} s", IDLE.as_secs()),
        &result,
        "0; 0.5%",
        requests == 0.0 && percent < 0.5,
    );
    Ok(())
}

/// Restarts both API servers, which makes the operator list both sides again.
async fn relist(t: &Scenario, pairs: usize) -> Result<()> {
    t.control_plane.stop_api_server();
    t.wait_not_ready("ClusterUnreachable").await?;
    t.workspace.restart_api_server().await?;
    t.control_plane.start_api_server().await?;
    let ready =
        json!({"status": {"summary": {"full": pairs + 1}, "kinds": [{"ready": true}, {"ready": true}]}});
    let patience = Duration::from_secs(120 + pairs as u64 / 200);
    crate::harness::eventually_within(patience, "the policy recovers", async || {
        t.policies().assert(&t.name, ready.clone()).await
    })
    .await
    .map(drop)
}

async fn restarts(t: &Scenario, operator: &mut Operator, pairs: usize, runs: u8) -> Result<()> {
    let (control_plane, workspace) = t.sides(WIDGET);
    let requests =
        async || probe::requests(&[&t.control_plane, &t.workspace], WIDGET, &["WATCH", "LIST"]).await;
    let (before, mut bare, mut ours) = (requests().await?, Vec::new(), Vec::new());
    for _ in 0..runs {
        operator.kill();
        let started = Instant::now();
        let listed = tokio::try_join!(bare::list(&control_plane), bare::list(&workspace))?;
        bare.push(started.elapsed().as_secs_f64());
        ensure!(listed == (pairs, pairs), "the sides hold {listed:?} objects");

        let started = Instant::now();
        operator.restart()?;
        probe::passed(operator, pairs + 1, Duration::from_millis(20)).await?;
        ours.push(started.elapsed().as_secs_f64());
    }
    let (bare, ours, requests) = (median(&bare), median(&ours), requests().await? - before);
    let result =
        format!("{ours:.2} s; bare listing {bare:.2} s: {:.2}×; {requests} object requests", ours / bare);
    report::row(
        &format!("Restart over {pairs} settled pairs"),
        &result,
        "1.3× bare; 0",
        ours <= 1.3 * bare && requests == 0.0,
    );
    Ok(())
}

/// `syncer get`, against listing the control plane's objects.
async fn inventory(t: &Scenario, pairs: usize, runs: u8) -> Result<()> {
    let (mut bare, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let started = Instant::now();
        bare::list(&t.sides(WIDGET).0).await?;
        bare.push(started.elapsed().as_secs_f64());

        let mut command = t.home().command(operator_binary())?;
        command.args(["get", "-A", "--operator-namespace", &t.operator_namespace]);
        let started = Instant::now();
        let table = run(command, "").await?.success()?;
        ours.push(started.elapsed().as_secs_f64());
        ensure!(table.lines().count() > pairs, "syncer get left objects out");
    }
    let (bare, ours) = (median(&bare), median(&ours));
    let result = format!("{ours:.2} s; bare listing {bare:.2} s: {:.2}×", ours / bare);
    report::row(&format!("`syncer get` over {pairs} objects"), &result, "1.5× bare", ours <= 1.5 * bare);
    Ok(())
}

/// What a reset of the link to the control plane costs.
async fn reconnect(t: &Scenario, operator: &mut Operator, pairs: usize) -> Result<()> {
    /// Time for the other watches to come back, and for any list that they make.
    const AFTERMATH: Duration = Duration::from_secs(5);
    operator.kill();
    let link = t.relay_remote().await?;
    link.set_delay(far::DELAY);
    operator.restart()?;
    probe::passed(operator, pairs + 1, Duration::from_millis(100)).await?;

    let before = link.traffic().bytes();
    link.set(Link::Cut);
    link.set(Link::Open);
    let seconds = edit(t.sides(WIDGET), 0).await?;
    tokio::time::sleep(AFTERMATH).await;
    let kilobytes = (link.traffic().bytes() - before) / 1000;
    report::row(
        &format!("A reset link under {pairs} pairs, at {:?} each way", far::DELAY),
        &format!("{kilobytes} KB; an edit lands in {seconds:.2} s"),
        "200 KB; 2 s",
        kilobytes < 200 && seconds <= 2.0,
    );
    Ok(())
}

/// Reports how the run of ten times the reference size compares with it, if there were both.
pub fn compare(points: &[Point]) {
    let at = |pairs| points.iter().find(|point| point.pairs == pairs);
    let (Some(small), Some(large)) = (at(REFERENCE), at(10 * REFERENCE)) else { return };
    for (what, ratio) in
        [("Time", large.cold_seconds / small.cold_seconds), ("Memory", large.peak_mib / small.peak_mib)]
    {
        let measure = format!("{what} at {} pairs against {}", large.pairs, small.pairs);
        report::row(&measure, &format!("{ratio:.1}×"), "11×", ratio <= 11.0);
    }
}
