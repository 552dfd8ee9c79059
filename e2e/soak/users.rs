//! The people and controllers who change objects, on either side and with no regard for the operator.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use tokio_util::task::AbortOnDropHandle;

use super::features::Feature;
use super::object::{SCRATCH, SECRET_PREFIX, finalizers, is_deleting, name, namespace};
use super::report::Report;
use super::testbed::{Testbed, is_expected_refusal};
use super::world::{ClusterRef, KINDS, Side, World};
use super::{administrator, fan_out, tenant};
use crate::harness::prelude::*;
use crate::harness::{Kind, eventually_within};

/// How many pairs the users share. They are few, so that changes to one pair often meet.
const PAIRS: usize = 20;
/// How many changes to a fan-out follow each batch of the others.
const FAN_OUT_OPERATIONS: usize = 4;
/// A workspace controller's finalizer.
pub const TEARDOWN: &str = "test.example.com/teardown";
/// The garbage collector's finalizer, which it is slow to act on after a restore, or under a new CRD.
const ORPHAN: &str = "orphan";
/// Each look lists everything, so looking more often would only slow the servers down.
const POLL: Duration = Duration::from_millis(500);
/// A silent link takes up to 30 s to be noticed, and retries back off.
const RECOVERY: Duration = Duration::from_secs(90);

/// Makes random changes in every cluster but the one that is `down`.
pub async fn act(
    testbed: &Testbed,
    count: usize,
    down: Option<ClusterRef>,
    random: &mut Rng,
    report: &mut Report,
) -> Result<()> {
    let collections = testbed.world.collections();
    let names = PAIRS.div_ceil(collections.len());
    for _ in 0..count {
        // Its own generator, so that a lost race does not change what the seed says of later ones.
        let mut random = random.fork();
        let collection = &collections[random.usize(..collections.len())];
        let side = Side::BOTH[random.usize(..2)];
        if down == Some(collection.cluster(side)) {
            continue;
        }
        let name = format!("object-{}", random.usize(..names));
        let outcome = operate(&testbed.world, &testbed.objects(collection, side), &name, side, random).await;
        count_outcome(outcome, report)?;
    }
    if testbed.world.has(Feature::FanOut) {
        for _ in 0..FAN_OUT_OPERATIONS {
            if let Some(outcome) = fan_out::operate(testbed, down, random.fork()).await.transpose() {
                count_outcome(outcome, report)?;
            }
        }
    }
    Ok(())
}

fn count_outcome(outcome: Result<&'static str>, report: &mut Report) -> Result<()> {
    match outcome {
        Ok(operation) => report.count_operation(operation),
        Err(error) if is_expected_refusal(&error) => report.refused_operations += 1,
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Content for an object of this kind, with an optional field that is `null` half of the time.
pub fn random_content(kind: Kind, random: &mut Rng) -> Value {
    let (size, extra) = (random.u32(..), random.u32(..));
    let extra = if random.bool() { Some(extra) } else { None };
    if kind.kind == SECRET.kind {
        let encode = |value| BASE64_STANDARD.encode(format!("{SECRET_PREFIX}-{value}"));
        json!({"data": {"size": encode(size), "extra": extra.map(encode)}})
    } else if kind.kind == GADGET.kind {
        json!({"spec": {"size": size, "password": extra.map(|value| format!("password-{value}"))}})
    } else {
        json!({"spec": {"size": size, "extra": extra}})
    }
}

async fn operate(
    world: &World,
    objects: &Objects,
    name: &str,
    side: Side,
    mut random: Rng,
) -> Result<&'static str> {
    let content = random_content(objects.kind, &mut random);
    let policy = [None, Some("full"), Some("full"), Some("observed")][random.usize(..4)];
    let manager = if random.bool() { Some(format!("tool-{}", random.u32(..))) } else { None };

    let Some(object) = objects.find(name).await? else {
        let mut fields = merged(content, labels(json!({MANAGEMENT_POLICY: policy, MANAGED_BY: manager})));
        if side == Side::ControlPlane {
            fields = match random.u8(..12) {
                0..2 => annotated(RECONCILE_POLICY, "detach-on-delete", fields),
                2 => annotated(RECONCILE_POLICY, "detach", fields),
                3..5 => annotated(ALLOW_DELETION, "true", fields),
                _ => fields,
            };
        }
        objects.create(name, fields).await?;
        return Ok("creates");
    };
    let (operation, result) = match (random.u8(..100), side) {
        (0..25, _) => ("deletes", objects.delete(name).await),
        (25..50, _) => ("label flips", objects.label(name, MANAGEMENT_POLICY, policy).await),
        (50..57, _) => ("changes of managed-by", objects.label(name, MANAGED_BY, manager).await),
        (57..70, Side::Workspace) if objects.kind.kind != SECRET.kind => {
            ("status changes", objects.patch_status(name, json!({"phase": random.u32(..)})).await)
        }
        (70..77, Side::Workspace) => {
            let finalizers = if is_deleting(&object) { Value::Null } else { json!([TEARDOWN]) };
            let version = &object["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
            ("finalizer changes", objects.patch(name, patch).await)
        }
        (77..87, _) if world.has(Feature::KindSelector) => {
            let value = if random.bool() { Some("true") } else { None };
            ("changes of a selected label", objects.label(name, SCRATCH, value).await)
        }
        _ => ("edits", objects.patch(name, content).await),
    };
    result?;
    Ok(operation)
}

/// A controller that writes one object's status ten times a second, until the handle is dropped.
pub fn write_status_busily(objects: &Objects, name: String) -> AbortOnDropHandle<()> {
    let objects = objects.by("busy-controller");
    AbortOnDropHandle::new(tokio::spawn(async move {
        for beat in 0_u32.. {
            // The object may be gone or its server down, and a controller would go on trying.
            objects.patch_status(&name, json!({"heartbeat": beat})).await.ok();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }))
}

/// Waits for `condition`, and meanwhile resumes any policy that a restore has paused.
pub async fn wait_resuming(
    testbed: &Testbed,
    what: &str,
    condition: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    eventually_within(RECOVERY, what, async || {
        administrator::resume_paused_policies(testbed).await?;
        let outcome = condition().await;
        if outcome.is_err() {
            tokio::time::sleep(POLL).await;
        }
        outcome
    })
    .await
}

/// Like [`wait_resuming`], and also does what a deletion may rightly wait for: it approves held deletions,
/// and finishes teardowns. So any finalizer that stays is stuck.
pub async fn wait_unblocking(
    testbed: &Testbed,
    what: &str,
    condition: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    wait_resuming(testbed, what, async || {
        administrator::approve_held_deletions(testbed).await?;
        finish_teardowns(testbed).await?;
        tenant::collect_garbage(testbed).await?;
        condition().await
    })
    .await
}

async fn finish_teardowns(testbed: &Testbed) -> Result<()> {
    for cluster in testbed.world.clusters() {
        let cluster = testbed.cluster(cluster);
        for kind in KINDS {
            for object in cluster.objects(kind, "").list().await? {
                let mut others = finalizers(&object).to_vec();
                others.retain(|finalizer| finalizer != TEARDOWN && finalizer != ORPHAN);
                if others != finalizers(&object) {
                    let version = &object["metadata"]["resourceVersion"];
                    let patch = json!({"metadata": {"resourceVersion": version, "finalizers": others}});
                    cluster.objects(kind, namespace(&object)).patch(name(&object), patch).await?;
                }
            }
        }
    }
    Ok(())
}
