//! Keeps an Argo CD or a Flux beside a copy or mirror from pruning it. It carries its source's tracking
//! marks, so they would take it for a resource that has left Git.

use serde_json::Value;

use crate::{
    api::marks,
    object::{Object, fields},
};

/// An annotation that holds a list of options, and the options that we add to it.
type Addition = (&'static str, &'static [&'static str]);

const ARGO_CD: [Addition; 2] = [
    ("argocd.argoproj.io/sync-options", &["Prune=false", "Delete=false"]),
    ("argocd.argoproj.io/compare-options", &["IgnoreExtraneous"]),
];
const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
const FLUX_DISABLED: &str = "disabled";

fn has_flux_labels(metadata: &Value) -> bool {
    metadata["labels"].get("kustomize.toolkit.fluxcd.io/name").is_some()
}

fn has_argo_cd_marks(metadata: &Value) -> bool {
    let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
    annotations.get("argocd.argoproj.io/tracking-id").is_some()
        || [labels, annotations].iter().any(|marks| marks.get("argocd.argoproj.io/instance").is_some())
        || labels[marks::MANAGED_BY].as_str().is_some_and(|manager| manager.eq_ignore_ascii_case("argocd"))
}

fn options(list: &Value) -> impl Iterator<Item = &str> {
    list.as_str().unwrap_or_default().split(',').map(str::trim).filter(|option| !option.is_empty())
}

pub fn protect(content: &mut Value) {
    if has_flux_labels(&content["metadata"]) {
        content["metadata"]["annotations"][FLUX_PRUNE] = FLUX_DISABLED.into();
    }
    if !has_argo_cd_marks(&content["metadata"]) {
        return;
    }
    for (key, additions) in ARGO_CD {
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
    let (is_flux, is_argo_cd) =
        (has_flux_labels(&content["metadata"]), has_argo_cd_marks(&content["metadata"]));
    if !is_flux && !is_argo_cd {
        return;
    }
    let theirs = fields::owned_by(copy, |entry| entry.manager != marks::FIELD_MANAGER);
    let is_theirs = |key: &str| theirs.at(&["metadata", "annotations", key]).is_some();
    let Some(annotations) = content["metadata"]["annotations"].as_object_mut() else { return };
    if is_flux && !is_theirs(FLUX_PRUNE) {
        annotations.remove(FLUX_PRUNE);
    }
    if !is_argo_cd {
        return;
    }
    for (key, additions) in ARGO_CD {
        if is_theirs(key) {
            continue;
        }
        let Some(list) = annotations.remove(key) else { continue };
        let own: Vec<_> = options(&list).filter(|option| !additions.contains(option)).collect();
        if !own.is_empty() {
            annotations.insert(key.into(), own.join(",").into());
        }
    }
}
