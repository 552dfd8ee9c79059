//! Deployments and Jobs, against the workspace's real controllers. The tests play the kubelet.

use crate::harness::prelude::*;

/// A Pod template, labelled after the image's name.
pub fn template(image: &str) -> Value {
    let app = image.split(':').next();
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "main", "image": image}]}})
}

/// Also fits a StatefulSet, a DaemonSet and a ReplicaSet.
pub fn deployment(image: &str) -> Value {
    let template = template(image);
    json!({"spec": {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}})
}

pub fn job() -> Value {
    json!({"spec": {"template": merged(template("task:1"), json!({"spec": {"restartPolicy": "Never"}}))}})
}

/// Waits for the one Pod in the test's workspace namespace, and returns its name.
async fn the_pod(t: &Scenario) -> Result<String> {
    eventually("there is a Pod", async || t.sides(POD).1.names().await?.pop().context("there is none")).await
}

#[tokio::test]
async fn rollout_status_in_the_control_plane_tells_the_truth() -> Result<()> {
    let t = Scenario::new("rollout").await?;
    let _operator = t.sync(&[DEPLOYMENT]).await?;
    let (cp, ws) = t.sides(DEPLOYMENT);
    let rollout = async || {
        t.control_plane.kubectl(&["rollout", "status", "deploy/web", "-n", &t.name, "--watch=false"]).await
    };
    t.push(DEPLOYMENT, "web", deployment("web:1")).await?;
    cp.wait_for("web", json!({"status": {"replicas": 1}})).await?;
    t.settle().await?;
    t.assert_idle().await?;
    for side in [&cp, &ws] {
        side.assert(
            "web",
            json!({"status": {"observedGeneration": side.get("web").await?["metadata"]["generation"]}}),
        )
        .await?;
    }
    ws.assert("web", json!({"metadata": {"generation": 1}})).await?;
    mentions(rollout().await?, &["Waiting"])?;

    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    t.sides(POD).1.patch_status(&the_pod(&t).await?, ready).await?;
    eventually("the rollout is done", async || mentions(rollout().await?, &["successfully rolled out"]))
        .await?;

    cp.patch("web", deployment("web:2")).await?;
    mentions(rollout().await?, &["Waiting"])?;
    cp.wait_for("web", json!({"status": {"replicas": 2, "updatedReplicas": 1}})).await?;
    mentions(rollout().await?, &["Waiting", "old replicas"])
}

#[tokio::test]
async fn the_children_of_a_full_deployment_are_mirrored_and_never_written_to() -> Result<()> {
    let t = Scenario::new("children").await?;
    // Admission wants a Pod's account to exist, and nothing in this control plane makes the default one.
    t.sides(SERVICE_ACCOUNT).0.create("default", json!({})).await?;
    let _operator = t.sync(&[DEPLOYMENT, REPLICA_SET, POD]).await?;
    let (_, ws_audit) = t.audits().await?;
    let parent = t.push(DEPLOYMENT, "web", deployment("web:1")).await?;
    let ((cp_sets, ws_sets), (cp_pods, ws_pods)) = (t.sides(REPLICA_SET), t.sides(POD));
    let pod = the_pod(&t).await?;
    let set = ws_sets.names().await?.remove(0);

    let owner = json!({STATE: "observed", OWNER_NAME: "web", OWNER_GROUP_KIND: "Deployment.apps", OWNER_UID: parent["metadata"]["uid"]});
    let mirrored = json!({"metadata": {"labels": owner, "ownerReferences": []}, "status": {"replicas": 1}});
    cp_sets.wait_for(&set, mirrored.clone()).await?;
    cp_sets.delete(&set).await?;
    cp_sets.wait_for(&set, mirrored).await?;

    // A Pod's node cannot be updated, and no kubelet will ever confirm the deletion of a bound mirror.
    cp_pods.wait_for(&pod, labels(json!({OWNER_NAME: set}))).await?;
    let binding = json!({"metadata": {"name": pod}, "target": {"kind": "Node", "name": "node-1"}});
    t.workspace.request(http::Method::POST, &format!("{}/binding", ws_pods.path(&pod)), &binding).await?;
    ws_pods.patch_status(&pod, json!({"phase": "Running"})).await?;
    let running = json!({"metadata": {"deletionTimestamp": null}, "spec": {"nodeName": "node-1"}, "status": {"phase": "Running"}});
    cp_pods.wait_for(&pod, running.clone()).await?;
    cp_pods.delete(&pod).await?;
    cp_pods.wait_for(&pod, running).await?;

    t.wait_status(json!({"summary": {"full": 1, "problems": 0}})).await?;
    t.settle().await?;
    ws_audit.of(REPLICA_SET).assert_no_writes().await?;
    ws_audit.of(POD).assert_no_writes().await
}

#[tokio::test]
async fn a_deleted_job_takes_its_pods_with_it() -> Result<()> {
    let t = Scenario::new("job-deleted").await?;
    let _operator = t.sync(&[JOB]).await?;
    let (cp, _) = t.sides(JOB);
    t.push(JOB, "task", job()).await?;
    let pod = the_pod(&t).await?;
    cp.wait_for("task", json!({"status": {"active": 1}})).await?;

    cp.delete("task").await?;
    cp.wait_gone("task").await?;
    t.sides(POD).1.wait_gone(&pod).await
}

#[tokio::test]
async fn a_job_that_has_started_never_runs_again() -> Result<()> {
    let t = Scenario::new("job-once").await?;
    let mut operator = t.sync(&[JOB]).await?;
    let (cp, ws) = t.sides(JOB);
    t.push(JOB, "finished", merged(job(), json!({"spec": {"ttlSecondsAfterFinished": 5}}))).await?;
    t.sides(POD).1.patch_status(&the_pod(&t).await?, json!({"phase": "Succeeded"})).await?;
    cp.wait_for("finished", json!({"status": {"succeeded": 1}})).await?;
    t.push(JOB, "unfinished", job()).await?;
    cp.wait_for("unfinished", json!({"status": {"active": 1}})).await?;
    let (_, ws_audit) = t.audits().await?;

    ws.delete("unfinished").await?;
    ws.wait_gone("finished").await?;
    cp.wait_problem("unfinished", "NotFound").await?;
    t.wait_status(json!({"summary": {"problems": 1}})).await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;
    ws_audit.of(JOB).assert_no_writes().await?;
    cp.assert("finished", json!({"status": {"succeeded": 1}, "metadata": {"annotations": {PROBLEM: null}}}))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_job_can_be_suspended_and_resumed_from_either_side() -> Result<()> {
    let t = Scenario::new("job-suspended").await?;
    let _operator = t.sync(&[JOB]).await?;
    let (cp, ws) = t.sides(JOB);
    t.push(JOB, "pushed", job()).await?;
    t.mirror(JOB, "mirrored", job()).await?;
    for (suspend, active) in [(false, json!(1)), (true, Value::Null), (false, json!(1))] {
        for (name, source) in [("pushed", &cp), ("mirrored", &ws)] {
            source.patch(name, json!({"spec": {"suspend": suspend}})).await?;
            cp.wait_for(name, json!({"spec": {"suspend": suspend}, "status": {"active": active}})).await?;
        }
        // Resuming sets a new start time, which differs only once a second has passed.
        t.settle().await?;
        t.workspace.wait_next_second().await?;
    }
    for name in ["pushed", "mirrored"] {
        assert_eq!(cp.wait_no_problem(name).await?["status"], ws.get(name).await?["status"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_mirror_whose_status_cannot_be_updated_is_replaced() -> Result<()> {
    let t = Scenario::new("job-again").await?;
    let _operator = t.sync(&[JOB]).await?;
    let (cp, ws) = t.sides(JOB);
    t.mirror(JOB, "task", job()).await?;
    t.sides(POD).1.patch_status(&the_pod(&t).await?, json!({"phase": "Succeeded"})).await?;
    cp.wait_for("task", json!({"status": {"succeeded": 1}})).await?;

    ws.delete("task").await?;
    let again = ws.create("task", job()).await?;
    let running = json!({"status": {"active": 1, "succeeded": null, "completionTime": null}});
    let marks = annotations(json!({MIRRORED_UID: again["metadata"]["uid"], PROBLEM: null}));
    cp.wait_for("task", merged(running, marks)).await?;
    t.settle().await
}

#[tokio::test]
async fn a_list_item_that_kubectl_adds_to_a_copy_is_removed() -> Result<()> {
    let t = Scenario::new("kubectl-additions").await?;
    let _operator = t.sync(&[DEPLOYMENT]).await?;
    let (_, ws) = t.sides(DEPLOYMENT);
    t.push(DEPLOYMENT, "web", deployment("web:1")).await?;
    let containers = |list: Value| json!({"spec": {"template": {"spec": {"containers": list}}}});
    let main = json!({"name": "main", "image": "web:1", "env": [{"name": "DEBUG", "value": "1"}]});
    let edited =
        merged(deployment("web:1"), containers(json!([main, {"name": "shell", "image": "shell:1"}])));
    let manifest = ws.manifest("web", edited).to_string();

    for how in [
        &["apply", "-f", "-"][..],
        &["apply", "--server-side", "-f", "-"],
        &["patch", "deploy/web", "-p", &manifest],
    ] {
        t.workspace.run(Tool::Kubectl, &[how, &["-n", &t.name]].concat(), &manifest).await?.success()?;
        ws.wait_for("web", containers(json!([{"name": "main", "env": null}]))).await?;
    }
    t.settle().await
}
