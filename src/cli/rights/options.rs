//! The flags that say who gets the rights, in which cluster, and how far they reach.

use k8s_openapi::api::rbac::v1::Subject;
use serde::{Deserialize, Serialize};

use super::roles::RBAC;
use crate::{
    api::KindRef,
    object::{Side, is_valid_name},
};

/// The value of `--side`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GrantedCluster {
    ControlPlane,
    Workspace,
    /// The operator's own cluster, where that is neither side
    Home,
}

impl GrantedCluster {
    pub fn side(self) -> Option<Side> {
        match self {
            Self::ControlPlane => Some(Side::ControlPlane),
            Self::Workspace => Some(Side::Workspace),
            Self::Home => None,
        }
    }
}

/// Rights that the policy alone does not call for. `join` stores them as JSON, for its later runs.
#[derive(clap::Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[group(skip)]
#[serde(default, rename_all = "camelCase")]
pub struct GrantOptions {
    /// Grant every kind of this API group, those that it gains later too; may be repeated
    #[arg(long = "api-group", value_name = "GROUP", value_parser = api_group, value_delimiter = ',')]
    pub api_groups: Vec<String>,
    /// Grant the kinds in every namespace, so that a new namespace needs only an edit of the policy
    #[arg(long)]
    pub cluster_wide: bool,
    /// Allow reading any Secret in the synced namespaces, which the credential-from annotation needs
    #[arg(long)]
    pub credential_from: bool,
    /// Whether the operator may renew its kubeconfig's token.
    #[arg(skip)]
    #[serde(skip)]
    pub renew_token: bool,
    /// Whether the rights in named namespaces come from a binding that the operator keeps, in place of Roles.
    #[arg(skip)]
    #[serde(skip)]
    pub keeps_bindings: bool,
}

fn api_group(text: &str) -> Result<String, &'static str> {
    // These have no kind that a policy could sync.
    const ALSO_BUILT_IN: [&str; 4] = [
        "authentication.k8s.io",
        "authorization.k8s.io",
        "internal.apiserver.k8s.io",
        "storagemigration.k8s.io",
    ];
    if !is_valid_name(text) {
        return Err("expected one API group, such as database.example.com");
    }
    if KindRef::new(&format!("{text}/v1"), "").is_built_in() || ALSO_BUILT_IN.contains(&text) {
        return Err("Kubernetes' own groups cannot be granted whole; name the kinds in the policy");
    }
    if text == "sync.entigo.com" {
        return Err("the syncer's own group cannot be granted whole");
    }
    Ok(text.into())
}

#[derive(clap::Args)]
#[group(skip)]
pub struct SubjectArgs {
    /// Bind the rights to this ServiceAccount [default: syncer in the operator's namespace]
    #[arg(long, visible_alias = "serviceaccount", value_name = "NAMESPACE:NAME", value_parser = service_account)]
    service_account: Vec<Subject>,
    /// Bind the rights to this user
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Bind the rights to this group
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
}

fn service_account(text: &str) -> Result<Subject, &'static str> {
    let parts =
        text.split_once([':', '/']).filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    let (namespace, name) =
        parts.filter(|(_, name)| !name.contains([':', '/'])).ok_or("expected NAMESPACE:NAME")?;
    Ok(account(namespace, name))
}

/// A ServiceAccount, as a binding's subject.
pub fn account(namespace: &str, name: &str) -> Subject {
    Subject {
        kind: "ServiceAccount".into(),
        namespace: Some(namespace.into()),
        name: name.into(),
        api_group: None,
    }
}

impl SubjectArgs {
    /// The subjects that the flags name, if they name any.
    pub fn given(&self) -> Option<Vec<Subject>> {
        let subject = |kind: &str, name: &str| Subject {
            api_group: Some(RBAC.into()),
            kind: kind.into(),
            name: name.into(),
            namespace: None,
        };
        let mut subjects = self.service_account.clone();
        subjects.extend(self.user.iter().map(|name| subject("User", name)));
        subjects.extend(self.group.iter().map(|name| subject("Group", name)));
        Some(subjects).filter(|subjects| !subjects.is_empty())
    }

    pub fn subjects(&self, operator_namespace: &str) -> Vec<Subject> {
        self.given().unwrap_or_else(|| vec![account(operator_namespace, "syncer")])
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_group_of_custom_resources_can_be_granted_whole() {
        for group in ["database.example.com", "gateway.networking.k8s.io", "cluster.x-k8s.io"] {
            assert!(super::api_group(group).is_ok(), "{group}");
        }
        let refused = "* core apps rbac.authorization.k8s.io authorization.k8s.io storage.k8s.io example.com/v1 \
                       *.example.com sync.entigo.com";
        for group in refused.split(' ').chain([""]) {
            assert!(super::api_group(group).is_err(), "{group}");
        }
    }
}
