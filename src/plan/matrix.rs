//! The matrix: which side of a pair is the truth.

use crate::{
    api::{Mode, OrphanReason, Problem, ProblemReason, marks},
    object::{Object, Side, fields},
};

/// What one side of a pair says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    NoObject,
    Unset,
    Full,
    Observed,
    Invalid,
}

/// Leave to write in the workspace. Only the matrix grants it and every workspace step needs it,
/// so no such step can be made for an observed object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writable(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// Content goes down and status comes up.
    Full(Writable),
    /// Content and status come up.
    Observe,
    Orphaned(OrphanReason),
    /// Nothing exists, or only a control-plane object whose label cannot be trusted.
    Inert,
}

/// The workspace's label wins.
pub fn behaviour(control_plane: Label, workspace: Label) -> Behaviour {
    use Label::{Full, Invalid, NoObject, Observed, Unset};
    match (control_plane, workspace) {
        (Unset | Full | Observed | Invalid, Full) => Behaviour::Full(Writable(())),
        (Unset | Full, NoObject) => Behaviour::Full(Writable(())),
        (NoObject | Unset | Full | Observed | Invalid, Unset | Observed | Invalid) => Behaviour::Observe,
        (Observed, NoObject) => Behaviour::Orphaned(OrphanReason::MissingInWorkspace),
        (NoObject, Full) => Behaviour::Orphaned(OrphanReason::MissingInControlPlane),
        (NoObject | Invalid, NoObject) => Behaviour::Inert,
    }
}

impl Behaviour {
    pub fn of(control_plane: Option<&Object>, workspace: Option<&Object>) -> Self {
        behaviour(Label::of(control_plane), Label::of_workspace(workspace))
    }

    /// The entry in `modes` that this behaviour needs.
    pub fn mode(self) -> Option<Mode> {
        match self {
            Self::Full(_) => Some(Mode::Full),
            Self::Observe => Some(Mode::Observed),
            Self::Orphaned(_) | Self::Inert => None,
        }
    }
}

impl Label {
    pub fn of(object: Option<&Object>) -> Self {
        match object.map(|object| object.label(marks::MANAGEMENT_POLICY)) {
            None => Self::NoObject,
            Some(None) => Self::Unset,
            Some(Some("full")) => Self::Full,
            Some(Some("observed")) => Self::Observed,
            Some(Some(_)) => Self::Invalid,
        }
    }

    /// Controllers copy labels to their children, so a child's `full` counts only if we wrote it.
    pub fn of_workspace(object: Option<&Object>) -> Self {
        let inherited = |object: &Object| {
            object.controller().is_some()
                && fields::ours(object).at(&["metadata", "labels", marks::MANAGEMENT_POLICY]).is_none()
        };
        match Self::of(object) {
            Self::Full if object.is_some_and(inherited) => Self::Unset,
            label => label,
        }
    }
}

pub fn invalid_label(side: Side, object: Option<&Object>) -> Option<Problem> {
    let value = object?.label(marks::MANAGEMENT_POLICY).filter(|_| Label::of(object) == Label::Invalid)?;
    let message =
        format!("{} is {value:?} in the {side}; set it to full or observed", marks::MANAGEMENT_POLICY);
    Some(Problem::new(ProblemReason::InvalidLabel, message))
}
