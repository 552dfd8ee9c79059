//! The command line. `commands` has a file for each command, and the other modules are what they share.

mod annotate;
mod arguments;
mod catalog;
mod commands;
mod confirm;
mod connection;
mod diff;
mod home;
mod input;
mod joined;
mod kinds;
mod logging;
mod lookup;
mod names;
mod operation;
mod output;
mod ownership_flags;
mod planning;
mod progress;
mod rights;
mod scan;
mod sets;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use self::commands::Cli;

/// What a command reports when it fails; `main` prints it.
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Runs the `syncer` command line on the process's arguments.
pub fn main() -> ExitCode {
    let matches = arguments::parse(Cli::command(), std::env::args_os());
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
        progress::end();
        // A credential plugin or a name lookup may still hang, and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        output::error(error);
        ExitCode::FAILURE
    })
}
