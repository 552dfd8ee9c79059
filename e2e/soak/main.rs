//! `cargo soak`: random worlds, changes and faults. `cargo test` has one short seed.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "mod.rs"]
mod soak;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;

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
    /// Test this operator binary, with its own CRD and without the features that it lacks
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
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
        let seeds: std::collections::BTreeSet<_> = self.seeds.iter().cloned().flatten().collect();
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

#[tokio::main]
async fn main() -> Result<()> {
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
    let outcome = tokio::select! {
        outcome = run_all(plans, args.binary.unwrap_or_else(harness::operator_binary)) => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    harness::clean_up()?;
    outcome
}

/// A seed that fails does not stop the others.
async fn run_all(plans: Vec<Plan>, binary: PathBuf) -> Result<()> {
    ensure!(binary.is_file(), "there is no operator binary at {}", binary.display());
    let (started, count) = (Instant::now(), plans.len());
    let (mut report, mut failed) = (Report::default(), Vec::new());
    let mut servers = Servers::start().await?;
    for Plan { world, rounds } in plans {
        let (seed, seed_started) = (world.seed, Instant::now());
        match Soak::start(&mut servers, world, &binary).await?.run(&rounds, &mut report).await {
            Ok(()) => println!("  passed in {:.0?}", seed_started.elapsed()),
            Err(error) => {
                println!("  FAILED after {:.0?}: {error:?}\n", seed_started.elapsed());
                failed.push(seed);
            }
        }
    }
    println!("\n{report}");
    ensure!(failed.is_empty(), "{} of {count} seeds failed: {failed:?}", failed.len());
    println!("Every seed passed: {count} in {:.0?}.", started.elapsed());
    Ok(())
}
