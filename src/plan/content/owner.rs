//! Labels that name an object's owner. A copy that kept ownerReferences would be garbage-collected.

use std::collections::BTreeMap;

use crate::{
    api::{KindRef, marks},
    object::Object,
};

const LABELS: [&str; 3] = [marks::OWNER_NAME, marks::OWNER_GROUP_KIND, marks::OWNER_UID];

/// The labels for the counterpart of `source`. There are none if it has no owner.
pub fn labels(source: &Object) -> Vec<(&'static str, String)> {
    let Some(owner) = source.controller().or(source.meta.owner_references.first()) else {
        return Vec::new();
    };
    let group_kind = KindRef::new(&owner.api_version, &owner.kind).to_string();
    let values = [&owner.name, &group_kind, &owner.uid].map(|text| label_value(text));
    LABELS.into_iter().zip(values).collect()
}

/// Makes the owner labels in `map` name the owner of `source`.
pub fn set_labels(map: &mut BTreeMap<String, String>, source: &Object) {
    remove_labels(map);
    for (key, value) in labels(source) {
        map.insert(key.into(), value);
    }
}

pub fn remove_labels(map: &mut BTreeMap<String, String>) {
    map.retain(|key, _| !LABELS.contains(&key.as_str()));
}

fn label_value(text: &str) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    let cut: String = text.chars().map(legal).take(63).collect();
    cut.trim_matches(|c: char| !c.is_ascii_alphanumeric()).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn owner_names_are_cut_to_valid_label_values() {
        let long = format!("{}-b", "a".repeat(62));
        for (name, value) in [("web-1", "web-1"), ("system:node a?", "system-node-a"), (&long, &long[..62])] {
            assert_eq!(super::label_value(name), value);
        }
    }
}
