//! The fields that every kind ignores, unless `manageFields` names them.

use std::sync::{Arc, LazyLock};

use crate::{
    object::pointer::{Pointer, Segment},
    plan::vendors::{self, crossplane},
};

/// The defaults, in one allocation for all the kinds that change nothing about them.
pub fn shared() -> Arc<[Pointer]> {
    static SHARED: LazyLock<Arc<[Pointer]>> = LazyLock::new(|| vendors::ignored_fields().into());
    SHARED.clone()
}

/// The defaults without the fields in `manageFields`, or the first of those that is not among them.
pub fn defaults_without(managed: &[String]) -> Result<Vec<Pointer>, &str> {
    let mut remaining = vendors::ignored_fields();
    for text in managed {
        let Pointer(path) = Pointer::parse(text);
        let overlaps = |Pointer(default): &Pointer| {
            default.iter().zip(&path).all(|(default, segment)| match segment {
                Segment::Key(key) => default.matches_key(key),
                Segment::Each => true,
                Segment::Prefix { .. } => false,
            })
        };
        if path.is_empty() || !vendors::ignored_fields().iter().any(overlaps) {
            return Err(text);
        }
        for mut default in std::mem::take(&mut remaining) {
            if overlaps(&default) && !crossplane::is_revision(&default) {
                // One key out of a family leaves the rest of the family ignored.
                let last = default.0.len() - 1;
                match (&mut default.0[last], path.get(last)) {
                    (Segment::Prefix { except, .. }, Some(Segment::Key(key))) => except.push(key.clone()),
                    _ => continue,
                }
            }
            remaining.push(default);
        }
    }
    Ok(remaining)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::pointer;

    #[test]
    fn manage_fields_takes_out_of_the_defaults_only_what_it_names() {
        let annotation = |key: &str| json!({"metadata": {"annotations": {key: "x"}}});
        let managed =
            ["/spec/crossplane", "/metadata/annotations/crossplane.io~1external-name"].map(String::from);
        let remaining = defaults_without(&managed).unwrap();
        let cases = [
            (json!({"spec": {"crossplane": {"resourceRefs": []}}}), false),
            (json!({"spec": {"crossplane": {"compositionRevisionRef": {}}}}), true),
            (json!({"spec": {"resourceRefs": []}}), true),
            (annotation("crossplane.io/external-name"), false),
            (annotation("crossplane.io/external-create-pending"), true),
        ];
        for (content, is_ignored) in cases {
            assert_eq!(
                remaining.iter().any(|path| pointer::reaches(&content, &path.0)),
                is_ignored,
                "{content}"
            );
        }
        assert_eq!(defaults_without(&["/spec/replicas".into()]), Err("/spec/replicas"));
    }
}
