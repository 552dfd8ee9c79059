//! A hub at its most costly: every policy has its own credential and namespace, so no watch is shared.

use std::time::{Duration, Instant};

use crate::harness::prelude::*;
use crate::harness::{Layout, Pair, Scenario};
use crate::{bare, probe, report};

const POLICIES: usize = 100;
const KINDS: [(&str, &str); 10] = [
    ("Queue", "queues"),
    ("Topic", "topics"),
    ("Bucket", "buckets"),
    ("Cache", "caches"),
    ("Table", "tables"),
    ("Vault", "vaults"),
    ("Zone", "zones"),
    ("Disk", "disks"),
    ("Route", "routes"),
    ("Stream", "streams"),
];

pub async fn measure(pair: &Pair) -> Result<()> {
    let t = Scenario::on(pair, "hub", Layout::Hub).await?;
    let kinds = KINDS.map(|(kind, plural)| Kind::namespaced("hub.example.com/v1", kind, plural));
    let crds = kinds.map(Kind::crd);
    tokio::try_join!(t.control_plane.install_crds(&crds), t.workspace.install_crds(&crds))?;
    for name in (0..POLICIES).map(|index| format!("w{index:03}")) {
        t.workspace.create_namespace(&name).await?;
        futures::future::try_join_all(
            kinds.map(async |kind| bare::seed(&t.sides_in(kind, &name).1, 1).await),
        )
        .await?;
        let secret = json!({"stringData": {"kubeconfig": t.workspace.as_admin(&name)?.kubeconfig()}});
        t.home().objects(SECRET, &t.operator_namespace).create(&name, secret).await?;
        let spec = json!({
            "workspace": {"kubeconfigSecretRef": {"name": name}},
            "kinds": kinds.map(Kind::entry),
            "namespaces": {"include": [name], "controlPlanePrefix": format!("{name}-")},
        });
        t.policies().apply(&name, t.policy(spec)).await?;
    }
    let started = Instant::now();
    let operator = t.launch()?.quiet().start()?;
    probe::passed(&operator, POLICIES * KINDS.len(), Duration::from_millis(500)).await?;
    let (seconds, peak) = (started.elapsed().as_secs_f64(), probe::peak_memory(&operator)?);
    let measure = format!("Peak RSS, {POLICIES} policies × {} kinds, a mirror each", KINDS.len());
    report::row(
        &measure,
        &format!("{peak:.1} MiB; all in step after {seconds:.0} s"),
        "150 MiB",
        peak <= 150.0,
    );
    Ok(())
}
