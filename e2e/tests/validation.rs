//! A malformed policy is refused when it is applied, and one that cannot work says so.

use crate::harness::prelude::*;

#[tokio::test]
async fn a_malformed_policy_is_refused_with_the_fields_name() -> Result<()> {
    let t = Scenario::new("malformed").await?;
    let kind = |settings| json!({"kinds": [WIDGET.with(settings)]});
    let cases = [
        (json!({"kinds": null}), "kinds"),
        (json!({"kinds": []}), "kinds"),
        (json!({"kinds": [WIDGET.entry(), WIDGET.entry()]}), "kinds"),
        (kind(json!({"kind": null})), "kind"),
        (kind(json!({"apiVersion": "a/b/c"})), "apiVersion"),
        (kind(json!({"modes": ["Full"]})), "modes"),
        (kind(json!({"modes": []})), "modes"),
        (kind(json!({"ignoreFields": ["spec.replicas"]})), "ignoreFields"),
        (kind(json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}})), "operator"),
        (json!({"controlPlane": null}), "controlPlane"),
        (json!({"controlPlane": {"kubeconfigSecretRef": {"name": ""}}}), "name"),
        (json!({"namespaces": {"include": null}}), "include"),
        (json!({"namespaces": {"controlPlanePrefix": "Prod_"}}), "controlPlanePrefix"),
        (json!({"defaultReconcilePolicy": "never"}), "defaultReconcilePolicy"),
        (json!({"orphans": {"deleteAfter": "soon"}}), "deleteAfter"),
        (json!({"deletionGuard": {"max": -1, "window": "30s"}}), "max"),
        (json!({"suspended": true}), "suspended"),
    ];
    let valid = t.policy(json!({"kinds": [WIDGET.entry()]}));
    for (mistake, field) in cases {
        let manifest = t.policies().manifest(&t.name, merged(valid.clone(), json!({"spec": mistake})));
        let refusal =
            t.home().run(Tool::Kubectl, &["apply", "-f", "-"], &manifest.to_string()).await?.failure();
        mentions(refusal.with_context(|| format!("with {mistake}"))?, &[field])?;
    }
    let too_long = t.policies().create(&"x".repeat(64), valid).await.unwrap_err();
    mentions(too_long.root_cause(), &["63"])
}

#[tokio::test]
async fn the_clusters_and_the_prefix_cannot_be_changed() -> Result<()> {
    let t = Scenario::new("immutable-spec").await?;
    let policy = t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    check(&policy, &json!({"status": {"observedGeneration": -1}}))?;
    let elsewhere = json!({"kubeconfigSecretRef": {"name": "elsewhere"}});
    for (edit, field) in [
        (json!({"controlPlane": elsewhere}), "controlPlane"),
        (json!({"workspace": elsewhere}), "workspace"),
        (json!({"namespaces": {"controlPlanePrefix": "prod-"}}), "controlPlanePrefix"),
    ] {
        let refusal = t.policies().patch(&t.name, json!({"spec": edit})).await.unwrap_err();
        mentions(refusal.root_cause(), &[field])?;
    }
    Ok(())
}

#[tokio::test]
async fn what_only_the_operator_can_see_stalls_the_policy() -> Result<()> {
    let t = Scenario::new("invalid-spec").await?;
    let _operator = t.launch()?.start()?;
    let two_versions = [WIDGET.entry(), WIDGET.with(json!({"apiVersion": "test.example.com/v2"}))];
    for (spec, word) in [
        (json!({"kinds": two_versions}), "Widget"),
        (json!({"kinds": [WIDGET.entry()], "namespaces": null}), "namespaces"),
    ] {
        t.apply_policy(spec).await?;
        mentions(t.wait_not_ready("InvalidSpec").await?, &[word])?;
        t.wait_condition("Stalled", json!({"status": "True", "reason": "InvalidSpec"})).await?;
        t.wait_condition("Reconciling", Value::Null).await?;
    }

    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    t.wait_ready().await?;
    t.wait_condition("Stalled", Value::Null).await.map(drop)
}

#[tokio::test]
async fn without_its_crd_the_operator_says_how_to_install_it() -> Result<()> {
    let bare = Pair::shared().await?.another_workspace().await?;
    let operator = crate::harness::Launch::new(bare).echo_log().start()?;
    operator.wait_for_log("syncer crd | kubectl apply").await
}
