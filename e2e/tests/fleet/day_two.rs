//! A hub as the chart installs it, with two workspaces that join once and are run from Git afterwards.

use crate::harness::{Cluster, Kind, Launch, Output, prelude::*};

const GROUP: &str = "daytwo.example.com";
const DATABASE: Kind = Kind::namespaced("daytwo.example.com/v1", "Database", "databases");
const DATABASE_V2: Kind = Kind::namespaced("daytwo.example.com/v2", "Database", "databases");
const CACHE: Kind = Kind::namespaced("daytwo.example.com/v1", "Cache", "caches");
const NAMES: [&str; 2] = ["east", "west"];

struct Hub {
    t: Scenario,
    workspaces: [Cluster; 2],
    /// The set, as Git has it.
    set: Value,
}

async fn kubectl_apply(cluster: &Cluster, manifests: &str) -> Result<()> {
    cluster.run(Tool::Kubectl, &["apply", "-f-"], manifests).await?.success().map(drop)
}

fn published(kind: Kind) -> Value {
    kind.with(json!({"publishCRD": true}))
}

impl Hub {
    async fn syncer(&self, line: &str) -> Result<Output> {
        super::syncer(&self.t, NAMES.into_iter().zip(&self.workspaces), line, &self.set).await
    }

    /// Edits the set, applies it, and waits until this many workspaces run it.
    async fn commit(&mut self, spec: Value, workspaces: usize) -> Result<()> {
        self.set = merged(self.set.take(), json!({"spec": spec}));
        kubectl_apply(self.t.home(), &self.set.to_string()).await?;
        let sets = self.t.home().objects(SYNC_POLICY_SET, "");
        let generation = sets.get("fleet").await?["metadata"]["generation"].take();
        let summary = json!({"workspaces": workspaces, "ready": workspaces, "problems": 0});
        sets.wait_for("fleet", json!({"status": {"observedGeneration": generation, "summary": summary}}))
            .await
            .map(drop)
    }

    /// Applies a source as a tenant's pipeline would, with its namespace.
    async fn apply_source(&self, kind: Kind, namespace: &str, name: &str, fields: Value) -> Result<()> {
        let control_plane = &self.t.control_plane;
        let source = merged(kind.with(json!({"metadata": {"name": name, "namespace": namespace}})), fields);
        let items = [NAMESPACE.with(json!({"metadata": {"name": namespace}})), source];
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        eventually("the kind is served", async || kubectl_apply(control_plane, &list).await).await
    }
}

#[tokio::test]
async fn after_one_join_kubectl_apply_is_enough() -> Result<()> {
    let pair = Pair::with_own_control_plane().await?;
    let t = Scenario::on(&pair, "day-two", Layout::Hub).await?;
    let namespace = t.operator_namespace.clone();
    t.home().install_all_crds().await?;
    t.home()
        .helm(&["install", "syncer", "config/chart", "-n", &namespace, "--set=layout=hub,crd.install=false"])
        .await?;
    let account = t.home().as_service_account(&namespace, "syncer").await?;
    let mut operator =
        Launch::new(account).args(&["--namespace", &namespace, "--leader-elect"]).echo_log().start()?;
    let workspaces = [pair.workspace.clone(), Pair::with_second_workspace().await?.workspace];
    for workspace in &workspaces {
        workspace.install_crds(&[DATABASE.crd()]).await?;
        workspace.create_namespace("day-two-a").await?;
        workspace.objects(DATABASE, "day-two-a").create("legacy", size(1)).await?;
    }
    let namespaces = json!({"include": ["day-two-a"], "controlPlanePrefix": "{workspace}-"});
    let template = json!({"kinds": [published(DATABASE)], "namespaces": namespaces});
    let set = SYNC_POLICY_SET.with(json!({"metadata": {"name": "fleet"}, "spec": {"template": template}}));
    let mut hub = Hub { t, workspaces, set };

    mentions(hub.syncer("join east -f - --api-group apps").await?.failure()?, &["Kubernetes' own groups"])?;
    let first = format!("join east -f - --workspace-context east --api-group {GROUP} --cluster-wide --yes");
    hub.syncer(&first).await?.success()?;
    hub.syncer("join west -f - --workspace-context west --yes").await?.success()?;
    committing_the_manifests_changes_nothing(&hub).await?;

    a_kind_and_a_namespace_are_added(&mut hub).await?;
    the_kind_moves_to_a_new_version(&mut hub).await?;
    a_workspace_is_renamed(&hub).await?;
    an_application_moves_to_another_workspace(&hub).await?;
    a_workspace_is_taken_out(&mut hub).await?;

    assert!(operator.terminate().await?.success());
    without_an_operator_status_says_so_and_release_frees_the_set(&hub).await
}

async fn committing_the_manifests_changes_nothing(hub: &Hub) -> Result<()> {
    let [east, west] = &hub.workspaces;
    for (name, side, cluster) in
        [("east", "workspace", east), ("west", "workspace", west), ("east", "control-plane", hub.t.home())]
    {
        let manifests =
            hub.syncer(&format!("join {name} -f - --dry-run -o yaml --side {side}")).await?.success()?;
        ensure!(!manifests.contains("kind: Secret"), "{manifests}");
        let read = async || {
            let printed =
                cluster.run(Tool::Kubectl, &["get", "-f-", "-ojson"], &manifests).await?.success()?;
            let mut objects = serde_json::from_str::<Value>(&printed)?["items"].take();
            for object in objects.as_array_mut().context("it is no list")? {
                object["metadata"] = json!([object["metadata"]["uid"], object["metadata"]["labels"]]);
                object["status"].take();
            }
            anyhow::Ok(objects)
        };
        let before = read().await?;
        kubectl_apply(cluster, &manifests).await?;
        assert_eq!(read().await?, before);
    }
    Ok(())
}

async fn a_kind_and_a_namespace_are_added(hub: &mut Hub) -> Result<()> {
    for workspace in &hub.workspaces {
        workspace.install_crds(&[CACHE.crd()]).await?;
    }
    let kinds = [published(DATABASE), published(CACHE)];
    hub.commit(
        json!({"template": {"kinds": kinds, "namespaces": {"include": ["day-two-a", "day-two-b"]}}}),
        2,
    )
    .await?;
    for (name, workspace) in NAMES.iter().zip(&hub.workspaces) {
        hub.apply_source(CACHE, &format!("{name}-day-two-b"), "sessions", size(1)).await?;
        workspace.objects(CACHE, "day-two-b").wait_for("sessions", size(1)).await?;
    }
    Ok(())
}

async fn the_kind_moves_to_a_new_version(hub: &mut Hub) -> Result<()> {
    hub.apply_source(DATABASE, "east-day-two-a", "orders", size(1)).await?;
    let copies = hub.workspaces[0].objects(DATABASE, "day-two-a");
    let copy = copies.wait_for("orders", size(1)).await?;
    let mut version = DATABASE_V2.crd()["spec"]["versions"][0].take();
    version["storage"] = false.into();
    for workspace in &hub.workspaces {
        let add = json!([{"op": "add", "path": "/spec/versions/-", "value": version}]);
        workspace.objects(CRD, "").patch(&DATABASE.crd_name(), add).await?;
    }
    let next = json!({"template": {"kinds": [published(DATABASE_V2), published(CACHE)]}});
    hub.set = merged(hub.set.take(), json!({"spec": next}));
    let plan = hub.syncer("plan -f -").await?.success()?;
    ensure!(!plan.contains("MissingIn") && !plan.contains("legacy"), "{plan}");
    hub.commit(json!({}), 2).await?;
    for (kind, number) in [(DATABASE, 2), (DATABASE_V2, 3)] {
        hub.apply_source(kind, "east-day-two-a", "orders", size(number)).await?;
        copies.wait_for("orders", merged(same_uid(&copy), size(number))).await?;
    }
    Ok(())
}

async fn a_workspace_is_renamed(hub: &Hub) -> Result<()> {
    let (home, east) = (hub.t.home(), &hub.workspaces[0]);
    let (databases, caches) = (east.objects(DATABASE_V2, "day-two-a"), east.objects(CACHE, "day-two-b"));
    let (orders, sessions) = (databases.get("orders").await?, caches.get("sessions").await?);
    let secrets = home.objects(SECRET, &hub.t.operator_namespace);
    secrets.label("workspace-east", "sync.entigo.com/workspace", "north").await?;
    hub.t.policies().wait_gone("fleet-east").await?;
    hub.t.policies().wait_for("fleet-north", json!({"status": {"summary": {"orphaned": 2}}})).await?;

    // One source moves in Git, and the other was never there.
    hub.apply_source(DATABASE_V2, "north-day-two-a", "orders", size(4)).await?;
    hub.syncer("adopt all -n north-day-two-b -l entigo.com/management-policy=full --yes").await?.success()?;
    databases.wait_for("orders", merged(same_uid(&orders), size(4))).await?;
    home.kubectl(&["delete", "namespace", "east-day-two-a", "east-day-two-b", "--timeout=60s"]).await?;

    home.objects(CACHE, "north-day-two-b").patch("sessions", size(2)).await?;
    caches.wait_for("sessions", merged(same_uid(&sessions), size(2))).await?;
    databases.assert("orders", same_uid(&orders)).await?;
    let summary = json!({"full": 2, "observed": 1, "orphaned": 0, "problems": 0});
    hub.t.policies().wait_for("fleet-north", json!({"status": {"summary": summary}})).await?;
    // The ownership rules refuse the preview's dry runs on a mirror, so it has to work out their results.
    hub.syncer("adopt database/legacy -n north-day-two-a --yes").await?.success()?;
    // Its credential and roles keep their names, so what Git has for the workspace stands.
    let manifests = hub.syncer("join north -f - --dry-run -o yaml --side workspace").await?.success()?;
    east.run(Tool::Kubectl, &["get", "-f-"], &manifests).await?.success().map(drop)
}

/// The source is an export, with all its marks.
async fn an_application_moves_to_another_workspace(hub: &Hub) -> Result<()> {
    let ([east, west], sources) = (&hub.workspaces, hub.t.home().objects(DATABASE_V2, "north-day-two-a"));
    let moved = merged(sources.get("orders").await?, json!({"metadata": {"namespace": "west-day-two-a"}}));
    kubectl_apply(hub.t.home(), &moved.to_string()).await?;
    let copy = west.objects(DATABASE_V2, "day-two-a").wait_for("orders", size(4)).await?;
    sources.delete("orders").await?;
    east.objects(DATABASE_V2, "day-two-a").wait_gone("orders").await?;
    west.objects(DATABASE_V2, "day-two-a").assert("orders", same_uid(&copy)).await.map(drop)
}

async fn a_workspace_is_taken_out(hub: &mut Hub) -> Result<()> {
    let others = json!({"key": "sync.entigo.com/workspace", "operator": "NotIn", "values": ["west"]});
    hub.commit(json!({"workspaces": {"selector": {"matchExpressions": [others]}}}), 1).await?;
    hub.t.policies().wait_gone("fleet-west").await?;
    hub.t.control_plane.objects(CACHE, "west-day-two-b").assert("sessions", released()).await?;
    let west = &hub.workspaces[1];
    west.objects(CACHE, "day-two-b")
        .assert("sessions", json!({"metadata": {"deletionTimestamp": null}}))
        .await?;

    // Its credential is found even after the Secret has gone.
    hub.t.home().objects(SECRET, &hub.t.operator_namespace).delete("workspace-west").await?;
    mentions(
        hub.syncer("leave fleet-west -f - --yes").await?.stderr,
        &["ServiceAccount", "--workspace-context"],
    )?;
    hub.syncer("leave fleet-west -f - --workspace-context west --yes").await?.success()?;
    let joined = format!("sync.entigo.com/joined={}", &hub.t.home().id().await?[..8]);
    let kinds = "serviceaccounts,roles,clusterroles,clusterrolebindings,validatingadmissionpolicies";
    assert_eq!(west.kubectl(&["get", kinds, "-A", "-oname", "-l", &joined]).await?, "");
    Ok(())
}

async fn without_an_operator_status_says_so_and_release_frees_the_set(hub: &Hub) -> Result<()> {
    mentions(hub.syncer("status fleet").await?.success()?, &["NoOperator"])?;
    let sets = hub.t.home().objects(SYNC_POLICY_SET, "");
    sets.delete("fleet").await?;
    // The mirror is under the ownership rules, which the chart has installed.
    hub.syncer("release fleet --yes").await?.success()?;
    sets.assert_absent("fleet").await?;
    assert_eq!(hub.t.policies().names().await?, [""; 0]);
    let held = hub.t.control_plane.objects(DATABASE_V2, "").select(STATE).await?;
    ensure!(held.is_empty(), "{held:?}");
    Ok(())
}
