//! The marks that show a pair's standing on its control-plane object.

use std::collections::BTreeMap;

use super::{Holder, Part, Situation, Standing, Step, Up, Wish, request};
use crate::api::{Key, Meta, Object, Side, State, marks};

pub fn set(map: &mut BTreeMap<String, String>, key: &str, value: Option<String>) {
    match value {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    };
}

/// Makes `meta` say `standing`. Only a full object has the finalizer.
pub fn stamp(pair: &Situation<'_>, meta: &mut Meta, standing: &Standing) {
    let holder = &pair.rules.holder;
    set(&mut meta.labels, marks::POLICY, Some(holder.policy.clone()));
    set(&mut meta.labels, marks::STATE, standing.state.map(|state| state.as_str().into()));
    set(&mut meta.annotations, marks::RESOURCE_ID, Some(holder.resource_id(Side::ControlPlane, pair.key)));
    set(&mut meta.annotations, marks::PROBLEM, standing.problem.as_ref().map(ToString::to_string));
    set(&mut meta.annotations, marks::ORPHANED_AT, standing.orphan.map(|orphan| orphan.since.to_string()));
    if standing.state != Some(State::Full) {
        meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    } else if !meta.finalizers.iter().any(|name| name == marks::OBJECT_FINALIZER) {
        meta.finalizers.push(marks::OBJECT_FINALIZER.into());
    }
}

/// The step that makes `object` say `standing`, unless it does already.
pub fn mark(pair: &Situation<'_>, object: &Object, standing: &Standing) -> Option<Step> {
    mark_from(pair, object, object.meta.clone(), standing)
}

/// Likewise, with the other changes that `meta` holds.
pub fn mark_from(pair: &Situation<'_>, object: &Object, mut meta: Meta, standing: &Standing) -> Option<Step> {
    stamp(pair, &mut meta, standing);
    let step = Step::up(Up::Mark, request::patch_marks(object, &meta)?);
    // Problems come and go, but to make the same claim again is to repair an undo.
    let (old, id) = (&object.meta, marks::RESOURCE_ID);
    let claims = old.labels != meta.labels
        || old.finalizers != meta.finalizers
        || old.annotations.get(id) != meta.annotations.get(id);
    let wish = claims.then(|| Wish::new(Part::Marks, &(&meta.uid, meta.labels.get(marks::STATE))));
    pair.offer(Step { wish, ..step })
}

/// The step that releases a control-plane object, if `holder` holds it. `resource-id`,
/// `mirrored-uid` and `displaced` stay, so that applying the policy again resumes.
pub fn release(holder: &Holder, pair: &Key, object: &Object) -> Option<Step> {
    if !holder.holds(pair, object) {
        return None;
    }
    let mut meta = object.meta.clone();
    meta.labels.retain(|key, _| key != marks::STATE && key != marks::POLICY);
    meta.annotations.retain(|key, _| key != marks::PROBLEM && key != marks::ORPHANED_AT);
    meta.finalizers.retain(|name| name != marks::OBJECT_FINALIZER);
    Some(Step::up(Up::Release, request::patch_marks(object, &meta)?))
}
