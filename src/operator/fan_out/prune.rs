//! The live reads that come before a fan-out deletes a source. Each watch may lag behind the others.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::{
    plan::{FanOutTarget, Template},
    running::Anchors,
    targets::SurveyInputs,
    watches::FanOutWatches,
};
use crate::{
    api::SyncFanOut,
    cluster::{Error, Resource},
    object::Key,
};

/// Whether the control plane still has all that made these targets unwanted.
pub async fn is_confirmed(
    watches: &FanOutWatches,
    inputs: &SurveyInputs,
    fan_out: &SyncFanOut,
    anchors: &Anchors,
    targets: &[&FanOutTarget],
) -> Result<bool, Error> {
    let (deselected, without_template): (Vec<&FanOutTarget>, Vec<&FanOutTarget>) =
        targets.iter().partition(|target| {
            let object = &target.object;
            inputs
                .templates
                .iter()
                .any(|template| template.kind == object.kind && template.name == object.name)
        });
    // The anchors are read last, since a namespace is marked as deleted before its templates go.
    Ok(templates_are_gone(watches, inputs, &without_template).await?
        && labels_stand(watches, &deselected).await?
        && anchors_stand(watches, fan_out, anchors).await?)
}

/// A template that was deleted may have been made again.
async fn templates_are_gone(
    watches: &FanOutWatches,
    inputs: &SurveyInputs,
    targets: &[&FanOutTarget],
) -> Result<bool, Error> {
    let rules = &inputs.rules;
    for (kind, name) in
        BTreeSet::from_iter(targets.iter().map(|target| (&target.object.kind, &target.object.name)))
    {
        let watched = watches.kinds.iter().find(|watched| watched.resource.kind == *kind);
        let (Some(watched), Some(kind)) = (watched, rules.kinds.iter().find(|rules| rules.kind == *kind))
        else {
            return Ok(false);
        };
        let live =
            watches.control_plane().get(&watched.resource, &Key::new(&rules.from_namespace, name)).await?;
        if live.is_some_and(|live| Template::new(rules, kind, &live).is_some()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A workspace that was relabelled may have got its labels back.
async fn labels_stand(watches: &FanOutWatches, targets: &[&FanOutTarget]) -> Result<bool, Error> {
    let workspaces =
        targets.iter().map(|target| (&target.workspace.identity.policy, &target.workspace.labels));
    for (policy, labels) in BTreeSet::from_iter(workspaces) {
        let live = watches.control_plane().get_metadata(&Resource::policies(), &Key::new("", policy)).await?;
        if live.is_none_or(|live| live.is_deleting() || live.meta.labels != *labels) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Deleting the fan-out, its set or the templates' namespace must only release.
async fn anchors_stand(
    watches: &FanOutWatches,
    fan_out: &SyncFanOut,
    anchors: &Anchors,
) -> Result<bool, Error> {
    let Anchors { set, from, .. } = anchors;
    let cached = [
        (Resource::fan_outs(), fan_out.name_any(), fan_out.uid(), fan_out.metadata.generation),
        (Resource::sets(), set.name_any(), set.uid(), set.metadata.generation),
        (
            Resource::namespaces(),
            from.meta.name.clone(),
            Some(from.meta.uid.clone()),
            Some(from.meta.generation),
        ),
    ];
    for (resource, name, uid, generation) in cached {
        let live = watches.control_plane().get(&resource, &Key::new("", &name)).await?;
        let live = live.filter(|live| !live.is_deleting());
        if live.is_none_or(|live| (Some(live.meta.uid), Some(live.meta.generation)) != (uid, generation)) {
            return Ok(false);
        }
    }
    Ok(true)
}
