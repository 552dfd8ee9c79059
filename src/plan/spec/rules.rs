//! A policy's spec, checked and compiled for the planner.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, core::Selector};

use super::{claim::PolicyIdentity, peers::Peers, scope::Scope};
use crate::{
    api::{
        ClusterIds, HoldDeletions, KindRef, KindSpec, Mode, NotReady, ReadyReason, ReconcilePolicy,
        SyncPolicy, SyncPolicySpec, marks,
    },
    object::{
        PerSide,
        pointer::{Pointer, Segment},
    },
    plan::content::{builtin, ignore},
};

/// All that the spec says about one kind. Its controller restarts when this changes, and only then.
#[derive(Clone, Debug, PartialEq)]
pub struct KindRules {
    pub identity: Arc<PolicyIdentity>,
    pub kind: KindRef,
    pub modes: Vec<Mode>,
    pub selector: Selector,
    pub ignored: Vec<Pointer>,
    pub publish_crd: bool,
    pub delete_orphans_after: Option<Duration>,
    pub default_reconcile_policy: ReconcilePolicy,
    pub namespace_secret: Option<String>,
    pub suspend: bool,
    pub hold_deletions: HoldDeletions,
}

fn invalid(message: String) -> NotReady {
    NotReady::new(ReadyReason::InvalidSpec, message)
}

impl PolicyIdentity {
    pub fn new(
        policy: &SyncPolicy,
        clusters: ClusterIds,
        operator_namespace: &str,
    ) -> Result<Self, NotReady> {
        Ok(Self {
            policy: policy.name_any(),
            clusters,
            kubeconfigs: PerSide::from_fn(|side| policy.spec.kubeconfig(side).cloned()),
            take_over_from: policy.spec.take_over_from.clone(),
            scope: Scope::new(policy.spec.namespaces.as_ref(), operator_namespace).map_err(invalid)?,
        })
    }

    /// The identity under which to release all that `policy` has marked, even if its spec is no longer valid.
    pub fn of_everything(policy: &SyncPolicy, operator_namespace: &str) -> Result<Self, NotReady> {
        let mut policy = policy.clone();
        if let Some(namespaces) = &mut policy.spec.namespaces {
            (namespaces.include, namespaces.exclude) = Default::default();
        }
        let clusters = policy.status.take().and_then(|status| status.clusters);
        Self::new(&policy, clusters.unwrap_or_default(), operator_namespace)
    }
}

/// The rules of each of `policy`'s kinds, or why it is stalled.
pub fn compile(
    policy: &SyncPolicy,
    clusters: ClusterIds,
    operator_namespace: &str,
    peers: &Peers,
) -> Result<Vec<KindRules>, NotReady> {
    if clusters.control_plane == clusters.workspace {
        let message =
            format!("both sides are cluster {}; point a kubeconfig at the other cluster", clusters.workspace);
        return Err(NotReady::new(ReadyReason::SameCluster, message));
    }
    let identity = Arc::new(PolicyIdentity::new(policy, clusters, operator_namespace)?);
    peers.check_overlap(&identity)?;
    let mut compiled: Vec<KindRules> = Vec::new();
    for (index, kind) in policy.spec.kinds.iter().enumerate() {
        let at_index = |message| invalid(format!("spec.kinds[{index}]: {message}"));
        if let Some(twin) = compiled.iter().find(|other| other.kind.group_kind() == kind.id.group_kind()) {
            let (first, second) = (twin.kind.version(), kind.id.version());
            return Err(at_index(format!(
                "{} is named at both {first} and {second}; keep one version",
                kind.id
            )));
        }
        compiled.push(KindRules::new(&policy.spec, kind, identity.clone()).map_err(at_index)?);
    }
    Ok(compiled)
}

impl KindRules {
    fn new(spec: &SyncPolicySpec, kind: &KindSpec, identity: Arc<PolicyIdentity>) -> Result<Self, String> {
        if kind.id.group_kind() == builtin::NAMESPACE {
            return Err("namespaces are never deleted, so they cannot be synced; use spec.namespaces".into());
        }
        let ignored =
            kind.ignore_fields.iter().map(|text| ignored_field(text)).collect::<Result<Vec<_>, _>>()?;
        let ignored_by_default = ignore::defaults_without(&kind.manage_fields).map_err(|text| {
            format!("manageFields: {text} is not ignored by default, so it needs no entry (write / in a key as ~1)")
        })?;
        let delete_after =
            kind.orphans.as_ref().or(spec.orphans.as_ref()).and_then(|o| o.delete_after.as_ref());
        Ok(Self {
            identity,
            kind: kind.id.clone(),
            modes: kind.modes.clone().unwrap_or_else(|| builtin::default_modes(&kind.id)),
            selector: kind.selector.as_ref().map(|selector| selector.compile()).unwrap_or_default(),
            ignored: [ignored, ignored_by_default].concat(),
            publish_crd: kind.publish_crd,
            delete_orphans_after: delete_after
                .map(|span| span.parse().map_err(|error| format!("orphans.deleteAfter: {error}")))
                .transpose()?,
            default_reconcile_policy: spec.default_reconcile_policy,
            namespace_secret: spec.namespace_secret().map(Into::into),
            suspend: spec.suspend,
            hold_deletions: kind.hold_deletions.unwrap_or_default(),
        })
    }

    pub fn is_secret(&self) -> bool {
        self.kind.group_kind() == builtin::SECRET
    }

    pub fn scope(&self) -> &Scope {
        &self.identity.scope
    }
}

fn ignored_field(text: &str) -> Result<Pointer, String> {
    let pointer = Pointer::parse(text);
    let keys: Vec<_> =
        pointer.0.iter().map(|part| if let Segment::Key(key) = part { key.as_str() } else { "*" }).collect();
    let is_content = match keys[..] {
        ["metadata", "labels" | "annotations"] => true,
        ["metadata", "labels" | "annotations", key] => !key.starts_with(marks::PREFIX) && key != "*",
        [] | ["apiVersion" | "kind" | "metadata" | "status" | "*", ..] => false,
        _ => true,
    };
    if !is_content || !text.starts_with('/') {
        return Err(format!(
            "ignoreFields: {text} is not content; name a field such as /spec/replicas, a label or an annotation \
             (write / in a key as ~1)"
        ));
    }
    Ok(pointer)
}
