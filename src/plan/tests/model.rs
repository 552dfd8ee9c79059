//! One object's slot in a store that keeps the rules the planner relies on: preconditions,
//! finalizers, generations and field ownership. The end-to-end tests pin them on real servers.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::object::{Object, Write};

/// A section and a key in it. The spec is flat.
type Path = (&'static str, String);

pub const LABELS: &str = "/metadata/labels";
pub const ANNOTATIONS: &str = "/metadata/annotations";
pub const SPEC: &str = "/spec";

#[derive(Clone, Debug, Default)]
pub struct Version {
    pub uid: usize,
    version: usize,
    generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub fields: BTreeMap<Path, Value>,
    pub status: Value,
    /// By manager and operation.
    owners: BTreeMap<(String, String), BTreeSet<Path>>,
}

fn paths(tree: &Value, pointer: impl Fn(&str) -> String) -> BTreeMap<Path, Value> {
    let section = |section: &'static str| {
        let entries = tree.pointer(&pointer(section)).and_then(Value::as_object).into_iter().flatten();
        entries.map(move |(key, value)| ((section, key.trim_start_matches("f:").into()), value.clone()))
    };
    [LABELS, ANNOTATIONS, SPEC].into_iter().flat_map(section).collect()
}

fn put(tree: &mut Value, prefix: &str, (section, key): &Path, value: Value) {
    let keys = section.split('/').skip(1).chain([key.as_str()]);
    *keys.fold(tree, |parent, key| &mut parent[format!("{prefix}{key}")]) = value;
}

impl Version {
    pub fn get(&self, section: &'static str, key: &str) -> Option<&str> {
        self.fields.get(&(section, key.into()))?.as_str()
    }

    pub fn spec(&self) -> Vec<(&Path, &Value)> {
        self.fields.iter().filter(|((section, _), _)| *section == SPEC).collect()
    }

    pub fn object(&self) -> Object {
        let entry = |((manager, operation), owned): (&(String, String), &BTreeSet<Path>)| {
            let mut set = json!({});
            owned.iter().for_each(|path| put(&mut set, "f:", path, json!({})));
            json!({"manager": manager, "operation": operation, "fieldsV1": set})
        };
        let mut json = json!({"status": self.status, "metadata": {
            "name": "a", "namespace": "ns", "uid": self.uid.to_string(), "resourceVersion": self.version.to_string(),
            "generation": self.generation, "finalizers": self.finalizers,
            "deletionTimestamp": self.deleting.then_some("2026-01-01T00:00:00Z"),
            "managedFields": self.owners.iter().filter(|(_, owned)| !owned.is_empty()).map(entry).collect::<Vec<_>>(),
        }});
        self.fields.iter().for_each(|(path, value)| put(&mut json, "", path, value.clone()));
        super::object(&json)
    }

    /// Whoever changes a field takes it from its owners; `null` removes it.
    pub fn set(&mut self, manager: &str, path: Path, value: Value) {
        if self.fields.get(&path).unwrap_or(&Value::Null) == &value {
            return;
        }
        self.generation += i64::from(path.0 == SPEC);
        self.owners.values_mut().for_each(|owned| drop(owned.take(&path)));
        if value.is_null() {
            self.fields.remove(&path);
        } else {
            self.owners.entry((manager.into(), "Update".into())).or_default().insert(path.clone());
            self.fields.insert(path, value);
        }
    }

    pub fn observe_generation(&mut self, phase: u8) {
        self.status = json!({"phase": phase, "observedGeneration": self.generation});
    }

    fn apply(&mut self, body: &Value) {
        let (us, wanted) = (("syncer".to_owned(), "Apply".to_owned()), paths(body, str::to_owned));
        for path in self.owners.remove(&us).unwrap_or_default() {
            if !wanted.contains_key(&path) && !self.owners.values().any(|owned| owned.contains(&path)) {
                self.set("", path, Value::Null);
            }
        }
        wanted.iter().for_each(|(path, value)| self.set("", path.clone(), value.clone()));
        self.owners.retain(|(manager, _), _| !manager.is_empty());
        self.owners.insert(us, wanted.into_keys().collect());
    }

    fn patch(&mut self, body: &Value) {
        paths(body, str::to_owned).into_iter().for_each(|(path, value)| self.set("syncer", path, value));
        if let Some(finalizers) = body["metadata"].get("finalizers") {
            self.finalizers = serde_json::from_value(finalizers.clone()).unwrap();
        }
        if let Some(entries) = body["metadata"]["managedFields"].as_array() {
            let entry = |entry: &Value| {
                let text = |key: &str| entry[key].as_str().unwrap().to_owned();
                let owned = paths(&entry["fieldsV1"], |section| section.replace('/', "/f:"));
                ((text("manager"), text("operation")), owned.into_keys().collect())
            };
            self.owners = entries.iter().map(entry).collect();
        }
    }

    fn replace(&mut self, body: &Value) {
        let kept = paths(body, str::to_owned);
        for path in self.fields.clone().into_keys().filter(|path| !kept.contains_key(path)) {
            self.set("syncer", path, Value::Null);
        }
        self.finalizers.clear();
        self.patch(body);
    }
}

/// Every state that the slot has had. A cache is an index into it.
pub struct ObjectHistory(pub Vec<Option<Version>>);

impl ObjectHistory {
    pub fn live(&self) -> Option<&Version> {
        self.0.last()?.as_ref()
    }

    pub fn create(&mut self, edit: impl FnOnce(&mut Version)) -> bool {
        let mut state = Version { uid: self.0.len(), generation: 1, ..Version::default() };
        edit(&mut state);
        self.live().is_none() && self.commit(state)
    }

    pub fn update(&mut self, edit: impl FnOnce(&mut Version)) -> bool {
        let Some(mut state) = self.live().cloned() else { return false };
        edit(&mut state);
        self.commit(state)
    }

    fn commit(&mut self, state: Version) -> bool {
        let gone = state.deleting && state.finalizers.is_empty();
        self.0.push((!gone).then_some(Version { version: self.0.len() + 1, ..state }));
        true
    }

    /// Says whether the write was accepted. A write without preconditions always is.
    pub fn write(&mut self, write: &Write) -> bool {
        let holds = |conditions: &Value| {
            let is = |key: &str, value: usize| {
                conditions[key].as_str().is_none_or(|text| text == value.to_string())
            };
            self.live().is_some_and(|live| is("uid", live.uid) && is("resourceVersion", live.version))
        };
        match write {
            Write::Create(body) => self.create(|state| state.replace(body)),
            Write::ApplyNew(body) | Write::Apply(body) if self.live().is_none() => {
                body["metadata"]["uid"].is_null() && self.create(|state| state.apply(body))
            }
            Write::ApplyNew(body) | Write::Apply(body) => {
                holds(&body["metadata"]) && self.update(|state| state.apply(body))
            }
            Write::Replace(body) => holds(&body["metadata"]) && self.update(|state| state.replace(body)),
            Write::Patch(body) => holds(&body["metadata"]) && self.update(|state| state.patch(body)),
            Write::ReplaceStatus(body) | Write::PatchStatus(body) => {
                holds(&body["metadata"]) && self.update(|state| state.status = body["status"].clone())
            }
            Write::JsonPatch(operations) => {
                let Some(live) = self.live().map(Version::object) else { return false };
                let mut document = json!({"metadata": live.meta});
                let patch: json_patch::Patch = serde_json::from_value(operations.clone()).unwrap();
                json_patch::patch(&mut document, &patch).is_ok()
                    && self.update(|state| {
                        // The model has no busy writer, so a JSON patch only ever takes a label off.
                        let kept = paths(&document, str::to_owned);
                        let labels =
                            state.fields.keys().filter(|path| path.0 == LABELS && !kept.contains_key(path));
                        for path in labels.cloned().collect::<Vec<_>>() {
                            state.set("syncer", path, Value::Null);
                        }
                    })
            }
            Write::Delete(options) => {
                holds(&options["preconditions"]) && self.update(|state| state.deleting = true)
            }
        }
    }
}
