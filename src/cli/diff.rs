//! The difference between two states of an object, without a Secret's values or a redacted field's.

use serde_json::Value;
use similar::TextDiff;

use super::output::{BAD, BOLD, GOOD, PLAIN, Text};
use crate::{
    api::{KindRef, marks},
    object::{Object, Side},
    plan::{
        KindRules,
        content::{self, redact},
    },
    sync::reconcile::PairObjects,
};

/// These repeat the whole object on one line.
const WHOLE_OBJECT_ANNOTATIONS: [&str; 2] =
    ["kubectl.kubernetes.io/last-applied-configuration", marks::DISPLACED];

/// What would change on each side, marks included and status left out.
pub fn of_change(rules: &KindRules, before: &PairObjects, after: &PairObjects) -> String {
    let side = |side| {
        of_states(&rules.kind, side, [before.object(side), after.object(side)], |state| {
            redact::hide(rules, state)
        })
    };
    side(Side::ControlPlane) + &side(Side::Workspace)
}

pub fn of_objects(kind: &KindRef, side: Side, objects: [Option<&Object>; 2]) -> String {
    of_states(kind, side, objects, |_| {})
}

fn of_states(kind: &KindRef, side: Side, objects: [Option<&Object>; 2], hide: impl Fn(&mut Value)) -> String {
    let shown = |object: &Object| {
        let mut whole = content::whole(object);
        hide(&mut whole);
        if !object.meta.finalizers.is_empty() {
            whole["metadata"]["finalizers"] = object.meta.finalizers.clone().into();
        }
        whole
    };
    let Some(key) = objects.into_iter().flatten().next().map(Object::key) else { return String::new() };
    let name = format!("{} {kind} {key}", side.as_str());
    unified(kind, [&name, &name], objects.map(|object| object.map(shown)))
}

/// How the two sides' content differs, apart from the prune protection that the syncer sets on a copy.
pub fn of_sides(rules: &KindRules, pair: &PairObjects) -> Option<String> {
    let kind = &rules.kind;
    // A related mirror leaves keys and annotations out on purpose.
    if pair.object(Side::ControlPlane)?.annotation(marks::RELATED_TO).is_some() {
        return None;
    }
    let content = |side| Some(content::comparable(rules, pair.object(side)?, side));
    let sides = [Some(content(Side::ControlPlane)?), Some(content(Side::Workspace)?)];
    Some(unified(kind, [Side::ControlPlane.as_str(), Side::Workspace.as_str()], sides))
}

fn unified(kind: &KindRef, names: [&str; 2], mut states: [Option<Value>; 2]) -> String {
    for state in states.iter_mut().flatten() {
        tidy(state);
    }
    if kind.group_kind() == ("", "Secret") {
        let [before, after] = states.clone();
        if let Some(secret) = &mut states[0] {
            hide(secret, after.as_ref(), "(hidden, before)");
        }
        if let Some(secret) = &mut states[1] {
            hide(secret, before.as_ref(), "(hidden, after)");
        }
    }
    let yaml = |state: &Value| serde_saphyr::to_string(state).unwrap_or_else(|_| format!("{state:#}\n"));
    let [before, after] = states.map(|state| state.as_ref().map(yaml).unwrap_or_default());
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&before, &after);
    diff.unified_diff().header(names[0], names[1]).to_string()
}

fn tidy(state: &mut Value) {
    if let Some(annotations) = state["metadata"]["annotations"].as_object_mut() {
        for key in WHOLE_OBJECT_ANNOTATIONS {
            if let Some(value) = annotations.get_mut(key) {
                *value = "(left out)".into();
            }
        }
    }
    if let Some(metadata) = state["metadata"].as_object_mut() {
        metadata.retain(|_, section| section.as_object().is_none_or(|section| !section.is_empty()));
    }
}

/// Replaces a Secret's values with placeholders. Its annotations are hidden too, because deployment tools keep copies of what they applied in them.
fn hide(secret: &mut Value, other: Option<&Value>, changed: &str) {
    for section in ["/data", "/stringData", "/metadata/annotations"] {
        let theirs = other.and_then(|other| other.pointer(section));
        for (key, value) in secret.pointer_mut(section).and_then(Value::as_object_mut).into_iter().flatten() {
            if !key.starts_with(marks::PREFIX) {
                let differs = theirs.and_then(|theirs| theirs.get(key)).is_some_and(|theirs| theirs != value);
                *value = if differs { changed } else { "(hidden)" }.into();
            }
        }
    }
}

impl Text {
    pub fn diff(&mut self, diff: &str) -> &mut Self {
        for line in diff.lines() {
            let style = match line.as_bytes() {
                [b'-', b'-', b'-', b' ', ..] | [b'+', b'+', b'+', b' ', ..] => BOLD,
                [b'-', ..] => BAD,
                [b'+', ..] => GOOD,
                _ => PLAIN,
            };
            self.line(style, line);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secrets_diff_names_the_keys_that_differ_and_no_value() {
        let secret = |value: &str| {
            let annotations = json!({"kapp.k14s.io/original": value});
            Some(json!({"metadata": {"annotations": annotations}, "data": {"a": value, "b": "same-value"}}))
        };
        let diff =
            unified(&KindRef::new("v1", "Secret"), ["x", "y"], [secret("old-value"), secret("new-value")]);
        assert!(!diff.contains("-value"), "{diff}");
        let changed = |key: &str| diff.lines().any(|line| line.starts_with(&format!("+  {key}:")));
        assert!(changed("a") && !changed("b"), "{diff}");
    }
}
