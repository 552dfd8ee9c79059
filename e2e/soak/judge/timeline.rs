//! The states that one object has been in, and when.
//!
//! A write takes effect at some moment between its arrival and its answer. So the timeline does not say
//! which state the object was in, but which states it may have been in.

use jiff::Timestamp;

use super::super::journal::Restore;
use super::super::object::{finalizers, is_deleting};
use super::history::History;
use super::write::{Key, Write};
use crate::harness::prelude::*;

#[derive(Clone, Copy)]
pub struct State<'a> {
    /// `None` if the object does not exist.
    pub object: Option<&'a Value>,
    /// When the request arrived that began its deletion. `object` need not show it: the answer to a
    /// `deletecollection` is not in the log.
    pub deleted_at: Option<Timestamp>,
    /// The state did not begin before this.
    earliest: Timestamp,
    /// It had begun by this time.
    latest: Timestamp,
}

pub struct Timeline<'a> {
    states: Vec<State<'a>>,
}

enum Event<'a> {
    Write(&'a Write),
    Restore(&'a Restore),
}

impl<'a> Timeline<'a> {
    /// `restores` are those of the history's cluster.
    pub fn new(history: &'a History, key: &Key, restores: impl Iterator<Item = &'a Restore>) -> Self {
        let mut writes = history.writes_to(key);
        let to_collection = history.writes_to(&Key { name: String::new(), ..key.clone() });
        writes.extend(to_collection.into_iter().filter(|write| write.verb == "deletecollection"));
        writes.retain(|write| write.succeeded());
        let mut events: Vec<_> =
            writes.into_iter().map(Event::Write).chain(restores.map(Event::Restore)).collect();
        events.sort_by_key(|event| match event {
            Event::Write(write) => write.answered,
            Event::Restore(restore) => restore.restored_at,
        });

        let absent =
            State { object: None, deleted_at: None, earliest: Timestamp::MIN, latest: Timestamp::MIN };
        let mut timeline = Self { states: vec![absent] };
        for event in events {
            match event {
                Event::Write(write) if write.verb == "deletecollection" => {
                    timeline.delete_with_collection(write)
                }
                Event::Write(write) => timeline.add(write),
                Event::Restore(restore) => timeline.restore(restore),
            }
        }
        timeline
    }

    /// Every state that the object may have been in at some moment between `from` and `to`.
    pub fn between(&self, from: Timestamp, to: Timestamp) -> Vec<State<'a>> {
        // A state is over once another, which began after it, has begun for certain.
        let begun = self.states.iter().filter(|state| state.latest < from);
        let newest = begun.map(|state| state.earliest).max().unwrap_or(Timestamp::MIN);
        self.states.iter().filter(|state| state.latest >= newest && state.earliest < to).copied().collect()
    }

    fn add(&mut self, write: &'a Write) {
        let mut state = State {
            object: write.result(),
            deleted_at: None,
            earliest: write.received,
            latest: write.answered,
        };
        if let Some(object) = write.result().filter(|object| is_deleting(object)) {
            let mut before = self.between(write.received, write.answered);
            before.retain(|state| {
                state.object.is_some_and(|old| old["metadata"]["uid"] == object["metadata"]["uid"])
            });
            state.deleted_at =
                before.iter().filter_map(|state| state.deleted_at).min().or(Some(write.received));
        }
        self.states.push(state);
    }

    fn delete_with_collection(&mut self, write: &Write) {
        for before in self.between(write.received, write.answered) {
            let object = before.object.filter(|object| !finalizers(object).is_empty());
            let deleted_at = if object.is_some() { before.deleted_at.or(Some(write.received)) } else { None };
            self.states.push(State { object, deleted_at, earliest: write.received, latest: write.answered });
        }
    }

    fn restore(&mut self, restore: &Restore) {
        for saved in self.between(restore.snapshot_at, restore.snapshot_at) {
            self.states.push(State { earliest: restore.restored_at, latest: restore.restored_at, ..saved });
        }
    }
}
