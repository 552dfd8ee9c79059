//! Fields of a full copy that the workspace writes too: ignored, contested, or added by admission.

use axum::Json;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::service::TowerToHyperService;

use crate::harness::Https;
use crate::harness::prelude::*;
use crate::workloads::deployment;

#[tokio::test]
async fn an_ignored_replica_count_stands() -> Result<()> {
    let t = Scenario::new("ignored-replicas").await?;
    let _operator =
        t.run(json!({"kinds": [DEPLOYMENT.with(json!({"ignoreFields": ["/spec/replicas"]}))]})).await?;
    let (cp, ws) = t.sides(DEPLOYMENT);
    let replicas = |count: u32| json!({"spec": {"replicas": count}});
    check(&t.push(DEPLOYMENT, "web", merged(deployment("web:1"), replicas(2))).await?, &replicas(2))?;

    // While only the syncer has written the field, leaving it out of an apply would remove it.
    cp.patch("web", json!({"spec": {"replicas": 4, "minReadySeconds": 1}})).await?;
    check(&ws.wait_for("web", json!({"spec": {"minReadySeconds": 1}})).await?, &replicas(2))?;

    mentions(cp.wait_problem("web", "FieldIgnored").await?, &["/spec/replicas", "ignoreFields"])?;
    cp.patch("web", replicas(2)).await?;
    cp.wait_no_problem("web").await?;

    ws.by("tuner").patch("web", replicas(3)).await?;
    cp.patch("web", json!({"spec": {"minReadySeconds": 2}})).await?;
    ws.wait_for("web", json!({"spec": {"minReadySeconds": 2}})).await?;
    t.settle().await?;
    ws.assert("web", replicas(3)).await?;
    cp.assert("web", labels(json!({PROBLEM_REASON: null}))).await?;

    t.mirror(DEPLOYMENT, "observed", merged(deployment("other:1"), replicas(0))).await?;
    ws.patch("observed", replicas(1)).await?;
    cp.wait_for("observed", replicas(1)).await.map(drop)
}

#[tokio::test]
async fn an_autoscalers_replicas_stand_until_the_sources_change() -> Result<()> {
    let t = Scenario::new("autoscaled").await?;
    let mut operator = t.sync(&[DEPLOYMENT]).await?;
    let (cp, ws) = t.sides(DEPLOYMENT);
    let replicas = |count: u32| json!({"spec": {"replicas": count}});
    t.push(DEPLOYMENT, "web", merged(deployment("web:1"), replicas(1))).await?;
    ws.by("autoscaler").patch_at("web", "/scale", replicas(2)).await?;
    let generation =
        cp.patch("web", json!({"spec": {"minReadySeconds": 1}})).await?["metadata"]["generation"].take();
    check(&ws.wait_for("web", json!({"spec": {"minReadySeconds": 1}})).await?, &replicas(2))?;
    cp.wait_for("web", json!({"status": {"replicas": 2, "observedGeneration": generation}})).await?;
    t.assert_silent_restart(&mut operator).await?;
    ws.assert("web", replicas(2)).await?;

    cp.patch("web", replicas(0)).await?;
    ws.wait_for("web", replicas(0)).await?;
    ws.by("kubectl").patch_at("web", "/scale", replicas(1)).await?;
    ws.wait_for("web", replicas(0)).await.map(drop)
}

#[tokio::test]
async fn wildcards_and_the_default_ignored_fields_keep_the_workspaces_values() -> Result<()> {
    let t = Scenario::new("ignored-defaults").await?;
    let _operator =
        t.run(json!({"kinds": [WIDGET.with(json!({"ignoreFields": ["/spec/pools/*/nodes"]}))]})).await?;
    let (cp, ws) = t.sides(WIDGET);
    let values = |nodes: u32, name: &str| {
        json!({
            "metadata": {"annotations": {"crossplane.io/external-name": name, "serviceoperator.azure.com/resource-id": name}},
            "spec": {"pools": [{"name": "a", "nodes": nodes}, {"name": "b", "nodes": nodes}], "resourceRefs": [{"name": name}]},
        })
    };
    check(&t.push(WIDGET, "a", values(1, "wished")).await?, &values(1, "wished"))?;

    ws.by("provider").patch("a", values(5, "actual")).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    t.settle().await?;
    ws.assert("a", values(5, "actual")).await.map(drop)
}

#[tokio::test]
async fn a_fight_over_a_field_is_contested_and_slows_down() -> Result<()> {
    let t = Scenario::new("contested").await?;
    let _operator = t.sync(&[DEPLOYMENT]).await?;
    let (cp, ws) = t.sides(DEPLOYMENT);
    let replicas = |count: u32| json!({"spec": {"replicas": count}});
    t.push(DEPLOYMENT, "web", merged(deployment("web:1"), replicas(0))).await?;

    let tuner = async {
        loop {
            ws.by("tuner").patch("web", replicas(1)).await?;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let witness = async {
        mentions(cp.wait_problem("web", "Contested").await?, &["tuner"])?;
        let scalings = t.workspace.audit().await?.of(DEPLOYMENT).in_namespace(&t.name);
        eventually("the tuner has had 40 more turns", async || {
            ensure!(scalings.by("admin").writes().await?.len() >= 40, "not yet");
            Ok(())
        })
        .await?;
        let ours = scalings.by(&t.user).writes().await?;
        ensure!(ours.len() <= 5, "the operator did not back off: {ours:#?}");
        Ok(())
    };
    tokio::select! {
        failed = tuner => return failed,
        witnessed = witness => witnessed?,
    }

    ws.wait_for("web", replicas(0)).await?;
    cp.wait_no_problem("web").await.map(drop)
}

#[tokio::test]
async fn what_admission_adds_stays_without_a_write_loop() -> Result<()> {
    let t = Scenario::new("mutated").await?;
    let injections = json!([
        {"op": "add", "path": "/spec/injected", "value": true},
        {"op": "add", "path": "/spec/containers/0/proxy", "value": "on"},
    ]);
    let _webhook = mutate_widgets(&t, &["CREATE", "UPDATE"], injections).await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let content = json!({"spec": {"size": 1, "containers": [{"name": "app"}]}});
    let injected = json!({"spec": {"injected": true, "containers": [{"name": "app", "proxy": "on"}]}});
    wait_for_webhook(&t, &content, &injected).await?;

    t.push(WIDGET, "a", content).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    t.wait_status(json!({"summary": {"full": 1, "problems": 0}})).await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;
    ws.assert("a", injected).await.map(drop)
}

#[tokio::test]
async fn what_admission_changed_at_creation_stays_until_the_source_changes_it() -> Result<()> {
    let t = Scenario::new("mutated-once").await?;
    let image = |image: &str| json!({"spec": {"image": image}});
    let to_mirror = json!([{"op": "replace", "path": "/spec/image", "value": "mirror/app"}]);
    let _webhook = mutate_widgets(&t, &["CREATE"], to_mirror).await?;
    wait_for_webhook(&t, &image("app"), &image("mirror/app")).await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);

    t.push(WIDGET, "a", image("app")).await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;
    cp.patch("a", size(2)).await?;
    check(&ws.wait_for("a", size(2)).await?, &image("mirror/app"))?;
    cp.patch("a", image("next")).await?;
    ws.wait_for("a", image("next")).await.map(drop)
}

/// Waits until the workspace would make `mutated` of a new Widget with `content`.
async fn wait_for_webhook(t: &Scenario, content: &Value, mutated: &Value) -> Result<()> {
    let widgets = t.sides(WIDGET).1;
    let (path, probe) =
        (format!("{}?dryRun=All", widgets.path("")), widgets.manifest("probe", content.clone()));
    eventually("the webhook is called", async || {
        check(&t.workspace.request(http::Method::POST, &path, &probe).await?, mutated)
    })
    .await
}

/// Serves a mutating webhook that applies a JSON patch to the Widgets of the test's workspace namespace.
async fn mutate_widgets(t: &Scenario, operations: &[&str], patch: Value) -> Result<Https> {
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let router = axum::Router::new().fallback(async move |Json(review): Json<Value>| {
        let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    });
    let server = Https::serve(&t.workspace, TowerToHyperService::new(router)).await?;
    let webhook = json!({
        "name": "inject.example.com",
        "clientConfig": {"url": format!("https://{}", server.address), "caBundle": BASE64_STANDARD.encode(t.workspace.ca())},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["widgets"], "operations": operations}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let kind = Kind::cluster_scoped(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    );
    t.workspace.objects(kind, "").create(&t.name, json!({"webhooks": [webhook]})).await?;
    Ok(server)
}
