//! A tenant's databases: their inputs, their outputs, their Events and their namespace's labels.
//!
//! Widgets play the databases, and ConfigMaps the related objects. Each round has a database that stays and
//! one that is deleted together with its input.

use std::collections::BTreeMap;

use super::features::{Feature, INPUT_SUFFIX, LEVEL, OUTPUT_SUFFIX};
use super::object::{SECRET_PREFIX, annotation, is_deleting, is_full, label, name};
use super::schedule::Round;
use super::testbed::{Testbed, is_expected_refusal};
use super::world::{Collection, Side};
use crate::harness::prelude::*;

const WARNING: &str = "DiskFull";

/// The databases that are nearest to the round's target.
fn databases_of(testbed: &Testbed, round: &Round) -> Result<Collection> {
    let target = &round.target;
    let is_near = |collection: &Collection| {
        let namespace = collection.namespace(Side::Workspace);
        collection.kind.kind == WIDGET.kind
            && collection.policy.workspace == target.policy.workspace
            && (!target.kind.namespaced || namespace == target.namespace(Side::Workspace))
    };
    testbed.world.collections().into_iter().find(is_near).context("the workspace has no Widgets")
}

/// The database that stays, and the one that is deleted.
fn database_names(round: &Round) -> [String; 2] {
    ["kept", "deleted"].map(|fate| format!("{fate}-{}", round.number))
}

fn setting(value: &str) -> Value {
    json!({"data": {"setting": value}})
}

/// Orders the round's databases, and plays their controller.
pub async fn prepare(testbed: &Testbed, round: &Round) -> Result<()> {
    let databases = databases_of(testbed, round)?;
    let [sources, copies] = Side::BOTH.map(|side| testbed.objects(&databases, side));
    let [inputs, outputs] = Side::BOTH.map(|side| testbed.objects(&databases.related(), side));
    for name in database_names(round) {
        if testbed.world.has(Feature::Related) {
            inputs.create(&format!("{name}{INPUT_SUFFIX}"), setting("first")).await?;
        }
        sources.create(&name, size(1)).await?;
        if testbed.world.has(Feature::Related) {
            let copy = copies.wait_for(&name, json!({})).await?;
            let output = merged(setting("first"), json!({"data": {"unlisted": SECRET_PREFIX}}));
            outputs.create(&format!("{name}{OUTPUT_SUFFIX}"), owned_by(&copy, output)).await?;
        }
    }
    Ok(())
}

/// What the tenant and the controller do during the fault. The round's change may have removed their objects.
pub async fn act(testbed: &Testbed, round: &Round) -> Result<()> {
    match try_to_act(testbed, round).await {
        Err(error) if is_expected_refusal(&error) => Ok(()),
        outcome => outcome,
    }
}

async fn try_to_act(testbed: &Testbed, round: &Round) -> Result<()> {
    let (world, databases) = (&testbed.world, databases_of(testbed, round)?);
    let [kept, deleted] = database_names(round);
    let [sources, copies] = Side::BOTH.map(|side| testbed.objects(&databases, side));
    if world.has(Feature::SyncLabels) {
        let namespaces = sources.cluster.objects(NAMESPACE, "");
        namespaces.label(&databases.namespace(Side::ControlPlane), LEVEL, round.number.to_string()).await?;
    }
    if world.has(Feature::Events) {
        let copy = copies.get(&kept).await?;
        let namespace = databases.namespace(Side::Workspace);
        let about =
            WIDGET.with(json!({"namespace": namespace, "name": kept, "uid": copy["metadata"]["uid"]}));
        let event = json!({"involvedObject": about, "type": "Warning", "reason": WARNING, "count": 1});
        copies.cluster.objects(EVENT, &namespace).create(&kept, event).await?;
    }
    if world.has(Feature::Related) {
        let [inputs, outputs] = Side::BOTH.map(|side| testbed.objects(&databases.related(), side));
        inputs.patch(&format!("{kept}{INPUT_SUFFIX}"), setting("second")).await?;
        outputs.patch(&format!("{kept}{OUTPUT_SUFFIX}"), setting("second")).await?;
        inputs.delete(&format!("{deleted}{INPUT_SUFFIX}")).await?;
    }
    sources.delete(&deleted).await?;
    Ok(())
}

/// Removes the outputs whose owner is gone. The garbage collector is slow to notice a CRD that has come back.
pub async fn collect_garbage(testbed: &Testbed) -> Result<()> {
    for related in testbed.world.related_collections() {
        let outputs = testbed.objects(&related, Side::Workspace);
        for output in outputs.list().await? {
            let owner = &output["metadata"]["ownerReferences"][0];
            let Some(parent) = owner["name"].as_str() else { continue };
            let copy = testbed.objects(&related.parents(), Side::Workspace).find(parent).await?;
            if copy.is_none_or(|copy| copy["metadata"]["uid"] != owner["uid"]) {
                outputs.delete(name(&output)).await?;
            }
        }
    }
    Ok(())
}

/// What must hold around the databases of one namespace, once the operator has caught up.
pub async fn check_all(testbed: &Testbed, databases: &Collection) -> Result<()> {
    let world = &testbed.world;
    let mut full = BTreeMap::new();
    let sources = testbed.objects(databases, Side::ControlPlane).list().await?;
    for copy in testbed.objects(databases, Side::Workspace).list().await? {
        let is_its_source =
            |source: &Value| name(source) == name(&copy) && label(source, STATE) == Some("full");
        if is_full(&copy) && sources.iter().any(is_its_source) {
            full.insert(name(&copy).to_owned(), copy);
        }
    }
    if world.has(Feature::Related) {
        check_related(testbed, &databases.related(), &full).await?;
    }
    if world.has(Feature::Events) {
        check_events(testbed, databases, &full).await?;
    }
    if world.has(Feature::SyncLabels) {
        let mut levels = Vec::new();
        for side in Side::BOTH {
            let namespaces = testbed.cluster(databases.cluster(side)).objects(NAMESPACE, "");
            levels.push(label(&namespaces.get(&databases.namespace(side)).await?, LEVEL).map(String::from));
        }
        ensure!(levels[0] == levels[1], "the namespaces of {databases} have the levels {levels:?}");
    }
    Ok(())
}

/// `full` has the copies of the full databases, by name.
async fn check_related(
    testbed: &Testbed,
    related: &Collection,
    full: &BTreeMap<String, Value>,
) -> Result<()> {
    let above = testbed.objects(related, Side::ControlPlane).list().await?;
    let below = testbed.objects(related, Side::Workspace).list().await?;
    let find =
        |objects: &[Value], wanted: &str| objects.iter().find(|object| name(object) == wanted).cloned();
    for object in &above {
        let counterpart = find(&below, name(object)).unwrap_or_default();
        if let Some(parent) = name(object).strip_suffix(INPUT_SUFFIX) {
            if !full.contains_key(parent) {
                ensure!(!is_deleting(object), "an input that nothing uses is stuck: {object}");
            } else if !is_deleting(object) {
                ensure!(
                    object["data"] == counterpart["data"],
                    "the input {object} has the copy {counterpart}"
                );
            }
        } else if let Some(parent) = name(object).strip_suffix(OUTPUT_SUFFIX) {
            // What a policy has released stays.
            let is_due = full.contains_key(parent) && !counterpart.is_null();
            ensure!(is_due || label(object, POLICY).is_none(), "a mirror has outlived its parent: {object}");
        }
    }
    for output in &below {
        if name(output).strip_suffix(OUTPUT_SUFFIX).is_some_and(|parent| full.contains_key(parent)) {
            let mirror = find(&above, name(output)).unwrap_or_default();
            let is_in_step = mirror["data"] == json!({"setting": output["data"]["setting"]});
            ensure!(
                is_in_step && annotation(&mirror, RELATED_TO).is_some(),
                "the output {output} has the mirror {mirror}"
            );
        }
    }
    Ok(())
}

async fn check_events(
    testbed: &Testbed,
    databases: &Collection,
    full: &BTreeMap<String, Value>,
) -> Result<()> {
    let [sources, copies] = Side::BOTH.map(|side| testbed.objects(databases, side));
    for (name, copy) in full.iter().filter(|(name, _)| name.starts_with("kept-")) {
        let mut raised = copies.events(name, WARNING).await?;
        raised.retain(|event| event["involvedObject"]["uid"] == copy["metadata"]["uid"]);
        if !raised.is_empty() {
            let source = sources.get(name).await?;
            let mut repeated = sources.events(name, WARNING).await?;
            repeated.retain(|event| event["involvedObject"]["uid"] == source["metadata"]["uid"]);
            check(&repeated.into(), &json!([{"count": 1}]))
                .with_context(|| format!("the Warning about {name}"))?;
        }
    }
    Ok(())
}
