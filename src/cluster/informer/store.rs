//! The cache behind one watch.

use std::{borrow::Cow, collections::HashMap};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::stored::{Dictionary, Stored};
use crate::{
    api::marks,
    cluster::resource::Keep,
    object::{Key, Meta, Object},
};

/// A store with fewer objects has no dictionary of its own.
const FIRST_DICTIONARY_AT: usize = 32;

/// All that is read of an object on its way in.
#[derive(Deserialize)]
pub struct Head<'a> {
    #[serde(borrow)]
    pub metadata: HeadMetadata<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeadMetadata<'a> {
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    pub resource_version: Cow<'a, str>,
    #[serde(borrow)]
    uid: Cow<'a, str>,
    deletion_timestamp: Option<IgnoredAny>,
}

impl HeadMetadata<'_> {
    fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    fn version(&self) -> u64 {
        version(&self.resource_version)
    }
}

/// What to cache of `json`.
pub fn worth_keeping(json: &[u8], keep: Keep) -> Cow<'_, [u8]> {
    #[derive(Deserialize)]
    struct SecretType {
        metadata: Meta,
        #[serde(default)]
        r#type: Value,
    }
    if keep == Keep::WholeExceptTypes(&[]) {
        return json.into();
    }
    let Ok(SecretType { mut metadata, r#type }) = serde_json::from_slice(json) else { return json.into() };
    if let Keep::WholeExceptTypes(types) = keep
        && !types.iter().any(|other| r#type == *other)
    {
        return json.into();
    }
    // Deployment tools keep copies of what they applied in annotations. Those that name a Secret's
    // ServiceAccount are safe, and tell that it is the cluster's own.
    metadata.annotations.retain(|key, _| {
        key.starts_with(marks::PREFIX) && key != marks::DISPLACED || key.contains("service-account")
    });
    json!({"metadata": metadata, "type": r#type}).to_string().into_bytes().into()
}

/// Versions of one resource are ordered integers. Any other counts as 0, which never beats a watch.
pub fn version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

#[derive(Default)]
pub struct Store {
    /// With the number of the list that last saw each.
    objects: HashMap<Key, (Stored, u32)>,
    lists: u32,
    dictionary: Dictionary,
    /// How many objects there were when the dictionary was made.
    dictionary_made_at: usize,
    /// How far the watch has got.
    watched: u64,
    last_deletion: Option<SeenDeletion>,
}

/// A deletion that the watch has shown.
#[derive(Clone)]
pub struct SeenDeletion {
    pub key: Key,
    pub uid: String,
    pub version: u64,
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<Stored> {
        self.objects.get(key).map(|(stored, _)| stored.clone())
    }

    pub fn count(&self) -> usize {
        self.objects.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.objects.keys()
    }

    /// The objects that have a deletion timestamp.
    pub fn deleting_keys(&self) -> impl Iterator<Item = &Key> {
        self.objects.iter().filter(|(_, (stored, _))| stored.is_deleting()).map(|(key, _)| key)
    }

    /// The object that changed last, and its version.
    pub fn newest(&self) -> Option<(Key, u64)> {
        let (key, (stored, _)) = self.objects.iter().max_by_key(|(_, (stored, _))| stored.version())?;
        Some((key.clone(), stored.version()))
    }

    pub fn last_deletion(&self) -> Option<SeenDeletion> {
        self.last_deletion.clone()
    }

    /// A list updates the store in place, so a second copy of it never exists.
    pub fn begin_list(&mut self) {
        self.lists = self.lists.wrapping_add(1);
        self.watched = u64::MAX;
        self.last_deletion = None;
    }

    pub fn listed(&mut self, id: &HeadMetadata<'_>, json: &[u8]) {
        self.insert(id.key(), self.compress(id, json));
    }

    /// A list shows no deletes: what it did not mention is gone.
    pub fn end_list(&mut self, at: &str) {
        self.objects.retain(|_, (_, list)| *list == self.lists);
        self.watched = version(at);
    }

    /// Takes in the answer to our own write, so that the next decision does not wait for its echo.
    pub fn written(&mut self, object: &Object, json: &[u8]) {
        let (key, version) = (object.key(), version(&object.meta.resource_version));
        if version > self.watched && self.held_version(&key) < version {
            self.insert(key, Stored::new(version, object.is_deleting(), json, &self.dictionary));
        }
    }

    pub fn changed(&mut self, id: &HeadMetadata<'_>, json: &[u8]) -> Key {
        let (key, version) = (id.key(), id.version());
        self.watched = version;
        if version == 0 || self.held_version(&key) < version {
            self.insert(key.clone(), self.compress(id, json));
        }
        key
    }

    /// Returns the object's last state.
    pub fn deleted(&mut self, id: &HeadMetadata<'_>, json: &[u8]) -> (Key, Stored) {
        let (key, version) = (id.key(), id.version());
        self.watched = version;
        self.last_deletion = Some(SeenDeletion { key: key.clone(), uid: id.uid.to_string(), version });
        // We may have made it again already.
        if self.held_version(&key) <= version {
            self.objects.remove(&key);
        }
        (key, self.compress(id, json))
    }

    fn compress(&self, id: &HeadMetadata<'_>, json: &[u8]) -> Stored {
        Stored::new(id.version(), id.deletion_timestamp.is_some(), json, &self.dictionary)
    }

    fn insert(&mut self, key: Key, stored: Stored) {
        // Older objects keep their dictionaries, so a new one is made only when the store has doubled.
        if self.objects.len() >= FIRST_DICTIONARY_AT.max(2 * self.dictionary_made_at) {
            (self.dictionary, self.dictionary_made_at) = (Dictionary::like(&stored), self.objects.len());
        }
        self.objects.insert(key, (stored, self.lists));
    }

    fn held_version(&self, key: &Key) -> u64 {
        self.objects.get(key).map_or(0, |(stored, _)| stored.version())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_types_lose_their_values() {
        for (type_, keeps_values) in [("token", false), ("Opaque", true)] {
            let metadata =
                json!({"name": "a", "resourceVersion": "7", "annotations": {"applied": "hunter2"}});
            let json = json!({"metadata": metadata, "type": type_, "data": {"key": "hunter2"}}).to_string();
            let kept = worth_keeping(json.as_bytes(), Keep::WholeExceptTypes(&["token"]));
            assert_eq!(String::from_utf8_lossy(&kept).contains("hunter2"), keeps_values);
            let kept = Object::parse(&kept).unwrap();
            assert_eq!((kept.meta.resource_version.as_str(), &kept.body["type"]), ("7", &json!(type_)));
        }
    }

    #[test]
    fn our_writes_run_ahead_of_the_watch_but_never_behind_it() {
        // w: our write is answered; c and d: the watch shows a change or a delete; l: a list is empty.
        let cases = [
            ("w5", Some(5)),
            ("w5 c4", Some(5)),
            ("w5 c5 c6", Some(6)),
            ("c5 d6 w5", None),
            ("c3 w5 d4", Some(5)),
            ("w5 c5 d6", None),
            ("c5 l9", None),
            ("l9 w5", None),
        ];
        for (history, expected) in cases {
            let mut store = Store::default();
            for (what, version) in history.split(' ').map(|event| event.split_at(1)) {
                let json =
                    format!(r#"{{"metadata":{{"name":"a","resourceVersion":"{version}"}}}}"#).into_bytes();
                let id = serde_json::from_slice::<Head<'_>>(&json).unwrap().metadata;
                match what {
                    "w" => store.written(&Object::parse(&json).unwrap(), &json),
                    "c" => drop(store.changed(&id, &json)),
                    "d" => drop(store.deleted(&id, &json)),
                    _ => {
                        store.begin_list();
                        store.end_list(version);
                    }
                }
            }
            let held =
                store.get(&Key::new("", "a")).map(|stored| stored.parse().unwrap().meta.resource_version);
            assert_eq!(held, expected.map(|version: u64| version.to_string()), "{history}");
        }
    }
}
