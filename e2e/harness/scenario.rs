//! One test's corner of a pair of clusters: its own namespace, policy, operator and user.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::kinds::{SECRET, SYNC_POLICY};
use super::{Audit, Cluster, Gate, Kind, Launch, Objects, Operator, Pair, Relay, check, merged};

/// The label by which a test's operator selects its policies.
pub const TEST_LABEL: &str = "test.example.com/scenario";

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// The operator and the policy are in the workspace.
    Agent,
    /// They are in the control plane.
    Hub,
}

pub struct Scenario {
    /// Of the policy, and of the namespace in both clusters. No two tests may use the same.
    pub name: String,
    pub layout: Layout,
    pub control_plane: Cluster,
    pub workspace: Cluster,
    /// The operator's user in both clusters, an administrator.
    pub user: String,
    /// The operator's namespace in the home cluster. It holds the kubeconfig Secret `remote`.
    pub operator_namespace: String,
    /// Otherwise holds and protection are off where a test leaves them unset, so that they hide no wrong delete.
    has_safe_defaults: bool,
}

impl Scenario {
    /// An agent on the shared pair.
    pub async fn new(name: &str) -> Result<Self> {
        Self::on(&Pair::shared().await?, name, Layout::Agent).await
    }

    /// A hub on the shared pair.
    pub async fn hub(name: &str) -> Result<Self> {
        Self::on(&Pair::shared().await?, name, Layout::Hub).await
    }

    pub async fn on(pair: &Pair, name: &str, layout: Layout) -> Result<Self> {
        let scenario = Self {
            name: name.into(),
            layout,
            control_plane: pair.control_plane.clone(),
            workspace: pair.workspace.clone(),
            user: format!("syncer-{name}"),
            operator_namespace: format!("syncer-{name}"),
            has_safe_defaults: false,
        };
        scenario.home().install_policy_crd().await?;
        scenario.home().create_namespace(&scenario.operator_namespace).await?;
        scenario.create_namespace(name).await?;
        scenario.connect_through(&scenario.remote().as_admin(&scenario.user)?).await?;
        Ok(scenario)
    }

    /// Leaves the safety options of the test's policies unset, as a user would.
    pub fn with_safe_defaults(self) -> Self {
        Self { has_safe_defaults: true, ..self }
    }

    pub fn home(&self) -> &Cluster {
        match self.layout {
            Layout::Agent => &self.workspace,
            Layout::Hub => &self.control_plane,
        }
    }

    pub fn remote(&self) -> &Cluster {
        match self.layout {
            Layout::Agent => &self.control_plane,
            Layout::Hub => &self.workspace,
        }
    }

    /// Creates a namespace in both clusters.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        tokio::try_join!(self.control_plane.create_namespace(name), self.workspace.create_namespace(name))?;
        Ok(())
    }

    /// Installs a kind of the test's own in both clusters.
    pub async fn install_crd(&self, kind: Kind) -> Result<()> {
        let crds = [kind.crd()];
        tokio::try_join!(self.control_plane.install_crds(&crds), self.workspace.install_crds(&crds)).map(drop)
    }

    /// A kind in the test's namespace: in the control plane, and in the workspace.
    pub fn sides(&self, kind: Kind) -> (Objects, Objects) {
        self.sides_in(kind, &self.name)
    }

    pub fn sides_in(&self, kind: Kind, namespace: &str) -> (Objects, Objects) {
        (self.control_plane.objects(kind, namespace), self.workspace.objects(kind, namespace))
    }

    /// Makes the policy reach the remote cluster as another user, or through a relay.
    pub async fn connect_through(&self, remote: &Cluster) -> Result<()> {
        self.set_kubeconfig(&remote.kubeconfig()).await
    }

    /// Puts a gate between the policy and the remote cluster.
    pub async fn gate_remote(&self) -> Result<Gate> {
        let gate = Gate::start(&self.remote().as_admin(&self.user)?).await?;
        self.connect_through(&gate.cluster).await?;
        Ok(gate)
    }

    /// Puts a relay between the policy and the remote cluster.
    pub async fn relay_remote(&self) -> Result<Relay> {
        let relay = Relay::start(&self.remote().as_admin(&self.user)?).await?;
        self.connect_through(&relay.cluster).await?;
        Ok(relay)
    }

    /// The part of a policy's spec that reaches the remote side as `remote`, through a new Secret `name`.
    pub async fn connection(&self, name: &str, remote: &Cluster) -> Result<Value> {
        self.store_kubeconfig(name, &remote.kubeconfig()).await?;
        Ok(self.secret_reference(name))
    }

    fn secret_reference(&self, name: &str) -> Value {
        let side = match self.layout {
            Layout::Agent => "controlPlane",
            Layout::Hub => "workspace",
        };
        json!({side: {"kubeconfigSecretRef": {"name": name}}})
    }

    pub async fn set_kubeconfig(&self, kubeconfig: &str) -> Result<()> {
        self.store_kubeconfig("remote", kubeconfig).await
    }

    async fn store_kubeconfig(&self, name: &str, kubeconfig: &str) -> Result<()> {
        let secrets = self.home().objects(SECRET, &self.operator_namespace);
        secrets.apply(name, json!({"stringData": {"kubeconfig": kubeconfig}})).await.map(drop)
    }

    pub fn policies(&self) -> Objects {
        self.home().objects(SYNC_POLICY, "")
    }

    /// The test's policy: `spec` merged into one that names the remote cluster and the test's namespace.
    pub fn policy(&self, spec: Value) -> Value {
        let defaults =
            merged(self.secret_reference("remote"), json!({"namespaces": {"include": [self.name]}}));
        let mut spec = merged(defaults, spec);
        if !self.has_safe_defaults {
            for kind in spec["kinds"].as_array_mut().into_iter().flatten() {
                *kind = merged(json!({"holdDeletions": "never", "protectCopies": false}), kind.take());
            }
        }
        json!({"metadata": {"labels": {TEST_LABEL: self.name}}, "spec": spec})
    }

    pub async fn apply_policy(&self, spec: Value) -> Result<Value> {
        self.policies().apply(&self.name, self.policy(spec)).await
    }

    /// An operator that sees only this test's policies.
    pub fn launch(&self) -> Result<Launch> {
        let selector = format!("{TEST_LABEL}={}", self.name);
        let launch = Launch::new(self.home().as_admin(&self.user)?).echo_log();
        Ok(launch.args(&["--namespace", &self.operator_namespace, "--policy-selector", &selector]))
    }

    /// Applies the policy, starts the operator and waits until the policy is Ready.
    pub async fn run(&self, spec: Value) -> Result<Operator> {
        self.apply_policy(spec).await?;
        let operator = self.launch()?.start()?;
        self.wait_ready().await?;
        Ok(operator)
    }

    /// Like [`Self::run`], with a gate between the operator and its home cluster.
    pub async fn run_behind_gate(&self, spec: Value) -> Result<(Operator, Gate)> {
        let gate = Gate::start(&self.home().as_admin(&self.user)?).await?;
        self.apply_policy(spec).await?;
        let mut launch = self.launch()?;
        launch.home = gate.cluster.clone();
        let operator = launch.start()?;
        self.wait_ready().await?;
        Ok((operator, gate))
    }

    /// [`Self::run`] with default settings.
    pub async fn sync(&self, kinds: &[Kind]) -> Result<Operator> {
        self.run(json!({"kinds": kinds.iter().map(|kind| kind.entry()).collect::<Vec<_>>()})).await
    }

    pub async fn wait_ready(&self) -> Result<Value> {
        self.wait_condition("Ready", json!({"status": "True"})).await
    }

    /// Waits until the policy's status is current and has such a condition, and returns the condition.
    pub async fn wait_condition(&self, kind: &str, pattern: Value) -> Result<Value> {
        let find = |policy: &Value| {
            let mut conditions = policy["status"]["conditions"].as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
        };
        let policies = self.policies();
        let current = policies.wait_until(&self.name, |policy| {
            check(&policy["status"], &json!({"observedGeneration": policy["metadata"]["generation"]}))?;
            check(&find(policy), &pattern).with_context(|| format!("condition {kind}"))
        });
        Ok(find(&current.await?))
    }

    /// Waits until the policy's status matches `pattern`, and returns the status.
    pub async fn wait_status(&self, pattern: Value) -> Result<Value> {
        Ok(self.policies().wait_for(&self.name, json!({"status": pattern})).await?["status"].take())
    }

    /// Starts listening to the operator's requests: to the control plane, and to the workspace.
    pub async fn audits(&self) -> Result<(Audit, Audit)> {
        Ok((self.control_plane.audit().await?.by(&self.user), self.workspace.audit().await?.by(&self.user)))
    }
}
