//! The tour. Every command that it prints is run as printed.

use crate::harness::prelude::*;
use crate::stage::{POSTGRES, Stage, TEAM, heading};

const CONTROL_PLANE: &str = "kubectl --context control-plane";
const WORKSPACE: &str = "kubectl --context workspace";

pub async fn give(stage: &Stage) -> Result<()> {
    let (cp, ws) =
        (stage.pair.control_plane.objects(POSTGRES, TEAM), stage.pair.workspace.objects(POSTGRES, TEAM));
    let policies = stage.pair.workspace.objects(SYNC_POLICY, "");
    let counted =
        async |summary: Value| policies.wait_for("databases", json!({"status": {"summary": summary}})).await;
    let storage = |amount: &str| json!({"spec": {"storage": amount}});
    let running = json!({"status": {"phase": "Running"}});

    heading("The operator runs beside the workspace. A policy says what it syncs with the control plane.");
    stage.show(&apply(WORKSPACE, include_str!("policy.yaml"))).await?;
    stage.show(&format!("{WORKSPACE} wait --for=condition=Ready --timeout=60s syncpolicy/databases")).await?;

    heading("Full: a database defined in the control plane is provisioned in the workspace.");
    stage.show(&apply(CONTROL_PLANE, &postgres("orders", "10Gi"))).await?;
    ws.wait_for("orders", storage("10Gi")).await?;
    stage.show(&format!("{WORKSPACE} get postgres --show-labels")).await?;

    heading("Its status comes back up. Here we play the workspace's database operator.");
    stage
        .show(&format!("{WORKSPACE} patch postgres orders --subresource=status --type=merge -p '{running}'"))
        .await?;
    cp.wait_for("orders", running).await?;
    stage.show(&format!("{CONTROL_PLANE} get postgres")).await?;

    heading("Observed: databases made in the workspace are mirrored, and never written to.");
    stage
        .show(&apply(WORKSPACE, &[postgres("billing", "50Gi"), postgres("reports", "5Gi")].join("---\n")))
        .await?;
    counted(json!({"observed": 2})).await?;
    stage.show(&format!("{CONTROL_PLANE} get postgres")).await?;

    heading("Orphaned: a mirror whose source is gone is reported, and neither deleted nor provisioned.");
    stage.show(&format!("{WORKSPACE} delete postgres reports")).await?;
    counted(json!({"orphaned": 1})).await?;
    stage.show(&format!("{CONTROL_PLANE} get postgres")).await?;
    stage.show(&format!("{WORKSPACE} get syncpolicies")).await?;

    heading("Adoption: one label puts the control plane in charge of a running database.");
    let uid = ws.get("billing").await?["metadata"]["uid"].take();
    stage.show(&format!("{WORKSPACE} label postgres billing {MANAGEMENT_POLICY}=full")).await?;
    cp.wait_for("billing", state("full")).await?;
    stage
        .show(&format!("{CONTROL_PLANE} patch postgres billing --type=merge -p '{}'", storage("100Gi")))
        .await?;
    ws.wait_for("billing", merged(storage("100Gi"), json!({"metadata": {"uid": uid}}))).await?;
    stage.show(&format!("{WORKSPACE} get postgres")).await?;
    counted(json!({"full": 2, "observed": 0, "orphaned": 1, "problems": 0})).await?;
    stage.show(&format!("{WORKSPACE} get syncpolicies")).await
}

pub fn invite(stage: &Stage) -> Result<()> {
    heading("Your turn. The clusters stay up until Ctrl-C. In another terminal:");
    println!(
        "{exports}

{WORKSPACE} describe syncpolicy databases
{WORKSPACE} delete postgres orders    # drift: it comes back
{CONTROL_PLANE} label postgres reports {MANAGEMENT_POLICY}=full --overwrite    # provision the orphan
{CONTROL_PLANE} create configmap settings --from-literal=colour=green
{WORKSPACE} get postgres,configmaps
tail -f {log}    # the operator's log",
        exports = stage.exports()?,
        log = stage.operator.log_file.display(),
    );
    Ok(())
}

fn apply(kubectl: &str, manifest: &str) -> String {
    format!("{kubectl} apply -f - <<EOF\n{manifest}EOF")
}

fn postgres(name: &str, storage: &str) -> String {
    let Kind { api_version, kind, .. } = POSTGRES;
    format!(
        "apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{storage: {storage}}}\n"
    )
}
