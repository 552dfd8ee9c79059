use super::squeezed;
use crate::harness::{Launch, prelude::*, run};

#[tokio::test]
async fn an_object_is_adopted_and_handed_back() -> Result<()> {
    let t = Scenario::new("adopt-and-back").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let before = t.mirror(WIDGET, "a", annotated("meta.helm.sh/release-name", "shop", size(1))).await?;

    let output = t.syncer_here("adopt widget/a --dry-run").await?;
    mentions(&output.stderr, &["Helm (Release shop) still manages"])?;
    mentions(
        squeezed(&output.success()?),
        &["workspace: label entigo.com/management-policy=full", "share fields, adopt"],
    )?;
    mentions(t.syncer_here("adopt widget/a").await?.failure()?, &["no terminal", "--yes"])?;
    ws.assert_untouched(&before).await?;

    mentions(
        t.syncer_here("adopt Widgets a --yes --managed-by entigo-web").await?.success()?,
        &["/a adopted"],
    )?;
    cp.assert(
        "a",
        json!({"metadata": {"finalizers": [FINALIZER], "labels": {STATE: "full", MANAGED_BY: "entigo-web"}}}),
    )
    .await?;
    ws.assert("a", merged(size(1), json!({"metadata": {"uid": before["metadata"]["uid"]}}))).await?;
    t.settle().await?;
    mentions(t.syncer_here("adopt widget/a").await?.success()?, &["needs no change"])?;

    mentions(t.syncer_here("observe widget/a --yes").await?.success()?, &["/a handed back"])?;
    cp.assert("a", json!({"metadata": {"finalizers": [], "labels": {STATE: "observed"}}})).await?;
    ws.assert("a", labelled("observed", size(1))).await.map(drop)
}

#[tokio::test]
async fn without_waiting_it_claims_only_the_label() -> Result<()> {
    let t = Scenario::new("adopt-no-wait").await?;
    let _operator = t.sync(&[CONFIG_MAP]).await?;
    for name in ["a", "b"] {
        t.mirror(CONFIG_MAP, name, json!({})).await?;
    }
    t.apply_policy(json!({"kinds": [CONFIG_MAP.entry()], "suspend": true})).await?;
    t.wait_condition("Ready", json!({"reason": "Suspended"})).await?;
    for (verb, said, label) in [("adopt", "adoption", "full"), ("observe", "handing back", "observed")] {
        let line = format!("--context workspace {verb} cm/a configmap/b ConfigMaps/a --yes --wait=false");
        let output = t.syncer_here(&line).await?;
        mentions(&output.stderr, &["SyncPolicy adopt-no-wait is suspended"])?;
        mentions(
            output.success()?,
            &[&format!("/a labelled for {said}"), &format!("/b labelled for {said}")],
        )?;
        t.sides(CONFIG_MAP).1.assert("b", labelled(label, json!({}))).await?;
    }
    Ok(())
}

#[tokio::test]
async fn several_kinds_are_adopted_with_one_summary_and_one_refusal_stops_nothing() -> Result<()> {
    let t = Scenario::new("adopt-many").await?;
    let _operator = t.run(json!({"kinds": [WIDGET.entry(), CONFIG_MAP.entry(), GADGET.with(json!({"modes": ["observed"]}))]})).await?;
    let tracked = annotations(json!({"argocd.argoproj.io/tracking-id": "apps_shop:x/y:z"}));
    let parent = t.mirror(WIDGET, "a", tracked.clone()).await?;
    let owner = WIDGET.with(json!({"name": "a", "uid": parent["metadata"]["uid"], "controller": true}));
    t.mirror(WIDGET, "child", merged(tracked.clone(), json!({"metadata": {"ownerReferences": [owner]}})))
        .await?;
    t.mirror(CONFIG_MAP, "b", tracked.clone()).await?;
    t.mirror(GADGET, "c", tracked.clone()).await?;
    t.sides(SECRET).1.create("d", tracked).await?;
    let flux =
        json!({"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux"});
    t.mirror(WIDGET, "e", labels(flux)).await?;

    mentions(t.syncer_here("adopt --argocd-app shoq").await?.failure()?, &["did you mean apps/shop?"])?;
    let output = t.syncer_here("adopt --argocd-app shop --yes").await?;
    let steps =
        ["-n apps patch applications.argoproj.io/shop", "configmap/b widget.test.example.com/a argocd"];
    mentions(&output.stdout, &steps)?;
    ensure!(!output.stdout.contains("+++"), "{}", output.stdout);
    mentions(
        output.failure()?,
        &["Secret adopt-many/d", "cannot adopt Gadget adopt-many/c", "1 of 3 objects not"],
    )?;
    t.sides(CONFIG_MAP).0.assert("b", state("full")).await?;
    t.sides(WIDGET).0.assert("e", state("observed")).await?;

    let printed = t.syncer_here("adopt widget,cm --diff --yes").await?.success()?;
    mentions(
        printed,
        &["+++", "/e adopted", "-n flux patch kustomizations.kustomize.toolkit.fluxcd.io/apps"],
    )?;
    mentions(
        t.syncer_here("observe widget/a cm/b --yes").await?.success()?,
        &["/a handed back", "/b handed back"],
    )?;
    mentions(t.syncer_here("observe all --yes").await?.success()?, &["/e handed back", "/a needs no change"])
}

/// Makes a child that copied its parent's marks, and takes its owner reference off as a restore would.
async fn restored_child(t: &Scenario) -> Result<()> {
    let (cp, ws) = t.sides(WIDGET);
    let parent = t.push(WIDGET, "parent", size(1)).await?["metadata"].take();
    let owner = WIDGET.with(json!({"name": "parent", "uid": parent["uid"], "controller": true}));
    let copied =
        json!({"labels": parent["labels"], "annotations": parent["annotations"], "ownerReferences": [owner]});
    t.mirror(WIDGET, "child", json!({"metadata": copied})).await?;
    cp.wait_until("child", |mirror| {
        mentions(&mirror["metadata"]["annotations"], &["sync.entigo.com/inherited"])
    })
    .await?;
    mentions(t.syncer_here("explain widget/child").await?.success()?, &["that of its owner, Widget parent"])?;
    ws.patch("child", json!({"metadata": {"ownerReferences": null}})).await?;
    cp.wait_for("child", labels(json!({OWNER_NAME: null}))).await.map(drop)
}

#[tokio::test]
async fn an_inherited_label_is_explained_and_adoption_makes_it_count() -> Result<()> {
    let t = Scenario::new("adopt-inherited").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    restored_child(&t).await?;
    mentions(
        t.syncer_here("explain widget/child").await?.success()?,
        &["Inherited:", "`syncer adopt` makes it"],
    )?;
    t.syncer_here("adopt widget/child --yes").await?.success()?;
    let (cp, ws) = t.sides(WIDGET);
    cp.assert("child", labels(json!({STATE: "full"}))).await?;
    mentions(&ws.get("child").await?["metadata"]["annotations"][RESOURCE_ID], &["/adopt-inherited/child"])
}

#[tokio::test]
async fn keep_chooses_whose_content_stays() -> Result<()> {
    let t = Scenario::new("adopt-keep").await?;
    let (cp, ws) = t.sides(WIDGET);
    for name in ["ours", "theirs"] {
        cp.create(name, size(1)).await?;
        ws.create(name, size(2)).await?;
    }
    let _operator = t.sync(&[WIDGET]).await?;
    let output = t.syncer_here("adopt widget/ours --yes").await?;
    mentions(&output.stderr, &["--keep workspace"])?;
    mentions(output.success()?, &["-  size: 2\n+  size: 1\n"])?;
    t.syncer_here("adopt widget/theirs --keep workspace --yes").await?.success()?;
    for side in [cp, ws] {
        side.assert("ours", size(1)).await?;
        side.assert("theirs", merged(size(2), annotations(json!({DISPLACED: null})))).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_selector_imports_what_the_control_plane_lacks() -> Result<()> {
    let t = Scenario::new("adopt-imports").await?;
    let namespace = "adopt-imports-lost";
    t.workspace.create_namespace(namespace).await?;
    let (cp, ws) = t.sides_in(SECRET, namespace);
    let secret =
        |tier: &str| json!({"metadata": {"labels": {"tier": tier}}, "data": {"key": "aHVudGVyMg=="}});
    ws.create("stray", labelled("full", secret("prod"))).await?;
    ws.create("unseen", secret("prod")).await?;
    let other = ws.create("other", secret("test")).await?;
    let _operator = t.run(json!({"kinds": [SECRET.entry()], "namespaces": {"include": [namespace]}})).await?;

    let line = format!("adopt secrets -l tier=prod -A --policy {} --yes", t.name);
    let printed = t.syncer(&line).await?.success()?;
    ensure!(printed.contains("import") && !printed.contains("aHVudGVyMg"), "{printed}");
    for name in ["stray", "unseen"] {
        cp.assert(name, merged(secret("prod"), state("full"))).await?;
        ws.assert(name, labelled("full", secret("prod"))).await?;
    }
    cp.assert_absent("other").await?;
    ws.assert_untouched(&other).await
}

#[tokio::test]
async fn it_says_why_an_object_cannot_be_adopted() -> Result<()> {
    let t = Scenario::new("adopt-refuses").await?;
    t.apply_policy(json!({"kinds": [WIDGET.entry(), CONFIG_MAP.with(json!({"modes": ["observed"]}))]}))
        .await?;
    let (cp, ws) = t.sides(WIDGET);
    let parent = ws.create("parent", size(1)).await?;
    let owner = WIDGET.with(json!({"name": "parent", "uid": parent["metadata"]["uid"], "controller": true}));
    let child = ws.create("child", json!({"metadata": {"ownerReferences": [owner]}})).await?;
    ws.create("ignored", labels(json!({IGNORE: "true"}))).await?;
    ws.create("claimed", annotated(RESOURCE_ID, "old/adopt-refuses/claimed", size(1))).await?;
    cp.create("orphan", labelled("observed", size(1))).await?;
    t.sides(CONFIG_MAP).1.create("settings", json!({})).await?;
    for (object, why) in [
        ("widget/child", "Widget parent controls it"),
        ("widget/ignored", "sync.entigo.com/ignore=true"),
        ("widget/claimed", "takeOverFrom"),
        ("widget/orphan", "not in the workspace"),
        ("widget/absent", "neither cluster"),
        ("cm/settings", "add full to its modes"),
        ("wigdet/child", "did you mean Widget?"),
        ("widget", "name an object"),
        ("--argocd-app shop", "no object of Argo CD application shop"),
        ("widget team-a/parent", "the namespace with -n"),
        ("widget --selector=", "empty"),
        ("widget -l a=b -A", "cannot be used with"),
        ("widget/parent --timeout 1s", "the operator has not acted"),
    ] {
        mentions(t.syncer_here(&format!("adopt {object} --yes")).await?.failure()?, &[why])?;
    }
    ws.assert_untouched(&child).await
}

#[tokio::test]
async fn an_object_deleted_after_the_preview_is_not_adopted() -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, "adopt-overtaken", Layout::Hub).await?;
    let operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push(WIDGET, "a", size(1)).await?;
    drop(operator);
    // The source keeps its finalizer, so the label full would now let its deletion through.
    let handed_back = ws.label("a", MANAGEMENT_POLICY, "observed").await?;
    let gate = Gate::start(&t.workspace).await?;
    t.connect_through(&gate.cluster).await?;
    let rehearsal = gate.hold(|call| call.query.contains("dryRun"));
    let overtake = async move {
        rehearsal.caught().await?;
        cp.delete("a").await
    };
    let (output, _) = tokio::try_join!(t.syncer_here("adopt widget/a --yes --wait=false"), overtake)?;
    mentions(output.failure()?, &["being deleted"])?;
    ws.assert_untouched(&handed_back).await
}

#[tokio::test]
async fn a_hubs_administrator_can_plan_adopt_and_release_under_admission() -> Result<()> {
    let t = Scenario::on(&Pair::start().await?, "adopt-admission", Layout::Hub).await?;
    let (cp, ws) = t.sides(WIDGET);
    cp.create("a", size(1)).await?;
    ws.create("a", size(2)).await?;
    let policies = concat!(env!("CARGO_MANIFEST_DIR"), "/config/admission");
    t.control_plane.kubectl(&["apply", "-k", policies]).await?;
    let spec = json!({"kinds": [WIDGET.entry()]});
    t.apply_policy(spec.clone()).await?;
    let exempt = t.control_plane.as_admin("system:serviceaccount:syncer-system:syncer")?;
    let mut operator =
        Launch::new(exempt).args(&["--namespace", &t.operator_namespace]).echo_log().start()?;
    cp.wait_for("a", state("observed")).await?;
    eventually("mirrors are read-only", async || {
        let edit = cp.annotate("a", "probe", "x").await;
        mentions(edit.err().map(|error| format!("{error:#}")).unwrap_or_default(), &["read-only mirror"])
    })
    .await?;

    operator.kill();
    ws.patch("a", size(3)).await?;
    mentions(t.syncer_with("plan", &spec).await?.success()?, &["update mirror (not checked)\n"])?;
    operator.restart()?;
    cp.wait_for("a", size(3)).await?;
    t.syncer("adopt widget/a -n adopt-admission --keep workspace --yes").await?.success()?;
    cp.assert("a", merged(size(3), state("full"))).await?;
    ws.assert("a", size(3)).await?;

    // Admission keeps the administrator from editing the mirror, so it is imported again.
    restored_child(&t).await?;
    mentions(
        t.syncer_here("adopt widget/child --yes").await?.success()?,
        &["delete the mirror", "/child adopted"],
    )?;
    for name in ["child", "parent"] {
        cp.delete(name).await?;
        cp.wait_gone(name).await?;
    }

    t.mirror(WIDGET, "b", size(1)).await?;
    operator.kill();
    let why = "only the syncer's users may release a mirror";
    let rehearsal = t.syncer("release adopt-admission --dry-run").await?.failure()?;
    mentions(rehearsal, &["1 of 2 objects cannot be released", why])?;
    cp.assert("a", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    mentions(t.syncer("release adopt-admission --yes").await?.failure()?, &["1 of 2 objects released", why])?;
    cp.assert("a", json!({"metadata": {"finalizers": []}})).await?;

    // The manual's way out for a mirror that no operator looks after.
    let delete = ["delete", "widget/b", "-n", &t.name];
    ensure!(t.control_plane.kubectl(&delete).await.is_err(), "a mirror was deleted");
    let exempt = ["--as=system:serviceaccount:syncer-system:syncer", "--as-group=system:masters"];
    t.control_plane.kubectl(&[&delete[..], &exempt].concat()).await.map(drop)
}

#[tokio::test]
async fn a_tool_that_deploys_to_the_control_plane_is_not_retired() -> Result<()> {
    let t = Scenario::new("adopt-live-tool").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let tracked = |application: &str, name: &str| {
        let id = format!("{application}:test.example.com/Widget:{}/{name}", t.name);
        annotated("argocd.argoproj.io/tracking-id", &id, size(1))
    };
    t.sides(WIDGET).0.by("argocd-controller").create("source", tracked("from-git", "source")).await?;
    t.sides(WIDGET).1.wait_for("source", json!({})).await?;
    t.mirror(WIDGET, "running", tracked("legacy", "running")).await?;
    let printed = t.syncer_here("adopt all --yes").await?.success()?;
    ensure!(printed.contains("legacy") && !printed.contains("from-git"), "{printed}");
    Ok(())
}

#[tokio::test]
async fn an_adopted_copy_is_protected_until_its_tool_is_retired_or_it_is_handed_back() -> Result<()> {
    const KEEP: &str = "helm.sh/resource-policy";
    let t = Scenario::new("adopt-protects").await?.with_safe_defaults();
    let flux =
        json!({"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": "flux-system"});
    let chart = ["retired", "returned"]
        .map(|name| CONFIG_MAP.with(json!({"metadata": {"name": name, "labels": flux}})));
    t.install_release("shop", &chart).await?;
    let _operator = t.sync(&[CONFIG_MAP]).await?;
    let (cp, ws) = t.sides(CONFIG_MAP);
    let printed = t.syncer_here("adopt --helm-release shop --yes").await?.success()?;
    mentions(printed, &["-n flux-system delete secret -l"])?;
    for name in ["retired", "returned"] {
        ws.wait_for(name, annotated(KEEP, "keep", labels(json!({PROTECTED: "true"})))).await?;
    }

    let marks = json!({
        "labels": {"helm.toolkit.fluxcd.io/name": null, "helm.toolkit.fluxcd.io/namespace": null},
        "annotations": {"meta.helm.sh/release-name": null, "meta.helm.sh/release-namespace": null},
    });
    cp.patch("retired", json!({"metadata": marks})).await?;
    ws.wait_for("retired", merged(annotations(json!({KEEP: null})), labels(json!({PROTECTED: null}))))
        .await?;
    t.syncer_here("observe configmap/returned --yes").await?.success()?;
    ws.assert("returned", annotations(json!({KEEP: null}))).await.map(drop)
}

#[tokio::test]
async fn many_objects_cost_a_dry_run_and_a_write_for_each_step_and_no_read_each() -> Result<()> {
    const COUNT: usize = 40;
    let t = Scenario::new("adopt-cost").await?;
    let (cp, ws) = t.sides(WIDGET);
    let names: Vec<_> = (0..COUNT).map(|index| format!("w{index}")).collect();
    futures::future::try_join_all(names.iter().map(|name| ws.create(name, size(1)))).await?;
    let _operator = t.sync(&[WIDGET]).await?;
    for (line, result, each) in [("adopt", "full", 6), ("observe", "observed", 4)] {
        t.settle().await?;
        let audits = [t.control_plane.audit().await?, t.workspace.audit().await?];
        // The reads of the usual administrator are not in the audit log.
        let mut command =
            t.admin_command(&format!("{line} widgets --all --yes -n {0} --policy {0}", t.name))?;
        command.env("KUBECONFIG", t.home().as_admin(&t.user)?.kubeconfig_file()?);
        run(command, "").await?.success()?;
        ensure!(cp.list().await?.iter().all(|object| object["metadata"]["labels"][STATE] == result));
        let mut requests = Vec::new();
        for audit in audits {
            requests.extend(audit.of(WIDGET).in_namespace(&t.name).requests().await?);
        }
        requests.retain(|request| !matches!(request.verb.as_str(), "list" | "watch"));
        // One watch may be a little behind the other, and a pair is then read from the servers.
        let of_one: Vec<_> = requests.iter().filter(|request| request.name == "w0").collect();
        ensure!(
            requests.len() < (each + 1) * COUNT,
            "{line}: {} requests, such as {of_one:#?}",
            requests.len()
        );
    }
    Ok(())
}
