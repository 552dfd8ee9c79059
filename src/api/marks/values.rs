//! The marks whose values have a structure.

use std::fmt;

use super::keys;
use crate::object::{Key, Object, Side};

/// The `resource-id` annotation, which names an object's counterpart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceId<'a> {
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> ResourceId<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        Self::parse(object.annotation(keys::RESOURCE_ID)?)
    }

    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (cluster, rest) = text.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        Some(Self { cluster, namespace, name })
    }

    /// The prefix under which this would be the control-plane object of the pair `pair_key`.
    pub fn prefix_for(&self, pair_key: &Key) -> Option<&'a str> {
        match pair_key.namespace() {
            "" if self.namespace.is_empty() => self.name.strip_suffix(pair_key.name()),
            "" => None,
            namespace => self.namespace.strip_suffix(namespace).filter(|_| self.name == pair_key.name()),
        }
    }

    /// Whether this is the id of `object`, which is on `side`. An id with another name was inherited or
    /// pasted from another object.
    pub fn belongs_to(&self, side: Side, object: &Object) -> bool {
        let prefix = object.annotation(keys::NAME_PREFIX).unwrap_or_default();
        match side {
            Side::ControlPlane => object.meta.name.strip_prefix(prefix) == Some(self.name),
            Side::Workspace => self.name.strip_prefix(prefix) == Some(&object.meta.name),
        }
    }
}

/// The `sent-as` annotation: the source on which the marks were written. An export or a backup carries
/// the marks to another object, and this is what tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SentAs<'a> {
    pub uid: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> SentAs<'a> {
    pub fn new(source: &'a Object) -> Self {
        Self { uid: &source.meta.uid, namespace: &source.meta.namespace, name: &source.meta.name }
    }

    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (uid, rest) = text.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        Some(Self { uid, namespace, name })
    }

    pub fn has_place_of(&self, object: &Object) -> bool {
        self.namespace == object.meta.namespace && self.name == object.meta.name
    }
}

impl fmt::Display for SentAs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.uid, self.namespace, self.name)
    }
}

/// The `made-from` annotation: the source from which a copy was last written, and how far that had got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MadeFrom<'a> {
    pub uid: &'a str,
    /// When the source was created, in seconds since 1970.
    pub created: i64,
    pub generation: i64,
    pub version: u64,
    /// The policy's [epoch](crate::api::SyncPolicy::epoch). Versions compare only within one.
    pub epoch: i64,
}

impl<'a> MadeFrom<'a> {
    pub fn new(source: &'a Object, epoch: i64) -> Self {
        let meta = &source.meta;
        Self {
            uid: &meta.uid,
            created: meta.creation_timestamp.map_or(0, |created| created.as_second()),
            generation: meta.generation,
            version: meta.resource_version.parse().unwrap_or(0),
            epoch,
        }
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.split('/');
        Some(Self {
            uid: parts.next()?,
            created: parts.next()?.parse().ok()?,
            generation: parts.next()?.parse().ok()?,
            version: parts.next()?.parse().ok()?,
            epoch: parts.next()?.parse().ok()?,
        })
    }
}

impl fmt::Display for MadeFrom<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/{}/{}", self.uid, self.created, self.generation, self.version, self.epoch)
    }
}

/// Why a deleted source's copy waits for a person. It is the value of the `deletion-held` annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldReason {
    Always,
    OnNamespaceDeletion,
    InBulk,
    InvalidReconcilePolicy,
}

impl HoldReason {
    /// A value that this release does not know still holds, and only an approval lifts it.
    pub(super) fn parse(text: &str) -> Self {
        let others = [Self::OnNamespaceDeletion, Self::InBulk, Self::InvalidReconcilePolicy];
        others.into_iter().find(|reason| reason.as_str() == text).unwrap_or(Self::Always)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Always => "always",
            Self::OnNamespaceDeletion => "onNamespaceDeletion",
            Self::InBulk => "inBulk",
            Self::InvalidReconcilePolicy => "InvalidReconcilePolicy",
        }
    }

    /// Whether the annotation `allow-deletion` lifts it.
    pub fn can_be_allowed(self) -> bool {
        match self {
            Self::OnNamespaceDeletion | Self::InBulk => true,
            Self::Always | Self::InvalidReconcilePolicy => false,
        }
    }

    /// Completes "the copy is kept because".
    pub fn explain(self) -> &'static str {
        match self {
            Self::Always => "its kind has holdDeletions: always",
            Self::OnNamespaceDeletion => "the source's namespace was deleted",
            Self::InBulk => "three or more sources of its kind were deleted within 5 s",
            Self::InvalidReconcilePolicy => "the source's reconcile-policy has an unknown value",
        }
    }
}
