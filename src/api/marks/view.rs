//! An object's marks, read once into their types.

use super::{
    keys,
    values::{HoldReason, MadeFrom, ResourceId, SentAs},
};
use crate::{
    api::{Problem, State},
    object::Object,
};

/// What one side of a pair says in its `management-policy` label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Label {
    #[default]
    NoObject,
    Unset,
    Full,
    Observed,
    Invalid,
}

impl Label {
    pub fn of(object: Option<&Object>) -> Self {
        object.map_or(Self::NoObject, |object| Self::parse(object.meta.labels.get(keys::MANAGEMENT_POLICY)))
    }

    pub fn parse(value: Option<&String>) -> Self {
        match value.map(String::as_str) {
            None => Self::Unset,
            Some("full") => Self::Full,
            Some("observed") => Self::Observed,
            Some(_) => Self::Invalid,
        }
    }
}

/// The marks of one synced object. The default is that of an object that does not exist.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks<'a> {
    pub label: Label,
    pub is_ignored: bool,
    pub state: Option<State>,
    pub policy: Option<&'a str>,
    pub has_finalizer: bool,
    pub is_protected: bool,
    pub resource_id: Option<ResourceId<'a>>,
    pub mirrored_uid: Option<&'a str>,
    pub displaced: Option<&'a str>,
    pub redacted: Option<&'a str>,
    pub related_to: Option<&'a str>,
    pub is_inherited: bool,
    pub sent_as: Option<SentAs<'a>>,
    pub is_never_sent: bool,
    pub made_from: Option<MadeFrom<'a>>,
    /// The label that the source had when the workspace took its copy back.
    pub handed_back: Option<Label>,
    pub hold: Option<HoldReason>,
    pub allows_deletion: bool,
    pub orphans_dependents: bool,
    pub orphaned_at: Option<&'a str>,
    problem: Option<&'a str>,
}

impl<'a> Marks<'a> {
    pub fn of(object: impl Into<Option<&'a Object>>) -> Self {
        let Some(object) = object.into() else { return Self::default() };
        let mut marks = Self {
            label: Label::of(Some(object)),
            has_finalizer: object.has_finalizer(keys::OBJECT_FINALIZER),
            ..Self::default()
        };
        for (key, value) in &object.meta.labels {
            match key.as_str() {
                keys::IGNORE => marks.is_ignored = value == "true",
                keys::STATE => marks.state = State::parse(value),
                keys::POLICY => marks.policy = Some(value),
                keys::PROTECTED => marks.is_protected = true,
                _ => {}
            }
        }
        for (key, value) in &object.meta.annotations {
            match key.as_str() {
                keys::RESOURCE_ID => marks.resource_id = ResourceId::parse(value),
                keys::MIRRORED_UID => marks.mirrored_uid = Some(value),
                keys::DISPLACED => marks.displaced = Some(value),
                keys::REDACTED => marks.redacted = Some(value),
                keys::RELATED_TO => marks.related_to = Some(value),
                keys::INHERITED => marks.is_inherited = true,
                keys::SENT_AS => marks.sent_as = SentAs::parse(value),
                keys::NEVER_SENT => marks.is_never_sent = true,
                keys::MADE_FROM => marks.made_from = MadeFrom::parse(value),
                keys::HANDED_BACK if value == "full" => marks.handed_back = Some(Label::Full),
                keys::HANDED_BACK => marks.handed_back = Some(Label::Unset),
                keys::DELETION_HELD => marks.hold = Some(HoldReason::parse(value)),
                keys::ALLOW_DELETION => marks.allows_deletion = value == "true",
                keys::CASCADE => marks.orphans_dependents = value == "orphan",
                keys::ORPHANED_AT => marks.orphaned_at = Some(value),
                keys::PROBLEM => marks.problem = Some(value),
                _ => {}
            }
        }
        marks
    }

    /// Whether the control-plane object follows the workspace: the syncer made it so, or somebody labelled
    /// it for that. Its content is nobody's intent, so it may be overwritten and never goes down.
    pub fn is_mirror(&self) -> bool {
        self.has_been_mirrored() || self.label == Label::Observed
    }

    /// Whether the syncer has given the control-plane object a workspace object's content, and has not
    /// turned it into a source since.
    pub fn has_been_mirrored(&self) -> bool {
        self.mirrored_uid.is_some() || self.related_to.is_some()
    }

    pub fn problem(&self) -> Option<Problem> {
        Problem::parse(self.problem?)
    }
}
