//! A fan-out over the set's workspaces: what people do to it, and how it must stand in the end.

use fastrand::Rng;

use super::features::Feature;
use super::object::{content, label};
use super::testbed::Testbed;
use super::users::random_content;
use super::world::{ClusterRef, SET_NAME, Side, World, workspace_name};
use crate::harness::prelude::*;

/// The name of the fan-out, and of its one template of each kind.
pub const BASELINE: &str = "baseline";
/// The label of a source that a fan-out writes.
pub const FAN_OUT: &str = "sync.entigo.com/fan-out";

pub fn templates_namespace(world: &World) -> String {
    format!("{BASELINE}-{}", world.seed)
}

fn templates(testbed: &Testbed, kind: Kind) -> Objects {
    testbed.cluster(ClusterRef::ControlPlane).objects(kind, &templates_namespace(&testbed.world))
}

fn fan_outs(testbed: &Testbed) -> Objects {
    testbed.cluster(ClusterRef::ControlPlane).objects(SYNC_FAN_OUT, "")
}

pub async fn apply(testbed: &Testbed) -> Result<()> {
    let (world, first) = (&testbed.world, &testbed.world.policies[0]);
    testbed.cluster(ClusterRef::ControlPlane).create_namespace(&templates_namespace(world)).await?;
    let mut random = Rng::with_seed(world.seed);
    for kind in &first.kinds {
        templates(testbed, *kind).create(BASELINE, random_content(*kind, &mut random)).await?;
    }
    let spec = json!({
        "from": {"namespace": templates_namespace(world)},
        "to": {"set": SET_NAME, "namespaces": ["team-*"]},
        "waves": [{"matchLabels": {WORKSPACE: workspace_name(first.prefix)}}],
        "prune": world.has(Feature::Prune),
    });
    fan_outs(testbed).apply(BASELINE, json!({"spec": spec})).await.map(drop)
}

/// One random change to a template, or to what was made from it. `None` if it has nothing to change.
pub async fn operate(
    testbed: &Testbed,
    down: Option<ClusterRef>,
    mut random: Rng,
) -> Result<Option<&'static str>> {
    let collections = testbed.world.collections();
    let collection = &collections[random.usize(..collections.len())];
    let (content, side) = (random_content(collection.kind, &mut random), Side::BOTH[random.usize(..2)]);
    let (is_to_template, deletes) = (random.u8(..3) > 0, random.u8(..4) == 0);
    let (objects, cluster) = if is_to_template {
        (templates(testbed, collection.kind), ClusterRef::ControlPlane)
    } else {
        (testbed.objects(collection, side), collection.cluster(side))
    };
    if down == Some(cluster) {
        return Ok(None);
    }
    match objects.find(BASELINE).await? {
        None if is_to_template => objects.create(BASELINE, content).await?,
        None => return Ok(None),
        Some(_) if deletes => objects.delete(BASELINE).await?,
        Some(_) => objects.patch(BASELINE, content).await?,
    };
    Ok(Some(if is_to_template { "changes to a template" } else { "changes to what a fan-out made" }))
}

/// Each target has its template's content, unless it is no longer the fan-out's, and the status says so.
pub async fn check_all(testbed: &Testbed) -> Result<()> {
    let (mut current, mut shadowed, mut unwanted) = (0, 0, 0);
    for collection in testbed.world.collections() {
        let template = templates(testbed, collection.kind).find(BASELINE).await?;
        let source = testbed.objects(&collection, Side::ControlPlane).find(BASELINE).await?;
        let is_its_own =
            |source: &Value| label(source, FAN_OUT).is_some() && label(source, STATE) == Some("full");
        match (template, source) {
            (Some(_), None) => anyhow::bail!("the fan-out has made no source among {collection}"),
            (Some(template), Some(source)) if is_its_own(&source) => {
                ensure!(
                    content(&source) == content(&template),
                    "the template {template} has the source {source}"
                );
                current += 1;
            }
            // It was detached or orphaned, or changed while it was released.
            (Some(_), Some(_)) => shadowed += 1,
            (None, Some(source)) if is_its_own(&source) => {
                ensure!(!testbed.world.has(Feature::Prune), "it is not pruned: {source}");
                unwanted += 1;
            }
            (None, _) => {}
        }
    }
    let status = fan_outs(testbed).get(BASELINE).await?["status"].take();
    let summary = json!({"current": current, "waiting": 0, "problems": shadowed, "unwanted": unwanted});
    check(&status["summary"], &summary).with_context(|| format!("the fan-out's status: {status}"))
}
