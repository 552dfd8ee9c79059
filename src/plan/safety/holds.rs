//! Which deletions wait for a person. Only a lone, deliberate delete goes through unconfirmed.

use crate::{
    api::{
        HoldDeletions,
        marks::{HoldReason, Marks},
    },
    object::Object,
    plan::input::PlanInput,
};

impl PlanInput<'_> {
    /// Why the deleted source's copy must wait for approval, if it must.
    pub fn deletion_hold(&self) -> Option<HoldReason> {
        self.control_plane.filter(|source| source.is_deleting())?;
        let lasting =
            self.lasting_hold().filter(|hold| !(hold.can_be_allowed() && self.is_deletion_allowed()));
        // Whoever mistyped the policy may have meant to keep the copy. Correcting it ends this hold.
        let is_policy_unknown = self.unknown_reconcile_policy().is_some();
        lasting.or(is_policy_unknown.then_some(HoldReason::InvalidReconcilePolicy))
    }

    /// Whether the delete must first wait to see if others join it.
    pub fn may_be_in_bulk(&self) -> bool {
        self.rules.hold_deletions == HoldDeletions::InBulk
            && !self.is_deletion_allowed()
            && self.deletion_hold().is_none()
    }

    /// The value for the annotation `deletion-held`, which makes a hold outlast a restart, the other
    /// deletions of its bulk, and a change of `holdDeletions`.
    pub(in crate::plan) fn hold_to_record(&self) -> Option<HoldReason> {
        // Once the copy is going, nothing is held any more.
        if self.workspace.is_none_or(Object::is_deleting) {
            return None;
        }
        self.deletion_hold()
    }

    /// The hold that follows from how the source was deleted.
    fn lasting_hold(&self) -> Option<HoldReason> {
        let (source, namespace) = (self.control_plane?, self.control_plane_namespace);
        let setting = self.rules.hold_deletions;
        let recorded = Marks::of(source).hold.filter(|hold| *hold != HoldReason::InvalidReconcilePolicy);
        if setting == HoldDeletions::Always {
            return Some(HoldReason::Always);
        }
        if recorded.is_some() {
            return recorded;
        }
        // If a namespace is forced out and made again, its objects come back still being deleted. What the
        // old namespace said about them is lost, so they are held whatever the kind says.
        let went_with_old_namespace =
            namespace.is_some_and(|namespace| source.was_deleted_before_creation_of(namespace));
        let goes_with_namespace =
            setting != HoldDeletions::Never && namespace.is_some_and(Object::is_deleting);
        if went_with_old_namespace || goes_with_namespace {
            return Some(HoldReason::OnNamespaceDeletion);
        }
        if setting == HoldDeletions::InBulk && self.deletion.is_in_bulk {
            return Some(HoldReason::InBulk);
        }
        None
    }

    fn is_deletion_allowed(&self) -> bool {
        Marks::of(self.control_plane).allows_deletion
            || Marks::of(self.control_plane_namespace).allows_deletion
    }
}
