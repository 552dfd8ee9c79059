//! `syncer observe`: makes the workspace the truth for an object again.

use std::process::ExitCode;

use crate::cli::{
    Failure,
    change::{Command, PairOperation, Wait},
    confirm, home,
    lookup::{self, PolicyPair},
};
use crate::{
    api::Mode,
    plan::manual::{self, ManualWrite},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer observe postgres/orders -n team-a
  syncer observe postgres -l tier=test -n team-a --yes")]
pub struct Args {
    #[command(flatten)]
    target: lookup::Args,
    #[command(flatten)]
    many: lookup::Many,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let target = self.target.find(&self.home.open().await?, &self.many).await?;
        let timeout = self.wait.timeout();
        Command { operation: HandBack, confirm: &self.confirm, diff: false, timeout }.run(target).await?;
        Ok(ExitCode::SUCCESS)
    }
}

struct HandBack;

impl PairOperation for HandBack {
    const VERB: &str = "hand back";
    const DONE: &str = "handed back";
    const SENT: Option<&str> = Some("labelled for handing back, which the operator carries out");

    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<ManualWrite>>, String> {
        Ok(vec![target.snapshot.ask(&target.pair, manual::hand_back)?])
    }

    fn warnings(&self, target: &PolicyPair) -> Vec<String> {
        let unobserved = !target.snapshot.rules().modes.contains(&Mode::Observed);
        let warning = || {
            format!(
                "SyncPolicy {} does not observe this kind, so {target} will be left alone",
                target.policy()
            )
        };
        unobserved.then(warning).into_iter().collect()
    }
}
