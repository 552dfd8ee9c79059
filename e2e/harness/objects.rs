//! The objects of one kind in one namespace of one cluster, as JSON.

use anyhow::{Context, Result, anyhow, bail};
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{ApiError, Cluster, Kind, check, eventually, merged};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Clone)]
pub struct Objects {
    pub cluster: Cluster,
    pub kind: Kind,
    pub namespace: String,
    manager: String,
}

impl Objects {
    pub(super) fn new(cluster: Cluster, kind: Kind, namespace: &str) -> Self {
        let namespace = if kind.namespaced { namespace.into() } else { String::new() };
        Self { cluster, kind, namespace, manager: "e2e".into() }
    }

    /// Writes under another field manager than `e2e`, such as `kubectl-edit` or a controller's.
    pub fn by(&self, manager: &str) -> Self {
        Self { manager: manager.into(), ..self.clone() }
    }

    /// The object's path, or the collection's if `name` is empty.
    pub fn path(&self, name: &str) -> String {
        let root = if self.kind.api_version.contains('/') { "apis" } else { "api" };
        let mut path = format!("/{root}/{}", self.kind.api_version);
        if !self.namespace.is_empty() {
            path += &format!("/namespaces/{}", self.namespace);
        }
        path += &format!("/{}", self.kind.plural);
        if !name.is_empty() {
            path += &format!("/{}", utf8_percent_encode(name, RESERVED));
        }
        path
    }

    /// `fields` with the type and name filled in.
    pub fn manifest(&self, name: &str, fields: Value) -> Value {
        merged(self.kind.with(json!({"metadata": {"name": name}})), fields)
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        self.cluster.request(Method::GET, &self.path(name), &Value::Null).await
    }

    pub async fn find(&self, name: &str) -> Result<Option<Value>> {
        match self.get(name).await {
            Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 404) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn list(&self) -> Result<Vec<Value>> {
        self.select("").await
    }

    /// The objects that match a label selector.
    pub async fn select(&self, selector: &str) -> Result<Vec<Value>> {
        let path = format!("{}?labelSelector={}", self.path(""), utf8_percent_encode(selector, RESERVED));
        let mut list = self.cluster.request(Method::GET, &path, &Value::Null).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        let objects = self.list().await?;
        Ok(objects.iter().filter_map(|object| object["metadata"]["name"].as_str()).map(Into::into).collect())
    }

    pub async fn create(&self, name: &str, fields: Value) -> Result<Value> {
        let path = format!("{}?fieldManager={}", self.path(""), self.manager);
        self.cluster.request(Method::POST, &path, &self.manifest(name, fields)).await
    }

    /// Server-side apply, forced.
    pub async fn apply(&self, name: &str, fields: Value) -> Result<Value> {
        let path = format!("{}?force=true&", self.path(name));
        self.send_patch(&path, "application/apply-patch+yaml", &self.manifest(name, fields)).await
    }

    /// A JSON merge patch, or a JSON patch if `patch` is a list.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<Value> {
        self.patch_at(name, "", patch).await
    }

    /// Like [`Self::patch`], on a subresource such as `/scale`.
    pub async fn patch_at(&self, name: &str, subresource: &str, patch: Value) -> Result<Value> {
        let format =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.send_patch(&format!("{}{subresource}?", self.path(name)), format, &patch).await
    }

    /// Merges into the status, through the subresource if the kind has one.
    pub async fn patch_status(&self, name: &str, status: Value) -> Result<Value> {
        let patch = json!({"status": status});
        match self.patch_at(name, "/status", patch.clone()).await {
            Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 404) => {
                self.patch(name, patch).await
            }
            patched => patched,
        }
    }

    /// Sets a label, or removes it if `value` is `()`.
    pub async fn label(&self, name: &str, key: &str, value: impl Into<Value>) -> Result<Value> {
        self.patch(name, json!({"metadata": {"labels": {key: value.into()}}})).await
    }

    /// Sets an annotation, or removes it if `value` is `()`.
    pub async fn annotate(&self, name: &str, key: &str, value: impl Into<Value>) -> Result<Value> {
        self.patch(name, json!({"metadata": {"annotations": {key: value.into()}}})).await
    }

    /// Asks for deletion, as kubectl does, without waiting for it.
    pub async fn delete(&self, name: &str) -> Result<Value> {
        self.cluster
            .request(Method::DELETE, &self.path(name), &json!({"propagationPolicy": "Background"}))
            .await
    }

    /// Asks for the deletion of all of them in one request.
    pub async fn delete_all(&self) -> Result<()> {
        self.cluster.request(Method::DELETE, &self.path(""), &Value::Null).await.map(drop)
    }

    /// The object, which must match `pattern` now; see [`check`].
    pub async fn assert(&self, name: &str, pattern: Value) -> Result<Value> {
        self.passing(name, |object| check(object, &pattern)).await
    }

    pub async fn assert_absent(&self, name: &str) -> Result<()> {
        match self.find(name).await? {
            None => Ok(()),
            Some(object) => bail!("{} exists: {}", self.describe(name), readable(object)),
        }
    }

    /// Waits until the object exists and matches `pattern`; see [`check`].
    pub async fn wait_for(&self, name: &str, pattern: Value) -> Result<Value> {
        self.wait_until(name, |object| check(object, &pattern)).await
    }

    /// Waits until the object exists and passes `test`.
    pub async fn wait_until(&self, name: &str, test: impl Fn(&Value) -> Result<()>) -> Result<Value> {
        let what = format!("{} is as expected", self.describe(name));
        eventually(&what, async || self.passing(name, &test).await).await
    }

    pub async fn wait_gone(&self, name: &str) -> Result<()> {
        eventually(&format!("{} is gone", self.describe(name)), async || self.assert_absent(name).await).await
    }

    async fn passing(&self, name: &str, test: impl Fn(&Value) -> Result<()>) -> Result<Value> {
        let object = self.get(name).await?;
        match test(&object) {
            Ok(()) => Ok(object),
            Err(error) => Err(anyhow!("{}: {error:#}\n{}", self.describe(name), readable(object))),
        }
    }

    async fn send_patch(&self, path: &str, format: &str, body: &Value) -> Result<Value> {
        let path = format!("{path}fieldManager={}", self.manager);
        let answer = self.cluster.text(Method::PATCH, &path, format, &body.to_string()).await?;
        serde_json::from_str(&answer).context("the answer is not JSON")
    }

    fn describe(&self, name: &str) -> String {
        format!("{} {}/{name} in the {}", self.kind.kind, self.namespace, self.cluster.name())
    }
}

fn readable(object: Value) -> String {
    let text = merged(object, json!({"metadata": {"managedFields": null}})).to_string();
    text.chars().take(4000).collect()
}
