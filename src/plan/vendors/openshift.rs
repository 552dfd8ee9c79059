//! OpenShift, which makes a pull Secret for each ServiceAccount and lists it in `imagePullSecrets`.

use serde_json::{Value, json};

use crate::object::Object;

pub const PULL_SECRETS: &str = "imagePullSecrets";
/// Where a ServiceAccount names that Secret.
pub const PULL_SECRET_REF_FIELD: &str =
    "/metadata/annotations/openshift.io~1internal-registry-pull-secret-ref";
const PULL_SECRET_REF: &str = "openshift.io/internal-registry-pull-secret-ref";

/// Whether OpenShift made `secret` for a ServiceAccount.
pub fn is_pull_secret(secret: &Object) -> bool {
    // The first annotation is that of 4.16 and later.
    const ACCOUNT_NAME: [&str; 2] =
        ["openshift.io/internal-registry-auth-token.service-account", "kubernetes.io/service-account.name"];
    secret.body.get("type").is_some_and(|type_| type_ == "kubernetes.io/dockercfg")
        && ACCOUNT_NAME.iter().any(|key| secret.annotation(key).is_some())
}

/// Whether an entry of `imagePullSecrets` names the Secret that OpenShift made for `account`.
fn is_generated_pull_secret(account: &Object, entry: &Value) -> bool {
    let Some(name) = entry["name"].as_str() else { return false };
    let suffix = name.strip_prefix(&account.meta.name).and_then(|rest| rest.strip_prefix("-dockercfg-"));
    suffix.is_some_and(|random| random.len() == 5) || account.annotation(PULL_SECRET_REF) == Some(name)
}

/// Takes those entries out of the `content` of `account`.
pub fn strip_pull_secrets(account: &Object, content: &mut Value) {
    let Some(content) = content.as_object_mut() else { return };
    let Some(Value::Array(entries)) = content.get_mut(PULL_SECRETS) else { return };
    entries.retain(|entry| !is_generated_pull_secret(account, entry));
    if entries.is_empty() {
        content.remove(PULL_SECRETS);
    }
}

/// Adds the entries that OpenShift gave `account` to `content`, each at the place that it has.
pub fn keep_pull_secrets(account: &Object, content: &mut Value) {
    let (Some(Value::Array(live)), Some(content)) = (account.body.get(PULL_SECRETS), content.as_object_mut())
    else {
        return;
    };
    for (index, entry) in live.iter().enumerate() {
        if is_generated_pull_secret(account, entry)
            && let Value::Array(entries) = content.entry(PULL_SECRETS).or_insert(json!([]))
            && !entries.contains(entry)
        {
            entries.insert(index.min(entries.len()), entry.clone());
        }
    }
}
