//! The built-in kinds' status, between the oldest and the newest supported Kubernetes.

use crate::{
    harness::prelude::*,
    workloads::{deployment, job},
};

/// Plays the kubelet: ends the Job's Pod in `phase`, and waits for the Job's `condition` in the control plane.
async fn finish(t: &Scenario, name: &str, phase: &str, condition: &str) -> Result<()> {
    let pods = t.sides(POD).1;
    let pod = eventually("the Job has a Pod", async || {
        pods.select(&format!("job-name={name}")).await?.pop().context("it has none")
    })
    .await?;
    pods.patch_status(pod["metadata"]["name"].as_str().context("it has no name")?, json!({"phase": phase}))
        .await?;
    let has_ended =
        |job: &Value| mentions(&job["status"]["conditions"], &[&format!("\"type\":\"{condition}\"")]);
    t.sides(JOB).0.wait_until(name, has_ended).await.map(drop)
}

async fn status_comes_up(pair: &Pair, name: &str) -> Result<()> {
    let t = Scenario::on(pair, name, Layout::Hub).await?;
    let mut operator = t.sync(&[JOB, DEPLOYMENT]).await?;
    t.push(DEPLOYMENT, "web", deployment("web:1")).await?;
    t.push(JOB, "succeeds", job()).await?;
    t.push(JOB, "fails", merged(job(), json!({"spec": {"backoffLimit": 0}}))).await?;
    t.mirror(JOB, "mirrored", job()).await?;
    finish(&t, "succeeds", "Succeeded", "Complete").await?;
    finish(&t, "fails", "Failed", "Failed").await?;
    finish(&t, "mirrored", "Succeeded", "Complete").await?;
    let is_current = |web: &Value| {
        check(web, &json!({"status": {"replicas": 1, "observedGeneration": web["metadata"]["generation"]}}))
    };
    t.sides(DEPLOYMENT).0.wait_until("web", is_current).await?;
    t.assert_silent_restart(&mut operator).await?;
    t.wait_status(json!({"summary": {"problems": 0}})).await?;

    // As its TTL would.
    t.sides(JOB).1.delete("succeeds").await?;
    t.settle().await?;
    t.sides(JOB).1.assert_absent("succeeds").await
}

#[tokio::test]
async fn a_jobs_end_and_a_deployments_status_come_up_both_ways() -> Result<()> {
    let [one_way, other_way] = Pair::mixed().await?;
    tokio::try_join!(status_comes_up(&one_way, "skew-a"), status_comes_up(&other_way, "skew-b")).map(drop)
}
