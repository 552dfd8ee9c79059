//! `syncer leave`: ends a policy, and leaves the workspace as if it had never been synced.
//!
//! The order matters. While the operator runs the policy it would put back a mark that was taken off, or take
//! the missing label for a hand-back. So the policy goes first, and the marks only once it is released.

mod connection;
mod leftovers;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write as _,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use kube::ResourceExt;
use serde_json::json;

use self::{
    connection::Joined,
    leftovers::{Leftover, Leftovers, not_released},
};
use crate::{
    api::SyncPolicy,
    cli::{
        Failure, confirm,
        home::{self, HOME, Home},
        input,
        operation::parse_duration,
        output::{self, GOOD, PLAIN, Text, cell},
        progress::Stage,
        sets,
        work::Poll,
    },
    cluster::{Resource, WriteMode},
    object::{Key, Side, Write},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer leave prod --dry-run
  syncer leave prod --delete-mirrors
  syncer leave -f policy.yaml --yes")]
#[command(mut_arg("filename", |arg| arg.required(false)))]
pub struct Args {
    /// The SyncPolicy; for one that no longer exists, pass its file, or its set's, with -f
    #[arg(required_unless_present = "filename")]
    policy: Option<String>,
    #[command(flatten)]
    input: input::Args,
    /// Also delete the mirrors that nobody else wrote to from the control plane
    #[arg(long)]
    delete_mirrors: bool,
    /// How long to wait for the operator to release the policy
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.clone().open().await?;
        for policy in self.policies(&home).await? {
            self.leave(&home, &policy).await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The policies to leave. Only one that is still in the cluster has a UID.
    async fn policies(&self, home: &Home) -> Result<Vec<SyncPolicy>, Failure> {
        if !self.input.is_given() {
            let live = home.policies().await?;
            let chosen = home::select(&live, self.policy.as_deref());
            let chosen = chosen
                .map_err(|error| format!("{error}\nIf it is already deleted, pass its file with -f."))?;
            return Ok(chosen.into_iter().cloned().collect());
        }
        let mut in_files = Vec::new();
        for manifest in self.input.read()? {
            let Some(set) = &manifest.set else {
                in_files.push(manifest.policy);
                continue;
            };
            let prefix = format!("{}-", set.name_any());
            let Some(name) = &self.policy else {
                return Err(manifest
                    .at("kind", format!("name the set's policy to leave, as in {prefix}WORKSPACE"))
                    .into());
            };
            if let Some(workspace) = name.strip_prefix(&prefix) {
                in_files.push(sets::member(set, workspace, &sets::secret_of(home, workspace).await?, &[])?);
            }
        }
        let live = home.installed_policies().await?.unwrap_or_default();
        let mut policies = Vec::new();
        for policy in home::select(&in_files, self.policy.as_deref())? {
            policies.push(match live.iter().find(|live| live.name_any() == policy.name_any()) {
                Some(live) => live.clone(),
                None => without_history(policy),
            });
        }
        Ok(policies)
    }

    async fn leave(&self, home: &Home, policy: &SyncPolicy) -> Result<(), Failure> {
        let (name, exists) = (policy.name_any(), policy.uid().is_some());
        let joined = Joined::find(home, policy).await?;
        // What join made goes last, so a run that ended while removing it had cleaned up before.
        if !exists && self.has_lost_its_rights(home, policy, &joined).await {
            return self.finish_removal(&name, &joined).await;
        }
        if !exists && let Some((side, secret)) = connection::missing_secret(home, policy).await? {
            output::note(format_args!(
                "SyncPolicy {name} and its Secret {secret} are gone, as they are after a finished leave; to look for \
                 its marks all the same, pass --{}-context",
                side.as_str()
            ));
            return self.finish_removal(&name, &joined).await;
        }
        let leftovers = Leftovers::open(home, policy, self.delete_mirrors).await.map_err(|error| {
            format!("{error}\nNothing was changed. If the workspace is gone for good, see `syncer release --help`.")
        })?;
        let found = leftovers.find().await?;
        if !exists && found.still_held > 0 {
            return Err(not_released(&name, found.still_held));
        }
        for warning in &found.warnings {
            output::warn(warning);
        }
        if !exists && found.leftovers.is_empty() {
            return self.finish_removal(&name, &joined).await;
        }
        summary(&found.leftovers, &joined).print()?;
        // A refusal that came after the policy had gone would leave the work half done.
        leftovers.dry_run(&found.leftovers).await?;
        if exists {
            delete_policy(home, policy, WriteMode::DryRun).await?;
        }
        let objects = output::count(found.leftovers.len(), "object");
        let question = if exists {
            format!("Delete SyncPolicy {name}, and clean up {objects}?")
        } else {
            format!("Clean up {objects} of SyncPolicy {name}?")
        };
        if !self.confirm.ask(&question)? {
            return Ok(());
        }

        if exists {
            save(policy);
            connection::leave_set(home, policy).await?;
            delete_policy(home, policy, WriteMode::Real).await?;
            self.wait_for_release(home, policy).await?;
        }
        let cleaned = leftovers.clean_up().await?;
        joined.remove().await?;
        let _ = fs::remove_file(saved_path(policy));
        let in_cluster = |side| cleaned.iter().filter(|cleaned| **cleaned == side).count();
        let mut message = format!(
            "SyncPolicy {name} is gone, and its marks are off {}",
            output::count(in_cluster(Side::Workspace), "workspace object")
        );
        if self.delete_mirrors {
            message += &format!("; {} deleted", output::count(in_cluster(Side::ControlPlane), "mirror"));
        }
        Text::default().line(GOOD, message).print()?;
        Ok(())
    }

    /// Whether the policy's own credential has already lost its rights, or its Secret, to an earlier run.
    async fn has_lost_its_rights(&self, home: &Home, policy: &SyncPolicy, joined: &Joined) -> bool {
        let has_bindings = joined.0.iter().any(|(place, resource, _)| {
            resource.kind.kind == "ClusterRoleBinding"
                && place.side.is_some_and(|side| policy.spec.kubeconfig(side).is_some())
        });
        if has_bindings || joined.0.is_empty() {
            return false;
        }
        let opened = async { Leftovers::open(home, policy, false).await?.find().await };
        opened.await.is_err_and(|error| home::is_forbidden(&error))
    }

    /// For a policy that is gone, and whose objects are cleaned up.
    async fn finish_removal(&self, name: &str, joined: &Joined) -> Result<(), Failure> {
        if !joined.0.is_empty() {
            summary(&[], joined).print()?;
            if !self.confirm.ask(&format!("Remove what join made for SyncPolicy {name}?"))? {
                return Ok(());
            }
            joined.remove().await?;
        }
        Text::default().line(PLAIN, format_args!("nothing is left of SyncPolicy {name}")).print().map(drop)
    }

    async fn wait_for_release(&self, home: &Home, policy: &SyncPolicy) -> Result<(), Failure> {
        let (name, mut poll) = (policy.name_any(), Poll::within(self.timeout));
        let _stage = Stage::begin("Waiting for the operator to release its objects", 0);
        loop {
            let live = home.cluster().get(&Resource::policies(), &Key::new("", &name)).await;
            let Some(live) = live.map_err(|error| error.not_ready(HOME))? else { return Ok(()) };
            if Some(live.meta.uid) != policy.uid() {
                return Err(format!(
                    "SyncPolicy {name} has been made again; remove it from whatever applies it, and run this again"
                )
                .into());
            }
            if !poll.again().await {
                return Err(format!(
                    "SyncPolicy {name} is being deleted, but was not released in {:?}, so the workspace is \
                     unchanged; see `syncer status {name}`. If no operator runs, run `syncer release {name}`, and \
                     then this command with -f",
                    self.timeout
                )
                .into());
            }
        }
    }
}

fn summary(leftovers: &[Leftover], joined: &Joined) -> Text {
    let mut counts = BTreeMap::<_, usize>::new();
    for leftover in leftovers {
        *counts
            .entry((leftover.side.as_str(), &leftover.resource.kind, leftover.what.as_str()))
            .or_default() += 1;
    }
    for (place, resource, _) in &joined.0 {
        *counts
            .entry((place.side.map_or("home", Side::as_str), &resource.kind, "delete what join made"))
            .or_default() += 1;
    }
    let rows = counts
        .into_iter()
        .map(|((side, kind, what), count)| vec![cell(side), cell(kind), cell(count), cell(what)]);
    let mut text = Text::default();
    text.table(&["CLUSTER", "KIND", "OBJECTS", "CHANGE"], rows);
    text
}

async fn delete_policy(home: &Home, policy: &SyncPolicy, mode: WriteMode) -> Result<(), Failure> {
    let delete = Write::delete_by_uid(policy.uid());
    let key = Key::new("", &policy.name_any());
    match home.cluster().write(&Resource::policies(), &key, &delete, mode).await {
        Ok(_) => Ok(()),
        Err(error) if error.code() == Some(404) => Ok(()),
        Err(error) => Err(error.not_ready(HOME).into()),
    }
}

/// The policy's name, labels and spec. It has no UID, so it counts as deleted.
fn without_history(policy: &SyncPolicy) -> SyncPolicy {
    let mut bare = SyncPolicy::new(&policy.name_any(), policy.spec.clone());
    bare.metadata.labels.clone_from(&policy.metadata.labels);
    bare
}

fn saved_path(policy: &SyncPolicy) -> PathBuf {
    std::env::temp_dir().join(format!(
        "syncpolicy-{}-{}.json",
        policy.name_any(),
        policy.uid().unwrap_or_default()
    ))
}

/// Keeps the policy's spec in a file, since an interrupted run needs it and the cluster will not have it.
fn save(policy: &SyncPolicy) {
    let path = saved_path(policy);
    let manifest = json!(without_history(policy));
    let _ = fs::remove_file(&path);
    match File::create_new(&path).and_then(|mut file| writeln!(file, "{manifest:#}")) {
        Ok(()) => {
            output::note(format_args!("if this is interrupted, run it again with -f {}", path.display()))
        }
        Err(error) => output::warn(format_args!("cannot save the policy in {}: {error}", path.display())),
    }
}
