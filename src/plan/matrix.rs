//! The matrix: which side of a pair is the truth.

use super::builtin;
pub use crate::api::marks::Label;
use crate::{
    api::{
        Mode, OrphanReason, Problem, ProblemReason,
        marks::{self, Marks, ResourceId},
    },
    object::{Object, Side, fields},
};

/// Permission to write in the workspace. Only the matrix grants it and every workspace step needs it,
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
        // The mirror of a related object never becomes a source, whatever either label says.
        let marks = Marks::of(control_plane);
        if marks.related_to.is_some() {
            let workspace = if workspace.is_some() { Label::Observed } else { Label::NoObject };
            return behaviour(Label::Observed, workspace);
        }
        behaviour(control_plane_label(&marks), Label::of_workspace(control_plane, workspace))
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

/// The control-plane object's label, as far as it counts. A source whose copy the workspace took back does
/// not provision another, unless somebody has labelled it `full` since.
fn control_plane_label(marks: &Marks<'_>) -> Label {
    match (marks.handed_back, marks.label) {
        (None, label) => label,
        (Some(then), Label::Full) if then != Label::Full => Label::Full,
        (Some(_), _) => Label::Observed,
    }
}

impl Label {
    /// The workspace object's label, as far as it counts: an inherited `full` is no label.
    pub fn of_workspace(control_plane: Option<&Object>, workspace: Option<&Object>) -> Self {
        if is_inherited(control_plane, workspace) { Self::Unset } else { Self::of(workspace) }
    }
}

/// Whether the workspace object has its `full` label from another object. Controllers copy labels and
/// annotations to their children, and such a label is nobody's request to adopt the child.
pub fn is_inherited(control_plane: Option<&Object>, workspace: Option<&Object>) -> bool {
    let Some(object) = workspace else { return false };
    if Label::of(workspace) != Label::Full {
        return false;
    }
    // A restore drops owner references, so the mirror remembers what they once showed.
    let Marks { is_inherited: is_recorded, has_finalizer: is_source, .. } = Marks::of(control_plane);
    let looks_inherited = match ResourceId::of(object) {
        Some(id) if !id.belongs_to(Side::Workspace, object) => true,
        // An id has no kind, so a child with its parent's name inherits one that seems to name it.
        // Only a source in the control plane tells our copy from such a child.
        Some(_) => object.controller().is_some() && !is_source,
        None => object.controller().is_some() || builtin::has_copied_label(object, marks::MANAGEMENT_POLICY),
    };
    (is_recorded || looks_inherited) && !is_labelled_by_us(object)
}

fn is_labelled_by_us(object: &Object) -> bool {
    fields::ours(object).at(&["metadata", "labels", marks::MANAGEMENT_POLICY]).is_some()
}

pub fn invalid_label(side: Side, object: Option<&Object>) -> Option<Problem> {
    if Label::of(object) != Label::Invalid {
        return None;
    }
    let value = object?.label(marks::MANAGEMENT_POLICY)?;
    let message =
        format!("{} is {value:?} in the {side}; set it to full or observed", marks::MANAGEMENT_POLICY);
    Some(Problem::new(ProblemReason::InvalidLabel, message))
}
