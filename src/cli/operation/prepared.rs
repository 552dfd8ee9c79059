//! One pair's writes: tried as a dry run, and later sent if the pair still is as it was shown.

use super::pair_operation::PairOperation;
use crate::{
    api::marks::Marks,
    cli::{Failure, lookup::PolicyPair},
    object::{Object, Side},
    plan::Step,
    preview::Preview,
    sync::{
        confirmed::{Sent, retry_if_stale},
        reconcile::PairObjects,
    },
};

/// A pair with the writes that passed a dry run, and what the operator would do after them.
pub struct PreparedWrites {
    pub target: PolicyPair,
    pub writes: Vec<Step>,
    pub preview: Preview,
}

impl PreparedWrites {
    pub async fn new(operation: &impl PairOperation, mut target: PolicyPair) -> Result<Self, Failure> {
        let tried = retry_if_stale(async || {
            let tried = dry_run(operation, &target).await?;
            if tried.is_none() {
                target.pair = target.snapshot.pair(&target.pair.key).await?;
            }
            Ok::<_, Failure>(tried)
        });
        let (writes, preview) = tried.await?.ok_or("it keeps changing; try again")?;
        Ok(Self { target, writes, preview })
    }

    pub fn changes_nothing(&self, operation: &impl PairOperation) -> bool {
        self.writes.is_empty() && is_settled(&self.preview) && self.final_write(operation).is_none()
    }

    /// What will be sent when the operator has done its part.
    pub fn final_write(&self, operation: &impl PairOperation) -> Option<Step> {
        self.target.snapshot.ask(&self.preview.after, |input| operation.final_write(input))
    }

    /// Sends the writes. A pair that has changed meanwhile is prepared again, and must then need nothing
    /// that was not shown.
    pub async fn send(&self, operation: &impl PairOperation) -> Result<(), Failure> {
        const CHANGED: &str = "it has changed since it was shown; run the command again";
        let mut newer = None;
        let sent = retry_if_stale(async || {
            let Self { target, writes, .. } = newer.as_ref().unwrap_or(self);
            if send_if_unchanged(target, writes).await? {
                return Ok(Some(()));
            }
            let pair = target.snapshot.pair(&target.pair.key).await?;
            let again = Self::new(operation, PolicyPair { pair, ..target.clone() }).await?;
            if !self.covers(&again) {
                return Err(Failure::from(CHANGED));
            }
            newer = Some(again);
            Ok(None)
        });
        Ok(sent.await?.ok_or(CHANGED)?)
    }

    /// Whether somebody who agreed to these writes has also agreed to `later`.
    fn covers(&self, later: &Self) -> bool {
        let (shown, now) = (&self.target.pair, &later.target.pair);
        workspace_uid(now) == workspace_uid(shown)
            && (displaced(now).is_none() || displaced(now) == displaced(shown))
            && later
                .writes
                .iter()
                .all(|write| self.writes.iter().any(|agreed| agreed.describe() == write.describe()))
    }
}

/// Status does not count, because a busy object's may never stand still.
pub fn is_settled(preview: &Preview) -> bool {
    preview.steps.iter().all(|step| step.action.copies_status())
}

/// Returns `None` if the pair has changed since it was read.
async fn dry_run(
    operation: &impl PairOperation,
    target: &PolicyPair,
) -> Result<Option<(Vec<Step>, Preview)>, Failure> {
    if let Some(why) = target.exclusion() {
        return Err(format!("SyncPolicy {} does not cover it: {why}", target.policy()).into());
    }
    if let Some(claim) = target.foreign_claim() {
        return Err(claim.to_string().into());
    }
    let mut refusal = String::new();
    for writes in operation.alternatives(target)? {
        let Some(preview) = target.snapshot.try_preview(&target.pair, &writes).await? else {
            return Ok(None);
        };
        let Some((side, why)) = &preview.refused else {
            operation.check_outcome(&preview)?;
            return Ok(Some((writes, preview)));
        };
        refusal = format!("{why}; to use other rights, pass --{}-context", side.as_str());
        if *side == Side::Workspace {
            break;
        }
    }
    Err(refusal.into())
}

/// Says whether the pair was still as it was read, so that every write was made.
async fn send_if_unchanged(target: &PolicyPair, writes: &[Step]) -> Result<bool, Failure> {
    // A relabelling is conditional on the workspace object alone, and the question may have stood for long.
    let latest = target.snapshot.latest(Side::ControlPlane, &target.pair.key).await?;
    if version(latest.as_ref()) != version(target.pair.object(Side::ControlPlane)) {
        return Ok(false);
    }
    for write in writes {
        if target.snapshot.send(&target.pair, write).await? == Sent::Stale {
            return Ok(false);
        }
    }
    Ok(true)
}

fn workspace_uid(pair: &PairObjects) -> Option<&str> {
    Some(&pair.object(Side::Workspace)?.meta.uid)
}

fn version(object: Option<&Object>) -> Option<&str> {
    Some(&object?.meta.resource_version)
}

fn displaced(pair: &PairObjects) -> Option<&str> {
    Marks::of(pair.object(Side::ControlPlane)).displaced
}
