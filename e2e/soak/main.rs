//! `cargo soak`: random worlds, changes and faults. `cargo test` has one short seed.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "mod.rs"]
mod soak;

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroUsize;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use soak::report::Report;
use soak::run::{Plan, Soak};
use soak::servers::Servers;

/// Changes objects and policies in local clusters while the operator, the links and the servers fail
#[derive(Parser)]
#[command(bin_name = "cargo soak")]
struct Args {
    /// Each seed decides a world and its rounds: numbers and inclusive ranges, such as 3,10..20
    #[arg(long, default_value = "1..20", value_delimiter = ',', value_parser = parse_seeds)]
    seeds: Vec<Seeds>,
    /// How many rounds each seed has
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Play only this round of each seed
    #[arg(long, value_name = "NUMBER")]
    only_round: Option<usize>,
    /// How many seeds run at a time, each on servers of its own
    #[arg(long, default_value = "2")]
    jobs: NonZeroUsize,
    /// Print each seed's world and rounds, and start nothing
    #[arg(long)]
    list: bool,
}

type Seeds = std::ops::RangeInclusive<u64>;

fn parse_seeds(text: &str) -> Result<Seeds> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let seeds = first.parse()?..=last.parse()?;
    ensure!(!seeds.is_empty(), "put the lower seed first");
    Ok(seeds)
}

impl Args {
    fn plans(&self) -> Result<Vec<Plan>> {
        // A seed names its namespaces, so it can run only once on the same servers.
        let seeds: BTreeSet<_> = self.seeds.iter().cloned().flatten().collect();
        let mut plans = Vec::new();
        for seed in seeds {
            let mut plan = Plan::choose(seed, self.rounds);
            plan.rounds.retain(|round| self.only_round.is_none_or(|number| number == round.number));
            ensure!(!plan.rounds.is_empty(), "there is no round to play; raise --rounds");
            plans.push(plan);
        }
        Ok(plans)
    }
}

/// What the jobs share.
#[derive(Default)]
struct Progress {
    waiting: VecDeque<Plan>,
    report: Report,
    failed: BTreeSet<u64>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let plans = args.plans()?;
    if args.list {
        for Plan { world, rounds } in plans {
            println!("{world}");
            for round in rounds {
                println!("  {round}");
            }
        }
        return Ok(());
    }
    let (started, count) = (Instant::now(), plans.len());
    let progress = Mutex::new(Progress { waiting: plans.into(), ..Progress::default() });
    let outcome = run_jobs(args.jobs.get().min(count), &progress);
    harness::clean_up()?;
    outcome?;

    let Progress { report, failed, .. } = progress.into_inner();
    println!("\n{report}");
    ensure!(failed.is_empty(), "{} of {count} seeds failed: {failed:?}", failed.len());
    println!("Every seed passed: {count} in {:.0?}.", started.elapsed());
    Ok(())
}

/// Each job has a thread, because a judge reads its logs without yielding.
fn run_jobs(count: usize, progress: &Mutex<Progress>) -> Result<()> {
    let runtime = Runtime::new()?;
    let job = || {
        runtime.block_on(async {
            tokio::select! {
                outcome = run_seeds(progress) => outcome,
                _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
            }
        })
    };
    thread::scope(|scope| {
        let jobs: Vec<_> = (0..count).map(|_| scope.spawn(job)).collect();
        jobs.into_iter().try_for_each(|job| job.join().map_err(|_| anyhow!("a job panicked"))?)
    })
}

/// Takes seeds until none is left. One that fails does not stop the others.
async fn run_seeds(progress: &Mutex<Progress>) -> Result<()> {
    let mut servers = Servers::start().await?;
    let next = || progress.lock().waiting.pop_front();
    while let Some(Plan { world, rounds }) = next() {
        let (seed, started, mut report) = (world.seed, Instant::now(), Report::default());
        match Soak::start(&mut servers, world).await?.run(&rounds, &mut report).await {
            Ok(()) => println!("Seed {seed} passed in {:.0?}", started.elapsed()),
            Err(error) => {
                println!("Seed {seed} FAILED after {:.0?}: {error:?}\n", started.elapsed());
                progress.lock().failed.insert(seed);
            }
        }
        progress.lock().report += report;
    }
    Ok(())
}
