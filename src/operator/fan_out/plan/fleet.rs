//! The workspaces of a fan-out's set, and the control-plane namespaces that are theirs.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, core::SelectorExt};

use super::rules::{FanOutRules, invalid};
use crate::{
    api::{NotReady, ReadyReason, SyncPolicy, SyncPolicySet, marks},
    object::{Object, Side},
    operator::members,
    plan::{PolicyIdentity, Scope},
};

pub struct Workspace {
    pub name: String,
    pub identity: PolicyIdentity,
    /// Its policy's.
    pub labels: BTreeMap<String, String>,
    /// False if `to.workspaces` leaves it out. It may still have sources from before.
    pub is_selected: bool,
    /// From 1.
    pub wave: usize,
    /// The positions of the overrides that select it.
    pub overrides: Vec<usize>,
    /// Set while its policy is stalled. Nothing is written for it then, except to catch up after a restore.
    pub stalled: Option<NotReady>,
}

impl Workspace {
    pub fn scope(&self) -> &Scope {
        &self.identity.scope
    }

    pub fn prefix(&self) -> &str {
        self.scope().prefix(Side::ControlPlane)
    }

    /// Whether `to` names this workspace and that namespace of it, which is within the set's scope by name.
    pub fn is_target(&self, rules: &FanOutRules, namespace: &str) -> bool {
        self.is_selected && rules.namespaces.is_match(namespace) && self.scope().admits_name(namespace)
    }

    /// The control-plane names of its namespaces that may be targets, given those that it has.
    pub fn target_namespaces<'a>(
        &'a self,
        rules: &'a FanOutRules,
        existing: impl IntoIterator<Item = &'a str>,
    ) -> impl Iterator<Item = String> {
        let names = existing.into_iter().chain(rules.named_namespaces.iter().map(String::as_str));
        names
            .filter(|name| self.is_target(rules, name))
            .map(|name| self.scope().name_on(Side::ControlPlane, name))
    }
}

#[derive(Default)]
pub struct Fleet {
    /// Both are by their prefix.
    workspaces: BTreeMap<String, Arc<Workspace>>,
    other_policies: BTreeMap<String, Vec<Scope>>,
}

impl Fleet {
    /// `policies` are all those of the hub, and `from` is the templates' namespace.
    pub fn new(
        rules: &FanOutRules,
        set: &SyncPolicySet,
        policies: &[&SyncPolicy],
        from: &Object,
        operator_namespace: &str,
    ) -> Result<Self, NotReady> {
        let mut fleet = Self::default();
        for policy in policies.iter().filter(|policy| policy.spec.control_plane.is_none()) {
            let ids = policy.status.as_ref().and_then(|status| status.clusters.clone()).unwrap_or_default();
            let Ok(identity) = PolicyIdentity::new(policy, ids, operator_namespace) else { continue };
            let (scope, prefix) = (&identity.scope, policy.spec.prefix().to_owned());
            if scope.admits_name_on(Side::ControlPlane, &from.meta.name) && scope.admits_labels(from) {
                return Err(invalid(format!(
                    "spec.from.namespace: SyncPolicy {} syncs namespace {}, so the templates would go to its \
                     workspace; keep them in another namespace, or exclude this one from the policy",
                    identity.policy, from.meta.name
                )));
            }
            if members::is_member(set, policy) && policy.metadata.deletion_timestamp.is_none() {
                fleet.workspaces.insert(prefix, Arc::new(workspace(rules, policy, identity)));
            } else {
                fleet.other_policies.entry(prefix).or_default().push(identity.scope);
            }
        }
        Ok(fleet)
    }

    /// Whether a fleet would be the same with either version of a policy.
    pub fn is_unaffected(before: &SyncPolicy, now: &SyncPolicy) -> bool {
        before.is_same_revision(now)
            && before.labels() == now.labels()
            && before.metadata.deletion_timestamp == now.metadata.deletion_timestamp
            && Side::BOTH.into_iter().all(|side| before.recorded_id(side) == now.recorded_id(side))
            && stall_of(before) == stall_of(now)
    }

    pub fn workspaces(&self) -> impl Iterator<Item = &Arc<Workspace>> {
        self.workspaces.values()
    }

    /// The workspace that a control-plane namespace belongs to, and its name there. As between policies, the
    /// longest prefix wins, so that a source never lands in another workspace than the one it was made for.
    pub fn owner_of<'a>(&self, namespace: &'a str) -> Option<(&Arc<Workspace>, &'a str)> {
        for (prefix, rest) in (0..namespace.len()).rev().filter_map(|at| namespace.split_at_checked(at)) {
            if let Some(workspace) = self.workspaces.get(prefix)
                && workspace.scope().admits_name(rest)
            {
                return Some((workspace, rest));
            }
            if self.other_policies.get(prefix).into_iter().flatten().any(|scope| scope.admits_name(rest)) {
                return None;
            }
        }
        None
    }
}

fn workspace(rules: &FanOutRules, policy: &SyncPolicy, identity: PolicyIdentity) -> Workspace {
    let labels = policy.labels();
    let wave = rules.waves.iter().position(|wave| wave.matches(labels)).unwrap_or(rules.waves.len());
    let overrides = rules.overrides.iter().enumerate().filter(|(_, entry)| entry.workspaces.matches(labels));
    Workspace {
        name: labels.get(marks::WORKSPACE).cloned().unwrap_or_else(|| policy.name_any()),
        identity,
        labels: labels.clone(),
        is_selected: rules.workspaces.matches(labels),
        wave: wave + 1,
        overrides: overrides.map(|(position, _)| position).collect(),
        stalled: stall_of(policy),
    }
}

fn stall_of(policy: &SyncPolicy) -> Option<NotReady> {
    let ready = policy.status.as_ref()?.ready()?;
    let reason = ready.reason.parse().ok().filter(|reason: &ReadyReason| reason.is_stalled())?;
    Some(NotReady::new(reason, &ready.message))
}
