//! The cache behind one watch: compressed JSON, parsed only for the length of a decision.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    api::marks,
    cluster::resource::Keep,
    object::{Key, Meta, Object},
};

/// Text that most objects have. Each is compressed alone, and would otherwise pay for it again.
const DICTIONARY: &str = concat!(
    r#"{"apiVersion":"v1","kind":"","metadata":{"annotations":{"sync.entigo.com/mirrored-uid":"","#,
    r#""sync.entigo.com/resource-id":""},"creationTimestamp":"20","#,
    r#""finalizers":["sync.entigo.com/workspace-object"],"generation":1,"#,
    r#""labels":{"entigo.com/management-policy":"full"},"#,
    r#""labels":{"sync.entigo.com/policy":"","sync.entigo.com/state":"full"},"#,
    r#""managedFields":[{"apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"#,
    r#""f:annotations":{"f:sync.entigo.com/resource-id":{}},"#,
    r#""f:labels":{"f:entigo.com/management-policy":{}}},"f:spec":{".":{},"f:"#,
    r#"":{}}},"manager":"syncer","operation":"Apply","time":"20"},{"apiVersion":"#,
    r#""f:annotations":{".":{},"f:sync.entigo.com/resource-id":{}},"#,
    r#""f:finalizers":{".":{},"v:\"sync.entigo.com/workspace-object\"":{}},"#,
    r#""f:labels":{".":{},"f:sync.entigo.com/policy":{},"f:sync.entigo.com/state":{}}}},"#,
    r#""manager":"syncer","operation":"Update","subresource":"status","time":"20Z"}],"#,
    r#""name":"","namespace":"","resourceVersion":"","uid":""},"spec":{""},"#,
    r#""status":{"conditions":[{"lastTransitionTime":"20","message":"","observedGeneration":1,"#,
    r#""reason":"","status":"True","type":"Ready"}]}}"#,
);

/// One object, as the server sent it.
#[derive(Clone)]
pub struct Stored {
    version: u64,
    /// The length of the JSON.
    size: u32,
    is_deleting: bool,
    compressed: Arc<[u8]>,
}

impl Stored {
    fn new(version: u64, is_deleting: bool, json: &[u8]) -> Self {
        let compressed = compress_with_dict(json, DICTIONARY.as_bytes()).into();
        Self { version, size: json.len().try_into().unwrap_or(u32::MAX), is_deleting, compressed }
    }

    fn of(id: &HeadMetadata<'_>, json: &[u8]) -> Self {
        Self::new(id.version(), id.deletion_timestamp.is_some(), json)
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn size(&self) -> usize {
        self.size as usize
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.compressed, &other.compressed)
    }

    pub fn json(&self) -> Vec<u8> {
        decompress_with_dict(&self.compressed, self.size(), DICTIONARY.as_bytes()).unwrap_or_default()
    }

    pub fn parse(&self) -> serde_json::Result<Object> {
        Object::parse(&self.json())
    }
}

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
    struct Typed {
        metadata: Meta,
        #[serde(default)]
        r#type: Value,
    }
    if keep == Keep::WholeExceptTypes(&[]) {
        return json.into();
    }
    let Ok(Typed { mut metadata, r#type }) = serde_json::from_slice(json) else { return json.into() };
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
        self.objects.iter().filter(|(_, (stored, _))| stored.is_deleting).map(|(key, _)| key)
    }

    /// The object that changed last, and its version.
    pub fn newest(&self) -> Option<(Key, u64)> {
        let (key, (stored, _)) = self.objects.iter().max_by_key(|(_, (stored, _))| stored.version)?;
        Some((key.clone(), stored.version))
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
        self.objects.insert(id.key(), (Stored::of(id, json), self.lists));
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
            self.objects.insert(key, (Stored::new(version, object.is_deleting(), json), self.lists));
        }
    }

    pub fn changed(&mut self, id: &HeadMetadata<'_>, json: &[u8]) -> Key {
        let (key, version) = (id.key(), id.version());
        self.watched = version;
        if version == 0 || self.held_version(&key) < version {
            self.objects.insert(key.clone(), (Stored::of(id, json), self.lists));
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
        (key, Stored::of(id, json))
    }

    fn held_version(&self, key: &Key) -> u64 {
        self.objects.get(key).map_or(0, |(stored, _)| stored.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_of_any_size_comes_back_as_it_went_in() {
        let mut random = fastrand::Rng::with_seed(1);
        for pieces in [0, 1, 10, 1000, 20_000] {
            let mut piece = || &DICTIONARY[random.usize(..DICTIONARY.len() - 40)..][..random.usize(..40)];
            let text: String = std::iter::repeat_with(&mut piece).take(pieces).collect();
            let json = json!({"metadata": {}, "text": text}).to_string();
            assert_eq!(Stored::new(1, false, json.as_bytes()).parse().unwrap().body["text"], text);
        }
    }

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
