//! PersistentVolumeClaims, and the other kinds of storage.

use super::{
    Allocated, CLAIM,
    Crosses::{IfChosen, Never},
};
use crate::{api::KindRef, object::Object};

pub(super) const ALLOCATED: &[Allocated] = &[
    ("/spec/volumeName", IfChosen),
    ("/metadata/annotations/pv.kubernetes.io~1bind-completed", Never),
    ("/metadata/annotations/pv.kubernetes.io~1bound-by-controller", Never),
    ("/metadata/annotations/volume.kubernetes.io~1selected-node", Never),
    ("/metadata/annotations/volume.kubernetes.io~1storage-provisioner", Never),
    ("/metadata/annotations/volume.beta.kubernetes.io~1storage-provisioner", Never),
];

/// Each distribution has its own name for the manager that binds claims, but all leave this annotation.
pub(super) fn is_bound_by_controller(object: &Object) -> bool {
    object.annotation("pv.kubernetes.io/bound-by-controller").is_some()
}

/// The finalizer that admission puts on every object of the kind, and that only a controller which the
/// control plane lacks would remove.
pub fn protection_finalizer(kind: &KindRef) -> Option<&'static str> {
    match kind.group_kind() {
        CLAIM => Some("kubernetes.io/pvc-protection"),
        ("", "PersistentVolume") => Some("kubernetes.io/pv-protection"),
        ("storage.k8s.io", "VolumeAttributesClass") => Some("kubernetes.io/vac-protection"),
        _ => None,
    }
}
