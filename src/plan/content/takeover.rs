//! Makes removals work. An apply removes only the fields that nobody else owns, so before it we
//! become the only owner of those that must go: the ones that left the source, whoever else wrote
//! them, and the ones that kubectl added to the copy.

use serde_json::{Value, json};

use super::document::LiveCopy;
use crate::object::{
    ManagedFields,
    fields::{self, FieldSet, select},
};

/// The field managers of `kubectl edit`, `patch` and both forms of `apply`.
const KUBECTL: [&str; 4] = ["kubectl-edit", "kubectl-patch", "kubectl-client-side-apply", "kubectl"];

fn is_kubectl(entry: &ManagedFields) -> bool {
    KUBECTL.contains(&entry.manager.as_str()) && entry.subresource.is_empty()
}

/// The `managedFields` that `copy` needs before `desired` is applied, if they differ from its own.
/// `removable` gives its content without what is ignored or allocated.
pub fn managed_fields(
    copy: &LiveCopy<'_>,
    desired: &Value,
    removable: impl FnOnce() -> Value,
) -> Option<Value> {
    let (live, mut ours, copy) = (&copy.content, copy.ours.clone(), copy.object);
    let entries = &copy.meta.managed_fields;
    let shared = entries.iter().any(|entry| !fields::is_ours(entry) && entry.subresource != "status");
    if ours.is_leaf() || !shared {
        return None;
    }
    if entries.iter().any(is_kubectl) {
        let mut by_hand = fields::owned_by(copy, is_kubectl);
        by_hand.0.retain(|element, _| element != "f:metadata" && element != "f:status");
        let controllers = fields::owned_by(copy, |entry| !is_kubectl(entry) && !fields::is_ours(entry));
        ours.merge(added(&by_hand, Some(&controllers), Some(desired), live, &removable()));
    }

    let mut changed = false;
    let mut rewritten = Vec::new();
    for entry in entries {
        let set = if fields::is_ours(entry) {
            ours.clone()
        } else {
            let mut theirs = FieldSet::of(entry);
            changed |= disown(&mut theirs, &ours, Some(desired));
            theirs
        };
        if !set.0.is_empty() {
            rewritten.push(json!({
                "manager": entry.manager, "operation": entry.operation, "apiVersion": entry.api_version,
                "subresource": entry.subresource, "time": entry.time, "fieldsType": "FieldsV1", "fieldsV1": set,
            }));
        }
    }
    if changed { Some(rewritten.into()) } else { None }
}

/// The part of `by_hand` that is not desired and holds nothing that must stay.
fn added(
    by_hand: &FieldSet,
    controllers: Option<&FieldSet>,
    desired: Option<&Value>,
    live: &Value,
    removable: &Value,
) -> FieldSet {
    let subtrees = by_hand.children().filter_map(|(element, set)| {
        let (live, removable) = (select(live, element)?, select(removable, element)?);
        let controllers = controllers.and_then(|set| set.0.get(element));
        let desired = desired.and_then(|desired| select(desired, element));
        let subtree = match desired {
            None if controllers.is_none() && live == removable => {
                return Some((element.clone(), set.clone()));
            }
            // A list item that stays needs its keys.
            None if !element.starts_with("f:") => return None,
            _ => added(set, controllers, desired, live, removable),
        };
        (!subtree.is_leaf()).then(|| (element.clone(), subtree))
    });
    FieldSet(subtrees.collect())
}

/// Takes out of `theirs` what we own and no longer want. Says whether there was any.
fn disown(theirs: &mut FieldSet, ours: &FieldSet, desired: Option<&Value>) -> bool {
    let mut changed = false;
    for (element, our_part) in ours.children() {
        let Some(their_part) = theirs.0.get_mut(element) else { continue };
        let desired = desired.and_then(|desired| select(desired, element));
        let touched = disown(their_part, our_part, desired);
        // A list item goes whole; a map stays for the sake of keys that only they own.
        let goes = desired.is_none() && (their_part.is_leaf() || !element.starts_with("f:"));
        if goes || (touched && their_part.0.is_empty()) {
            theirs.0.remove(element);
        }
        changed |= goes || touched;
    }
    changed
}
