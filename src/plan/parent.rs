//! What a full parent asks about the Secrets and ConfigMaps that it names.

use super::{
    input::PlanInput,
    matrix::Label,
    related::{is_credential_of, proves},
    scope_check,
    spec::relation::Relation,
};
use crate::{
    api::{Direction, Problem, ProblemReason, marks::Marks},
    object::{Key, Object, PerSide, Side, is_valid_name},
};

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
        if Marks::of(object).is_mirror()
            || object.is_deleting()
            || is_credential_of(Some(source), &key)
            || is_never_synced(input, relation, &key, objects)
        {
            continue;
        }
        let Some(Problem { reason, message }) =
            problem_of_input(input, &key, object, objects.workspace.as_ref())
        else {
            if Marks::of(objects.workspace.as_ref()).resource_id.is_none() {
                state = Inputs::Pending;
            }
            continue;
        };
        let message =
            format!("no copy is made while its input, {} {name}, has a problem: {message}", relation.kind);
        return Inputs::Blocked(Problem::new(reason, message));
    }
    state
}

/// What keeps an input from going down. Not every problem is written on its `source`.
fn problem_of_input(
    parent: &PlanInput<'_>,
    key: &Key,
    source: &Object,
    copy: Option<&Object>,
) -> Option<Problem> {
    let identity = &parent.rules.identity;
    if let Some(other) = other_holder(parent, source) {
        return Some(Problem::new(ProblemReason::ClaimedElsewhere, format!("SyncPolicy {other} holds it")));
    }
    let marked = Marks::of(source).problem();
    if let Some(problem) = marked.or_else(|| identity.foreign_id(Side::ControlPlane, key, source)) {
        return Some(problem);
    }
    if Label::of_workspace(Some(source), Some(copy?)) == Label::Full {
        return identity.foreign_id(Side::Workspace, key, copy?);
    }
    let message = "the workspace has an object of that name that is not a copy; choose another name, or label \
                   the workspace object full";
    Some(Problem::new(ProblemReason::ModeNotAllowed, message))
}

/// Another policy that holds the input. It would delete the input with no regard for this parent.
fn other_holder<'a>(parent: &PlanInput<'_>, source: &'a Object) -> Option<&'a str> {
    Marks::of(source).policy.filter(|name| *name != parent.rules.identity.policy && parent.peers.exists(name))
}

/// The problem of a full parent with the objects that it names, if it has one.
pub fn problem(input: &PlanInput<'_>, source: &Object) -> Option<Problem> {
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
    for (relation, name, objects) in children(input, Direction::Down, source) {
        let held = objects.control_plane.as_ref().filter(|object| !Marks::of(*object).is_mirror());
        if let Some(other) = held.and_then(|object| other_holder(input, object)) {
            let message = format!(
                "SyncPolicy {other} holds its input, {} {name}, and may delete that while it is in use; name another, \
                 or sync both kinds with one policy",
                relation.kind
            );
            return Some(Problem::new(ProblemReason::ClaimedElsewhere, message));
        }
    }
    for (relation, name, objects) in children(input, Direction::Up, copy) {
        let Some(object) = &objects.workspace else { continue };
        if relation.is_covered_by_kinds(object) {
            continue;
        }
        let kind = &relation.kind;
        if !proves(input.relatives, relation, object, copy) {
            let why = match object.controller() {
                None => "has no controller owner, so it is not mirrored; have the controller that makes it set one".into(),
                Some(owner) => format!(
                    "belongs to {} {} and not to this object, so it is not mirrored; name one that this object's \
                     controller makes, or list the kinds in between in via",
                    owner.kind, owner.name
                ),
            };
            let message = format!("{kind} {name} in the workspace {why}");
            return Some(Problem::new(ProblemReason::RelatedNotOwned, message));
        }
        if objects.control_plane.as_ref().is_some_and(|other| Marks::of(other).related_to.is_none()) {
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
    let objects = Side::BOTH.map(|side| objects[side].as_ref());
    scope_check::never_synced(parent, &relation.kind, key, objects).is_some()
}
