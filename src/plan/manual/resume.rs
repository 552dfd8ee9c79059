//! `syncer resume --keep workspace`: brings a restored source up to date, so that resuming undoes nothing.

use serde_json::Value;

use super::set_mode;
use crate::{
    api::{
        Mode,
        marks::{self, Marks},
    },
    object::{
        Object, Side,
        fields::{self, FieldSet},
    },
    plan::{
        behaviour::update,
        content::{self, Destination, LiveCopy},
        input::PlanInput,
        matrix::Behaviour,
        request,
        step::{Manual, Step},
    },
};

/// The step that gives an outdated source its copy's content, or makes an orphan of one whose copy has gone
/// or is going.
pub fn keep_workspace(input: &PlanInput<'_>) -> Option<Step> {
    let source = input.control_plane.filter(|source| !source.is_deleting())?;
    if !matches!(input.behaviour(), Behaviour::Full(_)) || Marks::of(source).has_been_mirrored() {
        return None;
    }
    let Some(copy) = input.workspace.filter(|copy| !copy.is_deleting()) else {
        return if input.is_unsent() { None } else { set_mode(input, Side::ControlPlane, Mode::Observed) };
    };
    // A Secret's revision changes when its template is applied again, though its values are the copy's.
    let mut as_sent = source.clone();
    if let Some(revision) = copy.annotation(marks::FAN_OUT_REVISION) {
        as_sent.meta.annotations.insert(marks::FAN_OUT_REVISION.into(), revision.into());
    }
    // A copy that records no source cannot show that a difference is an edit made since the restore.
    let is_outdated = input.made_from().is_none() || input.is_source_older();
    if !is_outdated || !update::would_change_content(input, &as_sent, copy) {
        return None;
    }
    let content = content::desired(input.rules, &as_last_sent(copy)?, Destination::AdoptedSource);
    let write = request::replace(&input.rules.kind, content::replace(&input.rules.kind, source, content));
    Some(input.manual(Manual::Replace, "take the copy's content", write))
}

/// `copy` with only the fields that its source had, so without defaults and what controllers added.
fn as_last_sent(copy: &Object) -> Option<Object> {
    let live = LiveCopy::new(copy);
    let sent = Object::parse(owned_part(&live.content, &live.ours).to_string().as_bytes()).ok()?;
    let mut object = Object { body: sent.body, ..copy.clone() };
    (object.meta.labels, object.meta.annotations) = (sent.meta.labels, sent.meta.annotations);
    Some(object)
}

fn owned_part(value: &Value, owned: &FieldSet) -> Value {
    match value {
        _ if owned.is_leaf() => value.clone(),
        Value::Object(map) => {
            let part =
                |(key, child): (&String, &Value)| Some((key.clone(), owned_part(child, owned.field(key)?)));
            map.iter().filter_map(part).collect()
        }
        Value::Array(items) => {
            let mut parts: Vec<_> = owned
                .children()
                .filter_map(|(element, set)| Some((fields::position(items, element)?, set)))
                .collect();
            parts.sort_by_key(|(index, _)| *index);
            parts.into_iter().map(|(index, set)| owned_part(&items[index], set)).collect()
        }
        _ => value.clone(),
    }
}
