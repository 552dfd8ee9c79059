//! Requests to one cluster. Each has a deadline.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{
    client::{ResponseBody, Transport, kubeconfig},
    error::{Cause, Error, ErrorKind},
    http_request::{self, HttpRequest, ReadDetail, WriteMode},
    resource::Resource,
    shared_reads::{SharedRead, SharedReads},
};
use crate::{
    backoff,
    object::{Key, Object, Write},
};

pub(super) const READ_DEADLINE: Duration = Duration::from_secs(10);
/// An admission webhook may take 30 s, and a page of a large list nearly as long.
pub(super) const SLOW_DEADLINE: Duration = Duration::from_secs(35);
const MAX_TRIES: u32 = 4;

pub struct Cluster {
    pub(super) transport: Arc<Transport>,
    id: OnceLock<String>,
    /// The UID of `default`, once a recorded id has been compared with it.
    id_of_default: OnceLock<Option<String>>,
    replaced: AtomicBool,
    /// Whether the server speaks HTTP/2, whose pings notice a silent connection.
    pub(super) pings: AtomicBool,
    pub(super) shared_reads: SharedReads,
}

/// Who waits when a server asks us to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RetryMode {
    /// The request waits, and is sent again a few times.
    Here,
    /// The request is sent once, and the caller waits for [`Error::retry_after`].
    ByCaller,
}

impl Cluster {
    pub(super) fn new(transport: Arc<Transport>) -> Arc<Self> {
        let (id, id_of_default, replaced, pings, shared_reads) = Default::default();
        Arc::new(Self { transport, id, id_of_default, replaced, pings, shared_reads })
    }

    /// The same server under the credential in a tenant's Secret.
    pub async fn as_tenant(&self, secret: &Object) -> Result<Arc<Self>, kubeconfig::UnusableKubeconfig> {
        let mut config = self.transport.config();
        config.auth_info = kubeconfig::tenant(secret)?;
        Ok(Self::new(Transport::new(config, None).await?))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> String {
        self.transport.default_namespace()
    }

    /// The server's host and port.
    pub fn server(&self) -> String {
        self.transport.server()
    }

    /// A kubeconfig for this server, or for `server` with the same authority, whose only credential is `token`.
    pub fn kubeconfig_with_token(&self, server: Option<&str>, token: &str) -> Value {
        kubeconfig::with_token(&self.transport.config(), server, token)
    }

    /// The UID of `kube-system`, or of `default` where there is none.
    pub async fn id(&self) -> Result<&str, Error> {
        if let Some(id) = self.id.get() {
            return Ok(id);
        }
        let id = self.read_id(Instant::now()).await?;
        Ok(self.id.get_or_init(|| id))
    }

    /// The id that a policy should use: the `recorded` one, for as long as it is the UID of `kube-system` or
    /// of `default`. A cluster that gains a `kube-system` is still the same cluster.
    pub async fn id_or_recorded(&self, recorded: Option<&str>) -> Result<String, Error> {
        let id = self.id().await?;
        let Some(recorded) = recorded.filter(|recorded| *recorded != id) else { return Ok(id.into()) };
        if self.id_of_default.get().is_none() {
            let uid = self.namespace_uid("default", Instant::now()).await?;
            self.id_of_default.get_or_init(|| uid);
        }
        let is_same_cluster = self.id_of_default.get().is_some_and(|uid| uid.as_deref() == Some(recorded));
        Ok(if is_same_cluster { recorded } else { id }.into())
    }

    async fn namespace_uid(&self, name: &str, not_before: Instant) -> Result<Option<String>, Error> {
        let read = self.get_shared(&Resource::namespaces(), &Key::new("", name), not_before).await?;
        Ok(read.object.map(|namespace| namespace.meta.uid.clone()))
    }

    async fn read_id(&self, not_before: Instant) -> Result<String, Error> {
        for name in ["kube-system", "default"] {
            if let Some(uid) = self.namespace_uid(name, not_before).await? {
                return Ok(uid);
            }
        }
        let cause = Cause::new(ErrorKind::Garbled, "neither kube-system nor default exists");
        Err(self.error("get namespaces".into(), cause))
    }

    /// Fails if another cluster has taken this one's place, by a read that begins after this call. What
    /// a rebuilt cluster lacks says nothing about ours.
    pub async fn verify_id(&self) -> Result<(), Error> {
        let Some(id) = self.id.get() else { return Ok(()) };
        let now = Instant::now();
        // Others who were woken at the same moment can then share the read.
        tokio::task::yield_now().await;
        if self.read_id(now).await? == *id || self.namespace_uid("default", now).await?.as_ref() == Some(id) {
            return Ok(());
        }
        self.replaced.store(true, Ordering::Relaxed);
        let cause = Cause::new(ErrorKind::Replaced, "another cluster now answers at this address");
        Err(self.error(format!("find cluster {id}"), cause))
    }

    pub fn is_replaced(&self) -> bool {
        self.replaced.load(Ordering::Relaxed)
    }

    pub(super) fn error(&self, operation: String, cause: Cause) -> Error {
        Error { operation, server: self.server(), cause: Box::new(cause) }
    }

    /// Sends a request, and returns a successful answer with its body unread.
    pub(super) async fn open(
        &self,
        request: HttpRequest,
        deadline: Duration,
        retry: RetryMode,
    ) -> Result<Response<ResponseBody>, Cause> {
        let mut tries = 1;
        loop {
            let credential = self.transport.fingerprint();
            // Boxed, or every idle task that may make a request would keep room for one.
            let sent =
                timeout(deadline, Box::pin(self.transport.send(request.clone().map(Body::from)))).await;
            let response =
                sent.map_err(|_| Cause::silent(deadline))?.map_err(|error| Cause::transport(&*error))?;
            self.pings.store(response.version() == http::Version::HTTP_2, Ordering::Relaxed);
            let cause = match successful(response).await {
                Ok(response) => return Ok(response),
                Err(cause) => cause,
            };
            let was_denied = matches!(cause.kind, ErrorKind::Unauthorized | ErrorKind::MissingRight);
            let has_new_credential = was_denied && self.transport.fingerprint() != credential;
            if retry == RetryMode::ByCaller {
                let kind = if has_new_credential { ErrorKind::CredentialReplaced } else { cause.kind };
                return Err(Cause { kind, ..cause });
            }
            // Waiting before an error is returned keeps the caller's own retry from coming early.
            sleep(cause.retry_after).await;
            if tries == MAX_TRIES || !(has_new_credential || cause.kind == ErrorKind::Throttled) {
                return Err(Cause { retry_after: Duration::ZERO, ..cause });
            }
            sleep(backoff::delay(tries, backoff::RECONNECT)).await;
            tries += 1;
        }
    }

    pub(super) async fn call(
        &self,
        request: HttpRequest,
        deadline: Duration,
        retry: RetryMode,
    ) -> Result<Bytes, Cause> {
        read_body(self.open(request, deadline, retry).await?.into_body()).await
    }

    async fn fetch<T>(
        &self,
        resource: &Resource,
        key: &Key,
        detail: ReadDetail,
        retry: RetryMode,
        parse: fn(&[u8]) -> serde_json::Result<T>,
    ) -> Result<Option<T>, Error> {
        let fetch = async {
            match self.call(http_request::get(resource, key, detail)?, READ_DEADLINE, retry).await {
                Ok(json) => parse(&json).map(Some).map_err(|_| Cause::garbled()),
                Err(cause) if says_absent(&cause, key) => Ok(None),
                Err(cause) => Err(cause),
            }
        };
        fetch.await.map_err(|cause| self.error(resource.operation("get", key.namespace()), cause))
    }

    /// A live read. It is `None` only if the API server says that this very object does not exist.
    pub async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        self.fetch(resource, key, ReadDetail::Whole, RetryMode::Here, Object::parse).await
    }

    /// Like [`Self::get`], for a kind that has a type.
    pub async fn get_as<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        key: &Key,
    ) -> Result<Option<T>, Error> {
        self.fetch(resource, key, ReadDetail::Whole, RetryMode::Here, |json| serde_json::from_slice(json))
            .await
    }

    /// Like [`Self::get`], but sent only once.
    pub async fn get_once(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        self.fetch(resource, key, ReadDetail::Whole, RetryMode::ByCaller, Object::parse).await
    }

    /// Like [`Self::get_once`], for the object's metadata alone.
    pub async fn get_metadata(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        self.fetch(resource, key, ReadDetail::Metadata, RetryMode::ByCaller, Object::parse).await
    }

    /// Like [`Self::get_metadata`], but it may share a read that began at or after `not_before`.
    pub async fn get_shared(
        &self,
        resource: &Resource,
        key: &Key,
        not_before: Instant,
    ) -> Result<SharedRead, Error> {
        self.shared_reads.read(resource, key, not_before, self.get_metadata(resource, key)).await
    }

    /// Like [`Self::get_shared`], for the whole object. A kind must be read by only one of the two.
    pub async fn get_whole_shared(
        &self,
        resource: &Resource,
        key: &Key,
        not_before: Instant,
    ) -> Result<SharedRead, Error> {
        self.shared_reads.read(resource, key, not_before, self.get_once(resource, key)).await
    }

    /// Sends one write and returns the server's answer. A throttled write waits, and is sent again.
    pub async fn write(
        &self,
        resource: &Resource,
        key: &Key,
        write: &Write,
        mode: WriteMode,
    ) -> Result<Bytes, Error> {
        self.send_write(resource, key, write, mode, RetryMode::Here).await
    }

    /// Like [`Self::write`], but never sent again: after any wait the write must be decided anew.
    pub async fn write_once(
        &self,
        resource: &Resource,
        key: &Key,
        write: &Write,
        mode: WriteMode,
    ) -> Result<Bytes, Error> {
        self.send_write(resource, key, write, mode, RetryMode::ByCaller).await
    }

    async fn send_write(
        &self,
        resource: &Resource,
        key: &Key,
        write: &Write,
        mode: WriteMode,
        retry: RetryMode,
    ) -> Result<Bytes, Error> {
        let send =
            async { self.call(http_request::write(resource, key, write, mode)?, SLOW_DEADLINE, retry).await };
        let mut cause = match send.await {
            Ok(json) => return Ok(json),
            Err(cause) => cause,
        };
        if matches!(write, Write::JsonPatch(_)) && is_failed_patch_test(&cause) {
            cause.kind = ErrorKind::Conflict;
        }
        if resource.kind.group_kind() == ("", "Secret") {
            cause.redact();
        }
        Err(self.error(resource.operation(http_request::verb(write), key.namespace()), cause))
    }

    /// Sets the status subresource to `body`'s status, if the object is as `body`'s metadata says.
    pub async fn patch_status(
        &self,
        resource: &Resource,
        key: &Key,
        body: &Value,
        mode: WriteMode,
    ) -> Result<Bytes, Error> {
        let send = async {
            self.call(
                http_request::patch_status(resource, key, body, mode)?,
                READ_DEADLINE,
                RetryMode::ByCaller,
            )
            .await
        };
        send.await.map_err(|cause| self.error(resource.operation("patch the status of", ""), cause))
    }
}

/// `response`, or what it says went wrong.
pub(super) async fn successful(response: Response<ResponseBody>) -> Result<Response<ResponseBody>, Cause> {
    if response.status().is_success() {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    Err(Cause::of_answer(head.status, &head.headers, &read_body(body).await.unwrap_or_default()))
}

async fn read_body(body: ResponseBody) -> Result<Bytes, Cause> {
    let read = timeout(READ_DEADLINE, body.collect()).await;
    let read = read.map_err(|_| Cause::silent(READ_DEADLINE))?;
    Ok(read.map_err(|error| Cause::transport(&*error))?.to_bytes())
}

fn says_absent(cause: &Cause, key: &Key) -> bool {
    let details = cause.status.as_ref().and_then(|status| status.details.as_ref());
    cause.kind == ErrorKind::NotFound && details.is_some_and(|details| details.name == key.name())
}

/// A JSON patch that does not apply is answered with a 422 that, unlike validation's, names no field.
fn is_failed_patch_test(cause: &Cause) -> bool {
    let details = cause.status.as_ref().and_then(|status| status.details.as_ref());
    cause.kind == ErrorKind::Invalid && details.is_none_or(|details| details.causes.is_empty())
}
