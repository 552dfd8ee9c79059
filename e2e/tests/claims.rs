//! Policies and clusters that meet at one object leave each other's alone.

use crate::harness::prelude::*;

#[tokio::test]
async fn two_agents_with_one_policy_name_keep_to_their_own_objects() -> Result<()> {
    let shared = Pair::shared().await?;
    let other = Pair::with_second_workspace().await?;
    let first = Scenario::on(&shared, "two-agents", Layout::Agent).await?;
    let second = Scenario::on(&other, "two-agents", Layout::Agent).await?;
    let (cp, _) = first.sides(WIDGET);
    let _first_operator = first.sync(&[WIDGET]).await?;
    first.push(WIDGET, "full", size(1)).await?;
    first.mirror(WIDGET, "mirror", size(1)).await?;
    let theirs = cp.list().await?;

    let _second_operator =
        second.run(json!({"kinds": [WIDGET.entry()], "orphans": {"deleteAfter": "1s"}})).await?;
    second.mirror(WIDGET, "own", size(1)).await?;
    let claimed = |name| json!({"name": name, "reason": "ClaimedElsewhere"});
    second.wait_status(json!({"problems": [claimed("full"), claimed("mirror")]})).await?;
    first.wait_status(json!({"problems": [claimed("own")]})).await?;
    second.outlast("1s").await?;
    second.settle().await?;
    second.policies().delete(&second.name).await?;
    second.policies().wait_gone(&second.name).await?;

    cp.assert("own", released()).await?;
    for object in &theirs {
        cp.assert_untouched(object).await?;
    }
    assert_eq!(second.sides(WIDGET).1.names().await?, ["own"]);
    Ok(())
}

#[tokio::test]
async fn an_agent_and_a_hub_that_both_claim_an_object_do_not_spin() -> Result<()> {
    let shared = Pair::shared().await?;
    let agent = Scenario::on(&shared, "claim-agent", Layout::Agent).await?;
    let hub = Scenario::on(&shared, "claim-hub", Layout::Hub).await?;
    let _agent_operator = agent.sync(&[WIDGET]).await?;
    agent.push(WIDGET, "a", size(1)).await?;

    // Neither can see the other's policy, so each takes the other's label for a stale one.
    let audit = shared.control_plane.audit().await?.of(WIDGET).in_namespace(&agent.name);
    let _hub_operator =
        hub.run(json!({"kinds": [WIDGET.entry()], "namespaces": {"include": [agent.name]}})).await?;
    let problem = eventually("one of them says so", async || {
        let policies = [agent.policies().get(&agent.name).await?, hub.policies().get(&hub.name).await?];
        let mut problems = policies.iter().map(|policy| policy["status"]["problems"][0].clone());
        problems.find(|problem| problem["reason"] == "Contested").context("neither does")
    });
    mentions(&problem.await?["message"], &["SyncPolicy claim-"])?;
    tokio::try_join!(agent.settle(), hub.settle())?;
    let writes = audit.writes().await?.len();
    ensure!(writes < 60, "they made {writes} writes");
    Ok(())
}

#[tokio::test]
async fn take_over_from_lifts_another_clusters_claim() -> Result<()> {
    let t = Scenario::new("take-over").await?;
    let (cp, ws) = t.sides(WIDGET);
    let (old_workspace, old_control_plane) =
        ("11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222");
    let claim =
        |cluster: &str, name: &str| annotated(RESOURCE_ID, &format!("{cluster}/take-over/{name}"), size(1));
    let source = cp.create("above", claim(old_workspace, "above")).await?;
    let copy = ws.create("below", labelled("full", claim(old_control_plane, "below"))).await?;
    cp.create("below", size(2)).await?;
    // A manifest copied under a new name carries the annotation along, but claims nothing.
    cp.create("cloned", claim(old_workspace, "above")).await?;
    let _operator = t.sync(&[WIDGET]).await?;

    let claimed = |name| json!({"name": name, "reason": "ClaimedElsewhere"});
    t.wait_status(json!({"problems": [claimed("above"), claimed("below")]})).await?;
    ws.wait_for("cloned", size(1)).await?;
    tokio::try_join!(cp.assert_untouched(&source), ws.assert_absent("above"), ws.assert_untouched(&copy))?;

    t.apply_policy(json!({"kinds": [WIDGET.entry()], "takeOverFrom": [old_workspace, old_control_plane]}))
        .await?;
    ws.wait_for("above", size(1)).await?;
    ws.wait_for("below", merged(claim(&t.control_plane.id().await?, "below"), size(2))).await?;
    cp.wait_for("above", claim(&t.workspace.id().await?, "above")).await.map(drop)
}

#[tokio::test]
async fn deleting_a_source_spares_a_copy_that_another_control_plane_claims() -> Result<()> {
    let t = Scenario::new("claimed-copy").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    let theirs = ws.annotate("a", RESOURCE_ID, "33333333-3333-4333-8333-333333333333/claimed-copy/a").await?;
    t.wait_status(json!({"problems": [{"reason": "ClaimedElsewhere"}]})).await?;

    cp.delete("a").await?;
    cp.wait_gone("a").await?;
    ws.assert_untouched(&theirs).await
}

#[tokio::test]
async fn a_second_policy_gets_an_object_only_when_the_first_lets_go() -> Result<()> {
    let t = Scenario::new("two-policies").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, _) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    let held = cp.get("a").await?;

    t.policies().apply("two-policies-b", t.policy(json!({"kinds": [WIDGET.entry()]}))).await?;
    let claimed = json!({"status": {"problems": [{"name": "a", "reason": "ClaimedElsewhere"}]}});
    t.policies().wait_for("two-policies-b", claimed).await?;
    cp.assert_untouched(&held).await?;

    t.policies().delete(&t.name).await?;
    cp.wait_for("a", json!({"metadata": {"labels": {POLICY: "two-policies-b"}, "finalizers": [FINALIZER]}}))
        .await
        .map(drop)
}

#[tokio::test]
async fn the_newer_of_two_overlapping_prefixes_is_stalled() -> Result<()> {
    let pair = Pair::shared().await?;
    let t = Scenario::on(&pair, "overlap", Layout::Hub).await?;
    let other = Pair::with_second_workspace().await?.workspace;
    let secret = json!({"stringData": {"kubeconfig": other.kubeconfig()}});
    t.home().objects(SECRET, &t.operator_namespace).create("other", secret).await?;
    let prefixed = |secret: &str, prefix: &str| {
        let workspace = json!({"kubeconfigSecretRef": {"name": secret}});
        json!({"kinds": [WIDGET.entry()], "workspace": workspace, "namespaces": {"controlPlanePrefix": prefix, "include": ["overlap", "west-overlap"]}})
    };
    let _operator = t.run(prefixed("remote", "eu-")).await?;
    t.settle().await?;

    // Its prefix begins with the first one's too, but no namespace could belong to both.
    t.policies().apply("overlap-apart", t.policy(prefixed("other", "eu-north-"))).await?;
    t.policies().apply("overlap-newer", t.policy(prefixed("other", "eu-west-"))).await?;
    let reason_is = async |name, reason| {
        let condition = r#"--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}"#;
        t.home()
            .kubectl(&["wait", "syncpolicy", name, &format!("{condition}={reason}"), "--timeout=60s"])
            .await
    };
    reason_is("overlap-newer", "Overlap").await?;
    reason_is("overlap-apart", "Synced").await?;
    t.wait_ready().await?;

    t.policies().delete(&t.name).await?;
    reason_is("overlap-newer", "Synced").await.map(drop)
}
