//! `publishCRD`: the control plane's copy of a workspace CRD.

use serde_json::{Value, json};

use crate::{
    api::{KindRef, NotReady, ReadyReason, marks},
    object::{Key, Meta, Object, Side, Write},
    plan::{
        request,
        spec::{peers::Peers, rules::KindRules},
    },
};

/// A CRD in a `*.k8s.io` group is refused without this.
const APPROVAL: &str = "api-approved.kubernetes.io";

/// The write that publishes `source`, unless `published` is current or is not ours. It fails if that
/// would change the published version, and must not.
pub fn publish(
    rules: &KindRules,
    source: &Object,
    published: Option<&Object>,
    peers: &Peers,
) -> Result<Option<Write>, NotReady> {
    let (identity, key) = (&rules.identity, Key::new("", &source.meta.name));
    let is_ours_to_update = |crd: &Object| {
        let was_published =
            crd.annotation(marks::RESOURCE_ID).is_some_and(|id| id.ends_with(&format!("//{}", key.name())));
        was_published
            && identity.foreign_id(Side::ControlPlane, &key, crd).is_none()
            && !crd.is_deleting()
            && !crd.too_deep
    };
    if source.is_deleting() || !published.is_none_or(is_ours_to_update) {
        return Ok(None);
    }
    if let Some(crd) = published
        && let Some(stored) = stored_version(crd)
        && stored != rules.kind.version()
    {
        let publisher =
            crd.label(marks::POLICY).filter(|name| *name != identity.policy && peers.exists(name));
        let converts =
            source.body.get("spec").is_some_and(|spec| spec["conversion"]["strategy"] == "Webhook");
        let refuse = |message| Err(NotReady::new(ReadyReason::KindNotServed, message));
        // The copy would prune what the versions name differently, and that would go down as a removal.
        if converts {
            return refuse(format!(
                "the control plane stores {key} as {stored}, which only the workspace's conversion webhook can \
                 convert; go back to {stored}, or drop the kind, delete its CRD in the control plane, add it \
                 again and import the full objects with syncer adopt"
            ));
        }
        if let Some(name) = publisher {
            return refuse(format!(
                "SyncPolicy {name} publishes {key} at {stored}; use one version in both, or if it no longer \
                 syncs the kind, remove the label {} from the control plane's CRD",
                marks::POLICY
            ));
        }
    }
    Ok(write(rules, &key, source, published))
}

fn versions(crd: &Object) -> Option<&Vec<Value>> {
    crd.body.get("spec")?["versions"].as_array()
}

fn stored_version(crd: &Object) -> Option<&str> {
    versions(crd)?.iter().find(|version| version["storage"] == true)?["name"].as_str()
}

fn write(rules: &KindRules, key: &Key, source: &Object, published: Option<&Object>) -> Option<Write> {
    let is_synced = |version: &Value| version["name"] == rules.kind.version();
    let mut synced = versions(source)?.iter().find(|version| is_synced(version))?.clone();
    synced["storage"] = true.into();
    // A version that objects were stored at cannot be removed, so an earlier one is only retired.
    let retired = published.and_then(versions).into_iter().flatten().filter(|version| !is_synced(version));
    let retired = retired.cloned().map(|mut version| {
        (version["served"], version["storage"]) = (false.into(), false.into());
        version
    });
    let mut spec = source.body.get("spec")?.clone();
    spec["versions"] = std::iter::once(synced).chain(retired).collect();
    spec["conversion"] = json!({"strategy": "None"});

    let blank = || Object { meta: Meta { name: key.name().into(), ..Meta::default() }, ..Object::default() };
    let mut desired = published.cloned().unwrap_or_else(blank);
    desired.body.insert("spec".into(), spec);
    desired
        .meta
        .annotations
        .insert(marks::RESOURCE_ID.into(), rules.identity.resource_id(Side::ControlPlane, key));
    // The policy that chose the version is the only one that may change it.
    if published.and_then(stored_version) != Some(rules.kind.version()) {
        desired.meta.labels.insert(marks::POLICY.into(), rules.identity.policy.clone());
    }
    if let Some(url) = source.annotation(APPROVAL) {
        desired.meta.annotations.insert(APPROVAL.into(), url.into());
    }
    let kind = KindRef::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    match published {
        None => Some(request::create(&kind, desired)),
        Some(crd) if crd.body == desired.body && crd.meta.annotations == desired.meta.annotations => None,
        Some(_) => Some(request::replace(&kind, desired)),
    }
}
