//! The clusters, the operator, and a shell in which kubectl and syncer reach both.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::prelude::*;
use crate::harness::{Launch, Operator, SYNCER, run, scratch_dir};

pub const POSTGRES: Kind = Kind::namespaced("database.example.com/v1", "Postgres", "postgreses");
pub const TEAM: &str = "team-a";

pub struct Stage {
    pub pair: Pair,
    pub operator: Operator,
    /// Has the contexts `control-plane` and `workspace`.
    kubeconfig: PathBuf,
}

impl Stage {
    pub async fn set() -> Result<Self> {
        println!("Starting etcd, two kube-apiservers and their controller managers on loopback...");
        let pair = Pair::start().await?;
        let Pair { control_plane, workspace, .. } = &pair;
        let column = |name, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
        let columns = [
            column("Storage", ".spec.storage"),
            column("Phase", ".status.phase"),
            column("State", r".metadata.labels.sync\.entigo\.com/state"),
        ];
        let crds =
            [POSTGRES.crd_with(json!({"subresources": {"status": {}}, "additionalPrinterColumns": columns}))];
        for cluster in [control_plane, workspace] {
            cluster.install_crds(&crds).await?;
            cluster.create_namespace(TEAM).await?;
        }

        workspace.install_policy_crd().await?;
        workspace.create_namespace("syncer-system").await?;
        let secret = json!({"stringData": {"kubeconfig": control_plane.as_admin("syncer")?.kubeconfig()}});
        workspace.objects(SECRET, "syncer-system").create("control-plane", secret).await?;
        let operator = Launch::new(workspace.as_admin("syncer")?).start()?;

        let kubeconfig = scratch_dir("demo")?.join("kubeconfig");
        std::fs::write(&kubeconfig, both_contexts(&pair)?.to_string())?;
        Ok(Self { pair, operator, kubeconfig })
    }

    /// The line that sets a shell up as [`Self::show`] has it.
    pub fn exports(&self) -> Result<String> {
        let kubectl = Tool::Kubectl.path()?;
        let folder = |program: &Path| program.parent().unwrap_or(program).display().to_string();
        let folders = [folder(&kubectl), folder(Path::new(SYNCER))].join(":");
        Ok(format!(r#"export KUBECONFIG="{}" PATH="{folders}:$PATH""#, self.kubeconfig.display()))
    }

    /// Prints a shell command, runs it, and prints what it printed.
    pub async fn show(&self, line: &str) -> Result<()> {
        println!("$ {line}");
        let mut shell = Command::new("sh");
        shell.env("KUBECACHEDIR", self.kubeconfig.with_file_name("cache"));
        shell.args(["-c", &format!("{}\n{line}", self.exports()?)]);
        print!("{}", run(shell, "").await?.success()?);
        Ok(())
    }
}

pub fn heading(text: &str) {
    if std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        println!("\n\x1b[1m{text}\x1b[0m");
    } else {
        println!("\n# {text}");
    }
}

fn both_contexts(pair: &Pair) -> Result<Value> {
    let mut config: Value = serde_json::from_str(&pair.workspace.kubeconfig())?;
    let other: Value = serde_json::from_str(&pair.control_plane.kubeconfig())?;
    for list in ["contexts", "clusters", "users"] {
        config[list] = json!([config[list][0], other[list][0]]);
    }
    for context in 0..2 {
        config["contexts"][context]["context"]["namespace"] = TEAM.into();
    }
    Ok(config)
}
