//! `cargo soak`: a long run of random changes and faults. `cargo test` has a short one.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "mod.rs"]
mod soak;

use anyhow::{Result, anyhow};
use clap::Parser;

use harness::Layout;
use soak::{Plan, Stage};

/// Changes objects at random in two local clusters while the operator, the links and the servers fail
#[derive(Parser)]
#[command(bin_name = "cargo soak")]
struct Args {
    /// How many creates, edits, deletes and label flips to make
    #[arg(long, default_value_t = 10_000)]
    operations: usize,
    /// How many faults to cause meanwhile
    #[arg(long, default_value_t = 100)]
    faults: usize,
    /// Decides the operations and the faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Run the operator in the control plane instead of the workspace
    #[arg(long)]
    hub: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { operations, faults, seed, hub } = Args::parse();
    let plan = Plan { operations, faults, seed: seed.unwrap_or_else(|| fastrand::u32(..).into()) };
    let run = async {
        let mut stage = Stage::set(if hub { Layout::Hub } else { Layout::Agent }).await?;
        soak::run(&mut stage, plan).await
    };
    let report = tokio::select! {
        report = run => report,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    harness::clean_up()?;
    println!("\n{}", report?);
    Ok(())
}
