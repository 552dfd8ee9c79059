//! `cargo demo`: two real clusters on loopback, the operator between them, and a short tour.

#[path = "../harness/mod.rs"]
mod harness;
mod stage;
mod tour;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use stage::Stage;

/// Runs Syncer between two local Kubernetes API servers
#[derive(Parser)]
#[command(bin_name = "cargo demo")]
struct Args {
    /// Exit after the tour, instead of staying up until Ctrl-C
    #[arg(long)]
    once: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let outcome = tokio::select! {
        outcome = demo(&args) => outcome,
        _ = interrupt.recv() => Ok(()),
    };
    harness::clean_up()?;
    println!("\nStopped. Nothing is left running.");
    outcome
}

async fn demo(args: &Args) -> Result<()> {
    let stage = Stage::set().await?;
    tour::give(&stage).await.inspect_err(|_| eprintln!("The operator's log:\n{}", stage.operator.log()))?;
    if !args.once {
        tour::invite(&stage)?;
        std::future::pending::<()>().await;
    }
    Ok(())
}
