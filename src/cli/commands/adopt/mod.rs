//! `syncer adopt`: makes the control plane the truth for workspace objects.

mod retire;

use std::process::ExitCode;

use crate::{
    api::{Mode, State, marks},
    cli::{
        Failure, confirm, home,
        lookup::{BulkArgs, ObjectArgs, PolicyPair},
        operation::{Batch, Detail, PairOperation, WaitArgs},
    },
    object::Side,
    plan::{PlanInput, Step, content::redact, manual},
    preview::Preview,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum KeptContent {
    ControlPlane,
    Workspace,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer adopt postgres/orders -n team-a
  syncer adopt --helm-release shop -n team-a
  syncer adopt deploy,svc -l tier=prod -n team-a --managed-by entigo-web --yes
  syncer adopt all -n team-a --keep workspace --diff --dry-run")]
pub struct Args {
    #[command(flatten)]
    objects: ObjectArgs,
    #[command(flatten)]
    bulk: BulkArgs,
    /// Whose content stays, if the control plane holds displaced content or content of its own
    #[arg(long, value_enum, value_name = "SIDE", default_value = "control-plane")]
    keep: KeptContent,
    /// Set app.kubernetes.io/managed-by in the control plane after the handover
    #[arg(long, value_name = "VALUE", value_parser = label_value)]
    managed_by: Option<String>,
    /// Show each object's change, line by line, as is done for a single object
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    home: home::Args,
}

fn label_value(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let valid = text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c));
    if !valid {
        return Err("expected up to 63 letters and digits, with -, _ or . between them");
    }
    Ok(text.into())
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let timeout = self.wait.timeout();
        if self.managed_by.is_some() && timeout.is_none() {
            return Err("--managed-by is set after the handover, so it cannot go with --wait=false".into());
        }
        let home = self.home.open().await?;
        let policies = home.policies().await?;
        let targets = self.objects.find(&home, &policies, &self.bulk).await?;
        let detail = if self.diff || targets.len() == 1 { Detail::Diff } else { Detail::Summary };
        let adoption = Adoption { keep: self.keep, managed_by: self.managed_by.as_deref() };
        let result =
            Batch { operation: adoption, confirm: &self.confirm, detail, timeout }.run(targets).await?;
        let keeps_managed_by = self.managed_by.is_some();
        retire::steps(&home, &policies, &result.succeeded, keeps_managed_by).print()?;
        result.check()?;
        Ok(ExitCode::SUCCESS)
    }
}

struct Adoption<'a> {
    keep: KeptContent,
    managed_by: Option<&'a str>,
}

impl PairOperation for Adoption<'_> {
    const VERB: &'static str = "adopt";
    const DONE: &'static str = "adopted";
    const SENT: Option<&'static str> = Some("labelled for adoption, which the operator carries out");

    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<Step>>, String> {
        if !target.allows(Mode::Full) {
            return Err(format!(
                "SyncPolicy {} only observes this kind; add full to its modes",
                target.policy()
            ));
        }
        let keep_workspace = self.keep == KeptContent::Workspace;
        target.snapshot.ask(&target.pair, |input| {
            let mut alternatives = vec![manual::adopt(input, keep_workspace)?];
            alternatives.extend(manual::adopt_by_reimport(input, keep_workspace));
            Ok(alternatives)
        })
    }

    fn check_outcome(&self, preview: &Preview) -> Result<(), String> {
        match (&preview.pair_status.problem, preview.pair_status.state) {
            (Some(problem), _) => Err(format!("it would have the problem {problem}")),
            (None, Some(State::Full)) => Ok(()),
            (None, _) => Err("it would not become full; see `syncer explain`".into()),
        }
    }

    /// The label is set last, because the handover copies the workspace's labels one more time.
    fn final_write(&self, input: &PlanInput<'_>) -> Option<Step> {
        manual::label(input, Side::ControlPlane, marks::MANAGED_BY, self.managed_by?)
    }

    fn warnings(&self, targets: &[&PolicyPair]) -> Vec<String> {
        let mut warnings = retire::warnings(targets);
        for target in targets {
            if let Some(copy) = target.pair.object(Side::Workspace)
                && let fields @ [_, ..] = &redact::fields_in(target.snapshot.rules(), copy)[..]
            {
                warnings.push(format!(
                    "the redacted fields of {target} ({}) will be filled from the workspace, so whoever can read it \
                     in the control plane will see their values",
                    fields.join(", ")
                ));
            }
            if self.keep == KeptContent::ControlPlane
                && target.snapshot.ask(&target.pair, manual::has_own_content)
            {
                warnings.push(format!(
                    "the control plane's own content for {target} will replace the workspace's; \
                     --keep workspace drops it instead"
                ));
            }
        }
        warnings
    }
}
