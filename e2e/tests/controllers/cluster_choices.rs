//! What admission or OpenShift adds to an object stays in the cluster where it was added.

use crate::harness::{Kind, prelude::*};

const STORAGE_CLASS: Kind = Kind::cluster_scoped("storage.k8s.io/v1", "StorageClass", "storageclasses");
const INGRESS_CLASS: Kind = Kind::cluster_scoped("networking.k8s.io/v1", "IngressClass", "ingressclasses");

#[tokio::test]
async fn the_control_planes_default_class_is_left_out_of_a_copy_and_a_chosen_one_is_not() -> Result<()> {
    let t = Scenario::on(&Pair::with_own_control_plane().await?, "default-class", Layout::Agent).await?;
    let _operator = t.sync(&[CLAIM, INGRESS]).await?;
    let cases = [
        (
            STORAGE_CLASS,
            json!({"provisioner": "example.com/disk"}),
            CLAIM,
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
            "storageClassName",
        ),
        (
            INGRESS_CLASS,
            json!({"spec": {"controller": "example.com/proxy"}}),
            INGRESS,
            json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}),
            "ingressClassName",
        ),
    ];
    for (class_kind, class, kind, spec, field) in cases {
        let is_default = format!("{}.kubernetes.io/is-default-class", class_kind.kind.to_lowercase());
        t.control_plane
            .objects(class_kind, "")
            .create("above", annotated(&is_default, "true", class))
            .await?;
        let (cp, ws) = t.sides(kind);
        let (plain, with_class) = (json!({"spec": spec}), json!({"spec": {field: "above"}}));
        let dry_run = format!("{}?dryRun=All", cp.path(""));
        eventually("admission to know the default class", async || {
            let manifest = cp.manifest("probe", plain.clone());
            check(&t.control_plane.request(http::Method::POST, &dry_run, &manifest).await?, &with_class)
        })
        .await?;

        t.push(kind, "default", plain.clone()).await?;
        cp.assert("default", with_class.clone()).await?;
        ws.assert("default", json!({"spec": {field: null}})).await?;
        check(&t.push(kind, "chosen", merged(plain, with_class.clone())).await?, &with_class)?;
    }
    Ok(())
}

#[tokio::test]
async fn openshifts_pull_secret_and_its_entry_stay_in_the_workspace() -> Result<()> {
    const GENERATED: &str = "a-dockercfg-x7k2p";
    let t = Scenario::new("pull-secret").await?;
    let kinds = [SERVICE_ACCOUNT, SECRET].map(|kind| kind.with(json!({"modes": ["full", "observed"]})));
    let _operator = t.run(json!({"kinds": kinds})).await?;
    let (cp, ws) = t.sides(SERVICE_ACCOUNT);
    let pulls_with = |names: &[&str]| json!({"imagePullSecrets": Vec::from_iter(names.iter().map(|name| json!({"name": name})))});
    t.push(SERVICE_ACCOUNT, "a", pulls_with(&["first"])).await?;
    let secret = json!({"type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "{}"}});
    let account = "openshift.io/internal-registry-auth-token.service-account";
    t.sides(SECRET).1.create(GENERATED, annotated(account, "a", secret)).await?;
    ws.by("openshift").patch("a", pulls_with(&["first", GENERATED])).await?;
    t.settle().await?;
    ws.assert("a", pulls_with(&["first", GENERATED])).await?;
    t.sides(SECRET).0.assert_absent(GENERATED).await?;

    cp.patch("a", pulls_with(&["second"])).await?;
    ws.wait_for("a", pulls_with(&["second", GENERATED])).await?;
    t.mirror(SERVICE_ACCOUNT, "b", pulls_with(&["first", "b-dockercfg-m4q9z"])).await?;
    assert_eq!(cp.get("b").await?["imagePullSecrets"], json!([{"name": "first"}]));
    Ok(())
}
