//! What only a person may decide: to approve held deletions, to undo them, and to resume after a restore.

use jiff::{SignedDuration, Timestamp};

use super::features::Feature;
use super::object::{annotation, pause_token};
use super::servers::OPERATOR_NAMESPACE;
use super::testbed::Testbed;
use super::world::{Collection, Policy, Side};
use crate::harness::prelude::*;
use crate::harness::{Output, SYNCER, run};

/// How long a pause is left to last, so that the judge has a stretch in which nothing may be written.
const PAUSE: SignedDuration = SignedDuration::from_secs(3);

pub async fn approve_held_deletions(testbed: &Testbed) -> Result<()> {
    for policy in &testbed.world.policies {
        let policies = testbed.policies(policy);
        let Some(live) = policies.find(&policy.name).await? else { continue };
        let Some(token) = live["status"]["heldDeletions"]["token"].as_str() else { continue };
        // A paused policy keeps no approval.
        if pause_token(&live).is_some() {
            continue;
        }
        if testbed.world.has(Feature::ApproveByCommand) {
            let output = syncer(testbed, policy, "deletions --approve").await?;
            // The status lags behind an approval.
            if !output.stderr.contains("nothing to approve") {
                output.success()?;
            }
        } else if annotation(&live, APPROVE_DELETIONS) != Some(token) {
            policies.annotate(&policy.name, APPROVE_DELETIONS, token).await?;
        }
    }
    Ok(())
}

/// Undoes all the held deletions of a collection.
pub async fn undo_deletions(testbed: &Testbed, target: &Collection) -> Result<()> {
    let line =
        format!("deletions --undo --kind {} -n {}", target.kind.plural, target.namespace(Side::ControlPlane));
    syncer(testbed, &target.policy, &line).await?.success().map(drop)
}

pub async fn resume_paused_policies(testbed: &Testbed) -> Result<()> {
    for policy in &testbed.world.policies {
        let policies = testbed.policies(policy);
        let Some(live) = policies.find(&policy.name).await? else { continue };
        let Some(token) = pause_token(&live) else { continue };
        let since: Timestamp = serde_json::from_value(live["status"]["restored"]["since"].clone())?;
        if Timestamp::now() < since + PAUSE {
            continue;
        }
        if testbed.world.has(Feature::ResumeKeepingWorkspace) {
            let mut output = syncer(testbed, policy, "resume --keep workspace").await?;
            // A fan-out would set its own sources back, so the command refuses those and gives this remedy.
            if output.stderr.contains("resume without --keep") {
                output = syncer(testbed, policy, "resume").await?;
            }
            output.success()?;
        } else {
            policies.annotate(&policy.name, RESUME, token).await?;
        }
    }
    Ok(())
}

/// Runs a command on a policy. It reaches both clusters as the user, so no fault of a link is in its way.
async fn syncer(testbed: &Testbed, policy: &Policy, line: &str) -> Result<Output> {
    let (home, remote) = (testbed.cluster(policy.home), testbed.cluster(policy.remote()));
    let mut command = home.command(SYNCER)?;
    command.args(line.split_whitespace()).args([&policy.name, "--yes"]);
    command.args(["--control-plane-context", "control-plane", "--workspace-context", "workspace"]);
    command.args(["--operator-namespace", OPERATOR_NAMESPACE]);
    command.env("KUBECONFIG", std::env::join_paths([home.kubeconfig_file()?, remote.kubeconfig_file()?])?);
    run(command, "").await
}
