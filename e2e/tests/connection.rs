//! Trouble with a kubeconfig, a cluster or a permission shows in the conditions, and heals by itself.

use crate::harness::{Answer, prelude::*};

#[tokio::test]
async fn a_missing_or_broken_kubeconfig_is_reported_and_followed() -> Result<()> {
    let t = Scenario::new("kubeconfig").await?;
    let secrets = t.home().objects(SECRET, &t.operator_namespace);
    secrets.delete("remote").await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let mut operator = t.launch()?.start()?;
    mentions(t.wait_not_ready("KubeconfigMissing").await?, &["remote", &t.operator_namespace])?;

    let good = t.control_plane.as_admin(&t.user)?.kubeconfig();
    let with_user = |user: Value| -> Result<String> {
        Ok(merged(serde_json::from_str(&good)?, json!({"users": [{"name": "control-plane", "user": user}]}))
            .to_string())
    };
    let marker = crate::harness::scratch_dir("plugin")?.join("ran");
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]});
    for (kubeconfig, word) in [
        ("users: [hunter2".into(), "remote"),
        (with_user(json!({"exec": plugin}))?, "exec"),
        (
            with_user(json!({"auth-provider": {"name": "oidc", "config": {"id-token": "hunter2"}}}))?,
            "auth-provider",
        ),
        (with_user(json!({"tokenFile": marker}))?, "file"),
    ] {
        t.set_kubeconfig(&kubeconfig).await?;
        let message = t.wait_not_ready("InvalidKubeconfig").await?;
        mentions(message.to_lowercase(), &[word])?;
        assert!(!message.contains("hunter2"), "{message}");
        t.wait_condition("Stalled", json!({"status": "True"})).await?;

        t.set_kubeconfig(&good).await?;
        t.wait_ready().await?;
    }
    assert!(!marker.exists() && !operator.log().contains("hunter2"));

    t.connect_through(&t.control_plane.as_admin("rotated")?).await?;
    let rotated = t.control_plane.audit().await?.ever().by("rotated").of(WIDGET).verb("watch");
    eventually("the new credential watches", async || rotated.requests().await?.pop().context("not yet"))
        .await?;
    t.push(WIDGET, "a", size(1)).await?;
    operator.process.ensure_running()
}

#[tokio::test]
async fn an_exec_plugin_runs_only_when_the_operator_allows_it() -> Result<()> {
    let t = Scenario::new("kubeconfig-exec").await?;
    let account = t.control_plane.as_service_account(&t.name, "agent").await?;
    t.control_plane
        .grant(&account.user, "", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))
        .await?;
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": account.token()}});
    let plugin = json!({"apiVersion": version, "command": "echo", "args": [credential.to_string()]});
    let users = json!({"users": [{"name": "control-plane", "user": {"exec": plugin}}]});
    t.set_kubeconfig(&merged(serde_json::from_str(&account.kubeconfig())?, users).to_string()).await?;

    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let _operator = t.launch()?.args(&["--allow-kubeconfig-exec"]).start()?;
    t.push(WIDGET, "a", size(1)).await.map(drop)
}

#[tokio::test]
async fn a_policy_from_a_cluster_to_itself_is_stalled() -> Result<()> {
    let t = Scenario::new("same-cluster").await?;
    t.connect_through(t.home()).await?;
    let object = t.sides(WIDGET).1.create("a", size(1)).await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry()]})).await?;
    let _operator = t.launch()?.start()?;
    t.wait_condition("Stalled", json!({"status": "True", "reason": "SameCluster"})).await?;
    t.sides(WIDGET).1.assert_untouched(&object).await
}

#[tokio::test]
async fn a_cut_link_is_reported_and_heals() -> Result<()> {
    outage("link-cut", Link::Cut).await
}

#[tokio::test]
async fn a_silent_link_is_noticed_and_heals() -> Result<()> {
    outage("link-silent", Link::Silent).await
}

async fn outage(name: &str, fault: Link) -> Result<()> {
    let t = Scenario::new(name).await?;
    let relay = Relay::start(&t.control_plane.as_admin(&t.user)?).await?;
    t.connect_through(&relay.cluster).await?;
    let operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;

    relay.set(fault);
    cp.patch("a", size(2)).await?;
    mentions(t.wait_not_ready("ClusterUnreachable").await?, &["control plane"])?;
    t.wait_condition("Reconciling", json!({"status": "True"})).await?;
    assert_eq!((operator.get("/healthz").await?.0, operator.get("/readyz").await?.0), (200, 200));
    ws.assert("a", size(1)).await?;

    relay.set(Link::Open);
    ws.wait_for("a", size(2)).await?;
    t.wait_ready().await?;
    t.wait_condition("Reconciling", Value::Null).await.map(drop)
}

#[tokio::test]
async fn a_missing_permission_is_named_and_a_namespaced_role_supplies_it() -> Result<()> {
    let t = Scenario::new("permissions").await?;
    let reads = json!([
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get"]},
    ]);
    t.control_plane.grant(&t.user, "", reads).await?;
    let on_widgets = |verbs: &[&str]| {
        json!([
            {"apiGroups": ["test.example.com"], "resources": ["widgets", "widgets/status"], "verbs": verbs},
            {"apiGroups": ["test.example.com"], "resources": ["gadgets"], "verbs": ["*"]},
        ])
    };
    t.control_plane.grant(&t.user, &t.name, on_widgets(&["get", "watch"])).await?;
    t.connect_through(&t.control_plane.as_user(&t.user)?).await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry(), GADGET.entry()]})).await?;
    let _operator = t.launch()?.start()?;

    mentions(t.wait_not_ready("Forbidden").await?, &["list", "widgets", "control plane"])?;
    t.push(GADGET, "meanwhile", size(1)).await?;

    t.control_plane.grant(&t.user, &t.name, on_widgets(&["*"])).await?;
    t.wait_ready().await?;
    t.push(WIDGET, "a", size(1)).await.map(drop)
}

/// kcp once made its clusters without that namespace.
#[tokio::test]
async fn a_cluster_that_gains_a_kube_system_keeps_its_id() -> Result<()> {
    let t = Scenario::new("late-kube-system").await?;
    let not_found = r#"{"reason": "NotFound", "message": "not found", "details": {"name": "kube-system"}}"#;
    let gate = t.gate_remote().await?;
    let missing = gate.answer(Answer::Json(404, not_found), |call| call.path.ends_with("/kube-system"));
    let mut operator = t.sync(&[WIDGET]).await?;
    let copy = t.push(WIDGET, "db", size(1)).await?;
    let id = t.control_plane.objects(NAMESPACE, "").get("default").await?["metadata"]["uid"].take();

    operator.kill();
    drop(missing);
    let (cp, ws) = t.sides(WIDGET);
    cp.patch("db", size(2)).await?;
    operator.restart()?;
    ws.wait_for("db", merged(same_uid(&copy), size(2))).await?;
    t.wait_status(json!({"clusters": {"controlPlane": id}})).await.map(drop)
}
