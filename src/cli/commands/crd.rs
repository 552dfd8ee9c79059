//! `syncer crd`.

use std::process::ExitCode;

use crate::{
    api::crds,
    cli::{Failure, output},
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  syncer crd | kubectl apply -f -\n  syncer crd --all | kubectl apply -f -"
)]
pub struct Args {
    /// Print those of SyncPolicySet and SyncReport too
    #[arg(long)]
    all: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let mut documents = vec![crds::to_yaml(&crds::policy())?];
        if self.all {
            documents.extend([crds::to_yaml(&crds::set())?, crds::to_yaml(&crds::report())?]);
        }
        output::print(documents.join("---\n").as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
