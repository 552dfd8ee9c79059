//! Remembers what the server made of our last write, as hashes.
//!
//! Defaults and admission may leave an object different from what was sent. Sending it again would
//! change nothing, so without this record we would write for ever.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    api::marks::{self, Marks},
    object::{Meta, Object, fields},
};

/// The part of an object that a step writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Content,
    Status,
    Marks,
}

/// A hash of the content, status or marks that a step asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DesiredHash {
    pub part: Part,
    hash: u64,
}

impl DesiredHash {
    pub(super) fn new(part: Part, desired: &impl Serialize) -> Self {
        Self { part, hash: hash(desired) }
    }

    /// Whether we settle for what the server makes of it. Marks must be exactly as asked.
    pub fn accepts_server_changes(self) -> bool {
        self.part != Part::Marks
    }

    /// A hash of what was asked for, together with the same part of `object`.
    pub fn hash_with(self, object: &Object) -> u64 {
        let meta = &object.meta;
        match self.part {
            Part::Status => hash(&(self.hash, &meta.uid, &object.status)),
            Part::Marks => hash(&(self.hash, &meta.uid, &meta.labels, &meta.annotations, &meta.finalizers)),
            Part::Content => {
                let counts = |key: &String| key != marks::PROBLEM && key != marks::MADE_FROM;
                let annotations: Vec<_> = meta.annotations.iter().filter(|(key, _)| counts(key)).collect();
                // A write that would change only the versions in `made-from` changes nothing.
                let made_from = Marks::of(object).made_from.map(|mark| (mark.uid, mark.epoch));
                let ours = meta.managed_fields.iter().find(|entry| fields::is_ours(entry));
                let owned = ours.map(|entry| &entry.fields_v1);
                hash(&(
                    self.hash,
                    &meta.uid,
                    Vec::from_iter(labels_but_problem(meta)),
                    annotations,
                    made_from,
                    &object.body,
                    owned,
                ))
            }
        }
    }
}

/// The result of a pair's last content write and last status write.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastApplied {
    content: u64,
    status: u64,
    /// What that content write asked for, or 0 if there has been none.
    desired_content: u64,
}

impl LastApplied {
    pub fn record(&mut self, desired: DesiredHash, result: &Object) {
        match desired.part {
            Part::Content => (self.content, self.desired_content) = (desired.hash_with(result), desired.hash),
            Part::Status => self.status = desired.hash_with(result),
            Part::Marks => {}
        }
    }

    /// Whether the last content write is known to have asked for something else.
    pub(super) fn asked_for_other_than(&self, desired: DesiredHash) -> bool {
        self.desired_content != 0 && self.desired_content != desired.hash
    }

    /// Whether `object` is still what the server made of the same request last time.
    pub(super) fn covers(&self, desired: DesiredHash, object: &Object) -> bool {
        match desired.part {
            Part::Content => self.content == desired.hash_with(object),
            Part::Status => self.status == desired.hash_with(object),
            Part::Marks => false,
        }
    }
}

pub(super) fn hash(value: &impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(value).unwrap_or_default())
}

/// Problems come and go, which changes neither an object's content nor our claim on it.
pub(super) fn labels_but_problem(meta: &Meta) -> impl Iterator<Item = (&String, &String)> {
    meta.labels.iter().filter(|(key, _)| *key != marks::PROBLEM_REASON)
}
