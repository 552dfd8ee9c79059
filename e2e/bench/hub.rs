//! A hub at its most costly: every policy has its own credential and namespace, so no watch is shared.

use std::time::Duration;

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

/// Installs the first `count` custom kinds in both clusters.
pub async fn install_kinds(t: &Scenario, count: usize) -> Result<Vec<Kind>> {
    let kinds: Vec<_> = KINDS[..count]
        .iter()
        .map(|(kind, plural)| Kind::namespaced("hub.example.com/v1", kind, plural))
        .collect();
    let crds: Vec<_> = kinds.iter().map(|kind| kind.crd()).collect();
    tokio::try_join!(t.control_plane.install_crds(&crds), t.workspace.install_crds(&crds))?;
    Ok(kinds)
}

/// Gives a workspace namespace one object of each kind to mirror.
pub async fn seed_mirrors(t: &Scenario, namespace: &str, kinds: &[Kind]) -> Result<()> {
    let seed = async |kind: &Kind| {
        let objects = t.workspace.objects(*kind, namespace);
        if kind.kind == SECRET.kind {
            return objects.create("password", json!({"stringData": bare::spec(0)})).await.map(drop);
        }
        bare::seed(&objects, 1).await
    };
    futures::future::try_join_all(kinds.iter().map(seed)).await.map(drop)
}

pub fn entries(kinds: &[Kind]) -> Vec<Value> {
    kinds.iter().map(|kind| kind.with(json!({"modes": ["full", "observed"]}))).collect()
}

/// Adds a policy with its own credential and namespace.
async fn add_policy(t: &Scenario, name: &str, kinds: &[Kind]) -> Result<()> {
    t.workspace.create_namespace(name).await?;
    seed_mirrors(t, name, kinds).await?;
    let spec = json!({"kinds": entries(kinds), "namespaces": {"include": [name], "controlPlanePrefix": format!("{name}-")}});
    let connection = t.connection(name, &t.workspace.as_admin(name)?).await?;
    t.policies().apply(name, t.policy(merged(connection, spec))).await.map(drop)
}

pub async fn measure(pair: &Pair) -> Result<()> {
    let t = crate::scenario(pair, "hub", Layout::Hub).await?;
    let kinds = install_kinds(&t, KINDS.len()).await?;
    for index in 0..POLICIES {
        add_policy(&t, &format!("w{index:03}"), &kinds).await?;
    }
    let operator = t.launch()?.quiet().start()?;
    probe::passed(&operator, POLICIES * KINDS.len(), Duration::from_millis(500)).await?;
    let peak = probe::peak_memory(&operator)?;
    let measure = format!("Peak RSS, {POLICIES} policies × {} kinds, a mirror each", KINDS.len());
    report::row(&measure, &format!("{peak:.1} MiB"), "150 MiB", peak <= 150.0);
    Ok(())
}
