//! Joining clusters, and running many from one manifest.

mod day_two;
mod fan_out;
mod join;
mod set;

use std::fs;

use crate::harness::{Cluster, Output, prelude::*, run, scratch_dir};

/// Runs a command with the hub as the current context, and a context for each workspace.
async fn syncer<'a>(
    t: &Scenario,
    workspaces: impl IntoIterator<Item = (&'a str, &'a Cluster)>,
    line: &str,
    input: &Value,
) -> Result<Output> {
    let mut files = vec![t.control_plane.kubeconfig_file()?];
    for (name, cluster) in workspaces {
        let file = scratch_dir("context")?.join(name);
        fs::write(&file, cluster.kubeconfig().replace("\"workspace\"", &format!("\"{name}\"")))?;
        files.push(file);
    }
    let mut command = t.admin_command(line)?;
    command.env("KUBECONFIG", std::env::join_paths(files)?).env("TMPDIR", scratch_dir("leave")?);
    run(command, &input.to_string()).await
}
