//! Where each field is in a YAML or JSON text. Deserialized values no longer know that.

use std::{borrow::Cow, collections::HashSet};

use serde_saphyr::granit_parser::{Event, Parser};

/// A document's root, a map's key or a list's item.
pub struct FieldPosition<'a> {
    /// The line of the document's root.
    pub document: u64,
    /// Such as `.spec.kinds[0]`. It is empty for the root.
    pub path: &'a str,
    pub line: u64,
    /// Whether the map has had this key before.
    pub is_repeated: bool,
}

enum Collection<'a> {
    List { items: usize },
    Map { keys: HashSet<Cow<'a, str>>, awaits_value: bool },
}

/// Visits the fields of a text that is known to parse, in their order. Aliases are not followed.
pub fn for_each_field(text: &str, mut visit: impl FnMut(FieldPosition<'_>)) {
    // Each collection that is open, with the length of its own path.
    let mut open: Vec<(Collection<'_>, usize)> = Vec::new();
    let (mut document, mut path) = (0, String::new());
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let (name, opens) = match event {
            Event::Scalar(name, ..) => (name, None),
            Event::Alias(_) => ("*".into(), None),
            Event::SequenceStart(..) => ("".into(), Some(Collection::List { items: 0 })),
            Event::MappingStart(..) => {
                ("".into(), Some(Collection::Map { keys: HashSet::new(), awaits_value: false }))
            }
            Event::SequenceEnd | Event::MappingEnd => {
                open.pop();
                continue;
            }
            _ => continue,
        };
        let line = span.start.line() as u64;
        match open.last_mut() {
            None => {
                (document, path) = (line, String::new());
                visit(FieldPosition { document, path: &path, line, is_repeated: false });
            }
            Some((Collection::List { items }, length)) => {
                path.replace_range(*length.., &format!("[{items}]"));
                *items += 1;
                visit(FieldPosition { document, path: &path, line, is_repeated: false });
            }
            Some((Collection::Map { awaits_value: awaits_value @ true, .. }, _)) => *awaits_value = false,
            Some((Collection::Map { keys, awaits_value }, length)) => {
                path.replace_range(*length.., &format!(".{name}"));
                *awaits_value = true;
                let is_repeated = name != "<<" && name != "*" && !keys.insert(name);
                visit(FieldPosition { document, path: &path, line, is_repeated });
            }
        }
        open.extend(opens.map(|collection| (collection, path.len())));
    }
}

/// The line of `path` in the document that starts at the line `document`, or that of its nearest parent.
pub fn line_of(text: &str, document: u64, path: &str) -> u64 {
    let (mut line, mut matched) = (document, 0);
    for_each_field(text, |field| {
        // A label's key may hold dots, so each field is tried against the path, and the path is not split.
        let leads_there = field.document == document
            && path
                .strip_prefix(field.path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
        if leads_there && field.path.len() >= matched {
            (line, matched) = (field.line, field.path.len());
        }
    });
    line
}
