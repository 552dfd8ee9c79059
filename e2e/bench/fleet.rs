//! A hub of many workspaces: its memory, its idle CPU, and what one more workspace costs the others.

use std::time::Duration;

use crate::harness::prelude::*;
use crate::{bare, hub, probe, report};

const POLICIES: usize = 500;
/// Long enough for every watch to be renewed, which is most of an idle hub's work.
const IDLE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(500);

pub async fn measure(pair: &Pair, shrink: usize) -> Result<()> {
    let t = Scenario::on(pair, "fleet", Layout::Hub).await?;
    let policies = POLICIES.div_ceil(shrink);
    let custom = hub::install_kinds(&t, 3).await?;
    // Secrets are among the kinds because each policy's kubeconfig is left out of every other's scope.
    let kinds = [&custom[..], &[SECRET]].concat();
    bare::each(policies, 8, async |index| hub::add_policy(&t, &format!("w{index:03}"), &kinds).await).await?;
    let operator = t.launch()?.quiet().start()?;
    let pairs = policies * kinds.len();
    probe::passed(&operator, pairs, POLL).await?;
    eventually("every policy's status is written", async || {
        let summary = json!({"status": {"summary": {"observed": kinds.len()}}});
        t.policies().list().await?.iter().try_for_each(|policy| check(policy, &summary))
    })
    .await?;

    let percent = probe::idle_cpu(&operator, IDLE.div_f64(shrink as f64)).await?;

    // The new policy has a kind of its own, so any request for these kinds is one for the others. In the
    // control plane Secrets do not count, since it reads its kubeconfig there.
    let requests = async || {
        let mut total = probe::requests(&[&t.workspace], SECRET, &["WATCH"]).await?;
        for kind in &custom {
            total += probe::requests(&[&t.control_plane, &t.workspace], *kind, &["WATCH"]).await?;
        }
        anyhow::Ok(total)
    };
    let before = requests().await?;
    hub::add_policy(&t, "added", &[WIDGET]).await?;
    t.policies().wait_for("added", json!({"status": {"summary": {"observed": 1}}})).await?;
    probe::passed(&operator, pairs + 1, POLL).await?;
    let requests = requests().await? - before;

    let fleet = format!("{policies} policies × {} kinds", kinds.len());
    let peak = probe::peak_memory(&operator)?;
    report::row(&format!("Peak RSS, {fleet}"), &format!("{peak:.1} MiB"), "160 MiB", peak <= 160.0);
    report::row(&format!("Idle, {fleet}"), &format!("{percent:.2}% of a core"), "1%", percent < 1.0);
    report::row(
        "Adding a policy to those",
        &format!("{requests} requests for the others"),
        "0",
        requests == 0.0,
    );
    Ok(())
}
