//! An object of any kind, parsed for the length of one decision.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

/// The deepest nesting that is carried. Comparing and copying recurse, so it bounds the stack.
pub const MAX_DEPTH: usize = 1000;

/// A namespace, empty for a cluster-scoped object, and a name. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        // A space cannot occur in a namespace, and sorts before all that can.
        Self([namespace, " ", name].concat().into())
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once(' ').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once(' ').map_or("", |(_, name)| name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => f.write_str(self.name()),
            namespace => write!(f, "{namespace}/{}", self.name()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Object {
    pub meta: Meta,
    /// Every top-level field but `apiVersion`, `kind`, `metadata` and `status`.
    pub body: Map<String, Value>,
    pub status: Option<Value>,
    /// Only `meta` could be read: the rest is nested deeper than [`MAX_DEPTH`].
    pub too_deep: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generate_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing)]
    pub generation: i64,
    #[serde(skip_serializing)]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<OwnerReference>,
    /// Left out of writes, which tells the server to keep its own.
    #[serde(skip_serializing)]
    pub managed_fields: Vec<ManagedFields>,
}

/// One manager's entry in `managedFields`. Its field set is parsed only when it is needed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, tag = "fieldsType", rename = "FieldsV1")]
pub struct ManagedFields {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    pub subresource: String,
    pub time: Option<String>,
    pub fields_v1: Option<Box<RawValue>>,
}

impl Object {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        parse_json(json).or_else(|_| Ok(Self { too_deep: true, ..Self::parse_metadata(json)? }))
    }

    /// The object without its content and status.
    pub fn parse_metadata(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct OnlyMeta {
            metadata: Meta,
        }
        let OnlyMeta { metadata } = serde_json::from_slice(json)?;
        Ok(Self { meta: metadata, ..Self::default() })
    }

    pub fn key(&self) -> Key {
        Key::new(&self.meta.namespace, &self.meta.name)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.meta.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.get(key).map(String::as_str)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.meta.finalizers.iter().any(|finalizer| finalizer == name)
    }

    /// Whether this deleted object's deletion began before `other`, its CRD or its namespace, was created.
    pub fn was_deleted_before_creation_of(&self, other: &Self) -> bool {
        // Timestamps have whole seconds. A tie counts as before, unless this object is shown to be no older
        // than `other` and to have been written after it.
        let created = other.meta.creation_timestamp;
        let version = |object: &Self| object.meta.resource_version.parse::<u64>().ok();
        let may_be_older = self.meta.creation_timestamp < created || version(self) < version(other);
        may_be_older && self.meta.deletion_timestamp <= created
    }

    pub fn is_deleting(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.meta.owner_references.iter().find(|owner| owner.controller == Some(true))
    }
}

// By hand, because `serde(flatten)` would buffer the whole object and cannot hold a `RawValue`.
impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;

        impl<'de> Visitor<'de> for Fields {
            type Value = Object;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a Kubernetes object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object, A::Error> {
                let mut object = Object::default();
                while let Some(key) = map.next_key::<String>()? {
                    match key.as_str() {
                        "apiVersion" | "kind" => drop(map.next_value::<IgnoredAny>()?),
                        "metadata" => object.meta = map.next_value()?,
                        "status" => object.status = map.next_value()?,
                        _ => drop(object.body.insert(key, map.next_value()?)),
                    }
                }
                Ok(object)
            }
        }

        deserializer.deserialize_map(Fields)
    }
}

/// Parses JSON nested up to [`MAX_DEPTH`], where serde_json alone stops at 128.
pub fn parse_json<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|error| {
        if depth(json) > MAX_DEPTH {
            return Err(error);
        }
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        deserializer.disable_recursion_limit();
        T::deserialize(&mut deserializer)
    })
}

fn depth(json: &[u8]) -> usize {
    let (mut deepest, mut level, mut quoted, mut escaped) = (0, 0_usize, false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => level += 1,
            b'}' | b']' if !quoted => level = level.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(level);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_carried_up_to_the_limit_and_flagged_beyond_it() {
        for (levels, too_deep) in [(5, false), (500, false), (MAX_DEPTH, true), (50_000, true)] {
            let spec = format!(r#"{}"\"[[["{}"#, "[".repeat(levels), "]".repeat(levels));
            let json = format!(r#"{{"metadata":{{"name":"a"}},"spec":{spec}}}"#);
            let object = Object::parse(json.as_bytes()).unwrap();
            assert_eq!((object.meta.name.as_str(), object.too_deep), ("a", too_deep), "{levels}");
            assert_eq!(object.body.get("spec").map(Value::to_string), (!too_deep).then_some(spec));
        }
    }

    #[test]
    fn keys_sort_by_namespace_then_name_and_keep_odd_names() {
        assert!(Key::new("a", "z") < Key::new("a-b", "a"));
        let key = Key::new("", "system: a b?");
        assert_eq!((key.namespace(), key.name()), ("", "system: a b?"));
    }
}
