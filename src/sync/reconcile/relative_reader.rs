//! Reads a pair's relatives from the servers, for the gate and for commands, which do not trust or have caches.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    api::KindRef,
    cluster::Error,
    object::{Key, Object, PerSide, Side},
    plan::{self, Relative, Relatives},
    sync::served::SyncedKind,
};

/// The parents in one namespace, by the names that they give.
type ParentsByName = HashMap<String, Vec<Arc<Relative>>>;

/// Lists each namespace's parents once, so a reader that is kept shows them as they were then.
#[derive(Default)]
pub struct RelativeReader(Mutex<HashMap<String, Arc<OnceCell<Arc<ParentsByName>>>>>);

impl RelativeReader {
    pub async fn read(
        &self,
        kind: &SyncedKind,
        key: &Key,
        objects: &PerSide<Option<Object>>,
    ) -> Result<Relatives, (Side, Error)> {
        let by_name = self.parents(kind, key.namespace()).await?;
        let parents =
            || by_name.get(key.name()).into_iter().flatten().map(|parent| Relative::clone(parent)).collect();
        // Each object that is read may name another, so the search is repeated until it asks for nothing new.
        let mut known = PerSide::<HashMap<(KindRef, Key), Option<Object>>>::default();
        loop {
            let mut missing = Vec::new();
            let relatives = Relatives::gather(&kind.rules, key, objects, parents(), |side, kind, key| {
                let id = (kind.clone(), key.clone());
                let found = known[side].get(&id);
                if found.is_none() {
                    missing.push((side, id));
                }
                found.cloned().flatten()
            });
            if missing.is_empty() {
                return Ok(relatives);
            }
            for (side, id) in missing {
                let mut object = None;
                if let Some(resource) =
                    kind.served.relatives.get(&id.0).and_then(|resources| resources[side].as_ref())
                {
                    let key = kind.rules.scope().key_on(side, &id.1);
                    object = kind
                        .clusters
                        .cluster(side)
                        .get_metadata(resource, &key)
                        .await
                        .map_err(|error| (side, error))?;
                }
                known[side].insert(id, object);
            }
        }
    }

    async fn parents(&self, kind: &SyncedKind, namespace: &str) -> Result<Arc<ParentsByName>, (Side, Error)> {
        let known = self.0.lock().entry(namespace.into()).or_default().clone();
        known.get_or_try_init(|| Self::list_parents(kind, namespace)).await.cloned()
    }

    async fn list_parents(kind: &SyncedKind, namespace: &str) -> Result<Arc<ParentsByName>, (Side, Error)> {
        let (rules, mut by_name) = (&kind.rules, ParentsByName::new());
        for parent in &rules.parents {
            let mut pairs = HashMap::<Key, PerSide<Option<Object>>>::new();
            for side in Side::BOTH {
                let Some(resource) =
                    kind.served.relatives.get(&parent.kind).and_then(|resources| resources[side].as_ref())
                else {
                    continue;
                };
                let selection = resource.within(&rules.scope().name_on(side, namespace));
                for object in
                    kind.clusters.cluster(side).list(&selection).all().await.map_err(|error| (side, error))?
                {
                    let key = Key::new(namespace, &object.meta.name);
                    pairs.entry(key).or_default()[side] = Some(object);
                }
            }
            for (key, objects) in pairs {
                let relative = Arc::new(Relative { kind: parent.kind.clone(), key, objects });
                for name in plan::names_given(parent, &relative.objects, &rules.kind) {
                    by_name.entry(name).or_default().push(relative.clone());
                }
            }
        }
        Ok(Arc::new(by_name))
    }
}
