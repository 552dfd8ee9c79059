//! The people and controllers who change objects, on either side and with no regard for the operator.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use super::stage::KINDS;
use super::{Side, Stage};
use crate::harness::ApiError;
use crate::harness::prelude::*;

/// Few, so that changes to one pair often meet.
const NAMES_PER_KIND: u32 = 12;
/// A workspace controller's finalizer.
const TEARDOWN: &str = "test.example.com/teardown";
/// Every Secret value starts with this. Its length divides by three, so its base64 form is a prefix too.
pub const SECRET_PREFIX: &str = "not-for-logs";

pub struct Users {
    random: Rng,
    /// The operations that the servers accepted.
    pub done: BTreeMap<&'static str, usize>,
}

impl Users {
    pub fn new(random: Rng) -> Self {
        Self { random, done: BTreeMap::new() }
    }

    pub fn total(&self) -> usize {
        self.done.values().sum()
    }

    pub async fn act(&mut self, stage: &Stage, sides: &[Side], count: usize) -> Result<()> {
        for _ in 0..count {
            // Its own generator, so that a lost race does not change what the seed says of later ones.
            let mut random = self.random.fork();
            let side = sides[random.usize(..sides.len())];
            let objects = stage.objects(side, KINDS[random.usize(..KINDS.len())]);
            let name = format!("object-{}", random.u32(..NAMES_PER_KIND));
            let attempt = async || match operate(&objects, &name, side, random.clone()).await {
                Err(error) if is_passing(&error) => Err(error),
                outcome => Ok(outcome),
            };
            *self.done.entry(eventually("an operation is accepted", attempt).await??).or_default() += 1;
        }
        Ok(())
    }

    /// Lets the workspace's deleted objects go, so that any finalizer still there is stuck.
    pub async fn finish_teardowns(&self, stage: &Stage) -> Result<()> {
        for kind in KINDS {
            let objects = stage.objects(Side::Workspace, kind);
            eventually("the teardowns finish", async || {
                for object in objects.list().await? {
                    if object["metadata"]["finalizers"].is_array() {
                        let name = object["metadata"]["name"].as_str().unwrap_or_default();
                        objects.patch(name, json!({"metadata": {"finalizers": null}})).await?;
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }
}

/// A race with the operator, or a server that has only just come back.
fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_none_or(|error| matches!(error.code, 404 | 409 | 429 | 500..))
}

async fn operate(objects: &Objects, name: &str, side: Side, mut random: Rng) -> Result<&'static str> {
    let is_secret = objects.kind.kind == SECRET.kind;
    let mut value = || match is_secret {
        true => BASE64_STANDARD.encode(format!("{SECRET_PREFIX}-{}", random.u32(..))),
        false => random.u32(..).to_string(),
    };
    let (size, extra) = (value(), value());
    let fields = json!({"size": size, "extra": random.bool().then_some(extra)});
    let content = json!({if is_secret { "data" } else { "spec" }: fields});
    let policy = [None, Some("full"), Some("full"), Some("observed")][random.usize(..4)];
    let manager = random.bool().then(|| format!("tool-{}", random.u32(..)));
    let (rare, choice) = (random.u8(..6) == 0, random.u8(..100));

    let Some(object) = objects.find(name).await? else {
        let metadata = json!({"metadata": {
            "labels": {MANAGEMENT_POLICY: policy, MANAGED_BY: manager},
            "annotations": {RECONCILE_POLICY: (rare && side == Side::ControlPlane).then_some("detach-on-delete")},
        }});
        return objects.create(name, merged(content, metadata)).await.map(|_| "creates");
    };
    let deleting = object["metadata"]["deletionTimestamp"].is_string();
    match (choice, side) {
        (0..25, _) => objects.delete(name).await.map(|_| "deletes"),
        (25..50, _) => objects.label(name, MANAGEMENT_POLICY, policy).await.map(|_| "label flips"),
        (50..57, _) => objects.label(name, MANAGED_BY, manager).await.map(|_| "changes of managed-by"),
        (57..70, Side::Workspace) if !is_secret => {
            objects.patch_status(name, json!({"phase": size})).await.map(|_| "status changes")
        }
        (70..77, Side::Workspace) => {
            let metadata = json!({
                "resourceVersion": object["metadata"]["resourceVersion"],
                "finalizers": (!deleting).then_some([TEARDOWN]),
            });
            objects.patch(name, json!({"metadata": metadata})).await.map(|_| "finalizer changes")
        }
        _ => objects.patch(name, content).await.map(|_| "edits"),
    }
}
