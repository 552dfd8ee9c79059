//! The marks that show a pair's standing on its control-plane object.

use std::collections::BTreeMap;

use super::{
    input::{PairStatus, PlanInput},
    request,
    spec::claim::PolicyIdentity,
    step::{DesiredHash, Part, Step, Up},
};
use crate::{
    api::{State, marks},
    object::{Key, Meta, Object, Side},
};

pub fn set(map: &mut BTreeMap<String, String>, key: &str, value: Option<String>) {
    match value {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    };
}

/// Makes `meta` say `pair_status`. Only a full object has the finalizer.
pub fn set_marks(input: &PlanInput<'_>, meta: &mut Meta, pair_status: &PairStatus) {
    let identity = &input.rules.identity;
    set(&mut meta.labels, marks::POLICY, Some(identity.policy.clone()));
    set(&mut meta.labels, marks::STATE, pair_status.state.map(|state| state.as_str().into()));
    set(&mut meta.annotations, marks::RESOURCE_ID, Some(identity.resource_id(Side::ControlPlane, input.key)));
    set(&mut meta.annotations, marks::PROBLEM, pair_status.problem.as_ref().map(ToString::to_string));
    set(&mut meta.annotations, marks::ORPHANED_AT, pair_status.orphan.map(|orphan| orphan.since.to_string()));
    if pair_status.state != Some(State::Full) {
        meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    } else if !meta.finalizers.iter().any(|name| name == marks::OBJECT_FINALIZER) {
        meta.finalizers.push(marks::OBJECT_FINALIZER.into());
    }
}

/// The step that makes `object` say `pair_status`, unless it does already.
pub fn mark(input: &PlanInput<'_>, object: &Object, pair_status: &PairStatus) -> Option<Step> {
    mark_from(input, object, object.meta.clone(), pair_status)
}

/// Likewise, with the other changes that `meta` holds.
pub fn mark_from(
    input: &PlanInput<'_>,
    object: &Object,
    mut meta: Meta,
    pair_status: &PairStatus,
) -> Option<Step> {
    set_marks(input, &mut meta, pair_status);
    let step = Step::up(Up::Mark, request::patch_marks(object, &meta)?);
    // Problems come and go, but to make the same claim again is to repair an undo.
    let (old, id) = (&object.meta, marks::RESOURCE_ID);
    let claims = old.labels != meta.labels
        || old.finalizers != meta.finalizers
        || old.annotations.get(id) != meta.annotations.get(id);
    let desired_hash =
        claims.then(|| DesiredHash::new(Part::Marks, &(&meta.uid, meta.labels.get(marks::STATE))));
    input.offer(Step { desired_hash, ..step })
}

/// The step that releases a control-plane object, if `identity` holds it. `resource-id`,
/// `mirrored-uid` and `displaced` stay, so that applying the policy again resumes.
pub fn release(identity: &PolicyIdentity, pair_key: &Key, object: &Object) -> Option<Step> {
    if !identity.holds(pair_key, object) {
        return None;
    }
    let mut meta = object.meta.clone();
    meta.labels.retain(|key, _| key != marks::STATE && key != marks::POLICY);
    meta.annotations.retain(|key, _| key != marks::PROBLEM && key != marks::ORPHANED_AT);
    meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    Some(Step::up(Up::Release, request::patch_marks(object, &meta)?))
}
