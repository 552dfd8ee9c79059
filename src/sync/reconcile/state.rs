//! What one reconcile of a pair leaves for the next.
//!
//! A restart loses all of it, and so does an edit of the kind's rules. That costs a dry run or an event,
//! and makes a Job that was about to be sent `NotFound`. It never causes a wrong write.

use super::retries::Retries;
use crate::{
    cluster::Stored,
    object::PerSide,
    plan::{Contest, LastApplied},
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sighting {
    /// No reconcile in this process has found the pair in scope yet.
    #[default]
    First,
    Known,
}

/// Whether the pair has had a copy since it last became full.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CopyHistory {
    #[default]
    NeverSeen,
    Existed,
}

/// Whether the deletion guard has the pair among its waiting deletions.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum GuardEntry {
    #[default]
    Absent,
    /// Each reconcile starts with this, and a finished deletion goes back to it. If the reconcile ends so,
    /// the deletion is withdrawn from the guard.
    Unconfirmed,
    /// This reconcile has asked for the delete.
    Confirmed,
}

/// The source's `reconcile-policy` annotation, as last seen.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum PolicyAnnotation {
    #[default]
    Valid,
    /// It has an unknown value, which has been reported.
    Unknown,
}

#[derive(Default)]
pub struct PairState {
    /// The two objects' versions when the last reconcile ended; 0 for one that is absent.
    pub versions: PerSide<u64>,
    pub last_applied: LastApplied,
    pub contest: Contest,
    pub retries: Retries,
    /// Updates of the copy in a row that lost to another writer.
    pub conflicts: u32,
    /// The UID of the source, while it is a Job that is known never to have been sent.
    pub unsent_job: Option<Box<str>>,
    pub sighting: Sighting,
    pub copy: CopyHistory,
    pub guard: GuardEntry,
    pub policy_annotation: PolicyAnnotation,
}

pub fn versions(objects: &PerSide<Option<Stored>>) -> PerSide<u64> {
    PerSide::from_fn(|side| objects[side].as_ref().map_or(0, Stored::version))
}

impl PairState {
    pub fn saw_no_objects(&self) -> bool {
        self.versions == PerSide::default()
    }

    /// Whether the last reconcile ended with these very objects.
    pub fn has_seen(&self, objects: &PerSide<Option<Stored>>) -> bool {
        self.versions == versions(objects) && !self.saw_no_objects()
    }

    /// Moves the state to a reconcile. What stays behind is enough to choose the pair's lane.
    pub fn lend(&mut self) -> Self {
        std::mem::replace(self, Self { sighting: self.sighting, ..Self::default() })
    }
}
