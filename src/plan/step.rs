//! One write, with what it is for and what must be checked before it is sent.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::matrix::Writable;
use crate::{
    api::{Problem, marks},
    object::{Object, Side, Write, fields},
};

/// What a control-plane write is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Up {
    CreateNamespace,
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
    Status,
    /// Let a deleted object go.
    RemoveFinalizer,
    /// Take the syncer's marks off an object that left scope.
    Release,
}

/// What a workspace write is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Down {
    CreateNamespace,
    Create,
    Update,
    /// Become an owner of an adopted object's fields, changing none of them.
    CoOwn,
    /// Become the only owner of the fields that the next update removes.
    TakeFields,
    /// Relabel the copy `observed`, so that it outlives its source.
    Detach,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Up(Up),
    Down(Down),
}

impl Action {
    pub fn side(self) -> Side {
        match self {
            Self::Up(_) => Side::ControlPlane,
            Self::Down(_) => Side::Workspace,
        }
    }

    pub fn creates_namespace(self) -> bool {
        matches!(self, Self::Up(Up::CreateNamespace) | Self::Down(Down::CreateNamespace))
    }

    /// The action in a few words, for logs and previews.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Up(Up::CreateNamespace) | Self::Down(Down::CreateNamespace) => "create namespace",
            Self::Up(Up::Mark) => "mark",
            Self::Up(Up::Adopt) => "adopt",
            Self::Up(Up::CreateMirror) => "create mirror",
            Self::Up(Up::UpdateMirror) => "update mirror",
            Self::Up(Up::Displace) => "displace",
            Self::Up(Up::ReplaceMirror) => "replace mirror",
            Self::Up(Up::Expire) => "delete orphan",
            Self::Up(Up::Status) => "copy status",
            Self::Up(Up::RemoveFinalizer) => "finish deletion",
            Self::Up(Up::Release) => "release",
            Self::Down(Down::Create) => "create copy",
            Self::Down(Down::Update) => "update copy",
            Self::Down(Down::CoOwn) => "share fields",
            Self::Down(Down::TakeFields) => "take fields",
            Self::Down(Down::Detach) => "detach copy",
            Self::Down(Down::Delete) => "delete copy",
        }
    }
}

/// A live read that must agree with the caches before a write that cannot be taken back.
#[derive(Clone, Debug, PartialEq)]
pub enum LiveCheck {
    /// The source and its namespace are as cached, and its CRD is not being deleted.
    DeletionMeant,
    /// The workspace object does not exist.
    CopyGone,
    /// The workspace has no CRD for the kind.
    CrdGone,
    /// The control plane would accept this replacement.
    Accepted(Write),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub write: Write,
    pub check: Option<LiveCheck>,
    pub desired_hash: Option<DesiredHash>,
}

impl Step {
    pub(super) fn up(action: Up, write: Write) -> Self {
        Self { action: Action::Up(action), write, check: None, desired_hash: None }
    }

    pub(super) fn down(_: Writable, action: Down, write: Write) -> Self {
        Self { action: Action::Down(action), write, check: None, desired_hash: None }
    }

    pub(super) fn after(self, check: LiveCheck) -> Self {
        Self { check: Some(check), ..self }
    }

    pub(super) fn with_desired_hash(self, desired_hash: DesiredHash) -> Self {
        Self { desired_hash: Some(desired_hash), ..self }
    }
}

/// A step that was tried in this pass, or held back, and must not be proposed again in it.
#[derive(Clone, Debug)]
pub struct RefusedStep {
    pub action: Action,
    pub problem: Option<Problem>,
    /// The server found the result invalid, as it does when an immutable field changes.
    pub invalid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Content,
    Status,
    Marks,
}

/// A digest of the content, status or marks that a step asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DesiredHash {
    pub part: Part,
    digest: u64,
}

impl DesiredHash {
    pub(super) fn new(part: Part, wanted: &impl Serialize) -> Self {
        Self { part, digest: digest(wanted) }
    }

    /// Whether we settle for what the server makes of it. Marks must be exactly as asked.
    pub fn accepts_server_changes(self) -> bool {
        self.part != Part::Marks
    }

    /// A digest of this wish together with what `object` holds of it.
    pub fn outcome(self, object: &Object) -> u64 {
        let meta = &object.meta;
        match self.part {
            Part::Status => digest(&(self.digest, &meta.uid, &object.status)),
            Part::Marks => {
                digest(&(self.digest, &meta.uid, &meta.labels, &meta.annotations, &meta.finalizers))
            }
            Part::Content => {
                let annotations: Vec<_> =
                    meta.annotations.iter().filter(|(key, _)| *key != marks::PROBLEM).collect();
                let owned = meta
                    .managed_fields
                    .iter()
                    .find(|entry| fields::is_ours(entry))
                    .map(|ours| &ours.fields_v1);
                digest(&(self.digest, &meta.uid, &meta.labels, annotations, &object.body, owned))
            }
        }
    }
}

/// What the server made of our last wishes. Defaults and admission may leave an object different
/// from what was asked for; asking again would change nothing, for ever.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastApplied([u64; 2]);

impl LastApplied {
    pub fn record(&mut self, desired_hash: DesiredHash, result: &Object) {
        if desired_hash.accepts_server_changes() {
            self.0[desired_hash.part as usize] = desired_hash.outcome(result);
        }
    }

    pub(super) fn covers(&self, desired_hash: DesiredHash, object: &Object) -> bool {
        self.0[desired_hash.part as usize] == desired_hash.outcome(object)
    }
}

pub(super) fn digest(value: &impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(value).unwrap_or_default())
}
