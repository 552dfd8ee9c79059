//! Whether a pair is one that its policy syncs.

use super::{builtin, input::PlanInput};
use crate::{api::marks, object::Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeCheck {
    InScope,
    /// With the reason, as a person should read it.
    Excluded(&'static str),
    /// An object's namespace has yet to reach the cache. Its labels and annotations count, so nothing
    /// is decided without it.
    NamespaceNotCached,
}

/// Whether the pair is in the policy's namespaces, and is none of the objects that are never synced.
pub fn check_place(input: &PlanInput<'_>) -> ScopeCheck {
    let (rules, scope) = (input.rules, input.rules.scope());
    let objects = || Side::BOTH.into_iter().filter_map(|side| input.object(side));
    if objects().any(|object| object.label(marks::IGNORE) == Some("true")) {
        return ScopeCheck::Excluded("it has the label sync.entigo.com/ignore=true");
    }
    let is_credential = rules.is_secret() && input.peers.names_secret(scope, input.key);
    if is_credential || objects().any(|object| builtin::is_cluster_own(&rules.kind, object)) {
        return ScopeCheck::Excluded("it is a cluster's, Helm's or a policy's own, and is never synced");
    }
    if !scope.admits_name(input.key.namespace()) {
        return ScopeCheck::Excluded("spec.namespaces leaves its namespace out");
    }
    if !input.key.namespace().is_empty() {
        let lacks_namespace = |side| input.object(side).is_some() && input.namespace(side).is_none();
        if Side::BOTH.into_iter().any(lacks_namespace) {
            return ScopeCheck::NamespaceNotCached;
        }
        let Some(namespace) = input.workspace_namespace.or(input.control_plane_namespace) else {
            return ScopeCheck::NamespaceNotCached;
        };
        if !scope.admits_labels(namespace) {
            return ScopeCheck::Excluded("its namespace does not match spec.namespaces.selector");
        }
    }
    if input.workspace.is_none() && input.has_name_of_another_workspace() {
        return ScopeCheck::Excluded("its name has another workspace's prefix");
    }
    ScopeCheck::InScope
}
