//! A hub whose policies one SyncPolicySet makes: its memory, its idle CPU, and what one more costs the others.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::harness::{Operator, eventually_within};
use crate::{bare, hub, probe, report};

/// How many policies and kinds a hub has, and what it may cost.
pub struct FleetSize {
    policies: usize,
    kinds: usize,
    mebibytes: f64,
    idle_percent: f64,
    /// Whether it starts so soon that a further policy can be added before any watch is renewed.
    starts_quickly: bool,
}

pub const USUAL: FleetSize =
    FleetSize { policies: 500, kinds: 4, mebibytes: 160.0, idle_percent: 1.0, starts_quickly: true };
pub const LARGE: FleetSize =
    FleetSize { policies: 1000, kinds: 10, mebibytes: 320.0, idle_percent: 2.0, starts_quickly: false };

/// Watches are renewed, and compared with lists, from about 90 s after their start.
const IDLE: Duration = Duration::from_secs(120);
const PATIENCE: Duration = Duration::from_secs(1200);
const POLL: Duration = Duration::from_secs(1);

pub async fn measure(pair: &Pair, size: FleetSize, shrink: usize) -> Result<()> {
    let t = crate::scenario(pair, "fleet", Layout::Hub).await?;
    let policies = size.policies.div_ceil(shrink);
    let custom = hub::install_kinds(&t, size.kinds - 1).await?;
    // Secrets are among the kinds because each policy's kubeconfig is left out of every other's scope.
    let kinds = [&custom[..], &[SECRET]].concat();
    t.home().install_all_crds().await?;
    hub::seed_mirrors(&t, &t.name, &kinds).await?;
    bare::each(policies, 8, async |index| add_workspace(&t, "fleet", &format!("w{index:03}")).await).await?;
    add_set(&t, "fleet", &kinds).await?;
    let (launch, started) = (t.launch()?.quiet(), Instant::now());
    let operator = launch.start()?;
    let pairs = policies * kinds.len();
    let sets = t.home().objects(SYNC_POLICY_SET, "");
    let is_ready_at = async |generation: i64| {
        let summary = json!({"workspaces": policies, "ready": policies, "observed": pairs});
        let ready = json!({"status": {"observedGeneration": generation, "summary": summary}});
        eventually_within(PATIENCE, "every policy is Ready", async || {
            sets.assert("fleet", ready.clone()).await
        })
        .await
    };
    is_ready_at(1).await?;
    let start = started.elapsed().as_secs_f64();
    // The peak is to include a scrape of the metrics.
    probe::passed(&operator, pairs, POLL).await?;
    if size.starts_quickly {
        add_one_more(&t, &operator, &custom).await?;
    }

    let percent = probe::idle_cpu(&operator, IDLE.div_f64(shrink as f64)).await?;
    let fleet = format!("{policies} policies × {} kinds", kinds.len());
    let peak = probe::peak_memory(&operator)?;
    let (measure, target) = (format!("Peak RSS, {fleet}"), format!("{} MiB", size.mebibytes));
    report::row(&measure, &format!("{peak:.1} MiB"), &target, peak <= size.mebibytes);
    let (measure, target) = (format!("Idle, {fleet}"), format!("{}%", size.idle_percent));
    report::row(&measure, &format!("{percent:.2}% of a core"), &target, percent < size.idle_percent);

    let edited = Instant::now();
    sets.patch("fleet", json!({"spec": {"template": {"orphans": {"deleteAfter": "24h"}}}})).await?;
    is_ready_at(2).await?;
    let edit = edited.elapsed().as_secs_f64();
    let result = format!("{edit:.1} s; the start took {start:.1} s");
    report::row(
        &format!("One edit of the template of {fleet}"),
        &result,
        "a quarter of the start",
        edit <= start / 4.0,
    );
    Ok(())
}

async fn add_one_more(t: &Scenario, operator: &Operator, custom: &[Kind]) -> Result<()> {
    // The new policy has a kind of its own, so any request for these kinds is one for the others. In the
    // control plane Secrets do not count, since it reads its kubeconfig there. This comes before the
    // idling, because the renewal of a watch makes a request too.
    let requests = async || {
        let mut total = probe::requests(&[&t.workspace], SECRET, &["WATCH"]).await?;
        for kind in custom {
            total += probe::requests(&[&t.control_plane, &t.workspace], *kind, &["WATCH"]).await?;
        }
        anyhow::Ok(total)
    };
    hub::seed_mirrors(t, &t.name, &[WIDGET]).await?;
    add_set(t, "other", &[WIDGET]).await?;
    let before = requests().await?;
    add_workspace(t, "other", "added").await?;
    t.policies().wait_for("other-added", json!({"status": {"summary": {"observed": 1}}})).await?;
    probe::reaches(operator, "syncer_pending_work{", "", 0, POLL).await?;
    let requests = requests().await? - before;

    report::row(
        "Adding a policy to a hub",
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
