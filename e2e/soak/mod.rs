//! The soak: rounds of random changes on both sides, with a fault or two in the middle of each.
//!
//! After every round each pair must be as the `matrix` says. At the end the servers' audit logs, read
//! into a `history`, must show that the operator kept its `promises`.

mod faults;
pub mod history;
pub mod matrix;
pub mod promises;
mod stage;
mod users;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::harness::eventually_within;
use faults::Fault;
pub use stage::{Side, Stage};
use users::Users;

/// A silent link takes up to 30 s to be noticed, and retries back off.
const RECOVERY: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub operations: usize,
    pub faults: usize,
    pub seed: u64,
}

pub struct Report {
    plan: Plan,
    took: Duration,
    operations: BTreeMap<&'static str, usize>,
    /// For each fault, how long after it began the pairs were in step again.
    recoveries: BTreeMap<&'static str, Vec<Duration>>,
    expired_watches: usize,
    coverage: promises::Coverage,
}

pub async fn run(stage: &mut Stage, plan: Plan) -> Result<Report> {
    let outcome = soak(stage, plan).await;
    outcome.or_else(|error| {
        Err(error.context(format!("{plan:?} failed; the logs are in {}", stage.keep_logs()?.display())))
    })
}

async fn soak(stage: &mut Stage, plan: Plan) -> Result<Report> {
    let started = Instant::now();
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let rounds = faults::schedule(plan.faults, &mut random);
    let mut users = Users::new(random.fork());
    let mut recoveries = BTreeMap::<_, Vec<_>>::new();
    for (number, faults) in (1..).zip(&rounds) {
        let operations = plan.operations * number / rounds.len() - users.total();
        let recovery = round(stage, &mut users, operations, faults).await;
        let recovery = recovery.with_context(|| format!("round {number}, with {faults:?}"))?;
        faults.iter().for_each(|fault| recoveries.entry(fault.name()).or_default().push(recovery));
        println!("round {number} of {}: in step {recovery:.1?} after {faults:?}", rounds.len());
    }

    stage.scenario.settle().await?;
    let quiet_since = jiff::Timestamp::now();
    stage.restart_and_sweep().await?;
    matrix::check(stage).await?;
    let evidence = promises::Evidence::gather(stage, quiet_since).await?;
    let breaches = evidence.breaches();
    ensure!(
        breaches.is_empty(),
        "{} breaches, first {:#?}",
        breaches.len(),
        &breaches[..breaches.len().min(10)]
    );
    let (coverage, expired_watches) = (evidence.coverage(), stage.expired_watches());
    Ok(Report {
        plan,
        took: started.elapsed(),
        operations: users.done,
        recoveries,
        expired_watches,
        coverage,
    })
}

/// The faults strike while the operator is busy, and changes go on during and after them.
async fn round(
    stage: &mut Stage,
    users: &mut Users,
    operations: usize,
    faults: &[Fault],
) -> Result<Duration> {
    let third = operations / 3;
    users.act(stage, &Side::BOTH, third).await?;
    let struck = Instant::now();
    for fault in faults {
        fault.begin(stage).await?;
    }
    let up = Side::BOTH.into_iter().filter(|side| !faults.contains(&Fault::Restart(*side)));
    users.act(stage, &up.collect::<Vec<_>>(), third).await?;
    for fault in faults {
        fault.end(stage).await?;
    }
    users.act(stage, &Side::BOTH, operations - 2 * third).await?;
    users.finish_teardowns(stage).await?;
    stage.operator.process.ensure_running()?;
    eventually_within(RECOVERY, "every pair is as the matrix says", async || matrix::check(stage).await)
        .await?;
    Ok(struck.elapsed())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { operations, faults, seed } = self.plan;
        writeln!(
            f,
            "Passed: {operations} operations and {faults} faults, seed {seed}, in {:.0?}.\n",
            self.took
        )?;
        for (operation, count) in &self.operations {
            writeln!(f, "{count:>7}  {operation}")?;
        }
        writeln!(f, "\n  count  {:<22}from the fault until in step: median, longest", "fault")?;
        for (fault, times) in &self.recoveries {
            let mut times = times.clone();
            times.sort();
            let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
            writeln!(f, "{:>7}  {fault:<22}{median:.1?}, {longest:.1?}", times.len())?;
        }
        writeln!(f, "\n{:>7}  watches answered with 410", self.expired_watches)?;
        write!(f, "{}", self.coverage)
    }
}
