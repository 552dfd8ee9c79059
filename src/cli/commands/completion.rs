//! `syncer completion`.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::cli::{Failure, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(syncer completion bash)
  syncer completion zsh > \"${fpath[1]}/_syncer\"
  syncer completion fish > ~/.config/fish/completions/syncer.fish")]
pub struct Args {
    /// The shell
    #[arg(value_enum)]
    shell: Shell,
}

impl Args {
    pub fn run(self, mut cli: clap::Command) -> Result<ExitCode, Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "syncer", &mut script);
        output::print(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
