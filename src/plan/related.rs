//! Related objects: the Secrets and ConfigMaps that a full parent brings into scope.
//!
//! Such an object is an ordinary pair of its own kind. This file answers what that pair asks about its
//! parents, and what a parent asks about the objects that it names.

use std::collections::BTreeSet;

use super::{
    builtin,
    input::PlanInput,
    matrix::{Behaviour, Label},
    relatives::Relatives,
    scope_check::{self, ScopeCheck},
    spec::relation::{Relation, is_valid_name},
};
use crate::{
    api::{Direction, Mode, Problem, ProblemReason, ReconcilePolicy, marks},
    object::{Key, Object, PerSide, Side},
};

/// What a pair is to its parents.
#[derive(Debug, PartialEq)]
pub enum Role {
    /// Nothing, or `kinds` covers it in the same mode anyway.
    Unrelated,
    /// It goes down.
    Input,
    /// It comes up.
    Output(Output),
    /// It is our mirror of an object that has gone, or that no parent names and owns any longer.
    FormerOutput,
}

#[derive(Debug, PartialEq)]
pub struct Output {
    /// The value of the mirror's annotation `related-to`.
    pub parents: String,
    /// None for all.
    pub keys: Option<BTreeSet<String>>,
}

/// A parent pair, and one of its relations that names the pair in question.
struct Naming<'a> {
    parent: PlanInput<'a>,
    relation: &'a Relation,
}

/// The parents whose object on `side` names the pair in `direction`.
fn namings<'a>(input: &PlanInput<'a>, direction: Direction, side: Side) -> Vec<Naming<'a>> {
    static NO_RELATIVES: Relatives =
        Relatives { parents: Vec::new(), children: Vec::new(), owners: Vec::new() };
    let mut found = Vec::new();
    for relative in &input.relatives.parents {
        let Some(rules) = input.rules.parents.iter().find(|rules| rules.kind == relative.kind) else {
            continue;
        };
        let Some(object) = &relative.objects[side] else { continue };
        let parent = PlanInput {
            rules,
            key: &relative.key,
            control_plane: relative.objects.control_plane.as_ref(),
            workspace: relative.objects.workspace.as_ref(),
            tombstone: None,
            relatives: &NO_RELATIVES,
            ..*input
        };
        for relation in &rules.related {
            if relation.kind == input.rules.kind
                && relation.direction == direction
                && relation.names(object).contains(input.key.name())
            {
                found.push(Naming { parent, relation });
            }
        }
    }
    found
}

/// Whether the pair is a full one of this policy, with a source that is no longer a mirror.
fn is_full(pair: &PlanInput<'_>) -> bool {
    let Some(source) = pair.control_plane else { return false };
    matches!(pair.behaviour(), Behaviour::Full(_))
        && source.annotation(marks::MIRRORED_UID).is_none()
        && pair.rules.covers(Mode::Full, source)
        && scope_check::check_place(pair) == ScopeCheck::InScope
        && pair.control_plane_claim().is_none()
        && pair.workspace_claim().is_none()
}

pub fn role(input: &PlanInput<'_>) -> Role {
    let rules = input.rules;
    if rules.parents.is_empty() {
        return Role::Unrelated;
    }
    let related_mirror = input.control_plane.filter(|object| object.annotation(marks::RELATED_TO).is_some());
    if let (Some(source), None) = (input.control_plane, related_mirror) {
        return if !rules.covers(Mode::Full, source) && is_input(input, source) {
            Role::Input
        } else {
            Role::Unrelated
        };
    }
    if input.workspace.or(related_mirror).is_some_and(|object| rules.covers(Mode::Observed, object)) {
        return Role::Unrelated;
    }
    if let Some(output) = output(input) {
        return Role::Output(output);
    }
    match related_mirror {
        Some(mirror) if rules.is_related(Direction::Up) && rules.identity.owns(input.key, mirror) => {
            Role::FormerOutput
        }
        _ => Role::Unrelated,
    }
}

fn is_input(input: &PlanInput<'_>, source: &Object) -> bool {
    if is_mirror(source) || !input.rules.is_related(Direction::Down) {
        return false;
    }
    let is_sender = |Naming { parent, .. }: &Naming<'_>| {
        is_full(parent)
            && parent.reconcile_policy() != ReconcilePolicy::Skip
            && !parent.control_plane.is_some_and(Object::is_deleting)
            && !is_credential_of(parent, input.key)
    };
    source.annotation(marks::INPUT).is_some()
        || namings(input, Direction::Down, Side::ControlPlane).iter().any(is_sender)
}

fn is_mirror(object: &Object) -> bool {
    [marks::MIRRORED_UID, marks::RELATED_TO].iter().any(|key| object.annotation(key).is_some())
        || Label::of(Some(object)) == Label::Observed
}

fn is_credential_of(parent: &PlanInput<'_>, key: &Key) -> bool {
    parent.control_plane.is_some_and(|source| source.annotation(marks::CREDENTIAL_FROM) == Some(key.name()))
}

fn output(input: &PlanInput<'_>) -> Option<Output> {
    let object = input.workspace?;
    let (mut parents, mut keys) = (BTreeSet::new(), Some(BTreeSet::new()));
    for Naming { parent, relation } in namings(input, Direction::Up, Side::Workspace) {
        if is_full(&parent) && proves(input.relatives, relation, object, parent.workspace?) {
            parents.insert(format!("{}/{}", parent.rules.kind, parent.key.name()));
            match (&mut keys, &relation.keys) {
                (Some(keys), Some(more)) => keys.extend(more.iter().cloned()),
                _ => keys = None,
            }
        }
    }
    // Thousands of parents may share an object that needs no owner, and annotations have a size limit.
    let parents: Vec<_> = parents.into_iter().take(16).collect();
    if parents.is_empty() { None } else { Some(Output { parents: parents.join(","), keys }) }
}

fn proves(relatives: &Relatives, relation: &Relation, object: &Object, copy: &Object) -> bool {
    !relation.require_owner || relatives.is_owned_by(object, copy, &relation.via)
}

/// Who in the workspace still refers to a deleted input.
#[derive(Debug, PartialEq)]
pub enum InputUse {
    Unused,
    /// The copy of this parent, whose source may yet delete it or drop the reference.
    ByCopy(String),
    /// An object that has outlived its source, so the input must outlive its own.
    ForGood,
}

pub fn input_use(input: &PlanInput<'_>) -> InputUse {
    let users = namings(input, Direction::Down, Side::Workspace);
    if users.iter().any(|user| !is_full(&user.parent)) {
        return InputUse::ForGood;
    }
    match users.first() {
        Some(Naming { parent, .. }) => {
            InputUse::ByCopy(format!("{} {}", parent.rules.kind.kind, parent.key.name()))
        }
        None => InputUse::Unused,
    }
}

/// Whether a parent's copy can be made.
pub enum Inputs {
    Ready,
    /// An input is on its way down. Its arrival wakes the parent.
    Pending,
    Blocked(Problem),
}

/// The state of the inputs that the parent `source` names. One that is missing holds nothing up.
pub fn inputs(input: &PlanInput<'_>, source: &Object) -> Inputs {
    let mut state = Inputs::Ready;
    for (relation, name, objects) in children(input, Direction::Down, source) {
        let key = Key::new(input.key.namespace(), &name);
        let Some(object) = &objects.control_plane else { continue };
        if is_mirror(object)
            || object.is_deleting()
            || is_credential_of(input, &key)
            || is_never_synced(input, relation, &key, objects)
        {
            continue;
        }
        let is_sent =
            objects.workspace.as_ref().is_some_and(|copy| copy.annotation(marks::RESOURCE_ID).is_some());
        let identity = &input.rules.identity;
        let holder =
            object.label(marks::POLICY).filter(|name| *name != identity.policy && input.peers.exists(name));
        let problem = match object.annotation(marks::PROBLEM).and_then(Problem::parse) {
            Some(problem) => Some(problem),
            None if is_sent => continue,
            None => match holder {
                Some(other) => Some(Problem::new(
                    ProblemReason::ClaimedElsewhere,
                    format!("SyncPolicy {other} holds it"),
                )),
                None => identity.foreign_id(Side::ControlPlane, &key, object),
            },
        };
        let Some(Problem { reason, message }) = problem else {
            state = Inputs::Pending;
            continue;
        };
        let message =
            format!("no copy is made while its input, {} {name}, has a problem: {message}", relation.kind);
        return Inputs::Blocked(Problem::new(reason, message));
    }
    state
}

/// The problem of a full parent with the objects that it names, if it has one.
pub fn problem_of_parent(input: &PlanInput<'_>, source: &Object) -> Option<Problem> {
    for relation in &input.rules.related {
        let parent = if relation.direction == Direction::Down { Some(source) } else { input.workspace };
        if let Some(name) =
            parent.into_iter().flat_map(|parent| relation.names(parent)).find(|name| !is_valid_name(name))
        {
            let message = format!(
                "it names the {} {name:?}, which is not a valid name; correct that field",
                relation.kind
            );
            return Some(Problem::new(ProblemReason::Rejected, message));
        }
    }
    let copy = input.workspace?;
    for (relation, name, objects) in children(input, Direction::Up, copy) {
        let Some(object) = &objects.workspace else { continue };
        if relation.is_covered_by_kinds(object) {
            continue;
        }
        let kind = &relation.kind;
        if !proves(input.relatives, relation, object, copy) {
            let message = format!(
                "{kind} {name} in the workspace does not belong to this object, so it is not mirrored; name one \
                 that this object's controller makes"
            );
            return Some(Problem::new(ProblemReason::RelatedNotOwned, message));
        }
        if objects.control_plane.as_ref().is_some_and(|other| other.annotation(marks::RELATED_TO).is_none()) {
            let message = format!(
                "the control plane has a {kind} {name} of its own, so the workspace's is not mirrored; delete it \
                 there, or choose another name"
            );
            return Some(Problem::new(ProblemReason::Shadowed, message));
        }
    }
    None
}

/// The pairs that `parent` names in `direction`.
fn children<'a>(
    input: &PlanInput<'a>,
    direction: Direction,
    parent: &Object,
) -> Vec<(&'a Relation, String, &'a PerSide<Option<Object>>)> {
    let mut found = Vec::new();
    for relation in input.rules.related.iter().filter(|relation| relation.direction == direction) {
        for name in relation.names(parent) {
            if let Some(objects) = input.relatives.child(&relation.kind, &name) {
                found.push((relation, name, objects));
            }
        }
    }
    found
}

fn is_never_synced(
    parent: &PlanInput<'_>,
    relation: &Relation,
    key: &Key,
    objects: &PerSide<Option<Object>>,
) -> bool {
    let is_credential =
        relation.kind.group_kind() == builtin::SECRET && parent.peers.names_secret(parent.rules.scope(), key);
    let is_excluded = |object: &Object| {
        object.label(marks::IGNORE) == Some("true") || builtin::is_cluster_own(&relation.kind, object)
    };
    is_credential || objects.iter().flatten().any(is_excluded)
}
