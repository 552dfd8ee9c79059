//! Two clusters of the soak's own, and the operator behind a relay to each.

use std::fs;
use std::path::PathBuf;

use crate::harness::prelude::*;
use crate::harness::{Cluster, Launch, Operator, Options, scratch_dir};

/// With and without a status subresource, cluster-scoped, and one whose values must not leak.
pub const KINDS: [Kind; 4] = [WIDGET, GADGET, REGION, SECRET];
/// Who makes the random changes.
pub const USER: &str = "user";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    ControlPlane,
    Workspace,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::ControlPlane, Self::Workspace];
}

pub struct Stage {
    pub scenario: Scenario,
    pub operator: Operator,
    relays: [Relay; 2],
    users: [Cluster; 2],
}

impl Stage {
    pub async fn set(layout: Layout) -> Result<Self> {
        let audit_policy = scratch_dir("soak")?.join("audit-policy.json");
        fs::write(&audit_policy, super::history::audit_policy("syncer-soak").to_string())?;
        let api_server_flags = vec![format!("--audit-policy-file={}", audit_policy.display())];
        let pair = Pair::start_with(Options { api_server_flags, ..Options::default() }).await?;
        let scenario = Scenario::on(&pair, "soak", layout).await?;
        let relays = [
            Relay::start(&pair.control_plane.as_admin(&scenario.user)?).await?,
            Relay::start(&pair.workspace.as_admin(&scenario.user)?).await?,
        ];
        let (home, remote) = match layout {
            Layout::Agent => (&relays[1], &relays[0]),
            Layout::Hub => (&relays[0], &relays[1]),
        };
        scenario.connect_through(&remote.cluster).await?;
        let kinds = KINDS.map(|kind| kind.with(json!({"modes": ["full", "observed"]})));
        scenario.apply_policy(json!({"kinds": kinds})).await?;
        let operator = Launch::new(home.cluster.clone())
            .args(&["--namespace", &scenario.operator_namespace])
            .env("RUST_LOG", "workspace_syncer=debug")
            .start()?;
        scenario.wait_ready().await?;
        let users = [pair.control_plane.as_admin(USER)?, pair.workspace.as_admin(USER)?];
        Ok(Self { scenario, operator, relays, users })
    }

    /// As the user, and past the relay.
    pub fn cluster(&self, side: Side) -> &Cluster {
        &self.users[side as usize]
    }

    pub fn relay(&self, side: Side) -> &Relay {
        &self.relays[side as usize]
    }

    pub fn objects(&self, side: Side, kind: Kind) -> Objects {
        self.cluster(side).objects(kind, &self.scenario.name).by("kubectl-edit")
    }

    /// A 410 arrives inside a watch that began with a 200, so only the operator's log shows it.
    pub fn expired_watches(&self) -> usize {
        self.operator.log().matches("code=410").count()
    }

    /// Kills the operator, and waits until a new one has been over every pair and has stopped writing.
    pub async fn restart_and_sweep(&mut self) -> Result<()> {
        self.operator.restart()?;
        eventually("the operator has counted every kind", async || {
            let metrics = self.operator.metrics().await?;
            KINDS
                .iter()
                .try_for_each(|kind| metrics.sum("syncer_objects", &[("kind", &kind.label())]).map(drop))
        })
        .await?;
        self.scenario.settle().await
    }

    /// Copies the operator's log and the audit logs to a folder that outlives the run.
    pub fn keep_logs(&self) -> Result<PathBuf> {
        let folder = tempfile::Builder::new().prefix("soak-").tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.keep();
        fs::copy(&self.operator.log_file, folder.join("syncer.log"))?;
        for cluster in &self.users {
            fs::copy(cluster.audit_log(), folder.join(format!("{}-audit.log", cluster.name())))?;
        }
        Ok(folder)
    }
}
