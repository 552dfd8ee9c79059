//! The commands, a file each. No command imports another.

mod adopt;
mod completion;
mod crd;
mod deletions;
mod explain;
mod get;
mod init;
mod join;
mod leave;
mod observe;
mod orphans;
mod plan;
mod rbac;
mod release;
mod resume;
mod run;
mod status;
mod webhook;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Failure, progress};

/// Keeps a control-plane API and a workspace cluster in step
#[derive(Parser)]
#[command(name = "syncer", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the operator
    Run(run::Args),
    /// Print a starter policy for what some workspace namespaces hold
    Init(init::Args),
    /// Connect a cluster: its rights, its kubeconfig Secret and its policy
    Join(join::Args),
    /// Show what a policy would do, without writing anything
    Plan(plan::Args),
    /// Show policies' conditions, kinds and problems
    Status(status::Args),
    /// List the synced objects, with their state, manager and problem
    Get(get::Args),
    /// List the objects whose other side is missing, or resolve them
    Orphans(orphans::Args),
    /// List the deletions that are held, or approve or undo them
    Deletions(deletions::Args),
    /// Go on after a restore of the control plane has paused a policy
    Resume(resume::Args),
    /// Show why an object is as it is
    Explain(explain::Args),
    /// Hand workspace objects over to the control plane
    Adopt(adopt::Args),
    /// Hand objects back to the workspace
    Observe(observe::Args),
    /// Delete a policy, and take the syncer's marks off the workspace
    Leave(leave::Args),
    /// Take a policy's finalizers and marks off, without the operator
    Release(release::Args),
    /// Print the least RBAC that a policy needs in one cluster
    Rbac(rbac::Args),
    /// Print the CustomResourceDefinitions
    Crd(crd::Args),
    /// Serve the admission webhook and the editability API
    Webhook(webhook::Args),
    /// Print a shell's completion script
    #[command(alias = "completions")]
    Completion(completion::Args),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        if !matches!(self, Self::Run(_) | Self::Webhook(_)) {
            progress::start();
        }
        match self {
            Self::Run(args) => args.run().await,
            Self::Plan(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Orphans(args) => args.run().await,
            Self::Deletions(args) => args.run().await,
            Self::Resume(args) => args.run().await,
            Self::Explain(args) => args.run().await,
            Self::Adopt(args) => args.run().await,
            Self::Observe(args) => args.run().await,
            Self::Init(args) => args.run().await,
            Self::Join(args) => args.run().await,
            Self::Get(args) => args.run().await,
            Self::Leave(args) => args.run().await,
            Self::Release(args) => args.run().await,
            Self::Rbac(args) => args.run().await,
            Self::Completion(args) => args.run(Cli::command()),
            Self::Crd(args) => args.run(),
            Self::Webhook(args) => args.run().await,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_is_well_formed() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
