//! Why a step was not carried out.

use crate::{api::Problem, cluster, object::Side};

pub enum StepError {
    /// The caches are behind; a watch will tell.
    Stale,
    CrdDeleting,
    /// Held back by the deletion guard or a contest.
    Deferred,
    Refused(Box<Problem>),
    Request(Side, Box<cluster::Error>),
}

impl StepError {
    pub fn refused(problem: Problem) -> Self {
        Self::Refused(Box::new(problem))
    }

    pub fn in_control_plane(error: cluster::Error) -> Self {
        Self::Request(Side::ControlPlane, Box::new(error))
    }

    pub fn in_workspace(error: cluster::Error) -> Self {
        Self::Request(Side::Workspace, Box::new(error))
    }
}
