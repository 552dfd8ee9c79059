use super::{parsed, squeezed, text};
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

#[tokio::test]
async fn it_says_what_a_deletion_waits_for() -> Result<()> {
    let t = Scenario::new("explain-deletion").await?;
    let spec = |guard: Value| json!({"kinds": [WIDGET.entry()], "deletionGuard": guard});
    let _operator = t.run(spec(json!({"max": 1, "window": "1h"}))).await?;
    let (cp, ws) = t.sides(WIDGET);
    let finalizer = |name| json!({"metadata": {"finalizers": [name]}});
    t.push(WIDGET, "a", finalizer("example.com/audit")).await?;
    t.push(WIDGET, "b", size(1)).await?;
    ws.patch("a", finalizer("example.com/backup")).await?;
    let waits = async || {
        anyhow::Ok(parsed(t.syncer_here("explain widget/a -o json").await?)?["deletionWaitsFor"].take())
    };
    let own = [
        "finalizers in the workspace: example.com/backup",
        "finalizers in the control plane: example.com/audit",
    ];
    assert_eq!(waits().await?, json!([]));

    cp.delete("a").await?;
    assert_eq!(waits().await?, json!(["the deletion guard's window of 3600s", own[0], own[1]]));
    cp.delete("b").await?;
    let status = t.wait_status(json!({"heldDeletions": {"count": 2}})).await?;
    let token = text(&status["heldDeletions"]["token"]);
    let printed = t.syncer_here("explain widget/a").await?.success()?;
    mentions(
        squeezed(&printed),
        &["Deletion waits for: the deletion guard", &format!("{APPROVE_DELETIONS}={token}")],
    )?;

    t.policies().annotate(&t.name, APPROVE_DELETIONS, token).await?;
    cp.wait_gone("b").await?;
    t.settle().await?;
    assert_eq!(waits().await?, json!(own));
    t.policies().patch(&t.name, json!({"spec": {"suspend": true}})).await?;
    assert_eq!(waits().await?, json!(["the policy to be resumed", own[0], own[1]]));
    Ok(())
}

#[tokio::test]
async fn it_says_that_the_modes_leave_a_pair_alone() -> Result<()> {
    let t = Scenario::new("explain-modes").await?;
    t.apply_policy(json!({"kinds": [SECRET.entry()]})).await?;
    t.sides(SECRET).1.create("a", json!({})).await?;
    let printed = squeezed(&t.syncer_here("explain secret/a").await?.success()?);
    ensure!(!printed.contains("come up"), "{printed}");
    mentions(printed, &["nothing crosses", "Left alone: the policy's modes for this kind leave out observed"])
}

#[tokio::test]
async fn what_the_syncer_adds_for_argo_cd_is_no_difference() -> Result<()> {
    let t = Scenario::new("explain-argocd").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let tracked = annotated("argocd.argoproj.io/tracking-id", "shop:test.example.com/Widget:x/a", size(1));
    let with = |options| annotated("argocd.argoproj.io/sync-options", options, tracked.clone());
    t.mirror(WIDGET, "seen", tracked.clone()).await?;
    t.push(WIDGET, "plain", tracked.clone()).await?;
    t.push(WIDGET, "same", with("Prune=false")).await?;
    t.push(WIDGET, "other", with("Prune=confirm, Replace=true")).await?;
    for name in ["seen", "plain", "same", "other"] {
        let explained = parsed(t.syncer_here(&format!("explain widget/{name} -o json")).await?)?;
        assert_eq!(explained["diff"], "", "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn plan_and_explain_say_that_a_deletion_is_held_and_plan_warns_of_risks() -> Result<()> {
    let t = Scenario::new("explain-held").await?;
    let spec = json!({"kinds": [WIDGET.with(json!({"holdDeletions": "always"}))]});
    let _operator = t.run(spec.clone()).await?;
    t.push(WIDGET, "a", size(1)).await?;
    t.sides(WIDGET).0.delete("a").await?;
    let status = t.wait_status(json!({"heldDeletions": {"count": 1}})).await?;
    let token = text(&status["heldDeletions"]["token"]);
    mentions(
        t.syncer_here("explain widget/a").await?.success()?,
        &["because its kind has holdDeletions: always", token],
    )?;

    let plan = t.syncer_with("plan", &spec).await?;
    ensure!(!plan.stderr.contains("warning"), "{}", plan.stderr);
    mentions(&plan.stderr, &["1 workspace deletion would wait for approval"])?;
    mentions(plan.success()?, &["held for approval (always)"])?;
    let risky = t.syncer_with("plan", &json!({"kinds": [WIDGET.entry(), ROLE.entry()]})).await?;
    mentions(
        risky.stderr,
        &["has no deletionGuard", "Role.rbac.authorization.k8s.io acts in the control plane"],
    )
}
