//! As much of an object as ownership reads, and what an update changes in it.

use std::collections::BTreeMap;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::writers::Writer;
use crate::api::{State, marks};

/// What kubectl notes about an apply. It is neither content nor a mark, so applying again changes nothing.
const BOOKKEEPING: [&str; 2] =
    ["kubectl.kubernetes.io/last-applied-configuration", "applyset.kubernetes.io/part-of"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object's metadata")]
pub struct Metadata {
    pub name: Option<String>,
    pub namespace: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub finalizers: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub owner_references: Vec<IgnoredAny>,
    #[serde(deserialize_with = "null_as_empty")]
    managed_fields: Vec<Writer>,
}

fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl From<&crate::object::Object> for Metadata {
    fn from(object: &crate::object::Object) -> Self {
        let meta = &object.meta;
        Self {
            labels: meta.labels.clone(),
            annotations: meta.annotations.clone(),
            managed_fields: meta.managed_fields.iter().map(Writer::from).collect(),
            ..Self::default()
        }
    }
}

impl Metadata {
    /// `None` for an object that the syncer does not hold.
    pub fn state(&self) -> Option<State> {
        let label = self.label(marks::STATE)?;
        [State::Full, State::Observed, State::Orphaned].into_iter().find(|state| state.as_str() == label)
    }

    /// An empty value names nothing, so it counts as absent.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether the manager's marks were copied from the workspace, and no such tool deploys to the control plane.
    pub fn was_adopted(&self) -> bool {
        self.managed_fields.contains(&Writer::SyncerCopyingMarks)
            && !self.managed_fields.contains(&Writer::DeploymentTool)
    }

    fn has_our_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == marks::OBJECT_FINALIZER)
    }
}

/// What a request would do to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestEffect {
    /// Changes content, status or one of the syncer's marks.
    Edit,
    /// Changes the management-policy label, and nothing else that counts as an edit.
    Relabel,
    /// Changes nothing that the syncer cares about, such as somebody else's finalizer.
    Touch,
    Delete,
}

/// An object whose content and status stay text. The API server writes both versions in a request with one
/// encoder, so equal values are equal text, and no depth of nesting or size of number can trouble us.
#[derive(Debug)]
pub struct ReviewedObject<'a> {
    pub metadata: Metadata,
    body: BTreeMap<String, &'a str>,
}

impl<'de: 'a, 'a> Deserialize<'de> for ReviewedObject<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut fields = BTreeMap::<String, &RawValue>::deserialize(from)?;
        let metadata = fields.remove("metadata").map_or("{}", RawValue::get);
        let metadata = serde_json::from_str(metadata)
            .map_err(|error| D::Error::custom(format_args!("metadata: {error} of it")))?;
        fields.retain(|name, _| name != "apiVersion" && name != "kind");
        Ok(Self { metadata, body: fields.into_iter().map(|(name, value)| (name, value.get())).collect() })
    }
}

impl ReviewedObject<'_> {
    /// What replacing this object with `new` amounts to.
    pub fn update_to(&self, new: &Self) -> RequestEffect {
        let (before, after) = (&self.metadata, &new.metadata);
        // A tenant may lift the hold on a source, whichever tool manages it.
        let is_free = |key| key == "sync.entigo.com/allow-deletion" && before.state() == Some(State::Full);
        let edited = self.body != new.body
            || before.has_our_finalizer() != after.has_our_finalizer()
            || changed_keys(&before.annotations, &after.annotations).any(|key| !is_free(key))
            || changed_keys(&before.labels, &after.labels).any(|key| key != marks::MANAGEMENT_POLICY);
        if edited {
            RequestEffect::Edit
        } else if changed_keys(&before.labels, &after.labels).next().is_some() {
            RequestEffect::Relabel
        } else {
            RequestEffect::Touch
        }
    }
}

fn changed_keys<'a>(
    before: &'a BTreeMap<String, String>,
    after: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = &'a str> {
    let keys = before.keys().chain(after.keys()).map(String::as_str);
    keys.filter(|key| !BOOKKEEPING.contains(key) && before.get(*key) != after.get(*key))
}
