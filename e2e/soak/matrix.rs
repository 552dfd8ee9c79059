//! What must hold of every pair once the operator has caught up.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;

use super::features::{Feature, TENANT_SECRET};
use super::object::{
    PLACEHOLDER, annotation, content, has_finalizer, is_deleting, is_full, is_mirror, items, label,
    may_provision, name, namespace, ready_reason,
};
use super::testbed::Testbed;
use super::world::{ClusterRef, Collection, KINDS, Policy, Side, World};
use super::{fan_out, tenant};
use crate::harness::Kind;
use crate::harness::prelude::*;

/// Checks every pair, and that each policy is Ready and counts its pairs rightly.
pub async fn check_all(testbed: &Testbed) -> Result<()> {
    for policy in &testbed.world.policies {
        check_policy(testbed, policy).await?;
    }
    if testbed.world.has(Feature::FanOut) {
        fan_out::check_all(testbed).await?;
    }
    check_finalizers(testbed).await
}

/// Every full source has reached the workspace, or says why not. This holds while teardowns still hang.
pub async fn check_nothing_is_silent(testbed: &Testbed) -> Result<()> {
    for collection in testbed.world.collections() {
        let copies = by_name(testbed, &collection, Side::Workspace).await?;
        for (name, source) in by_name(testbed, &collection, Side::ControlPlane).await? {
            let copy = copies.get(&name);
            ensure!(!is_silent(&source, copy), "{source} does not say why its copy is {}", json!(copy));
        }
    }
    Ok(())
}

/// Whether a full source's content is not in the workspace, and it gives no reason.
pub fn is_silent(source: &Value, copy: Option<&Value>) -> bool {
    label(source, STATE) == Some("full")
        && !is_deleting(source)
        && copy.is_none_or(|copy| content(copy) != content(source))
        && annotation(source, PROBLEM).is_none()
}

/// Each of the operator's finalizers is on an object that a policy syncs, and would therefore let go.
pub async fn check_finalizers(testbed: &Testbed) -> Result<()> {
    let world = &testbed.world;
    let mut synced = BTreeSet::new();
    for policy in &world.policies {
        let Some(live) = testbed.policies(policy).find(&policy.name).await? else { continue };
        for collection in [world.collections(), world.related_collections()].concat() {
            if collection.policy.name == policy.name && collection.is_in_scope(&live["spec"]) {
                synced.insert((
                    &*policy.name,
                    collection.kind.kind,
                    collection.namespace(Side::ControlPlane),
                ));
            }
        }
    }
    for kind in KINDS.into_iter().chain([CONFIG_MAP]) {
        for object in testbed.cluster(ClusterRef::ControlPlane).objects(kind, "").list().await? {
            let place =
                (label(&object, POLICY).unwrap_or_default(), kind.kind, namespace(&object).to_owned());
            let is_left = has_finalizer(&object) && !synced.contains(&place);
            ensure!(!is_left, "no policy will remove the finalizer of {object}");
        }
    }
    Ok(())
}

async fn check_policy(testbed: &Testbed, policy: &Policy) -> Result<()> {
    let world = &testbed.world;
    let live = testbed.current_policy(policy).await?;
    let status = &live["status"];
    ensure!(ready_reason(&live) == Some("Synced"), "{} is not Ready: {status}", policy.name);

    let mut summary = BTreeMap::from(["full", "observed", "orphaned", "problems"].map(|column| (column, 0)));
    for collection in world.collections().iter().filter(|collection| collection.policy.name == policy.name) {
        let (control_plane, workspace) = tokio::try_join!(
            by_name(testbed, collection, Side::ControlPlane),
            by_name(testbed, collection, Side::Workspace)
        )?;
        if collection.kind.kind == WIDGET.kind {
            tenant::check_all(testbed, collection).await?;
        }
        for name in control_plane.keys().chain(workspace.keys()).collect::<BTreeSet<_>>() {
            let (control_plane, workspace) = (control_plane.get(name), workspace.get(name));
            let column = check_pair(world, collection.kind, control_plane, workspace).with_context(|| {
                let (control_plane, workspace) = (json!(control_plane), json!(workspace));
                let objects = format!("control plane: {control_plane}\nworkspace: {workspace}");
                format!("Synced, but not {name} of {collection}\n{objects}")
            })?;
            if let Some(column) = column {
                *summary.entry(column).or_default() += 1;
            }
        }
    }
    // The summary counts the related objects too, which `tenant` has checked.
    for related in items(&status["kinds"]).iter().filter(|kind| kind["kind"] == CONFIG_MAP.kind) {
        for (column, count) in &mut summary {
            *count += related[column].as_u64().unwrap_or_default();
        }
    }
    if world.has(Feature::OverlappingNamespaces) && policy.prefix.is_empty() {
        // It also reports the other policies' objects, as ClaimedElsewhere.
        summary.remove("problems");
    }
    let expected = json!({"summary": summary, "heldDeletions": null});
    check(status, &expected).with_context(|| format!("the status of {}: {status}", policy.name))
}

async fn by_name(testbed: &Testbed, collection: &Collection, side: Side) -> Result<BTreeMap<String, Value>> {
    let mut objects = BTreeMap::new();
    for mut object in testbed.objects(collection, side).list().await? {
        object["metadata"]["managedFields"].take();
        objects.insert(name(&object).to_owned(), object);
    }
    objects.remove(TENANT_SECRET);
    Ok(objects)
}

/// Returns the column of the policy's summary that the pair counts in, if it is in scope.
pub fn check_pair(
    world: &World,
    kind: Kind,
    control_plane: Option<&Value>,
    workspace: Option<&Value>,
) -> Result<Option<&'static str>> {
    for object in control_plane.iter().chain(&workspace) {
        ensure!(!is_deleting(object), "a finalizer is stuck");
    }
    let source = if workspace.is_none_or(is_full) { control_plane.or(workspace) } else { workspace };
    if source.is_some_and(|source| world.selects(source)) {
        return Ok(Some(check_selected_pair(world, kind, control_plane, workspace)?));
    }
    if let Some(object) = control_plane {
        check(object, &released()).context("it is not released")?;
    }
    Ok(None)
}

fn check_selected_pair(
    world: &World,
    kind: Kind,
    control_plane: Option<&Value>,
    workspace: Option<&Value>,
) -> Result<&'static str> {
    let (object, state) = match (control_plane, workspace) {
        (None, Some(copy)) if is_full(copy) => return Ok("orphaned"),
        (None, _) => bail!("there is no mirror"),
        (Some(mirror), None) if !may_provision(mirror) => (mirror, "orphaned"),
        (Some(source), None) if annotation(source, REDACTED).is_some() => {
            mentions(annotation(source, PROBLEM).unwrap_or_default(), &["Redacted"])?;
            return Ok("problems");
        }
        (Some(_), None) => bail!("there is no copy"),
        (Some(source), Some(copy)) if is_full(copy) => {
            ensure!(content(source) == content(copy), "the content differs");
            ensure!(source["status"] == copy["status"], "the status differs");
            ensure!(copy["spec"]["password"] != PLACEHOLDER, "a placeholder has gone down");
            ensure!(annotation(source, MIRRORED_UID).is_none(), "it is still a mirror");
            let lacks_manager = label(copy, MANAGED_BY).is_none() && label(source, MANAGED_BY).is_some();
            ensure!(!lacks_manager, "the copy has no manager");
            (source, "full")
        }
        // A Secret's values and hidden fields cannot be saved, so they are not overwritten.
        (Some(intent), Some(_))
            if (kind.kind == SECRET.kind || world.hides_part_of(kind, intent)) && !is_mirror(intent) =>
        {
            mentions(annotation(intent, PROBLEM).unwrap_or_default(), &["Shadowed"])?;
            ensure!(!has_finalizer(intent), "a shadowed object has the finalizer");
            return Ok("problems");
        }
        (Some(mirror), Some(source)) => {
            ensure!(
                content(mirror) == world.mirrored_content(kind, source).each_ref(),
                "the content differs"
            );
            ensure!(mirror["status"] == source["status"], "the status differs");
            ensure!(
                annotation(mirror, MIRRORED_UID) == source["metadata"]["uid"].as_str(),
                "it mirrors another"
            );
            ensure!(label(mirror, MANAGED_BY) == label(source, MANAGED_BY), "the managers differ");
            (mirror, "observed")
        }
    };
    ensure!(label(object, STATE) == Some(state), "the state is not {state}");
    ensure!(has_finalizer(object) == (state == "full"), "the finalizer is wrong for {state}");
    ensure!(annotation(object, PROBLEM).is_none(), "it has a problem");
    Ok(state)
}
