//! Cold starts: from the operator's launch until it has made every copy.

use std::time::Instant;

use crate::harness::prelude::*;
use crate::harness::{Layout, Pair, Scenario};
use crate::report::{self, median};
use crate::watch::Watch;
use crate::{bare, probe};

const OBJECTS: usize = 2000;
const CONCURRENCIES: [usize; 3] = [16, 48, 96];

#[derive(Clone, Copy, PartialEq)]
enum Job {
    Full,
    Mirror,
}

impl Job {
    /// A fresh namespace, with the sources in place.
    async fn prepare(self, pair: &Pair, count: usize) -> Result<Scenario> {
        let t = crate::scenario(pair, &format!("cold-{:08x}", fastrand::u32(..)), Layout::Agent).await?;
        let (control_plane, workspace) = t.sides(WIDGET);
        bare::seed(if self == Self::Full { &control_plane } else { &workspace }, count).await?;
        Ok(t)
    }

    /// Objects a second.
    async fn by_bare_client(self, pair: &Pair, count: usize, concurrency: usize) -> Result<f64> {
        let t = self.prepare(pair, count).await?;
        let seconds = match self {
            Self::Full => bare::push(&t, count, concurrency).await?,
            Self::Mirror => bare::mirror(&t, count, concurrency).await?,
        };
        Ok(count as f64 / seconds)
    }

    /// By the median of so many short rounds.
    async fn best_concurrency(self, pair: &Pair, runs: u8) -> Result<usize> {
        let mut trials = CONCURRENCIES.map(|concurrency| (concurrency, Vec::new()));
        for _ in 0..runs {
            for (concurrency, rates) in &mut trials {
                rates.push(self.by_bare_client(pair, OBJECTS / 5, *concurrency).await?);
            }
        }
        trials.sort_by(|a, b| median(&b.1).total_cmp(&median(&a.1)));
        Ok(trials[0].0)
    }

    /// Objects a second, and the operator's CPU milliseconds for each.
    async fn by_operator(self, pair: &Pair) -> Result<(f64, f64)> {
        let t = self.prepare(pair, OBJECTS).await?;
        t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
        let mut policy = Watch::start(&t.policies(), &t.name).await?;
        let (launch, started) = (t.launch()?.quiet(), Instant::now());
        let operator = launch.start()?;
        policy.until(&json!({"status": {"kinds": [{"ready": true}]}})).await?;
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), probe::cpu(&operator)?);
        let (control_plane, workspace) = t.sides(WIDGET);
        let copies = bare::list(if self == Self::Full { &workspace } else { &control_plane }).await?;
        ensure!(copies == OBJECTS, "the operator made {copies} copies");
        Ok((OBJECTS as f64 / seconds, cpu.as_secs_f64() * 1000.0 / OBJECTS as f64))
    }
}

pub async fn measure(pair: &Pair, runs: u8) -> Result<()> {
    for (job, what) in [(Job::Full, "full objects"), (Job::Mirror, "mirrors")] {
        let best = job.best_concurrency(pair, runs).await?;
        let [mut bare, mut ours, mut cpu] = [const { Vec::new() }; 3];
        for _ in 0..runs {
            bare.push(job.by_bare_client(pair, OBJECTS, best).await?);
            let (rate, milliseconds) = job.by_operator(pair).await?;
            ours.push(rate);
            cpu.push(milliseconds);
        }
        let (bare, ours, cpu) = (median(&bare), median(&ours), median(&cpu));
        let result =
            format!("{ours:.0}/s; bare {bare:.0}/s at concurrency {}: {:.0}%", best, 100.0 * ours / bare);
        report::row(&format!("Cold start, {OBJECTS} {what}"), &result, "90% of bare", ours >= 0.9 * bare);
        report::row(
            &format!("Own CPU for each of those {what}"),
            &format!("{cpu:.2} ms"),
            "0.5 ms",
            cpu <= 0.5,
        );
    }
    Ok(())
}
