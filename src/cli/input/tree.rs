//! YAML or JSON text as trees that know the line of each value.
//!
//! A small file can stand for far more than its size, through aliases or sheer numbers of values. So the trees
//! are compact, and every limit is checked while parsing.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

const MAX_LEVELS: usize = 100;
/// Keys and values in one file, counting those that aliases repeat.
const MAX_VALUES: usize = 1_000_000;
/// Bytes of text in one file, counting those that aliases repeat.
const MAX_TEXT_MIB: usize = 32;

pub struct Node {
    /// For a map's value, the line of its key.
    pub line: u64,
    pub content: Content,
}

pub enum Content {
    Scalar(Value),
    List(Box<[Node]>),
    /// In the order of the text, and with any key that is repeated.
    Map(Box<[(Box<str>, Node)]>),
}

impl Node {
    pub fn fields(&self) -> &[(Box<str>, Node)] {
        if let Content::Map(fields) = &self.content { fields } else { &[] }
    }

    pub fn items(&self) -> Option<&[Node]> {
        if let Content::List(items) = &self.content { Some(items) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Content::Scalar(value) = &self.content { value.as_str() } else { None }
    }

    /// As in kubectl, the last value of a repeated key counts.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.fields().iter().rfind(|(own, _)| **own == *key).map(|(_, node)| node)
    }

    /// How many keys and values it holds, itself included.
    pub fn size(&self) -> usize {
        1 + match &self.content {
            Content::Scalar(_) => 0,
            Content::List(items) => items.iter().map(Self::size).sum(),
            Content::Map(fields) => fields.iter().map(|(_, node)| 1 + node.size()).sum(),
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(fields) => fields.iter().map(|(key, node)| (&**key, node.to_value())).collect(),
        }
    }

    fn move_down(&mut self, lines: u64) {
        self.line += lines;
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter_mut().for_each(|node| node.move_down(lines)),
            Content::Map(fields) => fields.iter_mut().for_each(|(_, node)| node.move_down(lines)),
        }
    }
}

/// Hands each document in `text` to `visit`, and stops at the first error.
pub fn for_each_document(
    file: &str,
    text: &str,
    mut visit: impl FnMut(Node) -> Result<(), String>,
) -> Result<(), String> {
    let json_stream = || serde_json::Deserializer::from_str(text);
    let is_json = text.trim_start().starts_with('{')
        && json_stream().into_iter::<IgnoredAny>().all(|next| next.is_ok());
    if !is_json {
        return parse(text, MAX_VALUES)
            .map_err(|error| describe(file, 0, &error))?
            .into_iter()
            .try_for_each(visit);
    }
    // JSON documents follow each other without `---`, so the YAML parser is given one at a time.
    let (mut documents, mut values_left) = (json_stream().into_iter::<&RawValue>(), MAX_VALUES);
    let (mut lines_before, mut counted_to) = (0, 0);
    while let Some(Ok(json)) = documents.next() {
        let start = documents.byte_offset() - json.get().len();
        lines_before += text[counted_to..start].matches('\n').count() as u64;
        counted_to = start;
        for mut node in
            parse(json.get(), values_left).map_err(|error| describe(file, lines_before, &error))?
        {
            values_left = values_left.saturating_sub(node.size());
            node.move_down(lines_before);
            visit(node)?;
        }
    }
    Ok(())
}

fn parse(text: &str, max_values: usize) -> Result<Vec<Node>, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! {
        // A snippet could show a Secret that is in the same file.
        with_snippet: false,
        strict_indentation: false,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: MAX_LEVELS,
            max_nodes: max_values,
            max_events: 2 * MAX_VALUES,
            max_documents: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            max_recorded_anchor_bytes: MAX_TEXT_MIB << 20,
            max_recorded_anchor_events: MAX_VALUES / 4,
            enforce_alias_anchor_ratio: false,
        },
    };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

fn describe(file: &str, lines_before: u64, error: &serde_saphyr::Error) -> String {
    let place =
        error.location().map_or(file.into(), |location| format!("{file}:{}", lines_before + location.line()));
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message = message.split(" at line ").next().unwrap_or_default();
    if ["budget", "limit", "too large", "too complex"].iter().any(|word| message.contains(word)) {
        return format!(
            "{place}: it is over the limit of {MAX_LEVELS} levels, {MAX_VALUES} values or {MAX_TEXT_MIB} MiB of text, \
             with anchors and aliases counted; pass only the part with the policies"
        );
    }
    format!("{place}: this is not valid YAML or JSON: {message:.200}")
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::<Content>::deserialize(deserializer)?;
        Ok(Self { line: referenced.line(), content: value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty),+) => {
        $(fn $visit<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        })+
    };
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        // The default capacity of four would quadruple the memory of deeply nested input.
        let mut items = Vec::with_capacity(1);
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Content::List(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        let mut fields = Vec::with_capacity(1);
        while let Some((key, content)) = access.next_entry::<Spanned<String>, Content>()? {
            fields.push((key.value.into(), Node { line: key.defined.line(), content }));
        }
        Ok(Content::Map(fields.into()))
    }
}
