//! The command line: a file a command, and a file for each piece that commands share.

mod adopt;
mod arguments;
mod change;
mod completion;
mod confirm;
mod connection;
mod crd;
mod diff;
mod explain;
mod home;
mod input;
mod logging;
mod lookup;
mod names;
mod observe;
mod orphans;
mod output;
mod plan;
mod rbac;
mod release;
mod run;
mod status;
mod webhook;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser};

/// What a command reports when it fails; `main` prints it.
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Keeps a control-plane API and a workspace cluster in step
#[derive(Parser)]
#[command(name = "syncer", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the operator
    Run(run::Args),
    /// Show what a policy would do, without writing anything
    Plan(plan::Args),
    /// Show policies' conditions, kinds and problems
    Status(status::Args),
    /// List the objects whose other side is missing, or resolve them
    Orphans(orphans::Args),
    /// Show why an object is as it is
    Explain(explain::Args),
    /// Hand workspace objects over to the control plane
    Adopt(adopt::Args),
    /// Hand objects back to the workspace
    Observe(observe::Args),
    /// Take a policy's finalizers and marks off, without the operator
    Release(release::Args),
    /// Print the least RBAC that a policy needs in one cluster
    Rbac(rbac::Args),
    /// Print the SyncPolicy CustomResourceDefinition
    Crd(crd::Args),
    /// Serve the admission webhook and the editability API
    Webhook(webhook::Args),
    /// Print a shell's completion script
    #[command(alias = "completions")]
    Completion(completion::Args),
}

impl Command {
    async fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Run(args) => args.run().await,
            Self::Plan(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Orphans(args) => args.run().await,
            Self::Explain(args) => args.run().await,
            Self::Adopt(args) => args.run().await,
            Self::Observe(args) => args.run().await,
            Self::Release(args) => args.run().await,
            Self::Rbac(args) => args.run().await,
            Self::Completion(args) => args.run(),
            Self::Crd(args) => args.run(),
            Self::Webhook(args) => args.run().await,
        }
    }
}

/// Runs the `syncer` command line on the process's arguments.
pub fn main() -> ExitCode {
    let matches = arguments::parse(std::env::args_os());
    let command = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            // Not clap's 2, which `plan --exit-code` gives a meaning.
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    // One thread, which the kind controller relies on to keep its notices level with its caches.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A credential plugin or a name lookup may still hang, and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        output::error(error);
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_is_well_formed() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
