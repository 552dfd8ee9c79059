//! Much that happens at once, on loopback: every mirror's status changes, or Events pour in.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::timing::{self, Timing, seconds};
use crate::{bare, commands, far, probe, report};

const POLL: Duration = Duration::from_millis(50);

/// Each burst comes at a tenth of its size too.
pub async fn measure(pair: &Pair, shrink: usize) -> Result<()> {
    let mut timings = Vec::new();
    for scale in [1, 10] {
        let size = |tenth: usize| tenth.div_ceil(shrink) * scale;
        timings.push(statuses(pair, size(500)).await?);
        timings.push(events(pair, size(2000)).await?);
        timings.extend(commands::held_deletions(pair, size(100)).await?);
    }
    timing::report_growth("Bursts", &timings);
    Ok(())
}

/// The operator is stopped while the statuses are written, so that all changes reach it together.
async fn statuses(pair: &Pair, count: usize) -> Result<Timing> {
    let t = crate::scenario(pair, &format!("statuses-{count}"), Layout::Agent).await?;
    let (control_plane, workspace) = t.sides(WIDGET);
    bare::seed(&workspace, count).await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let mut operator = t.launch()?.quiet().start()?;
    probe::passed(&operator, count, POLL).await?;
    let set_statuses = async |objects: &Objects, phase: &str| {
        let set = async |index| bare::patch_status(objects, index, json!({"phase": phase})).await;
        bare::each(count, far::CONCURRENCY, set).await
    };
    operator.process.signal("STOP")?;
    set_statuses(&workspace, "Ready").await?;
    operator.process.signal("CONT")?;
    // Each mirror has had one write so far, which made it.
    let seconds = seconds(probe::reaches(&operator, "syncer_writes_total{", "", 2 * count, POLL)).await?;
    let peak_mib = probe::peak_memory(&operator)?;
    operator.kill();
    let mirrors = control_plane.list().await?;
    ensure!(mirrors.iter().all(|mirror| mirror["status"]["phase"] == "Ready"), "a status did not come up");

    let timing = Timing { job: "Every mirror's status changes", objects: count, seconds, peak_mib };
    report::note(&timing.measure(), &timing.beside(set_statuses(&control_plane, "Other").await?));
    Ok(timing)
}

/// Warnings about objects that are gone, and one about a mirror, await an operator that starts.
async fn events(pair: &Pair, count: usize) -> Result<Timing> {
    let t = crate::scenario(pair, &format!("events-{count}"), Layout::Agent).await?;
    let (events, last) = (t.sides(EVENT).1, bare::name(count - 1));
    let live = t.sides(WIDGET).1.create(&last, size(1)).await?;
    let warn = async |index| {
        let name = bare::name(index);
        let uid = if name == last { live["metadata"]["uid"].clone() } else { name.clone().into() };
        let about = json!({"apiVersion": live["apiVersion"], "kind": WIDGET.kind, "namespace": t.name, "name": name, "uid": uid});
        let event = json!({"involvedObject": about, "type": "Warning", "reason": "Failing", "message": "the disk is full", "count": 1});
        events.create(&name, event).await.map(drop)
    };
    bare::each(count, bare::SEEDING, warn).await?;
    t.apply_policy(json!({"kinds": [WIDGET.with(json!({"events": "warnings"}))]})).await?;

    let (launch, started) = (t.launch()?.quiet(), Instant::now());
    let operator = launch.start()?;
    eventually("the operator listens", async || operator.get("/healthz").await).await?;
    // The operator has one thread, so a probe waits for as long as anything holds that.
    let mut longest_wait = 0.0_f64;
    let probing = async {
        loop {
            longest_wait = longest_wait.max(seconds(operator.get("/healthz")).await?);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let repeating = async {
        t.sides(WIDGET).0.wait_event(&last, "Failing").await?;
        probe::reaches(&operator, "syncer_pending_work{", "", 0, POLL).await
    };
    tokio::select! {
        failed = probing => failed,
        done = repeating => done,
    }?;
    let (ours, peak_mib) = (started.elapsed().as_secs_f64(), probe::peak_memory(&operator)?);
    let timing = Timing { job: "A burst of Events", objects: count, seconds: ours, peak_mib };
    let by_hand = seconds(bare::list(&events)).await?;
    let result =
        format!("{}; a probe waits {:.0} ms at worst", timing.beside(by_hand), longest_wait * 1000.0);
    report::row(&timing.measure(), &result, "a probe waits 100 ms", longest_wait <= 0.1);
    Ok(timing)
}
