//! `syncer adopt`: makes the control plane the truth for a workspace object.

use std::process::ExitCode;

use crate::cli::{
    Failure,
    change::{Command, PairOperation, Wait},
    confirm, home,
    lookup::{self, PolicyPair},
};
use crate::{
    api::{Mode, State, marks},
    object::Side,
    ownership::{Manager, Metadata},
    plan::manual::{self, ManualWrite},
    sync::{PairObjects, Preview},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Keep {
    ControlPlane,
    Workspace,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer adopt postgres/orders -n team-a
  syncer adopt postgres -l tier=prod -n team-a --managed-by entigo-web --yes
  syncer adopt deploy/web -n team-a --keep workspace --dry-run")]
pub struct Args {
    #[command(flatten)]
    target: lookup::Args,
    #[command(flatten)]
    many: lookup::Many,
    #[command(flatten)]
    adoption: Adoption,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    home: home::Args,
}

#[derive(clap::Args)]
struct Adoption {
    /// Whose content stays, if the control plane holds displaced content or content of its own
    #[arg(long, value_enum, value_name = "SIDE", default_value = "control-plane")]
    keep: Keep,
    /// Set app.kubernetes.io/managed-by in the control plane after the handover
    #[arg(long, value_name = "VALUE", value_parser = label_value)]
    managed_by: Option<String>,
}

fn label_value(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let valid = text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c));
    valid.then(|| text.into()).ok_or("expected up to 63 letters and digits, with -, _ or . between them")
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let timeout = self.wait.timeout();
        if self.adoption.managed_by.is_some() && timeout.is_none() {
            return Err("--managed-by is set after the handover, so it cannot go with --wait=false".into());
        }
        let target = self.target.find(&self.home.open().await?, &self.many).await?;
        Command { operation: self.adoption, confirm: &self.confirm, diff: true, timeout }.run(target).await?;
        Ok(ExitCode::SUCCESS)
    }
}

impl PairOperation for Adoption {
    const VERB: &str = "adopt";
    const DONE: &str = "adopted";
    const SENT: Option<&str> = Some("labelled for adoption, which the operator carries out");

    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<ManualWrite>>, String> {
        if !target.snapshot.rules().modes.contains(&Mode::Full) {
            return Err(format!(
                "SyncPolicy {} only observes this kind; add full to its modes",
                target.policy()
            ));
        }
        let keep_workspace = self.keep == Keep::Workspace;
        target.snapshot.ask(&target.pair, |pair| {
            let afresh = manual::adopt_by_reimport(pair).filter(|_| keep_workspace);
            Ok(std::iter::once(manual::adopt(pair, keep_workspace)?).chain(afresh).collect())
        })
    }

    fn check_outcome(&self, preview: &Preview) -> Result<(), String> {
        match (&preview.pair_status.problem, preview.pair_status.state) {
            (Some(problem), _) => Err(format!("it would have the problem {problem}")),
            (None, Some(State::Full)) => Ok(()),
            (None, _) => Err("it would not become full; see `syncer explain`".into()),
        }
    }

    /// Not sooner, because the handover copies the workspace's labels one last time.
    fn final_write(&self, pair: &PairObjects) -> Option<ManualWrite> {
        let side = Side::ControlPlane;
        manual::label(side, pair.object(side)?, marks::MANAGED_BY, self.managed_by.as_ref()?)
    }

    fn warnings(&self, target: &PolicyPair) -> Vec<String> {
        let metadata = target.pair.object(Side::Workspace).map(Metadata::from).unwrap_or_default();
        let tool = Manager::of(&metadata)
            .filter(|manager| matches!(manager, Manager::ArgoCd(_) | Manager::Flux(_) | Manager::Helm(_)));
        let tool = tool.map(|tool| {
            format!(
                "{tool} still manages {target} in the workspace, and will contest changes from the control \
                 plane; take it out there without deleting it"
            )
        });
        let operation =
            self.keep == Keep::ControlPlane && target.snapshot.ask(&target.pair, manual::has_own_content);
        let operation = operation.then(|| {
            format!("the control plane's own content for {target} will replace the workspace's; --keep workspace drops it instead")
        });
        tool.into_iter().chain(operation).collect()
    }
}
