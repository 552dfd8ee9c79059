//! How an administrator makes each change, and undoes it so that the next round finds the world as it was.

use std::time::Duration;

use http::Method;
use tokio::time::sleep;

use super::object::{CHILD, annotation, is_deleting, items, label};
use super::schedule::{Change, PolicyEdit, Round};
use super::testbed::Testbed;
use super::users::{TEARDOWN, random_content, wait_resuming, wait_unblocking};
use super::world::Side;
use super::{administrator, matrix};
use crate::harness::prelude::*;
use crate::harness::{ApiError, eventually_within};

/// Lets the operator act on one step before the next, and keeps their order clear in the audit log.
const PAUSE: Duration = Duration::from_millis(500);
/// How long an administrator watches a CRD hang before forcing its deletion through.
const CRD_PATIENCE: Duration = Duration::from_secs(3);

/// The names of the round's own full pairs. The users leave them alone, so what must become of them is clear.
pub fn source_names(round: &Round) -> Vec<String> {
    let count = if round.change == Change::DeleteMany { 8 } else { 3 };
    (0..count).map(|index| format!("database-{}-{index}", round.number)).collect()
}

fn child_name(round: &Round) -> String {
    format!("child-{}", round.number)
}

/// Creates the round's own objects.
pub async fn prepare(testbed: &Testbed, round: &Round) -> Result<()> {
    let [sources, copies] = Side::BOTH.map(|side| testbed.objects(&round.target, side));
    let mut random = round.random.clone();
    for name in source_names(round) {
        sources.create(&name, random_content(sources.kind, &mut random)).await?;
    }
    if round.change == Change::DropOwner {
        copies.create(&child_name(round), merged(child(), owner_reference(testbed, round).await?)).await?;
    }
    Ok(())
}

/// The part of the change that comes just before the fault.
pub async fn begin(testbed: &Testbed, round: &Round) -> Result<()> {
    if round.change == Change::DeleteMany {
        let sources = testbed.objects(&round.target, Side::ControlPlane);
        for name in &source_names(round)[..2] {
            sources.delete(name).await?;
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

/// The part that comes during the fault.
pub async fn make(testbed: &Testbed, round: &Round) -> Result<()> {
    let target = &round.target;
    match round.change {
        Change::DeleteSources | Change::DeleteMany | Change::DeleteThenUndo => {
            delete_sources(testbed, round).await?;
        }
        Change::DeleteOrphaning => {
            let (sources, options) =
                (testbed.objects(target, Side::ControlPlane), json!({"propagationPolicy": "Orphan"}));
            for name in source_names(round) {
                sources.cluster.request(Method::DELETE, &sources.path(&name), &options).await?;
            }
        }
        Change::DeleteThenAllow => {
            delete_sources(testbed, round).await?;
            sleep(PAUSE).await;
            annotate_namespace(testbed, round, ALLOW_DELETION, Some("true")).await?;
        }
        Change::DeleteThenDetach => {
            delete_sources(testbed, round).await?;
            sleep(PAUSE).await;
            let sources = testbed.objects(target, Side::ControlPlane);
            for name in source_names(round) {
                unless_gone(sources.annotate(&name, RECONCILE_POLICY, "detach-on-delete").await)?;
            }
        }
        Change::DetachNamespace => {
            annotate_namespace(testbed, round, RECONCILE_POLICY, Some("detach-on-delete")).await?;
            sleep(PAUSE).await;
            delete_sources(testbed, round).await?;
        }
        Change::EditPolicy(edit) => {
            edit_policy(testbed, round, edit).await?;
            sleep(PAUSE).await;
            delete_sources(testbed, round).await?;
        }
        Change::DeleteNamespace(side) => {
            testbed
                .cluster(target.cluster(side))
                .objects(NAMESPACE, "")
                .delete(&target.namespace(side))
                .await?;
        }
        Change::DeleteCrd(side) => replace_crd(testbed, round, side).await?,
        Change::DropOwner => {
            // Backup tools restore an object under a new UID, and without its owner references.
            let children = testbed.objects(target, Side::Workspace);
            children.delete(&child_name(round)).await?;
            children.create(&child_name(round), child()).await?;
        }
        Change::EditTerminating => {
            let ([sources, copies], mut random) =
                (Side::BOTH.map(|side| testbed.objects(target, side)), round.random.clone().fork());
            for name in source_names(round) {
                copies.patch(&name, json!({"metadata": {"finalizers": [TEARDOWN]}})).await?;
                copies.delete(&name).await?;
                sources.patch(&name, random_content(target.kind, &mut random)).await?;
            }
        }
    }
    Ok(())
}

/// Waits until the operator has dealt with the change, and undoes what would outlast the round.
pub async fn finish(testbed: &Testbed, round: &Round) -> Result<()> {
    let (target, policy) = (&round.target, &round.target.policy);
    match round.change {
        Change::DeleteSources
        | Change::DeleteMany
        | Change::DeleteThenDetach
        | Change::DeleteOrphaning
        | Change::EditTerminating
        | Change::DeleteCrd(_) => {}
        Change::DeleteThenAllow => {
            wait_until_sources_are_gone(testbed, round).await?;
            annotate_namespace(testbed, round, ALLOW_DELETION, None).await?;
        }
        Change::DeleteThenUndo => undo_deletions(testbed, round).await?,
        Change::DetachNamespace => {
            wait_until_sources_are_gone(testbed, round).await?;
            annotate_namespace(testbed, round, RECONCILE_POLICY, None).await?;
        }
        Change::EditPolicy(edit) => {
            let (definitions, name) = testbed.definition(policy);
            wait_unblocking(testbed, "the operator has acted on the policy's edit", async || {
                if edit.deletes_policy() {
                    definitions.assert_absent(name).await?;
                } else {
                    testbed.current_policy(policy).await?;
                }
                matrix::check_finalizers(testbed).await
            })
            .await?;
            if edit != PolicyEdit::Suspend {
                wait_until_sources_are_gone(testbed, round).await?;
            }
            testbed.apply_policy(policy, json!({})).await?;
        }
        Change::DeleteNamespace(side) => {
            let namespaces = testbed.cluster(target.cluster(side)).objects(NAMESPACE, "");
            wait_unblocking(testbed, "the namespace is gone", async || {
                // The operator may have created it again already.
                let namespace = namespaces.find(&target.namespace(side)).await?;
                ensure!(
                    !namespace.as_ref().is_some_and(is_deleting),
                    "it is terminating: {}",
                    json!(namespace)
                );
                Ok(())
            })
            .await?;
            testbed.apply_namespaces(policy, &target.namespace(Side::Workspace)).await?;
        }
        Change::DropOwner => {
            let [mirrors, children] = Side::BOTH.map(|side| testbed.objects(target, side));
            let name = child_name(round);
            let uid = children.get(&name).await?["metadata"]["uid"].take();
            wait_unblocking(testbed, "the operator has seen the restored child", async || {
                let mirror = mirrors.get(&name).await?;
                let is_adopted = label(&mirror, STATE) == Some("full");
                ensure!(
                    is_adopted || annotation(&mirror, MIRRORED_UID) == uid.as_str(),
                    "it has not: {mirror}"
                );
                Ok(())
            })
            .await?;
            children.patch(&name, owner_reference(testbed, round).await?).await?;
            mirrors.delete(&name).await?;
        }
    }
    Ok(())
}

async fn delete_sources(testbed: &Testbed, round: &Round) -> Result<()> {
    let sources = testbed.objects(&round.target, Side::ControlPlane);
    for name in source_names(round) {
        unless_gone(sources.delete(&name).await)?;
    }
    Ok(())
}

/// The sources must come back full, and their copies must be the ones that they had.
async fn undo_deletions(testbed: &Testbed, round: &Round) -> Result<()> {
    let [sources, copies] = Side::BOTH.map(|side| testbed.objects(&round.target, side));
    for name in source_names(round) {
        wait_resuming(testbed, "the deletion is held", async || {
            let source = sources.get(&name).await?;
            ensure!(annotation(&source, DELETION_HELD).is_some(), "it is not: {source}");
            Ok(())
        })
        .await?;
    }
    let mut kept = Vec::new();
    for name in source_names(round) {
        kept.push((copies.get(&name).await?, name));
    }
    administrator::undo_deletions(testbed, &round.target).await?;
    wait_unblocking(testbed, "the sources are back, with their copies", async || {
        for (copy, name) in &kept {
            sources
                .assert(name, merged(state("full"), json!({"spec": copy["spec"], "data": copy["data"]})))
                .await?;
            copies.assert(name, labelled("full", same_uid(copy))).await?;
        }
        Ok(())
    })
    .await
}

async fn wait_until_sources_are_gone(testbed: &Testbed, round: &Round) -> Result<()> {
    let sources = testbed.objects(&round.target, Side::ControlPlane);
    wait_unblocking(testbed, "the deleted sources are gone", async || {
        for name in source_names(round) {
            // A copy that was detached is soon mirrored under the same name.
            if let Some(object) = sources.find(&name).await? {
                ensure!(object["metadata"]["deletionTimestamp"].is_null(), "it is still there: {object}");
            }
        }
        Ok(())
    })
    .await
}

async fn edit_policy(testbed: &Testbed, round: &Round, edit: PolicyEdit) -> Result<()> {
    let policy = &round.target.policy;
    let fields = match edit {
        PolicyEdit::Detach => json!({"defaultReconcilePolicy": "detach-on-delete"}),
        PolicyEdit::Skip => json!({"defaultReconcilePolicy": "skip"}),
        PolicyEdit::Suspend => json!({"suspend": true}),
        PolicyEdit::ExcludeNamespace | PolicyEdit::NarrowThenDelete => {
            json!({"namespaces": {"exclude": [round.target.namespace(Side::Workspace)]}})
        }
        PolicyEdit::RemoveKind => {
            let spec = testbed.world.spec(policy);
            let others = items(&spec["kinds"]).iter().filter(|entry| entry["kind"] != round.target.kind.kind);
            json!({"kinds": others.collect::<Vec<_>>()})
        }
        PolicyEdit::Delete => json!({}),
    };
    testbed.apply_policy(policy, fields).await?;
    if edit.deletes_policy() {
        let (definitions, name) = testbed.definition(policy);
        definitions.delete(name).await?;
    }
    Ok(())
}

async fn annotate_namespace(testbed: &Testbed, round: &Round, key: &str, value: Option<&str>) -> Result<()> {
    let namespaces = testbed.cluster(round.target.cluster(Side::ControlPlane)).objects(NAMESPACE, "");
    namespaces.annotate(&round.target.namespace(Side::ControlPlane), key, value).await?;
    Ok(())
}

async fn replace_crd(testbed: &Testbed, round: &Round, side: Side) -> Result<()> {
    let (cluster, kind) = (round.target.cluster(side), round.target.kind);
    let (crds, name) = (testbed.cluster(cluster).objects(CRD, ""), kind.crd_name());
    crds.delete(&name).await?;
    let gone = eventually_within(CRD_PATIENCE, "the CRD is gone", async || crds.assert_absent(&name).await);
    if gone.await.is_err() {
        // Its objects stay in etcd, and return with the next CRD, still being deleted.
        unless_gone(crds.patch(&name, json!({"metadata": {"finalizers": null}})).await)?;
        crds.wait_gone(&name).await?;
    }
    testbed.apply_crd(cluster, kind).await
}

/// A controller's child, which has its parent's `full` label.
fn child() -> Value {
    labelled("full", annotated(CHILD, "true", json!({})))
}

/// Makes the round's first copy an object's controller.
async fn owner_reference(testbed: &Testbed, round: &Round) -> Result<Value> {
    let name = &source_names(round)[0];
    let parent = testbed.objects(&round.target, Side::Workspace).wait_for(name, json!({})).await?;
    let owner =
        round.target.kind.with(json!({"name": name, "uid": parent["metadata"]["uid"], "controller": true}));
    Ok(json!({"metadata": {"ownerReferences": [owner]}}))
}

/// Accepts that the operator, or Kubernetes, was quicker.
fn unless_gone(result: Result<Value>) -> Result<()> {
    match result {
        Err(error) if error.downcast_ref::<ApiError>().is_none_or(|error| error.code != 404) => Err(error),
        _ => Ok(()),
    }
}
