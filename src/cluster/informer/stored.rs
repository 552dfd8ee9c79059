//! One cached object: compressed JSON, parsed only for the length of a decision.
//!
//! Its content, which is its `spec` or `data`, is kept apart and only once, because the two objects of a pair
//! have the same. The rest is mostly metadata, which differs little between the objects of one cache.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, LazyLock},
};

use lz4_flex::block::{
    compress_prepend_size, compress_with_dict, decompress_size_prepended, decompress_with_dict,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::object::Object;

/// Text that most objects have. Each is compressed alone, and would otherwise pay for it again.
const COMMON_TEXT: &str = concat!(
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

/// A dictionary is read for each object that is compressed with it, so it must be short.
const LONGEST_SAMPLE: usize = 2048;
/// Less content than this is not worth an allocation of its own.
const LEAST_SHARED: usize = 128;

/// All content that is in use, by the hash of its compressed form.
static CONTENTS: LazyLock<Mutex<HashMap<u64, Arc<[u8]>>>> = LazyLock::new(Mutex::default);

/// Text that an object is likely to have, apart from its content.
#[derive(Clone, Default)]
pub struct Dictionary(Option<Arc<Vec<u8>>>);

impl Dictionary {
    /// For objects like this one.
    pub fn like(sample: &Stored) -> Self {
        let mut text = sample.without_content();
        text.truncate(LONGEST_SAMPLE);
        Self(Some(Arc::new([COMMON_TEXT.as_bytes(), &text].concat())))
    }

    fn text(&self) -> &[u8] {
        self.0.as_deref().map_or(COMMON_TEXT.as_bytes(), Vec::as_slice)
    }
}

#[derive(Clone)]
struct SharedContent(Arc<[u8]>);

impl SharedContent {
    fn new(json: &[u8]) -> Self {
        let compressed = compress_prepend_size(json);
        let mut contents = CONTENTS.lock();
        let known = contents.entry(xxh3_64(&compressed)).or_insert_with(|| compressed.as_slice().into());
        // Other content with the same hash is simply not shared.
        Self(if **known == *compressed { known.clone() } else { compressed.into() })
    }
}

impl Drop for SharedContent {
    fn drop(&mut self) {
        // The last holder but for the table takes it out of there.
        if Arc::strong_count(&self.0) == 2 {
            let (hash, mut contents) = (xxh3_64(&self.0), CONTENTS.lock());
            if contents.get(&hash).is_some_and(|known| Arc::ptr_eq(known, &self.0)) {
                contents.remove(&hash);
            }
        }
    }
}

/// One object, as the server sent it.
#[derive(Clone)]
pub struct Stored {
    version: u64,
    /// The lengths of the JSON with its content and without, and the content's place in it.
    size: u32,
    rest_size: u32,
    content_at: u32,
    is_deleting: bool,
    content: Option<SharedContent>,
    rest: Arc<[u8]>,
    dictionary: Dictionary,
}

impl Stored {
    pub(super) fn new(version: u64, is_deleting: bool, json: &[u8], dictionary: &Dictionary) -> Self {
        let content = content_range(json).filter(|range| range.len() >= LEAST_SHARED).unwrap_or_default();
        let rest = [&json[..content.start], &json[content.end..]].concat();
        let length = |bytes: usize| bytes.try_into().unwrap_or(u32::MAX);
        Self {
            version,
            size: length(json.len()),
            rest_size: length(rest.len()),
            content_at: length(content.start),
            is_deleting,
            content: if content.is_empty() { None } else { Some(SharedContent::new(&json[content])) },
            rest: compress_with_dict(&rest, dictionary.text()).into(),
            dictionary: dictionary.clone(),
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn size(&self) -> usize {
        self.size as usize
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.is_deleting
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rest, &other.rest)
    }

    fn without_content(&self) -> Vec<u8> {
        decompress_with_dict(&self.rest, self.rest_size as usize, self.dictionary.text()).unwrap_or_default()
    }

    pub fn json(&self) -> Vec<u8> {
        let rest = self.without_content();
        let Some(SharedContent(content)) = &self.content else { return rest };
        let (before, after) = rest.split_at_checked(self.content_at as usize).unwrap_or_default();
        [before, &decompress_size_prepended(content).unwrap_or_default(), after].concat()
    }

    pub fn parse(&self) -> serde_json::Result<Object> {
        Object::parse(&self.json())
    }
}

/// Where the value of the object's `spec` or `data` is in its JSON.
fn content_range(json: &[u8]) -> Option<Range<usize>> {
    #[derive(Deserialize)]
    struct ContentFields<'a> {
        #[serde(borrow)]
        spec: Option<&'a RawValue>,
        #[serde(borrow)]
        data: Option<&'a RawValue>,
    }
    let ContentFields { spec, data } = serde_json::from_slice(json).ok()?;
    let content = spec.or(data)?.get();
    let start = content.as_ptr().addr() - json.as_ptr().addr();
    Some(start..start + content.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_of_any_size_and_shape_comes_back_as_it_went_in() {
        let (mut random, mut dictionary) = (fastrand::Rng::with_seed(1), Dictionary::default());
        for pieces in [0, 1, 10, 1000, 20_000, 10] {
            let mut piece = || &COMMON_TEXT[random.usize(..COMMON_TEXT.len() - 40)..][..random.usize(..40)];
            let text: String = std::iter::repeat_with(&mut piece).take(pieces).collect();
            for field in ["data", "rules", "spec"] {
                let object = json!({"metadata": {"spec": text}, field: {"a": text}, "status": {}});
                for json in [object.to_string(), format!("{object:#}"), text.clone()] {
                    let stored = Stored::new(1, false, json.as_bytes(), &dictionary);
                    assert_eq!((stored.json(), stored.size()), (json.clone().into_bytes(), json.len()));
                    dictionary = Dictionary::like(&stored);
                }
            }
        }
    }

    #[test]
    fn equal_content_is_kept_once_and_goes_with_its_last_object() {
        let store = |name: &str| {
            let json = json!({"metadata": {"name": name}, "data": {"key": "hunter2".repeat(100)}});
            Stored::new(1, false, json.to_string().as_bytes(), &Dictionary::default())
        };
        let (source, copy) = (store("source"), store("copy"));
        let content = |stored: &Stored| Arc::downgrade(&stored.content.as_ref().unwrap().0);
        let kept = content(&source);
        assert!(kept.ptr_eq(&content(&copy)));
        drop(source);
        assert_eq!(copy.parse().unwrap().body["data"]["key"], "hunter2".repeat(100));
        drop(copy);
        assert_eq!(kept.strong_count(), 0);
    }
}
