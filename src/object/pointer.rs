//! JSON pointers in which `*` stands for every list item.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    /// A map key, or a list index.
    Key(String),
    /// Every map key that starts this way, but for the exceptions.
    Prefix { prefix: String, except: Vec<String> },
    /// Every list item.
    Each,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pointer(pub Vec<Segment>);

impl Segment {
    pub fn matches_key(&self, key: &str) -> bool {
        match self {
            Self::Key(wanted) => wanted == key,
            Self::Prefix { prefix, except } => {
                key.starts_with(prefix) && !except.iter().any(|other| other == key)
            }
            Self::Each => false,
        }
    }

    pub fn matches_index(&self, index: usize) -> bool {
        match self {
            Self::Key(wanted) => wanted.parse() == Ok(index),
            Self::Prefix { .. } => false,
            Self::Each => true,
        }
    }
}

impl Pointer {
    pub fn parse(text: &str) -> Self {
        let segment = |part: &str| match part {
            "*" => Segment::Each,
            key => Segment::Key(key.replace("~1", "/").replace("~0", "~")),
        };
        Self(text.split('/').skip(1).map(segment).collect())
    }

    /// Every key of the map at `parent` that starts with `prefix`.
    pub fn keys(parent: &str, prefix: &str) -> Self {
        let mut pointer = Self::parse(parent);
        pointer.0.push(Segment::Prefix { prefix: prefix.into(), except: Vec::new() });
        pointer
    }
}

/// Whether `path` reaches anything in `value`.
pub fn reaches(value: &Value, path: &[Segment]) -> bool {
    let Some((first, rest)) = path.split_first() else { return true };
    match value {
        Value::Object(map) => map.iter().any(|(key, child)| first.matches_key(key) && reaches(child, rest)),
        Value::Array(items) => {
            items.iter().enumerate().any(|(index, item)| first.matches_index(index) && reaches(item, rest))
        }
        _ => false,
    }
}

/// Sets the field at `path`, a pointer of map keys, making the maps on the way. It does nothing where
/// `root` has something other than a map, as content that a person wrote may.
pub fn insert(root: &mut Value, path: &str, value: Value) {
    let mut node = root;
    for segment in Pointer::parse(path).0 {
        let Segment::Key(key) = segment else { return };
        if !node.is_object() && !node.is_null() {
            return;
        }
        node = &mut node[key];
    }
    *node = value;
}
