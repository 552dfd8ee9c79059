//! A hub whose policies one SyncPolicySet makes: its memory, its idle CPU, and what one more costs the others.

use std::time::Duration;

use crate::harness::prelude::*;
use crate::{bare, hub, probe, report};

const POLICIES: usize = 500;
/// Watches are renewed from 90 s after their start, which is most of an idle hub's work.
const IDLE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(500);

pub async fn measure(pair: &Pair, shrink: usize) -> Result<()> {
    let t = Scenario::on(pair, "fleet", Layout::Hub).await?;
    let policies = POLICIES.div_ceil(shrink);
    let custom = hub::install_kinds(&t, 3).await?;
    // Secrets are among the kinds because each policy's kubeconfig is left out of every other's scope.
    let kinds = [&custom[..], &[SECRET]].concat();
    t.home().install_all_crds().await?;
    hub::seed_mirrors(&t, &t.name, &kinds).await?;
    bare::each(policies, 8, async |index| add_workspace(&t, "fleet", &format!("w{index:03}")).await).await?;
    add_set(&t, "fleet", &kinds).await?;
    let operator = t.launch()?.quiet().start()?;
    let pairs = policies * kinds.len();
    probe::passed(&operator, pairs, POLL).await?;
    let summary = json!({"workspaces": policies, "ready": policies, "observed": pairs});
    t.home().objects(SYNC_POLICY_SET, "").wait_for("fleet", json!({"status": {"summary": summary}})).await?;

    // The new policy has a kind of its own, so any request for these kinds is one for the others. In the
    // control plane Secrets do not count, since it reads its kubeconfig there. This comes before the
    // idling, because the renewal of a watch makes a request too.
    let requests = async || {
        let mut total = probe::requests(&[&t.workspace], SECRET, &["WATCH"]).await?;
        for kind in &custom {
            total += probe::requests(&[&t.control_plane, &t.workspace], *kind, &["WATCH"]).await?;
        }
        anyhow::Ok(total)
    };
    hub::seed_mirrors(&t, &t.name, &[WIDGET]).await?;
    add_set(&t, "other", &[WIDGET]).await?;
    let before = requests().await?;
    add_workspace(&t, "other", "added").await?;
    t.policies().wait_for("other-added", json!({"status": {"summary": {"observed": 1}}})).await?;
    probe::passed(&operator, pairs + 1, POLL).await?;
    let requests = requests().await? - before;

    let percent = probe::idle_cpu(&operator, IDLE.div_f64(shrink as f64)).await?;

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

/// One API server plays every workspace. Each has a credential of its own, so no watch is shared.
async fn add_workspace(t: &Scenario, set: &str, name: &str) -> Result<()> {
    let kubeconfig = json!({"stringData": {"kubeconfig": t.workspace.as_admin(name)?.kubeconfig()}});
    let secret = merged(kubeconfig, labels(json!({"sync.entigo.com/workspace": name, "set": set})));
    t.home().objects(SECRET, &t.operator_namespace).create(name, secret).await.map(drop)
}

async fn add_set(t: &Scenario, name: &str, kinds: &[Kind]) -> Result<()> {
    let namespaces = json!({"include": [t.name], "controlPlanePrefix": "{workspace}-"});
    let spec = json!({
        "workspaces": {"selector": {"matchLabels": {"set": name}}},
        "template": {"kinds": hub::entries(kinds), "namespaces": namespaces},
    });
    let set = merged(json!({"spec": spec}), labels(json!({TEST_LABEL: t.name})));
    t.home().objects(SYNC_POLICY_SET, "").create(name, set).await.map(drop)
}
