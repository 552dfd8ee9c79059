//! What stands between an object that is being deleted and its end.

use crate::{
    api::{
        SyncPolicy,
        marks::{self, Marks},
    },
    cli::lookup::PolicyPair,
    object::{Object, Side},
    plan::{
        self,
        related::{self, InputUse},
    },
    preview::Preview,
};

/// In the order in which they must pass.
pub fn waits_of_pair(target: &PolicyPair, policy: &SyncPolicy, preview: &Preview) -> Vec<String> {
    let deleted_source = target.pair.object(Side::ControlPlane).filter(|source| source.is_deleting());
    let will_delete_copy = target.snapshot.ask(&target.pair, plan::awaits_deletion);

    let mut waits = Vec::new();
    if deleted_source.is_some_and(|source| source.has_finalizer(marks::OBJECT_FINALIZER)) {
        if policy.spec.suspend || policy.pause().is_some() {
            waits.push("the policy to be resumed".into());
        }
        if let Some(problem) = &preview.pair_status.problem {
            waits.push(format!("the problem {} to be solved", problem.reason));
        }
        if let InputUse::ByCopy(parents) = target.snapshot.ask(&target.pair, related::input_use) {
            waits.push(format!(
                "the copy of {} to stop referring to it",
                parents.first().map_or("", String::as_str)
            ));
        }
        let approval = if will_delete_copy { approval(target, policy) } else { None };
        match approval {
            Some(approval) => waits.push(approval),
            None if preview.steps.is_empty() => {}
            None => waits.push("the operator".into()),
        }
    }
    if let Some(copy) = target.pair.object(Side::Workspace)
        && (will_delete_copy || copy.is_deleting())
    {
        match other_finalizers(Side::Workspace, copy) {
            Some(finalizers) => waits.push(finalizers),
            None if copy.is_deleting() => waits.push("the workspace object to terminate".into()),
            None => {}
        }
    }
    waits.extend(deleted_source.and_then(|source| other_finalizers(Side::ControlPlane, source)));
    waits
}

/// As much as the control-plane object alone shows.
pub fn waits_of_source(source: &Object) -> Vec<String> {
    let mut waits = Vec::new();
    if !source.is_deleting() {
        return waits;
    }
    if source.has_finalizer(marks::OBJECT_FINALIZER) {
        if let Some(hold) = Marks::of(source).hold {
            waits.push(format!("approval, because {}", hold.explain()));
        }
        waits.push("the operator to delete the workspace copy".into());
    }
    waits.extend(other_finalizers(Side::ControlPlane, source));
    waits
}

/// What `holdDeletions` or the deletion guard asks for before the copy is deleted.
fn approval(target: &PolicyPair, policy: &SyncPolicy) -> Option<String> {
    let held = policy.status.as_ref().and_then(|status| status.held_deletions.as_ref());
    let remedy = held.map(|held| {
        format!(
            "; to approve all {} that are held: kubectl annotate syncpolicy {} --overwrite {}={}",
            held.count,
            target.policy(),
            marks::APPROVE_DELETIONS,
            held.token
        )
    });
    if let Some(hold) = target.snapshot.ask(&target.pair, |input| input.deletion_hold()) {
        return Some(format!("approval, because {}{}", hold.explain(), remedy.unwrap_or_default()));
    }
    let guard = policy.spec.deletion_guard.as_ref()?;
    let guard_tripped = held.is_some_and(|held| held.guard_tripped != Some(false));
    match remedy {
        Some(remedy) if guard_tripped => Some(format!("the deletion guard{remedy}")),
        _ => Some(format!("the deletion guard's window of {:?}", guard.window.parse().unwrap_or_default())),
    }
}

fn other_finalizers(side: Side, object: &Object) -> Option<String> {
    let names = object.meta.finalizers.iter().map(String::as_str);
    let names: Vec<_> = names.filter(|name| *name != marks::OBJECT_FINALIZER).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!("finalizers in the {side}: {}", names.join(", ")))
}
