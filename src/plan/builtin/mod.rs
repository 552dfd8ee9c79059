//! What is special about Kubernetes' own kinds.
//!
//! The rest of the planner asks its questions here. A kind with more than a line of rules has its own file.

mod claim;
pub mod duplicates;
mod job;
pub mod rbac;
pub mod service;

pub use claim::protection_finalizer;
pub use job::{NextRun, convert_conditions, next_run, runs_once};
use serde_json::Value;

use super::vendors::{helm, openshift};
use crate::{
    api::{KindRef, Mode},
    object::{
        Object,
        fields::{self, FieldSet},
    },
};

pub type GroupKind = (&'static str, &'static str);

pub const SECRET: GroupKind = ("", "Secret");
pub const POD: GroupKind = ("", "Pod");
pub const CLAIM: GroupKind = ("", "PersistentVolumeClaim");
pub const NAMESPACE: GroupKind = ("", "Namespace");
pub const ACCOUNT: GroupKind = ("", "ServiceAccount");
pub const SERVICE: GroupKind = ("", "Service");
const JOB: GroupKind = ("batch", "Job");
pub const DEPLOYMENT: GroupKind = ("apps", "Deployment");
pub const INGRESS: GroupKind = ("networking.k8s.io", "Ingress");
pub const QUOTA: GroupKind = ("", "ResourceQuota");
const CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const RBAC: &str = "rbac.authorization.k8s.io";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// A pointer to a field that a cluster may allocate, and when it crosses to the other one all the same.
pub type Allocated = (&'static str, Crosses);

#[derive(Clone, Copy)]
pub enum Crosses {
    Never,
    /// When the object says so.
    If(fn(&Object) -> bool),
    /// When somebody wrote it, which `managedFields` tells.
    IfChosen,
    /// Likewise, but never into a mirror: many workspaces share the control plane's range.
    DownIfChosen,
}

/// What each cluster allocates for itself.
pub fn allocated(kind: &KindRef) -> &'static [Allocated] {
    match kind.group_kind() {
        SERVICE => service::ALLOCATED,
        JOB => job::ALLOCATED,
        CLAIM => claim::ALLOCATED,
        ACCOUNT => &[("/secrets", Crosses::Never), (openshift::PULL_SECRET_REF_FIELD, Crosses::Never)],
        DEPLOYMENT => &[("/metadata/annotations/deployment.kubernetes.io~1revision", Crosses::Never)],
        POD => &[("/spec/ephemeralContainers", Crosses::Never)],
        (RBAC, "ClusterRole") => rbac::ALLOCATED,
        _ => &[],
    }
}

/// The fields of `object` that somebody wrote, as opposed to its cluster.
pub fn chosen_fields(object: &Object) -> FieldSet {
    if claim::is_bound_by_controller(object) {
        return FieldSet::default();
    }
    fields::owned_by(object, |entry| entry.manager != CONTROLLER_MANAGER)
}

/// The field of the spec in which `object` has its cluster's default class, if nobody chose one.
pub fn defaulted_class(kind: &KindRef, object: &Object) -> Option<&'static str> {
    let field = match kind.group_kind() {
        CLAIM => "storageClassName",
        INGRESS => "ingressClassName",
        _ => return None,
    };
    object.body.get("spec")?.get(field)?;
    // Nobody owns what admission adds. The controller manager gives the default class to a claim that was
    // made before there was one.
    let written = fields::owned_by(object, |entry| entry.manager != CONTROLLER_MANAGER);
    let is_chosen = object.meta.managed_fields.is_empty() || written.at(&["spec", field]).is_some();
    if is_chosen { None } else { Some(field) }
}

/// The fields of the spec that are settled when the copy of `source` is created, and that `content` has no say in.
pub fn settled_at_creation(kind: &KindRef, source: &Object, content: &Value) -> Vec<&'static str> {
    if kind.group_kind() == SERVICE && service::follows_recorded_ip_families(source, content) {
        return vec!["ipFamilyPolicy", "ipFamilies"];
    }
    defaulted_class(kind, source).into_iter().collect()
}

/// Whether one of Kubernetes' own controllers copied the label `key` to `object` from another object.
pub fn has_copied_label(object: &Object, key: &str) -> bool {
    service::are_generated_endpoints(object)
        || fields::owned_by(object, |entry| entry.manager == CONTROLLER_MANAGER)
            .at(&["metadata", "labels", key])
            .is_some()
}

/// Whether the value at `pointer` is bytes, for which the server accepts only base64.
pub fn holds_bytes(kind: &KindRef, pointer: &str) -> bool {
    let bytes = if kind.group_kind() == SECRET { "/data/" } else { "/binaryData/" };
    kind.group().is_empty() && pointer.starts_with(bytes)
}

/// Whether every API server keeps the kind's status itself, about its own copy of the object.
pub fn server_keeps_status(kind: &KindRef) -> bool {
    matches!(
        kind.group_kind(),
        CRD | ("apiregistration.k8s.io", "APIService") | ("flowcontrol.apiserver.k8s.io", _)
    )
}

/// A mirror of these kinds leaks a value or grants real rights, so it must be asked for.
pub fn default_modes(kind: &KindRef) -> Vec<Mode> {
    match kind.group_kind() {
        SECRET | ACCOUNT | (RBAC | "admissionregistration.k8s.io", _) => vec![Mode::Full],
        _ => vec![Mode::Full, Mode::Observed],
    }
}

/// The values of `type` that keep an object of this kind out of every scope.
pub fn own_types(kind: &KindRef) -> &'static [&'static str] {
    match kind.group_kind() {
        SECRET => {
            &["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token", helm::RECORD_TYPE]
        }
        _ => &[],
    }
}

/// What each cluster, or Helm, makes for itself and is never in scope.
pub fn is_cluster_own(kind: &KindRef, object: &Object) -> bool {
    let name = object.meta.name.as_str();
    match kind.group_kind() {
        ("", "ConfigMap") => name == "kube-root-ca.crt",
        ACCOUNT => name == "default",
        SERVICE => name == "kubernetes" && object.meta.namespace == "default",
        SECRET => {
            let type_ = object.body.get("type").and_then(Value::as_str).unwrap_or_default();
            own_types(kind).contains(&type_) || openshift::is_pull_secret(object)
        }
        (RBAC, _) => object.label("kubernetes.io/bootstrapping") == Some("rbac-defaults"),
        ("sync.entigo.com", _) => true,
        CRD => name.split_once('.').is_some_and(|(_, group)| group == "sync.entigo.com"),
        _ => false,
    }
}
