//! `syncer crd`.

use std::{io::Write, process::ExitCode};

use super::Failure;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  syncer crd | kubectl apply -f -")]
pub struct Args;

impl Args {
    pub fn run(self) -> Result<ExitCode, Failure> {
        match std::io::stdout().write_all(crate::api::crd_yaml()?.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}
