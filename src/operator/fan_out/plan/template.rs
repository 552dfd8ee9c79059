//! A template, the source that is made from it, and the marks that such a source has.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use json_patch::PatchOperation;
use kube::core::{Selector, SelectorExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    fleet::Workspace,
    rules::{FanOutRules, invalid},
};
use crate::{
    api::{
        KindRef, NotReady,
        marks::{self, Marks},
    },
    object::{Key, Object, Side, Write},
    operator::members,
    plan::{KindRules, builtin, content, request},
};

/// The annotations that people write. A source has its template's, and no others.
const SETTINGS: [&str; 3] = [marks::RECONCILE_POLICY, marks::CREDENTIAL_FROM, marks::ALLOW_DELETION];

pub struct Template {
    pub kind: KindRef,
    pub name: String,
    content: Value,
    settings: BTreeMap<String, String>,
    /// What the set asks of a source of this kind.
    pub(super) selector: Selector,
    /// What stands for a Secret's content in its revision, where a hash of its values would leak something.
    secret_version: Option<String>,
    /// The policy that syncs the object, as none should.
    held_by: Option<String>,
    /// By the overrides that were applied. Most workspaces share one of a few.
    rendered: Mutex<HashMap<Vec<usize>, Rendering>>,
}

type Rendering = Result<Arc<Rendered>, String>;

/// A template with one workspace's overrides.
pub struct Rendered {
    /// It includes the annotation with the revision.
    pub content: Value,
    /// `<fan-out>/<hash>`. It changes with the content.
    pub revision: Arc<str>,
}

impl Template {
    /// None for an object in the templates' namespace that is no template.
    pub fn new(rules: &FanOutRules, kind: &KindRules, object: &Object) -> Option<Self> {
        let is_template = rules.from_selector.matches(&object.meta.labels)
            && object.label(marks::IGNORE) != Some("true")
            && object.controller().is_none()
            && !object.is_deleting()
            && !builtin::is_cluster_own(&kind.kind, object);
        if !is_template {
            return None;
        }
        let mut content = content::of(&kind.kind, object, Side::Workspace);
        // The tool that deploys the templates would take the sources for its own, and prune them.
        for section in ["labels", "annotations"] {
            if let Some(keys) = content["metadata"][section].as_object_mut() {
                keys.retain(|key, _| !members::is_tracking_key(key));
            }
        }
        let mut settings = object.meta.annotations.clone();
        settings.retain(|key, _| SETTINGS.contains(&key.as_str()));
        let (meta, marks) = (&object.meta, Marks::of(object));
        let is_exported = marks.sent_as.is_some_and(|sent| !sent.has_place_of(object));
        Some(Self {
            kind: kind.kind.clone(),
            name: meta.name.clone(),
            content: if object.too_deep { Value::Null } else { content },
            settings,
            selector: kind.selector.clone(),
            secret_version: kind.is_secret().then(|| format!("{}/{}", meta.uid, meta.resource_version)),
            held_by: marks.policy.filter(|_| !is_exported).map(String::from),
            rendered: Mutex::default(),
        })
    }

    /// Fails if a policy syncs the template. An agent's policy shows only in its marks, and its workspace's
    /// tenants could have any mirror of theirs sent to the whole fleet.
    pub fn check(&self) -> Result<(), NotReady> {
        let Some(policy) = &self.held_by else { return Ok(()) };
        Err(invalid(format!(
            "spec.from.namespace: SyncPolicy {policy} syncs {} {} there; keep the templates in a namespace that no \
             policy syncs, or, if this is an export, remove its label {}",
            self.kind,
            self.name,
            marks::POLICY
        )))
    }

    /// Whether both would make the same sources.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.kind, &self.name, &self.secret_version) == (&other.kind, &other.name, &other.secret_version)
            && (&self.content, &self.settings, &self.held_by)
                == (&other.content, &other.settings, &other.held_by)
    }

    /// The content for `workspace`, or why it has none.
    pub(super) fn render(&self, rules: &FanOutRules, workspace: &Workspace) -> Rendering {
        let mut overrides = workspace.overrides.clone();
        overrides.retain(|position| rules.overrides[*position].is_for(&self.kind, &self.name));
        let mut rendered = self.rendered.lock();
        rendered.entry(overrides).or_insert_with_key(|overrides| self.apply(rules, overrides)).clone()
    }

    fn apply(&self, rules: &FanOutRules, overrides: &[usize]) -> Rendering {
        if self.content.is_null() {
            return Err("the template is nested too deeply; flatten it".into());
        }
        let mut content = self.content.clone();
        for position in overrides {
            patch(&mut content, &rules.overrides[*position].patch)
                .map_err(|why| format!("spec.overrides[{position}] {why}"))?;
        }
        let identity = match &self.secret_version {
            Some(version) => {
                json!([version, Vec::from_iter(overrides.iter().map(|at| &rules.overrides[*at].patch))])
            }
            None => json!([content, self.settings]),
        };
        let revision = format!("{}/{:016x}", rules.name, xxh3_64(identity.to_string().as_bytes()));
        content["metadata"]["annotations"][marks::FAN_OUT_REVISION] = revision.as_str().into();
        Ok(Arc::new(Rendered { content, revision: revision.into() }))
    }

    /// Whether `copy` has the rendered content. A Secret's revision changes when its values are applied again.
    pub(super) fn has_arrived(&self, rendered: &Rendered, copy: &Object) -> bool {
        let without_revision = |mut content: Value| {
            content["metadata"]["annotations"][marks::FAN_OUT_REVISION] = Value::Null;
            content
        };
        copy.annotation(marks::FAN_OUT_REVISION) == Some(&rendered.revision)
            || self.secret_version.is_some()
                && self.settings.is_empty()
                && without_revision(content::of(&self.kind, copy, Side::Workspace))
                    == without_revision(rendered.content.clone())
    }

    /// `live`, or a new object at `key`, with the rendered content and the fan-out's marks.
    pub(super) fn source(
        &self,
        rendered: &Rendered,
        ours: &SourceOrigin<'_>,
        key: &Key,
        live: Option<&Object>,
    ) -> Object {
        let mut new = Object::default();
        (new.meta.namespace, new.meta.name) = (key.namespace().into(), key.name().into());
        let mut source = content::replace(&self.kind, live.unwrap_or(&new), rendered.content.clone());
        let (labels, annotations) = (&mut source.meta.labels, &mut source.meta.annotations);
        labels.remove(marks::IGNORE);
        labels.remove(marks::MANAGEMENT_POLICY);
        labels.insert(marks::FAN_OUT.into(), ours.fan_out.into());
        annotations.retain(|key, _| !SETTINGS.contains(&key.as_str()));
        annotations.extend(self.settings.clone());
        annotations.insert(marks::FAN_OUT_ORIGIN.into(), ours.annotation(key));
        source
    }
}

/// Applies an override. No message quotes a value.
fn patch(content: &mut Value, patch: &json_patch::Patch) -> Result<(), String> {
    const FORBIDDEN: &str =
        "touches a name, a namespace or a mark; patch only content, labels and annotations";
    let is_mark = |key: &str| {
        key.starts_with(marks::PREFIX) || [marks::MANAGEMENT_POLICY, marks::FAN_OUT_REVISION].contains(&key)
    };
    let is_content = |path: &[String]| match &Vec::from_iter(path.iter().map(String::as_str))[..] {
        ["metadata", "labels" | "annotations", keys @ ..] => !keys.iter().any(|key| is_mark(key)),
        [] | ["apiVersion" | "kind" | "metadata" | "status", ..] => false,
        _ => true,
    };
    for operation in patch.iter() {
        let moved_from =
            if let PatchOperation::Move(operation) = operation { Some(&*operation.from) } else { None };
        for pointer in moved_from.into_iter().chain([operation.path()]) {
            if !is_content(&Vec::from_iter(pointer.tokens().map(|token| token.decoded().into_owned()))) {
                return Err(FORBIDDEN.into());
            }
        }
    }
    json_patch::patch(content, patch).map_err(|error| format!("does not apply: {error}"))?;
    for section in ["labels", "annotations"] {
        if content["metadata"][section].is_null() {
            content["metadata"][section] = json!({});
        }
        let keys =
            content["metadata"][section].as_object().filter(|keys| keys.values().all(Value::is_string));
        let keys = keys.ok_or_else(|| format!("gives the {section} a value that is no string; quote it"))?;
        if keys.keys().any(|key| is_mark(key)) {
            return Err(FORBIDDEN.into());
        }
    }
    Ok(())
}

/// What tells a fan-out's own sources from other objects.
pub struct SourceOrigin<'a> {
    pub fan_out: &'a str,
    /// The UID of the templates' namespace.
    pub from_uid: &'a str,
}

impl SourceOrigin<'_> {
    fn annotation(&self, key: &Key) -> String {
        format!("{}/{key}", self.from_uid)
    }

    /// False for a source from another templates' namespace, or from one that was deleted and made again,
    /// and for an export of a source under another name. That their templates are missing means nothing.
    pub fn is_origin_of(&self, source: &Object) -> bool {
        source.annotation(marks::FAN_OUT_ORIGIN) == Some(&self.annotation(&source.key()))
    }

    /// Whether the object, on either side, has content that this fan-out once wrote.
    pub fn wrote(&self, object: &Object) -> bool {
        let revision =
            object.annotation(marks::FAN_OUT_REVISION).and_then(|revision| revision.split_once('/'));
        revision.is_some_and(|(fan_out, _)| fan_out == self.fan_out)
    }
}

/// A hash of all that a fan-out decides about a source. It is compared, and never stored.
pub fn fingerprint(kind: &KindRef, source: &Object) -> u64 {
    let labels = [marks::FAN_OUT, marks::IGNORE, marks::MANAGEMENT_POLICY].map(|key| source.label(key));
    let annotations = [marks::FAN_OUT_ORIGIN].into_iter().chain(SETTINGS);
    let annotations = Vec::from_iter(annotations.map(|key| source.annotation(key)));
    xxh3_64(
        json!([content::of(kind, source, Side::ControlPlane), labels, annotations]).to_string().as_bytes(),
    )
}

/// The write that leaves a source as an ordinary one. Its content stays, so its copy is not written.
pub fn release(source: &Object) -> Option<Write> {
    let mut meta = source.meta.clone();
    meta.labels.remove(marks::FAN_OUT);
    meta.annotations.remove(marks::FAN_OUT_ORIGIN);
    request::patch_marks(source, &meta)
}
