//! What a cluster serves, and at which paths.

use std::fmt::Write as _;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

use super::{Cluster, Error};
use crate::{api::KindRef, object::Key};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub kind: KindRef,
    pub plural: String,
    pub namespaced: bool,
    pub status_subresource: bool,
}

/// Some of a resource's objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    pub resource: Resource,
    /// Empty for all namespaces.
    pub namespace: String,
    pub name: Option<String>,
    pub labels: Option<String>,
    /// Of an object whose `type` is one of these, a cache keeps only the type, identity and labels.
    pub metadata_only_types: &'static [&'static str],
}

/// RBAC names may hold `?`, `:` or a space.
pub(super) fn encode(text: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED)
}

fn version_path(kind: &KindRef) -> String {
    format!("/{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version)
}

impl Resource {
    fn known(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            kind: KindRef::new(api_version, kind),
            plural: plural.into(),
            namespaced,
            status_subresource: false,
        }
    }

    pub fn namespaces() -> Self {
        Self::known("v1", "Namespace", "namespaces", false)
    }

    pub fn secrets() -> Self {
        Self::known("v1", "Secret", "secrets", true)
    }

    pub fn crds() -> Self {
        Self::known("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false)
    }

    pub fn policies() -> Self {
        Self::known("sync.entigo.com/v1alpha1", "SyncPolicy", "syncpolicies", false)
    }

    pub fn events() -> Self {
        Self::known("events.k8s.io/v1", "Event", "events", true)
    }

    pub fn leases() -> Self {
        Self::known("coordination.k8s.io/v1", "Lease", "leases", true)
    }

    /// `plural.group`, which is also the name of its CRD.
    pub fn name(&self) -> String {
        match self.kind.group() {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// Where its CRD would be. A CRD's group always has a dot.
    pub fn crd(&self) -> Option<Key> {
        self.kind.group().contains('.').then(|| Key::new("", &self.name()))
    }

    pub fn within(&self, namespace: &str) -> Selection {
        Selection {
            resource: self.clone(),
            namespace: namespace.into(),
            name: None,
            labels: None,
            metadata_only_types: &[],
        }
    }

    pub fn only(&self, key: &Key) -> Selection {
        Selection { name: Some(key.name().into()), ..self.within(key.namespace()) }
    }

    pub(super) fn collection_path(&self, namespace: &str) -> String {
        match namespace {
            "" => format!("{}/{}", version_path(&self.kind), self.plural),
            _ => format!("{}/namespaces/{}/{}", version_path(&self.kind), encode(namespace), self.plural),
        }
    }

    pub(super) fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection_path(key.namespace()), encode(key.name()))
    }

    /// A request as RBAC sees it, for messages.
    pub(super) fn operation(&self, verb: &str, namespace: &str) -> String {
        match namespace {
            "" => format!("{verb} {}", self.name()),
            _ => format!("{verb} {} in namespace {namespace}", self.name()),
        }
    }
}

impl Selection {
    /// The path with a query that is open for more parameters.
    pub(super) fn path(&self) -> String {
        let mut path = self.resource.collection_path(&self.namespace) + "?";
        if let Some(name) = &self.name {
            let _ = write!(path, "fieldSelector=metadata.name%3D{}&", encode(name));
        }
        if let Some(labels) = &self.labels {
            let _ = write!(path, "labelSelector={}&", encode(labels));
        }
        path
    }

    pub(super) fn operation(&self, verb: &str) -> String {
        self.resource.operation(verb, &self.namespace)
    }
}

impl Cluster {
    /// All that is served in `kind`'s group and version.
    pub async fn served_beside(&self, kind: &KindRef) -> Result<Vec<APIResource>, Error> {
        let served: Option<APIResourceList> =
            self.read(&version_path(kind), || format!("discover {kind}")).await?;
        Ok(served.map(|list| list.resources).unwrap_or_default())
    }

    /// The resource that serves `kind` with a watch, if any does. Only the kind's own group is asked,
    /// so another that is down does no harm.
    pub async fn discover(&self, kind: &KindRef) -> Result<Option<Resource>, Error> {
        let served = self.served_beside(kind).await?;
        let found = served.iter().find(|resource| {
            resource.kind == kind.kind
                && !resource.name.contains('/')
                && resource.verbs.iter().any(|verb| verb == "watch")
        });
        Ok(found.map(|found| Resource {
            kind: kind.clone(),
            plural: found.name.clone(),
            namespaced: found.namespaced,
            status_subresource: served
                .iter()
                .any(|other| other.name.strip_prefix(&found.name) == Some("/status")),
        }))
    }

    /// Like [`Self::discover`], at another version if the named one is no longer served.
    pub async fn discover_any_version(&self, kind: &KindRef) -> Result<Option<Resource>, Error> {
        let mut found = self.discover(kind).await?;
        if found.is_none() && !kind.group().is_empty() {
            let group: Option<APIGroup> =
                self.read(&format!("/apis/{}", kind.group()), || format!("discover {kind}")).await?;
            for version in group.into_iter().flat_map(|group| group.versions) {
                found = found.or(self.discover(&KindRef::new(&version.group_version, &kind.kind)).await?);
            }
        }
        Ok(found)
    }
}
