//! Splits a list into its items as its bytes arrive, so that only one item at a time is in memory.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;

/// An object that begins at this depth, inside an array, is an item: `{"items": [{`.
const ITEM_DEPTH: usize = 2;

#[derive(Default)]
pub(super) struct ListParser {
    depth: usize,
    position: Position,
    /// Whether the value at the top level's current key is an array. Only `items` is one.
    in_items: bool,
    /// The part of the current item that came in earlier chunks.
    item: Vec<u8>,
    /// The list without its items.
    envelope: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Structure,
    InString,
    AfterBackslash,
}

impl ListParser {
    /// Hands each item that ends in `chunk` to `each`, as JSON.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> serde_json::Result<()> {
        let mut item_start = 0;
        for (index, &byte) in chunk.iter().enumerate() {
            let was_in_item = self.is_in_item();
            self.advance(byte);
            match (was_in_item, self.is_in_item()) {
                (true, true) => {}
                (false, true) => item_start = index,
                (true, false) if self.item.is_empty() => each(&chunk[item_start..=index])?,
                (true, false) => {
                    self.item.extend_from_slice(&chunk[..=index]);
                    each(&self.item)?;
                    self.item.clear();
                }
                (false, false) if self.in_items && byte == b',' => {}
                (false, false) => self.envelope.push(byte),
            }
        }
        if self.is_in_item() {
            self.item.extend_from_slice(&chunk[item_start..]);
        }
        Ok(())
    }

    /// The list's own metadata. It fails unless the whole list has arrived.
    pub fn finish(self) -> serde_json::Result<ListMeta> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
            /// It must be there, even if null: any other JSON would pass for an empty list.
            #[serde(rename = "items")]
            _items: serde::de::IgnoredAny,
        }
        Ok(serde_json::from_slice::<Envelope>(&self.envelope)?.metadata)
    }

    fn is_in_item(&self) -> bool {
        self.in_items && self.depth > ITEM_DEPTH
    }

    fn advance(&mut self, byte: u8) {
        match (self.position, byte) {
            (Position::InString, b'"') => self.position = Position::Structure,
            (Position::InString, b'\\') => self.position = Position::AfterBackslash,
            (Position::InString, _) => {}
            (Position::AfterBackslash, _) | (Position::Structure, b'"') => self.position = Position::InString,
            (Position::Structure, b'{' | b'[') => {
                self.depth += 1;
                if self.depth == ITEM_DEPTH {
                    self.in_items = byte == b'[';
                }
            }
            (Position::Structure, b'}' | b']') => {
                self.depth = self.depth.saturating_sub(1);
                if self.depth < ITEM_DEPTH {
                    self.in_items = false;
                }
            }
            (Position::Structure, _) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(text: &str, chunk_size: usize) -> serde_json::Result<(Vec<Value>, Option<String>)> {
        let (mut parser, mut items) = (ListParser::default(), Vec::new());
        for chunk in text.as_bytes().chunks(chunk_size) {
            parser.feed(chunk, |json| {
                items.push(serde_json::from_slice(json)?);
                Ok(())
            })?;
        }
        Ok((items, parser.finish()?.resource_version))
    }

    #[test]
    fn items_come_out_whole_wherever_the_chunks_end() {
        let items = vec![json!({"a": "}]\"\\", "b": [{"c": []}]}), json!({}), json!({"é": "[{,"})];
        let list = json!({"apiVersion": "v1", "items": items, "metadata": {"resourceVersion": "7"}});
        for text in [list.to_string(), format!("{list:#}")] {
            for chunk_size in 1..=text.len() {
                assert_eq!(
                    parse(&text, chunk_size).unwrap(),
                    (items.clone(), Some("7".into())),
                    "{chunk_size}"
                );
            }
        }
    }

    #[test]
    fn what_is_not_a_whole_list_never_passes_for_a_short_one() {
        for text in [
            r#"{"metadata":{},"items":[{},{"a""#,
            r#"{"metadata":{},"items":[{}"#,
            r#"{"metadata":{}}"#,
            "<html>",
            "",
        ] {
            assert!(parse(text, 4).is_err(), "{text}");
        }
        assert_eq!(parse(r#"{"metadata":{},"items":null}"#, 4).unwrap(), (vec![], None));
    }
}
