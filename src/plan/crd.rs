//! `publishCRD`: the control plane's copy of a workspace CRD.

use serde_json::{Value, json};

use super::{Rules, request};
use crate::api::{Key, KindRef, Meta, Object, Side, Write, marks};

/// A CRD in a `*.k8s.io` group is refused without this.
const APPROVAL: &str = "api-approved.kubernetes.io";

/// The write that publishes `source`, unless `published` is current or is not ours.
pub fn publish(rules: &Rules, source: &Object, published: Option<&Object>) -> Option<Write> {
    let (holder, key) = (&rules.holder, Key::new("", &source.meta.name));
    let ours = |crd: &Object| {
        let id =
            crd.annotation(marks::RESOURCE_ID).is_some_and(|id| id.ends_with(&format!("//{}", key.name())));
        id && holder.foreign_id(Side::ControlPlane, &key, crd).is_none()
            && !crd.is_deleting()
            && !crd.too_deep
    };
    if source.is_deleting() || !published.is_none_or(ours) {
        return None;
    }
    let versions = |crd: &Object| crd.body.get("spec").and_then(|spec| spec["versions"].as_array().cloned());
    let is_synced = |version: &Value| version["name"] == rules.kind.version();
    let mut synced = versions(source)?.into_iter().find(is_synced)?;
    synced["storage"] = true.into();
    // A version that objects were stored at cannot be removed, so an earlier one is only retired.
    let retired = published.and_then(versions).into_iter().flatten().filter(|version| !is_synced(version));
    let retired = retired.map(|mut version| {
        (version["served"], version["storage"]) = (false.into(), false.into());
        version
    });
    let mut spec = source.body.get("spec")?.clone();
    spec["versions"] = std::iter::once(synced).chain(retired).collect();
    spec["conversion"] = json!({"strategy": "None"});

    let blank = || Object { meta: Meta { name: key.name().into(), ..Meta::default() }, ..Object::default() };
    let mut wanted = published.cloned().unwrap_or_else(blank);
    wanted.body.insert("spec".into(), spec);
    wanted.meta.annotations.insert(marks::RESOURCE_ID.into(), holder.resource_id(Side::ControlPlane, &key));
    wanted.meta.annotations.extend(source.annotation(APPROVAL).map(|url| (APPROVAL.into(), url.into())));
    let kind = KindRef::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    match published {
        None => Some(request::create(&kind, wanted)),
        Some(crd) if crd.body == wanted.body && crd.meta.annotations == wanted.meta.annotations => None,
        Some(_) => Some(request::replace(&kind, wanted)),
    }
}
