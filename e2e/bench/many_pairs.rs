//! The memory of 100,000 pairs.
//!
//! Making them through the API servers takes twenty minutes, as the scale part does when asked. Here the
//! operator makes one pair, and the others are written straight into etcd after its pattern.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::{bare, probe, report};

const PAIRS: usize = 100_000;

pub async fn measure(pair: &Pair, shrink: usize) -> Result<()> {
    let (t, pairs) = (crate::scenario(pair, "many-pairs", Layout::Agent).await?, PAIRS.div_ceil(shrink));
    let (control_plane, workspace) = t.sides(WIDGET);
    bare::seed(&control_plane, 1).await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    // Until its first edit, a copy records a digest of its content, which would not fit the others.
    let (first, edit) = (bare::name(0), json!({"spec": bare::spec(pairs)}));
    workspace.wait_for(&first, json!({})).await?;
    control_plane.patch(&first, edit.clone()).await?;
    workspace.wait_for(&first, edit).await?;
    operator.kill();
    let patterns = [control_plane.get(&first).await?, workspace.get(&first).await?];

    let store = async |index: usize| {
        let uids = [random_uid(), random_uid()];
        for (cluster, pattern) in [&t.control_plane, &t.workspace].into_iter().zip(&patterns) {
            let mut text = pattern.to_string().replace(&first, &bare::name(index + 1));
            for (pattern, uid) in patterns.iter().zip(&uids) {
                text = text.replace(pattern["metadata"]["uid"].as_str().context("no uid")?, uid);
            }
            let object = merged(serde_json::from_str(&text)?, json!({"spec": bare::spec(index + 1)}));
            cluster.store(WIDGET, &object).await?;
        }
        Ok(())
    };
    bare::each(pairs - 1, bare::SEEDING, store).await?;

    let (launch, started) = (t.launch()?.quiet(), Instant::now());
    let operator = launch.start()?;
    probe::passed(&operator, pairs, Duration::from_millis(500)).await?;
    let (seconds, peak) = (started.elapsed().as_secs_f64(), probe::peak_memory(&operator)?);
    let result = format!("{peak:.1} MiB; {seconds:.1} s");
    report::row(&format!("Peak RSS, a start over {pairs} settled pairs"), &result, "256 MiB", peak <= 256.0);
    let writes = probe::metric(&operator, "syncer_writes_total{", "").await?;
    ensure!(writes == 0.0, "the stored pairs were not settled: the operator made {writes} writes");
    Ok(())
}

fn random_uid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
