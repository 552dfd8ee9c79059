//! JSON pointers in which `*` stands for every list item or map value.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Segment {
    /// A map key, or a list index.
    Key(String),
    /// Every map key that starts this way, but for the exceptions.
    Prefix { prefix: String, except: Vec<String> },
    /// Every list item or map value.
    Each,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pointer(pub Vec<Segment>);

impl Segment {
    pub fn matches_key(&self, key: &str) -> bool {
        match self {
            Self::Key(wanted) => wanted == key,
            Self::Prefix { prefix, except } => {
                key.starts_with(prefix) && !except.iter().any(|other| other == key)
            }
            Self::Each => true,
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

    /// The pointer to every key that starts as this pointer's last one does.
    pub fn with_last_key_as_prefix(mut self) -> Self {
        if let Some(Segment::Key(prefix)) = self.0.pop() {
            self.0.push(Segment::Prefix { prefix, except: Vec::new() });
        }
        self
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|segment| match segment {
            Segment::Key(key) => write!(f, "/{}", escape(key)),
            Segment::Prefix { prefix, .. } => write!(f, "/{}*", escape(prefix)),
            Segment::Each => f.write_str("/*"),
        })
    }
}

/// A map key, as a JSON pointer spells it.
pub fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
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

/// The values that `path` reaches in `value`.
pub fn values<'a>(value: &'a Value, path: &[Segment]) -> Vec<&'a Value> {
    let Some((first, rest)) = path.split_first() else { return vec![value] };
    let children: Vec<_> = match value {
        Value::Object(map) => {
            map.iter().filter(|(key, _)| first.matches_key(key)).map(|(_, child)| child).collect()
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .filter(|(index, _)| first.matches_index(*index))
            .map(|(_, item)| item)
            .collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|child| values(child, rest)).collect()
}

/// Replaces each of the [`values`] at `path` with what `edit` makes of it, or removes it on `None`.
pub fn edit(value: &mut Value, path: &[Segment], edit: &impl Fn(Value) -> Option<Value>) {
    let Some((first, rest)) = path.split_first() else { return };
    let stays = |child: &mut Value| {
        if !rest.is_empty() {
            self::edit(child, rest, edit);
            return true;
        }
        let Some(edited) = edit(child.take()) else { return false };
        *child = edited;
        true
    };
    match value {
        Value::Object(map) => map.retain(|key, child| !first.matches_key(key) || stays(child)),
        Value::Array(items) => {
            let mut indexes = 0..;
            items.retain_mut(|item| {
                !indexes.next().is_some_and(|index| first.matches_index(index)) || stays(item)
            });
        }
        _ => {}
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
