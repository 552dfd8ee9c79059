//! From an object in one cluster to the content that its counterpart in the other should have.

use serde_json::Value;

use super::{
    allocated,
    document::{self, LiveCopy},
    gitops, ignore,
    lists::ListShapes,
    namespace_fields, progress, redact,
};
use crate::{
    api::marks,
    object::{Object, Side},
    plan::spec::rules::KindRules,
};

/// The object that content is meant for.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// A full copy that the workspace does not have yet.
    NewCopy,
    /// A full copy that exists.
    Copy(&'a LiveCopy<'a>),
    /// The control plane's mirror of an observed object.
    Mirror,
    /// What that mirror would have if nothing were hidden. It is only compared, and never written.
    UnredactedMirror,
    /// A control-plane object that is becoming the source of an adopted workspace object.
    AdoptedSource,
}

impl Destination<'_> {
    fn side(self) -> Side {
        match self {
            Self::NewCopy | Self::Copy(_) => Side::Workspace,
            Self::Mirror | Self::UnredactedMirror | Self::AdoptedSource => Side::ControlPlane,
        }
    }
}

/// The content that `destination` should have, given the object `from` in the other cluster.
///
/// A new content rule is a new stage here. The syncer's own marks are not content: the behaviour that
/// makes the write adds them afterwards.
pub fn desired(rules: &KindRules, from: &Object, destination: Destination<'_>) -> Value {
    // Built-in rules: leave out the keys that never cross, and what a cluster chose for itself.
    let mut content = document::of(&rules.kind, from, destination.side());

    namespace_fields::translate(rules, &mut content, destination.side());
    if let Destination::Mirror = destination {
        redact::hide(rules, &mut content);
    }

    // Rules for living with the workspace's other writers.
    match destination {
        Destination::NewCopy => {
            ListShapes::of(&content, &rules.ignored).record(&mut content, None);
            allocated::leave_to_workspace(&rules.kind, from, &mut content, None);
        }
        Destination::Copy(copy) => keep_workspace_values(rules, from, &mut content, copy),
        Destination::Mirror | Destination::UnredactedMirror => {}
        Destination::AdoptedSource => progress::strip(from, &mut content),
    }

    // Argo CD and Flux rules: nothing that we write may be pruned, and that protection is not copied back.
    match destination {
        Destination::NewCopy | Destination::Copy(_) | Destination::Mirror | Destination::UnredactedMirror => {
            gitops::protect(&mut content)
        }
        Destination::AdoptedSource => gitops::unprotect(&mut content, from),
    }
    content
}

/// The content of an object on `side`, in a form that is equal on both sides of a pair that is in step.
///
/// `syncer explain` shows the difference. A stage of [`desired`] that changes values must be matched here.
pub fn comparable(rules: &KindRules, object: &Object, side: Side) -> Value {
    let mut content = document::of(&rules.kind, object, Side::ControlPlane);
    if side == Side::ControlPlane {
        namespace_fields::translate(rules, &mut content, Side::Workspace);
    }
    redact::hide(rules, &mut content);
    // On both sides, since the source may have its own value for one of those options.
    gitops::protect(&mut content);
    gitops::unprotect(&mut content, &Object::default());
    content
}

/// The fields of a workspace object that we co-own when it is adopted, at the values that they have.
///
/// This content does not leave its cluster, so no stage that changes a value applies.
pub fn shared_on_adoption(rules: &KindRules, copy: &LiveCopy<'_>) -> Value {
    let mut content = document::of(&rules.kind, copy.object, Side::ControlPlane);
    progress::strip(copy.object, &mut content);
    keep_workspace_values(rules, copy.object, &mut content, copy);
    content
}

/// Some of an existing copy's values stand, whatever `source` says.
fn keep_workspace_values(rules: &KindRules, source: &Object, content: &mut Value, copy: &LiveCopy<'_>) {
    let shapes = ListShapes::of(content, &rules.ignored);
    allocated::leave_to_workspace(&rules.kind, source, content, Some((copy.object, &copy.ours)));
    ignore::keep_live(&rules.ignored, content, copy);
    shapes.keep_added_keys(content, copy);
    shapes.record(content, Some(copy));
    // A workspace object's manager is never changed or removed.
    if let Some(manager) = copy.object.label(marks::MANAGED_BY) {
        content["metadata"]["labels"][marks::MANAGED_BY] = manager.into();
    }
}
