//! A control-plane namespace that two workspaces admit belongs to the one with the longer prefix.

use crate::harness::prelude::*;

#[tokio::test]
async fn a_policy_without_a_prefix_takes_nothing_new_from_a_prefixed_namespace() -> Result<()> {
    const CONTESTED: &str = "prod-prefixed-q";
    let dev = Scenario::on(&Pair::with_second_workspace().await?, "prefixed-dev", Layout::Hub).await?;
    let prod = Pair::shared().await?.workspace;
    let secret = |value: &str| json!({"data": {"password": value}});
    let kinds = json!([SECRET.entry(), WIDGET.entry()]);
    let _operator =
        dev.run(json!({"kinds": kinds, "namespaces": {"include": ["*prefixed-?", dev.name]}})).await?;
    dev.control_plane.create_namespace(CONTESTED).await?;
    let (cp, in_dev) = dev.sides_in(SECRET, CONTESTED);
    cp.create("early", secret("YQ==")).await?;
    in_dev.wait_for("early", secret("YQ==")).await?;

    // Only the namespace's name counts: this policy is suspended, and has neither of those kinds.
    let namespaces = json!({"namespaces": {"include": ["prefixed-?"], "controlPlanePrefix": "prod-"}});
    let to_prod = merged(dev.connection("prod", &prod.as_admin(&dev.user)?).await?, namespaces);
    let suspended = merged(to_prod.clone(), json!({"kinds": [GADGET.entry()], "suspend": true}));
    dev.policies().apply("prefixed-prod", dev.policy(suspended)).await?;
    dev.policies().wait_until("prefixed-prod", |policy| mentions(&policy["status"], &["Suspended"])).await?;
    dev.settle().await?;

    cp.create("late", secret("YQ==")).await?;
    let (mirrors, widgets) = dev.sides_in(WIDGET, CONTESTED);
    widgets.create("local", size(1)).await?;
    cp.patch("early", secret("Yg==")).await?;
    in_dev.wait_for("early", secret("Yg==")).await?;
    dev.push(SECRET, "own", secret("YQ==")).await?;
    dev.settle().await?;
    tokio::try_join!(in_dev.assert_absent("late"), mirrors.assert_absent("local"))?;
    let status = dev.wait_status(json!({"summary": {"full": 2, "problems": 2}})).await?;
    check(&status["problems"], &json!([{"reason": "ClaimedElsewhere"}, {"reason": "ClaimedElsewhere"}]))?;
    mentions(&status["problems"][0]["message"], &["prefixed-prod"])?;

    let running = merged(to_prod, json!({"kinds": [SECRET.entry()]}));
    dev.policies().apply("prefixed-prod", dev.policy(running)).await?;
    let in_prod = prod.objects(SECRET, "prefixed-q");
    in_prod.wait_for("late", secret("YQ==")).await?;
    for number in 0..20 {
        cp.create(&format!("raced-{number}"), secret("YQ==")).await?;
    }
    for number in 0..20 {
        in_prod.wait_for(&format!("raced-{number}"), secret("YQ==")).await?;
    }
    assert_eq!(in_dev.names().await?, ["early"]);
    in_prod.assert_absent("early").await
}
