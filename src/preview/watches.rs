//! Watches on both sides of a kind, which spare a command a read of each of many pairs.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::Notify;

use crate::{
    cluster::{Health, Informers, Subscription},
    object::{Key, Object, PerSide, Side},
    sync::SyncedKind,
};

/// By the workspace's name for the namespace, which is empty for all.
pub(super) struct Watches(HashMap<String, PerSide<Subscription>>);

impl Watches {
    /// Returns when each watch has been listed, or has failed.
    pub async fn open(kind: &SyncedKind, namespaces: impl IntoIterator<Item = &str>) -> Self {
        let (informers, changed) = (Informers::default(), Arc::new(Notify::new()));
        let subscribe = |side, namespace| {
            let selection = kind.resource(side).within(&kind.rules.scope().name_on(side, namespace));
            let changed = changed.clone();
            informers.subscribe(kind.clusters.cluster(side), selection, move |_| changed.notify_one())
        };
        let watches: HashMap<_, _> = namespaces
            .into_iter()
            .map(|namespace| (namespace.into(), PerSide::from_fn(|side| subscribe(side, namespace))))
            .collect();
        while watches.values().flat_map(PerSide::iter).any(|watch| matches!(watch.health(), Health::Syncing))
        {
            changed.notified().await;
        }
        Self(watches)
    }

    /// The object, if its watch has it and is healthy enough. Only the server can say that it does not exist.
    pub fn object(
        &self,
        kind: &SyncedKind,
        side: Side,
        pair_key: &Key,
        is_good_enough: fn(&Health) -> bool,
    ) -> Option<Object> {
        let watch = &self.0.get(pair_key.namespace()).or_else(|| self.0.get(""))?[side];
        if !is_good_enough(&watch.health()) {
            return None;
        }
        watch.get(&kind.rules.scope().key_on(side, pair_key))?.parse().ok()
    }
}
