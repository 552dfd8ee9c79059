//! `syncer plan`: what the operator would do if a policy, a set or a fan-out were applied.

use std::process::ExitCode;

use serde::Serialize;

use crate::cli::{
    Failure, home, input, output,
    planning::{FanOutPlan, Plan},
    sets,
};
use crate::ownership::protection;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer plan -f policy.yaml
  syncer plan -f fan-out.yaml -f templates.yaml --diff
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

/// An entry of `-o json`: a policy's change to a pair, or a fan-out's to a source.
#[derive(Serialize)]
#[serde(untagged)]
enum Row<P, S> {
    Pair(P),
    Source(S),
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let (manifests, fan_outs) = self.input.read_with_fan_outs()?;
        let home = self.home.open().await?;
        let policies = sets::expand(&home, manifests.clone()).await?;
        let plan = Plan::of(&home, &policies, self.diff).await?;
        let mut fan_out_plan = FanOutPlan::default();
        for fan_out in &fan_outs {
            fan_out_plan.add(&home, fan_out, &manifests, &policies, self.diff).await?;
        }
        let rows = plan.rows.iter().map(Row::Pair).chain(fan_out_plan.rows.iter().map(Row::Source));
        let table = || match (&manifests[..], &fan_outs[..]) {
            (_, []) => plan.table(),
            ([], _) => fan_out_plan.table(),
            _ => std::mem::take(plan.table().gap().append(&fan_out_plan.table())),
        };
        self.output.render(&Vec::from_iter(rows), table)?.print()?;
        for policy in &plan.unprotected {
            output::warn(format_args!("SyncPolicy {policy}: {}", protection::MISSING));
        }
        plan.check()?;
        fan_out_plan.check()?;
        if self.exit_code && (plan.changes_anything() || fan_out_plan.changes_anything()) {
            return Ok(ExitCode::from(2));
        }
        Ok(ExitCode::SUCCESS)
    }
}
