//! Every SyncPolicy in the home cluster, whichever shard runs it: claims and overlaps concern them all.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    core::DeserializeGuard,
    runtime::watcher::{self, Event},
};
use tokio::sync::watch;

use crate::{
    api::SyncPolicy,
    backoff,
    cluster::{self, Cluster},
};

pub type Policies = BTreeMap<String, Arc<SyncPolicy>>;

#[derive(Default)]
pub struct PolicyStore {
    /// None until the first list.
    policies: watch::Sender<Option<Policies>>,
    names: watch::Sender<Arc<crate::plan::Peers>>,
}

impl PolicyStore {
    pub fn is_listed(&self) -> bool {
        self.policies.borrow().is_some()
    }

    pub(super) fn policies(&self) -> watch::Receiver<Option<Policies>> {
        self.policies.subscribe()
    }

    pub(super) fn names(&self) -> watch::Receiver<Arc<crate::plan::Peers>> {
        self.names.subscribe()
    }

    /// Follows the policies for ever.
    pub async fn follow(&self, home: &Cluster) {
        let api = Api::<DeserializeGuard<SyncPolicy>>::all(home.client());
        let mut events = watcher::watcher(api, watcher::Config::default().timeout(100)).boxed();
        let (mut known, mut listed) = (BTreeMap::new(), BTreeMap::new());
        let (mut failures, mut complaint) = (0, String::new());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(policy)) => drop(listed.insert(policy.name_any(), readable(policy))),
                Ok(event) => {
                    match event {
                        Event::Apply(policy) => drop(known.insert(policy.name_any(), readable(policy))),
                        Event::Delete(policy) => drop(known.remove(&policy.name_any())),
                        _ => known = std::mem::take(&mut listed),
                    }
                    (failures, complaint) = (0, String::new());
                    self.publish(&known);
                }
                Err(error) => {
                    let message = explain(&error);
                    if message != complaint
                        && !matches!(&error, watcher::Error::WatchError(status) if status.code == 410)
                    {
                        tracing::error!("{message}");
                    }
                    (failures, complaint) = (failures + 1, message);
                    tokio::time::sleep(backoff::delay(failures, backoff::RECONNECT)).await;
                }
            }
        }
    }

    fn publish(&self, known: &BTreeMap<String, Option<Arc<SyncPolicy>>>) {
        self.names.send_if_modified(|names| {
            let peers = crate::plan::Peers::new("syncer-system", known.values().flatten().map(|p| &**p));
            let changed = **names != peers;
            *names = Arc::new(peers);
            changed
        });
        let policies = known.iter().filter_map(|(name, policy)| Some((name.clone(), policy.clone()?)));
        self.policies.send_replace(Some(policies.collect()));
    }
}

/// A policy that a newer CRD allows and this binary cannot read is not run, and keeps its claims.
fn readable(policy: DeserializeGuard<SyncPolicy>) -> Option<Arc<SyncPolicy>> {
    let name = policy.name_any();
    policy
        .0
        .inspect_err(
            |error| tracing::error!(policy = %name, "cannot read the policy; upgrade syncer: {error}"),
        )
        .ok()
        .map(Arc::new)
}

fn explain(error: &watcher::Error) -> String {
    let cause = match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => match status.code {
            404 => {
                return "the home cluster has no SyncPolicy CRD; install it with: syncer crd | kubectl apply -f -".into();
            }
            _ => status.message.clone(),
        },
        other => cluster::root_cause(other),
    };
    format!("cannot watch syncpolicies in the home cluster: {cause}")
}
