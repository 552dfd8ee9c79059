//! The other objects that a decision about a parent, or about a related object, rests on.

use std::collections::BTreeSet;

use super::{builtin, spec::rules::KindRules};
use crate::{
    api::{Direction, KindRef, marks},
    object::{Key, Object, PerSide, Side, is_valid_name},
};

/// How many owners may stand between a related object and its parent.
const MAX_OWNERS: usize = 3;

/// All are in the pair's own namespace. A policy with no `related` has none.
#[derive(Clone, Default)]
pub struct Relatives {
    /// The pairs of the parent kinds in which either object names this pair.
    pub parents: Vec<Relative>,
    /// The pairs that this one names. Their objects may have only metadata.
    pub children: Vec<Relative>,
    /// The workspace objects of the kinds in `via` that own this pair's object or a child's.
    pub owners: Vec<(KindRef, Object)>,
}

#[derive(Clone)]
pub struct Relative {
    pub kind: KindRef,
    pub key: Key,
    pub objects: PerSide<Option<Object>>,
}

/// The names of the objects of `kind` that either object of a parent pair gives, its credential's among them.
pub fn names_given(
    parent: &KindRules,
    objects: &PerSide<Option<Object>>,
    kind: &KindRef,
) -> BTreeSet<String> {
    let relations = parent.related.iter().filter(|relation| relation.kind == *kind);
    let mut names: BTreeSet<_> = relations
        .flat_map(|relation| objects.iter().flatten().flat_map(|object| relation.names(object)))
        .collect();
    if let (Some(source), builtin::SECRET) = (&objects.control_plane, kind.group_kind()) {
        names.extend(source.annotation(marks::CREDENTIAL_FROM).map(String::from));
    }
    names
}

impl Relatives {
    /// Finds the children and owners of the pair `key`, by asking `get` for one object at a time.
    pub fn gather(
        rules: &KindRules,
        key: &Key,
        objects: &PerSide<Option<Object>>,
        parents: Vec<Relative>,
        mut get: impl FnMut(Side, &KindRef, &Key) -> Option<Object>,
    ) -> Self {
        let mut relatives = Self { parents, ..Self::default() };
        for relation in &rules.related {
            let parent = if relation.direction == Direction::Down {
                &objects.control_plane
            } else {
                &objects.workspace
            };
            for name in parent.iter().flat_map(|parent| relation.names(parent)) {
                if is_valid_name(&name) && relatives.child(&relation.kind, &name).is_none() {
                    let key = Key::new(key.namespace(), &name);
                    let objects = PerSide::from_fn(|side| get(side, &relation.kind, &key));
                    relatives.children.push(Relative { kind: relation.kind.clone(), key, objects });
                }
            }
        }
        // An object that no parent names needs no proof.
        let own = objects.workspace.iter().take(relatives.parents.len());
        for object in own.chain(relatives.children.iter().flat_map(|child| &child.objects.workspace)) {
            let mut reference = object.controller().cloned();
            for _ in 0..MAX_OWNERS {
                let Some(owner) = reference.take() else { break };
                let owner_kind = KindRef::new(&owner.api_version, &owner.kind);
                let Some(kind) =
                    rules.owner_kinds().find(|kind| kind.group_kind() == owner_kind.group_kind())
                else {
                    break;
                };
                let Some(owner) = get(Side::Workspace, kind, &Key::new(key.namespace(), &owner.name)) else {
                    break;
                };
                reference = owner.controller().cloned();
                relatives.owners.push((kind.clone(), owner));
            }
        }
        relatives
    }

    pub(super) fn child(&self, kind: &KindRef, name: &str) -> Option<&PerSide<Option<Object>>> {
        let child = self.children.iter().find(|child| child.kind == *kind && child.key.name() == name)?;
        Some(&child.objects)
    }

    /// Whether controller owner references lead from `object` to `parent`, by UID, through the kinds in `via`.
    pub(super) fn is_owned_by<'a>(
        &'a self,
        mut object: &'a Object,
        parent: &Object,
        via: &[KindRef],
    ) -> bool {
        for _ in 0..=MAX_OWNERS {
            let Some(reference) = object.controller() else { return false };
            if reference.uid == parent.meta.uid {
                return true;
            }
            let is_owner =
                |(kind, owner): &&(KindRef, Object)| via.contains(kind) && owner.meta.uid == reference.uid;
            let Some((_, owner)) = self.owners.iter().find(is_owner) else { return false };
            object = owner;
        }
        false
    }
}
