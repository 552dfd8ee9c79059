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
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use harness::{Layout, Options, Pair, Scenario};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Cold,
    Latency,
    /// Latency at 50 ms each way
    FarLatency,
    /// A cold start and deletions at 50 ms each way
    FarBulk,
    Scale,
    /// 100 policies of 10 kinds; only if named
    Hub,
    /// 5 templates to 200 workspaces
    FanOut,
    /// Large objects, and an outage; only if named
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
    fn title(self) -> &'static str {
        match self {
            Self::Cold => "Cold starts",
            Self::Latency => "Latency on loopback",
            Self::FarLatency => "Latency over a slow link",
            Self::FarBulk => "Many objects over a slow link",
            Self::Scale => "Many pairs",
            Self::Hub => "A small hub",
            Self::FanOut => "A fan-out",
            Self::Memory => "Large objects, and an outage",
            Self::Commands => "Commands and routes, at 25 ms each way",
            Self::Bursts => "Bursts",
            Self::Fleet => "A hub of 500",
            Self::LargeFleet => "A hub of 1,000",
            Self::ManyPairs => "100,000 pairs",
        }
    }

    fn runs_by_default(self) -> bool {
        !matches!(
            self,
            Self::Hub | Self::Memory | Self::Bursts | Self::Fleet | Self::LargeFleet | Self::ManyPairs
        )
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

/// Its policies have the defaults that a user's would, and not those of the tests.
async fn scenario(pair: &Pair, name: &str, layout: Layout) -> Result<Scenario> {
    Ok(Scenario::on(pair, name, layout).await?.with_safe_defaults())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    // `cargo test --all-targets` runs this too, with a debug binary that is not worth measuring.
    if !args.bench {
        return Ok(());
    }
    let mut failed = 0;
    for &part in Part::value_variants() {
        let is_wanted = if args.only.is_empty() { part.runs_by_default() } else { args.only.contains(&part) };
        if is_wanted {
            report::header(part.title());
            let started = Instant::now();
            // One part's failure must not cost the others' figures.
            if let Err(error) = measure(part, &args).await {
                eprintln!("{part:?} failed: {error:#}");
                failed += 1;
            }
            eprintln!("{part:?} took {:.0?}", started.elapsed());
        }
    }
    harness::clean_up()?;
    ensure!(failed == 0, "{failed} of the parts failed");
    Ok(())
}

async fn measure(part: Part, args: &Args) -> Result<()> {
    let (runs, shrink) = (args.runs, args.shrink.get());
    match part {
        Part::Cold => cold::measure(&servers().await?, runs).await,
        Part::Latency => latency::measure(&servers().await?, runs).await,
        Part::FarLatency => latency::measure_far(&servers().await?, runs, shrink).await,
        Part::FarBulk => far::measure(&servers().await?, runs, shrink).await,
        Part::Scale => {
            let mut points = Vec::new();
            for pairs in &args.pairs {
                points.push(scale::measure(&servers().await?, *pairs, runs).await?);
            }
            scale::compare(&points);
            args.plot.as_deref().map_or(Ok(()), |file| plot::draw(file, &points))
        }
        Part::Commands => {
            let mut timings = Vec::new();
            for objects in &args.objects {
                let pair = servers().await?;
                timings.extend(commands::measure(&pair, objects.get()).await?);
                timings.extend(routes::measure(&pair, objects.get()).await?);
            }
            timing::report_growth("Commands and routes", &timings);
            Ok(())
        }
        Part::Bursts => bursts::measure(&servers().await?, shrink).await,
        Part::Hub => hub::measure(&servers().await?).await,
        Part::FanOut => fan_out::measure(&servers().await?, runs, shrink).await,
        Part::Memory => memory::measure(&servers().await?, shrink).await,
        Part::Fleet => fleet::measure(&servers().await?, fleet::USUAL, shrink).await,
        Part::LargeFleet => fleet::measure(&servers().await?, fleet::LARGE, shrink).await,
        Part::ManyPairs => many_pairs::measure(&servers().await?, shrink).await,
    }
}
