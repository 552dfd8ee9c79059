//! The admin's commands, a file each.

mod adopt;
mod conventions;
mod deletions;
mod explain;
mod get;
mod leave;
mod orphans;
mod plan;
mod protect;
mod rbac;
mod release;
mod status;
mod walk;

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::harness::{Operator, Output, SYNCER, prelude::*, run, scratch_dir};

impl Scenario {
    /// `syncer` and the words of `line`, as the home cluster's administrator.
    pub fn admin_command(&self, line: &str) -> Result<Command> {
        let mut command = self.home().command(SYNCER)?;
        command.args(line.split_whitespace()).env("SYNCER_OPERATOR_NAMESPACE", &self.operator_namespace);
        Ok(command)
    }

    pub async fn syncer(&self, line: &str) -> Result<Output> {
        run(self.admin_command(line)?, "").await
    }

    /// Runs a command on objects of this test's namespace and policy.
    pub async fn syncer_here(&self, line: &str) -> Result<Output> {
        self.syncer(&format!("{line} -n {0} --policy {0}", self.name)).await
    }

    /// Runs a command with this test's policy as its `-f`.
    pub async fn syncer_with(&self, line: &str, spec: &Value) -> Result<Output> {
        let policy = self.policies().manifest(&self.name, self.policy(spec.clone()));
        run(self.admin_command(&format!("{line} -f -"))?, &serde_saphyr::to_string(&policy)?).await
    }

    /// Like [`Self::admin_command`], with both clusters' contexts in the kubeconfig.
    pub fn command_with_contexts(&self, line: &str) -> Result<Command> {
        let mut command = self.admin_command(line)?;
        command.env("KUBECONFIG", self.both_kubeconfigs()?);
        Ok(command)
    }

    /// The home cluster is the current context.
    fn both_kubeconfigs(&self) -> Result<std::ffi::OsString> {
        Ok(std::env::join_paths([self.home().kubeconfig_file()?, self.remote().kubeconfig_file()?])?)
    }

    /// Applies the policy, and runs an operator that has only the rights that `syncer rbac` prints for it.
    pub async fn run_with_least_rights(&self, spec: Value) -> Result<Operator> {
        self.connect_through(&self.remote().as_user(&self.user)?).await?;
        for (cluster, side) in [(&self.control_plane, "control-plane"), (&self.workspace, "workspace")] {
            let rights = self
                .syncer_with(&format!("rbac --side {side} --user {}", self.user), &spec)
                .await?
                .success()?;
            cluster.run(Tool::Kubectl, &["apply", "-f", "-"], &rights).await?.success()?;
        }
        self.apply_policy(spec).await?;
        let mut launch = self.launch()?;
        launch.home = self.home().as_user(&self.user)?;
        let operator = launch.start()?;
        self.wait_ready().await?;
        Ok(operator)
    }

    /// Installs a chart of these manifests in the test's workspace namespace, with real Helm.
    async fn install_release(&self, release: &str, manifests: &[Value]) -> Result<()> {
        let chart = scratch_dir("chart")?;
        fs::create_dir(chart.join("templates"))?;
        fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")?;
        for (index, manifest) in manifests.iter().enumerate() {
            fs::write(chart.join(format!("templates/{index}.yaml")), serde_saphyr::to_string(manifest)?)?;
        }
        self.workspace.helm(&["install", release, &chart.to_string_lossy(), "-n", &self.name]).await.map(drop)
    }

    /// Runs printed commands in a shell, as somebody would who pastes them.
    async fn paste(&self, script: &str) -> Result<()> {
        let mut shell = self.home().command("/bin/sh")?;
        let kubectl = Tool::Kubectl.path()?;
        shell
            .arg("-e")
            .env("KUBECONFIG", self.both_kubeconfigs()?)
            .env("PATH", kubectl.parent().context("no folder")?);
        run(shell, script).await?.success().map(drop)
    }
}

/// Starts a command, and kills it once it has made the request that `halfway` holds back.
async fn kill_at<Hold>(command: Command, halfway: impl Future<Output = Result<Hold>>) -> Result<()> {
    let mut command = tokio::process::Command::from(command);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let _hold = halfway.await?;
    ensure!(child.try_wait()?.is_none(), "the command ended before it could be killed");
    Ok(child.kill().await?)
}

fn parsed(output: Output) -> Result<Value> {
    Ok(serde_json::from_str(&output.success()?)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A table with one space between its columns.
fn squeezed(table: &str) -> String {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}
