//! From an object in one cluster to the content that its counterpart in the other should have.
//!
//! A new content rule is a new stage here. The syncer's claim on an object is not content: the behaviour that
//! makes the write adds it afterwards.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{
    admission::{self, Unchanged},
    allocated, autoscaled, document, ignore,
    ignored_edits::{self, IgnoredValues},
    lists::ListShapes,
    live::LiveCopy,
    namespace_fields, progress, redact,
    source_values::{SourceValues, digest},
};
use crate::{
    api::{Problem, marks},
    object::{Object, Side, fields, pointer::Pointer},
    plan::{
        builtin::service,
        spec::rules::KindRules,
        vendors::{crossplane, prune},
    },
};

/// The object that content is meant for. A full copy that exists has [`update`].
#[derive(Clone, Copy)]
pub enum Destination {
    /// A full copy that the workspace does not have yet.
    NewCopy,
    /// The control plane's mirror of an observed object.
    Mirror,
    /// A control-plane object that is becoming the source of an adopted workspace object.
    AdoptedSource,
}

/// The content that `destination` should have, given the object `from` in the other cluster.
pub fn desired(rules: &KindRules, from: &Object, destination: Destination) -> Value {
    match destination {
        Destination::NewCopy => {
            let mut content = translated(rules, from, Side::Workspace);
            let created = digest(&ignore::without(&ignored_for(rules, &content), &content));
            let mut record = SourceValues { created: Some(created), ..first_record(rules, &content, None) };
            ListShapes::of(&content, &rules.ignored).record(&mut content, None);
            allocated::leave_to_workspace(&rules.kind, from, &mut content, None);
            service::restore_ip_families(&rules.kind, from, &mut content);
            crossplane::drop_unpinned_revision(&mut content);
            crossplane::restore_external_name(&rules.ignored, from, &mut content);
            // The remembered name wins over the source's, and the record must say which was sent.
            for (path, sent) in IgnoredValues::of(&rules.ignored, &content).digests() {
                record.ignored.entry(path).and_modify(|recorded| *recorded = sent);
            }
            prune::protect_copy(&mut content, None);
            write_record(rules, &record, &mut content);
            content
        }
        Destination::Mirror => {
            let mut content = translated(rules, from, Side::ControlPlane);
            redact::hide(rules, &mut content);
            prune::protect_mirror(&mut content);
            content
        }
        Destination::AdoptedSource => {
            let mut content = translated(rules, from, Side::ControlPlane);
            drop_controllers_choices(from, &mut content);
            prune::unprotect(&mut content, from);
            content
        }
    }
}

/// What to apply to a full copy that exists.
pub struct ContentUpdate {
    pub content: Value,
    /// An edit of the source that this content leaves out, because the field is ignored.
    pub unsent_edit: Option<Problem>,
}

/// The content of `source`, with the values of `copy` in the fields that are the workspace's.
pub fn update(rules: &KindRules, source: &Object, copy: &LiveCopy<'_>) -> ContentUpdate {
    let mut content = translated(rules, source, Side::Workspace);
    let earlier = SourceValues::of(copy.object);
    let has_record = earlier.is_some();
    let earlier = earlier.unwrap_or_default();
    let mut record = first_record(rules, &content, Some(copy.object));
    let asked_for = IgnoredValues::of(&rules.ignored, &content);

    let mut standing = ignored_for(rules, &content);
    record.created =
        earlier.created.filter(|created| *created == digest(&ignore::without(&standing, &content)));
    let autoscaled = autoscaled::standing_fields(copy.object, &record.scaled, &earlier.scaled);
    if !autoscaled.is_empty() {
        standing.to_mut().extend_from_slice(&autoscaled);
    }
    keep_workspace_values(rules, source, &mut content, copy, &standing);
    prune::protect_copy(&mut content, Some(copy.object));

    let unchanged = if record.created.is_some() {
        Unchanged::All
    } else if !has_record && was_never_edited(rules, source, copy.object) {
        Unchanged::AllButMetadata
    } else {
        Unchanged::Recorded
    };
    record.admitted = admission::keep_changes(&mut content, copy, unchanged, &earlier.admitted);

    let mut unsent_edit = None;
    for path in asked_for.unsent(&rules.ignored, &content, &copy.content) {
        let last_sent = earlier.ignored.get(path);
        let was_edited = match last_sent {
            _ if rules.is_secret() => {
                ignored_edits::has_what_we_sent(copy, path) || copy.content.pointer(path).is_none()
            }
            Some(last_sent) => record.ignored.get(path).is_some_and(|now| now != last_sent),
            None => earlier.ignore_fields.is_some() && earlier.ignore_fields == record.ignore_fields,
        };
        if was_edited {
            unsent_edit = unsent_edit.or_else(|| asked_for.problem(path));
            // The record stays as it is, so the problem lasts and the edit causes no write.
            record.ignored.remove(path);
            record.ignored.extend(last_sent.map(|last_sent| (path.into(), last_sent.clone())));
        }
    }

    // A copy that an earlier release made is not written only to gain a record for which it has no use.
    // One that is protected is written for that label anyway.
    let has_use = rules.protect_copies == Some(true)
        || !autoscaled.is_empty()
        || !asked_for.is_empty()
        || !record.admitted.is_empty();
    if has_record || has_use || copy.ours.is_leaf() {
        write_record(rules, &record, &mut content);
    }
    ContentUpdate { content, unsent_edit }
}

/// The content of an object on `side`, in a form that is equal on both sides of a pair that is in step.
///
/// `syncer explain` shows the difference. A stage of [`desired`] that changes values must be matched here.
pub fn comparable(rules: &KindRules, object: &Object, side: Side) -> Value {
    let mut content = document::of(&rules.kind, object, Side::ControlPlane);
    if side == Side::ControlPlane {
        namespace_fields::translate(rules, &mut content, Side::Workspace);
    }
    redact::hide(rules, &mut content);
    // On both sides, since the source may have its own value for one of those options.
    prune::protect_copy(&mut content, None);
    prune::unprotect(&mut content, &Object::default());
    content
}

/// Whether a control-plane object says the same as the workspace's, so that mirroring over it loses nothing.
pub fn says_the_same(rules: &KindRules, control_plane: &Object, workspace: &Object) -> bool {
    let own = document::of(&rules.kind, control_plane, Side::ControlPlane);
    let mut both = [own, translated(rules, workspace, Side::ControlPlane)];
    for content in &mut both {
        prune::protect_copy(content, None);
    }
    both[0] == both[1]
}

/// Whose content the source of an adopted object will have.
#[derive(Clone, Copy, PartialEq)]
pub enum AdoptedContent {
    Workspace,
    Displaced,
}

/// The fields of a workspace object that we co-own when it is adopted, at the values that they have. Those are
/// the fields that the source can later remove, so they are only ones that it has, or once had.
///
/// This content does not leave its cluster, so no stage that changes a value applies.
pub fn shared_on_adoption(rules: &KindRules, copy: &LiveCopy<'_>, adopted: AdoptedContent) -> Value {
    let mut content = document::of(&rules.kind, copy.object, Side::ControlPlane);
    drop_controllers_choices(copy.object, &mut content);
    let record = match adopted {
        AdoptedContent::Workspace => first_record(rules, &content, Some(copy.object)),
        AdoptedContent::Displaced => {
            fields::retain(&mut content, &copy.ours);
            if content["metadata"]["annotations"].is_null() {
                content["metadata"]["annotations"] = json!({});
            }
            SourceValues::default()
        }
    };
    keep_workspace_values(rules, copy.object, &mut content, copy, &ignored_for(rules, &copy.content));
    write_record(rules, &record, &mut content);
    content
}

/// The part of `object` that means something on the side `to`, as that side spells it.
fn translated(rules: &KindRules, object: &Object, to: Side) -> Value {
    let mut content = document::of(&rules.kind, object, to);
    namespace_fields::translate(rules, &mut content, to);
    content
}

/// What a controller will change again must not become a source's wish.
fn drop_controllers_choices(object: &Object, content: &mut Value) {
    progress::strip(object, content);
    crossplane::drop_unpinned_revision(content);
}

/// The fields that are ignored for a source with this `content`.
fn ignored_for<'a>(rules: &'a KindRules, content: &Value) -> Cow<'a, [Pointer]> {
    let mut ignored = Cow::Borrowed(&*rules.ignored);
    // Only the default goes, which is the last. The kind's `ignoreFields` may name the revision too.
    if let Some(pinned) = crossplane::pinned_revision(content)
        && let Some(index) = ignored.iter().rposition(|field| *field == pinned)
    {
        ignored.to_mut().remove(index);
    }
    ignored
}

/// Some of an existing copy's values stand, whatever `source` says. `standing` are such fields.
fn keep_workspace_values(
    rules: &KindRules,
    source: &Object,
    content: &mut Value,
    copy: &LiveCopy<'_>,
    standing: &[Pointer],
) {
    let shapes = ListShapes::of(content, &rules.ignored);
    allocated::leave_to_workspace(&rules.kind, source, content, Some(copy));
    ignore::keep_live(standing, content, copy);
    shapes.keep_added_keys(content, copy);
    shapes.record(content, Some(copy));
    // A workspace object's manager is never changed or removed.
    if let Some(manager) = copy.object.label(marks::MANAGED_BY) {
        content["metadata"]["labels"][marks::MANAGED_BY] = manager.into();
    }
}

/// The record of a source's `content`, if all of it were sent now.
fn first_record(rules: &KindRules, content: &Value, copy: Option<&Object>) -> SourceValues {
    let ignored = IgnoredValues::of(&rules.ignored, content);
    SourceValues {
        scaled: autoscaled::replicas(content, copy),
        ignored: ignored.digests(),
        ignore_fields: (!ignored.overflows()).then(|| digest(&&*rules.ignored)),
        ..SourceValues::default()
    }
}

fn write_record(rules: &KindRules, record: &SourceValues, content: &mut Value) {
    if !rules.is_secret() {
        record.write_to(content);
    }
}

/// For a copy that an earlier release made: whether it was created from the spec that `source` still has.
fn was_never_edited(rules: &KindRules, source: &Object, copy: &Object) -> bool {
    source.meta.generation == 1
        && source.meta.creation_timestamp.is_some()
        && source.meta.creation_timestamp <= copy.meta.creation_timestamp
        && rules.namespace_fields.is_empty()
}
