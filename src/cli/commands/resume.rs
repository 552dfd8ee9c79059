//! `syncer resume`: ends the pause that follows a restore of the control plane.

use std::{collections::HashSet, process::ExitCode};

use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{SyncPolicy, marks},
    cli::{
        Failure, confirm,
        home::{self, Home},
        lookup::{ObjectPattern, PolicyPair, Query},
        operation::{Batch, Detail, PairOperation},
        output::{self, GOOD, Text},
        planning::Plan,
    },
    object::Side,
    plan::{Step, manual},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer resume databases --dry-run --diff
  syncer resume databases --keep workspace")]
pub struct Args {
    /// The SyncPolicy that is paused
    policy: String,
    /// Whose content stands where a source is older than its copy
    #[arg(long, value_enum, value_name = "SIDE", default_value_t = KeptSide::ControlPlane)]
    keep: KeptSide,
    /// Show each object's change, line by line
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    home: home::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum KeptSide {
    /// The restored sources go down, and copies that have gone are made again
    ControlPlane,
    /// Outdated sources first take their copies' content, and those whose copies have gone become orphans
    Workspace,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.clone().open().await?;
        let mut policies = home.policies().await?;
        let paused = home::select(&policies, Some(&self.policy))?[0].clone();
        let name = paused.name_any();
        let Some(restored) = paused.pause() else {
            let hint =
                if paused.spec.suspend { "; it is suspended, so set spec.suspend to false" } else { "" };
            return Err(format!(
                "SyncPolicy {name} is not paused by a restore, so there is nothing to resume{hint}"
            )
            .into());
        };
        policies.retain(|policy| policy.name_any() != name);
        policies.push(paused.resumed());

        let mut kept = Vec::new();
        if self.keep == KeptSide::Workspace {
            kept = self.keep_workspace(&home, &policies, &name).await?;
        }
        let mut plan = Plan::of_live(&home, &paused.resumed(), &policies, self.diff).await?;
        if self.confirm.is_dry_run() {
            // Their sources have not been changed, so the plan would show what is not going to happen.
            let kept: HashSet<_> = kept.iter().map(PolicyPair::object_ref).collect();
            plan.rows.retain(|row| !kept.contains(&row.object));
        }
        plan.table().print()?;
        plan.check()?;
        if self.confirm.ask(&format!("Go ahead and resume SyncPolicy {name}?"))? {
            home.annotate(&paused, json!({marks::RESUME: restored.token})).await?;
            Text::default().line(GOOD, format_args!("SyncPolicy {name} resumed")).print()?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the pairs whose sources were changed.
    async fn keep_workspace(
        &self,
        home: &Home,
        policies: &[SyncPolicy],
        name: &str,
    ) -> Result<Vec<PolicyPair>, Failure> {
        let patterns = vec![ObjectPattern { kind: None, name: None }];
        let query = Query { policy: Some(name), patterns, namespace: None, whole_policies: false };
        let found = query.run(home, policies).await?;
        if let Some(error) = found.errors.into_iter().next() {
            return Err(format!("{error}; the policy stays paused").into());
        }
        let is_outdated = |target: &PolicyPair| {
            target.exclusion().is_none()
                && target.snapshot.ask(&target.pair, manual::keep_workspace).is_some()
        };
        let outdated: Vec<_> = found.pairs.into_iter().filter(is_outdated).collect();
        if outdated.is_empty() {
            output::note("no source is outdated");
        }
        let detail = if self.diff { Detail::Diff } else { Detail::Steps };
        let result = Batch { operation: KeepWorkspace, confirm: &self.confirm, detail, timeout: None }
            .run(outdated)
            .await?;
        result.check().map_err(|error| format!("{error}, so the policy stays paused"))?;
        Ok(result.succeeded)
    }
}

struct KeepWorkspace;

impl PairOperation for KeepWorkspace {
    const VERB: &str = "update the source of";
    const DONE: &str = "brought into line with the workspace";
    const SENT: Option<&str> = None;

    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<Step>>, String> {
        let source = target.pair.object(Side::ControlPlane);
        if let Some(fan_out) = source.and_then(|source| source.label(marks::FAN_OUT)) {
            return Err(format!(
                "SyncFanOut {fan_out} writes it from a restored template; apply the newer templates and run this \
                 again, or resume without --keep to send the source down"
            ));
        }
        Ok(vec![target.snapshot.ask(&target.pair, manual::keep_workspace).into_iter().collect()])
    }
}
