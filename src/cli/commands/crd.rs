//! `syncer crd`.

use std::process::ExitCode;

use crate::cli::{Failure, output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  syncer crd | kubectl apply -f -")]
pub struct Args;

impl Args {
    pub fn run(self) -> Result<ExitCode, Failure> {
        output::print(crate::api::crd_yaml()?.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
