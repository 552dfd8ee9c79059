//! YAML or JSON text as objects that know the line of each field.

use std::{collections::HashMap, fmt, rc::Rc};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

const MOST_LEVELS: usize = 100;
/// Keys and values in one file, counting those that aliases repeat.
const MOST_NODES: usize = 1_000_000;

pub struct Document {
    pub value: Value,
    file: String,
    /// Where it is in the `List` that held it, such as `.items[2]`.
    root: String,
    lines: Rc<Lines>,
}

/// By path, such as `.spec.kinds[0]`.
#[derive(Default)]
struct Lines {
    of: HashMap<String, u64>,
    /// The keys that their map has twice. As in kubectl, the last value counts.
    repeated: Vec<String>,
}

impl Document {
    /// `file:line` of a field, or of its nearest parent that is there.
    pub fn place(&self, field: &str) -> String {
        let path = format!("{}.{field}", self.root);
        let ends = std::iter::once(path.len()).chain(path.rmatch_indices(['.', '[']).map(|(end, _)| end));
        match ends.filter_map(|end| self.lines.of.get(&path[..end])).find(|line| **line > 0) {
            Some(line) => format!("{}:{line}", self.file),
            None => self.file.clone(),
        }
    }

    /// The fields that are given twice.
    pub fn repeated(&self) -> impl Iterator<Item = &str> {
        self.lines.repeated.iter().filter_map(|path| path.strip_prefix(&self.root)?.strip_prefix('.'))
    }

    /// Itself, or its items if it is a list.
    fn unwrap_into(mut self, documents: &mut Vec<Self>) {
        let is_list = self.value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = self.value.get_mut("items").filter(|_| is_list).and_then(Value::as_array_mut);
        let Some(items) = items.map(std::mem::take) else { return documents.push(self) };
        for (index, mut value) in items.into_iter().enumerate() {
            // The items of a typed list need not repeat their type.
            let kind = self.value["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
            if let Some((item, kind)) = value.as_object_mut().zip(kind.filter(|kind| !kind.is_empty())) {
                item.entry("kind").or_insert(kind.into());
                item.entry("apiVersion").or_insert(self.value["apiVersion"].clone());
            }
            let root = format!("{}.items[{index}]", self.root);
            Self { value, file: self.file.clone(), root, lines: self.lines.clone() }.unwrap_into(documents);
        }
    }
}

pub fn parse(file: &str, text: &str) -> Result<Vec<Document>, String> {
    // JSON documents follow each other without `---`.
    let json: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let mut parts = vec![(0, text)];
    if let (Ok(json), true) = (json, text.trim_start().starts_with('{')) {
        let (mut lines, mut counted) = (0, 0);
        let part = |raw: &RawValue| {
            let start = raw.get().as_ptr().addr() - text.as_ptr().addr();
            lines += text[std::mem::replace(&mut counted, start)..start].matches('\n').count() as u64;
            (lines, &text[start..start + raw.get().len()])
        };
        parts = json.into_iter().map(part).collect();
    }
    let mut documents = Vec::new();
    for (offset, part) in parts {
        for node in nodes(part).map_err(|error| explain(file, offset, &error))? {
            let mut lines = Lines::default();
            lines.of.insert(String::new(), offset + node.referenced.line());
            let value = node.value.into_value("", offset, &mut lines);
            Document { value, file: file.into(), root: String::new(), lines: lines.into() }
                .unwrap_into(&mut documents);
        }
    }
    Ok(documents)
}

fn nodes(text: &str) -> Result<Vec<Spanned<Node>>, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! {
        // A snippet could show a Secret that is in the same file.
        with_snippet: false,
        strict_indentation: false,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: MOST_LEVELS,
            max_nodes: MOST_NODES,
            max_events: 2 * MOST_NODES,
            max_documents: MOST_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

fn explain(file: &str, offset: u64, error: &serde_saphyr::Error) -> String {
    let place =
        error.location().map_or(file.into(), |location| format!("{file}:{}", offset + location.line()));
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message = message.split(" at line ").next().unwrap_or_default();
    match ["budget", "limit", "too large", "too complex"].iter().any(|word| message.contains(word)) {
        true => format!(
            "{place}: it is over the limit of {MOST_LEVELS} levels or {MOST_NODES} values, aliases counted"
        ),
        false => format!("{place}: this is not valid YAML or JSON: {message}"),
    }
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn into_value(self, path: &str, offset: u64, lines: &mut Lines) -> Value {
        let mut child = |path: String, line: u64, node: Self, repeated: bool| {
            // No policy has a longer path, and long keys in other objects must not cost their square.
            let path = &path[..path.floor_char_boundary(256)];
            lines.of.insert(path.into(), offset + line);
            lines.repeated.extend(repeated.then(|| path.into()));
            node.into_value(path, offset, lines)
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(index, item)| {
                    child(format!("{path}[{index}]"), item.referenced.line(), item.value, false)
                })
                .collect(),
            Self::Map(fields) => {
                let mut map = serde_json::Map::new();
                for (Spanned { value: key, defined, .. }, node) in fields {
                    let value = child(format!("{path}.{key}"), defined.line(), node, map.contains_key(&key));
                    map.insert(key, value);
                }
                map.into()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Nodes)
    }
}

struct Nodes;

macro_rules! scalars {
    ($($visit:ident: $type:ty),+) => {
        $(fn $visit<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })+
    };
}

impl<'de> Visitor<'de> for Nodes {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
