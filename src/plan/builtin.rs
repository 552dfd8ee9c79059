//! What is special about Kubernetes' own kinds.

use serde_json::Value;

use crate::{
    api::{KindRef, Mode},
    object::Object,
};

pub type GroupKind = (&'static str, &'static str);

pub const SECRET: GroupKind = ("", "Secret");
pub const POD: GroupKind = ("", "Pod");
pub const CLAIM: GroupKind = ("", "PersistentVolumeClaim");
pub const NAMESPACE: GroupKind = ("", "Namespace");
pub const ACCOUNT: GroupKind = ("", "ServiceAccount");
pub const SERVICE: GroupKind = ("", "Service");
pub const JOB: GroupKind = ("batch", "Job");
pub const DEPLOYMENT: GroupKind = ("apps", "Deployment");
pub const INGRESS: GroupKind = ("networking.k8s.io", "Ingress");
pub const QUOTA: GroupKind = ("", "ResourceQuota");
const CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const RBAC: &str = "rbac.authorization.k8s.io";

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
            &["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token", "helm.sh/release.v1"]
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
        SECRET => is_own_secret(kind, object),
        (RBAC, _) => object.label("kubernetes.io/bootstrapping") == Some("rbac-defaults"),
        ("sync.entigo.com", _) => true,
        CRD => name.split_once('.').is_some_and(|(_, group)| group == "sync.entigo.com"),
        _ => false,
    }
}

fn is_own_secret(kind: &KindRef, secret: &Object) -> bool {
    // OpenShift makes a pull Secret for each ServiceAccount. The first annotation is that of 4.16 and later.
    const ACCOUNT_NAME: [&str; 2] =
        ["openshift.io/internal-registry-auth-token.service-account", "kubernetes.io/service-account.name"];
    match secret.body.get("type").and_then(Value::as_str) {
        Some("kubernetes.io/dockercfg") => ACCOUNT_NAME.iter().any(|key| secret.annotation(key).is_some()),
        Some(other) => own_types(kind).contains(&other),
        None => false,
    }
}

pub fn is_job(kind: &KindRef) -> bool {
    kind.group_kind() == JOB
}

#[derive(Clone, Copy, PartialEq)]
pub enum JobRun {
    Unfinished,
    Finished,
}

/// How far a Job has got, by the status that came up. One that has started is never made again.
pub fn job_run(kind: &KindRef, source: &Object) -> Option<JobRun> {
    if !is_job(kind) {
        return None;
    }
    let status = source.status.as_ref()?;
    let ends = |c: &Value| (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True";
    if status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(ends)) {
        return Some(JobRun::Finished);
    }
    if status["startTime"].is_string() { Some(JobRun::Unfinished) } else { None }
}
