//! `syncer deletions`: lists the deletions that are held, and approves or undoes them.

mod approve;
mod journal;
mod undo;

use std::{process::ExitCode, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use self::undo::Undo;
use crate::{
    api::{ObjectRef, SyncPolicy, marks},
    cli::{
        Failure, confirm, home,
        lookup::{FilterArgs, PolicyPair},
        operation::parse_duration,
        output::{self, Text, cell},
    },
    object::Side,
    plan,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer deletions
  syncer deletions databases -n team-a --undo
  syncer deletions databases --kind postgres --name orders --approve")]
pub struct Args {
    /// The SyncPolicy [default: all]
    policy: Option<String>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Let the workspace copies be deleted
    #[arg(long, conflicts_with_all = ["undo", "output"])]
    approve: bool,
    /// Put the sources back, and their namespace if that was deleted
    #[arg(long, conflicts_with = "output")]
    undo: bool,
    /// How long --undo waits for the deleted sources and namespaces to go
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    home: home::Args,
}

/// A deleted source whose copy waits for a person.
#[derive(Serialize)]
struct HeldDeletion {
    policy: String,
    #[serde(flatten)]
    object: ObjectRef,
    since: Timestamp,
    reason: &'static str,
    #[serde(skip)]
    uid: String,
    #[serde(skip)]
    target: PolicyPair,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.clone().open().await?;
        let policies = home.policies().await?;
        let result = self.filter.find(&home, &policies, self.policy.as_deref()).await?;
        let outcome = if result.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        let mut held: Vec<_> =
            result.pairs.into_iter().filter_map(|pair| HeldDeletion::new(&policies, pair)).collect();
        held.retain(|deletion| self.filter.is_old_enough(Some(deletion.since)));
        held.sort_by(|a, b| (&a.policy, a.object.sort_key()).cmp(&(&b.policy, b.object.sort_key())));

        if self.undo {
            let mut undo = Undo::new(&home, &policies);
            undo.add_interrupted(self.policy.as_deref(), &self.filter).await?;
            undo.add(held.into_iter().map(|deletion| deletion.target).collect()).await?;
            if undo.is_empty() {
                return Err(self.nothing_is_held(&home, "undo"));
            }
            undo.run(&self.confirm, self.timeout).await?;
        } else if self.approve {
            if held.is_empty() {
                return Err(self.nothing_is_held(&home, "approve"));
            }
            table(&held).print()?;
            let question =
                format!("Go ahead and delete {} in the workspace?", output::count(held.len(), "object"));
            if self.confirm.ask(&question)? {
                approve::approve(&home, &policies, &held).await?;
            }
        } else {
            if held.is_empty() && result.errors.is_empty() && self.output.output == output::Format::Table {
                output::note("no deletions are held");
            }
            self.output.render(&held, || table(&held))?.print()?;
        }
        Ok(outcome)
    }

    fn nothing_is_held(&self, home: &home::Home, verb: &str) -> Failure {
        let what = match &self.filter.name {
            Some(name) => format!("no deletion of {name} is held"),
            None => "no such deletion is held".into(),
        };
        format!(
            "{what} in the control plane, so there is nothing to {verb}; `{}` lists those that are, and `{}` lists the \
             copies whose sources have gone",
            home.command(["deletions"]),
            home.command(["orphans"]),
        )
        .into()
    }
}

impl HeldDeletion {
    fn new(policies: &[SyncPolicy], target: PolicyPair) -> Option<Self> {
        let source = target.pair.object(Side::ControlPlane)?;
        let (since, uid) = (source.meta.deletion_timestamp?, source.meta.uid.clone());
        let policy = policies.iter().find(|policy| policy.name_any() == target.policy())?;
        if !target.snapshot.ask(&target.pair, plan::awaits_deletion)
            || approved_uids(policy).any(|other| other == uid)
        {
            return None;
        }
        let recorded = policy.status.as_ref().and_then(|status| status.held_deletions.as_ref());
        let reason = match target.snapshot.ask(&target.pair, |input| input.deletion_hold()) {
            Some(hold) => hold.as_str(),
            None if recorded.is_some_and(|held| held.guard_tripped != Some(false)) => "deletionGuard",
            None => return None,
        };
        Some(Self { policy: policy.name_any(), object: target.object_ref(), since, reason, uid, target })
    }
}

/// The sources whose deletions the policy's annotation approves one by one.
fn approved_uids(policy: &SyncPolicy) -> impl Iterator<Item = &str> {
    policy.annotations().get(marks::APPROVE_DELETIONS).into_iter().flat_map(|value| value.split(','))
}

fn table(held: &[HeldDeletion]) -> Text {
    let rows = held.iter().map(|HeldDeletion { policy, object, since, reason, .. }| {
        vec![
            cell(policy),
            cell(&object.kind.kind),
            cell(object.key()),
            cell(reason),
            cell(output::age(*since)),
        ]
    });
    let mut text = Text::default();
    text.table(&["POLICY", "KIND", "OBJECT", "REASON", "AGE"], rows);
    text
}
