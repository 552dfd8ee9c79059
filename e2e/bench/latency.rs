//! From the start of somebody's write until a watch shows its consequence. The bare client makes the
//! second write itself, as soon as the first is answered.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::harness::{Layout, Pair, Scenario};
use crate::report::{self, median, percentile};
use crate::watch::Watch;
use crate::{bare, probe};

/// Each is changed once in a run, so that drift is never taken for a contest.
const OBJECTS: usize = 200;
/// Lets the servers finish with one sample before the next.
const GAP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Down,
    Up,
    Drift,
}

impl Change {
    /// Milliseconds for each object: by the bare client, and by the operator. The two take turns, so
    /// that whatever else the machine does falls on both.
    async fn run(self, by_hand: &Scenario, synced: &Scenario) -> Result<(Vec<f64>, Vec<f64>)> {
        let (mut bare_watch, mut our_watch) = (self.watch(by_hand).await?, self.watch(synced).await?);
        let (mut bare, mut ours) = (Vec::new(), Vec::new());
        for index in 0..OBJECTS {
            bare.push(self.sample(by_hand, &mut bare_watch, index, true).await?);
            ours.push(self.sample(synced, &mut our_watch, index, false).await?);
        }
        Ok((bare, ours))
    }

    async fn watch(self, t: &Scenario) -> Result<Watch> {
        let (control_plane, workspace) = t.sides(WIDGET);
        Watch::start(if self == Self::Up { &control_plane } else { &workspace }, "").await
    }

    async fn sample(self, t: &Scenario, watch: &mut Watch, index: usize, is_bare: bool) -> Result<f64> {
        let (control_plane, workspace) = t.sides(WIDGET);
        let (name, value) = (bare::name(index), format!("{:036}", fastrand::u64(..)));
        let mut source = control_plane.get(&name).await?;
        tokio::time::sleep(GAP).await;
        let started = Instant::now();
        match self {
            Self::Down => source = control_plane.patch(&name, json!({"spec": {"setting00": value}})).await?,
            Self::Up => {
                source["status"] =
                    workspace.patch_status(&name, json!({"phase": value})).await?["status"].take()
            }
            Self::Drift => drop(workspace.patch(&name, json!({"spec": {"setting00": value}})).await?),
        }
        let part = if self == Self::Up { "status" } else { "spec" };
        let arrived = json!({"metadata": {"name": name}, part: source[part]});
        let second_write = async {
            match (is_bare, self) {
                (false, _) => Ok(()),
                (true, Self::Up) => bare::replace_status(&control_plane, index, source).await,
                (true, Self::Down | Self::Drift) => {
                    bare::apply(&workspace, index, source["spec"].take()).await
                }
            }
        };
        let seen = async { watch.until(&arrived).await.map(|()| started.elapsed()) };
        Ok(tokio::try_join!(second_write, seen)?.1.as_secs_f64() * 1000.0)
    }
}

pub async fn measure(pair: &Pair, runs: u8) -> Result<()> {
    let by_hand = Scenario::on(pair, "latency-bare", Layout::Agent).await?;
    bare::seed(&by_hand.sides(WIDGET).0, OBJECTS).await?;
    bare::push(&by_hand, OBJECTS, 16).await?;

    let t = Scenario::on(pair, "latency", Layout::Agent).await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let operator = t.launch()?.quiet().start()?;
    t.wait_ready().await?;
    let idle = probe::peak_memory(&operator)?;
    report::row("Peak RSS, one policy and no objects", &format!("{idle:.1} MiB"), "20 MiB", idle <= 20.0);
    bare::seed(&t.sides(WIDGET).0, OBJECTS).await?;
    probe::passed(&operator, OBJECTS, Duration::from_millis(100)).await?;

    for (change, what) in
        [(Change::Down, "Change down"), (Change::Up, "Status up"), (Change::Drift, "Drift repair")]
    {
        let (mut bare, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            let samples = change.run(&by_hand, &t).await?;
            bare.push(samples.0);
            ours.push(samples.1);
        }
        let p50 = |runs: &[Vec<f64>]| median(&runs.iter().map(|run| median(run)).collect::<Vec<_>>());
        let p99 = |runs: &[Vec<f64>]| percentile(&runs.concat(), 99);
        let ratio = p50(&ours) / p50(&bare);
        let result = format!(
            "{:.1} ms; bare {:.1} ms: {ratio:.2}× (p99 {:.1} ms; bare {:.1} ms)",
            p50(&ours),
            p50(&bare),
            p99(&ours),
            p99(&bare)
        );
        report::row(&format!("{what}, p50"), &result, "1.2× bare", ratio <= 1.2);
    }
    Ok(())
}
