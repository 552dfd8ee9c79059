//! Related objects: the Secrets and ConfigMaps that a full parent brings into scope.
//!
//! Such an object is an ordinary pair of its own kind. This file answers what that pair asks about its
//! parents. `parent` has the other direction.

use std::collections::BTreeSet;

use super::{
    input::PlanInput,
    matrix::{Behaviour, Label},
    relatives::Relatives,
    request,
    scope_check::{self, ScopeCheck},
    spec::{
        claim::{PolicyIdentity, ResourceId},
        relation::Relation,
        rules::KindRules,
    },
    step::{Step, Up},
};
use crate::{
    api::{
        Direction, KindRef, Mode, Problem, ProblemReason, ReconcilePolicy,
        marks::{self, Marks},
    },
    object::{Key, Object, Side},
};

/// What a pair is to its parents.
#[derive(Debug, PartialEq)]
pub enum RelatedRole {
    /// Nothing, or `kinds` covers it in the same mode anyway.
    Unrelated,
    /// It goes down.
    Input,
    /// It comes up.
    Output(RelatedOutput),
    /// It is our mirror of an object that has gone, that no parent names and owns any longer, or whose
    /// `related` entry has been removed.
    FormerOutput,
}

#[derive(Debug, PartialEq)]
pub struct RelatedOutput {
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
        && !Marks::of(source).has_been_mirrored()
        && pair.rules.covers(Mode::Full, source)
        && scope_check::check_place(pair) == ScopeCheck::InScope
        && pair.control_plane_claim().is_none()
        && pair.workspace_claim().is_none()
}

pub fn role(input: &PlanInput<'_>) -> RelatedRole {
    let rules = input.rules;
    let related_mirror = input.control_plane.filter(|object| Marks::of(*object).related_to.is_some());
    if rules.parents.is_empty() && related_mirror.is_none() {
        return RelatedRole::Unrelated;
    }
    if let (Some(source), None) = (input.control_plane, related_mirror) {
        return if !rules.covers(Mode::Full, source) && is_input(input, source) {
            RelatedRole::Input
        } else {
            RelatedRole::Unrelated
        };
    }
    if input.workspace.or(related_mirror).is_some_and(|object| rules.covers(Mode::Observed, object)) {
        return RelatedRole::Unrelated;
    }
    if let Some(output) = output(input) {
        return RelatedRole::Output(output);
    }
    match related_mirror {
        Some(mirror) if is_former_output(input, mirror) => RelatedRole::FormerOutput,
        None if is_copy_of_input(input) => RelatedRole::Input,
        Some(_) | None => RelatedRole::Unrelated,
    }
}

/// The step that deletes `object`, if it is the policy's related mirror and the policy has dropped its `kind`.
/// A release would leave a password behind that nothing keeps current or ever removes.
pub fn drop_mirror(
    identity: &PolicyIdentity,
    kind: &KindRef,
    pair_key: &Key,
    object: &Object,
) -> Option<Step> {
    if !is_our_related_mirror(identity, pair_key, object) || object.is_deleting() {
        return None;
    }
    Some(Step::up(&identity.scope, pair_key, Up::DropRelatedMirror, request::delete_mirror(kind, object)))
}

/// Somebody's renamed copy of a mirror has all its marks, but not its own id.
fn is_our_related_mirror(identity: &PolicyIdentity, pair_key: &Key, object: &Object) -> bool {
    Marks::of(object).related_to.is_some()
        && identity.owns(pair_key, object)
        && ResourceId::of(object).is_some_and(|id| id.belongs_to(Side::ControlPlane, object))
}

/// Whether `mirror`, which no parent brings into scope, should be deleted and not only released.
fn is_former_output(input: &PlanInput<'_>, mirror: &Object) -> bool {
    if !is_our_related_mirror(&input.rules.identity, input.key, mirror) {
        return false;
    }
    // A parent that has only left the policy's scope has been released, and so is its mirror.
    let is_out_of_scope = |Naming { parent, .. }: &Naming<'_>| {
        let is_selected = parent.control_plane.is_none_or(|source| parent.rules.covers(Mode::Full, source));
        matches!(parent.behaviour(), Behaviour::Full(_))
            && (!is_selected || scope_check::check_place(parent) != ScopeCheck::InScope)
    };
    let parent_has_left = namings(input, Direction::Up, Side::Workspace).iter().any(is_out_of_scope);
    input.workspace.is_none() || !parent_has_left
}

/// Whether the policy still has parents of `kind` that name this kind's objects in `direction`.
fn is_parent_kind(rules: &KindRules, kind: &str, direction: Direction) -> bool {
    let parents = rules.parents.iter().filter(|parent| parent.kind.to_string() == kind);
    parents
        .flat_map(|parent| &parent.related)
        .any(|relation| relation.kind == rules.kind && relation.direction == direction)
}

fn is_input(input: &PlanInput<'_>, source: &Object) -> bool {
    if !input.rules.is_related(Direction::Down) {
        return false;
    }
    if Marks::of(source).is_mirror() {
        // `syncer adopt` imports a lost source as a mirror.
        return Marks::of(source).has_been_mirrored() && is_copy_of_input(input);
    }
    !senders(input).is_empty()
        || recorded_parent_kinds(source).any(|kind| is_parent_kind(input.rules, kind, Direction::Down))
}

/// Whether the workspace object was sent as an input, for a parent's copy that still names it.
fn is_copy_of_input(input: &PlanInput<'_>) -> bool {
    let is_copy = |object: Option<&Object>| {
        Label::of(object) == Label::Full
            && object.is_some_and(|object| {
                ResourceId::of(object).is_some_and(|id| id.belongs_to(Side::Workspace, object))
            })
    };
    is_copy(input.workspace)
        && input
            .workspace
            .is_some_and(|copy| !input.rules.covers(Mode::Full, copy) && copy.controller().is_none())
        && namings(input, Direction::Down, Side::Workspace)
            .iter()
            .any(|naming| is_copy(naming.parent.workspace))
}

/// The parents that send the pair down now.
fn senders<'a>(input: &PlanInput<'a>) -> Vec<Naming<'a>> {
    let mut senders = namings(input, Direction::Down, Side::ControlPlane);
    senders.retain(|Naming { parent, .. }| {
        is_full(parent)
            && parent.reconcile_policy() != ReconcilePolicy::Skip
            && !parent.control_plane.is_some_and(Object::is_deleting)
            && !is_credential_of(parent.control_plane, input.key)
    });
    senders
}

/// The kinds of the parents that have sent `source` before. A renamed copy of an input has none.
fn recorded_parent_kinds(source: &Object) -> impl Iterator<Item = &str> {
    let is_its_own = ResourceId::of(source).is_some_and(|id| id.belongs_to(Side::ControlPlane, source));
    let recorded = if is_its_own { source.annotation(marks::INPUT) } else { None };
    recorded.into_iter().flat_map(|kinds| kinds.split(','))
}

/// The kinds for an input's annotation: those of all the parents that have ever sent it.
pub fn parent_kinds(input: &PlanInput<'_>) -> Vec<String> {
    let mut parents = senders(input);
    if parents.is_empty() {
        parents = namings(input, Direction::Down, Side::Workspace);
    }
    let mut kinds: BTreeSet<_> = parents.iter().map(|naming| naming.parent.rules.kind.to_string()).collect();
    kinds.extend(input.control_plane.into_iter().flat_map(recorded_parent_kinds).map(String::from));
    kinds.into_iter().collect()
}

/// The problem, if one parent names the pair as its input while another uses it as its credential.
pub fn credential_problem(input: &PlanInput<'_>) -> Option<Problem> {
    let mut parents = input.relatives.parents.iter();
    let user = parents.find(|parent| {
        input.rules.is_secret() && is_credential_of(parent.objects.control_plane.as_ref(), input.key)
    })?;
    let message = format!(
        "it is the credential of {} {}, and a credential is never sent; name another Secret as the input",
        user.kind.kind,
        user.key.name()
    );
    Some(Problem::new(ProblemReason::ModeNotAllowed, message))
}

pub(super) fn is_credential_of(parent: Option<&Object>, key: &Key) -> bool {
    parent.is_some_and(|source| source.annotation(marks::CREDENTIAL_FROM) == Some(key.name()))
}

fn output(input: &PlanInput<'_>) -> Option<RelatedOutput> {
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
    if parents.is_empty() { None } else { Some(RelatedOutput { parents: parents.join(","), keys }) }
}

pub(super) fn proves(relatives: &Relatives, relation: &Relation, object: &Object, copy: &Object) -> bool {
    !relation.require_owner || relatives.is_owned_by(object, copy, &relation.via)
}

/// Who in the workspace still refers to a deleted input.
#[derive(Debug, PartialEq)]
pub enum InputUse {
    Unused,
    /// The copies of these parents, whose sources may yet delete them or drop the reference.
    ByCopy(Vec<String>),
    /// An object that has outlived its source, so the input must outlive its own.
    ForGood,
}

pub fn input_use(input: &PlanInput<'_>) -> InputUse {
    let Some(source) = input.control_plane else { return InputUse::Unused };
    let mut users = namings(input, Direction::Down, Side::Workspace);
    if input.rules.covers(Mode::Full, source) {
        // `kinds` decides, so it is deleted like any other object. It only lets a deleted parent's copy go first.
        users.retain(|user| {
            is_full(&user.parent) && user.parent.control_plane.is_some_and(Object::is_deleting)
        });
    } else {
        // The copies of a kind that has left the policy can no longer be seen, and may still use it.
        let may_have_unseen_user =
            recorded_parent_kinds(source).any(|kind| !is_parent_kind(input.rules, kind, Direction::Down));
        if may_have_unseen_user || users.iter().any(|user| !is_full(&user.parent)) {
            return InputUse::ForGood;
        }
    }
    if users.is_empty() {
        return InputUse::Unused;
    }
    let name =
        |Naming { parent, .. }: &Naming<'_>| format!("{} {}", parent.rules.kind.kind, parent.key.name());
    InputUse::ByCopy(users.iter().map(name).collect())
}
