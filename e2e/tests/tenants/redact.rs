//! Fields that mirrors hide.

use crate::harness::prelude::*;

fn environment(value: &str) -> Value {
    json!({"spec": {"environment": [{"name": "PASSWORD", "value": value}]}})
}

#[tokio::test]
async fn a_placeholder_never_goes_down_and_a_hidden_value_is_never_saved() -> Result<()> {
    let t = Scenario::hub("redact").await?;
    let pointers = ["/spec/environment/*/value", "/spec/pin", "/status/token"];
    let spec = json!({"kinds": [WIDGET.with(json!({"redact": pointers}))]});
    let (cp, ws) = t.sides(WIDGET);
    let secret = merged(environment("hunter2"), json!({"spec": {"pin": 1234}}));
    ws.create("a", secret.clone()).await?;
    let plan = t.syncer_with("plan --diff", &spec).await?.success()?;
    let operator = t.run_with_least_rights(spec).await?;
    let is_hidden = |mirror: &Value| {
        ensure!(!mirror.to_string().contains("hunter2"), "the value shows");
        check(mirror, &merged(state("observed"), environment("(redacted)")))?;
        check(mirror, &json!({"spec": {"pin": null}}))?;
        check(mirror, &annotations(json!({REDACTED: "/spec/environment/*/value,/spec/pin", DISPLACED: null})))
    };
    ws.patch_status("a", json!({"token": "hunter2", "phase": "Running"})).await?;
    is_hidden(&cp.wait_for("a", json!({"status": {"phase": "Running", "token": "(redacted)"}})).await?)?;
    let explained = t.syncer_here("explain widget/a").await?.success()?;

    // Adoption fills the fields, even where a person has labelled the mirror as their own.
    cp.label("a", MANAGEMENT_POLICY, "full").await?;
    let adopted = t.syncer_here("adopt widget/a --yes").await?;
    mentions(&adopted.stderr, &["will be filled from the workspace"])?;
    for text in [plan, explained, adopted.success()?, operator.log()] {
        ensure!(!text.contains("hunter2"), "{text}");
    }
    cp.assert("a", secret.clone()).await?;
    cp.assert("a", annotations(json!({REDACTED: null}))).await?;
    ws.assert("a", secret.clone()).await?;
    cp.patch("a", environment("(redacted)")).await?;
    cp.wait_problem("a", "Redacted").await?;
    ws.assert("a", secret.clone()).await?;
    cp.patch("a", secret.clone()).await?;
    cp.wait_no_problem("a").await?;
    cp.label("a", MANAGEMENT_POLICY, ()).await?;

    ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    cp.wait_until("a", is_hidden).await?;
    ws.delete("a").await?;
    cp.wait_for("a", state("orphaned")).await?;
    cp.label("a", MANAGEMENT_POLICY, "full").await?;
    mentions(cp.wait_problem("a", "Redacted").await?, &["/spec/pin", REDACTED])?;
    ws.assert_absent("a").await?;
    cp.patch("a", environment("new")).await?;
    cp.annotate("a", REDACTED, ()).await?;
    ws.wait_for("a", environment("new")).await?;

    t.policies().patch(&t.name, json!({"spec": {"suspend": true}})).await?;
    t.wait_condition("Ready", json!({"reason": "Suspended"})).await?;
    tokio::try_join!(cp.create("b", environment("mine")), ws.create("b", secret))?;
    t.policies().patch(&t.name, json!({"spec": {"suspend": false}})).await?;
    cp.wait_problem("b", "Shadowed").await?;
    cp.assert("b", environment("mine")).await?;
    cp.assert("b", annotations(json!({DISPLACED: null}))).await.map(drop)
}

#[tokio::test]
async fn what_was_published_before_redact_is_reported() -> Result<()> {
    let t = Scenario::hub("redact-later").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "saved", environment("hunter2")).await?;
    t.mirror(WIDGET, "orphan", environment("hunter2")).await?;
    ws.label("saved", MANAGEMENT_POLICY, "observed").await?;
    ws.delete("orphan").await?;
    t.wait_status(json!({"summary": {"observed": 1, "orphaned": 1}})).await?;

    t.apply_policy(json!({"kinds": [WIDGET.with(json!({"redact": ["/spec/environment/*/value"]}))]})).await?;
    mentions(cp.wait_problem("saved", "Redacted").await?, &[DISPLACED])?;
    mentions(cp.wait_problem("orphan", "Redacted").await?, &["delete it"])?;
    cp.annotate("saved", DISPLACED, ()).await?;
    cp.wait_no_problem("saved").await.map(drop)
}
