//! Installs with real Helm and kustomize. There is no kubelet, so the test stands in for the pod: it runs the
//! binary as the pod's ServiceAccount, with the container's arguments.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::harness::kinds::{
    CLUSTER_ROLE, CRD, DEPLOYMENT, LEASE, NAMESPACE, POD, ROLE, ROLE_BINDING, WIDGET,
};
use crate::harness::marks::{size, state};
use crate::harness::{Cluster, Kind, Launch, Layout, Operator, Pair, Scenario, TEST_LABEL, Tool, eventually};

async fn run_as_pod(home: &Cluster, namespace: &str) -> Result<Operator> {
    let pod = home.objects(DEPLOYMENT, namespace).get("syncer").await?["spec"]["template"].take();
    // Pod Security judges pods, not Deployments.
    home.objects(NAMESPACE, "").label(namespace, "pod-security.kubernetes.io/enforce", "restricted").await?;
    home.objects(POD, namespace).create("restricted", json!({"spec": pod["spec"]})).await?;

    let container = &pod["spec"]["containers"][0];
    let args = container["args"].as_array().context("no arguments")?.iter().filter_map(Value::as_str);
    let (listen, args): (Vec<_>, Vec<_>) = args.partition(|arg| arg.starts_with("--listen"));
    assert_eq!(listen, [format!("--listen=0.0.0.0:{}", container["ports"][0]["containerPort"])]);
    assert_eq!(args[0], "run");
    let account = pod["spec"]["serviceAccountName"].as_str().context("no ServiceAccount")?;
    let launch = Launch::new(home.as_service_account(namespace, account).await?);
    let operator = launch.echo_log().args(&args[1..]).start()?;
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = container[probe]["httpGet"]["path"].as_str().context("no probe")?;
        eventually(&format!("{path} passes"), async || {
            let (code, body) = operator.get(path).await?;
            ensure!(code == 200, "{code} {body}");
            Ok(())
        })
        .await?;
    }
    Ok(operator)
}

/// Takes objects through their life in both directions, and leaves the pair `kept`.
async fn exercise(scenario: &Scenario, kinds: &[Value]) -> Result<()> {
    let namespaces = json!({"include": [format!("{}*", scenario.name)]});
    scenario.apply_policy(json!({"kinds": kinds, "namespaces": namespaces})).await?;
    scenario.wait_ready().await?;
    scenario.home().objects(LEASE, &scenario.operator_namespace).get("syncer").await?;

    let (control_plane, workspace) = scenario.sides(WIDGET);
    control_plane.create("kept", size(1)).await?;
    control_plane.create("deleted", json!({})).await?;
    workspace.wait_for("kept", json!({})).await?;
    control_plane.patch("kept", size(2)).await?;
    workspace.wait_for("kept", size(2)).await?;
    workspace.patch_status("kept", json!({"phase": "Running"})).await?;
    control_plane.wait_for("kept", json!({"status": {"phase": "Running"}})).await?;
    workspace.wait_for("deleted", json!({})).await?;
    control_plane.delete("deleted").await?;
    control_plane.wait_gone("deleted").await?;
    workspace.assert_absent("deleted").await?;

    let late = format!("{}-late", scenario.name);
    scenario.workspace.create_namespace(&late).await?;
    let (mirrors, sources) = scenario.sides_in(WIDGET, &late);
    sources.create("mirrored", json!({})).await?;
    mirrors.wait_for("mirrored", state("observed")).await?;
    sources.delete("mirrored").await?;
    mirrors.wait_for("mirrored", state("orphaned")).await?;
    scenario.policies().wait_event(&scenario.name, "Orphaned").await?;

    // The operator gets by without some rights, so only the audit log shows that none is missing.
    let account = format!("system:serviceaccount:{}:syncer", scenario.operator_namespace);
    let requests = scenario.home().audit().await?.ever().by(&account).requests().await?;
    let refused: Vec<_> = requests.iter().filter(|request| request.code == Some(403)).collect();
    assert!(!requests.is_empty() && refused.is_empty(), "{refused:?}");
    Ok(())
}

async fn assert_only_the_operator_is_gone(scenario: &Scenario) -> Result<()> {
    let home = scenario.home();
    home.objects(DEPLOYMENT, &scenario.operator_namespace).wait_gone("syncer").await?;
    let alive = json!({"metadata": {"deletionTimestamp": null}});
    home.objects(CRD, "").assert("syncpolicies.sync.entigo.com", alive.clone()).await?;
    home.objects(NAMESPACE, "").assert(&scenario.operator_namespace, alive.clone()).await?;
    scenario.policies().assert(&scenario.name, alive.clone()).await?;
    let (control_plane, workspace) = scenario.sides(WIDGET);
    control_plane.assert("kept", alive.clone()).await?;
    workspace.assert("kept", alive).await.map(drop)
}

async fn with_helm(pair: &Pair, home: &Cluster, layout: Layout) -> Result<()> {
    let name = format!("{layout:?}").to_lowercase();
    let namespace = format!("syncer-{name}");
    let install = async |values: Value| {
        let args =
            ["upgrade", "--install", "syncer", "config/chart", "-n", &namespace, "--create-namespace", "-f-"];
        home.run(Tool::Helm, &args, &values.to_string()).await?.success()
    };
    assert!(install(json!({"layout": name})).await?.contains("syncer join -f policy.yaml"));
    let published = match layout {
        Layout::Agent => Kind::namespaced("test.example.com/v1", "Cache", "caches"),
        Layout::Hub => Kind::namespaced("test.example.com/v1", "Queue", "queues"),
    };
    let kinds = json!([{"apiGroup": "test.example.com", "resources": ["widgets", published.plural]}]);
    // A hub is under the ownership rules, so its mirrors prove that the chart has exempted its ServiceAccount.
    install(json!({"layout": name, "rbac": {"kinds": kinds, "publishCRDs": true}})).await?;

    let scenario = Scenario::on(pair, &name, layout).await?;
    let mut operator = run_as_pod(home, &namespace).await?;
    pair.workspace.install_crds(&[published.crd()]).await?;
    exercise(&scenario, &[WIDGET.entry(), published.with(json!({"publishCRD": true}))]).await?;
    assert!(operator.terminate().await?.success());
    home.helm(&["uninstall", "syncer", "-n", &namespace]).await?;
    assert_only_the_operator_is_gone(&scenario).await?;

    // The next operator in this cluster has no rights to this policy's kinds.
    scenario.policies().patch(&name, json!({"metadata": {"finalizers": null}})).await?;
    scenario.policies().delete(&name).await.map(drop)
}

/// For a pair whose workspace has no protection policy.
async fn missing_protection_is_named(pair: &Pair) -> Result<()> {
    let t = Scenario::on(pair, "unprotected", Layout::Agent).await?;
    let spec = json!({"kinds": [WIDGET.with(json!({"protectCopies": true}))]});
    let _operator = t.run(spec.clone()).await?;
    let is_named = |text: &str| text.contains("lacks the protection policy");
    for is_missing in [true, false] {
        eventually("the status and the plan agree with the workspace", async || {
            let (ready, plan) = (t.wait_ready().await?, t.syncer_with("plan", &spec).await?.stderr);
            ensure!([is_named(&ready.to_string()), is_named(&plan)] == [is_missing; 2], "{ready} {plan}");
            Ok(())
        })
        .await?;
        t.workspace.kubectl(&["apply", "--server-side", "-k", "config/protect"]).await?;
    }
    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await
}

async fn with_kustomize(pair: &Pair) -> Result<()> {
    let home = &pair.workspace;
    home.kubectl(&["apply", "--server-side", "-k", "config/install"]).await?;
    let rules = json!([{
        "apiGroups": ["test.example.com"],
        "resources": ["widgets"],
        "verbs": ["get", "list", "watch", "create", "update", "patch", "delete"],
    }]);
    let labels = json!({"sync.entigo.com/aggregate-to-syncer": "true"});
    home.objects(CLUSTER_ROLE, "")
        .create("widgets", json!({"metadata": {"labels": labels}, "rules": rules}))
        .await?;
    home.objects(CLUSTER_ROLE, "").wait_for("syncer-aggregated", json!({"rules": rules})).await?;

    // A scenario's operator lives in `syncer-<name>`.
    let scenario = Scenario::on(pair, "system", Layout::Agent).await?;
    let mut operator = run_as_pod(home, "syncer-system").await?;
    exercise(&scenario, &[WIDGET.entry()]).await?;
    assert!(operator.terminate().await?.success());
    home.kubectl(&["delete", "-f", "config/install/operator.yaml"]).await?;
    assert_only_the_operator_is_gone(&scenario).await
}

#[tokio::test]
async fn each_way_to_install_syncs_and_uninstalls_without_deleting_anything_else() -> Result<()> {
    let pair = Pair::start().await?;
    with_helm(&pair, &pair.workspace, Layout::Agent).await.context("an agent, with Helm")?;
    with_helm(&pair, &pair.control_plane, Layout::Hub).await.context("a hub, with Helm")?;
    missing_protection_is_named(&pair).await?;
    with_kustomize(&pair).await.context("an agent, with kustomize")
}

#[tokio::test]
async fn roles_and_bindings_are_synced_only_with_escalate() -> Result<()> {
    let t = Scenario::new("chart-roles").await?;
    let (home, namespace) = (t.home(), t.operator_namespace.as_str());
    let grant = async |escalate: bool| {
        let resources = ["roles", "rolebindings"];
        let kind =
            json!({"apiGroup": "rbac.authorization.k8s.io", "resources": resources, "escalate": escalate});
        let values = json!({"rbac": {"kinds": [kind], "namespaces": [t.name]}}).to_string();
        let args =
            ["template", namespace, "config/chart", "-n", namespace, "-s", "templates/rbac.yaml", "-f-"];
        let rights = home.run(Tool::Helm, &args, &values).await?.success()?;
        home.run(Tool::Kubectl, &["apply", "-f-"], &rights).await?.success()
    };
    grant(false).await?;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let binding =
        json!({"roleRef": {"kind": "Role", "name": "a"}, "subjects": [{"kind": "User", "name": "reader"}]});
    t.sides(ROLE).0.create("a", rules.clone()).await?;
    t.sides(ROLE_BINDING).0.create("a", binding.clone()).await?;
    t.apply_policy(json!({"kinds": [ROLE.entry(), ROLE_BINDING.entry()]})).await?;
    let selector = format!("{TEST_LABEL}={}", t.name);
    let launch = Launch::new(home.as_service_account(namespace, namespace).await?).echo_log();
    let _operator = launch.args(&["--namespace", namespace, "--policy-selector", &selector]).start()?;
    t.sides(ROLE).0.wait_event("a", "Rejected").await?;

    grant(true).await?;
    t.sides(ROLE).1.wait_for("a", rules).await?;
    t.sides(ROLE_BINDING).1.wait_for("a", binding).await.map(drop)
}
