//! Which pairs rest on which objects of other kinds, so that a change to one wakes them.

use std::collections::{BTreeSet, HashMap};

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    api::KindRef,
    object::{Key, Object, PerSide},
    plan::{self, Relative, Relatives},
    sync::reconcile::Environment,
};

type ObjectId = (KindRef, Key);

/// Empty for a kind that has no relatives.
#[derive(Default)]
pub(super) struct RelationIndex {
    /// The pairs of this kind that each parent names.
    named: TwoWayIndex<ObjectId, Key>,
    /// A hash of all that those pairs ask about each parent. Its status alone does not wake them.
    parent_hashes: HashMap<ObjectId, u64>,
    /// The children and owners that each pair's last reconcile looked up, whether or not they existed.
    looked_up: TwoWayIndex<Key, ObjectId>,
}

/// A many-to-many relation that can be read both ways.
struct TwoWayIndex<A, B> {
    forward: HashMap<A, Vec<B>>,
    backward: HashMap<B, BTreeSet<A>>,
}

impl<A, B> Default for TwoWayIndex<A, B> {
    fn default() -> Self {
        Self { forward: HashMap::new(), backward: HashMap::new() }
    }
}

impl<A: Clone + Ord + std::hash::Hash, B: Clone + Eq + std::hash::Hash> TwoWayIndex<A, B> {
    /// Returns what `from` was linked to before.
    fn replace(&mut self, from: &A, to: Vec<B>) -> Vec<B> {
        let before = self.forward.remove(from).unwrap_or_default();
        for target in &before {
            if let Some(sources) = self.backward.get_mut(target) {
                sources.remove(from);
                if sources.is_empty() {
                    self.backward.remove(target);
                }
            }
        }
        for target in &to {
            self.backward.entry(target.clone()).or_default().insert(from.clone());
        }
        if !to.is_empty() {
            self.forward.insert(from.clone(), to);
        }
        before
    }

    fn leading_to(&self, target: &B) -> impl Iterator<Item = &A> + use<'_, A, B> {
        self.backward.get(target).into_iter().flatten()
    }
}

impl RelationIndex {
    /// An object of a relative kind has changed. Returns the pairs to wake.
    pub fn changed(&mut self, env: &Environment, id: ObjectId) -> Vec<Key> {
        let mut affected: Vec<_> = self.looked_up.leading_to(&id).cloned().collect();
        let rules = &env.kind.rules;
        let Some(parent_rules) = rules.parents.iter().find(|parent| parent.kind == id.0) else {
            return affected;
        };
        let objects = objects_of(env, &id);
        let names = plan::names_given(parent_rules, &objects, &rules.kind);
        let hash = (!names.is_empty()).then(|| {
            // Which side names what matters too: a copy may lag its source.
            let facts = objects.iter().map(|object| {
                let object = object.as_ref()?;
                let given: Vec<_> =
                    parent_rules.related.iter().map(|relation| relation.names(object)).collect();
                Some((
                    given,
                    &object.meta.uid,
                    &object.meta.labels,
                    &object.meta.annotations,
                    object.is_deleting(),
                ))
            });
            xxh3_64(&serde_json::to_vec(&Vec::from_iter(facts)).unwrap_or_default())
        });
        let before = match hash {
            Some(hash) => self.parent_hashes.insert(id.clone(), hash),
            None => self.parent_hashes.remove(&id),
        };
        if before != hash {
            let keys: Vec<_> = names.iter().map(|name| Key::new(id.1.namespace(), name)).collect();
            affected.extend(keys.iter().cloned());
            affected.extend(self.named.replace(&id, keys));
        }
        affected
    }

    /// A list shows no changes, so every parent in `namespace`, gone or not, is read again. The empty name
    /// stands for all namespaces.
    pub fn sweep(&mut self, env: &Environment, namespace: &str) {
        let known =
            self.parent_hashes.keys().filter(|(_, key)| namespace.is_empty() || key.namespace() == namespace);
        let mut parents: BTreeSet<_> = known.cloned().collect();
        for rules in &env.kind.rules.parents {
            parents.extend(
                env.caches
                    .relatives_in(&rules.kind, namespace)
                    .into_iter()
                    .map(|key| (rules.kind.clone(), key)),
            );
        }
        for id in parents {
            self.changed(env, id);
        }
    }

    /// The pair's relatives, as the caches show them now.
    pub fn gather(&mut self, env: &Environment, key: &Key, objects: &PerSide<Option<Object>>) -> Relatives {
        if env.kind.served.relatives.is_empty() {
            return Relatives::default();
        }
        let parent =
            |id: &ObjectId| Relative { kind: id.0.clone(), key: id.1.clone(), objects: objects_of(env, id) };
        let parents = self.named.leading_to(key).map(parent).collect();
        let mut looked_up = BTreeSet::new();
        let relatives = Relatives::gather(&env.kind.rules, key, objects, parents, |side, kind, key| {
            looked_up.insert((kind.clone(), key.clone()));
            env.caches.relative(side, kind, key)
        });
        self.looked_up.replace(key, looked_up.into_iter().collect());
        relatives
    }

    pub fn forget(&mut self, key: &Key) {
        self.looked_up.replace(key, Vec::new());
    }
}

fn objects_of(env: &Environment, (kind, key): &ObjectId) -> PerSide<Option<Object>> {
    PerSide::from_fn(|side| env.caches.relative(side, kind, key))
}
