//! Which kinds a cluster serves. Only a kind's own group is asked, so another that is down does no harm.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    APIGroup, APIGroupList, APIResource, APIResourceList, APIVersions,
};
use kube::discovery::verbs;
use serde::de::DeserializeOwned;

use super::{
    connection::{Cluster, READ_DEADLINE, RetryMode},
    error::{Cause, Error},
    http_request,
    resource::Resource,
};
use crate::api::KindRef;

impl Cluster {
    /// The resource that serves `kind` with a watch, if any does.
    pub async fn discover(&self, kind: &KindRef) -> Result<Option<Resource>, Error> {
        let served = self.resources(kind).await?;
        let is_wanted = |entry: &&APIResource| {
            entry.kind == kind.kind
                && !entry.name.contains('/')
                && entry.verbs.iter().any(|verb| verb == verbs::WATCH)
        };
        let Some(found) = served.iter().find(is_wanted) else { return Ok(None) };
        let status = format!("{}/status", found.name);
        Ok(Some(Resource {
            kind: kind.clone(),
            plural: found.name.clone(),
            namespaced: found.namespaced,
            status_subresource: served.iter().any(|entry| entry.name == status),
        }))
    }

    /// Like [`Self::discover`], at another version if the named one is no longer served.
    pub async fn discover_any_version(&self, kind: &KindRef) -> Result<Option<Resource>, Error> {
        if let Some(found) = self.discover(kind).await? {
            return Ok(Some(found));
        }
        for api_version in self.api_versions(kind).await.map_err(|cause| self.not_discovered(kind, cause))? {
            if let Some(found) = self.discover(&KindRef::new(&api_version, &kind.kind)).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// All that is served in `kind`'s group and version.
    pub async fn served_beside(&self, kind: &KindRef) -> Result<Vec<APIResource>, Error> {
        Ok(self.resources(kind).await?.to_vec())
    }

    pub async fn api_groups(&self) -> Result<Vec<APIGroup>, Error> {
        let list = self.read_path::<APIGroupList>("/apis").await;
        Ok(list.map_err(|cause| self.error("discover the API groups".into(), cause))?.groups)
    }

    /// The kinds of a policy start together, and those of one group and version share a request.
    async fn resources(&self, kind: &KindRef) -> Result<Arc<[APIResource]>, Error> {
        let read = self.shared_reads.discovery.read(&kind.api_version, Box::pin(self.read_resources(kind)));
        read.await.map_err(|cause| self.not_discovered(kind, cause))
    }

    /// It finds nothing if `kind`'s version is not served.
    async fn read_resources(&self, kind: &KindRef) -> Result<Arc<[APIResource]>, Cause> {
        let root = if kind.group().is_empty() { "api" } else { "apis" };
        let not_found =
            match self.read_path::<APIResourceList>(&format!("/{root}/{}", kind.api_version)).await {
                Ok(list) => return Ok(list.resources.into()),
                Err(cause) if cause.status.as_ref().is_some_and(|status| status.code == 404) => cause,
                Err(cause) => return Err(cause),
            };
        // A proxy that has lost its route answers 404 too, so the cluster must list its versions without
        // this one.
        if self.api_versions(kind).await?.contains(&kind.api_version) {
            return Err(not_found);
        }
        Ok(Arc::default())
    }

    /// The versions of `kind`'s group, as `apiVersion` spells them.
    async fn api_versions(&self, kind: &KindRef) -> Result<Vec<String>, Cause> {
        if kind.group().is_empty() {
            return Ok(self.read_path::<APIVersions>("/api").await?.versions);
        }
        let groups = self.read_path::<APIGroupList>("/apis").await?.groups;
        let group = groups.into_iter().filter(|group| group.name == kind.group());
        Ok(group.flat_map(|group| group.versions).map(|version| version.group_version).collect())
    }

    async fn read_path<T: DeserializeOwned>(&self, path: &str) -> Result<T, Cause> {
        let json = self.call(http_request::get_path(path)?, READ_DEADLINE, RetryMode::Here).await?;
        serde_json::from_slice(&json).map_err(|_| Cause::garbled())
    }

    fn not_discovered(&self, kind: &KindRef, cause: Cause) -> Error {
        self.error(format!("discover {kind}"), cause)
    }
}
