//! The command line, a file a command.

mod connection;
mod crd;
mod logging;
mod run;
mod webhook;

use std::process::ExitCode;

use clap::Parser;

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
    /// Print the SyncPolicy CustomResourceDefinition
    Crd(crd::Args),
    /// Serve the admission webhook and the editability API
    Webhook(webhook::Args),
}

impl Command {
    async fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Run(args) => args.run().await,
            Self::Crd(args) => args.run(),
            Self::Webhook(args) => args.run().await,
        }
    }
}

/// Runs the `syncer` command line on the process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A credential plugin or a name lookup may still hang, and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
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
