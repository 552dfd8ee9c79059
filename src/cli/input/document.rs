//! The Kubernetes objects in a file, on their own or as items of a list.
//!
//! A small file can stand for far more than its size, through aliases or sheer numbers of values, so every
//! limit is checked while parsing.

use std::{collections::HashSet, rc::Rc};

use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, ExternalMessageSource, MessageFormatter, NonFiniteFloatPolicy, Spanned,
    UserMessageFormatter, granit_parser::ErrorKind,
};

use super::lines;

const MAX_LEVELS: usize = 100;
/// Keys and values in one file, counting those that aliases repeat.
const MAX_VALUES: usize = 1_000_000;
/// Bytes of text in one file, counting those that aliases repeat.
const MAX_TEXT_MIB: usize = 32;
/// No real type is longer. A list lends its type to every item, so a long one would be paid for many times.
const MAX_TYPE_LENGTH: usize = 320;

#[derive(Clone)]
pub struct InputFile {
    pub name: String,
    pub text: String,
}

pub struct InputObject {
    pub value: Value,
    file: Rc<InputFile>,
    /// The line at which its YAML document starts, and its path in that, such as `.items[2]`.
    start: u64,
    path: String,
}

impl InputFile {
    /// The objects that are `wanted`. It stops at the first error.
    pub fn documents(
        self,
        wanted: impl Fn(&InputObject) -> Result<bool, String>,
    ) -> Result<Vec<InputObject>, String> {
        let options = serde_saphyr::options! {
            // A snippet could show a Secret that is in the same file.
            with_snippet: false,
            // Charts render many an object with a repeated label, and kubectl takes its last value.
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            budget: serde_saphyr::budget! {
                max_depth: MAX_LEVELS,
                max_nodes: MAX_VALUES,
                max_events: 2 * MAX_VALUES,
                max_documents: MAX_VALUES,
                max_total_scalar_bytes: MAX_TEXT_MIB << 20,
                max_recorded_anchor_bytes: MAX_TEXT_MIB << 20,
                max_recorded_anchor_events: MAX_VALUES / 4,
                enforce_alias_anchor_ratio: false,
            },
        };
        let roots: Vec<Spanned<Value>> = serde_saphyr::from_multiple_with_options(&self.text, options)
            .map_err(|error| self.describe(&error))?;
        let (file, mut documents) = (Rc::new(self), Vec::new());
        for Spanned { value, referenced, .. } in roots {
            let root =
                InputObject { value, file: file.clone(), start: referenced.line(), path: String::new() };
            root.collect_into(&mut documents, &wanted)?;
        }
        file.refuse_repeated_fields(&documents)?;
        Ok(documents)
    }

    fn describe(&self, error: &Error) -> String {
        let place = error.location().map_or(self.name.clone(), |at| format!("{}:{}", self.name, at.line()));
        if is_parser_error(error, &ErrorKind::ExpectedDocumentStart) {
            return format!(
                "{place}: more follows the end of an object; put a line with --- between two objects"
            );
        }
        if is_over_limit(error) {
            return format!(
                "{place}: it is over the limit of {MAX_LEVELS} levels, {MAX_VALUES} values or {MAX_TEXT_MIB} MiB of text, \
                 with anchors and aliases counted; pass only the part with the policies"
            );
        }
        format!(
            "{place}: this is not valid YAML or JSON: {:.200}",
            UserMessageFormatter.format_message(error)
        )
    }

    /// A key may be repeated only outside `wanted`. Even there a second `kind` shows two objects with no `---`
    /// between them, of which the first may be a policy.
    fn refuse_repeated_fields(&self, wanted: &[InputObject]) -> Result<(), String> {
        let wanted: HashSet<_> = wanted.iter().map(|document| (document.start, &*document.path)).collect();
        let mut outcome = Ok(());
        lines::for_each_field(&self.text, |position| {
            if !position.is_repeated || outcome.is_err() {
                return;
            }
            let mut field = position.path;
            while let Some((_, rest)) = field.strip_prefix(".items[").and_then(|rest| rest.split_once(']')) {
                field = rest;
            }
            let object = &position.path[..position.path.len() - field.len()];
            if field == ".kind" || wanted.contains(&(position.document, object)) {
                let field = field.trim_start_matches('.');
                outcome = Err(format!("{}:{}: {field:.200} is given twice", self.name, position.line));
            }
        });
        outcome
    }
}

fn is_over_limit(error: &Error) -> bool {
    match error {
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => true,
        Error::AliasError { error, .. } => is_over_limit(error),
        _ => is_parser_error(error, &ErrorKind::RecursionLimitExceeded),
    }
}

fn is_parser_error(error: &Error, kind: &ErrorKind) -> bool {
    let Error::ExternalMessage { source, .. } = error else { return false };
    matches!(&**source, ExternalMessageSource::Parser(error) if error.kind() == kind)
}

impl InputObject {
    pub fn api_version(&self) -> Option<&str> {
        self.type_field("apiVersion")
    }

    pub fn kind(&self) -> Option<&str> {
        self.type_field("kind")
    }

    fn type_field(&self, key: &str) -> Option<&str> {
        let text = self.value[key].as_str()?;
        Some(&text[..text.floor_char_boundary(MAX_TYPE_LENGTH)])
    }

    /// `file:line` of a field such as `spec.kinds[0]`, or of its nearest parent that is there.
    pub fn place(&self, field: &str) -> String {
        let line = lines::line_of(&self.file.text, self.start, &format!("{}.{field}", self.path));
        format!("{}:{line}", self.file.name)
    }

    /// Keeps the document itself if it is wanted, or those of its items that are.
    fn collect_into(
        mut self,
        kept: &mut Vec<Self>,
        wanted: &impl Fn(&Self) -> Result<bool, String>,
    ) -> Result<(), String> {
        let item_kind = self.kind().and_then(|kind| kind.strip_suffix("List")).map(String::from);
        let (Some(item_kind), Some(Value::Array(items))) = (item_kind, self.value.get_mut("items")) else {
            if wanted(&self)? {
                kept.push(self);
            }
            return Ok(());
        };
        for (index, mut value) in std::mem::take(items).into_iter().enumerate() {
            // The items of a typed list need not repeat their type.
            if !item_kind.is_empty()
                && let Some(fields) = value.as_object_mut()
            {
                fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
                fields.entry("apiVersion").or_insert_with(|| self.api_version().into());
            }
            let path = format!("{}.items[{index}]", self.path);
            Self { value, file: self.file.clone(), start: self.start, path }.collect_into(kept, wanted)?;
        }
        Ok(())
    }
}
