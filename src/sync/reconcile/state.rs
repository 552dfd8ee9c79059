//! What one reconcile of a pair leaves for the next.
//!
//! A restart loses all of it, and so does an edit of the kind's rules. A wait then begins again, and a source
//! that was about to be sent counts as sent. How a source was deleted is read from the server's history again.
//! The rest costs a read or an event.

use tokio::time::Instant;

use super::retries::Retries;
use crate::{
    cluster::Stored,
    object::{Object, PerSide},
    plan::{Contest, LastApplied},
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sighting {
    /// No reconcile in this process has found the pair in scope yet.
    #[default]
    First,
    Known,
}

/// What is known of a source that has been deleted, or that has come from a backup and has no copy.
pub struct Waiting {
    uid: String,
    pub is_for_deletion: bool,
    /// When we first saw it so.
    pub since: Instant,
    /// No other deletion can make a bulk of this one any more.
    pub is_lone: bool,
    pub orphans_dependents: bool,
    /// The last version that has been looked at for `--cascade=orphan`.
    pub inspected: u64,
    /// The event that says that the deletion guard holds it has been sent.
    pub has_reported_guard: bool,
}

impl Waiting {
    /// The record of `source`. One for another source, or from before its deletion, is replaced.
    pub fn of<'a>(slot: &'a mut Option<Box<Self>>, source: &Object) -> &'a mut Self {
        slot.take_if(|known| known.uid != source.meta.uid || known.is_for_deletion != source.is_deleting());
        slot.get_or_insert_with(|| {
            Box::new(Self {
                uid: source.meta.uid.clone(),
                is_for_deletion: source.is_deleting(),
                since: Instant::now(),
                is_lone: false,
                orphans_dependents: false,
                inspected: 0,
                has_reported_guard: false,
            })
        })
    }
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
    /// The UID of the source, while it is known never to have been sent.
    pub unsent_source: Option<Box<str>>,
    pub waiting: Option<Box<Waiting>>,
    /// No version of the source can have passed unseen since the last reconcile.
    pub has_seen_every_version: bool,
    /// Its next write in the workspace waits until every kind has been swept.
    pub awaits_sweeps: bool,
    /// A write that made its copy again got no answer. If a copy appears, that is reported.
    pub may_have_recreated: bool,
    pub sighting: Sighting,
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
