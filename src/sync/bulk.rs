//! Keeps the log of each kind's deletions, which all the policies of a set share.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::served::SyncedKind;
use crate::{
    api::{
        KindRef, State, SyncPolicy,
        marks::{self, Marks},
    },
    cluster::{Error, ErrorKind, Selection},
    object::{Object, Side},
    plan::{DeletionLog, Peers},
};

const CONCURRENT_LISTS: usize = 16;

/// Whose deletions count together.
#[derive(Clone, PartialEq, Eq, Hash)]
enum BulkGroup {
    Policy(String),
    Set(String),
}

/// The logs that are in use in this process.
#[derive(Default)]
pub struct DeletionLogs(Mutex<HashMap<(BulkGroup, KindRef), Weak<SharedLog>>>);

impl DeletionLogs {
    pub(super) fn of(&self, policy: &SyncPolicy, kind: &KindRef) -> Arc<SharedLog> {
        let group = match policy.labels().get(marks::SET) {
            Some(set) => BulkGroup::Set(set.clone()),
            None => BulkGroup::Policy(policy.name_any()),
        };
        let mut logs = self.0.lock();
        logs.retain(|_, log| log.strong_count() > 0);
        let id = (group.clone(), kind.clone());
        if let Some(log) = logs.get(&id).and_then(Weak::upgrade) {
            return log;
        }
        let log = Arc::new(SharedLog { group, log: Mutex::default(), listed_at: Default::default() });
        logs.insert(id, Arc::downgrade(&log));
        log
    }
}

pub(super) struct SharedLog {
    group: BulkGroup,
    log: Mutex<DeletionLog>,
    /// When the last complete list began. It is locked while a list is under way.
    listed_at: tokio::sync::Mutex<Option<Instant>>,
}

impl SharedLog {
    /// Takes in a deleted source, and says whether it is known to be one of a bulk.
    pub fn note(&self, source: &Object) -> bool {
        let mut log = self.log.lock();
        log.note(source, Instant::now().into_std());
        log.is_in_bulk(source)
    }

    /// Takes in every deleted source that the control plane had at some moment after `not_before`.
    ///
    /// The watches would not do: one may lag, and another policy of the set may be in another shard, or
    /// not running at all.
    pub async fn complete(&self, kind: &SyncedKind, peers: &Peers, not_before: Instant) -> Result<(), Error> {
        let mut listed_at = self.listed_at.lock().await;
        if listed_at.is_some_and(|began| began >= not_before) {
            return Ok(());
        }
        let began = Instant::now();
        match self.list(kind, peers, "").await {
            // With named namespaces, the credential may have only Roles.
            Err(error) if error.kind() == ErrorKind::MissingRight => {
                let Some(namespaces) = self.namespaces(kind, peers) else { return Err(error) };
                let list = async |namespace: String| match self.list(kind, peers, &namespace).await {
                    // A namespace that does not exist has no Role, and the others' deletions must not wait for it.
                    Err(error) if error.kind() == ErrorKind::MissingRight => Ok(()),
                    outcome => outcome,
                };
                stream::iter(namespaces)
                    .map(list)
                    .buffer_unordered(CONCURRENT_LISTS)
                    .try_collect::<()>()
                    .await?;
            }
            outcome => outcome?,
        }
        *listed_at = Some(began);
        Ok(())
    }

    /// The group's control-plane namespaces, if it names them all.
    fn namespaces(&self, kind: &SyncedKind, peers: &Peers) -> Option<Vec<String>> {
        if !kind.resource(Side::ControlPlane).namespaced {
            return None;
        }
        let scopes = match &self.group {
            BulkGroup::Policy(_) => vec![kind.rules.scope()],
            BulkGroup::Set(set) => peers.scopes_in_set(set).collect(),
        };
        let mut namespaces = Vec::new();
        for scope in scopes {
            namespaces.extend(scope.named()?.iter().map(|name| scope.name_on(Side::ControlPlane, name)));
        }
        Some(namespaces)
    }

    async fn list(&self, kind: &SyncedKind, peers: &Peers, namespace: &str) -> Result<(), Error> {
        let identity = &kind.rules.identity;
        let mut labels = format!("{}={}", marks::STATE, State::Full.as_str());
        if let BulkGroup::Policy(name) = &self.group {
            labels = format!("{labels},{}={name}", marks::POLICY);
        }
        let is_in_group = |source: &Object| match &self.group {
            // Agents in two workspaces may share a policy's name.
            BulkGroup::Policy(_) => {
                let pair_key = identity.scope.pair_of(Side::ControlPlane, &source.key());
                pair_key.is_some_and(|key| identity.owns(&key, source))
            }
            BulkGroup::Set(set) => Marks::of(source).policy.is_some_and(|name| peers.is_in_set(name, set)),
        };
        let selection =
            Selection { labels: Some(labels), ..kind.resource(Side::ControlPlane).within(namespace) };
        let visit = |source: Object| {
            if source.is_deleting() && is_in_group(&source) {
                self.note(&source);
            }
        };
        kind.clusters.control_plane.visit_metadata(&selection, visit).await
    }
}
