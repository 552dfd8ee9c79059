//! What is special about Kubernetes' own kinds.

use serde_json::Value;

use crate::{
    api::{KindRef, Mode},
    object::{
        Object, Side, fields,
        pointer::{self, Pointer},
    },
};

type GroupKind = (&'static str, &'static str);

pub const SECRET: GroupKind = ("", "Secret");
pub const POD: GroupKind = ("", "Pod");
pub const CLAIM: GroupKind = ("", "PersistentVolumeClaim");
pub const NAMESPACE: GroupKind = ("", "Namespace");
const ACCOUNT: GroupKind = ("", "ServiceAccount");
const SERVICE: GroupKind = ("", "Service");
const JOB: GroupKind = ("batch", "Job");
const DEPLOYMENT: GroupKind = ("apps", "Deployment");
const RBAC: &str = "rbac.authorization.k8s.io";

/// Only a controller that the control plane lacks would remove this from a deleted claim.
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";

/// When a field that a cluster may allocate crosses to the other one all the same.
#[derive(Clone, Copy)]
enum Crosses {
    Never,
    /// When the object says so.
    If(fn(&Object) -> bool),
    /// When somebody wrote it, which `managedFields` tells.
    IfChosen,
    /// Likewise, but never into a mirror: many workspaces share the control plane's range.
    DownIfChosen,
}

use Crosses::{DownIfChosen, If, IfChosen, Never};

/// What each cluster allocates for itself.
#[rustfmt::skip]
const ALLOCATED: &[(GroupKind, &str, Crosses)] = &[
    (SERVICE,    "/spec/clusterIP",                                                     If(is_headless)),
    (SERVICE,    "/spec/clusterIPs",                                                    If(is_headless)),
    (SERVICE,    "/spec/ipFamilies",                                                    Never),
    (SERVICE,    "/spec/ipFamilyPolicy",                                                DownIfChosen),
    (SERVICE,    "/spec/ports/*/nodePort",                                              DownIfChosen),
    (SERVICE,    "/spec/healthCheckNodePort",                                           DownIfChosen),
    (JOB,        "/spec/selector",                                                      If(selects_by_hand)),
    (JOB,        "/spec/template/metadata/labels/controller-uid",                       If(selects_by_hand)),
    (JOB,        "/spec/template/metadata/labels/job-name",                             If(selects_by_hand)),
    (JOB,        "/spec/template/metadata/labels/batch.kubernetes.io~1controller-uid",  If(selects_by_hand)),
    (JOB,        "/spec/template/metadata/labels/batch.kubernetes.io~1job-name",        If(selects_by_hand)),
    (JOB,        "/metadata/labels/controller-uid",                                     If(selects_by_hand)),
    (JOB,        "/metadata/labels/job-name",                                           If(selects_by_hand)),
    (JOB,        "/metadata/labels/batch.kubernetes.io~1controller-uid",                If(selects_by_hand)),
    (JOB,        "/metadata/labels/batch.kubernetes.io~1job-name",                      If(selects_by_hand)),
    (CLAIM,      "/spec/volumeName",                                                    IfChosen),
    (CLAIM,      "/metadata/annotations/pv.kubernetes.io~1bind-completed",              Never),
    (CLAIM,      "/metadata/annotations/pv.kubernetes.io~1bound-by-controller",         Never),
    (CLAIM,      "/metadata/annotations/volume.kubernetes.io~1selected-node",           Never),
    (CLAIM,      "/metadata/annotations/volume.kubernetes.io~1storage-provisioner",     Never),
    (CLAIM,      "/metadata/annotations/volume.beta.kubernetes.io~1storage-provisioner", Never),
    (ACCOUNT,    "/secrets",                                                            Never),
    (DEPLOYMENT, "/metadata/annotations/deployment.kubernetes.io~1revision",            Never),
    (POD,        "/spec/ephemeralContainers",                                           Never),
    ((RBAC, "ClusterRole"), "/rules",                                                   If(lists_own_rules)),
];

fn is_headless(service: &Object) -> bool {
    service.body.get("spec").is_some_and(|spec| spec["clusterIP"] == "None")
}

fn selects_by_hand(job: &Object) -> bool {
    job.body.get("spec").is_some_and(|spec| spec["manualSelector"] == true)
}

fn lists_own_rules(role: &Object) -> bool {
    !role.body.contains_key("aggregationRule")
}

fn allocated(kind: &KindRef) -> impl Iterator<Item = (&'static str, Crosses)> {
    let group_kind = kind.group_kind();
    ALLOCATED.iter().filter(move |row| row.0 == group_kind).map(|&(_, path, crosses)| (path, crosses))
}

/// Takes out of `source`'s content what must not travel to the side `to`.
pub fn strip_allocated(kind: &KindRef, source: &Object, to: Side, content: &mut Value) {
    let mut chosen = None;
    for (path, crosses) in allocated(kind) {
        let kept = match (crosses, to) {
            (If(crosses), _) if crosses(source) => continue,
            (Never | If(_), _) | (DownIfChosen, Side::ControlPlane) => None,
            (IfChosen, _) | (DownIfChosen, Side::Workspace) => Some(&*chosen.get_or_insert_with(|| {
                fields::owned_by(source, |entry| entry.manager != "kube-controller-manager")
            })),
        };
        fields::remove(content, &Pointer::parse(path).0, kept);
    }
}

/// Every field of the kind that a cluster may allocate, whoever wrote it.
pub fn allocated_paths(kind: &KindRef) -> impl Iterator<Item = Pointer> {
    allocated(kind).map(|(path, _)| Pointer::parse(path))
}

/// Puts what the control plane allocated to `target` into the `content` that replaces it.
pub fn keep_allocated(kind: &KindRef, target: &Object, live: &Value, content: &mut Value) {
    // The API server does this itself for a Service, and knows what a change of type frees.
    if kind.group_kind() == SERVICE {
        return;
    }
    for (path, crosses) in allocated(kind) {
        let is_allocated = match crosses {
            Never => true,
            If(crosses) => !crosses(target),
            IfChosen | DownIfChosen => false,
        };
        if is_allocated && let Some(value) = live.pointer(path) {
            pointer::insert(content, path, value.clone());
        }
    }
}

/// An update that leaves `clusterIP` out keeps `None`, and the server does not say so.
pub fn stays_headless(kind: &KindRef, mirror: &Object, source: &Object) -> bool {
    let has_address = || source.body.get("spec").is_some_and(|spec| spec["clusterIP"].is_string());
    kind.group_kind() == SERVICE && is_headless(mirror) && !is_headless(source) && has_address()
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
        SECRET => own_types(kind).iter().any(|own| object.body.get("type").is_some_and(|type_| type_ == own)),
        (RBAC, _) => object.label("kubernetes.io/bootstrapping") == Some("rbac-defaults"),
        ("sync.entigo.com", "SyncPolicy") => true,
        _ => false,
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
