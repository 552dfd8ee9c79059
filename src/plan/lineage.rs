//! What a pair remembers: which source a copy was made from, and whether a source has been sent.
//!
//! The two objects of a pair are matched by name. A name outlives its object, so without these marks an
//! old source would act on a new copy, and a copy that was deleted would look like one not yet made.

use super::{behaviour::update, input::PlanInput};
use crate::{
    api::{
        ReconcilePolicy,
        marks::{self, Label, MadeFrom, Marks},
    },
    object::{Object, Side},
};

impl<'a> PlanInput<'a> {
    /// Whether no copy of the source can ever have existed.
    ///
    /// A source is marked before its copy is sent, so one with our marks may have had a copy. Only the
    /// annotation `never-sent`, or the operator's memory, says otherwise.
    pub fn is_unsent(&self) -> bool {
        let Some(source) = self.control_plane else { return false };
        if self.workspace.is_some() || self.tombstone.is_some() {
            return false;
        }
        let marks = Marks::of(source);
        let was_marked = marks.resource_id.is_some_and(|id| id.belongs_to(Side::ControlPlane, source));
        !was_marked || marks.is_never_sent || self.known_unsent
    }

    /// Whether the control-plane object is an export of another, applied under its own name or in its own
    /// namespace. The marks that it brought mean nothing.
    pub(super) fn is_exported(&self) -> bool {
        let Some(object) = self.control_plane else { return false };
        // Git may apply the export again and again, long after it has become a source in its own right.
        let has_own_copy = self.made_from().is_some_and(|made_from| made_from.uid == object.meta.uid);
        !has_own_copy && self.rules.identity.is_exported(self.key, object)
    }

    /// Whether the source was made from a backup or an export of an earlier one, in that one's place.
    pub fn is_from_backup(&self) -> bool {
        let Some(source) = self.control_plane else { return false };
        Marks::of(source).sent_as.is_some_and(|sent| sent.has_place_of(source) && sent.uid != source.meta.uid)
    }

    /// What the copy records of its source, unless it has inherited that from another object.
    pub(super) fn made_from(&self) -> Option<MadeFrom<'a>> {
        let copy = self.workspace?;
        let marks = Marks::of(copy);
        if marks.resource_id?.belongs_to(Side::Workspace, copy) { marks.made_from } else { None }
    }

    /// Whether the copy was last made from, or adopted by, another source of this name.
    pub fn has_copy_of_another_source(&self) -> bool {
        let uid = self.control_plane.map(|source| source.meta.uid.as_str());
        self.made_from().is_some_and(|made_from| Some(made_from.uid) != uid)
    }

    /// Whether the source has made or adopted the workspace object. The label `full` alone says only that
    /// somebody wants it to.
    pub(super) fn has_copy_of_this_source(&self) -> bool {
        Marks::of(self.workspace).resource_id.is_some() && !self.has_copy_of_another_source()
    }

    /// Whether the source is older than the one that its copy was made from. Unless the cache lags, the
    /// control plane has then been restored. What an earlier epoch recorded has been dealt with.
    pub fn is_source_outdated(&self) -> bool {
        self.made_from().is_some_and(|recorded| recorded.epoch >= self.rules.epoch) && self.is_source_older()
    }

    /// The same, whatever the epoch.
    pub(super) fn is_source_older(&self) -> bool {
        let (Some(source), Some(copy), Some(recorded)) =
            (self.control_plane, self.workspace, self.made_from())
        else {
            return false;
        };
        if Label::of_workspace(Some(source), Some(copy)) != Label::Full {
            return false;
        }
        let present = MadeFrom::new(source, self.rules.epoch);
        // A preview's imported source has no version yet, and some servers' versions are not numbers.
        if present.version == 0 {
            return false;
        }
        if present.uid == recorded.uid {
            return present.generation < recorded.generation || present.version < recorded.version;
        }
        // A restore object by object gives each a new UID and new versions, so only its content can tell.
        if self.is_from_backup() {
            // Content that would not go down anyway may be somebody's correction to an export.
            return self.reconcile_policy() != ReconcilePolicy::Skip
                && !copy.is_deleting()
                && self.control_plane_claim().is_none()
                && self.workspace_claim().is_none()
                && update::would_change_content(self, source, copy);
        }
        self.is_predecessor(source, present, recorded)
    }

    /// Whether `source` came before the one of its name that the copy was made from.
    fn is_predecessor(&self, source: &Object, present: MadeFrom<'_>, recorded: MadeFrom<'_>) -> bool {
        // The versions and times of a source in another control plane or namespace say nothing about this one's.
        let own_id = self.rules.identity.resource_id(Side::Workspace, self.key);
        self.workspace.is_some_and(|copy| copy.annotation(marks::RESOURCE_ID) == Some(&own_id))
            && Marks::of(source).has_finalizer
            && (present.created < recorded.created || present.version < recorded.version)
    }
}
