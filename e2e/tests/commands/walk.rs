//! A newcomer's whole way with a real Helm release: in without a redeployment, and out without a trace.

use std::collections::BTreeMap;

use super::{items, kill_at, parsed, squeezed, text};
use crate::harness::{Kind, prelude::*, run, scratch_dir};

const AUTOSCALER: Kind =
    Kind::namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
const REVISION: Kind = Kind::namespaced("apps/v1", "ControllerRevision", "controllerrevisions");
const DATABASE: Kind = Kind::namespaced("walk.example.com/v1", "Database", "databases");
const ADOPTED: [Kind; 6] = [DEPLOYMENT, STATEFUL_SET, SERVICE, CONFIG_MAP, AUTOSCALER, DATABASE];

fn workload(name: &str) -> Value {
    let labels = json!({"app": name});
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": "shop:1"}]}});
    json!({"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}})
}

fn chart() -> Vec<Value> {
    let scaled = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let objects = [
        (DEPLOYMENT, "web", workload("web")),
        (STATEFUL_SET, "cache", merged(workload("cache"), json!({"spec": {"serviceName": "web"}}))),
        (SERVICE, "web", json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}})),
        (CONFIG_MAP, "settings", json!({"data": {"colour": "red"}})),
        (AUTOSCALER, "web", json!({"spec": {"scaleTargetRef": scaled, "maxReplicas": 3}})),
        (DATABASE, "orders", size(1)),
        (SECRET, "password", json!({"stringData": {"password": "hunter2"}})),
        (ROLE, "reader", json!({"rules": []})),
    ];
    objects.map(|(kind, name, fields)| kind.with(merged(fields, json!({"metadata": {"name": name}})))).into()
}

/// The workspace's objects of these kinds by `Kind/name`, without Helm's own record of the release.
async fn workspace_objects(t: &Scenario, kinds: &[Kind]) -> Result<BTreeMap<String, Value>> {
    let mut objects = BTreeMap::new();
    for kind in kinds {
        for object in t.sides(*kind).1.select("owner!=helm").await? {
            objects.insert(format!("{}/{}", kind.kind, text(&object["metadata"]["name"])), object);
        }
    }
    Ok(objects)
}

/// Writes the policy with `init`, and changes only what a test's operator needs.
async fn starter_policy(t: &Scenario) -> Result<Value> {
    let init = async |flags: &str| run(t.command_with_contexts(&format!("init {flags}"))?, "").await;
    mentions(init("-n walk").await?.failure()?, &["--workspace-context"])?;
    mentions(init("--workspace-context workspace -n wakl").await?.failure()?, &["did you mean walk?"])?;
    let printed = init("--workspace-context workspace -n walk --name walk").await?.success()?;
    mentions(&printed, &["# Secret is left out", "# Role.rbac.authorization.k8s.io is left out"])?;
    let mut policy: Value = serde_saphyr::from_str(&printed)?;
    let observed = |kind: Kind, more| kind.with(merged(json!({"modes": ["observed"]}), more));
    let expected = [
        observed(DEPLOYMENT, json!({})),
        observed(STATEFUL_SET, json!({})),
        observed(AUTOSCALER, json!({})),
        observed(CONFIG_MAP, json!({})),
        observed(SERVICE, json!({})),
        observed(DATABASE, json!({"publishCRD": true})),
    ];
    assert_eq!(policy["spec"]["kinds"], json!(expected));
    policy["metadata"]["labels"] = json!({TEST_LABEL: t.name});
    policy["spec"]["workspace"]["kubeconfigSecretRef"]["name"] = json!("remote");
    Ok(policy)
}

#[tokio::test]
async fn a_helm_release_is_observed_adopted_edited_and_left() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "walk", Layout::Hub).await?;
    t.workspace.install_crds(&[DATABASE.crd()]).await?;
    t.install_release("shop", &chart()).await?;
    let everything = [&ADOPTED[..], &[SECRET, ROLE, REPLICA_SET, REVISION]].concat();
    let before = eventually("the workloads have their children", async || {
        let objects = workspace_objects(&t, &everything).await?;
        mentions(format!("{:?}", objects.keys()), &["ReplicaSet/", "ControllerRevision/"])?;
        Ok(objects)
    })
    .await?;

    let mut policy = starter_policy(&t).await?;
    t.policies().apply(&t.name, policy.clone()).await?;
    let _operator = t.launch()?.start()?;
    t.wait_ready().await?;
    let inventory = async |flags: &str| parsed(t.syncer_here(&format!("get -o json {flags}")).await?);
    let listed = inventory("--manager helm --state observed").await?;
    assert_eq!(items(&listed).count(), ADOPTED.len(), "{listed}");
    let table = squeezed(&t.syncer_here("get deploy,svc").await?.success()?);
    mentions(table, &["Deployment walk/web walk observed Helm (Release walk/shop) <none>\n"])?;

    mentions(t.syncer_here("adopt --helm-release shpo").await?.failure()?, &["did you mean", "walk/shop"])?;
    mentions(t.syncer_here("adopt --helm-release shop").await?.failure()?, &["add full to its modes"])?;
    for kind in policy["spec"]["kinds"].as_array_mut().into_iter().flatten() {
        kind["modes"] = json!(["observed", "full"]);
    }
    t.policies().apply(&t.name, policy.clone()).await?;
    t.wait_ready().await?;
    let preview = t.syncer_here("adopt --helm-release shop --dry-run").await?;
    let warnings = ["Secret walk/password", "Role walk/reader", "still manages 6 objects"];
    mentions(&preview.stderr, &warnings)?;
    let summary = preview.success()?;
    ensure!(!summary.contains("+++") && summary.lines().count() < 20, "{summary}");

    // The commands reach the workspace through a gate, which stops each of them halfway.
    let gate = Gate::start(&t.workspace).await?;
    let through_gate = |line: &str| {
        let mut command = t.admin_command(&format!("{line} --yes --workspace-context workspace"))?;
        let files = [t.control_plane.kubeconfig_file()?, gate.cluster.kubeconfig_file()?];
        command.env("KUBECONFIG", std::env::join_paths(files)?).env("TMPDIR", scratch_dir("leave")?);
        anyhow::Ok(command)
    };
    let halfway = async |other_half: Value| {
        let held = gate.hold(|call| call.is_write() && call.is_for(SERVICE));
        held.caught().await?;
        t.sides(CONFIG_MAP).1.wait_for("settings", other_half).await?;
        anyhow::Ok(held)
    };
    let adopt = "adopt --helm-release shop -n walk --policy walk";
    kill_at(through_gate(adopt)?, halfway(labelled("full", json!({})))).await?;
    let adopted = run(through_gate(adopt)?, "").await?;
    ensure!(!adopted.stderr.contains("scales"), "{}", adopted.stderr);
    let adopted = adopted.success()?;
    assert_eq!(items(&inventory("--state full").await?).count(), ADOPTED.len());

    let (sources, copies) = t.sides(DEPLOYMENT);
    let image = json!({"spec": {"template": {"spec": {"containers": [{"name": "web", "image": "shop:2"}]}}}});
    sources.patch("web", image.clone()).await?;
    copies.wait_for("web", image).await?;

    let (_, steps) = adopted.split_once("is adopted:\n").context("no steps were printed")?;
    t.paste(steps).await?;
    assert_eq!(t.workspace.helm(&["list", "-n", "walk", "-q"]).await?.trim(), "");
    assert_eq!(items(&inventory("--manager none").await?).count(), ADOPTED.len());
    copies.wait_for("web", annotations(json!({"meta.helm.sh/release-name": null}))).await?;

    let file = scratch_dir("walk")?.join("policy.json");
    std::fs::write(&file, policy.to_string())?;
    kill_at(through_gate("leave walk")?, halfway(labels(json!({MANAGEMENT_POLICY: null})))).await?;
    t.policies().assert_absent(&t.name).await?;
    mentions(t.syncer("leave walk --yes").await?.failure()?, &["pass its file with -f"])?;
    let again = format!("leave -f {} --yes", file.display());
    t.syncer(&again).await?.success()?;
    mentions(t.syncer(&again).await?.success()?, &["nothing is left"])?;

    let mut after = workspace_objects(&t, &everything).await?;
    for (name, object) in &after {
        let metadata = object["metadata"].to_string();
        ensure!(!metadata.contains("entigo.com") && !metadata.contains("syncer"), "{name}: {metadata}");
    }
    for (name, object) in before {
        let now = after.remove(&name).with_context(|| format!("{name} is gone"))?;
        assert_eq!(now["metadata"]["uid"], object["metadata"]["uid"], "{name}");
    }
    let made: Vec<_> = after.keys().collect();
    ensure!(made.len() == 1 && made[0].starts_with("ReplicaSet/"), "{made:?}");
    sources.assert("web", released()).await.map(drop)
}
