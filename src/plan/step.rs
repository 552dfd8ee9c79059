//! One write, with what it is for and what must be checked before it is sent.

use super::{last_applied::DesiredHash, matrix::Writable, spec::scope::Scope};
use crate::{
    api::Problem,
    object::{Key, Propagation, Side, Write},
};

/// What a control-plane write is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Up {
    CreateNamespace,
    LabelNamespace,
    PublishCrd,
    /// Bring the syncer's labels, annotations and finalizer up to date.
    Mark,
    /// Turn a mirror into a source.
    Adopt,
    CreateMirror,
    UpdateMirror,
    /// Turn somebody's intent into a mirror, saving it first.
    Displace,
    /// Delete a mirror that cannot be updated, so that it is made anew.
    ReplaceMirror,
    /// Delete a mirror that has been an orphan for `orphans.deleteAfter`.
    Expire,
    /// Delete the mirror of a related object that has gone, or is no longer related.
    DeleteRelatedMirror,
    /// Delete a related mirror of a kind that the policy no longer has, and so no longer watches.
    DropRelatedMirror,
    Status,
    /// Bring up the part of a status that the control plane accepts.
    PartialStatus,
    /// Let a deleted object go.
    RemoveFinalizer,
    /// Take the syncer's marks off an object that left scope.
    Release,
}

/// What a workspace write is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Down {
    CreateNamespace,
    LabelNamespace,
    /// Make a source's first copy.
    Create,
    /// Make a copy again, for a source that has had one.
    Recreate,
    /// Ask, by a dry run, whether the workspace would accept a copy that can be sent only once.
    TryCreate,
    Update,
    /// Become an owner of an adopted object's fields, changing none of them.
    CoOwn,
    /// Become the only owner of the fields that the next update removes.
    TakeFields,
    /// Relabel the copy `observed`, so that it outlives its source.
    Detach,
    /// Take the `protected` label off a copy that is about to be deleted.
    Unprotect,
    Delete,
}

/// A write that a person asks for with a command. In the workspace it can only change marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manual {
    Mark(Side),
    MarkNamespace(Side),
    CreateNamespace,
    Create,
    Replace,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Up(Up),
    Down(Down),
    Manual(Manual),
}

impl Action {
    pub fn side(self) -> Side {
        match self {
            Self::Up(_) => Side::ControlPlane,
            Self::Down(_) => Side::Workspace,
            Self::Manual(Manual::Mark(side) | Manual::MarkNamespace(side)) => side,
            Self::Manual(Manual::CreateNamespace | Manual::Create | Manual::Replace | Manual::Delete) => {
                Side::ControlPlane
            }
        }
    }

    pub fn creates_namespace(self) -> bool {
        matches!(
            self,
            Self::Up(Up::CreateNamespace)
                | Self::Down(Down::CreateNamespace)
                | Self::Manual(Manual::CreateNamespace)
        )
    }

    /// Whether it is part of a copy's deletion, and so waits for the deletion guard.
    pub fn is_guarded(self) -> bool {
        matches!(self, Self::Down(Down::Unprotect | Down::Delete))
    }

    pub fn copies_status(self) -> bool {
        matches!(self, Self::Up(Up::Status | Up::PartialStatus))
    }

    /// The action in a few words, for logs and previews.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Up(Up::CreateNamespace) | Self::Down(Down::CreateNamespace) => "create namespace",
            Self::Up(Up::LabelNamespace) | Self::Down(Down::LabelNamespace) => "label namespace",
            Self::Up(Up::DeleteRelatedMirror | Up::DropRelatedMirror) => "delete related mirror",
            Self::Up(Up::PublishCrd) => "publish CRD",
            Self::Up(Up::Mark) => "mark",
            Self::Up(Up::Adopt) => "adopt",
            Self::Up(Up::CreateMirror) => "create mirror",
            Self::Up(Up::UpdateMirror) => "update mirror",
            Self::Up(Up::Displace) => "displace",
            Self::Up(Up::ReplaceMirror) => "replace mirror",
            Self::Up(Up::Expire) => "delete orphan",
            Self::Up(Up::Status | Up::PartialStatus) => "copy status",
            Self::Up(Up::RemoveFinalizer) => "finish deletion",
            Self::Up(Up::Release) => "release",
            Self::Down(Down::Create) => "create copy",
            Self::Down(Down::Recreate) => "create copy again",
            Self::Down(Down::TryCreate) => "check copy",
            Self::Down(Down::Update) => "update copy",
            Self::Down(Down::CoOwn) => "share fields",
            Self::Down(Down::TakeFields) => "take fields",
            Self::Down(Down::Detach) => "detach copy",
            Self::Down(Down::Unprotect) => "unprotect copy",
            Self::Down(Down::Delete) => "delete copy",
            Self::Manual(Manual::Mark(_) | Manual::MarkNamespace(_)) => "change marks",
            Self::Manual(Manual::CreateNamespace) => "create namespace",
            Self::Manual(Manual::Create) => "create",
            Self::Manual(Manual::Replace) => "replace",
            Self::Manual(Manual::Delete) => "delete",
        }
    }
}

/// What must be read live before a write that cannot be undone. See `safety::gate`.
#[derive(Clone, Debug, PartialEq)]
pub enum LiveCheck {
    /// The policy, the source and its namespace are as cached, and the source's deletion is not that
    /// of its whole kind. No copy has begun to refer to it as an input.
    DeletionMeant,
    /// The policy, the source and its namespace are as cached.
    StillWanted,
    /// The workspace object does not exist.
    CopyGone,
    /// The policy is as cached, and the workspace object does not exist.
    StillOrphaned,
    /// The policy is as cached, and the workspace object, its last parent or its proof is gone.
    NoLongerRelated,
    /// The kind is a custom one, and the workspace has no CRD for it and does not serve it.
    KindGone,
    /// The policy is as cached, and the control plane would accept this creation.
    Replaceable(Write),
}

/// The object that a step writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub side: Side,
    pub resource: TargetResource,
    /// As `side` spells it, so with the prefix in the control plane.
    pub key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetResource {
    /// The kind that is being synced.
    Synced,
    Namespace,
}

impl Target {
    pub fn object(scope: &Scope, side: Side, pair_key: &Key) -> Self {
        Self { side, resource: TargetResource::Synced, key: scope.key_on(side, pair_key) }
    }

    pub fn namespace(scope: &Scope, side: Side, pair_key: &Key) -> Self {
        Self { side, resource: TargetResource::Namespace, key: scope.namespace_key(side, pair_key) }
    }
}

/// Only the planner can make one, and one that changes content in the workspace only with a [`Writable`].
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    action: Action,
    target: Target,
    write: Write,
    check: Option<LiveCheck>,
    desired_hash: Option<DesiredHash>,
    /// Says more than the action does, for the person who is asked to confirm it.
    description: Option<Box<str>>,
}

impl Step {
    pub(super) fn up(scope: &Scope, pair_key: &Key, action: Up, write: Write) -> Self {
        Self::new(scope, pair_key, Action::Up(action), write)
    }

    pub(super) fn down(scope: &Scope, pair_key: &Key, _: Writable, action: Down, write: Write) -> Self {
        Self::new(scope, pair_key, Action::Down(action), write)
    }

    pub(super) fn manual(
        scope: &Scope,
        pair_key: &Key,
        action: Manual,
        what: impl Into<Box<str>>,
        write: Write,
    ) -> Self {
        Self { description: Some(what.into()), ..Self::new(scope, pair_key, Action::Manual(action), write) }
    }

    fn new(scope: &Scope, pair_key: &Key, action: Action, write: Write) -> Self {
        let labels_namespace = matches!(
            action,
            Action::Up(Up::LabelNamespace)
                | Action::Down(Down::LabelNamespace)
                | Action::Manual(Manual::MarkNamespace(_))
        );
        let target = if action.creates_namespace() || labels_namespace {
            Target::namespace(scope, action.side(), pair_key)
        } else {
            Target::object(scope, action.side(), pair_key)
        };
        // The check follows from the action, so that no caller can forget it.
        let check = match action {
            Action::Down(Down::Delete | Down::Unprotect | Down::Detach) => Some(LiveCheck::DeletionMeant),
            Action::Down(Down::Recreate) => Some(LiveCheck::StillWanted),
            Action::Up(Up::Expire) => Some(LiveCheck::StillOrphaned),
            Action::Up(Up::DeleteRelatedMirror) => Some(LiveCheck::NoLongerRelated),
            _ => None,
        };
        Self { action, target, write, check, desired_hash: None, description: None }
    }

    /// Adds a check that the action does not always need.
    pub(super) fn after(self, check: LiveCheck) -> Self {
        Self { check: Some(check), ..self }
    }

    pub(super) fn with_desired_hash(self, desired_hash: DesiredHash) -> Self {
        Self { desired_hash: Some(desired_hash), ..self }
    }

    /// The same delete, but one that leaves its target's dependents alone.
    pub fn orphaning_dependents(&self) -> Self {
        let mut step = self.clone();
        if let Write::Delete(options) = &mut step.write {
            options["propagationPolicy"] = serde_json::json!(Propagation::Orphan);
        }
        step
    }

    pub fn action(&self) -> Action {
        self.action
    }

    /// What the step does, in a few words.
    pub fn describe(&self) -> &str {
        self.description.as_deref().unwrap_or(self.action.describe())
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn check(&self) -> Option<&LiveCheck> {
        self.check.as_ref()
    }

    pub fn desired_hash(&self) -> Option<DesiredHash> {
        self.desired_hash
    }

    /// The write, to look at or to send as a dry run. A real write takes the gate's `Permit` instead.
    pub fn proposed_write(&self) -> &Write {
        &self.write
    }
}

/// A step that has had its turn in this reconcile, and must not be proposed again in it.
#[derive(Clone, Debug)]
pub struct TriedStep {
    pub action: Action,
    pub outcome: StepOutcome,
}

#[derive(Clone, Debug)]
pub enum StepOutcome {
    /// It was a dry run, which leaves nothing on the objects to show that it has passed.
    Done,
    /// It has to wait, and the pair is reconciled again when it may go.
    Deferred,
    Refused(Refusal),
}

#[derive(Clone, Debug, Default)]
pub struct Refusal {
    /// None if the refusal is not worth showing, or not yet.
    pub problem: Option<Problem>,
    /// The server found the result invalid, as it does when an immutable field changes.
    pub invalid: bool,
    /// The fields that it named.
    pub fields: Vec<String>,
}

impl Refusal {
    pub fn with(problem: Option<Problem>) -> Self {
        Self { problem, ..Self::default() }
    }
}

impl TriedStep {
    pub fn done(action: Action) -> Self {
        Self { action, outcome: StepOutcome::Done }
    }

    pub fn deferred(action: Action) -> Self {
        Self { action, outcome: StepOutcome::Deferred }
    }

    pub fn refused(action: Action, refusal: Refusal) -> Self {
        Self { action, outcome: StepOutcome::Refused(refusal) }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.outcome {
            StepOutcome::Refused(refusal) => Some(refusal),
            StepOutcome::Done | StepOutcome::Deferred => None,
        }
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.refusal()?.problem.as_ref()
    }
}
