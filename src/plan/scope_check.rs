//! Whether a pair is one that its policy syncs.

use kube::core::SelectorExt;

use super::{content::builtin, input::PlanInput, matrix::Behaviour};
use crate::{
    api::{OrphanReason, marks},
    object::Side,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeCheck {
    InScope,
    /// With the reason, as a person should read it.
    Excluded(&'static str),
    /// An object's namespace has yet to reach the cache. Its labels and annotations count, so nothing
    /// is decided without it.
    NamespaceNotCached,
}

pub fn check_scope(input: &PlanInput<'_>) -> ScopeCheck {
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
    let source = match input.behaviour() {
        Behaviour::Full(_) | Behaviour::Inert | Behaviour::Orphaned(OrphanReason::MissingInWorkspace) => {
            input.control_plane
        }
        Behaviour::Observe | Behaviour::Orphaned(OrphanReason::MissingInControlPlane) => input.workspace,
    };
    if !source.is_some_and(|source| rules.selector.matches(&source.meta.labels)) {
        return ScopeCheck::Excluded("its source does not match the kind's selector");
    }
    ScopeCheck::InScope
}
