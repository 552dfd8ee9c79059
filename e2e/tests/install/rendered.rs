//! What the chart renders, without a cluster.

use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::harness::{Output, Tool, check, run, scratch_dir};

async fn template(values: Value) -> Result<Output> {
    let mut helm = Command::new(Tool::Helm.path()?);
    helm.args(["template", "syncer", "config/chart", "--namespace=syncer-system", "--values=-"]);
    run(helm, &values.to_string()).await
}

async fn rendered(values: Value) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&template(values).await?.success()?)?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[tokio::test]
async fn the_generated_files_are_current() -> Result<()> {
    let copy = scratch_dir("render")?;
    let mut cp = Command::new("cp");
    cp.args(["-R", "config", "crds"]).arg(&copy);
    run(cp, "").await?.success()?;

    let helm_folder = Tool::Helm.path()?.parent().unwrap().to_owned();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut render = Command::new(copy.join("config/render.sh"));
    render.env("PATH", env::join_paths([helm_folder].into_iter().chain(env::split_paths(&path)))?);
    run(render, "").await?.success()?;

    let mut diff = Command::new("diff");
    diff.args(["-ru", "config"]).arg(copy.join("config"));
    let diff = run(diff, "").await?;
    assert!(diff.status.success(), "run config/render.sh and commit the result:\n{}", diff.stdout);

    let chart = serde_saphyr::from_str(&fs::read_to_string("config/chart/Chart.yaml")?)?;
    check(&chart, &json!({"appVersion": env!("CARGO_PKG_VERSION")}))
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name() -> Result<()> {
    let shard = json!({"name": "eu", "policySelector": "region=eu"});
    for (values, cause) in [
        (json!({"layout": "spoke"}), "/layout"),
        (json!({"operator": {"replicaCount": 1}}), "replicaCount"),
        (json!({"rbac": {"kinds": [{"apiGroup": "*", "resources": ["widgets"]}]}}), "/rbac/kinds/0/apiGroup"),
        (json!({"rbac": {"kinds": [{"apiGroup": "", "resources": ["*"]}]}}), "/rbac/kinds/0/resources/0"),
        (
            json!({"rbac": {"kinds": [{"apiGroup": "apps", "resources": ["deployments"], "escalate": true}]}}),
            "/rbac/kinds/0/apiGroup",
        ),
        (json!({"ownership": {"kubectlAction": "Block"}}), "/ownership/kubectlAction"),
        (json!({"operator": {"shards": [{"name": "eu"}]}}), "policySelector"),
        (json!({"operator": {"shards": [shard, shard]}}), "\"eu\" is taken"),
        (json!({"webhook": {"enabled": true, "tlsSecretName": "tls"}}), "needs webhook.caBundle"),
    ] {
        let message = template(values).await?.failure()?;
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn no_right_is_a_wildcard_and_an_agent_cannot_write_what_it_only_observes() -> Result<()> {
    let kinds = json!([{"apiGroup": "apps", "resources": ["deployments"], "observeOnly": true}]);
    let rbac =
        json!({"kinds": kinds, "namespaces": ["team-a"], "publishCRDs": true, "readCredentials": true});
    for (layout, may_write) in [("agent", false), ("hub", true)] {
        let objects = rendered(json!({"layout": layout, "rbac": rbac})).await?;
        let (roles, cluster_roles) = (of_kind(&objects, "Role"), of_kind(&objects, "ClusterRole"));
        assert!(!json!([roles, cluster_roles]).to_string().contains('*'));
        assert!(!json!(cluster_roles).to_string().contains("deployments"));
        let granted = roles.iter().find(|role| role["metadata"]["namespace"] == "team-a").unwrap();
        assert_eq!(granted["rules"].to_string().contains("delete"), may_write, "{granted}");
    }
    Ok(())
}

#[tokio::test]
async fn escalate_adds_only_the_verb_that_writing_the_kind_needs() -> Result<()> {
    for (resource, observe_only, expected) in [
        ("roles", false, json!({"resources": ["roles"], "verbs": ["escalate"]})),
        ("clusterroles", false, json!({"resources": ["clusterroles"], "verbs": ["escalate"]})),
        ("rolebindings", false, json!({"resources": ["roles", "clusterroles"], "verbs": ["bind"]})),
        ("clusterrolebindings", false, json!({"resources": ["clusterroles"], "verbs": ["bind"]})),
        ("roles", true, Value::Null),
    ] {
        let kind = json!({
            "apiGroup": "rbac.authorization.k8s.io", "resources": [resource], "escalate": true, "observeOnly": observe_only,
        });
        let objects = rendered(json!({"rbac": {"kinds": [kind]}})).await?;
        let roles = of_kind(&objects, "ClusterRole");
        let role = roles.iter().find(|role| role["metadata"]["name"] == "syncer-kinds").unwrap();
        check(&role["rules"][1], &expected)?;
    }
    Ok(())
}

#[tokio::test]
async fn each_shard_has_its_own_pods_and_the_service_monitor_finds_them_all() -> Result<()> {
    let shards = json!([{"name": "eu", "policySelector": "region in (eu,uk)"}, {"name": "us", "policySelector": "region=us"}]);
    let monitoring = json!({"serviceMonitor": true, "prometheusRule": true});
    let values =
        json!({"operator": {"shards": shards}, "webhook": {"enabled": true}, "monitoring": monitoring});
    let objects = rendered(values).await?;
    let selected = |kind, labels: &str, selector: &Value| -> Vec<&Value> {
        let matches = |object: &&Value| check(object.pointer(labels).unwrap(), selector).is_ok();
        of_kind(&objects, kind).into_iter().filter(matches).collect()
    };

    let monitor = &of_kind(&objects, "ServiceMonitor")[0]["spec"];
    let services = selected("Service", "/metadata/labels", &monitor["selector"]["matchLabels"]);
    assert_eq!(services.len(), 2);
    for (service, shard) in services.into_iter().zip(shards.as_array().unwrap()) {
        assert_eq!(service["spec"]["ports"][0]["name"], monitor["endpoints"][0]["port"]);
        let behind = selected("Deployment", "/spec/template/metadata/labels", &service["spec"]["selector"]);
        assert_eq!(behind.len(), 1);
        let args = behind[0]["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        assert!(
            args.contains(&format!("--policy-selector={}", shard["policySelector"].as_str().unwrap()).into())
        );
    }

    let alerts: Value = serde_saphyr::from_str(&fs::read_to_string("config/monitoring/alerts.yaml")?)?;
    assert_eq!(of_kind(&objects, "PrometheusRule")[0]["spec"], alerts);
    Ok(())
}

#[tokio::test]
async fn a_hub_may_update_the_crds_it_publishes_and_its_roles_are_never_synced() -> Result<()> {
    let objects = rendered(json!({"layout": "hub", "rbac": {"publishCRDs": true}})).await?;
    let rbac =
        ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"].map(|kind| of_kind(&objects, kind));
    for kind in &rbac {
        ensure!(!kind.is_empty(), "a kind of RBAC object is missing");
        kind.iter().try_for_each(|object| {
            check(object, &json!({"metadata": {"labels": {"sync.entigo.com/ignore": "true"}}}))
        })?;
    }
    let publish = json!({"resources": ["customresourcedefinitions"], "verbs": ["create", "update"]});
    let mut rules = rbac.iter().flatten().filter_map(|role| role["rules"].as_array()).flatten();
    ensure!(rules.any(|rule| check(rule, &publish).is_ok()), "no rule is like {publish}");
    Ok(())
}

#[tokio::test]
async fn a_hub_enforces_ownership_and_an_agent_protects_copies_unless_told_otherwise() -> Result<()> {
    let ownership = ["syncer-ownership", "syncer-ownership-warning"];
    let cases: [(Value, &[&str]); 8] = [
        (json!({}), &["syncer-protection"]),
        (json!({"protection": {"enabled": false}}), &[]),
        (json!({"layout": "hub"}), &ownership),
        (json!({"layout": "hub", "admission": {"enabled": false}}), &[]),
        (json!({"layout": "hub", "webhook": {"enabled": true}}), &[]),
        (json!({"layout": "hub", "webhook": {"enabled": true, "register": false}}), &ownership),
        (json!({"layout": "hub", "kyverno": {"admission": true}}), &[]),
        (json!({"operator": {"enabled": false}}), &[]),
    ];
    for (values, expected) in cases {
        let objects = rendered(values.clone()).await?;
        let policies = of_kind(&objects, "ValidatingAdmissionPolicy");
        let names: Vec<_> = policies.iter().map(|policy| &policy["metadata"]["name"]).collect();
        assert_eq!(json!(names), json!(expected), "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn kyvernos_admission_form_has_the_rules_and_actions_of_the_admission_policies() -> Result<()> {
    let objects =
        rendered(json!({"layout": "hub", "admission": {"enabled": true}, "kyverno": {"admission": true}}))
            .await?;
    let [policies, bindings, kyverno] =
        ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingPolicy"]
            .map(|kind| of_kind(&objects, kind));
    assert_eq!(kyverno.len(), 2);
    for ((policy, binding), kyverno) in policies.iter().zip(bindings).zip(kyverno) {
        let mut expected = policy["spec"].clone();
        expected["validationActions"] = binding["spec"]["validationActions"].clone();
        expected["evaluation"] = json!({"background": {"enabled": false}});
        assert_eq!(kyverno["spec"], expected);
    }
    Ok(())
}
