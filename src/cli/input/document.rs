//! One Kubernetes object in a file, on its own or as an item of a list.

use std::collections::HashSet;

use super::tree::{self, Content, Node};

/// No real type is longer. A list lends its type to every item, so a long one would be paid for many times.
const MAX_TYPE_LENGTH: usize = 320;

pub struct Document {
    pub root: Node,
    pub api_version: Option<String>,
    pub kind: Option<String>,
    file: String,
}

/// Hands each object in `text` to `visit`, and stops at the first error.
pub fn for_each(
    file: &str,
    text: &str,
    mut visit: impl FnMut(Document) -> Result<(), String>,
) -> Result<(), String> {
    tree::for_each_document(file, text, |root| Document::new(file, root).flatten(&mut visit))
}

impl Document {
    fn new(file: &str, root: Node) -> Self {
        let text = |key| Some(root.get(key)?.as_str()?.chars().take(MAX_TYPE_LENGTH).collect());
        Self { api_version: text("apiVersion"), kind: text("kind"), root, file: file.into() }
    }

    /// Visits the document itself, or its items if it is a list.
    fn flatten(self, visit: &mut impl FnMut(Self) -> Result<(), String>) -> Result<(), String> {
        let has_items = self.root.get("items").is_some_and(|items| items.items().is_some());
        let item_kind = self.kind.as_deref().and_then(|kind| kind.strip_suffix("List")).map(String::from);
        let (Some(item_kind), true) = (item_kind, has_items) else { return visit(self) };
        let Content::Map(fields) = self.root.content else { return Ok(()) };
        let items = fields.into_iter().rfind(|(key, _)| &**key == "items").map(|(_, node)| node.content);
        let Some(Content::List(items)) = items else { return Ok(()) };
        for item in items {
            let mut item = Self::new(&self.file, item);
            // The items of a typed list need not repeat their type.
            if !item_kind.is_empty() && matches!(item.root.content, Content::Map(_)) {
                item.kind = item.kind.or_else(|| Some(item_kind.clone()));
                item.api_version = item.api_version.or_else(|| self.api_version.clone());
            }
            item.flatten(visit)?;
        }
        Ok(())
    }

    /// `file:line` of a field such as `spec.kinds[0]`, or of its nearest parent that is there.
    pub fn place(&self, field: &str) -> String {
        let (mut node, mut rest) = (&self.root, field);
        while let Some((child, after)) = descend(node, rest) {
            (node, rest) = (child, after);
        }
        match node.line {
            0 => self.file.clone(),
            line => format!("{}:{line}", self.file),
        }
    }

    pub fn has_repeated_kind(&self) -> bool {
        self.root.fields().iter().filter(|(key, _)| &**key == "kind").count() > 1
    }

    /// The first field that is given twice.
    pub fn repeated_field(&self) -> Option<String> {
        let path = repeated_field(&self.root)?;
        Some(path.trim_start_matches('.').into())
    }
}

/// The child that `path` starts with, and the rest of the path.
fn descend<'a, 'p>(node: &'a Node, path: &'p str) -> Option<(&'a Node, &'p str)> {
    if let Some(path) = path.strip_prefix('[') {
        let (index, rest) = path.split_once(']')?;
        return Some((node.items()?.get(index.parse::<usize>().ok()?)?, rest));
    }
    // A label's key may hold dots, so the keys are tried against the path, and the path is not split.
    let path = path.strip_prefix('.').unwrap_or(path);
    node.fields().iter().rev().find_map(|(key, child)| {
        let rest = path.strip_prefix(&**key)?;
        if rest.is_empty() || rest.starts_with(['.', '[']) { Some((child, rest)) } else { None }
    })
}

fn repeated_field(node: &Node) -> Option<String> {
    let mut seen = HashSet::new();
    for (key, child) in node.fields() {
        if !seen.insert(key) {
            return Some(format!(".{key}"));
        }
        if let Some(path) = repeated_field(child) {
            return Some(format!(".{key}{path}"));
        }
    }
    let mut items = node.items()?.iter().enumerate();
    items.find_map(|(index, item)| Some(format!("[{index}]{}", repeated_field(item)?)))
}
