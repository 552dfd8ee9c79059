//! An object's status on its way up.

use serde_json::Value;

use crate::object::Object;

/// The status of `source` for a control-plane object at `generation` whose status is `shown`.
///
/// The clusters count generations separately. An `observedGeneration` becomes `generation` only if
/// the workspace has the control plane's content (`in_step`) and has observed it. Otherwise it stays
/// behind, where it was if it can, so that an edit costs no status write.
pub fn translate(source: &Object, in_step: bool, generation: i64, shown: Option<&Value>) -> Option<Value> {
    const OBSERVED: &str = "observedGeneration";
    let translate = |holder: &mut Value, shown: Option<&Value>| {
        let Some(observed) = holder.get(OBSERVED).and_then(Value::as_i64) else { return };
        let behind = shown.and_then(|shown| shown[OBSERVED].as_i64()).filter(|shown| *shown < generation);
        let current = in_step && observed >= source.meta.generation;
        holder[OBSERVED] =
            if current { generation } else { behind.unwrap_or((generation - 1).max(0)) }.into();
    };
    let mut status = source.status.clone()?;
    translate(&mut status, shown);
    let shown = shown.and_then(|shown| shown["conditions"].as_array());
    for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        let shown = shown.into_iter().flatten().find(|shown| shown["type"] == condition["type"]);
        translate(condition, shown);
    }
    Some(status)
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
        let status =
            |n: i64| json!({"observedGeneration": n, "conditions": [{"type": "A", "observedGeneration": n}]});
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
