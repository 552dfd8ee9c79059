//! What the commands know about Kubernetes' own kinds when they give advice.

use crate::api::KindRef;

/// What an object of this kind does in the control plane merely by being there, if anything. The API
/// server enforces these kinds itself, so it does not help that the control plane runs no controllers.
pub fn effect_in_control_plane(kind: &KindRef) -> Option<&'static str> {
    match kind.group_kind() {
        ("", "ResourceQuota") => Some("limits what can be created there, if a quota controller runs"),
        ("", "LimitRange") => Some("changes and refuses the Pods and claims that are written there"),
        ("", "ServiceAccount") => Some("is an identity that can be given rights there"),
        ("rbac.authorization.k8s.io", _) => Some("grants rights there"),
        ("admissionregistration.k8s.io", _) => Some("can change or refuse every request there"),
        ("apiregistration.k8s.io", _) => Some("redirects an API group there"),
        ("flowcontrol.apiserver.k8s.io", _) => Some("throttles requests there"),
        _ => None,
    }
}

/// Whether controllers make and replace the kind's objects all the time, and people do not declare them.
pub fn is_noise(kind: &KindRef) -> bool {
    matches!(
        kind.group_kind(),
        ("" | "events.k8s.io", "Event")
            | ("", "Endpoints" | "Pod")
            | ("discovery.k8s.io", "EndpointSlice")
            | ("apps", "ReplicaSet" | "ControllerRevision")
            | ("coordination.k8s.io", "Lease")
            | ("storage.k8s.io", "CSIStorageCapacity")
            | ("cilium.io", "CiliumEndpoint")
    )
}
