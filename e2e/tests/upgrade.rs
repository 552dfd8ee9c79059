//! What earlier releases stored opens unchanged, but for new marks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::prelude::*;
use crate::harness::{Cluster, Operator, operator_binary};
use crate::workloads::{deployment, job};

/// A recording. Its scenario and its kind are its own, because the workspace is shared.
struct Release {
    commit: &'static str,
    scenario: &'static str,
    database: Kind,
    has_set: bool,
}

/// The oldest comes first.
const RELEASES: [Release; 2] = [
    Release {
        commit: "aef11ac",
        scenario: "upgrade",
        database: Kind::namespaced("upgrade.example.com/v1", "Database", "databases"),
        has_set: false,
    },
    Release {
        commit: "a244403",
        scenario: "upgrade-2",
        database: Kind::namespaced("upgrade-2.example.com/v1", "Database", "databases"),
        has_set: true,
    },
];
/// The name of the set, of its workspace, and of that workspace's kubeconfig Secret.
const FLEET: &str = "fleet";
const SETS_POLICY: &str = "fleet-fleet";

/// The objects that one cluster had.
type Recorded = Vec<(Kind, Value)>;

impl Release {
    fn fixture(&self, cluster: &Cluster) -> PathBuf {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/fixtures/released").join(self.commit);
        folder.join(format!("{}.json", cluster.name()))
    }

    fn synced_kinds(&self) -> [Kind; 4] {
        [self.database, CONFIG_MAP, DEPLOYMENT, JOB]
    }

    fn recorded_kinds(&self) -> impl Iterator<Item = Kind> {
        self.synced_kinds().into_iter().chain([SECRET, SYNC_REPORT, SYNC_POLICY_SET, SYNC_POLICY, CRD])
    }

    /// The set's namespace in the control plane, and in the workspace.
    fn sets_namespaces(&self) -> [String; 2] {
        [format!("{FLEET}-{}-set", self.scenario), format!("{}-set", self.scenario)]
    }

    fn sets_sides(&self, t: &Scenario, kind: Kind) -> (Objects, Objects) {
        let [above, below] = self.sets_namespaces();
        (t.control_plane.objects(kind, &above), t.workspace.objects(kind, &below))
    }

    async fn hub(&self, pair: &Pair) -> Result<Scenario> {
        let t = Scenario::on(pair, self.scenario, Layout::Hub).await?.with_safe_defaults();
        for (cluster, of_set) in [&t.control_plane, &t.workspace].into_iter().zip(self.sets_namespaces()) {
            for name in [&t.name, &of_set] {
                // A deletion that is older than its namespace would be held for that reason.
                let old = json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}});
                cluster.store(NAMESPACE, &merged(cluster.create_namespace(name).await?, old)).await?;
            }
        }
        Ok(t)
    }

    /// Puts the recorded objects into both clusters, with these clusters' ids, and returns each cluster's.
    async fn restore(&self, t: &Scenario) -> Result<[Recorded; 2]> {
        let ids = [t.control_plane.id().await?, t.workspace.id().await?];
        let restore = async |cluster: &Cluster| {
            let text = fs::read_to_string(self.fixture(cluster))?;
            let text = text.replace("CONTROL-PLANE-ID", &ids[0]).replace("WORKSPACE-ID", &ids[1]);
            let mut objects = Vec::new();
            for object in serde_json::from_str::<Vec<Value>>(&text)? {
                let kind = self.recorded_kinds().find(|kind| object["kind"] == kind.kind);
                let kind = kind.context("an unexpected kind")?;
                cluster.store(kind, &object).await?;
                objects.push((kind, object));
            }
            cluster.objects(self.database, &t.name).wait_for("full", json!({})).await?;
            anyhow::Ok(objects)
        };
        let recorded = tokio::try_join!(restore(&t.control_plane), restore(&t.workspace))?;
        if self.has_set {
            give_set_its_workspace(t).await?;
        }
        Ok(recorded.into())
    }
}

/// The fixtures were recorded on the default version, and an older one serves a Pod template with other fields.
async fn clusters() -> Result<Pair> {
    Pair::with_own_default_control_plane().await
}

/// A recording has this Secret without its kubeconfig.
async fn give_set_its_workspace(t: &Scenario) -> Result<()> {
    let kubeconfig = json!({"stringData": {"kubeconfig": t.workspace.as_admin(&t.user)?.kubeconfig()}});
    let secret = merged(kubeconfig, labels(json!({WORKSPACE: FLEET})));
    t.home().objects(SECRET, &t.operator_namespace).apply(FLEET, secret).await.map(drop)
}

#[tokio::test]
async fn released_objects_open_and_gain_nothing_but_marks() -> Result<()> {
    let pair = clusters().await?;
    pair.control_plane.install_all_crds().await?;
    for release in &RELEASES {
        open(release, &release.hub(&pair).await?).await.context(release.commit)?;
    }
    Ok(())
}

async fn open(release: &Release, t: &Scenario) -> Result<()> {
    let recorded = release.restore(t).await?;
    let (_, audit) = t.audits().await?;
    let mut operator = t.launch()?.start()?;
    let policies = || recorded[0].iter().filter(|(kind, _)| kind.kind == SYNC_POLICY.kind);
    for (_, policy) in policies() {
        operator.wait_metric("syncer_policy_ready", &[("policy", name(policy))], 1.0).await?;
    }
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;

    for (cluster, objects) in [&t.control_plane, &t.workspace].into_iter().zip(&recorded) {
        for (kind, object) in objects {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
            let live = cluster.objects(*kind, namespace).get(name(object)).await?;
            check_only_marks_are_new(object, &live)
                .with_context(|| format!("{} {} in the {}", kind.kind, name(object), cluster.name()))?;
        }
    }
    for write in audit.writes().await? {
        let is_to_copy = |(kind, object): &(Kind, Value)| {
            let copy = json!({"namespace": write.namespace, "name": write.name, "labels": {MANAGEMENT_POLICY: "full"}});
            kind.plural == write.resource && check(&object["metadata"], &copy).is_ok()
        };
        ensure!(write.verb == "patch" && recorded[1].iter().any(is_to_copy), "the upgrade wrote {write:?}");
    }
    for (_, policy) in policies() {
        let (status, token) = (&policy["status"], &policy["status"]["heldDeletions"]["token"]);
        let live = t.policies().get(name(policy)).await?;
        for field in ["summary", "orphans", "problems", "heldDeletions"] {
            check(&live["status"][field], &status[field]).context(field)?;
        }
        t.policies().annotate(name(policy), APPROVE_DELETIONS, token.clone()).await?;
        t.policies().wait_for(name(policy), json!({"status": {"heldDeletions": null}})).await?;
    }
    if release.has_set {
        tokio::try_join!(use_policy(release, t), use_set(release, t))?;
    } else {
        use_policy(release, t).await?;
    }
    t.settle().await
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn check_only_marks_are_new(recorded: &Value, live: &Value) -> Result<()> {
    let mut live = live.clone();
    for section in ["labels", "annotations"] {
        let is_mark = |key: &str| key.starts_with("sync.entigo.com/") || key == "helm.sh/resource-policy";
        let had = &recorded["metadata"][section];
        if let Some(keys) = live["metadata"][section].as_object_mut() {
            keys.retain(|key, _| !is_mark(key) || !had[key].is_null());
            if keys.is_empty() {
                live["metadata"][section].take();
            }
        }
    }
    let lasting = |object: &Value| {
        // A Deployment's generation also counts its annotations.
        let mut unstable =
            json!({"metadata": {"resourceVersion": null, "managedFields": null, "generation": null}});
        if object["kind"] != "Database" {
            unstable["status"] = Value::Null;
        }
        if object["metadata"]["name"] == FLEET && object["kind"] == SECRET.kind {
            unstable["data"] = Value::Null;
        }
        merged(object.clone(), unstable)
    };
    let (recorded, live) = (lasting(recorded), lasting(&live));
    check(&live, &recorded)?;
    check(&recorded, &live).context("it has gained a field")
}

/// The held deletions have been approved. Pairs can still be deleted, edited and adopted.
async fn use_policy(release: &Release, t: &Scenario) -> Result<()> {
    let (cp, ws) = t.sides(release.database);
    for name in ["held-a", "held-b"] {
        cp.wait_gone(name).await?;
        ws.assert_absent(name).await?;
    }
    cp.delete("full").await?;
    cp.patch("adopted", json!({"spec": {"size": 2, "zone": null}})).await?;
    ws.wait_for("adopted", json!({"spec": {"size": 2, "zone": null}})).await?;
    ws.label("displaced", MANAGEMENT_POLICY, "full").await?;
    ws.wait_for("displaced", size(7)).await?;
    t.push(JOB, "another", job()).await?;
    cp.wait_gone("full").await?;
    ws.assert_absent("full").await
}

/// Related objects still cross, and the set still keeps its policy and that its report.
async fn use_set(release: &Release, t: &Scenario) -> Result<()> {
    let ((cp, ws), (above, below)) = (release.sets_sides(t, release.database), release.sets_sides(t, SECRET));
    cp.wait_gone("held").await?;
    ws.assert_absent("held").await?;
    tokio::try_join!(above.patch("shop-seed", password("bmV3")), below.patch("shop-app", password("bmV3")))?;
    below.wait_for("shop-seed", password("bmV3")).await?;
    above.wait_for("shop-app", password("bmV3")).await?;

    let detach = json!({"defaultReconcilePolicy": "detach-on-delete"});
    t.home().objects(SYNC_POLICY_SET, "").patch(FLEET, json!({"spec": {"template": detach}})).await?;
    t.policies().wait_for(SETS_POLICY, json!({"spec": detach})).await?;
    let current = json!({"status": {"held": 0, "version": env!("CARGO_PKG_VERSION")}});
    t.control_plane.objects(SYNC_REPORT, &t.name).wait_for(FLEET, current).await.map(drop)
}

fn password(encoded: &str) -> Value {
    json!({"data": {"password": encoded}})
}

/// Records the last of [`RELEASES`], from the binary in `SYNCER_E2E_BINARY`.
#[tokio::test]
#[ignore = "it records a release, and checks nothing"]
async fn record_a_release() -> Result<()> {
    let [.., release] = &RELEASES;
    let pair = clusters().await?;
    // The new CRDs go in first, so that the release's own replace those that it prints.
    pair.control_plane.install_all_crds().await?;
    pair.control_plane.install_policy_crd_from(&operator_binary()).await?;
    let t = release.hub(&pair).await?;
    t.install_crd(release.database).await?;
    let kinds = release.synced_kinds().map(Kind::entry);
    t.apply_policy(json!({"kinds": kinds, "deletionGuard": {"max": 1, "window": "1s"}})).await?;
    let mut operator = t.launch()?.start()?;
    t.wait_ready().await?;
    make_every_state(&t, release.database, &mut operator).await?;
    make_set(release, &t).await?;
    t.wait_status(json!({"summary": {"observed": 2, "orphaned": 2}, "heldDeletions": {"count": 2}})).await?;
    t.settle().await?;
    operator.terminate().await?;

    let ids = [t.control_plane.id().await?, t.workspace.id().await?];
    for (cluster, of_set) in [&t.control_plane, &t.workspace].into_iter().zip(release.sets_namespaces()) {
        let mut objects = vec![cluster.objects(CRD, "").get(&release.database.crd_name()).await?];
        let is_home = cluster.name() == t.home().name();
        for kind in release.recorded_kinds().filter(|kind| kind.kind != CRD.kind) {
            if !is_home && kind.api_version == SYNC_POLICY.api_version {
                continue;
            }
            let namespaces = if kind.namespaced { vec![&*t.name, &of_set] } else { vec![""] };
            for namespace in namespaces {
                let listed = cluster.objects(kind, namespace).list().await?;
                objects.extend(listed.into_iter().map(|object| merged(object, kind.entry())));
            }
        }
        objects.retain(|object| name(object) != "kube-root-ca.crt");
        if is_home {
            let secret = cluster.objects(SECRET, &t.operator_namespace).get(FLEET).await?;
            objects.push(merged(secret, json!({"data": null})));
        }
        let text = serde_json::to_string_pretty(&objects)? + "\n";
        let text = text.replace(&ids[0], "CONTROL-PLANE-ID").replace(&ids[1], "WORKSPACE-ID");
        fs::write(release.fixture(cluster), text)?;
    }
    Ok(())
}

/// A set with a report, a protected database with an input and an output, and a deletion that its kind holds.
async fn make_set(release: &Release, t: &Scenario) -> Result<()> {
    let related = json!([
        {"kind": "Secret", "direction": "down", "name": "{name}-seed"},
        {"kind": "Secret", "direction": "up", "name": "{name}-app", "keys": ["password"]},
    ]);
    let template = json!({
        "kinds": [release.database.with(json!({"holdDeletions": "always", "protectCopies": true, "related": related}))],
        "namespaces": {"include": [release.sets_namespaces()[1]], "controlPlanePrefix": "{workspace}-"},
        "report": {"namespace": t.name, "name": "{workspace}"},
    });
    let (sets, set) = (t.home().objects(SYNC_POLICY_SET, ""), json!({"spec": {"template": template}}));
    give_set_its_workspace(t).await?;
    sets.apply(FLEET, merged(set, labels(json!({TEST_LABEL: t.name})))).await?;

    let ((cp, ws), (above, below)) = (release.sets_sides(t, release.database), release.sets_sides(t, SECRET));
    above.create("shop-seed", password("b2xk")).await?;
    tokio::try_join!(cp.create("shop", size(1)), cp.create("held", size(1)))?;
    let copy = ws.wait_for("shop", json!({})).await?;
    below.create("shop-app", owned_by(&copy, password("b2xk"))).await?;
    above.wait_for("shop-app", state("observed")).await?;
    ws.wait_for("held", json!({})).await?;
    cp.delete("held").await?;
    let counted = json!({"status": {"summary": {"full": 3, "observed": 1, "held": 1}}});
    sets.wait_for(FLEET, counted).await?;
    let reports = t.control_plane.objects(SYNC_REPORT, &t.name);
    reports.wait_for(FLEET, json!({"status": {"held": 1}})).await.map(drop)
}

async fn make_every_state(t: &Scenario, database: Kind, operator: &mut Operator) -> Result<()> {
    let (cp, ws) = t.sides(database);
    let tracked = annotated("argocd.argoproj.io/tracking-id", "shop:Database:upgrade/full", size(1));
    t.push(database, "full", tracked).await?;
    t.push(CONFIG_MAP, "full", json!({"data": {"key": "value"}})).await?;
    t.push(DEPLOYMENT, "full", deployment("full:1")).await?;
    t.push(JOB, "full", job()).await?;
    t.mirror(database, "mirrored", size(1)).await?;
    for name in ["full", "mirrored"] {
        ws.by("provider").patch_status(name, json!({"phase": "Running", "observedGeneration": 1})).await?;
        cp.wait_for(name, json!({"status": {"phase": "Running"}})).await?;
    }
    for (kind, content) in
        [(database, json!({"spec": {"size": 1, "zone": "a"}})), (DEPLOYMENT, deployment("adopted:1"))]
    {
        let (cp, ws) = t.sides(kind);
        ws.by("helm").apply("adopted", merged(content, labels(json!({MANAGED_BY: "Helm"})))).await?;
        cp.wait_for("adopted", state("observed")).await?;
        ws.label("adopted", MANAGEMENT_POLICY, "full").await?;
        cp.wait_event("adopted", "Adopted").await?;
    }
    t.mirror(database, "missing-in-workspace", size(1)).await?;
    t.push(database, "held-a", size(1)).await?;
    t.push(database, "held-b", size(1)).await?;

    operator.kill();
    ws.delete("missing-in-workspace").await?;
    ws.create("missing-in-control-plane", labelled("full", size(1))).await?;
    tokio::try_join!(cp.create("displaced", size(7)), ws.create("displaced", size(1)))?;
    tokio::try_join!(cp.delete("held-a"), cp.delete("held-b"))?;
    operator.restart()
}
