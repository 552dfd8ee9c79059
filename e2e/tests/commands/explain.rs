use super::{parsed, squeezed};
use crate::harness::{Kind, prelude::*};

#[tokio::test]
async fn it_gives_the_row_the_manager_the_editors_and_the_difference() -> Result<()> {
    let t = Scenario::new("explain").await?;
    let operator = t.sync(&[WIDGET, SECRET]).await?;
    let tracked =
        annotated("argocd.argoproj.io/tracking-id", "shop:test.example.com/Widget:explain/a", size(1));
    t.mirror(WIDGET, "a", tracked).await?;
    t.push(SECRET, "b", json!({"data": {"key": "b2xkLXZhbHVl"}})).await?;
    drop(operator);
    t.sides(WIDGET).1.patch("a", size(2)).await?;
    t.sides(SECRET).1.patch("b", json!({"data": {"key": "bmV3LXZhbHVl"}, "immutable": true})).await?;
    t.sides(WIDGET).1.create("c", labels(json!({IGNORE: "true"}))).await?;

    let printed =
        t.syncer_here("explain widget/a --argocd-url https://argocd.example.com").await?.success()?;
    mentions(
        squeezed(&printed),
        &[
            "entigo.com/management-policy=observed",
            "Matrix row: control plane: observed, workspace: no label -> observe\n",
            "Manager: Argo CD (Application shop)\nhttps://argocd.example.com/applications/shop\n",
            "kubectl: edit denied, delete denied",
            "Pending: update mirror\n",
            "- size: 1\n+ size: 2\n",
        ],
    )?;
    let secret = parsed(t.syncer_here("explain secrets b -o json").await?)?;
    check(
        &secret,
        &json!({"state": "full", "reconcilePolicy": "manage", "problem": {"reason": "Rejected"}}),
    )?;
    ensure!(
        secret["diff"].to_string().contains("key") && !secret.to_string().contains("LXZhbHVl"),
        "{secret}"
    );
    mentions(t.syncer_here("explain widget/c").await?.success()?, &["Out of scope:", "ignore=true"])
}

#[tokio::test]
async fn the_policy_is_found_by_either_name_of_the_namespace() -> Result<()> {
    const KIND: Kind = Kind::namespaced("explain.example.com/v1", "Queue", "queues");
    let t = Scenario::on(&Pair::shared().await?, "explain-prefix", Layout::Hub).await?;
    t.install_crd(KIND).await?;
    t.sides(KIND).1.create("a", size(1)).await?;
    let spec = |prefix| json!({"kinds": [KIND.entry()], "namespaces": {"controlPlanePrefix": prefix}});
    t.apply_policy(spec("blue-")).await?;
    let policy_of = async |namespace| t.syncer(&format!("explain queues/a -n {namespace} -o json")).await;
    for namespace in ["explain-prefix", "blue-explain-prefix"] {
        check(&parsed(policy_of(namespace).await?)?, &json!({"policy": t.name}))?;
    }
    t.policies().apply("explain-second", t.policy(spec("green-"))).await?;
    check(&parsed(policy_of("green-explain-prefix").await?)?, &json!({"policy": "explain-second"}))?;
    mentions(policy_of("explain-prefix").await?.failure()?, &["both cover", "--policy"])?;
    mentions(policy_of("elsewhere").await?.failure()?, &["no SyncPolicy covers", "elsewhere"])
}
