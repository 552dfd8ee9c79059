use std::collections::BTreeSet;

use super::{items, parsed};
use crate::harness::{Kind, Launch, prelude::*, run};

/// Takes an operator that holds only what `rbac` prints through an object's whole life.
async fn suffices(t: &Scenario, spec: Value, namespace: &str, mirrored: Kind) -> Result<()> {
    t.connect_through(&t.remote().as_user(&t.user)?).await?;
    for (cluster, side) in [(&t.control_plane, "control-plane"), (&t.workspace, "workspace")] {
        let rights =
            t.syncer_with(&format!("rbac --side {side} --user {}", t.user), &spec).await?.success()?;
        cluster.run(Tool::Kubectl, &["apply", "-f", "-"], &rights).await?.success()?;
    }
    let audits = t.audits().await?;
    t.apply_policy(spec).await?;
    let selector = format!("{TEST_LABEL}={}", t.name);
    let flags = ["--namespace", &t.operator_namespace, "--policy-selector", &selector, "--leader-elect"];
    let _operator = Launch::new(t.home().as_user(&t.user)?).args(&flags).echo_log().start()?;
    t.wait_ready().await?;

    let (cp, ws) = t.sides_in(WIDGET, namespace);
    cp.create("a", size(1)).await?;
    ws.wait_for("a", size(1)).await?;
    cp.patch("a", size(2)).await?;
    ws.wait_for("a", size(2)).await?;
    ws.patch_status("a", json!({"ready": true})).await?;
    cp.wait_for("a", json!({"status": {"ready": true}})).await?;
    cp.delete("a").await?;
    cp.wait_gone("a").await?;
    ws.assert_absent("a").await?;

    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}]});
    let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "b"}});
    for (kind, fields) in [(ROLE, rules), (ROLE_BINDING, binding)] {
        t.sides_in(kind, namespace).0.create("b", fields.clone()).await?;
        t.sides_in(kind, namespace).1.wait_for("b", fields).await?;
    }

    let (mirrors, sources) = t.sides_in(mirrored, namespace);
    sources.create(&t.name, size(1)).await?;
    mirrors.wait_for(&t.name, state("observed")).await?;
    sources.delete(&t.name).await?;
    mirrors.wait_event(&t.name, "Orphaned").await?;
    t.policies().wait_event(&t.name, "Orphaned").await?;

    t.policies().delete(&t.name).await?;
    t.policies().wait_gone(&t.name).await?;
    t.sides_in(ROLE, namespace).0.assert("b", released()).await?;
    let mut requests = [audits.0.requests().await?, audits.1.requests().await?].concat();
    requests.retain(|request| request.code == Some(403));
    ensure!(requests.is_empty(), "{requests:#?}");
    Ok(())
}

fn kinds(mirrored: Value) -> Value {
    json!([WIDGET.entry(), ROLE.entry(), ROLE_BINDING.entry(), mirrored])
}

#[tokio::test]
async fn an_agent_needs_only_roles_in_named_namespaces() -> Result<()> {
    let t = Scenario::new("rbac-agent").await?;
    let spec = json!({"kinds": kinds(GADGET.with(json!({"modes": ["observed"]})))});
    suffices(&t, spec, &t.name, GADGET).await?;

    let operator = t.workspace.as_user(&t.user)?;
    let refused = [
        operator.objects(GADGET, &t.name).create("x", size(1)).await.map(drop),
        operator.objects(WIDGET, "default").list().await.map(drop),
        operator.objects(SECRET, &t.operator_namespace).list().await.map(drop),
        operator.create_namespace("rbac-agent-x").await.map(drop),
    ];
    let mut answers = refused.iter().enumerate().map(|answer| format!("{answer:?}"));
    answers.try_for_each(|answer| mentions(answer, &["forbidden"]))
}

#[tokio::test]
async fn a_hub_can_create_namespaces_and_publish_a_crd() -> Result<()> {
    const KIND: Kind = Kind::cluster_scoped("rbac.example.com/v1", "Zone", "zones");
    let t = Scenario::on(&Pair::shared().await?, "rbac-hub", Layout::Hub).await?;
    t.workspace.install_crds(&[KIND.crd()]).await?;
    t.control_plane.create_namespace("rbac-hub-new").await?;
    let spec = json!({"kinds": kinds(KIND.with(json!({"publishCRD": true}))), "namespaces": {"include": ["rbac-hub-*"]}});
    suffices(&t, spec, "rbac-hub-new", KIND).await
}

#[tokio::test]
async fn tenants_credentials_replace_the_right_to_write() -> Result<()> {
    let t = Scenario::new("rbac-tenants").await?;
    let spec = json!({"kinds": [WIDGET.entry()], "credentials": {"namespaceSecret": "tenant"}});
    let rule = async |flags: &str, resource: &str| {
        let list = parsed(t.syncer_with(&format!("rbac -o json {flags}"), &spec).await?)?;
        let roles = items(&list["items"]).filter(|role| role["metadata"]["namespace"] == *t.name);
        let mut rules = roles.flat_map(|role| items(&role["rules"]));
        rules.find(|rule| rule["resources"][0] == resource).cloned().context("no such rule")
    };
    check(&rule("--side workspace", "widgets").await?, &json!({"verbs": ["get", "list", "watch"]}))?;
    check(
        &rule("--side control-plane", "secrets").await?,
        &json!({"verbs": ["get"], "resourceNames": ["tenant"]}),
    )?;
    check(&rule("--side control-plane --credential-from", "secrets").await?, &json!({"resourceNames": null}))
}

#[tokio::test]
async fn cluster_wide_rights_let_a_namespace_go_and_other_reach_is_announced() -> Result<()> {
    let t = Scenario::new("rbac-wide").await?;
    let spec = json!({"kinds": [WIDGET.entry()]});
    let glob = merged(spec.clone(), json!({"namespaces": {"include": ["rbac-wide-*"]}}));
    mentions(t.syncer_with("rbac --side workspace", &glob).await?.stderr, &["rights are cluster-wide"])?;
    mentions(t.syncer_with("rbac --side control-plane", &spec).await?.stderr, &["--cluster-wide"])?;

    let line = format!("rbac --side control-plane --cluster-wide --user {}", t.user);
    let rights = t.syncer_with(&line, &spec).await?.success()?;
    t.control_plane.run(Tool::Kubectl, &["apply", "-f", "-"], &rights).await?.success()?;
    t.connect_through(&t.control_plane.as_user(&t.user)?).await?;
    let _operator = t.run(spec).await?;
    t.push(WIDGET, "a", size(1)).await?;
    let namespaces = t.control_plane.objects(NAMESPACE, "");
    namespaces.delete(&t.name).await?;
    t.sides(WIDGET).1.wait_gone("a").await?;
    t.sides(WIDGET).0.wait_gone("a").await
}

#[tokio::test]
async fn token_renewal_is_granted_for_one_account_and_one_secret() -> Result<()> {
    let t = Scenario::new("rbac-renewal").await?;
    let spec = json!({"kinds": [WIDGET.entry()]});
    for (side, resource, name, verb) in [
        ("control-plane", "serviceaccounts/token", "agent", "create"),
        ("workspace", "secrets", "remote", "patch"),
    ] {
        let line = format!("rbac -o json --renew-token --service-account agents:agent --side {side}");
        let list = parsed(t.syncer_with(&line, &spec).await?)?;
        let mut rules = items(&list["items"]).flat_map(|role| items(&role["rules"]));
        let rule = rules.find(|rule| rule["resources"][0] == resource).context("no such rule")?;
        check(rule, &json!({"resourceNames": [name]}))?;
        mentions(&rule["verbs"], &[verb])?;
    }
    let refusal =
        t.syncer_with("rbac --renew-token --user a --side control-plane", &spec).await?.failure()?;
    mentions(refusal, &["--service-account"])
}

/// Each API group, resource and verb that the roles among `objects` allow, for any name or namespace.
fn allowed(objects: &[Value]) -> BTreeSet<String> {
    let mut allowed = BTreeSet::new();
    for rule in objects.iter().flat_map(|role| items(&role["rules"])) {
        for (resource, verb) in
            items(&rule["resources"]).flat_map(|r| items(&rule["verbs"]).map(move |v| (r, v)))
        {
            allowed.insert(format!("{verb} {resource} in {}", rule["apiGroups"][0]));
        }
    }
    allowed
}

#[tokio::test]
async fn the_chart_grants_what_rbac_prints() -> Result<()> {
    let t = Scenario::new("rbac-chart").await?;
    let spec = json!({
        "kinds": [WIDGET.with(json!({"publishCRD": true, "events": "all"}))],
        "namespaces": {"include": ["rbac-chart-*"], "syncLabels": ["level"], "controlPlanePrefix": "{workspace}-"},
        "report": {"namespace": "default", "name": "edge"},
    });
    let set = t.home().objects(SYNC_POLICY_SET, "").manifest(&t.name, json!({"spec": {"template": spec}}));
    let mut policy = t.policies().manifest(&t.name, t.policy(spec));
    policy["spec"]["namespaces"]["controlPlanePrefix"] = "prod-".into();
    for (layout, side, manifest) in [("agent", "workspace", policy), ("hub", "control-plane", set)] {
        let command = t.admin_command(&format!("rbac -f - --renew-token --side {side}"))?;
        let printed = run(command, &manifest.to_string()).await?.success()?;
        let values = json!({"layout": layout, "crd": {"install": false}, "rbac": {
            "kinds": [{"apiGroup": "test.example.com", "resources": ["widgets"]}],
            "labelNamespaces": true, "repeatEvents": true, "publishCRDs": true, "renewTokens": true,
        }});
        let args = ["template", "syncer", "config/chart", "-f-"];
        let chart = t.home().run(Tool::Helm, &args, &values.to_string()).await?.success()?;
        let [printed, chart] = [printed, chart].map(|yaml| serde_saphyr::from_multiple::<Value>(&yaml));
        let (printed, chart) = (allowed(&printed?), allowed(&chart?));
        assert_eq!(Vec::from_iter(printed.symmetric_difference(&chart)), [""; 0], "{layout}");
    }
    Ok(())
}

/// The gate stands in for kcp as far as discovery goes: it has kcp's group, no core kind, and no CRD for Widgets.
#[tokio::test]
async fn on_kcp_init_chooses_an_agent_and_rbac_grants_access() -> Result<()> {
    let t = Scenario::new("rbac-kcp").await?;
    let gate = Gate::start(&t.control_plane).await?;
    let groups = r#"{"groups": [{"name": "apis.kcp.io", "versions": []}]}"#;
    let no_crd =
        r#"{"reason": "NotFound", "message": "not found", "details": {"name": "widgets.test.example.com"}}"#;
    let _rules = [
        gate.answer(Answer::Json(200, groups), |call| call.path == "/apis"),
        gate.answer(Answer::Json(200, r#"{"groupVersion": "v1", "resources": []}"#), |call| {
            call.path == "/api/v1"
        }),
        gate.answer(Answer::Json(404, no_crd), |call| call.is_for(CRD)),
    ];
    t.sides(WIDGET).1.create("a", size(1)).await?;
    t.sides(CONFIG_MAP).1.create("a", json!({})).await?;

    let mut init = t.admin_command("init --workspace-context workspace -n rbac-kcp")?;
    init.env(
        "KUBECONFIG",
        std::env::join_paths([gate.cluster.kubeconfig_file()?, t.workspace.kubeconfig_file()?])?,
    );
    let printed = run(init, "").await?.success()?;
    mentions(&printed, &["# ConfigMap is left out: the control plane does not serve it"])?;
    let policy: Value = serde_saphyr::from_str(&printed)?;
    check(&policy["spec"], &json!({"controlPlane": {}, "workspace": null}))?;
    assert_eq!(policy["spec"]["kinds"], json!([WIDGET.with(json!({"modes": ["observed"]}))]));

    let rights = async || {
        t.syncer_with("rbac --side control-plane", &json!({"kinds": [WIDGET.entry()]})).await?.success()
    };
    ensure!(!rights().await?.contains("kcp:"), "an ordinary cluster has no such role");
    t.connect_through(&gate.cluster).await?;
    mentions(rights().await?, &["system:kcp:workspace:access"])
}
