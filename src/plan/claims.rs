//! Whether a pair's objects belong to somebody else.

use super::{input::PlanInput, matrix::Label};
use crate::{
    api::{Problem, ProblemReason, marks},
    object::Side,
};

impl PlanInput<'_> {
    /// The problem, if the control-plane object or its namespace is another policy's or workspace's.
    pub(super) fn control_plane_claim(&self) -> Option<Problem> {
        let identity = &self.rules.identity;
        if let Some(object) = self.control_plane.filter(|_| !self.is_exported()) {
            if identity.owns(self.key, object) {
                return None;
            }
            if let Some(other) = object.label(marks::POLICY)
                && other != identity.policy
                && self.peers.exists(other)
            {
                let message = format!(
                    "SyncPolicy {other} holds the control-plane object; narrow one of the two policies"
                );
                return Some(Problem::new(ProblemReason::ClaimedElsewhere, message));
            }
            if let Some(problem) = identity.foreign_id(Side::ControlPlane, self.key, object) {
                return Some(problem);
            }
        }
        self.peers
            .namespace_claim(identity, self.key)
            .or_else(|| self.peers.name_claim(identity, &self.rules.kind, self.key))
    }

    /// The problem, if the workspace object is the full copy of another control plane's source.
    pub(super) fn workspace_claim(&self) -> Option<Problem> {
        // An observed object keeps the id of a control plane that once held it, since we may not remove it.
        if Label::of_workspace(self.control_plane, self.workspace) != Label::Full {
            return None;
        }
        self.rules.identity.foreign_id(Side::Workspace, self.key, self.workspace?)
    }

    /// Under `prefixNames`, `prod-` also sees the objects of `prod-eu-`. They are none of its business.
    pub(super) fn has_name_of_another_workspace(&self) -> bool {
        let identity = &self.rules.identity;
        let Some(object) = self.control_plane.filter(|object| !identity.owns(self.key, object)) else {
            return false;
        };
        match object.annotation(marks::NAME_PREFIX) {
            Some(prefix) if identity.name_prefix() != Some(prefix) => true,
            _ => self.peers.name_claim(identity, &self.rules.kind, self.key).is_some(),
        }
    }
}
