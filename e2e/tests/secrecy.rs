//! No value of a Secret reaches a log, an event, a status, an annotation or a metric.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::prelude::*;

const VALUE: &str = "correct-horse-battery-staple";

#[tokio::test]
async fn a_secrets_value_shows_nowhere_whatever_goes_wrong() -> Result<()> {
    let t = Scenario::new("secrecy").await?;
    let (cp, ws) = t.sides(SECRET);
    let secret = |suffix: &str| json!({"stringData": {"password": format!("{VALUE}{suffix}")}});
    refuse_and_quote(&t, "refused").await?;
    cp.create("refused", secret("")).await?;
    cp.create("shadowed", secret("")).await?;
    ws.create("shadowed", secret("-other")).await?;
    cp.create("frozen", merged(secret(""), json!({"immutable": true}))).await?;
    ws.create("frozen", labelled("full", merged(secret("-other"), json!({"immutable": true})))).await?;
    t.apply_policy(json!({"kinds": [SECRET.with(json!({"modes": ["full", "observed"]}))]})).await?;
    let operator = t.launch()?.env("RUST_LOG", "trace,h2=off,hyper_util=off,rustls=off").start()?;

    // kubectl keeps the whole manifest, values included, in an annotation.
    let manifest = cp.manifest("applied", secret("")).to_string();
    t.control_plane.run(Tool::Kubectl, &["apply", "-n", &t.name, "-f", "-"], &manifest).await?.success()?;
    ws.wait_for("applied", json!({"data": {"password": BASE64_STANDARD.encode(VALUE)}})).await?;
    t.push(SECRET, "handed-back", secret("")).await?;
    ws.patch("handed-back", labelled("observed", secret("-other"))).await?;
    t.mirror(SECRET, "mirrored", secret("")).await?;
    cp.wait_problem("refused", "Rejected").await?;
    cp.wait_problem("shadowed", "Shadowed").await?;
    mentions(cp.wait_problem("frozen", "Rejected").await?, &["data"])?;
    t.settle().await?;

    let mut places =
        vec![operator.log(), operator.get("/metrics").await?.1, t.policies().get(&t.name).await?.to_string()];
    for cluster in [&t.control_plane, &t.workspace] {
        places.push(Value::from(cluster.objects(EVENT, "").list().await?).to_string());
    }
    for object in [cp.list().await?, ws.list().await?].concat() {
        places.push(object["metadata"].to_string());
    }
    // A whole number of base64 blocks, so that it also begins the encoding of the longer values.
    let encoded = BASE64_STANDARD.encode(&VALUE[..27]);
    places.retain(|place| place.contains(VALUE) || place.contains(&encoded));
    assert_eq!(places.len(), 1, "only kubectl's own annotation may hold the value: {places:#?}");
    mentions(&places[0], &["kubectl-client-side-apply"])
}

/// Makes the workspace refuse a Secret with a message that quotes its value.
async fn refuse_and_quote(t: &Scenario, name: &str) -> Result<()> {
    let group = "admissionregistration.k8s.io/v1";
    let policies = Kind::cluster_scoped(group, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
    let bindings =
        Kind::cluster_scoped(group, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.name}}},
        "validations": [{"expression": format!("object.metadata.name != '{name}'"), "messageExpression": "'weak: ' + object.data.password"}],
    });
    t.workspace.objects(policies, "").create(&t.name, json!({"spec": policy})).await?;
    let binding = json!({"spec": {"policyName": t.name, "validationActions": ["Deny"]}});
    t.workspace.objects(bindings, "").create(&t.name, binding).await?;

    let (_, secrets) = t.sides(SECRET);
    let (path, probe) = (
        format!("{}?dryRun=All", secrets.path("")),
        secrets.manifest(name, json!({"data": {"password": "AAAA"}})),
    );
    eventually("the workspace refuses", async || {
        let refusal =
            t.workspace.request(http::Method::POST, &path, &probe).await.err().context("it accepts")?;
        mentions(refusal.root_cause(), &["weak: AAAA"])
    })
    .await
}
