//! A pair remembers which source and copy belong together, and what was deleted on purpose stays deleted.

use crate::harness::prelude::*;

/// `object` as `kubectl get -o yaml` and `kubectl create` would carry it over.
fn exported(object: &Value) -> Value {
    let gone =
        json!({"uid": null, "resourceVersion": null, "managedFields": null, "name": null, "namespace": null});
    merged(object.clone(), json!({"metadata": gone}))
}

/// Takes a source out of the control plane as a lost database would, with its finalizer still on.
async fn lose(sources: &Objects, name: &str) -> Result<()> {
    sources.delete(name).await?;
    sources.patch(name, json!({"metadata": {"finalizers": null}})).await?;
    sources.wait_gone(name).await
}

#[tokio::test]
async fn a_copy_is_made_again_only_on_a_live_read_and_never_in_silence() -> Result<()> {
    let t = Scenario::new("made-again").await?;
    let control_plane = t.gate_remote().await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    t.push_many(WIDGET, 2).await?;
    operator.kill();
    ws.delete("n000").await?;
    operator.restart()?;
    cp.wait_event("n000", "Recreated").await?;
    operator.wait_metric("syncer_recreated_total", &[("policy", &t.name)], 1.0).await?;
    t.settle().await?;

    let lag = control_plane.hold_events(WIDGET);
    lose(&cp, "n001").await?;
    let reads = control_plane.count(|call| call.path.ends_with("/widgets/n001"));
    ws.delete("n001").await?;
    reads.caught().await?;
    drop(lag);
    t.wait_status(json!({"summary": {"full": 1, "orphaned": 0}})).await?;
    ws.assert_absent("n001").await
}

#[tokio::test]
async fn a_source_deletes_only_the_copy_that_was_made_from_it() -> Result<()> {
    let t = Scenario::new("another-source").await?;
    let mut operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let copy = t.push(WIDGET, "db", size(1)).await?;
    operator.kill();
    lose(&cp, "db").await?;
    cp.create("db", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    cp.delete("db").await?;
    operator.restart()?;
    cp.wait_gone("db").await?;
    ws.assert_untouched(&copy).await?;

    // A source that has adopted the copy does delete it, even if it changed nothing else.
    let source = cp.create("db", size(1)).await?;
    let uid = source["metadata"]["uid"].as_str().context("it has no UID")?;
    ws.wait_until("db", |copy| mentions(&copy["metadata"]["annotations"][MADE_FROM], &[uid])).await?;
    cp.delete("db").await?;
    ws.wait_gone("db").await
}

#[tokio::test]
async fn what_the_workspace_took_back_and_deleted_stays_deleted() -> Result<()> {
    let t = Scenario::new("taken-back").await?;
    let selected = json!({"matchLabels": {"taken-back": "no"}});
    let (retired, namespaces) = ("taken-back-retired", t.sides(NAMESPACE));
    t.create_namespace(retired).await?;
    for name in [&t.name, retired] {
        tokio::try_join!(
            namespaces.0.label(name, "taken-back", "no"),
            namespaces.1.label(name, "taken-back", "no")
        )?;
    }
    let kinds = json!([WIDGET.entry(), GADGET.with(json!({"modes": ["full"]}))]);
    let mut operator = t
        .run(json!({"kinds": kinds, "namespaces": {"include": [t.name, retired], "selector": selected}}))
        .await?;
    let ((widgets, copies), (gadgets, gadget_copies)) = (t.sides(WIDGET), t.sides(GADGET));
    let (sources_there, copies_there) = t.sides_in(WIDGET, retired);
    t.push(WIDGET, "labelled-full", labelled("full", size(1))).await?;
    t.push(WIDGET, "ignored", size(1)).await?;
    t.push(GADGET, "never-mirrored", size(1)).await?;
    sources_there.create("db", size(1)).await?;
    copies_there.wait_for("db", json!({})).await?;

    copies.label("labelled-full", MANAGEMENT_POLICY, "observed").await?;
    copies.label("ignored", IGNORE, "true").await?;
    gadget_copies.label("never-mirrored", MANAGEMENT_POLICY, "observed").await?;
    namespaces.1.label(retired, "taken-back", ()).await?;
    let pairs = [
        (&widgets, &copies, "labelled-full"),
        (&widgets, &copies, "ignored"),
        (&gadgets, &gadget_copies, "never-mirrored"),
        (&sources_there, &copies_there, "db"),
    ];
    for (sources, _, name) in pairs {
        sources.wait_for(name, json!({"metadata": {"finalizers": []}})).await?;
    }
    operator.kill();
    for (_, copies, name) in pairs {
        copies.delete(name).await?;
    }
    namespaces.1.label(retired, "taken-back", "no").await?;
    operator.restart()?;
    t.wait_status(json!({"summary": {"full": 0, "orphaned": 4}})).await?;
    for (_, copies, name) in pairs {
        copies.assert_absent(name).await?;
    }

    widgets.label("ignored", MANAGEMENT_POLICY, "full").await?;
    t.syncer(&format!("orphans {} --name labelled-full --provision --yes", t.name)).await?.success()?;
    tokio::try_join!(copies.wait_for("ignored", size(1)), copies.wait_for("labelled-full", size(1))).map(drop)
}

#[tokio::test]
async fn an_exported_source_is_a_new_object_under_another_name_or_namespace() -> Result<()> {
    let t = Scenario::new("exported").await?;
    t.create_namespace("exported-too").await?;
    let _operator = t
        .run(json!({"kinds": [WIDGET.entry()], "namespaces": {"include": [t.name, "exported-too"]}}))
        .await?;
    let original = t.push(WIDGET, "db", size(1)).await?;
    let export = exported(&t.sides(WIDGET).0.get("db").await?);
    let from_earlier_release = merged(export.clone(), annotations(json!({SENT_AS: null})));
    for (namespace, name, export) in [
        ("exported-too", "db", &export),
        ("exported", "renamed", &export),
        ("exported-too", "old", &from_earlier_release),
    ] {
        let (cp, ws) = t.sides_in(WIDGET, namespace);
        cp.create(name, export.clone()).await?;
        ws.wait_for(name, size(1)).await?;
        cp.delete(name).await?;
        tokio::try_join!(cp.wait_gone(name), ws.wait_gone(name))?;
        assert_eq!(cp.events(name, "Recreated").await?, [Value::Null; 0]);
    }
    t.sides(WIDGET).1.assert_untouched(&original).await
}

#[tokio::test]
async fn a_restore_object_by_object_pauses_an_operator_that_starts_afresh() -> Result<()> {
    let t = Scenario::hub("restored-objects").await?;
    let mut operator = t.sync(&[WIDGET, CONFIG_MAP]).await?;
    let ((cp, ws), (settings, copies_of_settings)) = (t.sides(WIDGET), t.sides(CONFIG_MAP));
    t.push(WIDGET, "db", json!({"spec": {"size": 1, "removed": true}})).await?;
    let unchanged = t.push(WIDGET, "unchanged", size(1)).await?;
    t.push(CONFIG_MAP, "deleted", json!({})).await?;
    let mut backup = Vec::new();
    for (sources, name) in [(&cp, "db"), (&cp, "unchanged"), (&settings, "deleted")] {
        backup.push((sources, name, exported(&sources.get(name).await?)));
    }
    cp.patch("db", json!({"spec": {"size": 9, "removed": null}})).await?;
    ws.wait_for("db", size(9)).await?;
    ws.by("provider").patch("db", json!({"spec": {"chosen": "by-provider"}})).await?;
    settings.delete("deleted").await?;
    settings.wait_gone("deleted").await?;

    operator.kill();
    tokio::try_join!(lose(&cp, "db"), lose(&cp, "unchanged"))?;
    for (sources, name, object) in backup {
        sources.create(name, object).await?;
    }
    t.policies().annotate(&t.name, APPROVE_DELETIONS, "from-before-the-restore").await?;
    let (_, audit) = t.audits().await?;
    operator.restart()?;
    mentions(t.wait_not_ready("Restored").await?, &["syncer resume"])?;
    t.policies().wait_for(&t.name, annotations(json!({APPROVE_DELETIONS: null}))).await?;
    t.wait_condition("Stalled", json!({"status": "True", "reason": "Restored"})).await?;
    let restored = t.wait_status(json!({})).await?["restored"].take();
    t.policies().annotate(&t.name, RESUME, "yes").await?;
    eventually("the wrong token is named", async || {
        mentions(t.wait_not_ready("Restored").await?, &["\"yes\"", "not the token"])
    })
    .await?;
    operator.restart()?;
    t.settle().await?;
    t.wait_status(json!({"restored": restored})).await?;
    let resume = format!("resume {}", t.name);
    mentions(
        t.syncer(&format!("{resume} --dry-run")).await?.success()?,
        &["update copy", "create copy again"],
    )?;
    audit.assert_no_writes().await?;

    t.syncer(&format!("{resume} --keep workspace --yes")).await?.success()?;
    t.wait_ready().await?;
    t.wait_status(json!({"restored": null, "summary": {"full": 2, "orphaned": 1, "problems": 0}})).await?;
    cp.assert("db", json!({"spec": {"size": 9, "removed": null, "chosen": null}})).await?;
    t.settle().await?;
    ws.assert("db", json!({"spec": {"size": 9, "removed": null, "chosen": "by-provider"}})).await?;
    ws.assert("unchanged", same_uid(&unchanged)).await?;
    copies_of_settings.assert_absent("deleted").await?;
    t.assert_silent_restart(&mut operator).await?;
    mentions(t.syncer(&format!("{resume} --yes")).await?.failure()?, &[&t.name, "not paused"])
}
