//! `cargo bench`: the release binary against a bare client, on two real API servers.

mod bare;
mod cold;
mod far;
mod fleet;
#[path = "../harness/mod.rs"]
mod harness;
mod hub;
mod latency;
mod memory;
mod plot;
mod probe;
mod report;
mod scale;
mod watch;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use harness::{Options, Pair};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cold,
    Latency,
    /// Latency at 50 ms each way
    FarLatency,
    /// A cold start and deletions at 50 ms each way
    FarBulk,
    Scale,
    /// 100 policies of 10 kinds
    Hub,
    /// 500 policies of 4 kinds
    Fleet,
    /// Large objects, and an outage
    Memory,
}

/// Measures Syncer against a client that makes only the writes that the job needs
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Args {
    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    /// How often each side of a comparison runs; the median is reported
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// The same for far-bulk, whose runs are long
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    far_runs: u8,
    /// Divide the sizes of the far, fleet and memory parts by this, to try the benchmark itself
    #[arg(long, default_value = "1")]
    shrink: NonZeroUsize,
    /// The sizes of the scale part, such as 1000,10000,100000
    #[arg(long, value_delimiter = ',', default_value = "10000")]
    pairs: Vec<usize>,
    /// Plot the scale part's time and memory in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each part has fresh servers, with no audit log to slow them.
async fn servers() -> Result<Pair> {
    Pair::start_with(Options { audit: false, ..Options::default() }).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    // `cargo test --all-targets` runs this too, with a debug binary that is not worth measuring.
    if !args.bench {
        return Ok(());
    }
    let wanted = |part| args.only.is_empty() || args.only.contains(&part);
    let shrink = args.shrink.get();
    report::header();
    if wanted(Part::Cold) {
        cold::measure(&servers().await?, args.runs).await?;
    }
    if wanted(Part::Latency) {
        latency::measure(&servers().await?, args.runs).await?;
    }
    if wanted(Part::FarLatency) {
        latency::measure_far(&servers().await?, args.runs, shrink).await?;
    }
    if wanted(Part::FarBulk) {
        far::measure(&servers().await?, args.far_runs, shrink).await?;
    }
    if wanted(Part::Scale) {
        let mut points = Vec::new();
        for pairs in &args.pairs {
            points.push(scale::measure(&servers().await?, *pairs, args.runs).await?);
        }
        scale::compare(&points);
        args.plot.as_deref().map(|file| plot::draw(file, &points)).transpose()?;
    }
    // None of these measures how long something takes, and the fleet mostly idles, so they overlap.
    let fleet = async {
        if wanted(Part::Fleet) {
            fleet::measure(&servers().await?, shrink).await?;
        }
        anyhow::Ok(())
    };
    let memory = async {
        if wanted(Part::Hub) {
            hub::measure(&servers().await?).await?;
        }
        if wanted(Part::Memory) {
            memory::measure(&servers().await?, shrink).await?;
        }
        Ok(())
    };
    tokio::try_join!(fleet, memory)?;
    harness::clean_up()
}
