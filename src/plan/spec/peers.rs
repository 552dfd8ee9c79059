//! What one policy must know of all the others in its home cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{claim::PolicyIdentity, scope::Scope};
use crate::{
    api::{
        ClusterIds, KindRef, KindSpec, NotReady, Problem, ProblemReason, ReadyReason, SecretRef, SyncPolicy,
        marks,
    },
    object::{Key, Object, PerSide, Side},
};

/// The part of a policy that concerns other policies.
#[derive(Debug, PartialEq)]
struct Peer {
    created: Timestamp,
    set: Option<String>,
    /// None until the policy has reached both clusters.
    clusters: Option<ClusterIds>,
    kubeconfigs: PerSide<Option<SecretRef>>,
    tenant_secret: Option<String>,
    prefix: String,
    /// None if its namespaces are not valid.
    scope: Option<Scope>,
    kinds_with_prefixed_names: Vec<KindRef>,
    published_kinds: Vec<KindRef>,
}

impl Peer {
    fn new(policy: &SyncPolicy, operator_namespace: &str) -> Self {
        let kinds_where = |has: fn(&KindSpec) -> bool| {
            policy.spec.kinds.iter().filter(|kind| has(kind)).map(|kind| kind.id.clone()).collect()
        };
        Self {
            kinds_with_prefixed_names: kinds_where(|kind| kind.prefix_names == Some(true)),
            published_kinds: kinds_where(|kind| kind.publish_crd),
            // A policy that is not yet applied is the newest.
            created: policy.creation_timestamp().map_or(Timestamp::MAX, |time| time.0),
            set: policy.labels().get(marks::SET).cloned(),
            clusters: policy.status.as_ref().and_then(|status| status.clusters.clone()),
            kubeconfigs: PerSide::from_fn(|side| policy.spec.kubeconfig(side).cloned()),
            tenant_secret: policy.spec.namespace_secret().map(String::from),
            prefix: policy.spec.prefix().into(),
            scope: Scope::new(policy.spec.namespaces.as_ref(), operator_namespace).ok(),
        }
    }

    /// Whether this policy leads from the same control plane as `ours` to another workspace.
    ///
    /// Its recorded ids are missing or out of date until it has reached both clusters, so its Secrets count too.
    fn has_another_workspace(&self, ours: &PolicyIdentity) -> bool {
        self.is_same(Side::ControlPlane, ours) && !self.is_same(Side::Workspace, ours)
    }

    /// The same, but a policy that has never connected is taken to have our control plane.
    fn may_have_another_workspace(&self, ours: &PolicyIdentity) -> bool {
        (self.clusters.is_none() || self.is_same(Side::ControlPlane, ours))
            && !self.is_same(Side::Workspace, ours)
    }

    fn is_same(&self, side: Side, ours: &PolicyIdentity) -> bool {
        let has_same_id = self.clusters.as_ref().is_some_and(|ids| match side {
            Side::ControlPlane => ids.control_plane == ours.clusters.control_plane,
            Side::Workspace => ids.workspace == ours.clusters.workspace,
        });
        has_same_id || self.kubeconfigs[side] == ours.kubeconfigs[side]
    }

    fn admits(&self, control_plane_namespace: &str) -> bool {
        let Some(namespace) = control_plane_namespace.strip_prefix(&self.prefix) else { return false };
        // A typing error in a glob must not hand the policy's namespaces to another workspace.
        !namespace.is_empty() && self.scope.as_ref().is_none_or(|scope| scope.admits_name(namespace))
    }
}

/// Every policy in the home cluster, whichever shard runs it. A change of status, and most changes of
/// kinds, leave this as it is, so policies do not disturb each other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    operator_namespace: String,
    /// None for a policy that this release cannot read. It is not run, and keeps its claims.
    policies: BTreeMap<String, Option<Arc<Peer>>>,
    kubeconfig_secrets: BTreeSet<String>,
    tenant_secrets: BTreeSet<String>,
    /// It only grows, so that an edit of a set's template changes it once and not with each policy.
    synced_kinds: BTreeSet<KindRef>,
}

impl Peers {
    pub fn new<'a>(operator_namespace: &str, policies: impl IntoIterator<Item = &'a SyncPolicy>) -> Self {
        let mut peers = Self { operator_namespace: operator_namespace.into(), ..Self::default() };
        for policy in policies {
            let peer = Peer::new(policy, operator_namespace);
            peers.policies.insert(policy.name_any(), Some(Arc::new(peer)));
            peers.synced_kinds.extend(policy.spec.synced_kinds());
        }
        peers.index_secrets();
        peers
    }

    /// The peers after a policy was created or changed, unless they are the same. `policy` is `None`
    /// if it cannot be read.
    pub fn with(&self, name: &str, policy: Option<&SyncPolicy>) -> Option<Self> {
        let peer = policy.map(|policy| Arc::new(Peer::new(policy, &self.operator_namespace)));
        let kinds = policy.map(|policy| policy.spec.synced_kinds()).unwrap_or_default();
        if self.policies.get(name) == Some(&peer) && kinds.iter().all(|kind| self.synced_kinds.contains(kind))
        {
            return None;
        }
        let mut peers = self.clone();
        peers.policies.insert(name.into(), peer);
        peers.synced_kinds.extend(kinds);
        peers.index_secrets();
        Some(peers)
    }

    pub fn without(&self, name: &str) -> Self {
        let mut peers = self.clone();
        peers.policies.remove(name);
        peers.index_secrets();
        peers
    }

    fn index_secrets(&mut self) {
        self.kubeconfig_secrets.clear();
        self.tenant_secrets.clear();
        for peer in self.policies.values().flatten() {
            let kubeconfigs = [&peer.kubeconfigs.control_plane, &peer.kubeconfigs.workspace];
            self.kubeconfig_secrets
                .extend(kubeconfigs.into_iter().flatten().map(|secret| secret.name.clone()));
            self.tenant_secrets.extend(peer.tenant_secret.clone());
        }
    }

    fn readable(&self) -> impl Iterator<Item = (&String, &Peer)> {
        self.policies.iter().filter_map(|(name, peer)| Some((name, peer.as_deref()?)))
    }

    pub fn exists(&self, name: &str) -> bool {
        self.policies.contains_key(name)
    }

    /// Every kind that any policy syncs, or has synced while this process ran.
    pub fn synced_kinds(&self) -> impl Iterator<Item = &KindRef> {
        self.synced_kinds.iter()
    }

    pub fn is_in_set(&self, name: &str, set: &str) -> bool {
        self.policies.get(name).and_then(Option::as_ref).is_some_and(|peer| peer.set.as_deref() == Some(set))
    }

    pub fn scopes_in_set(&self, set: &str) -> impl Iterator<Item = &Scope> {
        let members = self.readable().filter(move |(_, peer)| peer.set.as_deref() == Some(set));
        members.filter_map(|(_, peer)| peer.scope.as_ref())
    }

    /// Whether any policy uses the Secret `pair_key` as a kubeconfig or as a tenant's credential.
    pub fn names_secret(&self, scope: &Scope, pair_key: &Key) -> bool {
        if self.tenant_secrets.contains(pair_key.name()) {
            return true;
        }
        let is_operators = |side| scope.name_on(side, pair_key.namespace()) == self.operator_namespace;
        self.kubeconfig_secrets.contains(pair_key.name()) && Side::BOTH.into_iter().any(is_operators)
    }

    /// The problem, if the pair's control-plane namespace belongs to a policy with a longer prefix.
    pub fn namespace_claim(&self, ours: &PolicyIdentity, pair_key: &Key) -> Option<Problem> {
        let namespace = ours.scope.name_on(Side::ControlPlane, pair_key.namespace());
        let our_length = ours.scope.prefix(Side::ControlPlane).len();
        let (owner, peer) = self.readable().find(|(_, peer)| {
            peer.prefix.len() > our_length && peer.admits(&namespace) && peer.may_have_another_workspace(ours)
        })?;
        let message = format!(
            "namespace {namespace} in the control plane belongs to SyncPolicy {owner}, which has another \
             workspace and the prefix {:?}; leave it out of this policy with spec.namespaces.exclude",
            peer.prefix
        );
        Some(Problem::new(ProblemReason::ClaimedElsewhere, message))
    }

    /// The problem, if a cluster-scoped object's name in the control plane belongs to a policy with a longer prefix.
    pub fn name_claim(&self, ours: &PolicyIdentity, kind: &KindRef, pair_key: &Key) -> Option<Problem> {
        if !pair_key.namespace().is_empty() {
            return None;
        }
        let key = ours.scope.key_on(Side::ControlPlane, pair_key);
        let (owner, peer) = self.readable().find(|(_, peer)| {
            peer.prefix.len() > ours.scope.name_prefix(Side::ControlPlane).len()
                && key.name().starts_with(&peer.prefix)
                && has_kind(&peer.kinds_with_prefixed_names, kind)
                && peer.may_have_another_workspace(ours)
        })?;
        let message = format!(
            "the name {key} in the control plane belongs to SyncPolicy {owner}, which has another workspace and \
             the prefix {:?}; rename the workspace object, or label it sync.entigo.com/ignore=true",
            peer.prefix
        );
        Some(Problem::new(ProblemReason::ClaimedElsewhere, message))
    }

    /// Whether the policy `name` is there to keep the kind's CRD published.
    pub fn publishes(&self, name: &str, kind: &KindRef) -> bool {
        self.policies
            .get(name)
            .is_some_and(|peer| peer.as_ref().is_none_or(|peer| has_kind(&peer.published_kinds, kind)))
    }

    /// Whether any policy publishes the kind at this very version.
    pub fn any_publishes(&self, kind: &KindRef) -> bool {
        self.readable().any(|(_, peer)| peer.published_kinds.contains(kind))
    }

    /// Whether the policy `name` is there to keep the labels of a workspace namespace in step.
    pub fn syncs_labels(&self, name: &str, namespace: &Object) -> bool {
        let Some(peer) = self.policies.get(name) else { return false };
        let scope = peer.as_ref().and_then(|peer| peer.scope.as_ref());
        scope.is_none_or(|scope| {
            scope.syncs_labels() && scope.admits_name(&namespace.meta.name) && scope.admits_labels(namespace)
        })
    }

    /// Whether two policies with these prefixes could overlap.
    pub fn prefixes_meet(one: &str, other: &str) -> bool {
        !one.is_empty() && !other.is_empty() && (one.starts_with(other) || other.starts_with(one))
    }

    /// Stalls the newer of two policies that would map different workspaces onto the same namespaces.
    pub fn check_overlap(&self, ours: &PolicyIdentity) -> Result<(), NotReady> {
        let our_prefix = ours.scope.prefix(Side::ControlPlane);
        let our_peer = self.policies.get(&ours.policy).and_then(Option::as_deref);
        let our_age = (our_peer.map_or(Timestamp::MAX, |peer| peer.created), &ours.policy);
        for (name, peer) in self.readable() {
            let could_meet = |theirs: &Scope| ours.scope.could_meet(theirs) || theirs.could_meet(&ours.scope);
            if Self::prefixes_meet(our_prefix, &peer.prefix)
                && peer.has_another_workspace(ours)
                && (peer.created, name) < our_age
                && peer.scope.as_ref().is_none_or(could_meet)
            {
                let message = format!(
                    "controlPlanePrefix {our_prefix:?} overlaps {:?} of the older SyncPolicy {name}, which has \
                     the same control plane and another workspace; narrow spec.namespaces, or make this policy \
                     anew with a prefix that does not",
                    peer.prefix,
                );
                return Err(NotReady::new(ReadyReason::Overlap, message));
            }
        }
        Ok(())
    }
}

fn has_kind(kinds: &[KindRef], kind: &KindRef) -> bool {
    kinds.iter().any(|other| other.group_kind() == kind.group_kind())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(name: &str, workspace: &str, prefix: &str, include: &str) -> SyncPolicy {
        let spec = json!({
            "kinds": [],
            "workspace": {"kubeconfigSecretRef": {"name": workspace}},
            "namespaces": {"include": [include], "controlPlanePrefix": prefix},
        });
        SyncPolicy::new(name, serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_namespace_belongs_to_the_longer_prefix_of_another_workspace() {
        let dev = policy("dev", "dev", "", "*");
        let cases = [
            ("a longer prefix", policy("p", "prod", "prod-", "team-*"), "prod-team-q", true),
            ("a name that it does not include", policy("p", "prod", "prod-", "team-*"), "prod-other", false),
            ("a name without its prefix", policy("p", "prod", "prod-", "*"), "team-q", false),
            ("the same workspace", policy("p", "dev", "prod-", "team-*"), "prod-team-q", false),
            ("a prefix as short", policy("p", "prod", "", "*"), "team-q", false),
            ("a broken glob", policy("p", "prod", "prod-", "team-["), "prod-team-q", true),
            ("a cluster-scoped object", policy("p", "prod", "prod-", "*"), "", false),
        ];
        let identity = PolicyIdentity::new(&dev, ClusterIds::default(), "syncer-system").unwrap();
        for (case, other, namespace, expected) in cases {
            let peers = Peers::new("syncer-system", [&dev, &other]);
            assert_eq!(
                peers.namespace_claim(&identity, &Key::new(namespace, "a")).is_some(),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_claim_outlasts_a_rebuilt_control_plane_that_its_policy_has_yet_to_see() {
        let ids = |control_plane: &str, workspace: &str| ClusterIds {
            control_plane: control_plane.into(),
            workspace: workspace.into(),
        };
        let (dev, mut prod) = (policy("dev", "dev", "", "*"), policy("prod", "prod", "prod-", "team-*"));
        prod.status.get_or_insert_default().clusters = Some(ids("old", "prod"));
        let identity = PolicyIdentity::new(&dev, ids("new", "dev"), "syncer-system").unwrap();
        let peers = Peers::new("syncer-system", [&dev, &prod]);
        assert!(peers.namespace_claim(&identity, &Key::new("prod-team-q", "a")).is_some());
    }

    #[test]
    fn only_what_concerns_other_policies_changes_the_peers() {
        let mut prod = policy("prod", "prod", "prod-", "team-*");
        let peers = Peers::new("syncer-system", [&prod]);
        prod.spec.suspend = true;
        prod.status = Some(Default::default());
        assert_eq!(peers.with("prod", Some(&prod)), None);
        assert!(peers.with("prod", Some(&policy("prod", "prod", "prod-", "*"))).is_some());
    }
}
