//! What can be read off a running operator and its API servers.

use std::time::Duration;

use http::Method;

use crate::harness::prelude::*;
use crate::harness::{Cluster, Operator};

/// The sum of the samples of `metric` whose line `wanted` picks.
fn sum(metrics: &str, metric: &str, wanted: impl Fn(&str) -> bool) -> f64 {
    let samples = metrics.lines().filter(|line| line.starts_with(metric) && wanted(line));
    samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

/// The sum of the operator's samples that start with `name` and have `word` in their labels.
pub async fn metric(operator: &Operator, name: &str, word: &str) -> Result<f64> {
    Ok(sum(&operator.get("/metrics").await?.1, name, |line| line.contains(word)))
}

/// Waits until that sum is `count`.
pub async fn reaches(
    operator: &Operator,
    name: &str,
    word: &str,
    count: usize,
    poll: Duration,
) -> Result<()> {
    let counted = async {
        while !metric(operator, name, word).await.is_ok_and(|sum| sum == count as f64) {
            tokio::time::sleep(poll).await;
        }
    };
    let patience = Duration::from_secs(120 + count as u64 / 50);
    tokio::time::timeout(patience, counted)
        .await
        .with_context(|| format!("{name}{word}}} did not reach {count}"))
}

/// Waits until the operator has made a full pass over `pairs` pairs: only then does it count them.
pub async fn passed(operator: &Operator, pairs: usize, poll: Duration) -> Result<()> {
    reaches(operator, "syncer_objects{", "", pairs, poll).await
}

/// User and system time, to the nanosecond, over the threads that are alive.
pub fn cpu(operator: &Operator) -> Result<Duration> {
    let mut total = 0;
    for thread in std::fs::read_dir(format!("/proc/{}/task", operator.process.id()))? {
        let schedstat = std::fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        total += schedstat.split(' ').next().and_then(|time| time.parse::<u64>().ok()).unwrap_or_default();
    }
    ensure!(total > 0, "this kernel does not account for CPU time in /proc/PID/schedstat");
    Ok(Duration::from_nanos(total))
}

/// Leaves the operator alone for a time, and returns the percentage of a core that it used.
pub async fn idle_cpu(operator: &Operator, time: Duration) -> Result<f64> {
    let before = cpu(operator)?;
    tokio::time::sleep(time).await;
    Ok(100.0 * cpu(operator)?.saturating_sub(before).as_secs_f64() / time.as_secs_f64())
}

/// The most resident memory that the process has had, in MiB.
pub fn peak_memory(operator: &Operator) -> Result<f64> {
    mebibytes(operator.process.id(), "VmHWM:")
}

/// The resident memory that the process has now, in MiB.
pub fn memory(operator: &Operator) -> Result<f64> {
    mebibytes(operator.process.id(), "VmRSS:")
}

/// A field of the kernel's status of a process.
pub fn mebibytes(process: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix(field)).with_context(|| format!("no {field}"))?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// How many requests for a kind these servers have answered, by anybody, other than with these verbs.
pub async fn requests(clusters: &[&Cluster], kind: Kind, except: &[&str]) -> Result<f64> {
    let mut total = 0.0;
    for cluster in clusters {
        let metrics = cluster.text(Method::GET, "/metrics", "", "").await?;
        total += sum(&metrics, "apiserver_request_total{", |line| {
            line.contains(&format!("resource=\"{}\"", kind.plural))
                && !except.iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
        });
    }
    Ok(total)
}
