//! A hub that is 50 ms from its workspace: a cold start, and then many deletions.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::report::{self, median};
use crate::{bare, probe};

/// Each way.
pub const DELAY: Duration = Duration::from_millis(50);
const OBJECTS: usize = 2000;
/// Enough that the servers limit the bare client, and not the link.
pub const CONCURRENCY: usize = 96;
const POLL: Duration = Duration::from_millis(50);

/// A hub whose policy reaches the workspace through the returned slow link.
pub async fn hub(pair: &Pair) -> Result<(Scenario, Relay)> {
    let t = crate::scenario(pair, &format!("far-{:08x}", fastrand::u32(..)), Layout::Hub).await?;
    let link = t.relay_remote().await?;
    link.set_delay(DELAY);
    Ok((t, link))
}

/// Objects a second.
struct Rates {
    cold_start: f64,
    deletions: f64,
}

async fn ensure_pairs(t: &Scenario, count: usize) -> Result<()> {
    let (control_plane, workspace) = t.sides(WIDGET);
    let listed = tokio::try_join!(bare::list(&control_plane), bare::list(&workspace))?;
    ensure!(listed == (count, count), "the sides hold {listed:?} objects, not {count}");
    Ok(())
}

async fn by_bare_client(pair: &Pair, objects: usize, deleted: usize) -> Result<Rates> {
    let (mut t, link) = hub(pair).await?;
    t.workspace = link.cluster.clone();
    bare::seed(&t.sides(WIDGET).0, objects).await?;
    let cold_start = objects as f64 / bare::push(&t, objects, CONCURRENCY).await?;
    bare::delete(&t.sides(WIDGET).0, deleted).await?;
    let deletions = deleted as f64 / bare::finish_deletions(&t, deleted, CONCURRENCY).await?;
    ensure_pairs(&t, objects - deleted).await?;
    Ok(Rates { cold_start, deletions })
}

async fn by_operator(pair: &Pair, objects: usize, deleted: usize) -> Result<Rates> {
    let (t, _link) = hub(pair).await?;
    bare::seed(&t.sides(WIDGET).0, objects).await?;
    // By default so many deletions would be held.
    t.apply_policy(json!({"kinds": [WIDGET.with(json!({"holdDeletions": "onNamespaceDeletion"}))]})).await?;
    let (launch, started) = (t.launch()?.quiet(), Instant::now());
    let operator = launch.start()?;
    probe::passed(&operator, objects, POLL).await?;
    let cold_start = objects as f64 / started.elapsed().as_secs_f64();
    ensure_pairs(&t, objects).await?;

    // The user's own deletes are no part of the job, for the bare client either.
    operator.process.signal("STOP")?;
    bare::delete(&t.sides(WIDGET).0, deleted).await?;
    let started = Instant::now();
    operator.process.signal("CONT")?;
    probe::passed(&operator, objects - deleted, POLL).await?;
    let deletions = deleted as f64 / started.elapsed().as_secs_f64();
    ensure_pairs(&t, objects - deleted).await?;
    Ok(Rates { cold_start, deletions })
}

pub async fn measure(pair: &Pair, runs: u8, shrink: usize) -> Result<()> {
    let deleted = (OBJECTS / 2).div_ceil(shrink);
    let objects = 2 * deleted;
    let (mut bare, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        bare.push(by_bare_client(pair, objects, deleted).await?);
        ours.push(by_operator(pair, objects, deleted).await?);
    }
    let compare = |what: String, target: f64, rate: fn(&Rates) -> f64| {
        let [bare, ours] = [&bare, &ours].map(|runs| median(&runs.iter().map(rate).collect::<Vec<_>>()));
        let percent = 100.0 * ours / bare;
        report::row(
            &format!("At {DELAY:?} each way: {what}"),
            &format!("{ours:.0}/s; bare {bare:.0}/s: {percent:.0}%"),
            &format!("{target}% of bare"),
            percent >= target,
        );
    };
    compare(format!("cold start, {objects} full objects"), 80.0, |rates| rates.cold_start);
    compare(format!("{deleted} deletions"), 50.0, |rates| rates.deletions);
    Ok(())
}
