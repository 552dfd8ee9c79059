//! Finds a list with one key twice. The API server accepts some of those in a Pod's spec, with a
//! warning, but it cannot apply an object that has one.

use serde_json::Value;

use crate::{
    api::{KindRef, Problem, ProblemReason},
    object::Side,
};

/// Where the built-in kinds have a Pod's spec.
const POD_SPECS: [&str; 4] =
    ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec", "/template/spec", "/spec"];

/// The lists whose keys validation does not check, with those keys.
type KeyedList = (&'static str, &'static [&'static str]);
const IN_POD: [KeyedList; 2] = [("hostAliases", &["ip"]), ("imagePullSecrets", &["name"])];
const IN_CONTAINER: [KeyedList; 2] = [("env", &["name"]), ("ports", &["containerPort", "protocol"])];

/// A key that a list has twice.
pub struct Duplicate {
    list: String,
    key: String,
}

impl Duplicate {
    /// `side` is where the object that has it is.
    pub fn problem(&self, side: Side) -> Problem {
        let Self { list, key } = self;
        let message = format!(
            "{list} has {key} twice, which server-side apply refuses; remove one of the two in the {side}"
        );
        Problem::new(ProblemReason::Rejected, message)
    }
}

/// The first duplicate in `content`. A custom resource has none, since its schema would refuse it.
pub fn find(kind: &KindRef, content: &Value) -> Option<Duplicate> {
    if !kind.is_built_in() {
        return None;
    }
    let (place, pod) =
        POD_SPECS.iter().find_map(|place| Some((place.replace('/', "."), content.pointer(place)?)))?;
    for section in ["initContainers", "containers"] {
        for (index, container) in pod[section].as_array().into_iter().flatten().enumerate() {
            if let Some(duplicate) = find_in(container, &format!("{place}.{section}[{index}]"), &IN_CONTAINER)
            {
                return Some(duplicate);
            }
        }
    }
    find_in(pod, &place, &IN_POD)
}

fn find_in(parent: &Value, place: &str, lists: &[KeyedList]) -> Option<Duplicate> {
    for (name, keys) in lists {
        let mut seen = std::collections::BTreeSet::new();
        for item in parent[name].as_array().into_iter().flatten() {
            let key = keys.iter().map(|key| format!("{key}={}", item[key])).collect::<Vec<_>>().join(" ");
            if !seen.insert(key.clone()) {
                return Some(Duplicate { list: format!("{place}.{name}"), key });
            }
        }
    }
    None
}
