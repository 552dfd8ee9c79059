//! Times a job beside the bare client, and compares the same job at two sizes.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::harness::scratch_dir;
use crate::{probe, report};

/// What one job cost at one size.
pub struct Timing {
    pub job: &'static str,
    pub objects: usize,
    pub seconds: f64,
    pub peak_mib: f64,
}

impl Timing {
    pub fn measure(&self) -> String {
        format!("{}, {} objects", self.job, self.objects)
    }

    pub fn beside(&self, bare_seconds: f64) -> String {
        let ratio = self.seconds / bare_seconds;
        format!("{:.2} s; bare {bare_seconds:.2} s: {ratio:.2}×; {:.0} MiB", self.seconds, self.peak_mib)
    }
}

pub async fn seconds<T>(job: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    job.await?;
    Ok(started.elapsed().as_secs_f64())
}

/// Runs a program that must succeed. Returns its seconds, its peak memory in MiB, and all that it printed.
pub async fn run_program(command: Command) -> Result<(f64, f64, String)> {
    let log = scratch_dir("command")?.join("output");
    let (mut command, output) = (tokio::process::Command::from(command), File::create(&log)?);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).kill_on_drop(true);
    let (started, mut peak) = (Instant::now(), 0.0);
    let mut child = command.spawn()?;
    let id = child.id().context("the program has no id")?;
    let status = loop {
        // The kernel's high-water mark goes with the process, so it is read while that runs.
        peak = probe::mebibytes(id, "VmHWM:").unwrap_or(peak);
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(20), child.wait()).await {
            break status?;
        }
    };
    let (seconds, printed) = (started.elapsed().as_secs_f64(), fs::read_to_string(log)?);
    ensure!(
        status.success(),
        "{command:?} failed: {}",
        &printed[printed.floor_char_boundary(printed.len().saturating_sub(2000))..]
    );
    Ok((seconds, peak, printed))
}

/// Reports the jobs whose time and memory grew most, among those that ran at a size and at ten times that.
pub fn report_growth(what: &str, timings: &[Timing]) {
    let mut steps = Vec::new();
    for small in timings {
        let tenfold =
            timings.iter().find(|large| large.job == small.job && large.objects == 10 * small.objects);
        steps.extend(
            tenfold
                .map(|large| (small.job, [large.seconds / small.seconds, large.peak_mib / small.peak_mib])),
        );
    }
    for (index, cost) in ["time", "memory"].into_iter().enumerate() {
        if let Some((job, growth)) = steps.iter().max_by(|a, b| a.1[index].total_cmp(&b.1[index])) {
            let (measure, growth) =
                (format!("{what}: {cost} for ten times the input, at worst"), growth[index]);
            report::row(&measure, &format!("{growth:.1}×, for {job}"), "11×", growth <= 11.0);
        }
    }
}
