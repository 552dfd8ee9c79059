//! Why a step was not carried out.

use crate::{
    api::{Problem, Side},
    cluster,
};

pub enum Setback {
    /// The caches are behind; a watch will tell.
    Stale,
    CrdDeleting,
    /// Held back by the deletion guard or a contest.
    Deferred,
    Refused(Box<Problem>),
    Request(Side, Box<cluster::Error>),
}

impl Setback {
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
