//! Keeps an Argo CD beside a copy from pruning it. The copy carries its source's tracking marks, so
//! that Argo CD would take it for a resource that has left Git.

use serde_json::Value;

use crate::{
    api::marks,
    object::{Object, fields},
};

const ADDITIONS: [(&str, &[&str]); 2] = [
    ("argocd.argoproj.io/sync-options", &["Prune=false", "Delete=false"]),
    ("argocd.argoproj.io/compare-options", &["IgnoreExtraneous"]),
];

fn is_tracked(metadata: &Value) -> bool {
    let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
    annotations.get("argocd.argoproj.io/tracking-id").is_some()
        || [labels, annotations].iter().any(|marks| marks.get("argocd.argoproj.io/instance").is_some())
        || labels[marks::MANAGED_BY].as_str().is_some_and(|manager| manager.eq_ignore_ascii_case("argocd"))
}

fn options(list: &Value) -> impl Iterator<Item = &str> {
    list.as_str().unwrap_or_default().split(',').map(str::trim).filter(|option| !option.is_empty())
}

pub fn protect(content: &mut Value) {
    if !is_tracked(&content["metadata"]) {
        return;
    }
    for (key, additions) in ADDITIONS {
        let list = &mut content["metadata"]["annotations"][key];
        // An addition replaces another value of the same option, such as Prune=confirm.
        let overridden =
            |option: &str| additions.iter().any(|ours| ours.split('=').next() == option.split('=').next());
        let all: Vec<_> =
            options(list).filter(|option| !overridden(option)).chain(additions.iter().copied()).collect();
        *list = all.join(",").into();
    }
}

/// Takes our additions out of the content of `copy`, so that they are not copied back.
pub fn unprotect(content: &mut Value, copy: &Object) {
    if !is_tracked(&content["metadata"]) {
        return;
    }
    let theirs = fields::owned_by(copy, |entry| entry.manager != marks::FIELD_MANAGER);
    let Some(annotations) = content["metadata"]["annotations"].as_object_mut() else { return };
    for (key, additions) in ADDITIONS {
        let Some(list) = annotations.get(key) else { continue };
        if theirs.at(&["metadata", "annotations", key]).is_none() {
            let own =
                options(list).filter(|option| !additions.contains(option)).collect::<Vec<_>>().join(",");
            if own.is_empty() {
                annotations.remove(key);
            } else {
                annotations.insert(key.into(), own.into());
            }
        }
    }
}
