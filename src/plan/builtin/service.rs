//! Services, and the Endpoints that Kubernetes makes for them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Allocated,
    Crosses::{DownIfChosen, If, Never},
    SERVICE, chosen_fields,
};
use crate::{
    api::{KindRef, marks},
    object::{Object, pointer},
};

pub(super) const ALLOCATED: &[Allocated] = &[
    ("/spec/clusterIP", If(is_headless)),
    ("/spec/clusterIPs", If(is_headless)),
    ("/spec/ipFamilies", Never),
    ("/spec/ipFamilyPolicy", DownIfChosen),
    ("/spec/ports/*/nodePort", DownIfChosen),
    ("/spec/healthCheckNodePort", DownIfChosen),
];

fn is_headless(service: &Object) -> bool {
    service.body.get("spec").is_some_and(|spec| spec["clusterIP"] == "None")
}

/// An update that leaves `clusterIP` out keeps `None`, and the server does not say so.
pub fn stays_headless(kind: &KindRef, mirror: &Object, source: &Object) -> bool {
    let has_address = || source.body.get("spec").is_some_and(|spec| spec["clusterIP"].is_string());
    kind.group_kind() == SERVICE && is_headless(mirror) && !is_headless(source) && has_address()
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

/// Gives a new copy the IP families that `source` has recorded, unless its content has a policy of its own.
pub fn restore_ip_families(kind: &KindRef, source: &Object, content: &mut Value) {
    if kind.group_kind() == SERVICE
        && follows_recorded_ip_families(source, content)
        && let Some((policy, families)) = recorded_ip_families(source)
    {
        pointer::insert(content, "/spec/ipFamilyPolicy", policy.into());
        pointer::insert(content, "/spec/ipFamilies", json!(families));
    }
}

pub(super) fn follows_recorded_ip_families(source: &Object, content: &Value) -> bool {
    content["spec"].get("ipFamilyPolicy").is_none() && recorded_ip_families(source).is_some()
}

/// Whether these are Endpoints that Kubernetes keeps for a Service. They get the Service's labels, but no
/// owner reference. The label is that of 1.33 and later.
pub(super) fn are_generated_endpoints(object: &Object) -> bool {
    object.label("endpoints.kubernetes.io/managed-by") == Some("endpoint-controller")
}
