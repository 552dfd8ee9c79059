//! A policy's spec, checked and compiled for the planner.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::{ResourceExt, core::Selector};

use super::{claim::PolicyIdentity, scope::Scope};
use crate::{
    api::{
        ClusterIds, KindRef, KindSpec, Mode, NotReady, ReadyReason, ReconcilePolicy, SyncPolicy,
        SyncPolicySpec, marks,
    },
    object::{
        Key, Side,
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
    /// The Secrets that any policy names. Those with no namespace are named in every one.
    named_secrets: BTreeSet<Key>,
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
            take_over_from: policy.spec.take_over_from.clone(),
            scope: Scope::new(policy.spec.namespaces.as_ref(), operator_namespace).map_err(invalid)?,
        })
    }

    /// The holder of all that `policy` has marked, even if its spec is no longer valid.
    pub fn of_everything(policy: &SyncPolicy, operator_namespace: &str) -> Result<Self, NotReady> {
        let mut policy = policy.clone();
        if let Some(namespaces) = &mut policy.spec.namespaces {
            (namespaces.include, namespaces.exclude) = Default::default();
        }
        let clusters = policy.status.take().and_then(|status| status.clusters);
        Self::new(&policy, clusters.unwrap_or_default(), operator_namespace)
    }
}

/// The rules of each of `policy`'s kinds, or why it is stalled. `others` are the home cluster's policies.
pub fn compile<'a>(
    policy: &'a SyncPolicy,
    clusters: ClusterIds,
    operator_namespace: &str,
    others: impl Iterator<Item = &'a SyncPolicy> + Clone,
) -> Result<Vec<KindRules>, NotReady> {
    if clusters.control_plane == clusters.workspace {
        let message =
            format!("both sides are cluster {}; point a kubeconfig at the other cluster", clusters.workspace);
        return Err(NotReady::new(ReadyReason::SameCluster, message));
    }
    overlap(policy, &clusters, others.clone())?;
    let identity = Arc::new(PolicyIdentity::new(policy, clusters, operator_namespace)?);
    KindRules::of_kinds(&policy.spec, &identity, others.map(|other| &other.spec))
}

impl KindRules {
    fn of_kinds<'a>(
        spec: &'a SyncPolicySpec,
        identity: &Arc<PolicyIdentity>,
        policies: impl Iterator<Item = &'a SyncPolicySpec> + Clone,
    ) -> Result<Vec<Self>, NotReady> {
        let compile = |(index, kind): (usize, &KindSpec)| {
            let mut rules = Self::new(spec, kind, identity.clone());
            if let Some(twin) =
                spec.kinds[..index].iter().find(|other| other.id.group_kind() == kind.id.group_kind())
            {
                let (first, second) = (twin.id.version(), kind.id.version());
                rules = Err(format!("{} is named at both {first} and {second}; keep one version", kind.id));
            }
            let mut rules = rules.map_err(|message| invalid(format!("spec.kinds[{index}]: {message}")))?;
            if kind.id.group_kind() == builtin::SECRET {
                let home = identity.scope.operator_namespace();
                rules.named_secrets =
                    policies.clone().chain([spec]).flat_map(|spec| named_secrets(spec, home)).collect();
            }
            Ok(rules)
        };
        spec.kinds.iter().enumerate().map(compile).collect()
    }

    fn new(spec: &SyncPolicySpec, kind: &KindSpec, identity: Arc<PolicyIdentity>) -> Result<Self, String> {
        if kind.id.group_kind() == builtin::NAMESPACE {
            return Err("namespaces are never deleted, so they cannot be synced; use spec.namespaces".into());
        }
        let ignored =
            kind.ignore_fields.iter().map(|text| ignored_field(text)).collect::<Result<Vec<_>, _>>()?;
        let delete_after =
            kind.orphans.as_ref().or(spec.orphans.as_ref()).and_then(|o| o.delete_after.as_ref());
        Ok(Self {
            identity,
            kind: kind.id.clone(),
            modes: kind.modes.clone().unwrap_or_else(|| builtin::default_modes(&kind.id)),
            selector: kind.selector.as_ref().map(|selector| selector.compile()).unwrap_or_default(),
            ignored: [ignored, ignore::defaults()].concat(),
            publish_crd: kind.publish_crd,
            delete_orphans_after: delete_after
                .map(|span| span.parse().map_err(|error| format!("orphans.deleteAfter: {error}")))
                .transpose()?,
            default_reconcile_policy: spec.default_reconcile_policy,
            namespace_secret: spec.namespace_secret().map(Into::into),
            suspend: spec.suspend,
            named_secrets: BTreeSet::new(),
        })
    }

    pub fn scope(&self) -> &Scope {
        &self.identity.scope
    }

    pub(in crate::plan) fn is_named_secret(&self, pair_key: &Key) -> bool {
        let places = || {
            [
                Key::new("", pair_key.name()),
                pair_key.clone(),
                self.scope().key_on(Side::ControlPlane, pair_key),
            ]
        };
        !self.named_secrets.is_empty() && places().iter().any(|key| self.named_secrets.contains(key))
    }
}

fn named_secrets(spec: &SyncPolicySpec, operator_namespace: &str) -> Vec<Key> {
    let kubeconfigs =
        [Side::ControlPlane, Side::Workspace].into_iter().filter_map(|side| spec.kubeconfig(side));
    let kubeconfigs = kubeconfigs.map(|secret| Key::new(operator_namespace, &secret.name));
    kubeconfigs.chain(spec.namespace_secret().map(|name| Key::new("", name))).collect()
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
    match is_content && text.starts_with('/') {
        true => Ok(pointer),
        false => Err(format!(
            "ignoreFields: {text} is not content; name a field such as /spec/replicas, a label or an annotation \
             (write / in a key as ~1)"
        )),
    }
}

/// Stalls the newer of two policies that would map different workspaces onto the same namespaces.
fn overlap<'a>(
    policy: &SyncPolicy,
    clusters: &ClusterIds,
    mut others: impl Iterator<Item = &'a SyncPolicy>,
) -> Result<(), NotReady> {
    // One that is not yet applied is the newest.
    let age = |policy: &SyncPolicy| {
        (policy.creation_timestamp().map_or(jiff::Timestamp::MAX, |time| time.0), policy.name_any())
    };
    let begins = |a: &str, b: &str| !a.is_empty() && b.starts_with(a);
    let ours = policy.spec.prefix();
    let rival = others.find(|other| {
        let same_target = || match other.status.as_ref().and_then(|status| status.clusters.as_ref()) {
            Some(ids) => ids.control_plane == clusters.control_plane && ids.workspace != clusters.workspace,
            // It has not connected yet, so its Secrets are all there is to go by.
            None => {
                other.spec.control_plane == policy.spec.control_plane
                    && other.spec.workspace != policy.spec.workspace
            }
        };
        let theirs = other.spec.prefix();
        (begins(ours, theirs) || begins(theirs, ours)) && same_target() && age(other) < age(policy)
    });
    rival.map_or(Ok(()), |other| {
        let message = format!(
            "controlPlanePrefix {ours:?} overlaps {:?} of the older SyncPolicy {}, which has the same control plane \
             and another workspace; make this policy anew with a prefix that does not",
            other.spec.prefix(),
            other.name_any(),
        );
        Err(NotReady::new(ReadyReason::Overlap, message))
    })
}
