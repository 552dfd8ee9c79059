//! The tour. Every command that it prints is run as printed.

use crate::harness::prelude::*;
use crate::stage::{POSTGRES, Stage, TEAM, heading};

const CONTROL_PLANE: &str = "kubectl --context control-plane";
const WORKSPACE: &str = "kubectl --context workspace";
const DELETIONS: &str = "syncer deletions --context workspace";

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

    deliver_connection_secret(stage).await?;
    repeat_warning(stage).await?;

    heading("Observed: databases made in the workspace are mirrored, and never written to.");
    stage
        .show(&apply(WORKSPACE, &[postgres("billing", "50Gi"), postgres("reports", "5Gi")].join("---\n")))
        .await?;
    counted(json!({"observed": 3})).await?;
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
    counted(json!({"full": 2, "observed": 1, "orphaned": 1, "problems": 0})).await?;

    undo_mistake(stage).await?;
    let summary = json!({"full": 3, "observed": 1, "orphaned": 1, "problems": 0});
    policies.wait_for("databases", json!({"status": {"summary": summary, "heldDeletions": null}})).await?;
    stage.show(&format!("{WORKSPACE} get syncpolicies")).await
}

async fn undo_mistake(stage: &Stage) -> Result<()> {
    let (cp, ws) =
        (stage.pair.control_plane.objects(POSTGRES, TEAM), stage.pair.workspace.objects(POSTGRES, TEAM));
    heading(
        "A mistake: a selector that matches every database. Deletions in bulk are held, with no option set.",
    );
    stage.show(&apply(CONTROL_PLANE, &postgres("scratch", "1Gi"))).await?;
    ws.wait_for("scratch", json!({})).await?;
    let copies = ws.list().await?;
    stage.show(&format!("{CONTROL_PLANE} delete postgres -l {STATE}=full --wait=false")).await?;
    let held = json!({"status": {"heldDeletions": {"count": copies.len()}}});
    stage.pair.workspace.objects(SYNC_POLICY, "").wait_for("databases", held).await?;
    stage.show(&format!("{DELETIONS} databases")).await?;

    heading("Undo puts the sources back. The databases in the workspace are the same ones as before.");
    stage.show(&format!("{DELETIONS} databases --undo --yes")).await?;
    for copy in &copies {
        let name = copy["metadata"]["name"].as_str().context("it has no name")?;
        let is_back = json!({"metadata": {"deletionTimestamp": null}, "spec": copy["spec"]});
        cp.wait_for(name, merged(is_back, state("full"))).await?;
        ws.assert(name, same_uid(copy)).await?;
    }
    stage.show(&format!("{WORKSPACE} get postgres")).await
}

async fn deliver_connection_secret(stage: &Stage) -> Result<()> {
    heading("The database's connection Secret comes up, with only the keys that the policy lists.");
    let copy = stage.pair.workspace.objects(POSTGRES, TEAM).get("orders").await?;
    let Kind { api_version, kind, .. } = POSTGRES;
    let secret = format!(
        "apiVersion: v1
kind: Secret
metadata:
  name: orders-app
  ownerReferences:
    - {{apiVersion: {api_version}, kind: {kind}, name: orders, uid: {uid}, controller: true}}
stringData: {{username: orders, password: example, superuser-password: stays-here}}
",
        uid = copy["metadata"]["uid"],
    );
    stage.show(&apply(WORKSPACE, &secret)).await?;
    let mirror = merged(state("observed"), json!({"data": {"superuser-password": null}}));
    stage.pair.control_plane.objects(SECRET, TEAM).wait_for("orders-app", mirror).await?;
    stage.show(&format!("{CONTROL_PLANE} describe secret orders-app | sed -n '/^Data/,$p'")).await
}

async fn repeat_warning(stage: &Stage) -> Result<()> {
    heading("So do the workspace's Warnings about it.");
    let copy = stage.pair.workspace.objects(POSTGRES, TEAM).get("orders").await?;
    let Kind { api_version, kind, .. } = POSTGRES;
    let event = format!(
        "apiVersion: v1
kind: Event
metadata: {{name: orders.disk}}
involvedObject: {{apiVersion: {api_version}, kind: {kind}, namespace: {TEAM}, name: orders, uid: {uid}}}
type: Warning
reason: DiskFilling
message: The volume is 91% full
source: {{component: postgres-operator}}
",
        uid = copy["metadata"]["uid"],
    );
    stage.show(&apply(WORKSPACE, &event)).await?;
    stage.pair.control_plane.objects(POSTGRES, TEAM).wait_event("orders", "DiskFilling").await?;
    stage.show(&format!("{CONTROL_PLANE} describe postgres orders | sed -n '/^Events/,$p'")).await
}

pub fn invite(stage: &Stage) -> Result<()> {
    heading("Your turn. The clusters stay up until Ctrl-C. In another terminal:");
    println!(
        "{exports}

{WORKSPACE} describe syncpolicy databases
{WORKSPACE} delete postgres orders    # drift: it comes back
{CONTROL_PLANE} label postgres reports {MANAGEMENT_POLICY}=full --overwrite    # provision the orphan
{CONTROL_PLANE} create configmap settings --from-literal=colour=green
{CONTROL_PLANE} delete postgres scratch    # one deliberate delete goes through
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
