//! What Kubernetes' own kinds, and the control plane's admission, do to a pair.

use std::sync::Arc;

use axum::{Json, Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    harness::{Https, Kind, prelude::*},
    workloads::deployment,
};

fn service(port: u16) -> Value {
    json!({"spec": {"ports": [{"name": "web", "port": port, "targetPort": 8080}]}})
}

#[tokio::test]
async fn a_port_whose_number_any_tool_changes_is_set_back() -> Result<()> {
    let t = Scenario::new("port-drift").await?;
    let _operator = t.sync(&[SERVICE]).await?;
    let (cp, ws) = t.sides(SERVICE);
    t.push(SERVICE, "a", service(80)).await?;
    ws.by("dashboard").patch("a", service(81)).await?;
    ws.wait_for("a", service(80)).await?;
    cp.patch("a", service(82)).await?;
    ws.wait_for("a", service(82)).await.map(drop)
}

#[tokio::test]
async fn a_removal_reaches_a_copy_that_has_lost_its_managed_fields() -> Result<()> {
    let t = Scenario::new("lost-fields").await?;
    let _operator = t.sync(&[SECRET]).await?;
    let (cp, ws) = t.sides(SECRET);
    t.push(SECRET, "a", json!({"stringData": {"kept": "1", "revoked": "2"}})).await?;
    ws.patch("a", json!({"metadata": {"managedFields": [{}]}})).await?;
    let owners = json!([{"manager": "syncer"}, {"manager": "before-first-apply"}]);
    ws.wait_for("a", json!({"metadata": {"managedFields": owners}})).await?;
    cp.patch("a", json!({"data": {"revoked": null}})).await?;
    ws.wait_for("a", json!({"data": {"kept": "MQ==", "revoked": null}})).await.map(drop)
}

#[tokio::test]
async fn a_mirrored_quota_blocks_nothing() -> Result<()> {
    const QUOTA: Kind = Kind::namespaced("v1", "ResourceQuota", "resourcequotas");
    let t = Scenario::new("quota").await?;
    let _operator = t.sync(&[QUOTA]).await?;
    t.mirror(QUOTA, "q", json!({"spec": {"hard": {"secrets": "0"}}})).await?;
    t.sides(QUOTA).1.wait_for("q", json!({"status": {"hard": {"secrets": "0"}}})).await?;
    t.settle().await?;
    t.sides(QUOTA).0.assert("q", json!({"status": {"hard": null}})).await?;
    t.sides(SECRET).0.create("allowed", json!({})).await.map(drop)
}

#[tokio::test]
async fn a_claims_mirror_follows_its_growth_and_its_binding_stays_in_its_cluster() -> Result<()> {
    const CLASS: Kind = Kind::cluster_scoped("storage.k8s.io/v1", "StorageClass", "storageclasses");
    let t = Scenario::new("grown-claim").await?;
    t.workspace
        .objects(CLASS, "")
        .create(&t.name, json!({"provisioner": "example.com/disk", "allowVolumeExpansion": true}))
        .await?;
    let (cp, ws) = t.sides(CLAIM);
    let storage = |size: &str| json!({"spec": {"resources": {"requests": {"storage": size}}}});
    let modes = json!({"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": t.name}});
    let claim = ws.create("a", merged(modes.clone(), storage("1Gi"))).await?;
    let volume = json!({"spec": {
        "capacity": {"storage": "1Gi"}, "csi": {"driver": "disk.example.com", "volumeHandle": "a"},
        "claimRef": {"namespace": t.name, "name": "a", "uid": claim["metadata"]["uid"]},
    }});
    let bound =
        annotated("pv.kubernetes.io/bound-by-controller", "yes", json!({"spec": {"volumeName": t.name}}));
    t.workspace.objects(VOLUME, "").create(&t.name, merged(modes, volume)).await?;
    ws.by("k3s").patch("a", bound).await?;
    let _operator = t.sync(&[CLAIM]).await?;
    cp.wait_for("a", json!({"status": {"phase": "Bound"}, "spec": {"volumeName": null}})).await?;

    // The control plane has no such class, so it refuses to grow the mirror.
    ws.patch("a", storage("2Gi")).await?;
    cp.wait_for("a", merged(storage("2Gi"), json!({"status": {"phase": "Bound"}}))).await?;
    cp.wait_no_problem("a").await.map(drop)
}

#[tokio::test]
async fn a_deleted_mirror_of_a_volume_does_not_hang_on_its_protection() -> Result<()> {
    let t = Scenario::new("volume").await?;
    let selector = json!({"matchLabels": {TEST_LABEL: t.name}});
    let _operator = t.run(json!({"kinds": [VOLUME.with(json!({"selector": selector}))]})).await?;
    let spec = json!({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/a"}}});
    t.mirror(VOLUME, "volume", merged(labels(json!({TEST_LABEL: t.name})), spec)).await?;
    let mirrors = t.sides(VOLUME).0;
    let first = mirrors.delete("volume").await?;
    let is_new =
        |mirror: &Value| check(mirror, &same_uid(&first)).err().map(drop).context("it is the old one");
    mirrors.wait_until("volume", is_new).await.map(drop)
}

#[tokio::test]
async fn an_adopted_service_that_is_made_again_keeps_its_families() -> Result<()> {
    let t = Scenario::new("families").await?;
    let _operator = t.sync(&[SERVICE]).await?;
    let (cp, ws) = t.sides(SERVICE);
    // A headless Service without a selector may have both families in any cluster.
    let families = json!({"spec": {"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv6", "IPv4"]}});
    t.mirror(SERVICE, "a", merged(families.clone(), json!({"spec": {"clusterIP": "None"}}))).await?;
    ws.label("a", MANAGEMENT_POLICY, "full").await?;
    cp.wait_event("a", "Adopted").await?;
    ws.delete("a").await?;
    ws.wait_for("a", families).await.map(drop)
}

#[tokio::test]
async fn a_name_that_a_list_has_twice_is_named_with_its_remedy() -> Result<()> {
    let t = Scenario::new("duplicates").await?;
    let _operator = t.sync(&[DEPLOYMENT]).await?;
    let (cp, ws) = t.sides(DEPLOYMENT);
    let mut twice = deployment("twice:1");
    twice["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    cp.create("pushed", twice.clone()).await?;
    mentions(cp.wait_problem("pushed", "Rejected").await?, &["env has name=\"A\" twice", "remove one"])?;
    t.mirror(DEPLOYMENT, "mirrored", twice).await?;
    mentions(t.syncer_here("adopt deploy/mirrored --yes").await?.failure()?, &["twice", "in the workspace"])?;
    ws.assert("mirrored", labels(json!({MANAGEMENT_POLICY: null}))).await.map(drop)
}

#[tokio::test]
async fn a_control_plane_that_annotates_every_object_causes_no_write_loop() -> Result<()> {
    const WEBHOOKS: Kind = Kind::cluster_scoped(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    );
    const CLUSTER: &str = "kcp.io/cluster";
    let t = Scenario::new("kcp").await?;
    let annotate = async |Json(review): Json<Value>| {
        let mut annotations = review["request"]["object"]["metadata"]["annotations"].clone();
        annotations[CLUSTER] = "root".into();
        let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": annotations}]);
        let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let service = hyper_util::service::TowerToHyperService::new(Router::new().route("/", post(annotate)));
    let webhook = Https::serve(&t.control_plane, service).await?;
    let configuration = json!({"webhooks": [{
        "name": "kcp.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": "Ignore",
        "clientConfig": {"url": format!("https://{}/", webhook.address), "caBundle": BASE64_STANDARD.encode(t.control_plane.ca())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.name}},
        "rules": [{"apiGroups": ["test.example.com"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE", "UPDATE"]}],
    }]});
    t.control_plane.objects(WEBHOOKS, "").create(&t.name, configuration).await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("full", size(1)).await?;
    eventually("admission annotates", async || {
        check(&cp.patch("full", size(1)).await?, &annotations(json!({CLUSTER: "root"})))
    })
    .await?;

    // kcp serves each of its clusters under a path.
    let upstream = Arc::new(t.control_plane.as_admin(&t.user)?);
    let strip_prefix = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let upstream = upstream.clone();
        async move {
            let (mut head, body) = request.into_parts();
            let path = head.uri.path_and_query().context("no path")?.as_str();
            head.uri = path.strip_prefix("/clusters/root").context("the prefix is missing")?.parse()?;
            let body = http_body_util::BodyExt::collect(body).await?.to_bytes();
            let response = upstream.send(http::Request::from_parts(head, body.into())).await?;
            anyhow::Ok(response.map(axum::body::Body::new))
        }
    });
    let proxy = Https::serve(&t.control_plane, strip_prefix).await?;
    let mut kubeconfig: Value = serde_json::from_str(&t.control_plane.kubeconfig())?;
    kubeconfig["clusters"][0]["cluster"]["server"] =
        format!("https://{}/clusters/root", proxy.address).into();
    t.set_kubeconfig(&kubeconfig.to_string()).await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    ws.wait_for("full", size(1)).await?;
    t.mirror(WIDGET, "mirror", size(1)).await?;
    t.assert_silent_restart(&mut operator).await?;
    ws.assert("full", annotations(json!({CLUSTER: null}))).await?;
    cp.assert("mirror", annotations(json!({CLUSTER: "root"}))).await.map(drop)
}
