//! `syncer crd`.

use std::process::ExitCode;

use crate::{
    api::crds,
    cli::{Failure, output},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  syncer crd | kubectl apply -f -")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let documents: Result<Vec<_>, _> = crds::all().iter().map(crds::to_yaml).collect();
        output::print(documents?.join("---\n").as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
