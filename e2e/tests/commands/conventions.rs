use std::{fs, process::Command};

use super::{items, parsed};
use crate::harness::{SYNCER, prelude::*, run, scratch_dir};

#[tokio::test]
async fn contexts_of_ones_own_replace_the_stored_kubeconfig() -> Result<()> {
    let t = Scenario::new("own-contexts").await?;
    t.sides(WIDGET).0.create("a", labelled("observed", size(1))).await?;
    drop(t.sync(&[WIDGET]).await?);
    t.set_kubeconfig("unusable").await?;
    let orphans = async |flags: &str| {
        let mut command =
            t.admin_command(&format!("orphans own-contexts -o json --context workspace {flags}"))?;
        let both = [t.control_plane.kubeconfig_file()?, t.workspace.kubeconfig_file()?];
        command.env("KUBECONFIG", std::env::join_paths(both)?);
        run(command, "").await
    };
    mentions(orphans("").await?.failure()?, &["is refused", "--control-plane-context"])?;
    let listed = parsed(orphans("--control-plane-context control-plane").await?)?;
    mentions(&listed[0]["resolve"], &["--context=workspace", "--control-plane-context=control-plane"])?;
    let wrong = orphans("--control-plane-context control-plane --workspace-context control-plane").await?;
    mentions(wrong.failure()?, &["but the workspace of SyncPolicy own-contexts is cluster"])
}

#[tokio::test]
async fn a_folder_is_read_as_kubectl_reads_it() -> Result<()> {
    let t = Scenario::new("input-folder").await?;
    t.sides(WIDGET).0.create("a", size(1)).await?;
    let (folder, policy) = (scratch_dir("manifests")?, t.policy(json!({"kinds": [WIDGET.entry()]})));
    fs::create_dir(folder.join("nested"))?;
    fs::write(folder.join("README.md"), "not: [a manifest")?;
    fs::write(folder.join("other.yml"), "{apiVersion: v1, kind: Namespace, metadata: {name: x}}")?;
    fs::write(folder.join("nested/policy.json"), t.policies().manifest(&t.name, policy).to_string())?;
    let plan = async |flags: &str| t.syncer(&format!("plan -o json -f {} {flags}", folder.display())).await;
    mentions(plan("").await?.failure()?, &["there is no SyncPolicy in"])?;
    assert_eq!(items(&parsed(plan("-R").await?)?).count(), 1);
    fs::copy(folder.join("nested/policy.json"), folder.join("twin.yaml"))?;
    mentions(plan("-R").await?.failure()?, &["twin.yaml:1", "also at", "policy.json:1"])
}

#[tokio::test]
async fn it_runs_as_a_kubectl_plugin() -> Result<()> {
    let folder = scratch_dir("plugin")?;
    std::os::unix::fs::symlink(SYNCER, folder.join("kubectl-syncer"))?;
    let mut command = Command::new(Tool::Kubectl.path()?);
    command.env("PATH", &folder).args(["syncer", "adopt", "--help"]);
    mentions(run(command, "").await?.success()?, &["Usage: kubectl syncer adopt", "Examples:"])
}

#[tokio::test]
async fn completions_load_and_a_usage_error_is_not_taken_for_a_change() -> Result<()> {
    let mut bash = Command::new("bash");
    let script = r#"source <("$0" completion bash); COMP_WORDS=(syncer orphans --prov); COMP_CWORD=2
        _syncer syncer --prov orphans; echo "${COMPREPLY[@]}""#;
    bash.args(["-c", script, SYNCER]);
    assert_eq!(run(bash, "").await?.success()?, "--provision\n");

    let mut command = Command::new(SYNCER);
    command.args(["plan", "--exit-code", "--no-such-flag"]);
    assert_eq!(run(command, "").await?.status.code(), Some(1));
    Ok(())
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() -> Result<()> {
    let t = Scenario::new("closed-pipe").await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let commands = [t.admin_command("status closed-pipe --watch")?, Command::new(SYNCER)];
    let [watch, mut completion] = commands;
    completion.args(["completion", "zsh"]);
    for command in [watch, completion] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut command = tokio::process::Command::from(command);
        let child = command.stdout(writer).stderr(std::process::Stdio::piped()).kill_on_drop(true).spawn()?;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    Ok(())
}
