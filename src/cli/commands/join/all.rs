//! `join --all`: joins each of a set's workspaces again, by the context that it was last joined with.

use std::process::ExitCode;

use kube::ResourceExt;

use super::{Args, steps::Join};
use crate::{
    cli::{
        Failure,
        input::PolicyManifest,
        joined::HomeTag,
        output::{self, BOLD, Text},
        sets, work,
    },
    operator::members,
};

pub async fn run(args: &Args, written: &PolicyManifest) -> Result<ExitCode, Failure> {
    let set = written.set.as_deref().ok_or("--all is for a SyncPolicySet, but the file has a SyncPolicy")?;
    let home = args.home.clone().open().await?;
    let tag = HomeTag::of(&home).await?;
    // Warns of the policies that the file would delete.
    sets::expand(&home, vec![written.clone()]).await?;

    let mut workspaces = Vec::new();
    for secret in sets::secrets(&home).await? {
        let Some(workspace) = members::workspace_of(set, &secret) else { continue };
        if !tag.has_made(&secret) {
            output::note(format_args!(
                "workspace {workspace} is left as it is, because join did not connect it"
            ));
            continue;
        }
        workspaces.push(workspace.to_owned());
    }
    let prepared = work::map_policies("Checking the workspaces", &workspaces, async |workspace| {
        let join = Join::prepare(args, written, Some(workspace)).await?;
        join.dry_run().await.map(|()| join)
    });
    let (mut joins, mut failures) = (Vec::new(), Vec::new());
    for (workspace, join) in workspaces.iter().zip(prepared.await) {
        Text::default().line(BOLD, format_args!("Workspace {workspace}")).print()?;
        let shown = match join {
            Ok(join) => join.show_plan().await.map(|()| join),
            Err(error) => Err(error),
        };
        match shown {
            Ok(join) => joins.push((workspace, join)),
            Err(error) => failures.push(format!("{workspace}: {error}")),
        }
    }
    if joins.is_empty() && failures.is_empty() {
        let name = set.name_any();
        return Err(format!(
            "no workspace has joined SyncPolicySet {name}; add one with: syncer join NAME -f FILE"
        )
        .into());
    }

    let mut question = format!("Update {}, and apply the set", output::count(joins.len(), "workspace"));
    if !failures.is_empty() {
        question += &format!(", also to {} that could not be checked", failures.len());
    }
    if !joins.is_empty() && args.confirm.ask(&(question + "?"))? {
        // All rights come before the set, so that no workspace meets a kind that it may not read.
        let mut connected = Vec::new();
        for (workspace, join) in &joins {
            match join.connect().await {
                Ok(()) => connected.push((workspace, join)),
                Err(error) => failures.push(format!("{workspace}: {error}")),
            }
        }
        if let Some((_, join)) = connected.first() {
            join.apply_policy().await?;
        }
        for (workspace, join) in connected {
            if let Err(error) = join.finish(args.timeout).await {
                failures.push(format!("{workspace}: {error}"));
            }
        }
    }
    if failures.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    Err(format!(
        "{} not up to date; run join for each, with --workspace-context if its context has another name now:\n{}",
        output::count(failures.len(), "workspace"),
        failures.join("\n")
    )
    .into())
}
