//! The webhook's two routes, over the commands' slow link. The bare client sends the same bytes to a path
//! that only reads them.

use http::Method;

use crate::harness::prelude::*;
use crate::harness::{ApiError, Webhook};
use crate::timing::{Timing, seconds};
use crate::{bare, commands, far, probe, report};

fn mirror(index: usize) -> Value {
    let labels = json!({MANAGEMENT_POLICY: "observed", STATE: "observed"});
    json!({"metadata": {"name": bare::name(index), "labels": labels}, "spec": bare::spec(index)})
}

fn review(index: usize) -> String {
    let request = json!({
        "uid": "1",
        "operation": "UPDATE",
        "userInfo": {"username": "tenant"},
        "oldObject": mirror(index),
        "object": merged(mirror(index), json!({"spec": {"setting00": "edited"}})),
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

pub async fn measure(pair: &Pair, objects: usize) -> Result<Vec<Timing>> {
    let webhook = Webhook::start(&pair.control_plane, &[]).await?;
    let link = Relay::start(&webhook.client).await?;
    link.set_delay(commands::DELAY);
    let post =
        async |path: &str, body: &str| link.cluster.text(Method::POST, path, "application/json", body).await;
    let discard = async |body: &str| match post("/discard", body).await {
        Err(error) if !error.is::<ApiError>() => Err(error),
        _ => Ok(()),
    };
    let list = Value::from_iter((0..objects).map(mirror)).to_string();
    let reviews: Vec<_> = (0..objects).map(review).collect();
    let validate =
        async |index: usize| mentions(post("/validate", &reviews[index]).await?, &[r#""allowed":false"#]);
    // This opens the connections, and their windows.
    bare::each(objects, far::CONCURRENCY, validate).await?;
    discard(&list).await?;

    let mut timings = Vec::new();
    for (job, ours, by_hand) in [
        (
            "`/validate`",
            bare::each(objects, far::CONCURRENCY, validate).await?,
            bare::each(objects, far::CONCURRENCY, async |index| discard(&reviews[index]).await).await?,
        ),
        ("`/v1/editability`", seconds(post("/v1/editability", &list)).await?, seconds(discard(&list)).await?),
    ] {
        let timing = Timing {
            job,
            objects,
            seconds: ours,
            peak_mib: probe::mebibytes(webhook.process.id(), "VmHWM:")?,
        };
        report::note(&timing.measure(), &timing.beside(by_hand));
        timings.push(timing);
    }
    Ok(timings)
}
