//! `syncer observe`: makes the workspace the truth for an object again.

use std::process::ExitCode;

use crate::cli::{
    Failure,
    change::{Command, Intent, Wait},
    confirm, home,
    lookup::{self, Found},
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
        let found = self.target.find(&self.home.open().await?, &self.many).await?;
        let patience = self.wait.patience();
        Command { intent: HandBack, confirm: &self.confirm, diff: false, patience }.run(found).await?;
        Ok(ExitCode::SUCCESS)
    }
}

struct HandBack;

impl Intent for HandBack {
    const VERB: &str = "hand back";
    const DONE: &str = "handed back";
    const SENT: Option<&str> = Some("labelled for handing back, which the operator carries out");

    fn ways(&self, found: &Found) -> Result<Vec<Vec<ManualWrite>>, String> {
        Ok(vec![found.snapshot.ask(&found.pair, manual::hand_back)?])
    }

    fn warnings(&self, found: &Found) -> Vec<String> {
        let unobserved = !found.snapshot.rules().modes.contains(&Mode::Observed);
        let warning = || {
            format!("SyncPolicy {} does not observe this kind, so {found} will be left alone", found.policy())
        };
        unobserved.then(warning).into_iter().collect()
    }
}
