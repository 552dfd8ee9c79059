//! What the checks are given: the clusters' histories, and the pair that a write belongs to.

use std::collections::BTreeMap;

use super::super::fan_out::templates_namespace;
use super::super::features::INPUT_SUFFIX;
use super::super::journal::Journal;
use super::super::object::is_custom;
use super::super::world::{ClusterRef, Collection, Policy, Side, World};
use super::history::History;
use super::timeline::Timeline;
use super::write::{Key, Write};
use crate::harness::prelude::*;

pub struct Evidence<'a> {
    pub world: &'a World,
    pub collections: Vec<Collection>,
    pub histories: &'a BTreeMap<ClusterRef, History>,
    pub journal: &'a Journal,
    /// Pieces of the Secrets' values and of the credentials.
    pub secrets: &'a [String],
}

/// One pair, and the objects that decide what may happen to it.
pub struct PairHistory<'a> {
    pub evidence: &'a Evidence<'a>,
    pub collection: &'a Collection,
    pub name: &'a str,
}

impl<'a> Evidence<'a> {
    /// The pair of an object in a cluster, unless no policy may sync it.
    pub fn pair_of(&'a self, cluster: ClusterRef, key: &'a Key) -> Option<PairHistory<'a>> {
        let side = cluster.side();
        let collection = self.collections.iter().find(|collection| {
            collection.cluster(side) == cluster
                && collection.kind.plural == key.resource
                && collection.namespace(side) == key.namespace
        })?;
        Some(PairHistory { evidence: self, collection, name: &key.name })
    }

    pub fn leaks(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }

    pub fn policy(&self, policy: &Policy) -> Timeline<'a> {
        self.timeline(policy.home, &Key::new(SYNC_POLICY, "", &policy.name))
    }

    fn timeline(&self, cluster: ClusterRef, key: &Key) -> Timeline<'a> {
        let restores = self.journal.restores.iter().filter(move |restore| restore.cluster == cluster);
        Timeline::new(&self.histories[&cluster], key, restores)
    }
}

impl<'a> PairHistory<'a> {
    pub fn history(&self, side: Side) -> &'a History {
        &self.evidence.histories[&self.collection.cluster(side)]
    }

    pub fn key(&self, side: Side) -> Key {
        Key::new(self.collection.kind, &self.collection.namespace(side), self.name)
    }

    /// The other writes to either object that arrived before `write` was answered.
    pub fn writes_before(&self, write: &Write) -> Vec<&'a Write> {
        Side::BOTH.map(|side| self.history(side).writes_before(&self.key(side), write)).concat()
    }

    pub fn writes_to_policy(&self) -> Vec<&'a Write> {
        let policy = &self.collection.policy;
        self.evidence.histories[&policy.home].writes_to(&Key::new(SYNC_POLICY, "", &policy.name))
    }

    /// This pair and all others of its kind, under any policy.
    pub fn pairs_of_its_kind(&self) -> impl Iterator<Item = Self> {
        let (evidence, plural) = (self.evidence, self.collection.kind.plural);
        let keys = self.history(Side::ControlPlane).keys().filter(move |key| key.resource == plural);
        keys.filter_map(|key| evidence.pair_of(ClusterRef::ControlPlane, key))
    }

    pub fn object(&self, side: Side) -> Timeline<'a> {
        self.evidence.timeline(self.collection.cluster(side), &self.key(side))
    }

    /// If the pair is an input, its parent's object in the workspace.
    pub fn parent_of_input(&self) -> Option<Timeline<'a>> {
        let name = self.name.strip_suffix(INPUT_SUFFIX)?;
        let key = Key::new(WIDGET, &self.collection.namespace(Side::Workspace), name);
        Some(self.evidence.timeline(self.collection.policy.workspace, &key))
    }

    pub fn policy(&self) -> Timeline<'a> {
        self.evidence.policy(&self.collection.policy)
    }

    /// A SyncPolicySet beside the policy.
    pub fn set(&self, name: &str) -> Timeline<'a> {
        self.evidence.timeline(self.collection.policy.home, &Key::new(SYNC_POLICY_SET, "", name))
    }

    /// The control plane's namespace. For a cluster-scoped kind it is always absent.
    pub fn namespace(&self) -> Timeline<'a> {
        let name = self.collection.namespace(Side::ControlPlane);
        let name = if name.is_empty() { "(none)" } else { &name };
        self.evidence.timeline(ClusterRef::ControlPlane, &Key::new(NAMESPACE, "", name))
    }

    pub fn workspace_namespace(&self) -> Timeline<'a> {
        let key = Key::new(NAMESPACE, "", &self.collection.namespace(Side::Workspace));
        self.evidence.timeline(self.collection.policy.workspace, &key)
    }

    /// Where a fan-out's template for the pair is, or would be.
    pub fn template_key(&self) -> Key {
        Key::new(self.collection.kind, &templates_namespace(self.evidence.world), self.name)
    }

    pub fn template(&self) -> Timeline<'a> {
        self.evidence.timeline(ClusterRef::ControlPlane, &self.template_key())
    }

    /// A built-in kind has none.
    pub fn crd(&self, side: Side) -> Option<Timeline<'a>> {
        let kind = self.collection.kind;
        if !is_custom(kind) {
            return None;
        }
        Some(self.evidence.timeline(self.collection.cluster(side), &Key::new(CRD, "", &kind.crd_name())))
    }
}
