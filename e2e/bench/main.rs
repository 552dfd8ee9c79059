//! `cargo bench`: the release binary against a bare client, on two real API servers.

mod bare;
mod bursts;
mod cold;
mod commands;
mod fan_out;
mod far;
mod fleet;
#[path = "../harness/mod.rs"]
mod harness;
mod hub;
mod latency;
mod many_pairs;
mod memory;
mod plot;
mod probe;
mod report;
mod routes;
mod scale;
mod timing;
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
    /// 5 templates to 200 workspaces
    FanOut,
    /// Large objects, and an outage
    Memory,
    /// Every command, and the webhook's routes, at 25 ms each way
    Commands,
    /// 5,000 changes of status, 20,000 Events and 1,000 held deletions; only if named
    Bursts,
    /// 500 policies of 4 kinds; only if named
    Fleet,
    /// 1,000 policies of 10 kinds; only if named
    LargeFleet,
    /// 100,000 pairs; only if named
    ManyPairs,
}

impl Part {
    fn runs_by_default(self) -> bool {
        !matches!(self, Self::Bursts | Self::Fleet | Self::LargeFleet | Self::ManyPairs)
    }
}

/// Measures Syncer against a client that makes only the writes that the job needs
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Args {
    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    /// How often each side of a comparison runs; the median is reported
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Divide the sizes of all parts but cold, latency, scale, hub and commands by this, to try the benchmark itself
    #[arg(long, default_value = "1")]
    shrink: NonZeroUsize,
    /// The sizes of the scale part, such as 1000,10000,100000
    #[arg(long, value_delimiter = ',', default_value = "10000")]
    pairs: Vec<usize>,
    /// The sizes of the commands part
    #[arg(long, value_delimiter = ',', default_value = "200,2000")]
    objects: Vec<NonZeroUsize>,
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
    let wanted =
        |part: Part| if args.only.is_empty() { part.runs_by_default() } else { args.only.contains(&part) };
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
        far::measure(&servers().await?, args.runs, shrink).await?;
    }
    if wanted(Part::Scale) {
        let mut points = Vec::new();
        for pairs in &args.pairs {
            points.push(scale::measure(&servers().await?, *pairs, args.runs).await?);
        }
        scale::compare(&points);
        args.plot.as_deref().map(|file| plot::draw(file, &points)).transpose()?;
    }
    if wanted(Part::Commands) {
        let (pair, mut timings) = (servers().await?, Vec::new());
        for objects in &args.objects {
            timings.extend(commands::measure(&pair, objects.get()).await?);
            timings.extend(routes::measure(&pair, objects.get()).await?);
        }
        timing::report_growth("Commands and routes", &timings);
    }
    if wanted(Part::Bursts) {
        let (pair, mut timings) = (servers().await?, Vec::new());
        for scale in [1, 10] {
            let size = |tenth: usize| tenth.div_ceil(shrink) * scale;
            timings.push(bursts::statuses(&pair, size(500)).await?);
            timings.push(bursts::events(&pair, size(2000)).await?);
            timings.extend(commands::held_deletions(&pair, size(100)).await?);
        }
        timing::report_growth("Bursts", &timings);
    }
    if wanted(Part::Hub) {
        hub::measure(&servers().await?).await?;
    }
    if wanted(Part::FanOut) {
        fan_out::measure(&servers().await?, args.runs, shrink).await?;
    }
    if wanted(Part::Memory) {
        memory::measure(&servers().await?, shrink).await?;
    }
    for (part, size) in [(Part::Fleet, fleet::USUAL), (Part::LargeFleet, fleet::LARGE)] {
        if wanted(part) {
            fleet::measure(&servers().await?, size, shrink).await?;
        }
    }
    if wanted(Part::ManyPairs) {
        many_pairs::measure(&servers().await?, shrink).await?;
    }
    harness::clean_up()
}
