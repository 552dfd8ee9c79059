//! Which namespaces a policy covers, and what they are called on each side.

use std::collections::BTreeMap;

use globset::{Glob, GlobSet};
use kube::core::{Selector, SelectorExt};

use crate::{
    api::{ALL_NAMESPACES, NamespacesSpec},
    object::{Key, Object, Side},
};

const SYSTEM: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];

/// Namespaces go by their workspace names here, unless a side is given.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    spec: Option<NamespacesSpec>,
    include: GlobSet,
    exclude: GlobSet,
    selector: Selector,
    operator_namespace: String,
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec && self.operator_namespace == other.operator_namespace
    }
}

fn globs(field: &str, patterns: &[String]) -> Result<GlobSet, String> {
    let globs = patterns.iter().map(|pattern| Glob::new(pattern)).collect::<Result<Vec<_>, _>>();
    globs.and_then(GlobSet::new).map_err(|error| format!("spec.namespaces.{field}: {error}"))
}

impl Scope {
    pub fn new(spec: Option<&NamespacesSpec>, operator_namespace: &str) -> Result<Self, String> {
        let operator_namespace = operator_namespace.to_owned();
        let Some(spec) = spec else { return Ok(Self { operator_namespace, ..Self::default() }) };
        let everything = ["*".to_owned()];
        Ok(Self {
            include: globs("include", if spec.include.is_empty() { &everything } else { &spec.include })?,
            exclude: globs("exclude", &spec.exclude)?,
            selector: spec.selector.as_ref().map(|selector| selector.compile()).unwrap_or_default(),
            spec: Some(spec.clone()),
            operator_namespace,
        })
    }

    pub fn is_set(&self) -> bool {
        self.spec.is_some()
    }

    pub fn prefix(&self, side: Side) -> &str {
        match (side, &self.spec) {
            (Side::ControlPlane, Some(spec)) => &spec.control_plane_prefix,
            (Side::ControlPlane, None) | (Side::Workspace, _) => "",
        }
    }

    /// What `namespace` is called on `side`.
    pub fn name_on(&self, side: Side, namespace: &str) -> String {
        if namespace.is_empty() { String::new() } else { [self.prefix(side), namespace].concat() }
    }

    /// Where the pair `key` is on `side`.
    pub fn key_on(&self, side: Side, key: &Key) -> Key {
        match self.prefix(side) {
            "" => key.clone(),
            _ => Key::new(&self.name_on(side, key.namespace()), key.name()),
        }
    }

    /// The key of the Namespace object that holds the pair on `side`.
    pub fn namespace_key(&self, side: Side, pair_key: &Key) -> Key {
        Key::new("", &self.name_on(side, pair_key.namespace()))
    }

    /// The namespace that is called `name` on `side`, if the prefix fits.
    pub fn namespace_of<'a>(&self, side: Side, name: &'a str) -> Option<&'a str> {
        if name.is_empty() {
            Some(name)
        } else {
            name.strip_prefix(self.prefix(side)).filter(|rest| !rest.is_empty())
        }
    }

    /// The pair of the object that is at `key` on `side`.
    pub fn pair_of(&self, side: Side, key: &Key) -> Option<Key> {
        match self.prefix(side) {
            "" => Some(key.clone()),
            _ => Some(Key::new(self.namespace_of(side, key.namespace())?, key.name())),
        }
    }

    /// The namespaces to watch one by one, when `include` has only plain names. Roles are then enough.
    pub fn named(&self) -> Option<Vec<String>> {
        let Some(spec) = &self.spec else { return Some(Vec::new()) };
        let plain = |name: &String| !name.contains(['*', '?', '[', '{']);
        let names = spec.include.iter().filter(|name| self.admits_name(name)).cloned();
        let names: std::collections::BTreeSet<_> = names.collect();
        if spec.include.is_empty() || !spec.include.iter().all(plain) {
            return None;
        }
        Some(names.into_iter().collect())
    }

    /// What `status.namespaces` must hold before objects are marked.
    pub fn record(&self) -> Vec<String> {
        self.named().unwrap_or_else(|| vec![ALL_NAMESPACES.into()])
    }

    /// Whether the name alone allows the namespace. Cluster-scoped objects have none, and pass.
    pub fn admits_name(&self, namespace: &str) -> bool {
        let reserved = |name: &str| SYSTEM.contains(&name) || name == self.operator_namespace;
        let named = || self.spec.iter().flat_map(|spec| &spec.include).any(|name| name == namespace);
        if namespace.is_empty() {
            return true;
        }
        if reserved(namespace) || reserved(&self.name_on(Side::ControlPlane, namespace)) {
            return named() && !self.exclude.is_match(namespace);
        }
        self.include.is_match(namespace) && !self.exclude.is_match(namespace)
    }

    pub fn admits_labels(&self, namespace: &Object) -> bool {
        self.selector.matches(&namespace.meta.labels)
    }

    /// The labels for a missing namespace, unless none may be created. It gets those that the
    /// selector reads, or it would be out of scope at once.
    pub fn labels_for_new(&self, counterpart: Option<&Object>) -> Option<BTreeMap<String, String>> {
        let spec = self.spec.as_ref().filter(|spec| spec.create_missing)?;
        let read = spec.selector.iter().flat_map(|selector| selector.keys());
        let read = read.filter_map(|key| Some((key.clone(), counterpart?.label(key)?.to_owned())));
        Some(spec.labels.clone().into_iter().chain(read).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn scope(spec: Value) -> Scope {
        Scope::new(Some(&serde_json::from_value(spec).unwrap()), "syncer-system").unwrap()
    }

    #[test]
    fn names_are_admitted_by_glob_but_reserved_ones_only_by_name() {
        let cases = [
            (json!({"include": ["team-*"]}), "team-a", true),
            (json!({"include": ["team-*"]}), "other", false),
            (json!({"include": ["team-*"], "exclude": ["*-a"]}), "team-a", false),
            (json!({"selector": {}}), "any", true),
            (json!({"include": ["*"]}), "kube-system", false),
            (json!({"include": ["*"]}), "syncer-system", false),
            (json!({"include": ["*", "kube-system"]}), "kube-system", true),
            (json!({"include": ["*"], "controlPlanePrefix": "kube-"}), "public", false),
        ];
        for (spec, namespace, expected) in cases {
            assert_eq!(scope(spec.clone()).admits_name(namespace), expected, "{spec} {namespace}");
        }
    }

    #[test]
    fn the_prefix_maps_keys_both_ways() {
        let scope = scope(json!({"include": ["b", "a"], "controlPlanePrefix": "prod-"}));
        let there = scope.key_on(Side::ControlPlane, &Key::new("a", "x"));
        assert_eq!(there, Key::new("prod-a", "x"));
        assert_eq!(scope.pair_of(Side::ControlPlane, &there), Some(Key::new("a", "x")));
        assert_eq!(scope.pair_of(Side::ControlPlane, &Key::new("test-a", "x")), None);
        assert_eq!(scope.key_on(Side::ControlPlane, &Key::new("", "x")), Key::new("", "x"));
        assert_eq!(scope.record(), ["a", "b"]);
    }
}
