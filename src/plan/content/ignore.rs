//! `ignoreFields`: once a full copy exists, the workspace's value stands.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::live::LiveCopy;
use crate::object::{
    fields::{self, FieldSet},
    pointer::{self, Pointer, Segment},
};

/// `content` without its ignored fields.
pub fn without<'a>(ignored: &[Pointer], content: &'a Value) -> Cow<'a, Value> {
    let mut content = Cow::Borrowed(content);
    for Pointer(path) in ignored {
        if pointer::reaches(&content, path) {
            fields::remove(content.to_mut(), path, None);
        }
    }
    content
}

/// Changes `desired` so that applying it leaves the ignored fields of `copy` as they are. Leaving out
/// a field that only we own would remove it, so such a field is sent back at its live value.
pub fn keep_live(ignored: &[Pointer], desired: &mut Value, copy: &LiveCopy<'_>) {
    let LiveCopy { object, content: live, ours } = copy;
    let mut theirs = None;
    for Pointer(path) in ignored {
        if pointer::reaches(desired, path) || pointer::reaches(live, path) {
            let theirs =
                theirs.get_or_insert_with(|| fields::owned_by(object, |entry| !fields::is_by_syncer(entry)));
            overlay(desired, live, path, OursAndTheirs { ours: Some(ours), theirs: Some(theirs) });
        }
    }
}

#[derive(Clone, Copy)]
struct OursAndTheirs<'a> {
    ours: Option<&'a FieldSet>,
    theirs: Option<&'a FieldSet>,
}

impl<'a> OursAndTheirs<'a> {
    fn narrow(self, child: impl Fn(&'a FieldSet) -> Option<&'a FieldSet>) -> Self {
        Self { ours: self.ours.and_then(&child), theirs: self.theirs.and_then(&child) }
    }

    /// The part of `live` to send back: what somebody else keeps in place can be left out.
    fn echo(self, live: &Value) -> Option<Value> {
        match live {
            _ if self.theirs.is_some() && self.ours.is_none() => None,
            Value::Object(map) => {
                let echo = |(key, child): (&String, _)| {
                    Some((key.clone(), self.narrow(|set| set.field(key)).echo(child)?))
                };
                Some(map.iter().filter_map(echo).collect::<Map<_, _>>().into())
            }
            _ => Some(live.clone()),
        }
    }
}

fn overlay(desired: &mut Value, live: &Value, path: &[Segment], owners: OursAndTheirs<'_>) {
    let Some((first, rest)) = path.split_first() else { return };
    match desired {
        Value::Object(map) => {
            let keys = map.keys().chain(live.as_object().into_iter().flat_map(Map::keys));
            let keys: std::collections::BTreeSet<_> =
                keys.filter(|key| first.matches_key(key)).cloned().collect();
            for key in keys {
                let (live, owners) = (live.get(&key), owners.narrow(|set| set.field(&key)));
                // Every item of a list is the list, and every value of a map is the map.
                if matches!(rest, [] | [Segment::Each]) {
                    match live.and_then(|live| owners.echo(live)) {
                        Some(value) => map.insert(key, value),
                        None => map.remove(&key),
                    };
                } else if *first == Segment::Each {
                    // As with a list's items, a new value is sent whole, and one that has left the source goes.
                    if let (Some(child), Some(live)) = (map.get_mut(&key), live) {
                        overlay(child, live, rest, owners);
                    }
                } else if let Some(child) = map.get_mut(&key) {
                    overlay(child, live.unwrap_or(&Value::Null), rest, owners);
                } else if let Some(live) = live {
                    let mut child = Value::Object(Map::new());
                    overlay(&mut child, live, rest, owners);
                    if child.as_object().is_some_and(|child| !child.is_empty()) {
                        map.insert(key, child);
                    }
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate().filter(|(index, _)| first.matches_index(*index))
            {
                // A new item is sent whole, as a new copy is.
                let Some(live) = counterpart(item, index, live, owners) else { continue };
                match rest {
                    [] => *item = live.clone(),
                    _ => overlay(item, live, rest, owners.narrow(|set| set.item(live).map(|(_, set)| set))),
                }
            }
            // An index just past the source's items covers an item that the workspace appends.
            if let (Segment::Key(_), [], Some(appended)) = (first, rest, live.get(items.len()))
                && first.matches_index(items.len())
            {
                items.push(appended.clone());
            }
        }
        _ => {}
    }
}

/// The live item that a desired one updates: by the list's keys if it has any, else by name or place.
fn counterpart<'a>(
    item: &Value,
    index: usize,
    live: &'a Value,
    owners: OursAndTheirs<'_>,
) -> Option<&'a Value> {
    let mut keyed =
        [owners.ours, owners.theirs].into_iter().flatten().filter(|set| !set.is_leaf()).peekable();
    if keyed.peek().is_some() {
        return keyed.find_map(|set| fields::select(live, set.item(item)?.0));
    }
    let items = live.as_array()?;
    let name = item.get("name");
    let same_name = |other: &&Value| other.get("name") == name;
    items.get(index).filter(same_name).or_else(|| name.and_then(|_| items.iter().find(same_name)))
}
