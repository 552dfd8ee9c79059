//! What an object would be after several writes. A dry run starts from the stored object, so its
//! answer lacks what the dry runs before it would have done.

use serde_json::{Value, json};

use crate::{
    object::{Meta, Object, Write, fields, merge},
    plan::content,
};

/// `before` after `write`, given the server's `answer` to a dry run of that write alone.
pub fn after(before: Option<&Object>, write: &Write, answer: Option<Object>) -> Option<Object> {
    let mut after = written(before, write, answer)?;
    // No write carries these. Without them a source would look older than its copy's record of it.
    if let Some(before) = before {
        after.meta.generation = after.meta.generation.max(before.meta.generation);
        after.meta.creation_timestamp = before.meta.creation_timestamp;
    }
    Some(after)
}

fn written(before: Option<&Object>, write: &Write, answer: Option<Object>) -> Option<Object> {
    let sent = |body: &Value| Object::parse(body.to_string().as_bytes()).ok();
    match write {
        Write::Delete(_) => None,
        Write::JsonPatch(_) => answer.or_else(|| before.cloned()),
        Write::Create(body) | Write::ApplyNew(body) | Write::Replace(body) => answer.or_else(|| sent(body)),
        Write::ReplaceStatus(body) | Write::PatchStatus(body) => {
            Some(Object { status: answer.or_else(|| sent(body))?.status, ..before?.clone() })
        }
        Write::Patch(patch) => patched(before?, &patch["metadata"]),
        Write::Apply(body) => Some(applied(before?, body, answer.or_else(|| sent(body))?)),
    }
}

/// Whether the server removes an object that a write leaves so.
pub fn is_gone(object: &Object) -> bool {
    let meta = &object.meta;
    object.is_deleting() && meta.finalizers.is_empty() && meta.deletion_grace_period_seconds.unwrap_or(0) == 0
}

/// All our patches are of metadata.
fn patched(before: &Object, patch: &Value) -> Option<Object> {
    let mut meta = json!(before.meta);
    json_patch::merge(&mut meta, patch);
    let mut meta: Meta = serde_json::from_str(&meta.to_string()).ok()?;
    if meta.managed_fields.is_empty() {
        meta.managed_fields.clone_from(&before.meta.managed_fields);
    }
    Some(Object { meta, ..before.clone() })
}

/// The server did not see us take the fields that this apply drops, so it has kept them.
fn applied(before: &Object, desired: &Value, mut answer: Object) -> Object {
    let mut kept = fields::owned_by(before, |entry| !fields::is_ours(entry));
    kept.merge(fields::ours(&answer));
    let mut whole = content::whole(&answer);
    merge::drop_undesired(&mut whole, &fields::ours(before), Some(&kept), Some(desired));
    if let Ok(pruned) = Object::parse(whole.to_string().as_bytes()) {
        (answer.meta.labels, answer.meta.annotations) = (pruned.meta.labels, pruned.meta.annotations);
        answer.body = pruned.body;
    }
    answer
}
