//! An entry of a kind's `related`, checked and compiled.

use std::collections::BTreeSet;

use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use crate::{
    api::{Direction, KindRef, RelatedSpec},
    object::{
        Meta, Object,
        pointer::{self, Pointer},
    },
};

/// A parent is a tenant's work, and must not make us look up names without end.
const MAX_NAMES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub kind: KindRef,
    pub direction: Direction,
    name: Vec<NamePart>,
    /// None for all.
    pub keys: Option<Vec<String>>,
    pub via: Vec<KindRef>,
    pub require_owner: bool,
    /// Whether the policy's `kinds` names the related kind too.
    pub is_in_spec: bool,
    /// The selector of that entry, if it allows this relation's mode.
    pub listed_selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq)]
enum NamePart {
    Text(String),
    ParentName,
    Field(Pointer),
}

impl Relation {
    pub(super) fn new(spec: &RelatedSpec) -> Result<Self, String> {
        let name = parse_template(&spec.name).ok_or_else(|| {
            format!(
                "name: {:?} is not a template such as {{name}}-app or {{/spec/secretRef/name}}",
                spec.name
            )
        })?;
        let up_only = [
            ("keys", spec.keys.is_some()),
            ("via", !spec.via.is_empty()),
            ("requireOwner", spec.require_owner.is_some()),
        ];
        if let Some((field, _)) =
            up_only.iter().find(|(_, is_set)| *is_set && spec.direction == Direction::Down)
        {
            return Err(format!("{field}: this field is only for direction: up; remove it"));
        }
        let require_owner = spec.require_owner.unwrap_or(true);
        if !require_owner && !name.iter().all(|part| matches!(part, NamePart::Text(_))) {
            return Err(
                "requireOwner: false needs a name with no placeholder, or a tenant could name any object"
                    .into(),
            );
        }
        Ok(Self {
            kind: spec.kind.into(),
            direction: spec.direction,
            name,
            keys: spec.keys.clone(),
            via: spec.via.clone(),
            require_owner,
            is_in_spec: false,
            listed_selector: None,
        })
    }

    /// The names that `parent` gives, valid or not. A missing value gives none.
    pub fn names(&self, parent: &Object) -> BTreeSet<String> {
        let mut document = Value::Null;
        if self.name.iter().any(|part| matches!(part, NamePart::Field(_))) {
            let Meta { name, uid, labels, annotations, .. } = &parent.meta;
            document = parent.body.clone().into();
            document["metadata"] =
                json!({"name": name, "uid": uid, "labels": labels, "annotations": annotations});
            document["status"] = parent.status.clone().unwrap_or_default();
        }
        let mut names = BTreeSet::from([String::new()]);
        for part in &self.name {
            let pieces: Vec<&str> = match part {
                NamePart::Text(text) => vec![text],
                NamePart::ParentName => vec![&parent.meta.name],
                NamePart::Field(Pointer(path)) => {
                    let strings = pointer::values(&document, path).into_iter().filter_map(Value::as_str);
                    strings.filter(|text| !text.is_empty()).collect()
                }
            };
            let longer =
                names.iter().flat_map(|start| pieces.iter().map(move |piece| format!("{start}{piece}")));
            names = longer.take(MAX_NAMES).collect();
        }
        names
    }

    /// Whether `kinds` covers the related object in this relation's mode anyway.
    pub fn is_covered_by_kinds(&self, object: &Object) -> bool {
        self.listed_selector.as_ref().is_some_and(|selector| selector.matches(&object.meta.labels))
    }
}

fn parse_template(mut text: &str) -> Option<Vec<NamePart>> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        if let Some(rest) = text.strip_prefix('{') {
            let (placeholder, rest) = rest.split_once('}')?;
            parts.push(match placeholder {
                "name" => NamePart::ParentName,
                _ if placeholder.starts_with('/') && !placeholder.contains('{') => {
                    NamePart::Field(Pointer::parse(placeholder))
                }
                _ => return None,
            });
            text = rest;
        } else {
            let (literal, rest) = text.split_at(text.find('{').unwrap_or(text.len()));
            if literal.contains('}') {
                return None;
            }
            parts.push(NamePart::Text(literal.into()));
            text = rest;
        }
    }
    if parts.is_empty() { None } else { Some(parts) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::is_valid_name;

    fn relation(name: &str) -> Result<Relation, String> {
        Relation::new(
            &serde_json::from_value(json!({"kind": "Secret", "direction": "up", "name": name})).unwrap(),
        )
    }

    #[test]
    fn a_template_gives_one_name_for_each_value() {
        let parent = json!({
            "metadata": {"name": "db"},
            "spec": {"one": "a", "blank": "", "number": 1, "users": [{"ref": "x"}, {}, {"ref": "y"}]},
            "status": {"secret": "made"},
        });
        let parent = Object::parse(parent.to_string().as_bytes()).unwrap();
        let cases: [(&str, &[&str]); 8] = [
            ("fixed", &["fixed"]),
            ("{name}-app", &["db-app"]),
            ("{/spec/one}.{name}", &["a.db"]),
            ("{name}-{/spec/users/*/ref}", &["db-x", "db-y"]),
            ("{/status/secret}", &["made"]),
            ("{name}-{/spec/missing}", &[]),
            ("{/spec/blank}", &[]),
            ("{/spec/number}", &[]),
        ];
        for (template, expected) in cases {
            assert_eq!(Vec::from_iter(relation(template).unwrap().names(&parent)), expected, "{template}");
        }
    }

    #[test]
    fn malformed_templates_and_names_are_refused() {
        for template in ["", "{", "a}", "{Name}", "{spec/a}", "{/a{/b}}"] {
            assert!(relation(template).is_err(), "{template}");
        }
        for name in ["", "A", "a/b", "a..b", "-a", "a_b", &"a".repeat(254)] {
            assert!(!is_valid_name(name), "{name}");
        }
        assert!(is_valid_name("a-1.b"));
    }
}
