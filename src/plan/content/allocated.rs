//! What a cluster chose for itself is not anybody's intent, and stays in that cluster.

use std::{cell::LazyCell, collections::BTreeMap};

use serde_json::{Value, json};

use super::document;
use crate::{
    api::{KindRef, marks},
    object::{
        Object, Side,
        fields::{self, FieldSet},
        pointer::{self, Pointer},
    },
    plan::builtin::{ACCOUNT, CLAIM, DEPLOYMENT, GroupKind, INGRESS, JOB, POD, RBAC, SERVICE},
};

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
    (ACCOUNT,    "/metadata/annotations/openshift.io~1internal-registry-pull-secret-ref", Never),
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

/// The fields of `object` that somebody wrote, as opposed to its cluster.
fn chosen_fields(object: &Object) -> FieldSet {
    // Each distribution has its own name for the manager that binds claims, but all leave this annotation.
    if object.annotation("pv.kubernetes.io/bound-by-controller").is_some() {
        return FieldSet::default();
    }
    fields::owned_by(object, |entry| entry.manager != "kube-controller-manager")
}

/// Takes out of `source`'s content what must not travel to the side `to`.
pub fn strip(kind: &KindRef, source: &Object, to: Side, content: &mut Value) {
    let chosen = LazyCell::new(|| chosen_fields(source));
    for (path, crosses) in allocated(kind) {
        let kept = match (crosses, to) {
            (If(crosses), _) if crosses(source) => continue,
            (Never | If(_), _) | (DownIfChosen, Side::ControlPlane) => None,
            (IfChosen, _) | (DownIfChosen, Side::Workspace) => Some(&*chosen),
        };
        fields::remove(content, &Pointer::parse(path).0, kept);
    }
    if kind.group_kind() == ACCOUNT {
        strip_pull_secrets(source, content);
    }
}

/// Every field of the kind that a cluster may allocate, whoever wrote it.
pub fn paths(kind: &KindRef) -> impl Iterator<Item = Pointer> {
    allocated(kind).map(|(path, _)| Pointer::parse(path))
}

/// Puts what the control plane allocated to `target` into the `content` that replaces it.
pub fn keep(kind: &KindRef, target: &Object, content: &mut Value) {
    // The API server does this itself for a Service, and knows what a change of type frees.
    if kind.group_kind() == SERVICE {
        return;
    }
    let live = LazyCell::new(|| document::whole(target));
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
    if kind.group_kind() == ACCOUNT {
        keep_pull_secrets(target, content);
    }
    // The control plane gives its default class to the mirror of a claim that has none, and that is immutable.
    if kind.group_kind() == CLAIM
        && content["spec"].get("storageClassName").is_none()
        && was_filled_in(target, "storageClassName")
    {
        pointer::insert(content, "/spec/storageClassName", live["spec"]["storageClassName"].clone());
    }
}

/// An update that leaves `clusterIP` out keeps `None`, and the server does not say so.
pub fn stays_headless(kind: &KindRef, mirror: &Object, source: &Object) -> bool {
    let has_address = || source.body.get("spec").is_some_and(|spec| spec["clusterIP"].is_string());
    kind.group_kind() == SERVICE && is_headless(mirror) && !is_headless(source) && has_address()
}

/// Leaves the choices that only matter at creation to the workspace. `copy` is the copy and our
/// fields in it, if there is one.
pub fn leave_to_workspace(
    kind: &KindRef,
    source: &Object,
    content: &mut Value,
    copy: Option<(&Object, &FieldSet)>,
) {
    let fields: &[&str] = match kind.group_kind() {
        CLAIM if was_filled_in(source, "storageClassName") => &["storageClassName"],
        INGRESS if was_filled_in(source, "ingressClassName") => &["ingressClassName"],
        SERVICE if content["spec"].get("ipFamilyPolicy").is_none() => {
            let Some((policy, families)) = recorded_ip_families(source) else { return };
            if copy.is_none() {
                pointer::insert(content, "/spec/ipFamilyPolicy", policy.into());
                pointer::insert(content, "/spec/ipFamilies", json!(families));
                return;
            }
            &["ipFamilyPolicy", "ipFamilies"]
        }
        ACCOUNT => {
            // The list is atomic, so an apply that has it would drop OpenShift's entry.
            if let Some((copy, ours)) = copy
                && (content.get(PULL_SECRETS).is_some() || ours.field(PULL_SECRETS).is_some())
            {
                keep_pull_secrets(copy, content);
            }
            return;
        }
        _ => return,
    };
    let Some(spec) = content.get_mut("spec").and_then(Value::as_object_mut) else { return };
    for field in fields {
        spec.remove(*field);
        // Leaving out a field that we once sent would remove it, so it is sent back as it is.
        if let Some((copy, ours)) = copy
            && ours.at(&["spec", field]).is_some()
            && let Some(value) = copy.body.get("spec").and_then(|spec| spec.get(field))
        {
            spec.insert((*field).into(), value.clone());
        }
    }
}

/// Whether admission gave `object` a field of its spec. Nobody owns what admission adds.
fn was_filled_in(object: &Object, field: &str) -> bool {
    let has_field = object.body.get("spec").is_some_and(|spec| spec.get(field).is_some());
    // The controller manager gives the default class to a claim that was made before there was one.
    let written = || fields::owned_by(object, |entry| entry.manager != "kube-controller-manager");
    has_field && !object.meta.managed_fields.is_empty() && written().at(&["spec", field]).is_none()
}

/// Records a workspace Service's IP families in the annotations of its counterpart, unless they are the
/// cluster's default. The control plane may lack a family, and would refuse them in the spec.
pub fn record_ip_families(kind: &KindRef, service: &Object, annotations: &mut BTreeMap<String, String>) {
    if kind.group_kind() != SERVICE {
        return;
    }
    annotations.remove(marks::IP_FAMILIES);
    let Some(spec) = service.body.get("spec") else { return };
    let (Some(policy), Some(families)) = (spec["ipFamilyPolicy"].as_str(), spec["ipFamilies"].as_array())
    else {
        return;
    };
    if policy != "SingleStack" || chosen_fields(service).at(&["spec", "ipFamilies"]).is_some() {
        let families: Vec<_> = families.iter().filter_map(Value::as_str).collect();
        annotations.insert(marks::IP_FAMILIES.into(), format!("{policy}:{}", families.join(",")));
    }
}

fn recorded_ip_families(source: &Object) -> Option<(&str, Vec<&str>)> {
    let (policy, families) = source.annotation(marks::IP_FAMILIES)?.split_once(':')?;
    Some((policy, families.split(',').collect()))
}

const PULL_SECRETS: &str = "imagePullSecrets";
const PULL_SECRET_REF: &str = "openshift.io/internal-registry-pull-secret-ref";

/// Whether an entry of `imagePullSecrets` names the Secret that OpenShift made for `account`.
fn is_generated_pull_secret(account: &Object, entry: &Value) -> bool {
    let Some(name) = entry["name"].as_str() else { return false };
    let suffix = name.strip_prefix(&account.meta.name).and_then(|rest| rest.strip_prefix("-dockercfg-"));
    suffix.is_some_and(|random| random.len() == 5) || account.annotation(PULL_SECRET_REF) == Some(name)
}

fn strip_pull_secrets(account: &Object, content: &mut Value) {
    let Some(content) = content.as_object_mut() else { return };
    let Some(Value::Array(entries)) = content.get_mut(PULL_SECRETS) else { return };
    entries.retain(|entry| !is_generated_pull_secret(account, entry));
    if entries.is_empty() {
        content.remove(PULL_SECRETS);
    }
}

/// Adds the entries that OpenShift gave `account` to `content`, each at the place that it has.
fn keep_pull_secrets(account: &Object, content: &mut Value) {
    let (Some(Value::Array(live)), Some(content)) = (account.body.get(PULL_SECRETS), content.as_object_mut())
    else {
        return;
    };
    for (index, entry) in live.iter().enumerate() {
        if is_generated_pull_secret(account, entry)
            && let Value::Array(entries) = content.entry(PULL_SECRETS).or_insert(json!([]))
            && !entries.contains(entry)
        {
            entries.insert(index.min(entries.len()), entry.clone());
        }
    }
}
