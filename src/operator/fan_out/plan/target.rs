//! One template in one namespace of one workspace, or a source that used to be that.

use std::sync::Arc;

use super::fleet::Workspace;
use crate::api::{NotReady, ObjectRef, ReadyReason};

#[derive(Clone)]
pub struct FanOutTarget {
    pub workspace: Arc<Workspace>,
    /// Where its source is, or would be.
    pub object: ObjectRef,
    /// The revision that it should have. None if it is not wanted, or cannot be rendered.
    pub revision: Option<Arc<str>>,
    /// How it stands, apart from `change`.
    pub state: TargetState,
    pub change: Option<Change>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TargetState {
    /// It has no problem, its content has arrived, and its copy is healthy.
    Current,
    Waiting(String),
    /// A reason and a message. It holds up the later waves.
    Problem(String, String),
    /// Another object has its place. It holds up no wave.
    Shadowed(String),
    /// A cluster that it rests on has not been listed yet.
    Unknown,
    Unwanted,
    /// It is not wanted, and its deletion has begun.
    Pruning,
}

impl TargetState {
    pub fn problem(reason: impl ToString, message: impl Into<String>) -> Self {
        Self::Problem(reason.to_string(), message.into())
    }

    pub(super) fn unseen(why: NotReady) -> Self {
        if why.reason == ReadyReason::Starting {
            Self::Unknown
        } else {
            Self::problem(why.reason, why.message)
        }
    }

    pub fn is_wanted(&self) -> bool {
        !matches!(self, Self::Unwanted | Self::Pruning)
    }
}

/// A write to a target's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Create,
    /// To a new revision.
    Update,
    /// To the content that its copy has already, as after a restore. That changes nothing in the workspace.
    CatchUp,
    /// To the revision that it has, after an edit. The number is the [`fingerprint`](super::fingerprint) of
    /// the source as it is.
    SetBack(u64),
    /// Keeps the policy from making a workspace namespace again that only a glob had matched.
    Skip,
    Release,
    Prune,
}

impl Change {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update | Self::CatchUp => "update",
            Self::SetBack(_) => "set back",
            Self::Skip => "skip",
            Self::Release => "release",
            Self::Prune => "delete",
        }
    }
}

impl FanOutTarget {
    pub fn is_current(&self) -> bool {
        self.state == TargetState::Current && self.change.is_none()
    }

    pub fn holds_up_later_waves(&self) -> bool {
        self.state.is_wanted() && !self.is_current() && !matches!(self.state, TargetState::Shadowed(_))
    }
}
