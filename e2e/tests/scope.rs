//! Which objects a policy covers, and where their counterparts live.

use crate::harness::prelude::*;

#[tokio::test]
async fn a_kinds_selector_reads_the_source() -> Result<()> {
    let t = Scenario::new("kind-selector").await?;
    let _operator = t
        .run(json!({"kinds": [WIDGET.with(json!({"selector": {"matchLabels": {"tier": "prod"}}}))]}))
        .await?;
    let (cp, ws) = t.sides(WIDGET);
    let prod = merged(size(1), labels(json!({"tier": "prod"})));
    let unselected = cp.create("dev-above", size(1)).await?;
    ws.create("dev-below", size(1)).await?;
    t.push(WIDGET, "full", prod.clone()).await?;
    t.mirror(WIDGET, "observed", prod.clone()).await?;

    // On a copy the label is only drift.
    tokio::try_join!(ws.label("full", "tier", "dev"), cp.label("observed", "tier", "dev"))?;
    let (copy, _) = tokio::try_join!(ws.wait_for("full", prod.clone()), cp.wait_for("observed", prod))?;

    tokio::try_join!(cp.label("full", "tier", "dev"), ws.label("observed", "tier", "dev"))?;
    tokio::try_join!(cp.wait_for("full", released()), cp.wait_for("observed", released()))?;
    cp.delete("full").await?;
    t.settle().await?;
    tokio::try_join!(ws.assert_untouched(&copy), cp.assert_untouched(&unselected))?;
    tokio::try_join!(ws.assert_absent("dev-above"), cp.assert_absent("dev-below")).map(drop)
}

#[tokio::test]
async fn the_ignore_label_on_either_side_takes_a_pair_out() -> Result<()> {
    let t = Scenario::new("ignore-label").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    for (name, side) in [("above", &cp), ("below", &ws)] {
        t.push(WIDGET, name, size(1)).await?;
        side.label(name, IGNORE, "true").await?;
        cp.wait_for(name, released()).await?;
        cp.patch(name, size(2)).await?;
    }
    t.settle().await?;
    for (name, side) in [("above", &cp), ("below", &ws)] {
        ws.assert(name, size(1)).await?;
        side.label(name, IGNORE, ()).await?;
        ws.wait_for(name, size(2)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn namespaces_are_chosen_by_glob_exclusion_and_label() -> Result<()> {
    let t = Scenario::new("ns-choice").await?;
    let chosen = labels(json!({"synced": "ns-choice"}));
    let (cp_namespaces, ws_namespaces) = t.sides(NAMESPACE);
    for (namespace, fields) in
        [("ns-choice-a", &chosen), ("ns-choice-sandbox", &chosen), ("ns-choice-plain", &json!({}))]
    {
        ws_namespaces.create(namespace, fields.clone()).await?;
        t.workspace.objects(WIDGET, namespace).create("a", size(1)).await?;
    }
    cp_namespaces.create("ns-choice-new", chosen.clone()).await?;
    t.control_plane.objects(WIDGET, "ns-choice-new").create("a", size(1)).await?;
    let namespaces = json!({
        "include": ["ns-choice-*"],
        "exclude": ["*-sandbox"],
        "selector": {"matchLabels": {"synced": "ns-choice"}},
        "labels": {"made-by": "syncer"},
    });
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "namespaces": namespaces})).await?;

    t.wait_status(json!({"summary": {"full": 1, "observed": 1}})).await?;
    let created = merged(chosen, labels(json!({"made-by": "syncer"})));
    cp_namespaces.wait_for("ns-choice-a", created.clone()).await?;
    ws_namespaces.wait_for("ns-choice-new", created).await?;
    t.workspace.objects(WIDGET, "ns-choice-new").wait_for("a", size(1)).await?;
    t.control_plane.objects(WIDGET, "ns-choice-a").wait_for("a", size(1)).await?;
    cp_namespaces.assert_absent("ns-choice-sandbox").await?;
    cp_namespaces.assert_absent("ns-choice-plain").await?;

    ws_namespaces.label("ns-choice-plain", "synced", "ns-choice").await?;
    ws_namespaces.label("ns-choice-a", "synced", ()).await?;
    t.control_plane.objects(WIDGET, "ns-choice-plain").wait_for("a", state("observed")).await?;
    t.control_plane.objects(WIDGET, "ns-choice-a").wait_for("a", released()).await.map(drop)
}

#[tokio::test]
async fn system_namespaces_match_only_by_their_exact_name() -> Result<()> {
    let t = Scenario::new("system-namespaces").await?;
    let own = labels(json!({TEST_LABEL: t.name}));
    for namespace in ["kube-public", "kube-node-lease", &t.operator_namespace, &t.name] {
        t.workspace.objects(GADGET, namespace).create(&t.name, own.clone()).await?;
    }
    let kind = GADGET.with(json!({"selector": {"matchLabels": {TEST_LABEL: t.name}}}));
    let _operator = t.run(json!({"kinds": [kind], "namespaces": {"include": ["*", "kube-public"]}})).await?;
    t.settle().await?;

    let mirrors = t.control_plane.objects(GADGET, "").select(&format!("{POLICY}={}", t.name)).await?;
    let namespaces: Vec<_> = mirrors.iter().map(|mirror| &mirror["metadata"]["namespace"]).collect();
    assert_eq!(namespaces, ["kube-public", &t.name]);
    Ok(())
}

#[tokio::test]
async fn a_missing_namespace_is_a_problem_when_it_may_not_be_created() -> Result<()> {
    let t = Scenario::new("ns-missing").await?;
    t.control_plane.create_namespace("ns-missing-below").await?;
    let (cp, ws) = t.sides_in(WIDGET, "ns-missing-below");
    let namespaces = json!({"include": ["ns-missing-below"], "createMissing": false});
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "namespaces": namespaces})).await?;

    cp.create("a", size(1)).await?;
    mentions(cp.wait_problem("a", "NamespaceMissing").await?, &["ns-missing-below"])?;
    t.workspace.create_namespace("ns-missing-below").await?;
    ws.wait_for("a", size(1)).await?;
    cp.wait_no_problem("a").await.map(drop)
}

#[tokio::test]
async fn a_prefix_maps_namespaces_both_ways() -> Result<()> {
    let t = Scenario::new("prefix").await?;
    let _operator =
        t.run(json!({"kinds": [WIDGET.entry()], "namespaces": {"controlPlanePrefix": "prod-"}})).await?;
    let ((unprefixed, ws), cp) = (t.sides(WIDGET), t.control_plane.objects(WIDGET, "prod-prefix"));
    let bystander = unprefixed.create("bystander", size(1)).await?;

    ws.create("up", size(1)).await?;
    cp.wait_for("up", annotations(json!({RESOURCE_ID: format!("{}/prefix/up", t.workspace.id().await?)})))
        .await?;
    cp.create("down", size(1)).await?;
    let source = format!("{}/prod-prefix/down", t.control_plane.id().await?);
    ws.wait_for("down", annotations(json!({RESOURCE_ID: source}))).await?;
    cp.delete("down").await?;
    cp.wait_gone("down").await?;

    assert_eq!(ws.names().await?, ["up"]);
    unprefixed.assert_untouched(&bystander).await?;
    t.policies().delete(&t.name).await?;
    cp.wait_for("up", released()).await.map(drop)
}

#[tokio::test]
async fn what_a_cluster_makes_for_itself_stays_out() -> Result<()> {
    let t = Scenario::new("own-objects").await?;
    let kinds = [CONFIG_MAP, SECRET, SERVICE_ACCOUNT];
    let [maps, secrets, accounts] = kinds.map(|kind| t.sides(kind).1);
    tokio::try_join!(maps.wait_for("kube-root-ca.crt", json!({})), accounts.wait_for("default", json!({})))?;
    let token = json!({"type": "kubernetes.io/service-account-token"});
    secrets.create("token", annotated("kubernetes.io/service-account.name", "default", token)).await?;
    secrets.create("sh.helm.release.v1.web.v1", json!({"type": "helm.sh/release.v1"})).await?;

    let entries = kinds.map(|kind| kind.with(json!({"modes": ["full", "observed"]})));
    let namespaces = json!({"include": [t.name, t.operator_namespace]});
    let _operator = t.run(json!({"kinds": entries, "namespaces": namespaces})).await?;
    for kind in kinds {
        t.mirror(kind, "ordinary", json!({})).await?;
    }
    t.settle().await?;
    for kind in kinds {
        assert_eq!(t.sides(kind).0.names().await?, ["ordinary"]);
    }
    t.control_plane.objects(SECRET, &t.operator_namespace).assert_absent("remote").await
}

#[tokio::test]
async fn sensitive_kinds_are_not_mirrored_unless_asked_for() -> Result<()> {
    let t = Scenario::new("sensitive-kinds").await?;
    let kinds = [SECRET, SERVICE_ACCOUNT, ROLE];
    let _operator = t.sync(&kinds).await?;
    for kind in kinds {
        t.sides(kind).1.create("private", json!({})).await?;
        t.push(kind, "pushed", json!({})).await?;
    }
    t.settle().await?;
    for kind in kinds {
        assert_eq!(t.sides(kind).0.names().await?, ["pushed"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_whose_namespaces_match_nothing_says_so_until_one_does() -> Result<()> {
    let t = Scenario::new("no-match").await?;
    let namespaces = json!({"include": ["no-match-*"]});
    let _operator = t.run(json!({"kinds": [WIDGET.entry()], "namespaces": namespaces})).await?;
    let says_so = |policy: &Value| mentions(&policy["status"]["conditions"], &["matches no namespace"]);
    t.policies().wait_until(&t.name, says_so).await?;
    t.control_plane.create_namespace("no-match-a").await?;
    t.wait_condition("Ready", json!({"message": "1 kind in step"})).await.map(drop)
}
