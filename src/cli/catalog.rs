//! Kinds, with what discovery says about them and the names that people may type for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;

use super::{Failure, names, output, work};
use crate::{
    api::KindRef,
    cluster::{Cluster, Error, Resource},
};

/// A kind has no `APIResource` until a cluster that serves it has been asked.
#[derive(Default)]
pub struct Catalog(BTreeMap<KindRef, Option<APIResource>>);

impl Catalog {
    pub fn of_kinds<'a>(kinds: impl IntoIterator<Item = &'a KindRef>) -> Self {
        Self(kinds.into_iter().map(|kind| (kind.clone(), None)).collect())
    }

    /// Every kind that could be synced from `cluster`, at its preferred version. An API group that is down
    /// is left out with a warning. `role` names the cluster in messages.
    pub async fn of_cluster(cluster: &Cluster, role: impl Display) -> Result<Self, Failure> {
        // This request goes first because its error names the server and a remedy.
        let core = cluster.served_beside(&KindRef::new("v1", "Namespace")).await;
        let mut served = vec![("v1".to_owned(), core.map_err(|error| error.not_ready(&role))?)];
        let groups = cluster.api_groups().await.map_err(|error| error.not_ready(&role))?;
        // The server lists each group's preferred version first.
        let versions =
            groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
        for (version, answer) in discover_versions(cluster, versions).await {
            match answer {
                Ok(resources) => served.push((version, resources)),
                Err(error) => output::warn(format_args!("{version} is left out: {}", error.on(&role))),
            }
        }
        let (mut catalog, mut seen) = (Self::default(), BTreeSet::new());
        for (version, resources) in served {
            for resource in resources.into_iter().filter(is_syncable) {
                let kind = KindRef::new(&version, &resource.kind);
                if seen.insert(kind.to_string()) {
                    catalog.0.insert(kind, Some(resource));
                }
            }
        }
        Ok(catalog)
    }

    /// Asks `cluster` about the kinds that are still unknown. Fails only if it does not answer at all,
    /// because one API group that is down must not hide the others.
    pub async fn discover(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let unknown = self.0.iter().filter(|(_, resource)| resource.is_none());
        let versions: BTreeSet<_> = unknown.map(|(kind, _)| kind.api_version.clone()).collect();
        for (version, answer) in discover_versions(cluster, versions).await {
            let resources = match answer {
                Ok(resources) => resources,
                Err(error) if error.code().is_some() => continue,
                Err(error) => return Err(error),
            };
            for resource in resources.into_iter().filter(is_syncable) {
                if let Some(known) = self.0.get_mut(&KindRef::new(&version, &resource.kind)) {
                    *known = Some(resource);
                }
            }
        }
        Ok(())
    }

    pub fn resource(&self, kind: &KindRef) -> Option<Resource> {
        let served = self.0.get(kind)?.as_ref()?;
        Some(Resource {
            kind: kind.clone(),
            plural: served.name.clone(),
            namespaced: served.namespaced,
            status_subresource: false,
        })
    }

    /// The resources for reading every kind that is served.
    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.0.keys().filter_map(|kind| self.resource(kind))
    }

    /// The kind that `typed` is a name for, if any. It is an error if it fits kinds in several groups.
    pub fn find(&self, typed: &str) -> Result<Option<&KindRef>, String> {
        let fitting = self.0.iter().filter(|(kind, served)| names::is_called(kind, served.as_slice(), typed));
        let mut fitting = fitting.map(|(kind, _)| kind);
        let Some(first) = fitting.next() else { return Ok(None) };
        let Some(other) = fitting.find(|other| other.group_kind() != first.group_kind()) else {
            return Ok(Some(first));
        };
        let example = if first.group().is_empty() { other } else { first };
        Err(format!("{typed} may be {first} or {other}; write it with its group, as in {example}"))
    }

    /// "; did you mean ...?" for a name that [`Self::find`] does not know, or nothing.
    pub fn hint(&self, typed: &str) -> String {
        let kinds = self.0.keys().map(|kind| kind.kind.as_str());
        let served = self.0.values().flatten();
        let other_names = served.flat_map(|served| served.short_names.iter().flatten().chain([&served.name]));
        let guess =
            names::closest(typed, kinds).or_else(|| names::closest(typed, other_names.map(String::as_str)));
        names::hint(guess)
    }
}

fn is_syncable(resource: &APIResource) -> bool {
    !resource.name.contains('/') && resource.verbs.iter().any(|verb| verb == "watch")
}

async fn discover_versions(
    cluster: &Cluster,
    api_versions: impl IntoIterator<Item = String>,
) -> Vec<(String, Result<Vec<APIResource>, Error>)> {
    let discover = async |api_version: String| {
        let answer = cluster.served_beside(&KindRef::new(&api_version, "kinds")).await;
        (api_version, answer)
    };
    work::map("Finding the kinds", api_versions, discover).await
}
