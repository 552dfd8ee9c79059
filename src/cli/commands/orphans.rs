//! `syncer orphans`: lists the objects whose other side is missing, and resolves them.

use std::process::ExitCode;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::cli::{
    Failure, confirm,
    home::{self, Home},
    lookup::{FilterArgs, PolicyPair},
    operation::{Batch, Detail, PairOperation},
    output::{self, Text, cell},
};
use crate::{
    api::{Mode, ObjectRef, OrphanReason, SyncPolicy, marks::Marks},
    object::Side,
    plan::{self, Step, manual},
    preview::Preview,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer orphans
  syncer orphans databases -o json
  syncer orphans databases --kind postgres --older-than 7d --delete
  syncer orphans databases -n team-a --name orders --provision")]
pub struct Args {
    /// The SyncPolicy [default: all]
    policy: Option<String>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Delete the orphaned mirrors from the control plane
    #[arg(long, conflicts_with_all = ["provision", "output"])]
    delete: bool,
    /// Label the orphaned mirrors full, so that the operator creates them in the workspace
    #[arg(long, conflicts_with = "output")]
    provision: bool,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    home: home::Args,
}

#[derive(Serialize)]
struct OrphanRow {
    policy: String,
    #[serde(flatten)]
    object: ObjectRef,
    reason: &'static str,
    /// Unknown for one that has no object to mark and is not among those that the status lists.
    since: Option<Timestamp>,
    resolve: String,
    #[serde(skip)]
    target: PolicyPair,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.clone().open().await?;
        let policies = home.policies().await?;
        let result = self.filter.find(&home, &policies, self.policy.as_deref()).await?;
        let outcome = if result.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        let mut orphans: Vec<_> =
            result.pairs.into_iter().filter_map(|target| OrphanRow::new(&home, &policies, target)).collect();
        orphans.retain(|orphan| self.filter.is_old_enough(orphan.since));
        orphans.sort_by(|a, b| (&a.policy, a.object.sort_key()).cmp(&(&b.policy, b.object.sort_key())));
        if orphans.is_empty() && result.errors.is_empty() && self.output.output == output::Format::Table {
            output::note("no orphans found");
        }
        if !self.delete && !self.provision {
            self.output.render(&orphans, || table(&orphans))?.print()?;
            return Ok(outcome);
        }
        let (mirrors, others): (Vec<_>, Vec<_>) =
            orphans.into_iter().partition(|orphan| orphan.target.pair.object(Side::ControlPlane).is_some());
        for OrphanRow { object, resolve, .. } in others {
            output::note(format_args!(
                "{object} is only in the workspace, and is left alone; resolve it with: {resolve}"
            ));
        }
        let mirrors = mirrors.into_iter().map(|orphan| orphan.target).collect();
        if self.delete {
            self.resolve(Delete, mirrors).await?;
        } else {
            self.resolve(Provision, mirrors).await?;
        }
        Ok(outcome)
    }

    async fn resolve(&self, operation: impl PairOperation, mirrors: Vec<PolicyPair>) -> Result<(), Failure> {
        let batch = Batch { operation, confirm: &self.confirm, detail: Detail::Steps, timeout: None };
        batch.run(mirrors).await?.check()
    }
}

impl OrphanRow {
    fn new(home: &Home, policies: &[SyncPolicy], target: PolicyPair) -> Option<Self> {
        let plan::Orphan { reason, since } =
            target.snapshot.ask(&target.pair, plan::decide).pair_status.orphan?;
        let (policy, object) = (target.policy().to_owned(), target.object_ref());
        let marked = Marks::of(target.pair.object(Side::ControlPlane)).orphaned_at.is_some();
        let listed = || {
            let status = policies.iter().find(|other| other.name_any() == policy)?.status.as_ref()?;
            let entry =
                status.orphans.iter().find(|entry| entry.object == object && entry.reason == reason.as_str());
            entry.map(|entry| entry.since.0)
        };
        let kind = target.kind().to_string().to_lowercase();
        let (path, name) = (format!("{kind}/{}", object.name), format!("--name={}", object.name));
        let mut words = match reason {
            OrphanReason::MissingInWorkspace => vec!["orphans", &policy, "--delete", "--kind", &kind, &name],
            OrphanReason::MissingInControlPlane if target.allows(Mode::Full) => {
                vec!["adopt", &path, "--policy", &policy]
            }
            OrphanReason::MissingInControlPlane => vec!["observe", &path, "--policy", &policy],
        };
        // The control plane's name is the one that cannot be mistaken under a prefix.
        let namespace =
            target.snapshot.rules().scope().name_on(Side::ControlPlane, target.pair.key.namespace());
        if !namespace.is_empty() {
            words.extend(["-n", &namespace]);
        }
        let since = if marked { Some(since) } else { listed() };
        let resolve = home.command(words);
        Some(Self { policy, object, reason: reason.as_str(), since, resolve, target })
    }
}

fn table(orphans: &[OrphanRow]) -> Text {
    let rows = orphans.iter().map(|OrphanRow { policy, object, reason, since, resolve, .. }| {
        let age = since.map_or("<unknown>".into(), output::age);
        vec![
            cell(policy),
            cell(&object.kind.kind),
            cell(object.key()),
            cell(reason),
            cell(age),
            cell(resolve),
        ]
    });
    let mut text = Text::default();
    text.table(&["POLICY", "KIND", "OBJECT", "REASON", "AGE", "RESOLVE WITH"], rows);
    text
}

struct Delete;

impl PairOperation for Delete {
    const VERB: &str = "delete";
    const DONE: &str = "deleted";
    const SENT: Option<&str> = None;

    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<Step>>, String> {
        Ok(vec![target.snapshot.ask(&target.pair, manual::delete_orphan)?])
    }
}

struct Provision;

impl PairOperation for Provision {
    const VERB: &str = "provision";
    const DONE: &str = "labelled for provisioning";
    const SENT: Option<&str> = Some(Self::DONE);

    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<Step>>, String> {
        if !target.allows(Mode::Full) {
            return Err(format!(
                "SyncPolicy {} only observes this kind; add full to its modes",
                target.policy()
            ));
        }
        Ok(vec![target.snapshot.ask(&target.pair, manual::provision_orphan)?])
    }

    fn check_outcome(&self, preview: &Preview) -> Result<(), String> {
        match &preview.pair_status.problem {
            Some(problem) => Err(format!("it would have the problem {problem}")),
            None => Ok(()),
        }
    }
}
