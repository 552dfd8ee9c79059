//! `syncer observe`: makes the workspace the truth for objects again.

use std::process::ExitCode;

use crate::{
    api::Mode,
    cli::{
        Failure, confirm, home,
        lookup::{BulkArgs, ObjectArgs, PolicyPair},
        operation::{Batch, Detail, PairOperation, WaitArgs},
    },
    plan::{Step, manual},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer observe postgres/orders -n team-a
  syncer observe deploy,svc -l tier=test -n team-a --yes
  syncer observe --helm-release shop -n team-a")]
pub struct Args {
    #[command(flatten)]
    objects: ObjectArgs,
    #[command(flatten)]
    bulk: BulkArgs,
    /// Show each object's change, line by line
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.open().await?;
        let targets = self.objects.find(&home, &home.policies().await?, &self.bulk).await?;
        let detail = match targets.len() {
            _ if self.diff => Detail::Diff,
            1 => Detail::Steps,
            _ => Detail::Summary,
        };
        let batch =
            Batch { operation: HandBack, confirm: &self.confirm, detail, timeout: self.wait.timeout() };
        batch.run(targets).await?.check()?;
        Ok(ExitCode::SUCCESS)
    }
}

struct HandBack;

impl PairOperation for HandBack {
    const VERB: &str = "hand back";
    const DONE: &str = "handed back";
    const SENT: Option<&str> = Some("labelled for handing back, which the operator carries out");

    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<Step>>, String> {
        Ok(vec![target.snapshot.ask(&target.pair, manual::hand_back)?])
    }

    fn warnings(&self, targets: &[&PolicyPair]) -> Vec<String> {
        let warning = |target: &&PolicyPair| {
            format!(
                "SyncPolicy {} does not observe this kind, so {target} will be left alone",
                target.policy()
            )
        };
        targets.iter().filter(|target| !target.allows(Mode::Observed)).map(warning).collect()
    }
}
