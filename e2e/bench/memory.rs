//! Memory follows what is cached: not the size of a list's page, nor the length of an outage.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::Operator;
use crate::harness::prelude::*;
use crate::{bare, probe, report};

/// Few at a time, to spare the API servers' memory.
const WRITERS: usize = 4;
const MEGABYTE: usize = 1_000_000;

/// Base64 of so many random bytes, which is a third longer and does not compress.
fn noise(bytes: usize) -> String {
    BASE64_STANDARD.encode(std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect::<Vec<_>>())
}

/// ConfigMaps, of which only those with a label that none has are in scope. The rest are still cached.
fn none_selected() -> Value {
    json!({"kinds": [CONFIG_MAP.with(json!({"selector": {"matchLabels": {"synced": "yes"}}}))]})
}

async fn fill(objects: &Objects, count: usize, content: impl Fn() -> Value) -> Result<()> {
    let create = async |index| objects.create(&bare::name(index), content()).await.map(drop);
    bare::each(count, WRITERS, create).await.map(drop)
}

async fn start(t: &Scenario, spec: Value) -> Result<Operator> {
    t.apply_policy(spec).await?;
    let operator = t.launch()?.quiet().start()?;
    t.wait_ready().await?;
    Ok(operator)
}

fn report_peak(what: &str, peak: f64, target: f64) {
    report::row(
        &format!("Peak RSS, {what}"),
        &format!("{peak:.1} MiB"),
        &format!("{target} MiB"),
        peak <= target,
    );
}

pub async fn measure(pair: &Pair, shrink: usize) -> Result<()> {
    helm_releases(pair, 300_usize.div_ceil(shrink)).await?;
    large_pairs(pair, 100_usize.div_ceil(shrink)).await?;
    large_bystanders(pair, 100_usize.div_ceil(shrink)).await?;
    unrelated_secrets(pair, 10_000_usize.div_ceil(shrink)).await?;
    outage(pair, 100_usize.div_ceil(shrink)).await
}

async fn helm_releases(pair: &Pair, count: usize) -> Result<()> {
    let t = crate::scenario(pair, "helm-releases", Layout::Agent).await?;
    let release = || json!({"type": "helm.sh/release.v1", "data": {"release": noise(400_000)}});
    fill(&t.sides(SECRET).1, count, release).await?;
    let operator = start(&t, json!({"kinds": [SECRET.entry()]})).await?;
    report_peak(&format!("{count} Helm release Secrets of 400 KB"), probe::peak_memory(&operator)?, 64.0);
    Ok(())
}

/// Text that compresses, as dashboards and schemas do, so that the peak shows what is in flight.
async fn large_pairs(pair: &Pair, count: usize) -> Result<()> {
    let t = crate::scenario(pair, "large-pairs", Layout::Agent).await?;
    let text = || json!({"data": {"text": noise(750).repeat(MEGABYTE / 1000)}});
    fill(&t.sides(CONFIG_MAP).0, count, text).await?;
    let mut operator = start(&t, json!({"kinds": [CONFIG_MAP.entry()]})).await?;
    let cold_start = probe::peak_memory(&operator)?;
    operator.restart()?;
    probe::passed(&operator, count, Duration::from_millis(100)).await?;
    let peak = cold_start.max(probe::peak_memory(&operator)?);
    report_peak(&format!("{count} full pairs of 1 MB that compress, with a restart"), peak, 128.0);
    Ok(())
}

async fn large_bystanders(pair: &Pair, count: usize) -> Result<()> {
    let t = crate::scenario(pair, "large-bystanders", Layout::Agent).await?;
    fill(&t.sides(CONFIG_MAP).1, count, || json!({"data": {"text": noise(MEGABYTE * 3 / 4)}})).await?;
    let operator = start(&t, none_selected()).await?;
    report_peak(
        &format!("{count} random objects of 1 MB out of scope"),
        probe::peak_memory(&operator)?,
        128.0,
    );
    Ok(())
}

/// What `related` adds to a policy whose namespace is full of Secrets that no parent names.
async fn unrelated_secrets(pair: &Pair, count: usize) -> Result<()> {
    let t = crate::scenario(pair, "unrelated-secrets", Layout::Agent).await?;
    let (control_plane, workspace) = t.sides(SECRET);
    let secret = || json!({"data": {"password": noise(1000)}});
    tokio::try_join!(fill(&control_plane, count / 2, secret), fill(&workspace, count / 2, secret))?;
    bare::seed(&t.sides(WIDGET).0, 1).await?;
    let without = probe::peak_memory(&start(&t, json!({"kinds": [WIDGET.entry()]})).await?)?;

    let related = json!([
        {"kind": "Secret", "direction": "down", "name": "{name}-input"},
        {"kind": "Secret", "direction": "up", "name": "{name}-output"},
    ]);
    let operator = start(&t, json!({"kinds": [WIDGET.with(json!({"related": related}))]})).await?;
    let cost = probe::peak_memory(&operator)? - without;
    let measure = format!("Peak RSS that `related` adds, beside {count} unrelated Secrets");
    report::row(&measure, &format!("{cost:+.1} MiB"), "10 MiB", cost < 10.0);
    Ok(())
}

/// Short-lived objects come and go in the workspace, first with the control plane there and then without.
async fn outage(pair: &Pair, count: usize) -> Result<()> {
    let t = crate::scenario(pair, "outage", Layout::Agent).await?;
    let link = t.relay_remote().await?;
    let operator = start(&t, none_selected()).await?;
    let (_, workspace) = t.sides(CONFIG_MAP);
    let churn = async |round: &str, count| {
        let live_briefly = async |index| {
            let name = format!("{round}-{index}");
            workspace.create(&name, json!({"data": {"text": noise(150_000)}})).await?;
            workspace.delete(&name).await.map(drop)
        };
        bare::each(count, WRITERS, live_briefly).await?;
        probe::memory(&operator)
    };
    let healthy = churn("healthy", count).await?;
    link.set(Link::Cut);
    t.wait_not_ready("ClusterUnreachable").await?;
    let growth = churn("outage", 2 * count).await? - healthy;
    report::row(
        &format!("RSS after {} deletes of 200 KB during an outage", 2 * count),
        &format!("{growth:+.1} MiB"),
        "flat: +8 MiB",
        growth <= 8.0,
    );
    Ok(())
}
