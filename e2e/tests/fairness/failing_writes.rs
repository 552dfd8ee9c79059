//! A pair whose writes keep failing has a problem, in whatever way they fail.

use crate::harness::Call;
use crate::harness::prelude::*;

fn write_to(name: &'static str) -> impl Fn(&Call) -> bool {
    move |call| call.method != http::Method::GET && call.path.ends_with(&format!("/widgets/{name}"))
}

#[tokio::test]
async fn writes_that_fail_conflict_hang_or_are_throttled_show_as_problems() -> Result<()> {
    let t = Scenario::hub("failing-writes").await?;
    let workspace = t.gate_remote().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let names = ["conflicting", "failing", "hanging", "throttled"];
    for name in names {
        t.push(WIDGET, name, size(1)).await?;
    }

    let faults = [
        workspace.refuse(409, write_to("conflicting")),
        workspace.answer(Answer::BadGateway, write_to("failing")),
        workspace.hold(write_to("hanging")),
        workspace.refuse(429, write_to("throttled")),
    ];
    for name in names {
        cp.patch(name, size(2)).await?;
    }
    t.wait_status(json!({"problems": names.map(|name| json!({"name": name}))})).await?;
    for name in names {
        cp.wait_until(name, |source| mentions(&source["metadata"]["annotations"], &[PROBLEM])).await?;
    }

    drop(faults);
    for name in names {
        // A change is tried at once, however far the retries have backed off.
        cp.patch(name, size(3)).await?;
        ws.wait_for(name, size(3)).await?;
        cp.wait_no_problem(name).await?;
    }
    Ok(())
}
