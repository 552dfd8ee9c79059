//! A Job that may have run is never made again.

use crate::harness::prelude::*;
use crate::workloads::job;

#[tokio::test]
async fn a_job_whose_creation_was_never_recorded_does_not_run_twice() -> Result<()> {
    let t = Scenario::hub("job-unrecorded").await?;
    let workspace = t.gate_remote().await?;
    let mut operator = t.sync(&[JOB]).await?;
    let (cp, ws) = t.sides(JOB);

    let events = workspace.hold_events(JOB);
    let answer = workspace.hold_answer(|call| call.is_for(JOB) && call.is_write());
    cp.create("migrate", job()).await?;
    answer.caught().await?;
    operator.kill();
    drop((events, answer));
    // As its time to live would.
    ws.delete("migrate").await?;
    ws.wait_gone("migrate").await?;

    let (_, audit) = t.audits().await?;
    operator.restart()?;
    t.wait_status(json!({"summary": {"full": 1}})).await?;
    t.settle().await?;
    audit.of(JOB).assert_no_writes().await?;
    cp.wait_problem("migrate", "NotFound").await.map(drop)
}

#[tokio::test]
async fn a_job_whose_creation_was_refused_is_still_made() -> Result<()> {
    let t = Scenario::hub("job-refused").await?;
    let workspace = t.gate_remote().await?;
    let _operator = t.sync(&[JOB]).await?;
    let (cp, ws) = t.sides(JOB);

    let quota = workspace.refuse(403, |call| call.is_for(JOB) && call.method != http::Method::GET);
    cp.create("migrate", job()).await?;
    cp.wait_problem("migrate", "Rejected").await?;
    drop(quota);
    ws.wait_for("migrate", json!({})).await?;
    cp.wait_no_problem("migrate").await.map(drop)
}

#[tokio::test]
async fn displaced_content_of_the_wrong_shape_is_a_problem() -> Result<()> {
    let t = Scenario::new("job-displaced").await?;
    let _operator = t.sync(&[JOB]).await?;
    let (cp, ws) = t.sides(JOB);

    cp.create("odd", annotated(DISPLACED, r#"{"spec":[]}"#, job())).await?;
    cp.wait_problem("odd", "Rejected").await?;
    t.wait_status(json!({"problems": [{"name": "odd", "reason": "Rejected"}]})).await?;
    ws.assert_absent("odd").await?;

    cp.annotate("odd", DISPLACED, ()).await?;
    ws.wait_for("odd", json!({})).await?;
    cp.wait_no_problem("odd").await.map(drop)
}

#[tokio::test]
async fn the_result_of_a_job_that_is_gone_outlasts_failing_status_writes() -> Result<()> {
    let t = Scenario::new("job-result").await?;
    let control_plane = t.gate_remote().await?;
    let _operator = t.sync(&[JOB]).await?;
    let (cp, ws) = t.sides(JOB);
    t.push(JOB, "migrate", merged(job(), json!({"spec": {"suspend": true}}))).await?;
    cp.wait_for("migrate", json!({"status": {"conditions": [{"type": "Suspended"}]}})).await?;

    let failure = control_plane.refuse(500, |call| call.is_for(JOB) && call.path.ends_with("/status"));
    ws.patch_status("migrate", json!({"failed": 3})).await?;
    ws.delete("migrate").await?;
    ws.wait_gone("migrate").await?;
    t.wait_status(json!({"problems": [{"name": "migrate", "reason": "Rejected"}]})).await?;
    drop(failure);
    cp.wait_for("migrate", json!({"status": {"failed": 3}})).await.map(drop)
}
