//! Makes removals work. An apply removes only the fields that nobody else owns, so before it we
//! become the only owner of those that must go: the ones that left the source, whoever else wrote
//! them, the ones that kubectl added to the copy, and list items whose key somebody changed.
//!
//! Our entry in `managedFields` also keeps the `apiVersion` that wrote it. After the policy has moved to another
//! version the server would refuse that version's new fields, and would forget our fields with the old version.

use serde_json::{Value, json};

use super::live::LiveCopy;
use crate::{
    api::{
        KindRef,
        marks::{self, Marks},
    },
    object::{
        ManagedFields, Object,
        fields::{self, FieldSet, select},
    },
    plan::vendors,
};

/// Who owns what in a copy, once we have taken the fields that must go.
pub struct Takeover<'a> {
    /// The fields that we had, and those that we take.
    pub ours: FieldSet,
    /// Each entry of the copy's `managedFields`, and the fields that it is left with.
    entries: Vec<(&'a ManagedFields, FieldSet)>,
    takes_any: bool,
    /// The version that our entry must move to, if it has another.
    new_version: Option<&'a str>,
}

impl<'a> Takeover<'a> {
    /// Everybody keeps their fields.
    pub fn nothing(copy: &LiveCopy<'a>) -> Self {
        let entries = copy.object.meta.managed_fields.iter().map(|entry| (entry, FieldSet::of(entry)));
        Self { ours: copy.ours.clone(), entries: entries.collect(), takes_any: false, new_version: None }
    }

    /// The takeover that `copy` needs before `desired` is applied. There is none before our first apply,
    /// or if nobody else has written to it. `removable` gives its content without what is ignored or allocated.
    pub fn plan(
        kind: &'a KindRef,
        copy: &LiveCopy<'a>,
        desired: &Value,
        removable: impl FnOnce() -> Value,
    ) -> Option<Self> {
        let (object, live) = (copy.object, &copy.content);
        let entries = &object.meta.managed_fields;
        let is_shared = entries.iter().any(|entry| !fields::is_ours(entry) && entry.subresource != "status");
        let is_outdated =
            entries.iter().any(|entry| fields::is_ours_at_another_version(entry, &kind.api_version));
        if copy.ours.is_leaf() || !is_shared && !is_outdated {
            return None;
        }
        let mut takeover = Self::nothing(copy);
        takeover.new_version = is_outdated.then_some(&kind.api_version);
        if entries.iter().any(fields::is_by_hand) {
            let mut by_hand = fields::owned_by(object, |entry| is_edit_to_undo(object, entry));
            by_hand.0.retain(|element, _| element != "f:metadata" && element != "f:status");
            let controllers =
                fields::owned_by(object, |entry| !fields::is_by_hand(entry) && !fields::is_by_syncer(entry));
            takeover.ours.merge(added(&by_hand, Some(&controllers), Some(desired), live, &removable()));
        }
        let source_lists = match object.annotation(marks::APPLIED_GENERATION) {
            None => SourceLists::Unknown,
            Some(recorded) if desired["metadata"]["annotations"][marks::APPLIED_GENERATION] == recorded => {
                SourceLists::Unchanged
            }
            Some(_) => SourceLists::Changed,
        };
        let rekeyed = rekeyed_items(&takeover.kept(), Some(&copy.ours), desired, live, source_lists);
        takeover.ours.merge(rekeyed);

        for (entry, theirs) in &mut takeover.entries {
            if !fields::is_ours(entry) {
                takeover.takes_any |= disown(theirs, &takeover.ours, Some(desired));
            }
        }
        Some(takeover)
    }

    /// The fields that other writers are left with.
    pub fn kept(&self) -> FieldSet {
        let mut kept = FieldSet::default();
        for (_, set) in self.entries.iter().filter(|(entry, _)| !fields::is_by_syncer(entry)) {
            kept.merge(set.clone());
        }
        kept
    }

    /// The fields of each entry of `managedFields`, when `ours` are all in the entry of our applies.
    pub fn owners(&self, ours: &FieldSet) -> Vec<FieldSet> {
        let fields_of = |(entry, theirs): &(&ManagedFields, FieldSet)| {
            if fields::is_ours(entry) {
                ours.clone()
            } else if fields::is_by_syncer(entry) {
                FieldSet::default()
            } else {
                theirs.clone()
            }
        };
        self.entries.iter().map(fields_of).collect()
    }

    /// The copy's new `managedFields`, unless there is nothing to take.
    pub fn managed_fields(&self) -> Option<Value> {
        if !self.takes_any && self.new_version.is_none() {
            return None;
        }
        let mut rewritten = Vec::new();
        for ((entry, _), set) in self.entries.iter().zip(self.owners(&self.ours)) {
            if !set.0.is_empty() {
                let version =
                    self.new_version.filter(|_| fields::is_ours(entry)).unwrap_or(&entry.api_version);
                rewritten.push(json!({
                    "manager": entry.manager, "operation": entry.operation, "apiVersion": version,
                    "subresource": entry.subresource, "time": entry.time, "fieldsType": "FieldsV1", "fieldsV1": set,
                }));
            }
        }
        Some(rewritten.into())
    }
}

/// Whether the source's lists have gained or lost anything since our last apply.
#[derive(Clone, Copy)]
enum SourceLists {
    Unchanged,
    Changed,
    Unknown,
}

/// The list items in `theirs` that are desired ones under another key, such as a port with a new number.
///
/// The server records that edit as our item's removal and another writer's addition. Applying would put
/// our item beside the changed one, so the changed one must go.
fn rekeyed_items(
    theirs: &FieldSet,
    ours: Option<&FieldSet>,
    desired: &Value,
    live: &Value,
    source_lists: SourceLists,
) -> FieldSet {
    let mut found = FieldSet::default();
    for (element, set) in theirs.children() {
        let Some(live_child) = select(live, element) else { continue };
        let our_part = ours.and_then(|ours| ours.0.get(element));
        if let Some(desired_child) = select(desired, element) {
            let below = rekeyed_items(set, our_part, desired_child, live_child, source_lists);
            if !below.is_leaf() {
                found.0.insert(element.clone(), below);
            }
        } else if let (Value::Array(desired), Value::Array(live), None) = (desired, live, our_part) {
            let keys = theirs.key_fields();
            let we_lack_an_item = ours.map_or(0, |ours| ours.children().count()) < desired.len();
            let is_only_item = desired.len() == 1 && live.len() == 1;
            let was_this_item = |item: &Value| {
                let has_its_name = item.get("name").is_some_and(|name| live_child.get("name") == Some(name));
                let looks_like_it = match source_lists {
                    SourceLists::Unchanged => is_only_item || differs_only_in(&keys, item, live_child),
                    SourceLists::Unknown => differs_only_in(&keys, item, live_child),
                    // The item that we lack may be a new one, which nobody took from us.
                    SourceLists::Changed => false,
                };
                has_its_name || we_lack_an_item && looks_like_it
            };
            let is_missing = |item: &&Value| !live.iter().any(|other| has_same_keys(&keys, item, other));
            if !keys.is_empty() && desired.iter().filter(is_missing).any(was_this_item) {
                found.0.insert(element.clone(), set.clone());
            }
        }
    }
    found
}

fn has_same_keys(keys: &[String], desired: &Value, live: &Value) -> bool {
    // The server fills a key that the desired item leaves out with its default.
    keys.iter().all(|key| desired.get(key).is_none_or(|value| live.get(key) == Some(value)))
}

/// Whether `desired` has fields beside its keys, and `live` has the same values in them.
fn differs_only_in(keys: &[String], desired: &Value, live: &Value) -> bool {
    let mut others =
        desired.as_object().into_iter().flatten().filter(|(name, _)| !keys.contains(name)).peekable();
    others.peek().is_some() && others.all(|(name, value)| live.get(name) == Some(value))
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

/// Version 0.1 let the edits of most kubectl subcommands stand, such as the annotation of `rollout restart`.
/// Those that a copy has from then stay, since removing them would restart its Pods.
fn is_edit_to_undo(copy: &Object, entry: &ManagedFields) -> bool {
    const ALWAYS: [&str; 4] = ["kubectl", "kubectl-client-side-apply", "kubectl-edit", "kubectl-patch"];
    let is_since_our_last_apply = || {
        let ours = copy.meta.managed_fields.iter().find(|entry| fields::is_ours(entry));
        Marks::of(copy).made_from.is_some() && ours.is_none_or(|ours| entry.time >= ours.time)
    };
    fields::is_by_hand(entry) && (ALWAYS.contains(&entry.manager.as_str()) || is_since_our_last_apply())
}

/// Takes out of `theirs` what we own and no longer want. Says whether there was any.
fn disown(theirs: &mut FieldSet, ours: &FieldSet, desired: Option<&Value>) -> bool {
    let mut changed = false;
    for (element, our_part) in ours.children() {
        // We may share a tool's record of its last manifest, which we give up and the tool keeps.
        if element.strip_prefix("f:").is_some_and(vendors::may_hold_manifest) {
            continue;
        }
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
