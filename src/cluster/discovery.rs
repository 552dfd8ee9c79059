//! Which kinds a cluster serves. Only a kind's own group is asked, so another that is down does no harm.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use kube::{
    core::GroupVersionKind,
    discovery::{self, Scope, verbs},
};
use tokio::time::timeout;

use super::{
    connection::{Cluster, READ_DEADLINE},
    error::{Cause, Error, ErrorKind},
    resource::Resource,
};
use crate::api::KindRef;

impl Cluster {
    /// The resource that serves `kind` with a watch, if any does.
    pub async fn discover(&self, kind: &KindRef) -> Result<Option<Resource>, Error> {
        let (client, gvk) = (self.client(), GroupVersionKind::gvk(kind.group(), kind.version(), &kind.kind));
        let find = async {
            match discovery::pinned_kind(&client, &gvk).await {
                Err(kube::Error::Discovery(_)) => Ok(None),
                found => found.map(Some),
            }
        };
        let Some((found, capabilities)) = self.ask_version(kind, find).await? else { return Ok(None) };
        if !capabilities.supports_operation(verbs::WATCH) {
            return Ok(None);
        }
        Ok(Some(Resource {
            kind: kind.clone(),
            plural: found.plural,
            namespaced: capabilities.scope == Scope::Namespaced,
            status_subresource: capabilities.subresources.iter().any(|(found, _)| found.plural == "status"),
        }))
    }

    /// Like [`Self::discover`], at another version if the named one is no longer served.
    pub async fn discover_any_version(&self, kind: &KindRef) -> Result<Option<Resource>, Error> {
        if let Some(found) = self.discover(kind).await? {
            return Ok(Some(found));
        }
        for api_version in self.api_versions(kind).await? {
            if let Some(found) = self.discover(&KindRef::new(&api_version, &kind.kind)).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// All that is served in `kind`'s group and version, with the short names that kube's discovery drops.
    pub async fn served_beside(&self, kind: &KindRef) -> Result<Vec<APIResource>, Error> {
        let client = self.client();
        let list = async {
            let list = if kind.group().is_empty() {
                client.list_core_api_resources(&kind.api_version).await?
            } else {
                client.list_api_group_resources(&kind.api_version).await?
            };
            Ok(list.resources)
        };
        self.ask_version(kind, list).await
    }

    pub async fn api_groups(&self) -> Result<Vec<APIGroup>, Error> {
        let (client, what) = (self.client(), KindRef::new("v1", "the API groups"));
        Ok(self.ask(&what, client.list_api_groups()).await?.groups)
    }

    /// Runs a request about `kind`'s group and version. It finds nothing if that version is not served.
    async fn ask_version<T: Default>(
        &self,
        kind: &KindRef,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let error = match self.ask(kind, request).await {
            Err(error) if error.code() == Some(404) => error,
            answer => return answer,
        };
        // A proxy that has lost its route answers 404 too, so the cluster must list its versions without
        // this one.
        if self.api_versions(kind).await?.contains(&kind.api_version) {
            return Err(error);
        }
        Ok(T::default())
    }

    /// The versions of `kind`'s group, as `apiVersion` spells them.
    async fn api_versions(&self, kind: &KindRef) -> Result<Vec<String>, Error> {
        let client = self.client();
        if kind.group().is_empty() {
            return Ok(self.ask(kind, client.list_core_api_versions()).await?.versions);
        }
        let groups = self.ask(kind, client.list_api_groups()).await?.groups;
        let group = groups.into_iter().filter(|group| group.name == kind.group());
        Ok(group.flat_map(|group| group.versions).map(|version| version.group_version).collect())
    }

    async fn ask<T>(
        &self,
        kind: &KindRef,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let cause = match timeout(READ_DEADLINE, Box::pin(request)).await {
            Ok(Ok(answer)) => return Ok(answer),
            // Its message may be the whole page with which a proxy answered.
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Cause {
                message: "404 Not Found".into(),
                kind: ErrorKind::NoRoute,
                ..Cause::of_status(*status)
            },
            Ok(Err(kube::Error::Api(status))) => Cause::of_status(*status),
            Ok(Err(kube::Error::SerdeError(_))) => Cause::garbled(),
            Ok(Err(error)) => Cause::transport(&error),
            Err(_) => Cause::silent(READ_DEADLINE),
        };
        Err(self.error(format!("discover {kind}"), cause))
    }
}
