//! The API servers. Starting one costs as much as a round, so the seeds of a run share them.

use std::fs;

use super::features::TENANT;
use super::object::{finalizers, name, namespace};
use super::world::{ClusterRef, KINDS};
use crate::harness::prelude::*;
use crate::harness::{Cluster, Kind, Options, scratch_dir};

/// Who makes the soak's changes.
pub const USER: &str = "user";
/// The operator's user in every cluster.
pub const OPERATOR: &str = "syncer-soak";
pub const OPERATOR_NAMESPACE: &str = "syncer-system";

pub struct Servers {
    pair: Pair,
    workspaces: Vec<Cluster>,
}

impl Servers {
    pub async fn start() -> Result<Self> {
        let policy_file = scratch_dir("soak")?.join("audit-policy.json");
        fs::write(&policy_file, audit_policy().to_string())?;
        let api_server_flags = vec![format!("--audit-policy-file={}", policy_file.display())];
        let pair = Pair::start_with(Options { api_server_flags, ..Options::default() }).await?;
        Ok(Self { workspaces: vec![pair.workspace.clone()], pair })
    }

    /// A seed that fails in the middle of a round may leave a server stopped, or without a CRD.
    pub async fn replace_if_broken(&mut self) -> Result<()> {
        if !self.serve_every_kind().await {
            *self = Self::start().await?;
        }
        Ok(())
    }

    async fn serve_every_kind(&self) -> bool {
        for admin in self.workspaces.iter().chain([&self.pair.control_plane]) {
            for kind in KINDS {
                if admin.objects(kind, "").list().await.is_err() {
                    return false;
                }
            }
        }
        true
    }

    /// The cluster as its administrator, with the operator's CRDs and no object of an earlier seed.
    pub async fn clean_cluster(&mut self, cluster: ClusterRef) -> Result<Cluster> {
        let admin = match cluster {
            ClusterRef::ControlPlane => &self.pair.control_plane,
            ClusterRef::Workspace(index) => {
                while self.workspaces.len() <= index {
                    self.workspaces.push(self.pair.another_workspace().await?);
                }
                &self.workspaces[index]
            }
        };
        admin.install_all_crds().await?;
        admin.create_namespace(OPERATOR_NAMESPACE).await?;
        eventually("the earlier seed's objects are gone", async || remove_objects(admin).await).await?;
        Ok(admin.clone())
    }
}

/// Namespaces stay, since deleting them is slow and each seed has its own.
async fn remove_objects(admin: &Cluster) -> Result<()> {
    for kind in KINDS.into_iter().chain([CONFIG_MAP, SYNC_FAN_OUT, SYNC_POLICY_SET, SYNC_POLICY]) {
        for object in admin.objects(kind, "").list().await? {
            if kind.namespaced && !namespace(&object).contains("team-") {
                continue;
            }
            let objects = admin.objects(kind, namespace(&object));
            if !finalizers(&object).is_empty() {
                objects.patch(name(&object), json!({"metadata": {"finalizers": null}})).await?;
            }
            objects.delete(name(&object)).await?;
        }
    }
    Ok(())
}

/// Every write by the user and the operator with its request and its answer, and Kubernetes' own deletes and
/// removals of finalizers.
fn audit_policy() -> Value {
    let writes = ["create", "update", "patch", "delete", "deletecollection"];
    let resource = |kind: Kind| json!({"group": kind.group_and_version().0, "resources": [kind.plural]});
    let synced: Vec<_> = KINDS.into_iter().chain([CONFIG_MAP]).map(resource).collect();
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitManagedFields": true,
        "rules": [
            {"level": "RequestResponse", "users": [USER, OPERATOR, TENANT], "verbs": writes},
            {
                "level": "Metadata",
                "userGroups": ["system:serviceaccounts:kube-system"],
                "verbs": ["delete", "deletecollection"],
                "resources": synced,
            },
            {
                "level": "RequestResponse",
                "users": ["system:serviceaccount:kube-system:generic-garbage-collector"],
                "verbs": ["patch"],
                "resources": synced,
            },
        ],
    })
}
