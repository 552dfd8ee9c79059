//! A control plane and a workspace, and their life cycle.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::etcd::{Etcd, Snapshot};
use super::kinds::{self, SERVICE_ACCOUNT};
use super::server::{Role, Server};
use super::tools::{KUBERNETES, versions_from_env};
use super::{Cluster, Kind, Tool, merged};

#[derive(Clone)]
pub struct Options {
    /// Whether requests are logged. It costs the API servers time, so a benchmark may turn it off.
    pub audit: bool,
    pub api_server_flags: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { audit: true, api_server_flags: Vec::new() }
    }
}

/// Both clusters, as their administrator, with the test CRDs of [`kinds`] installed. The servers stop when
/// the last [`Cluster`] that talks to them is dropped.
#[derive(Clone)]
pub struct Pair {
    pub control_plane: Cluster,
    pub workspace: Cluster,
    options: Options,
}

impl Pair {
    /// The pair that all tests of this process share. They must not restart it or change it cluster-wide.
    pub async fn shared() -> Result<Self> {
        static SHARED: OnceCell<Result<Pair>> = OnceCell::const_new();
        let pair = SHARED.get_or_init(Self::start).await.as_ref();
        let pair = pair.map_err(|error| anyhow!("cannot start the clusters: {error:#}"))?;
        // A connection dies with the runtime that opened it, and each test has its own runtime.
        Ok(Self {
            control_plane: pair.control_plane.as_admin("admin")?,
            workspace: pair.workspace.as_admin("admin")?,
            options: pair.options.clone(),
        })
    }

    /// A pair of the caller's own.
    pub async fn start() -> Result<Self> {
        Self::start_with(Options::default()).await
    }

    pub async fn start_with(options: Options) -> Result<Self> {
        // Fetch everything first, so that no wait below includes a download.
        for tool in [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager, Tool::Kubectl] {
            for version in versions_from_env()? {
                tool.path_at(version)?;
            }
        }
        let (control_plane, workspace) = tokio::try_join!(
            Cluster::start(Role::CONTROL_PLANE, &options),
            Cluster::start(Role::WORKSPACE, &options),
        )?;
        Ok(Self { control_plane, workspace, options })
    }

    /// The shared workspace with a control plane of the caller's own, which it may restart or restore.
    pub async fn with_own_control_plane() -> Result<Self> {
        let shared = Self::shared().await?;
        Ok(Self { control_plane: Cluster::start(Role::CONTROL_PLANE, &shared.options).await?, ..shared })
    }

    /// The same, with that control plane at the default version, whatever the environment asks for.
    pub async fn with_own_default_control_plane() -> Result<Self> {
        let shared = Self::shared().await?;
        let control_plane = Cluster::start_at(Role::CONTROL_PLANE, KUBERNETES[0], &shared.options).await?;
        Ok(Self { control_plane, ..shared })
    }

    /// The shared control plane with a second workspace, which tests share in the same way.
    pub async fn with_second_workspace() -> Result<Self> {
        static SECOND: OnceCell<Result<Cluster>> = OnceCell::const_new();
        let shared = Self::shared().await?;
        let second = SECOND.get_or_init(async || shared.another_workspace().await).await.as_ref();
        let second = second.map_err(|error| anyhow!("cannot start the second workspace: {error:#}"))?;
        Ok(Self { workspace: second.as_admin("admin")?, ..shared })
    }

    /// Two pairs whose sides run different Kubernetes versions. Each has one of the shared clusters.
    pub async fn mixed() -> Result<[Self; 2]> {
        let shared = Self::shared().await?;
        let other = |version| KUBERNETES[usize::from(version == KUBERNETES[0])];
        let [other_than_control_plane, other_than_workspace] = versions_from_env()?.map(other);
        for version in KUBERNETES {
            Tool::ApiServer.path_at(version)?;
        }
        let (control_plane, workspace) = tokio::try_join!(
            Cluster::start_at(Role::CONTROL_PLANE, other_than_workspace, &shared.options),
            Cluster::start_at(Role::WORKSPACE, other_than_control_plane, &shared.options),
        )?;
        Ok([Self { control_plane, ..shared.clone() }, Self { workspace, ..shared }])
    }

    /// One more workspace, for a hub with several.
    pub async fn another_workspace(&self) -> Result<Cluster> {
        Cluster::start(Role::WORKSPACE, &self.options).await
    }
}

impl Cluster {
    async fn start(role: Role, options: &Options) -> Result<Self> {
        let [control_plane, workspace] = versions_from_env()?;
        Self::start_at(
            role,
            if role.name == Role::WORKSPACE.name { workspace } else { control_plane },
            options,
        )
        .await
    }

    async fn start_at(role: Role, kubernetes: &'static str, options: &Options) -> Result<Self> {
        let server = Server::new(role, kubernetes, Etcd::start_empty().await?, options)?;
        let cluster = Self::admin_of(Arc::new(server))?;
        cluster.boot().await?;
        Ok(cluster)
    }

    async fn boot(&self) -> Result<()> {
        self.start_api_server().await?;
        // The garbage collector looks for new kinds only every 30 s, so these come before it.
        self.install_crds(&[kinds::WIDGET.crd(), kinds::GADGET.without_status(), kinds::REGION.crd()])
            .await?;
        self.start_controller_manager()?;
        let accounts = self.objects(SERVICE_ACCOUNT, "kube-system");
        self.came_up("the controller manager runs", async || accounts.get("namespace-controller").await).await
    }

    fn start_controller_manager(&self) -> Result<()> {
        self.server.start_controller_manager(&self.as_user("system:kube-controller-manager")?.kubeconfig())
    }

    /// Kills the API server, as a crash would.
    pub fn stop_api_server(&self) {
        self.server.stop_api_server();
    }

    /// Starts the API server on its old address and data, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.server.start_api_server()?;
        self.came_up("the API server is ready", async || self.text(Method::GET, "/readyz", "", "").await)
            .await
    }

    pub async fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        self.start_api_server().await
    }

    /// Replaces the cluster with an empty one that has the same address and credentials, and a new id.
    pub async fn rebuild(&self) -> Result<()> {
        self.server.replace_storage(Etcd::start_empty().await?);
        self.boot().await
    }

    /// Writes an object straight into etcd, so that it keeps its UID, generation, times and `managedFields`.
    pub async fn store(&self, kind: Kind, object: &Value) -> Result<()> {
        let (group, _) = kind.group_and_version();
        let metadata = &object["metadata"];
        let mut key = String::from("/registry");
        // Kubernetes' oldest groups, whose names have no dot, are not part of the key.
        if group.contains('.') {
            key += &format!("/{group}");
        }
        key += &format!("/{}", kind.plural);
        for part in [metadata["namespace"].as_str(), metadata["name"].as_str()].into_iter().flatten() {
            key += &format!("/{part}");
        }
        let stored = merged(object.clone(), json!({"metadata": {"resourceVersion": null}}));
        self.server.etcd().put(&key, &stored.to_string()).await
    }

    /// Backs the cluster's storage up. Requests wait for a moment meanwhile.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.server.etcd().snapshot().await
    }

    /// Restarts the cluster from a snapshot. Its address, id and audit log stay, and its objects and
    /// resourceVersions go back.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.server.replace_storage(Etcd::start_from(snapshot).await?);
        self.start_api_server().await?;
        self.start_controller_manager()
    }

    /// Starts a second cluster from a snapshot of this one, with the same id and credentials at another
    /// address, and returns its administrator. A [`Gate`](super::Gate) can move clients to it.
    pub async fn restore_elsewhere(&self, snapshot: &Snapshot) -> Result<Self> {
        let restored = Self::admin_of(Arc::new(self.server.twin(Etcd::start_from(snapshot).await?)?))?;
        restored.start_api_server().await?;
        restored.start_controller_manager()?;
        Ok(restored)
    }

    /// Waits for `probe`, but no longer than the processes live.
    async fn came_up<T>(&self, what: &str, probe: impl AsyncFn() -> Result<T>) -> Result<()> {
        let patience = 3 * super::wait::PATIENCE;
        let attempt = async || match self.server.ensure_running() {
            Ok(()) => probe().await.map(|_| Ok(())),
            ended => Ok(ended),
        };
        super::eventually_within(patience, &format!("{what} in the {}", self.name()), attempt).await?
    }
}
