//! `publishCRD`: the control plane's copy of a workspace CRD.
//!
//! The copy follows the workspace's CRD, except that it loses no field and no served version that an object in
//! the control plane may use. The server would prune such a field, and that would go down as a removal.

mod schema;

use std::fmt;

use serde_json::{Value, json};

use crate::{
    api::{KindRef, NotReady, ReadyReason, marks},
    object::{
        Key, Meta, Object, Side, Write,
        pointer::{self, Pointer},
    },
    plan::{
        request,
        spec::{
            claim::{PolicyIdentity, ResourceId},
            peers::Peers,
            rules::KindRules,
        },
        step::{Step, Up},
    },
};

/// A CRD in a `*.k8s.io` group is refused without this.
const APPROVAL: &str = "api-approved.kubernetes.io";
/// The value of the annotation `published-by`.
const BY_HUB: &str = "hub";

/// What to do about the control plane's CRD.
#[derive(Debug, Default)]
pub struct Publication {
    pub step: Option<Step>,
    /// The other policy, in this home cluster or not, that keeps it current.
    pub publisher: Option<String>,
    /// What the kind's status should say about that policy's CRD.
    pub notice: Option<String>,
    /// What the published CRD keeps although the workspace's lacks it.
    pub kept: Vec<CrdPart>,
}

/// Something that a CRD offers its objects.
#[derive(Clone, Debug, PartialEq)]
pub enum CrdPart {
    Field(Pointer),
    Version(String),
}

impl CrdPart {
    /// Whether `object`, which is in the control plane, has the field or is written at the version.
    pub fn is_used_by(&self, rules: &KindRules, object: &Object) -> bool {
        match self {
            Self::Field(Pointer(path)) => {
                let mut fields = Value::from(object.body.clone());
                if let Some(status) = &object.status {
                    fields["status"] = status.clone();
                }
                object.too_deep || pointer::reaches(&fields, path)
            }
            Self::Version(version) => {
                // Our own entries keep the version that this policy used to sync.
                let is_ours = object.label(marks::POLICY) == Some(&rules.identity.policy)
                    && ResourceId::of(object)
                        .is_some_and(|id| id.cluster == rules.identity.clusters.workspace);
                object.meta.managed_fields.iter().any(|entry| {
                    entry.api_version.rsplit('/').next() == Some(version)
                        && !(is_ours && entry.manager == marks::FIELD_MANAGER)
                })
            }
        }
    }
}

impl fmt::Display for CrdPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(field) => write!(f, "the field {field}"),
            Self::Version(version) => write!(f, "the version {version}"),
        }
    }
}

/// Publishes `source`, unless `published` is current or is not ours. Of what `published` has and `source`
/// lacks, only the parts in `unused` go. It fails if the policy's version cannot be served safely.
pub fn publish(
    rules: &KindRules,
    source: &Object,
    published: Option<&Object>,
    peers: &Peers,
    unused: &[CrdPart],
) -> Result<Publication, NotReady> {
    // A CRD's name is the same in both clusters, whatever its objects' are.
    let (identity, key) = (&rules.identity.with_prefixed_names(false), Key::new("", &source.meta.name));
    if source.is_deleting() || version(source, rules.kind.version()).is_none() {
        return Ok(Publication::default());
    }
    let mut storage = rules.kind.version();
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
        storage = storage_version(rules, source, crd, peers)?;
    }

    let mut kept = Vec::new();
    let mut must_keep = |part: CrdPart| {
        let is_synced =
            matches!(&part, CrdPart::Version(name) if peers.any_publishes(&at_version(rules, name)));
        let keeps = is_synced || !unused.contains(&part);
        if keeps && !kept.contains(&part) {
            kept.push(part);
        }
        keeps
    };
    let versions = versions_to_publish(source, published, storage, &mut must_keep);
    let write = write(rules, identity, source, published, versions);
    let step = write.map(|write| Step::up(&identity.scope, &key, Up::PublishCrd, write));
    Ok(Publication { step, kept, ..Publication::default() })
}

/// The version at which the control plane should store the objects.
fn storage_version<'a>(
    rules: &'a KindRules,
    source: &Object,
    crd: &'a Object,
    peers: &Peers,
) -> Result<&'a str, NotReady> {
    let (name, synced) = (&crd.meta.name, rules.kind.version());
    let Some(stored) = stored_version(crd).filter(|stored| *stored != synced) else { return Ok(synced) };
    let refuse = |message| Err(NotReady::new(ReadyReason::KindNotServed, message));
    // The copy would prune what the versions name differently, and that would go down as a removal.
    if needs_webhook(source) {
        return refuse(format!(
            "the control plane stores {name} as {stored}, which only the workspace's conversion webhook can \
             convert; go back to {stored}, or drop the kind, delete its CRD in the control plane, add it \
             again and import the full objects with syncer adopt"
        ));
    }
    let chooser = crd
        .label(marks::POLICY)
        .filter(|policy| *policy != rules.identity.policy && peers.publishes(policy, &rules.kind));
    let Some(chooser) = chooser else { return Ok(synced) };
    match schema::first_lost_field(schema_of(source, synced), schema_of(crd, stored)) {
        None => Ok(stored),
        Some(field) => refuse(format!(
            "SyncPolicy {chooser} publishes {name} at {stored}, which cannot store the field {field}; use one \
             version in both, or if it no longer syncs the kind, remove the label {} from the control plane's CRD",
            marks::POLICY
        )),
    }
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
    let (ours, theirs) = (schema_of(source, rules.kind.version()), schema_of(crd, stored));
    // A hub knows when one of its own policies is gone. Nobody else can see an agent's policies.
    let is_same_hub = is_hub(rules) && crd.annotation(marks::PUBLISHED_BY) == Some(BY_HUB);
    let is_gone = publisher == rules.identity.policy || !peers.publishes(publisher, &rules.kind);
    // The policies that sync the stored version have the first right to it.
    let has_heir = stored != rules.kind.version() && peers.any_publishes(&at_version(rules, stored));
    let is_abandoned = is_same_hub && is_gone && !has_heir;
    let notice = match schema::first_lost_field(theirs, ours) {
        None if is_abandoned => return None,
        Some(field) if is_abandoned => Some(format!(
            "the workspace's schema differs from the published one of {name}, whose publisher is gone; it is not \
             taken over while it lacks the field {field}, so update the CRD in this workspace"
        )),
        _ if ours == theirs => None,
        _ => Some(format!(
            "the workspace's schema differs from the one of {name} that SyncPolicy {publisher} publishes; install \
             the same CRD in both workspaces, or if that policy is gone, add {} to spec.takeOverFrom",
            ResourceId::of(crd).map_or("", |id| id.cluster)
        )),
    };
    Some(Publication { publisher: Some(publisher.into()), notice, ..Publication::default() })
}

/// The entries of the copy's `spec.versions`.
fn versions_to_publish(
    source: &Object,
    published: Option<&Object>,
    storage: &str,
    must_keep: &mut dyn FnMut(CrdPart) -> bool,
) -> Vec<Value> {
    let is_offered =
        |entry: &&Value| entry["name"] == storage || entry["served"] == true && !needs_webhook(source);
    let mut entries: Vec<Value> = versions(source).filter(is_offered).cloned().collect();
    if let Some(crd) = published {
        let old_storage = stored_version(crd).unwrap_or(storage);
        for entry in &mut entries {
            let name = entry["name"].as_str().unwrap_or_default().to_owned();
            // What is stored passes through the schema of the storage version, whichever version is asked for.
            let earlier =
                if name == storage { vec![name.as_str(), old_storage] } else { vec![name.as_str()] };
            let Some(new_schema) = entry.pointer_mut("/schema/openAPIV3Schema") else { continue };
            for old in
                earlier.into_iter().filter(|old| version(crd, old).is_some_and(|old| old["served"] == true))
            {
                schema::widen(new_schema, schema_of(crd, old), &mut |field| must_keep(CrdPart::Field(field)));
            }
        }
        // A version that objects were stored at cannot be removed, so an earlier one is only retired.
        for old in versions(crd) {
            if entries.iter().all(|entry| entry["name"] != old["name"]) {
                let (name, mut entry) = (old["name"].as_str().unwrap_or_default(), old.clone());
                let stays =
                    old["served"] == true && (name == storage || must_keep(CrdPart::Version(name.into())));
                entry["served"] = stays.into();
                entries.push(entry);
            }
        }
    }
    for entry in &mut entries {
        let is_storage = entry["name"] == storage;
        entry["storage"] = is_storage.into();
        // The workspace may have stopped serving it, but every object here is still read and written at it.
        if is_storage {
            entry["served"] = true.into();
        }
    }
    entries
}

fn write(
    rules: &KindRules,
    identity: &PolicyIdentity,
    source: &Object,
    published: Option<&Object>,
    versions: Vec<Value>,
) -> Option<Write> {
    let key = &Key::new("", &source.meta.name);
    let mut spec = source.body.get("spec")?.clone();
    spec["versions"] = versions.into();
    spec["conversion"] = json!({"strategy": "None"});

    let blank = || Object { meta: Meta { name: key.name().into(), ..Meta::default() }, ..Object::default() };
    let mut desired = published.cloned().unwrap_or_else(blank);
    desired.body.insert("spec".into(), spec);
    desired.meta.annotations.insert(marks::RESOURCE_ID.into(), identity.resource_id(Side::ControlPlane, key));
    // The policy that chose the storage version is the only one that may change it.
    let takes_over = published
        .is_some_and(|crd| crd.annotation(marks::RESOURCE_ID) != desired.annotation(marks::RESOURCE_ID));
    if takes_over || published.and_then(stored_version) != stored_version(&desired) {
        desired.meta.labels.insert(marks::POLICY.into(), rules.identity.policy.clone());
    }
    if is_hub(rules) {
        desired.meta.annotations.insert(marks::PUBLISHED_BY.into(), BY_HUB.into());
    } else {
        desired.meta.annotations.remove(marks::PUBLISHED_BY);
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

fn is_hub(rules: &KindRules) -> bool {
    rules.identity.kubeconfigs.control_plane.is_none()
}

fn at_version(rules: &KindRules, version: &str) -> KindRef {
    KindRef::new(&format!("{}/{version}", rules.kind.group()), &rules.kind.kind)
}

fn needs_webhook(crd: &Object) -> bool {
    crd.body.get("spec").is_some_and(|spec| spec["conversion"]["strategy"] == "Webhook")
}

fn versions(crd: &Object) -> impl Iterator<Item = &Value> {
    crd.body.get("spec").and_then(|spec| spec["versions"].as_array()).into_iter().flatten()
}

fn version<'a>(crd: &'a Object, name: &str) -> Option<&'a Value> {
    versions(crd).find(|entry| entry["name"] == name)
}

fn schema_of<'a>(crd: &'a Object, name: &str) -> &'a Value {
    version(crd, name).map_or(&Value::Null, |entry| &entry["schema"]["openAPIV3Schema"])
}

pub fn stored_version(crd: &Object) -> Option<&str> {
    versions(crd).find(|entry| entry["storage"] == true)?["name"].as_str()
}
