//! Which namespaces a policy covers, and what they are called on each side.

use std::collections::BTreeMap;

use globset::{Glob, GlobSet};
use kube::core::{Selector, SelectorExt};

use crate::{
    api::{ALL_NAMESPACES, NamespacesSpec, marks},
    object::{Key, Object, Side},
};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const SYSTEM: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];

/// Namespaces go by their workspace names here, unless a side is given.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    spec: Option<NamespacesSpec>,
    include: GlobSet,
    exclude: GlobSet,
    selector: Selector,
    sync_labels: GlobSet,
    operator_namespace: String,
    /// Whether cluster-scoped objects have the prefix before their names in the control plane.
    prefixes_names: bool,
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec
            && self.operator_namespace == other.operator_namespace
            && self.prefixes_names == other.prefixes_names
    }
}

fn globs(field: &str, patterns: &[String]) -> Result<GlobSet, String> {
    let globs = patterns.iter().map(|pattern| Glob::new(pattern)).collect::<Result<Vec<_>, _>>();
    globs.and_then(GlobSet::new).map_err(|error| format!("spec.namespaces.{field}: {error}"))
}

impl Scope {
    /// What the status and `plan` say of a scope that has no namespace.
    pub const NO_MATCH: &str =
        "spec.namespaces matches no namespace in either cluster; check its names and selector";

    pub fn new(spec: Option<&NamespacesSpec>, operator_namespace: &str) -> Result<Self, String> {
        let operator_namespace = operator_namespace.to_owned();
        let Some(spec) = spec else { return Ok(Self { operator_namespace, ..Self::default() }) };
        let everything = ["*".to_owned()];
        Ok(Self {
            include: globs("include", if spec.include.is_empty() { &everything } else { &spec.include })?,
            exclude: globs("exclude", &spec.exclude)?,
            selector: spec.selector.as_ref().map(|selector| selector.compile()).unwrap_or_default(),
            sync_labels: globs("syncLabels", &spec.sync_labels)?,
            spec: Some(spec.clone()),
            operator_namespace,
            prefixes_names: false,
        })
    }

    pub fn with_prefixed_names(&self, prefixes_names: bool) -> Self {
        Self { prefixes_names, ..self.clone() }
    }

    /// What an object's name begins with on `side`.
    pub fn name_prefix(&self, side: Side) -> &str {
        if self.prefixes_names { self.prefix(side) } else { "" }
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
            _ => {
                Key::new(&self.name_on(side, key.namespace()), &[self.name_prefix(side), key.name()].concat())
            }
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
            _ => {
                let name = key.name().strip_prefix(self.name_prefix(side)).filter(|name| !name.is_empty())?;
                Some(Key::new(self.namespace_of(side, key.namespace())?, name))
            }
        }
    }

    /// The namespaces to watch one by one, when `include` has only plain names. Roles are then enough.
    pub fn named(&self) -> Option<Vec<String>> {
        let Some(spec) = &self.spec else { return Some(Vec::new()) };
        let names = spec.include.iter().filter(|name| self.admits_name(name)).cloned();
        let names: std::collections::BTreeSet<_> = names.collect();
        if spec.include.is_empty() || !spec.include.iter().all(|name| !name.contains(WILDCARDS)) {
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

    /// The same, for the namespace that is called `name` on `side`.
    pub fn admits_name_on(&self, side: Side, name: &str) -> bool {
        self.namespace_of(side, name).is_some_and(|namespace| self.admits_name(namespace))
    }

    pub fn admits_labels(&self, namespace: &Object) -> bool {
        self.selector.matches(&namespace.meta.labels)
    }

    pub fn creates_namespaces(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.create_missing)
    }

    /// The labels for a missing namespace. It gets those that the selector reads, or it would be out of
    /// scope at once.
    pub fn labels_for_new(&self, counterpart: Option<&Object>) -> BTreeMap<String, String> {
        let Some(spec) = &self.spec else { return BTreeMap::new() };
        let read = spec.selector.iter().flat_map(|selector| selector.keys());
        let read = read.filter_map(|key| Some((key.clone(), counterpart?.label(key)?.to_owned())));
        spec.labels.clone().into_iter().chain(read).collect()
    }

    pub fn syncs_labels(&self) -> bool {
        !self.sync_labels.is_empty()
    }

    /// Gives a namespace's `labels` those of `counterpart` that `syncLabels` names, and then `labels` of the spec.
    pub fn follow_labels(&self, labels: &mut BTreeMap<String, String>, counterpart: &Object) {
        let Some(spec) = &self.spec else { return };
        let never_follows = |key: &String| {
            ["kubernetes.io/metadata.name", marks::MANAGEMENT_POLICY].contains(&key.as_str())
                || key.starts_with(marks::PREFIX)
                || spec.selector.iter().flat_map(|selector| selector.keys()).any(|read| read == key)
        };
        let follows = |key: &String| self.sync_labels.is_match(key) && !never_follows(key);
        labels.retain(|key, _| !follows(key));
        labels.extend(counterpart.meta.labels.clone().into_iter().filter(|(key, _)| follows(key)));
        labels.extend(spec.labels.clone().into_iter().filter(|(key, _)| !never_follows(key)));
    }

    /// Whether a control-plane namespace could be both one of ours and one of `other`'s, whose prefix
    /// begins with ours. Where two globs leave that in doubt, it could.
    pub fn could_meet(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.spec, &other.spec) else { return false };
        let Some(further) = theirs.control_plane_prefix.strip_prefix(&ours.control_plane_prefix) else {
            return false;
        };
        let is_shared = |name: &str| other.admits_name(name) && self.admits_name(&[further, name].concat());
        if let Some(names) = other.named() {
            return names.iter().any(|name| is_shared(name));
        }
        if let Some(names) = self.named() {
            return names
                .iter()
                .filter_map(|name| name.strip_prefix(further))
                .any(|name| !name.is_empty() && is_shared(name));
        }
        // Every name that a glob matches begins with the text before its first wildcard.
        let beginnings = |spec: &NamespacesSpec| -> Vec<String> {
            let beginning = |glob: &String| glob.split(WILDCARDS).next().unwrap_or_default().to_owned();
            if spec.include.is_empty() {
                vec![String::new()]
            } else {
                spec.include.iter().map(beginning).collect()
            }
        };
        beginnings(theirs).iter().any(|their_beginning| {
            let start = [further, their_beginning].concat();
            let is_excluded = ours
                .exclude
                .iter()
                .filter_map(|glob| glob.strip_suffix('*'))
                .any(|text| start.starts_with(text));
            !is_excluded
                && beginnings(ours).iter().any(|ours| start.starts_with(ours) || ours.starts_with(&start))
        })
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
    fn prefixes_meet_only_where_their_namespaces_could() {
        // What `prod-` includes and excludes, and what `prod-eu-` includes.
        let cases = [
            ("team-*", "x", "team-*", false),
            ("*", "x", "team-*", true),
            ("*", "eu-*", "team-*", false),
            ("e*", "x", "*", true),
            ("a", "x", "a", false),
            ("eu-a", "x", "a", true),
            ("eu-a", "x", "*", true),
            ("eu-a", "x", "team-*", false),
        ];
        for (include, exclude, theirs, expected) in cases {
            let short =
                scope(json!({"include": [include], "exclude": [exclude], "controlPlanePrefix": "prod-"}));
            let long = scope(json!({"include": [theirs], "controlPlanePrefix": "prod-eu-"}));
            assert_eq!(short.could_meet(&long), expected, "{include} {exclude} {theirs}");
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
