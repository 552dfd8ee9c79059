//! `syncer join`: connects a cluster in one step, with the person's own rights in both.

mod admission;
mod all;
mod credential;
mod installation;
mod namespaces;
mod remembered;
mod set;
mod steps;
mod wait;

use std::{process::ExitCode, time::Duration};

use self::steps::Join;
use crate::cli::{
    Failure, confirm, home,
    input::{self, PolicyManifest},
    operation::parse_duration,
    output::{self, ManifestFormat},
    rights::{GrantOptions, GrantedCluster, SubjectArgs},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer join -f policy.yaml --workspace-context prod
  syncer join -f policy.yaml --control-plane-context control-plane --server https://api.example.com
  syncer join prod-eu -f set.yaml --workspace-context prod-eu --label env=prod
  syncer join -f set.yaml --all --api-group database.example.com --cluster-wide
  syncer join -f policy.yaml --dry-run -o yaml --side workspace")]
pub struct Args {
    /// With a SyncPolicySet: the workspace's name
    name: Option<String>,
    #[command(flatten)]
    input: input::Args,
    /// With a SyncPolicySet: bring the rights of every joined workspace up to date
    #[arg(long, conflicts_with_all = ["name", "server", "output", "workspace_context"])]
    all: bool,
    /// With a SyncPolicySet: a label for the workspace's Secret; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, requires = "name")]
    label: Vec<(String, String)>,
    /// The other cluster's address, as the operator reaches it [default: the last run's, else your context's]
    #[arg(long, value_name = "URL", value_parser = server)]
    server: Option<String>,
    /// How long to wait for the policy to be Ready
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    timeout: Duration,
    /// With --dry-run: print one cluster's manifests, with no Secret, in place of the plan
    #[arg(short, long, value_enum, value_name = "FORMAT", ignore_case = true, requires = "dry_run")]
    output: Option<ManifestFormat>,
    /// With -o: the cluster whose manifests are printed
    #[arg(long, value_enum, requires = "output")]
    side: Option<GrantedCluster>,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten, next_help_heading = "The operator's rights in its own cluster")]
    subjects: SubjectArgs,
    #[command(flatten, next_help_heading = "Wider rights, which later runs remember")]
    options: GrantOptions,
    /// Forget the wider rights of earlier runs
    #[arg(long)]
    reset_rights: bool,
    #[command(flatten)]
    home: home::Args,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn server(text: &str) -> Result<String, &'static str> {
    match text.parse::<http::Uri>() {
        Ok(url) if url.scheme_str() == Some("https") && url.host().is_some() => Ok(text.into()),
        _ => Err("expected a URL such as https://api.example.com:6443"),
    }
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let Ok([written]) = <[PolicyManifest; 1]>::try_from(self.input.read()?) else {
            return Err("join takes one SyncPolicy or SyncPolicySet; pass a file with only that one".into());
        };
        if self.all {
            return all::run(&self, &written).await;
        }
        if self.output.is_some() && !self.confirm.is_dry_run() {
            return Err("-o prints the manifests of a dry run; pass --dry-run".into());
        }
        if self.output.is_some() && self.side.is_none() {
            return Err("the manifests are for two clusters; choose one with --side control-plane or --side workspace".into());
        }
        let join = Join::prepare(&self, &written, self.name.as_deref()).await?;
        if let (Some(format), Some(cluster)) = (self.output, self.side) {
            output::manifests(&join.manifests(cluster.side())?, format)?.print()?;
            return Ok(ExitCode::SUCCESS);
        }

        join.dry_run().await?;
        join.show_plan().await?;
        let name = join.policy_name();
        if !self.confirm.ask(&format!("Make these, and a kubeconfig Secret, and start SyncPolicy {name}?"))? {
            return Ok(ExitCode::SUCCESS);
        }
        join.connect().await?;
        join.apply_policy().await?;
        join.finish(self.timeout).await?;
        Ok(ExitCode::SUCCESS)
    }
}
