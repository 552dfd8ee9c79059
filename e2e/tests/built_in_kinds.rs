//! Kubernetes' own kinds cross in both directions, without what each cluster allocates for itself.

use crate::harness::prelude::*;
use crate::workloads::{deployment, job};

fn claim() -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

fn samples(app: &str) -> Vec<(Kind, Value)> {
    let workload = deployment(&format!("{app}:1"));
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let binding =
        json!({"roleRef": {"kind": "Role", "name": app}, "subjects": [{"kind": "User", "name": "reader"}]});
    let volume = merged(claim(), json!({"metadata": {"name": "data"}}));
    vec![
        (CONFIG_MAP, json!({"data": {"key": "value"}, "binaryData": {"bytes": "AAE="}})),
        (SECRET, json!({"type": "example.com/key", "data": {"key": "dmFsdWU="}})),
        (SERVICE, json!({"spec": {"selector": {"app": app}, "ports": [{"port": 80}]}})),
        (SERVICE_ACCOUNT, json!({"imagePullSecrets": [{"name": "registry"}]})),
        (DEPLOYMENT, workload.clone()),
        (
            STATEFUL_SET,
            merged(workload.clone(), json!({"spec": {"serviceName": app, "volumeClaimTemplates": [volume]}})),
        ),
        (DAEMON_SET, workload),
        (JOB, job()),
        (CRON_JOB, json!({"spec": {"schedule": "0 0 29 2 *", "jobTemplate": job()}})),
        (INGRESS, json!({"spec": {"defaultBackend": {"service": {"name": app, "port": {"number": 80}}}}})),
        (CLAIM, claim()),
        (ROLE, rules.clone()),
        (ROLE_BINDING, binding),
        (CLUSTER_ROLE, rules),
    ]
}

#[tokio::test]
async fn each_kind_can_be_pushed_edited_and_deleted() -> Result<()> {
    let (t, mut operator) = sync_all("built-in-down").await?;
    for (kind, content) in samples(&t.name) {
        check(
            &t.push(kind, &t.name, merged(content.clone(), labels(json!({TEST_LABEL: t.name})))).await?,
            &content,
        )?;
    }
    t.wait_status(json!({"summary": {"full": samples(&t.name).len()}})).await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;
    edit_and_delete_all(&t).await
}

#[tokio::test]
async fn each_kind_can_be_mirrored_and_adopted() -> Result<()> {
    let (t, mut operator) = sync_all("built-in-up").await?;
    let name = &t.name;
    for (kind, content) in samples(name) {
        t.mirror(kind, name, merged(content.clone(), labels(json!({TEST_LABEL: name})))).await?;
        let (cp, ws) = t.sides(kind);
        ws.label(name, "edited", "below").await?;
        cp.wait_for(name, merged(content, labels(json!({"edited": "below"})))).await?;
    }
    t.wait_status(json!({"summary": {"observed": samples(name).len(), "problems": 0}})).await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;
    t.workspace.audit().await?.ever().by(&t.user).in_namespace(name).assert_no_writes().await?;

    let mut adopted = Vec::new();
    for (kind, _) in samples(name) {
        adopted.push((kind, t.sides(kind).1.label(name, MANAGEMENT_POLICY, "full").await?));
    }
    t.wait_status(json!({"summary": {"full": adopted.len(), "problems": 0}})).await?;
    t.settle().await?;
    for (kind, before) in adopted {
        let after = t.sides(kind).1.get(name).await?;
        assert_eq!(
            (&after["metadata"]["uid"], &after["spec"]),
            (&before["metadata"]["uid"], &before["spec"])
        );
    }
    edit_and_delete_all(&t).await
}

async fn sync_all(name: &str) -> Result<(Scenario, crate::harness::Operator)> {
    let t = Scenario::new(name).await?;
    let settings = json!({"modes": ["full", "observed"], "selector": {"matchLabels": {TEST_LABEL: name}}});
    let kinds: Vec<_> = samples(name).into_iter().map(|(kind, _)| kind.with(settings.clone())).collect();
    let operator = t.run(json!({"kinds": kinds})).await?;
    Ok((t, operator))
}

async fn edit_and_delete_all(t: &Scenario) -> Result<()> {
    let sides: Vec<_> = samples(&t.name).into_iter().map(|(kind, _)| t.sides(kind)).collect();
    for (cp, ws) in &sides {
        cp.label(&t.name, "edited", "above").await?;
        ws.wait_for(&t.name, labels(json!({"edited": "above"}))).await?;
    }
    t.settle().await?;
    t.wait_status(json!({"summary": {"full": sides.len(), "problems": 0}})).await?;
    for (cp, ws) in &sides {
        cp.delete(&t.name).await?;
        cp.wait_gone(&t.name).await?;
        ws.assert_absent(&t.name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_cluster_allocates_a_services_addresses_and_unchosen_ports() -> Result<()> {
    let t = Scenario::new("services").await?;
    let _operator = t.sync(&[SERVICE]).await?;
    let (cp, ws) = t.sides(SERVICE);
    // The low end of the range is never handed out while the rest has room.
    let node_ports = |chosen: u16| {
        let ports = json!([{"name": "chosen", "port": 80, "nodePort": chosen}, {"name": "any", "port": 81}]);
        json!({"spec": {"type": "NodePort", "ports": ports}})
    };
    let headless = json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}});
    check(&t.push(SERVICE, "headless", headless.clone()).await?, &headless)?;

    // The port that the control plane allocates is taken in the workspace, so copying it would fail.
    let source = cp.create("web", merged(node_ports(30011), labels(json!({IGNORE: "true"})))).await?;
    let taken = json!([{"port": 80, "nodePort": source["spec"]["ports"][1]["nodePort"]}]);
    let squatter =
        merged(labels(json!({IGNORE: "true"})), json!({"spec": {"type": "NodePort", "ports": taken}}));
    ws.create("squatter", squatter).await?;
    cp.label("web", IGNORE, ()).await?;
    let copy = ws.wait_for("web", node_ports(30011)).await?;
    mentions(&copy["spec"]["clusterIP"], &["10.112."])?;
    cp.label("web", "edited", "yes").await?;
    check(&ws.wait_for("web", labels(json!({"edited": "yes"}))).await?, &json!({"spec": copy["spec"]}))?;

    // Two workspaces may choose one port, so a mirror carries none; adoption must not lose it.
    let original = t.mirror(SERVICE, "local", node_ports(30012)).await?;
    let mirror = cp.get("local").await?;
    mentions(&mirror["spec"]["clusterIP"], &["10.96."])?;
    assert_ne!(mirror["spec"]["ports"][0]["nodePort"], 30012);
    ws.label("local", MANAGEMENT_POLICY, "full").await?;
    cp.wait_for("local", state("full")).await?;
    cp.label("local", "edited", "yes").await?;
    check(
        &ws.wait_for("local", labels(json!({"edited": "yes"}))).await?,
        &json!({"spec": original["spec"]}),
    )?;
    t.settle().await
}

#[tokio::test]
async fn an_edit_that_must_drop_defaulted_or_allocated_fields_crosses() -> Result<()> {
    let t = Scenario::new("changing-type").await?;
    let _operator = t.sync(&[SERVICE, DEPLOYMENT]).await?;
    let ports = json!([{"name": "tcp", "port": 53}, {"name": "udp", "port": 53, "protocol": "UDP"}]);
    let balanced =
        json!({"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": ports}});
    let cases = [
        (SERVICE, balanced, json!({"spec": {"type": "ClusterIP"}})),
        (
            DEPLOYMENT,
            deployment("web:1"),
            json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}),
        ),
    ];
    for (kind, content, edit) in cases {
        let (cp, ws) = t.sides(kind);
        t.push(kind, "pushed", content.clone()).await?;
        t.mirror(kind, "mirrored", content.clone()).await?;
        t.mirror(kind, "adopted", content).await?;
        ws.label("adopted", MANAGEMENT_POLICY, "full").await?;
        cp.wait_for("adopted", state("full")).await?;
        for (name, source, copy) in [("pushed", &cp, &ws), ("mirrored", &ws, &cp), ("adopted", &cp, &ws)] {
            source.patch(name, edit.clone()).await?;
            copy.wait_for(name, edit.clone()).await?;
        }
    }
    t.settle().await?;
    t.wait_status(json!({"summary": {"full": 4, "observed": 2, "problems": 0}})).await.map(drop)
}

#[tokio::test]
async fn a_load_balancers_address_comes_up() -> Result<()> {
    let t = Scenario::new("load-balancer").await?;
    let _operator = t.sync(&[SERVICE]).await?;
    let (cp, ws) = t.sides(SERVICE);
    let service = json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 443}]}});
    t.push(SERVICE, "pushed", service.clone()).await?;
    t.mirror(SERVICE, "mirrored", service).await?;
    let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}});
    for name in ["pushed", "mirrored"] {
        ws.patch_status(name, status.clone()).await?;
        cp.wait_for(name, json!({"status": status})).await?;
    }
    t.settle().await
}

#[tokio::test]
async fn a_claims_binding_stands() -> Result<()> {
    let t = Scenario::new("bound-claim").await?;
    let _operator = t.sync(&[CLAIM]).await?;
    let (cp, ws) = t.sides(CLAIM);
    let volume = json!({"storageClassName": t.name, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}});
    t.workspace.objects(VOLUME, "").create(&t.name, json!({"spec": volume})).await?;
    t.push(CLAIM, "data", merged(claim(), json!({"spec": {"storageClassName": t.name}}))).await?;
    cp.wait_for("data", json!({"status": {"phase": "Bound"}})).await?;

    cp.label("data", "edited", "yes").await?;
    let bound = json!({"spec": {"volumeName": t.name}, "status": {"phase": "Bound"}});
    check(&ws.wait_for("data", labels(json!({"edited": "yes"}))).await?, &bound)?;
    t.settle().await?;
    cp.assert("data", annotations(json!({PROBLEM: null}))).await.map(drop)
}

#[tokio::test]
async fn a_deleted_mirror_of_a_claim_does_not_hang_on_its_protection() -> Result<()> {
    let t = Scenario::new("claim-mirror").await?;
    let _operator = t.sync(&[CLAIM]).await?;
    let (cp, ws) = t.sides(CLAIM);
    t.mirror(CLAIM, "data", claim()).await?;
    cp.delete("data").await?;
    cp.wait_for("data", json!({"metadata": {"deletionTimestamp": null}})).await?;

    ws.delete("data").await?;
    cp.wait_for("data", state("orphaned")).await?;
    cp.delete("data").await?;
    cp.wait_gone("data").await
}

#[tokio::test]
async fn aggregated_rules_and_an_accounts_secrets_stay_in_their_cluster() -> Result<()> {
    let t = Scenario::new("aggregated").await?;
    let own = labels(json!({TEST_LABEL: t.name}));
    let roles = CLUSTER_ROLE.with(json!({"selector": {"matchLabels": {TEST_LABEL: t.name}}}));
    let _operator = t.run(json!({"kinds": [roles, SERVICE_ACCOUNT.entry()]})).await?;
    let (cp, ws) = t.sides(CLUSTER_ROLE);
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    ws.create("aggregated-part", merged(rules.clone(), labels(json!({"part-of": t.name})))).await?;
    let whole = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"part-of": t.name}}]}});
    t.push(CLUSTER_ROLE, &t.name, merged(whole, own)).await?;
    ws.wait_for(&t.name, rules.clone()).await?;
    cp.label(&t.name, "edited", "yes").await?;
    check(&ws.wait_for(&t.name, labels(json!({"edited": "yes"}))).await?, &rules)?;

    let account = t.push(SERVICE_ACCOUNT, "app", json!({"secrets": [{"name": "app-token-x7k2p"}]})).await?;
    check(&account, &json!({"secrets": null}))?;
    t.settle().await
}
