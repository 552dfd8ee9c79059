//! Labels that follow between namespaces.

use crate::harness::prelude::*;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

#[tokio::test]
async fn labels_follow_only_to_a_namespace_that_is_labelled_for_it() -> Result<()> {
    let t = Scenario::hub("ns-labels").await?;
    let (above, below) = t.sides(NAMESPACE);
    let level = |level: Value| labels(json!({ENFORCE: level}));
    let namespaces = json!({"include": ["ns-labels*"], "syncLabels": ["pod-security.kubernetes.io/*"], "labels": {"team": "a"}});
    let mut operator =
        t.run_with_least_rights(json!({"kinds": [WIDGET.entry()], "namespaces": namespaces})).await?;
    let unlabelled = below.get("ns-labels").await?;
    above.label("ns-labels", ENFORCE, "restricted").await?;

    let audit = t.workspace.audit().await?.of(NAMESPACE).by(&t.user);
    above.create("ns-labels-down", labels(json!({ENFORCE: "baseline", "other": "stays"}))).await?;
    t.sides_in(WIDGET, "ns-labels-down").0.create("a", size(1)).await?;
    below
        .wait_for(
            "ns-labels-down",
            labels(json!({ENFORCE: "baseline", MANAGEMENT_POLICY: "full", "team": "a", "other": null})),
        )
        .await?;
    t.settle().await?;
    assert_eq!(audit.writes().await?.len(), 1, "it must have the labels from its first write");
    for value in [json!("restricted"), Value::Null] {
        above.patch("ns-labels-down", level(value.clone())).await?;
        below.wait_for("ns-labels-down", level(value)).await?;
    }

    let source = below.create("ns-labels-up", level(json!("baseline"))).await?;
    t.sides_in(WIDGET, "ns-labels-up").1.create("a", size(1)).await?;
    above.wait_for("ns-labels-up", labelled("observed", level(json!("baseline")))).await?;
    above.patch("ns-labels-up", level(json!("privileged"))).await?;
    above.wait_for("ns-labels-up", level(json!("baseline"))).await?;

    // The first policy to claim a namespace keeps it.
    let others = WIDGET.with(json!({"selector": {"matchLabels": {"rival": "yes"}}}));
    let rival =
        json!({"kinds": [others], "namespaces": merged(namespaces, json!({"labels": {"team": "b"}}))});
    t.policies().apply("ns-labels-rival", t.policy(rival)).await?;
    t.policies().wait_for("ns-labels-rival", json!({"status": {"kinds": [{"reason": "Synced"}]}})).await?;
    t.assert_silent_restart(&mut operator).await?;
    below.assert("ns-labels-down", labels(json!({"team": "a"}))).await?;
    tokio::try_join!(below.assert_untouched(&unlabelled), below.assert_untouched(&source)).map(drop)
}

#[tokio::test]
async fn a_fight_over_a_namespaces_labels_is_reported_and_ends() -> Result<()> {
    let t = Scenario::hub("ns-fight").await?;
    let (above, below) = t.sides(NAMESPACE);
    below.label(&t.name, MANAGEMENT_POLICY, "full").await?;
    above.label(&t.name, ENFORCE, "restricted").await?;
    let spec = json!({"kinds": [WIDGET.entry()], "namespaces": {"syncLabels": [ENFORCE]}});
    let _operator = t.run_with_least_rights(spec).await?;
    let restricted = labels(json!({ENFORCE: "restricted"}));
    for _ in 0..6 {
        below.wait_for(&t.name, restricted.clone()).await?;
        below.label(&t.name, ENFORCE, "privileged").await?;
    }
    t.wait_status(json!({"problems": [{"kind": "Namespace", "reason": "Contested"}]})).await?;
    below.wait_for(&t.name, restricted).await?;
    t.wait_status(json!({"summary": {"problems": 0}})).await.map(drop)
}
