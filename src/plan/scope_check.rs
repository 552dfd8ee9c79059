//! Whether a pair is one that its policy syncs.

use super::{builtin, input::PlanInput, matrix::Label};
use crate::{
    api::{KindRef, marks::Marks},
    object::{Key, Object, Side},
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

/// Why the pair of `kind` at `key` is never synced, if it is not. It is `input`'s own pair, or a related one.
pub fn never_synced(
    input: &PlanInput<'_>,
    kind: &KindRef,
    key: &Key,
    objects: [Option<&Object>; 2],
) -> Option<&'static str> {
    let objects = || objects.into_iter().flatten();
    if objects().any(|object| Marks::of(object).is_ignored) {
        return Some("it has the label sync.entigo.com/ignore=true");
    }
    let is_credential =
        kind.group_kind() == builtin::SECRET && input.peers.names_secret(input.rules.scope(), key);
    if is_credential || objects().any(|object| builtin::is_cluster_own(kind, object)) {
        return Some("it is a cluster's, Helm's or a policy's own, and is never synced");
    }
    None
}

/// Whether the pair is in the policy's namespaces, and is none of the objects that are never synced.
pub fn check_place(input: &PlanInput<'_>) -> ScopeCheck {
    let objects = Side::BOTH.map(|side| input.object(side));
    match never_synced(input, &input.rules.kind, input.key, objects) {
        Some(reason) => ScopeCheck::Excluded(reason),
        None => check_namespace(input),
    }
}

/// Why the pair is never synced, if it is in the policy's namespaces and one of its objects asks to be. The
/// `ignore` label is as deliberate as `full`, and wins.
pub fn why_full_is_in_vain(input: &PlanInput<'_>) -> Option<&'static str> {
    let objects = Side::BOTH.map(|side| input.object(side));
    let asks_for_full = Label::of(input.control_plane) == Label::Full
        || Label::of_workspace(input.control_plane, input.workspace) == Label::Full;
    if !asks_for_full
        || !input.rules.is_in_spec()
        || objects.into_iter().any(|object| Marks::of(object).is_ignored)
        || check_namespace(input) != ScopeCheck::InScope
    {
        return None;
    }
    never_synced(input, &input.rules.kind, input.key, objects)
}

fn check_namespace(input: &PlanInput<'_>) -> ScopeCheck {
    let scope = input.rules.scope();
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
