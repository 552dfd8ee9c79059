//! Keeps a deployment tool from pruning a copy or a mirror. That has its source's tracking marks, so a tool
//! beside it would take it for an object that has left Git or the chart.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::all;
use crate::object::{Object, fields};

/// An annotation that stops one tool's prune.
pub struct PruneProtection {
    /// Whether an object with this `metadata` needs it.
    pub(super) applies: fn(&Value) -> bool,
    pub(super) annotation: &'static str,
    pub(super) setting: Setting,
    pub(super) on_mirrors: bool,
}

pub(super) enum Setting {
    /// The annotation's whole value.
    Word(&'static str),
    /// Items in a list that has commas between them.
    Options(&'static [&'static str]),
}

impl Setting {
    fn added_to(&self, value: &str) -> String {
        match self {
            Self::Word(word) => (*word).into(),
            Self::Options(ours) => {
                // Ours replaces another value of the same option, such as Prune=confirm.
                let is_replaced =
                    |option: &str| ours.iter().any(|our| our.split('=').next() == option.split('=').next());
                let others = options(value).filter(|option| !is_replaced(option));
                others.chain(ours.iter().copied()).collect::<Vec<_>>().join(",")
            }
        }
    }

    /// None if nothing is left.
    fn taken_from(&self, value: &str) -> Option<String> {
        let Self::Options(ours) = self else { return None };
        let others: Vec<_> = options(value).filter(|option| !ours.contains(option)).collect();
        if others.is_empty() { None } else { Some(others.join(",")) }
    }
}

fn options(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|option| !option.is_empty())
}

pub(super) fn has_mark(metadata: &Value, key: &str) -> bool {
    metadata["labels"].get(key).is_some() || metadata["annotations"].get(key).is_some()
}

fn needed_by(metadata: &Value) -> Vec<&'static PruneProtection> {
    all(|vendor| vendor.prune_protection).filter(|protection| (protection.applies)(metadata)).collect()
}

fn add(content: &mut Value, is_wanted: impl Fn(&PruneProtection) -> bool) {
    for protection in needed_by(&content["metadata"]).into_iter().filter(|protection| is_wanted(protection)) {
        let value = &mut content["metadata"]["annotations"][protection.annotation];
        *value = protection.setting.added_to(value.as_str().unwrap_or_default()).into();
    }
}

pub fn protect_mirror(content: &mut Value) {
    add(content, |protection| protection.on_mirrors);
}

/// Protects the `content` of a full copy. `copy` is that copy, if it exists.
///
/// An annotation that a tool in the workspace sets from Git is left as it is, since the tool would set it back
/// for ever. The admission policy protects such a copy.
pub fn protect_copy(content: &mut Value, copy: Option<&Object>) {
    let is_set_by_a_tool = |copy: &Object, key: &str| {
        let by_tools =
            fields::owned_by(copy, |entry| !fields::is_by_syncer(entry) && !fields::is_by_hand(entry));
        by_tools.at(&["metadata", "annotations", key]).is_some()
    };
    add(content, |protection| !copy.is_some_and(|copy| is_set_by_a_tool(copy, protection.annotation)));
}

/// Takes our additions out of the content of `copy`, so that they are not copied back.
pub fn unprotect(content: &mut Value, copy: &Object) {
    for protection in needed_by(&content["metadata"]) {
        let key = protection.annotation;
        let theirs = fields::owned_by(copy, |entry| !fields::is_by_syncer(entry));
        if theirs.at(&["metadata", "annotations", key]).is_none()
            && let Some(annotations) = content["metadata"]["annotations"].as_object_mut()
            && let Some(value) = annotations.remove(key)
            && let Some(rest) = protection.setting.taken_from(value.as_str().unwrap_or_default())
        {
            annotations.insert(key.into(), rest.into());
        }
    }
}

/// The annotations of `copy` without the protection that we added. What its `source` asks for stays.
pub fn unprotected_annotations(copy: &Object, source: Option<&Object>) -> BTreeMap<String, String> {
    let mut annotations = copy.meta.annotations.clone();
    for protection in needed_by(&json!({"labels": copy.meta.labels, "annotations": annotations})) {
        let key = protection.annotation;
        if fields::is_only_by_syncer(copy, &["metadata", "annotations", key])
            && let Some(value) = annotations.remove(key)
        {
            let asked_for = source.and_then(|source| source.annotation(key)).map(String::from);
            let rest = asked_for.or_else(|| protection.setting.taken_from(&value));
            annotations.extend(rest.map(|rest| (key.into(), rest)));
        }
    }
    annotations
}
