//! An object's status on its way up.

use serde_json::Value;

use crate::object::Object;

/// The status of `source` for a control-plane object at `generation` whose status is `shown`.
///
/// The clusters count generations separately. An `observedGeneration` becomes `generation` only if
/// the workspace has the control plane's content (`in_step`) and has observed it. Otherwise it stays
/// behind, where it was if it can, so that an edit costs no status write.
pub fn translate(source: &Object, in_step: bool, generation: i64, shown: Option<&Value>) -> Option<Value> {
    let mut status = source.status.clone()?;
    let generations = Generations { workspace: source.meta.generation, control_plane: generation, in_step };
    generations.translate(&mut status, shown.unwrap_or(&Value::Null));
    Some(status)
}

struct Generations {
    workspace: i64,
    control_plane: i64,
    in_step: bool,
}

impl Generations {
    /// Translates at any depth: the Gateway API, for one, has conditions under `parents` and `listeners`.
    fn translate(&self, value: &mut Value, shown: &Value) {
        match value {
            Value::Object(map) => {
                for (key, child) in map {
                    match generation_in(child) {
                        Some(observed) if key == "observedGeneration" => {
                            let translated = self.in_control_plane(observed, generation_in(&shown[key]));
                            *child = if child.is_string() {
                                translated.to_string().into()
                            } else {
                                translated.into()
                            };
                        }
                        _ => self.translate(child, &shown[key]),
                    }
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let shown = shown_item(shown, index, item);
                    self.translate(item, shown);
                }
            }
            _ => {}
        }
    }

    fn in_control_plane(&self, observed: i64, shown: Option<i64>) -> i64 {
        if self.in_step && observed >= self.workspace {
            return self.control_plane;
        }
        match shown {
            Some(shown) if shown < self.control_plane => shown,
            _ => (self.control_plane - 1).max(0),
        }
    }
}

/// Argo Rollouts writes its generation as a string.
fn generation_in(value: &Value) -> Option<i64> {
    match value {
        Value::String(text) => text.parse().ok(),
        _ => value.as_i64(),
    }
}

/// The item of the `shown` list that stands for `item`: a condition of the same type, or the one in its place.
fn shown_item<'a>(shown: &'a Value, index: usize, item: &Value) -> &'a Value {
    if item.get("type").is_none() || shown[index]["type"] == item["type"] {
        return &shown[index];
    }
    let same_type = shown.as_array().into_iter().flatten().find(|other| other["type"] == item["type"]);
    same_type.unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn observed_generation_is_current_only_when_the_workspace_has_seen_the_content() {
        // The workspace is at generation 9 and the control plane at 4.
        let cases = [
            ("observed", 9, true, None, 4),
            ("not yet observed", 8, true, None, 3),
            ("content not yet down", 9, false, None, 3),
            ("stays where it was", 8, true, Some(2), 2),
            ("steps back when no longer true", 8, true, Some(4), 3),
        ];
        let status = |n: i64| {
            let conditions = json!([{"type": "A", "observedGeneration": n}]);
            json!({
                "observedGeneration": n, "conditions": conditions, "parents": [{"conditions": conditions}],
                "rollout": {"observedGeneration": n.to_string()}, "hashed": {"observedGeneration": "7f9c"},
            })
        };
        for (case, observed, in_step, shown, expected) in cases {
            let mut source = Object { status: Some(status(observed)), ..Object::default() };
            source.meta.generation = 9;
            assert_eq!(
                translate(&source, in_step, 4, shown.map(status).as_ref()),
                Some(status(expected)),
                "{case}"
            );
        }
    }
}
