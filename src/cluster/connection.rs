//! Requests to one cluster. Each has a deadline.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use kube::client::Body;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::time::sleep;

use super::{
    Error, Resource, Selection,
    client::Transport,
    error::{Cause, retry_after},
    informer::SharedInformer,
    kubeconfig,
    resource::encode,
};
use crate::{
    api::marks,
    backoff,
    object::{Key, Object, Write, parse_json},
};

pub(super) const READ_DEADLINE: Duration = Duration::from_secs(10);
/// An admission webhook may take 30 s, and a page of a large list nearly as long.
const SLOW_DEADLINE: Duration = Duration::from_secs(35);
const JSON_PATCH: &str = "application/json-patch+json";
const TRIES: u32 = 4;
const PAGE_BYTES: usize = 2 << 20;

pub struct Cluster {
    pub(super) transport: Arc<Transport>,
    id: OnceLock<String>,
    replaced: AtomicBool,
    /// Whether the server speaks HTTP/2, whose pings notice a silent connection.
    pub(super) pings: AtomicBool,
    pub(super) feeds: Mutex<HashMap<Selection, Weak<SharedInformer>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteMode {
    Real,
    DryRun,
}

struct Call<'a> {
    method: Method,
    path: &'a str,
    body: Option<(&'static str, Bytes)>,
    deadline: Duration,
}

impl Cluster {
    pub(super) fn new(transport: Arc<Transport>) -> Arc<Self> {
        let (id, replaced, pings, feeds) = Default::default();
        Arc::new(Self { transport, id, replaced, pings, feeds })
    }

    /// The same server under the credential in a tenant's Secret.
    pub async fn as_tenant(&self, secret: &Object) -> Result<Arc<Self>, kubeconfig::Error> {
        let mut config = self.transport.config();
        config.auth_info = kubeconfig::tenant(secret)?;
        Ok(Self::new(Transport::new(config, None).await?))
    }

    /// A typed kube client over the same connections.
    pub fn client(&self) -> kube::Client {
        let transport = self.transport.clone();
        let service = tower::service_fn(move |request| {
            let transport = transport.clone();
            async move {
                let response = transport.send(request).await?;
                sleep(retry_after(response.status(), response.headers())).await;
                kube::Result::<_>::Ok(response)
            }
        });
        kube::Client::new(service, self.transport.config().default_namespace)
    }

    /// The UID of `kube-system`, or of `default` where there is none.
    pub async fn id(&self) -> Result<&str, Error> {
        if let Some(id) = self.id.get() {
            return Ok(id);
        }
        let id = self.read_id().await?;
        Ok(self.id.get_or_init(|| id))
    }

    async fn read_id(&self) -> Result<String, Error> {
        for name in ["kube-system", "default"] {
            if let Some(namespace) = self.get(&Resource::namespaces(), &Key::new("", name)).await? {
                return Ok(namespace.meta.uid);
            }
        }
        Err(self.error(
            "get namespaces".into(),
            Cause::Unreachable("neither kube-system nor default exists".into()),
        ))
    }

    /// Fails if a rebuilt cluster has taken this one's place: its emptiness says nothing about ours.
    pub(super) async fn verify_id(&self) -> Result<(), Error> {
        let Some(id) = self.id.get() else { return Ok(()) };
        if self.read_id().await? == *id {
            return Ok(());
        }
        self.replaced.store(true, Ordering::Relaxed);
        Err(self.error(format!("find cluster {id}"), Cause::Replaced))
    }

    pub fn is_replaced(&self) -> bool {
        self.replaced.load(Ordering::Relaxed)
    }

    pub(super) fn error(&self, operation: String, cause: Cause) -> Error {
        Error { operation, server: self.transport.server(), cause }
    }

    async fn call(&self, call: Call<'_>) -> Result<Bytes, Cause> {
        let mut tries = 0;
        loop {
            let credential = self.transport.fingerprint();
            // Boxed, or every idle task that may make a request would keep room for one.
            let attempt = tokio::time::timeout(call.deadline, Box::pin(self.attempt(&call))).await;
            let (head, body) = attempt.map_err(|_| Cause::silent(call.deadline))??;
            tries += 1;
            match head.status {
                code if code.is_success() => return Ok(body),
                // The refusal was of a credential that has since been replaced.
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
                    if tries < TRIES && self.transport.fingerprint() != credential => {}
                StatusCode::TOO_MANY_REQUESTS if tries < TRIES => {
                    sleep(
                        retry_after(head.status, &head.headers) + backoff::delay(tries, backoff::RECONNECT),
                    )
                    .await;
                }
                code => {
                    // Waiting here keeps every caller's own retry from coming early.
                    sleep(retry_after(code, &head.headers)).await;
                    return Err(Cause::refused(code, &body));
                }
            }
        }
    }

    async fn attempt(&self, call: &Call<'_>) -> Result<(http::response::Parts, Bytes), Cause> {
        let request = Request::builder().method(&call.method).uri(call.path);
        let request = match &call.body {
            Some((content_type, body)) => {
                request.header(header::CONTENT_TYPE, *content_type).body(Body::from(body.clone()))
            }
            None => request.body(Body::empty()),
        };
        let request = request.map_err(|error| Cause::transport(&error))?;
        let (head, body) =
            self.transport.send(request).await.map_err(|error| Cause::transport(&error))?.into_parts();
        self.pings.store(head.version == http::Version::HTTP_2, Ordering::Relaxed);
        Ok((head, body.collect_bytes().await.map_err(|error| Cause::transport(&error))?))
    }

    async fn fetch(&self, path: &str) -> Result<Option<Bytes>, Cause> {
        match self.call(Call { method: Method::GET, path, body: None, deadline: READ_DEADLINE }).await {
            Err(Cause::Refused(status)) if status.code == 404 => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        path: &str,
        operation: impl FnOnce() -> String,
    ) -> Result<Option<T>, Error> {
        let parse =
            |json: Option<Bytes>| json.map(|json| parse_json(&json).map_err(|_| Cause::Garbled)).transpose();
        self.fetch(path).await.and_then(parse).map_err(|cause| self.error(operation(), cause))
    }

    /// A live read.
    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        let parse = |json: Option<Bytes>| {
            json.map(|json| Object::parse(&json).map_err(|_| Cause::Garbled)).transpose()
        };
        let found = self.fetch(&resource.path(key)).await.and_then(parse);
        found.map_err(|cause| self.error(resource.operation("get", key.namespace()), cause))
    }

    /// Sends one write and returns the server's answer. A field that its schema lacks is an error.
    pub async fn write(
        &self,
        resource: &Resource,
        key: &Key,
        write: &Write,
        mode: WriteMode,
    ) -> Result<Bytes, Error> {
        const JSON: &str = "application/json";
        const APPLY: &str = "application/apply-patch+yaml";
        let rewritten;
        let (method, verb, suffix, content_type, body) = match (write, mode) {
            (Write::Create(body), _) => (Method::POST, "create", "?", JSON, body),
            (Write::ApplyNew(body) | Write::Apply(body), _) => {
                (Method::PATCH, "patch", "?force=true&", APPLY, body)
            }
            (Write::Replace(body), _) => (Method::PUT, "update", "?", JSON, body),
            (Write::ReplaceStatus(body), _) => (Method::PUT, "update the status of", "/status?", JSON, body),
            (Write::PatchStatus(body), _) => {
                rewritten = status_patch(body);
                (Method::PATCH, "patch", "?", JSON_PATCH, &rewritten)
            }
            (Write::Patch(body), _) => (Method::PATCH, "patch", "?", "application/merge-patch+json", body),
            (Write::JsonPatch(body), _) => (Method::PATCH, "patch", "?", JSON_PATCH, body),
            (Write::Delete(options), WriteMode::Real) => (Method::DELETE, "delete", "?", JSON, options),
            // The server ignores the query of a delete that has a body, `dryRun` included.
            (Write::Delete(options), WriteMode::DryRun) => {
                let mut options = options.clone();
                options["dryRun"] = json!(["All"]);
                rewritten = options;
                (Method::DELETE, "delete", "?", JSON, &rewritten)
            }
        };
        let path = if method == Method::POST {
            resource.collection_path(key.namespace())
        } else {
            resource.path(key)
        };
        let dry_run = if mode == WriteMode::DryRun { "&dryRun=All" } else { "" };
        // An apply refuses unknown fields anyway. Validation would only have the server parse it twice.
        let validation = if content_type == APPLY { "Ignore" } else { "Strict" };
        let manager = marks::FIELD_MANAGER;
        let path = format!("{path}{suffix}fieldManager={manager}&fieldValidation={validation}{dry_run}");
        let body = Some((content_type, yaml_safe(body.to_string()).into()));
        self.call(Call { method, path: &path, body, deadline: SLOW_DEADLINE }).await.map_err(|cause| {
            let error = self.error(resource.operation(verb, key.namespace()), cause);
            if resource.kind.group_kind() == ("", "Secret") { error.without_values() } else { error }
        })
    }

    /// Sets the status subresource to `body`'s status, if the object is as `body`'s metadata says.
    pub async fn patch_status(&self, resource: &Resource, key: &Key, body: &Value) -> Result<Bytes, Error> {
        let path = format!("{}/status?fieldManager={}", resource.path(key), marks::FIELD_MANAGER);
        let body = Some((JSON_PATCH, status_patch(body).to_string().into()));
        let call = Call { method: Method::PATCH, path: &path, body, deadline: READ_DEADLINE };
        self.call(call)
            .await
            .map_err(|cause| self.error(resource.operation("patch the status of", ""), cause))
    }

    /// A consistent list, read a page at a time.
    pub fn list<'a>(&'a self, selection: &'a Selection) -> Listing<'a> {
        Listing { cluster: self, selection, next: Some(String::new()), limit: 100, version: String::new() }
    }
}

/// A JSON patch, because a merge patch could neither drop a field unnamed nor carry a null.
fn status_patch(body: &Value) -> Value {
    let set = |path: &str| json!({"op": "add", "path": path, "value": body.pointer(path)});
    let status =
        if body["status"].is_null() { json!({"op": "remove", "path": "/status"}) } else { set("/status") };
    json!([set("/metadata/uid"), set("/metadata/resourceVersion"), status])
}

/// An apply is parsed as YAML, which refuses or folds some characters that JSON leaves unescaped.
fn yaml_safe(json: String) -> String {
    let unsafe_in_yaml = |c: char| {
        matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    json.chars().fold(String::with_capacity(json.len()), |mut safe, c| {
        match unsafe_in_yaml(c) {
            true => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => safe.push(c),
        }
        safe
    })
}

pub struct Listing<'a> {
    cluster: &'a Cluster,
    selection: &'a Selection,
    /// The continue token; none after the last page.
    next: Option<String>,
    limit: usize,
    /// The resourceVersion to watch from.
    pub(super) version: String,
}

impl Listing<'_> {
    pub async fn all(mut self) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        while self.next_page(|json| Object::parse(json).map(|object| objects.push(object))).await? {}
        Ok(objects)
    }

    /// Hands each object of the next page to `each`, as JSON. Says whether there was a page.
    pub async fn next_page(
        &mut self,
        mut each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let Some(token) = self.next.take() else { return Ok(false) };
        let path = format!("{}limit={}&continue={}", self.selection.path(), self.limit, encode(&token));
        let failed = |cause| self.cluster.error(self.selection.operation("list"), cause);
        let call = Call { method: Method::GET, path: &path, body: None, deadline: SLOW_DEADLINE };
        let json = self.cluster.call(call).await.map_err(failed)?;
        let page: Page<'_> = serde_json::from_slice(&json).map_err(|_| failed(Cause::Garbled))?;
        let items = page.items.unwrap_or_default();
        items.iter().try_for_each(|item| each(item.get().as_bytes())).map_err(|_| failed(Cause::Garbled))?;
        // Pages are sized in bytes, so that large objects do not set the peak of our memory.
        if !items.is_empty() {
            self.limit = (PAGE_BYTES * items.len() / json.len()).clamp(10, 2000);
        }
        self.next = page.metadata.continue_.filter(|token| !token.is_empty());
        self.version = page.metadata.resource_version.unwrap_or_default();
        Ok(true)
    }
}
