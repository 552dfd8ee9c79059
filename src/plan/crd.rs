//! `publishCRD`: the control plane's copy of a workspace CRD.

use serde_json::{Value, json};

use crate::{
    api::{KindRef, NotReady, ReadyReason, marks},
    object::{Key, Meta, Object, Side, Write},
    plan::{
        request,
        spec::{
            claim::{PolicyIdentity, ResourceId},
            peers::Peers,
            rules::KindRules,
        },
    },
};

/// A CRD in a `*.k8s.io` group is refused without this.
const APPROVAL: &str = "api-approved.kubernetes.io";

/// What to do about the control plane's CRD.
#[derive(Default)]
pub struct Publication {
    pub write: Option<Write>,
    /// The other policy, in this home cluster or not, that keeps it current.
    pub publisher: Option<String>,
    /// What the kind's status should say about it.
    pub notice: Option<String>,
}

/// Publishes `source`, unless `published` is current or is not ours. It fails if that would change the
/// published version, and must not.
pub fn publish(
    rules: &KindRules,
    source: &Object,
    published: Option<&Object>,
    peers: &Peers,
) -> Result<Publication, NotReady> {
    // A CRD's name is the same in both clusters, whatever its objects' are.
    let (identity, key) = (&rules.identity.with_prefixed_names(false), Key::new("", &source.meta.name));
    if source.is_deleting() {
        return Ok(Publication::default());
    }
    if let Some(crd) = published {
        let was_published = ResourceId::of(crd).is_some_and(|id| id.name == key.name());
        if !was_published || crd.is_deleting() || crd.too_deep {
            return Ok(Publication::default());
        }
        if identity.foreign_id(Side::ControlPlane, &key, crd).is_some()
            && let Some(theirs) = left_to_its_publisher(rules, source, crd, peers)
        {
            return Ok(theirs);
        }
    }
    if let Some(crd) = published
        && let Some(stored) = stored_version(crd)
        && stored != rules.kind.version()
    {
        let publisher = crd
            .label(marks::POLICY)
            .filter(|name| *name != identity.policy && peers.publishes(name, &rules.kind));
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
    Ok(Publication { write: write(rules, identity, source, published), ..Publication::default() })
}

/// None if we should take over `crd`, which was published from another workspace.
fn left_to_its_publisher(
    rules: &KindRules,
    source: &Object,
    crd: &Object,
    peers: &Peers,
) -> Option<Publication> {
    let (name, publisher) = (&crd.meta.name, crd.label(marks::POLICY).unwrap_or_default());
    let stored = stored_version(crd).unwrap_or(rules.kind.version());
    let (ours, theirs) = (schema(source, rules.kind.version()), schema(crd, stored));
    // Only a hub can know that a policy is gone. An agent cannot see the others' policies at all.
    let is_hub = rules.identity.kubeconfigs.control_plane.is_none();
    let is_abandoned =
        is_hub && (publisher == rules.identity.policy || !peers.publishes(publisher, &rules.kind));
    // Taking it over would stop serving the version that another policy syncs.
    let at_stored_version = KindRef::new(&format!("{}/{stored}", rules.kind.group()), &rules.kind.kind);
    let is_abandoned =
        is_abandoned && (stored == rules.kind.version() || !peers.any_publishes(&at_stored_version));
    let notice = match lost_field(theirs, ours) {
        None if is_abandoned => return None,
        // The control plane would prune that field from every source, and that would go down as a removal.
        Some(field) if is_abandoned => Some(format!(
            "the workspace's schema differs from the published one of {name}, whose publisher is gone; it is not \
             taken over while it lacks the field {field}, so update the CRD in this workspace"
        )),
        _ if ours == theirs => None,
        _ => Some(format!(
            "the workspace's schema differs from the one of {name} that SyncPolicy {publisher} publishes; install \
             the same CRD in both workspaces"
        )),
    };
    Some(Publication { write: None, publisher: Some(publisher.into()), notice })
}

fn schema<'a>(crd: &'a Object, version: &str) -> &'a Value {
    let found = versions(crd).into_iter().flatten().find(|other| other["name"] == version);
    found.map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
}

/// The first field that a server keeps under the schema `old`, and would prune under `new`.
fn lost_field(old: &Value, new: &Value) -> Option<String> {
    let keeps_any = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    if keeps_any(old) && !keeps_any(new) {
        return Some(".*".into());
    }
    for (name, child) in old["properties"].as_object().into_iter().flatten() {
        let below = match new["properties"].get(name) {
            Some(other) => lost_field(child, other),
            None if keeps_any(new) => None,
            None => Some(String::new()),
        };
        if let Some(below) = below {
            return Some(format!(".{name}{below}"));
        }
    }
    let nested = ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object());
    nested.filter_map(|key| lost_field(&old[key], &new[key])).next()
}

fn versions(crd: &Object) -> Option<&Vec<Value>> {
    crd.body.get("spec")?["versions"].as_array()
}

fn stored_version(crd: &Object) -> Option<&str> {
    versions(crd)?.iter().find(|version| version["storage"] == true)?["name"].as_str()
}

fn write(
    rules: &KindRules,
    identity: &PolicyIdentity,
    source: &Object,
    published: Option<&Object>,
) -> Option<Write> {
    let key = &Key::new("", &source.meta.name);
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
    desired.meta.annotations.insert(marks::RESOURCE_ID.into(), identity.resource_id(Side::ControlPlane, key));
    // The policy that chose the version is the only one that may change it.
    let takes_over = published
        .is_some_and(|crd| crd.annotation(marks::RESOURCE_ID) != desired.annotation(marks::RESOURCE_ID));
    if takes_over || published.and_then(stored_version) != Some(rules.kind.version()) {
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
