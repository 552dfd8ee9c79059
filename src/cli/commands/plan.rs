//! `syncer plan`: what the operator would do if a policy were applied.

use std::process::ExitCode;

use crate::cli::{Failure, home, input, output, planning::Plan, sets};
use crate::ownership::protection;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer plan -f policy.yaml
  syncer plan -f policy.yaml --diff
  kustomize build . | syncer plan -f - --exit-code -o json")]
pub struct Args {
    #[command(flatten)]
    input: input::Args,
    /// Show each object's change, line by line
    #[arg(long)]
    diff: bool,
    /// Exit with 2 when anything would change
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let manifests = self.input.read()?;
        let home = self.home.open().await?;
        let plan = Plan::of(&home, &sets::expand(&home, manifests).await?, self.diff).await?;
        self.output.render(&plan.rows, || plan.table())?.print()?;
        for policy in &plan.unprotected {
            output::warn(format_args!("SyncPolicy {policy}: {}", protection::MISSING));
        }
        plan.check()?;
        if self.exit_code && plan.changes_anything() {
            return Ok(ExitCode::from(2));
        }
        Ok(ExitCode::SUCCESS)
    }
}
