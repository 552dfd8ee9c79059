//! What the last release stored opens unchanged.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::prelude::*;
use crate::harness::{Cluster, Operator};
use crate::workloads::{deployment, job};

const DATABASE: Kind = Kind::namespaced("upgrade.example.com/v1", "Database", "databases");
const SYNCED: [Kind; 4] = [DATABASE, CONFIG_MAP, DEPLOYMENT, JOB];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/fixtures/released").join(name)
}

async fn released_hub() -> Result<Scenario> {
    // The fixtures were recorded on that version, and an older one serves a Pod template with other fields.
    let pair = Pair::with_own_default_control_plane().await?;
    Scenario::on(&pair, "upgrade", Layout::Hub).await
}

/// Puts the recorded objects into both clusters, with these clusters' ids, and returns each cluster's.
async fn restore_objects(t: &Scenario) -> Result<[Vec<(Kind, Value)>; 2]> {
    let ids = [t.control_plane.id().await?, t.workspace.id().await?];
    let restore = async |cluster: &Cluster| {
        let text = fs::read_to_string(fixture(&format!("{}.json", cluster.name())))?;
        let text = text.replace("CONTROL-PLANE-ID", &ids[0]).replace("WORKSPACE-ID", &ids[1]);
        let mut objects = Vec::new();
        for object in serde_json::from_str::<Vec<Value>>(&text)? {
            let mut kinds = SYNCED.into_iter().chain([CRD, SYNC_POLICY]);
            let kind = kinds.find(|kind| object["kind"] == kind.kind).context("an unexpected kind")?;
            cluster.store(kind, &object).await?;
            objects.push((kind, object));
        }
        cluster.objects(DATABASE, &t.name).wait_for("full", json!({})).await?;
        anyhow::Ok(objects)
    };
    Ok(tokio::try_join!(restore(&t.control_plane), restore(&t.workspace))?.into())
}

#[tokio::test]
async fn released_objects_open_with_no_write_in_the_workspace() -> Result<()> {
    let t = released_hub().await?;
    let [above, _] = restore_objects(&t).await?;
    let (cp, ws) = t.sides(DATABASE);
    let recorded = t.policies().get(&t.name).await?["status"].take();
    check(&recorded, &json!({"summary": {"observed": 2, "orphaned": 2}, "heldDeletions": {"count": 2}}))?;
    let (_, audit) = t.audits().await?;

    let mut operator = t.launch()?.start()?;
    operator.wait_metric("syncer_policy_ready", &[("policy", &t.name)], 1.0).await?;
    t.settle().await?;
    t.assert_silent_restart(&mut operator).await?;
    audit.assert_no_writes().await?;
    t.wait_ready().await?;
    let status = t.wait_status(json!({})).await?;
    for field in ["summary", "orphans", "problems", "heldDeletions"] {
        check(&status[field], &recorded[field]).context(field)?;
    }
    for (kind, object) in above.iter().filter(|(kind, _)| kind.namespaced) {
        let metadata = &object["metadata"];
        let marks = json!({"labels": metadata["labels"], "annotations": metadata["annotations"], "finalizers": metadata["finalizers"]});
        let same = json!({"metadata": marks, "spec": object["spec"], "data": object["data"]});
        t.sides(*kind).0.assert(metadata["name"].as_str().context("it has no name")?, same).await?;
    }

    t.policies().annotate(&t.name, APPROVE_DELETIONS, recorded["heldDeletions"]["token"].clone()).await?;
    for name in ["held-a", "held-b"] {
        cp.wait_gone(name).await?;
        ws.assert_absent(name).await?;
    }
    t.wait_status(json!({"heldDeletions": null})).await?;
    cp.delete("full").await?;
    cp.wait_gone("full").await?;
    ws.assert_absent("full").await?;
    cp.patch("adopted", json!({"spec": {"size": 2, "zone": null}})).await?;
    ws.wait_for("adopted", json!({"spec": {"size": 2, "zone": null}})).await?;
    ws.label("displaced", MANAGEMENT_POLICY, "full").await?;
    ws.wait_for("displaced", size(7)).await?;
    t.push(JOB, "another", job()).await?;
    t.settle().await
}

/// Rewrites the fixtures from the binary in `SYNCER_E2E_BINARY`.
#[tokio::test]
#[ignore = "it records a release, and checks nothing"]
async fn record_a_release() -> Result<()> {
    let t = released_hub().await?;
    t.install_crd(DATABASE).await?;
    let spec = json!({"kinds": SYNCED.map(Kind::entry), "deletionGuard": {"max": 1, "window": "1s"}});
    t.apply_policy(spec).await?;
    let mut operator = t.launch()?.start()?;
    t.wait_ready().await?;
    make_every_state(&t, &mut operator).await?;
    t.wait_status(json!({"summary": {"observed": 2, "orphaned": 2}, "heldDeletions": {"count": 2}})).await?;
    operator.terminate().await?;

    let ids = [t.control_plane.id().await?, t.workspace.id().await?];
    for cluster in [&t.control_plane, &t.workspace] {
        let mut objects = vec![cluster.objects(CRD, "").get(&DATABASE.crd_name()).await?];
        for kind in SYNCED {
            let listed = cluster.objects(kind, &t.name).list().await?;
            objects.extend(listed.into_iter().map(|object| merged(object, kind.entry())));
        }
        objects.retain(|object| object["metadata"]["name"] != "kube-root-ca.crt");
        if cluster.name() == t.home().name() {
            objects.push(t.policies().get(&t.name).await?);
        }
        let text = serde_json::to_string_pretty(&objects)? + "\n";
        let text = text.replace(&ids[0], "CONTROL-PLANE-ID").replace(&ids[1], "WORKSPACE-ID");
        fs::write(fixture(&format!("{}.json", cluster.name())), text)?;
    }
    Ok(())
}

async fn make_every_state(t: &Scenario, operator: &mut Operator) -> Result<()> {
    let (cp, ws) = t.sides(DATABASE);
    let tracked = annotated("argocd.argoproj.io/tracking-id", "shop:Database:upgrade/full", size(1));
    t.push(DATABASE, "full", tracked).await?;
    t.push(CONFIG_MAP, "full", json!({"data": {"key": "value"}})).await?;
    t.push(DEPLOYMENT, "full", deployment("full:1")).await?;
    t.push(JOB, "full", job()).await?;
    t.mirror(DATABASE, "mirrored", size(1)).await?;
    for name in ["full", "mirrored"] {
        ws.by("provider").patch_status(name, json!({"phase": "Running", "observedGeneration": 1})).await?;
        cp.wait_for(name, json!({"status": {"phase": "Running"}})).await?;
    }
    for (kind, content) in
        [(DATABASE, json!({"spec": {"size": 1, "zone": "a"}})), (DEPLOYMENT, deployment("adopted:1"))]
    {
        let (cp, ws) = t.sides(kind);
        ws.by("helm").apply("adopted", merged(content, labels(json!({MANAGED_BY: "Helm"})))).await?;
        cp.wait_for("adopted", state("observed")).await?;
        ws.label("adopted", MANAGEMENT_POLICY, "full").await?;
        cp.wait_event("adopted", "Adopted").await?;
    }
    t.mirror(DATABASE, "missing-in-workspace", size(1)).await?;
    t.push(DATABASE, "held-a", size(1)).await?;
    t.push(DATABASE, "held-b", size(1)).await?;

    operator.kill();
    ws.delete("missing-in-workspace").await?;
    ws.create("missing-in-control-plane", labelled("full", size(1))).await?;
    tokio::try_join!(cp.create("displaced", size(7)), ws.create("displaced", size(1)))?;
    tokio::try_join!(cp.delete("held-a"), cp.delete("held-b"))?;
    operator.restart()
}
