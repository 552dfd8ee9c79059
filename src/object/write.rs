//! The writes that the pure core asks for and a cluster carries out.

use serde::Serialize;
use serde_json::{Value, json};

/// One request, conditional on the state that decided it: a create never overwrites, and every
/// other body carries the UID and resourceVersion of the object that it was made for.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// POST.
    Create(Value),
    /// A server-side apply that can only create. Fields written by POST could not be removed by a
    /// later apply, so full copies start this way.
    ApplyNew(Value),
    /// A server-side apply that can only update.
    Apply(Value),
    /// PUT.
    Replace(Value),
    /// PUT to the status subresource.
    ReplaceStatus(Value),
    /// Sets the body's `status`, and nothing else, on a kind that has no status subresource.
    PatchStatus(Value),
    /// A JSON merge patch.
    Patch(Value),
    /// A JSON patch. Its `test` operations are its conditions.
    JsonPatch(Value),
    /// DELETE, with these options.
    Delete(Value),
}

/// The API server puts this on an object that is deleted with `--cascade=orphan`. The garbage collector takes
/// it off once no dependent refers to the object.
pub const ORPHAN_FINALIZER: &str = "orphan";

/// What becomes of a deleted object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Propagation {
    Background,
    Orphan,
}

impl Write {
    /// Deletes the object with this UID, at whatever version it has.
    pub fn delete_by_uid(uid: impl Serialize) -> Self {
        Self::Delete(json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}}))
    }

    /// As the writes metric spells it.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) | Self::ApplyNew(_) => "create",
            Self::Apply(_) | Self::Replace(_) | Self::Patch(_) | Self::JsonPatch(_) => "update",
            Self::ReplaceStatus(_) | Self::PatchStatus(_) => "status",
            Self::Delete(_) => "delete",
        }
    }
}
