//! The command line, a file a command.

mod logging;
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
    /// Serve the admission webhook and the editability API
    Webhook(webhook::Args),
}

impl Command {
    async fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Webhook(args) => args.run().await,
        }
    }
}

/// Runs the `syncer` command line on the process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Failure::from).and_then(|runtime| runtime.block_on(command.run())).unwrap_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
    )
}
