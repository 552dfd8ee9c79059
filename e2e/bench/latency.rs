//! From the start of somebody's write until a watch shows its consequence. The bare client makes the
//! second write itself, as soon as the first is answered.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::harness::{Layout, Operator, Pair, Scenario};
use crate::report::{self, median, percentile};
use crate::watch::Watch;
use crate::{bare, far, probe};

/// Each is changed once in a run, so that drift is never taken for a contest.
const OBJECTS: usize = 200;
/// Fewer, since a sample takes ten times as long and varies less.
const FAR_OBJECTS: usize = 20;
/// Lets the servers finish with one sample before the next.
const GAP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Down,
    Up,
    Drift,
}

/// The objects that the bare client keeps in step, and those that the operator does.
struct Comparison<'a> {
    by_hand: &'a Scenario,
    synced: &'a Scenario,
    objects: usize,
    /// The bare client's way to the workspace, which is as slow as the operator's.
    bare_workspace: Objects,
    /// How long news from the workspace takes to reach either of them.
    delay: Duration,
}

impl Comparison<'_> {
    /// Milliseconds for each object: by the bare client, and by the operator. The two take turns, so
    /// that whatever else the machine does falls on both.
    async fn run(&self, change: Change) -> Result<(Vec<f64>, Vec<f64>)> {
        let watch = async |t: &Scenario| {
            let (control_plane, workspace) = t.sides(WIDGET);
            Watch::start(if change == Change::Up { &control_plane } else { &workspace }, "").await
        };
        let (mut bare_watch, mut our_watch) = (watch(self.by_hand).await?, watch(self.synced).await?);
        let (mut bare, mut ours) = (Vec::new(), Vec::new());
        for index in 0..self.objects {
            bare.push(self.sample(change, &mut bare_watch, index, true).await?);
            ours.push(self.sample(change, &mut our_watch, index, false).await?);
        }
        Ok((bare, ours))
    }

    async fn sample(&self, change: Change, watch: &mut Watch, index: usize, is_bare: bool) -> Result<f64> {
        let (control_plane, workspace) = if is_bare { self.by_hand } else { self.synced }.sides(WIDGET);
        let (name, value) = (bare::name(index), format!("{:036}", fastrand::u64(..)));
        let mut source = control_plane.get(&name).await?;
        tokio::time::sleep(GAP).await;
        let started = Instant::now();
        match change {
            Change::Down => {
                source = control_plane.patch(&name, json!({"spec": {"setting00": value}})).await?
            }
            Change::Up => {
                source["status"] =
                    workspace.patch_status(&name, json!({"phase": value})).await?["status"].take()
            }
            Change::Drift => drop(workspace.patch(&name, json!({"spec": {"setting00": value}})).await?),
        }
        let part = if change == Change::Up { "status" } else { "spec" };
        let arrived = json!({"metadata": {"name": name}, part: source[part]});
        let second_write = async {
            if !is_bare {
                return Ok(());
            }
            if change != Change::Down && !self.delay.is_zero() {
                tokio::time::sleep(self.delay).await;
            }
            match change {
                Change::Up => bare::replace_status(&control_plane, index, source).await,
                Change::Down | Change::Drift => {
                    bare::apply(&self.bare_workspace, index, source["spec"].take()).await
                }
            }
        };
        let seen = async { watch.until(&arrived).await.map(|()| started.elapsed()) };
        Ok(tokio::try_join!(second_write, seen)?.1.as_secs_f64() * 1000.0)
    }

    /// Puts the objects in place, and reports each kind of change under a name that ends in `condition`.
    async fn report(&self, operator: &Operator, runs: u8, condition: &str) -> Result<()> {
        bare::seed(&self.by_hand.sides(WIDGET).0, self.objects).await?;
        bare::push(self.by_hand, self.objects, 16).await?;
        // The operator has its connection open before the first sample too.
        bare::list(&self.bare_workspace).await?;
        bare::seed(&self.synced.sides(WIDGET).0, self.objects).await?;
        probe::passed(operator, self.objects, Duration::from_millis(100)).await?;

        for (change, what) in
            [(Change::Down, "Change down"), (Change::Up, "Status up"), (Change::Drift, "Drift repair")]
        {
            let (mut bare, mut ours) = (Vec::new(), Vec::new());
            for _ in 0..runs {
                let samples = self.run(change).await?;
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
            report::row(&format!("{what}{condition}, p50"), &result, "1.2× bare", ratio <= 1.2);
        }
        Ok(())
    }
}

pub async fn measure(pair: &Pair, runs: u8) -> Result<()> {
    let by_hand = &crate::scenario(pair, "latency-bare", Layout::Agent).await?;
    let synced = &crate::scenario(pair, "latency", Layout::Agent).await?;
    let operator = start(synced).await?;
    let idle = probe::peak_memory(&operator)?;
    report::row("Peak RSS, one policy and no objects", &format!("{idle:.1} MiB"), "20 MiB", idle <= 20.0);
    let bare_workspace = by_hand.sides(WIDGET).1;
    let comparison = Comparison { by_hand, synced, objects: OBJECTS, bare_workspace, delay: Duration::ZERO };
    comparison.report(&operator, runs, "").await
}

pub async fn measure_far(pair: &Pair, runs: u8, shrink: usize) -> Result<()> {
    let ((by_hand, bare_link), (synced, _link)) = (&far::hub(pair).await?, &far::hub(pair).await?);
    let operator = start(synced).await?;
    let bare_workspace = bare_link.cluster.objects(WIDGET, &by_hand.name);
    let objects = FAR_OBJECTS.div_ceil(shrink);
    let comparison = Comparison { by_hand, synced, objects, bare_workspace, delay: far::DELAY };
    comparison.report(&operator, runs, &format!(" at {:?} each way", far::DELAY)).await
}

async fn start(t: &Scenario) -> Result<Operator> {
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let operator = t.launch()?.quiet().start()?;
    t.wait_ready().await?;
    Ok(operator)
}
