//! A failed request: what kind of failure it is, and a message for a person.

use std::{io, time::Duration};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use kube::core::{Status, response::reason};

use super::client;
use crate::api::{NotReady, ReadyReason};

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {operation} at {server}: {}", cause.message)]
pub struct Error {
    /// The verb and the resource, such as "list secrets in namespace a".
    pub(super) operation: String,
    pub(super) server: String,
    pub(super) cause: Box<Cause>,
}

/// Two errors are equal if they tell a reader the same.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind(), &self.operation, &self.server, &self.cause.message)
            == (other.kind(), &other.operation, &other.server, &other.cause.message)
    }
}

/// Code decides by this, never by the message, which may have been redacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No connection could be made, so the server never saw the request.
    NotSent,
    /// The request may or may not have been carried out.
    NoAnswer,
    /// The answer is not what a Kubernetes API sends.
    Garbled,
    /// Another cluster now answers at the address.
    Replaced,
    /// The API server says that the named object, or its namespace, does not exist.
    NotFound,
    /// Any other 404. A removed CRD gives one, and so does a proxy that has lost its route.
    NoRoute,
    /// Discovery shows that the cluster does not serve the kind.
    NotServed,
    /// The object has another version or UID than the write names, or exists already.
    Conflict,
    /// The server no longer has the history that the request starts from.
    Expired,
    /// A watch is open, and does not deliver what the server has stored.
    Stalled,
    Throttled,
    Unauthorized,
    /// RBAC does not allow the request.
    MissingRight,
    /// The credential was refused, and another has taken its place since.
    CredentialReplaced,
    /// Our own admission policies or webhook refused it.
    OwnershipDenied,
    NamespaceTerminating,
    CrdTerminating,
    /// Validation refused the result, as it does when an immutable field changes.
    Invalid,
    /// Any other refusal, such as by admission or a quota.
    Refused,
    /// An admission webhook could not be asked, so nothing was stored.
    WebhookFailed,
    /// A failure of the server, or of a proxy in front of it.
    ServerError,
}

/// What a failed write means for the next attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteFailure {
    /// The object is no longer as it was when the write was decided.
    Conflict,
    /// The server will not have this write.
    Rejected,
    /// The same write may work later.
    Failed,
}

/// An [`Error`] without the request that it belongs to.
#[derive(Clone, Debug)]
pub(super) struct Cause {
    pub kind: ErrorKind,
    pub message: String,
    /// The server's answer, if there was one.
    pub status: Option<Box<Status>>,
    pub retry_after: Duration,
}

/// How long an answer asks us to stay away. A real 429 says so in its header alone.
fn retry_after(code: StatusCode, headers: &HeaderMap) -> Duration {
    const LONGEST: u64 = 300;
    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let default = if code == StatusCode::TOO_MANY_REQUESTS { 1 } else { 0 };
    Duration::from_secs(asked.unwrap_or(default).min(LONGEST))
}

fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// Why a request got no answer, without the layers that passed it on.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    if chain(error).any(|error| matches!(error.downcast_ref(), Some(kube::Error::Auth(_)))) {
        // Its text may hold a plugin's output.
        return "the kubeconfig's credential could not be loaded".into();
    }
    let root = chain(error).last().unwrap_or(error);
    match root.downcast_ref::<io::Error>().map(io::Error::kind) {
        // The TLS library's own words for this are a link to its manual.
        Some(io::ErrorKind::UnexpectedEof) => "the connection was closed".into(),
        _ => root.to_string(),
    }
}

/// The API server gives several of these no reason of their own, so its words are all there is to go by.
fn classify(status: &Status) -> ErrorKind {
    let says = |words: &str| status.message.contains(words);
    let details = status.details.as_ref();
    let has_cause =
        |reason: &str| details.is_some_and(|d| d.causes.iter().any(|cause| cause.reason == reason));
    let names_object = details.is_some_and(|details| !details.name.is_empty());
    match status.code {
        _ if says("\"ownership.sync.entigo.com\" denied") || says("-ownership' with binding") => {
            ErrorKind::OwnershipDenied
        }
        _ if has_cause("NamespaceTerminating") => ErrorKind::NamespaceTerminating,
        403 | 405 if says("custom resource definition is terminating") => ErrorKind::CrdTerminating,
        401 => ErrorKind::Unauthorized,
        403 if says(" cannot ") && says("User \"") => ErrorKind::MissingRight,
        404 if status.reason == reason::NOT_FOUND && names_object => ErrorKind::NotFound,
        404 => ErrorKind::NoRoute,
        408 => ErrorKind::ServerError,
        409 => ErrorKind::Conflict,
        410 => ErrorKind::Expired,
        422 => ErrorKind::Invalid,
        429 => ErrorKind::Throttled,
        400..500 => ErrorKind::Refused,
        // An apply answers a field that the schema lacks with a 500.
        _ if says("failed to create typed patch object") => ErrorKind::Refused,
        _ if says("failed calling webhook") => ErrorKind::WebhookFailed,
        _ => ErrorKind::ServerError,
    }
}

impl Cause {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), status: None, retry_after: Duration::ZERO }
    }

    pub(super) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let is_not_sent = |error: &(dyn std::error::Error + 'static)| {
            error.is::<client::NotSent>()
                || error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
        };
        let kind = if chain(error).any(is_not_sent) { ErrorKind::NotSent } else { ErrorKind::NoAnswer };
        Self::new(kind, root_cause(error))
    }

    pub(super) fn silent(after: Duration) -> Self {
        Self::new(ErrorKind::NoAnswer, format!("no answer in {} s", after.as_secs()))
    }

    /// Parser messages quote their input, which may be a Secret, so none is kept.
    pub(super) fn garbled() -> Self {
        Self::new(ErrorKind::Garbled, "the answer is not what a Kubernetes API sends")
    }

    pub(super) fn of_status(mut status: Status) -> Self {
        // A request with no credential is not refused as such, but for the rights that everybody lacks.
        // Nobody should be led to grant those.
        if status.code == 403 && status.message.contains("User \"system:anonymous\"") {
            let message = "the kubeconfig has no credential that the server knows";
            status = Status::failure(message, reason::UNAUTHORIZED).with_code(401);
        }
        Self { status: Some(status.clone().boxed()), ..Self::new(classify(&status), status.message) }
    }

    pub(super) fn of_answer(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let status = match serde_json::from_slice::<Status>(body) {
            Ok(status) if !status.message.is_empty() => status,
            _ => Status::failure(&code.to_string(), ""),
        };
        Self { retry_after: retry_after(code, headers), ..Self::of_status(status.with_code(code.as_u16())) }
    }

    /// The server's message about a Secret may quote its values. Keeps the reason and the field paths.
    pub(super) fn redact(&mut self) {
        let Some(status) = &mut self.status else { return };
        let mut fields = Vec::new();
        for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
            cause.message.clear();
            if !cause.field.is_empty() {
                fields.push(cause.field.clone());
            }
        }
        let reason = if reason::is_known(&status.reason) { &status.reason } else { "Refused" };
        self.message = if fields.is_empty() {
            format!("{reason} ({})", status.code)
        } else {
            format!("{reason}: {}", fields.join(", "))
        };
        status.message.clone_from(&self.message);
    }
}

impl From<kube::core::request::Error> for Cause {
    fn from(error: kube::core::request::Error) -> Self {
        Self::new(ErrorKind::Refused, error.to_string())
    }
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind
    }

    /// The HTTP status code, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.cause.status.as_ref().map(|status| status.code)
    }

    /// How long the server asked us to wait before we try again.
    pub fn retry_after(&self) -> Duration {
        self.cause.retry_after
    }

    /// The fields that validation refused, such as `status.startTime`.
    pub fn invalid_fields(&self) -> Vec<String> {
        let details = self.cause.status.as_ref().and_then(|status| status.details.as_ref());
        details.iter().flat_map(|details| &details.causes).map(|cause| cause.field.clone()).collect()
    }

    /// Whether something in front of the API server refused the credential. The server's own 401 has a reason.
    pub fn is_proxy_login_refusal(&self) -> bool {
        self.cause
            .status
            .as_ref()
            .is_some_and(|status| status.code == 401 && status.reason != reason::UNAUTHORIZED)
    }

    pub fn is_ownership_denial(&self) -> bool {
        self.kind() == ErrorKind::OwnershipDenied
    }

    pub fn outcome(&self) -> WriteFailure {
        use ErrorKind::*;
        match self.kind() {
            Conflict | NotFound => WriteFailure::Conflict,
            Unauthorized | MissingRight | OwnershipDenied | NamespaceTerminating | CrdTerminating
            | Invalid | Refused => WriteFailure::Rejected,
            NotSent | NoAnswer | Garbled | Replaced | NoRoute | NotServed | Expired | Stalled | Throttled
            | WebhookFailed | ServerError | CredentialReplaced => WriteFailure::Failed,
        }
    }

    /// Whether the write may have been stored in spite of this error.
    pub fn may_have_been_stored(&self) -> bool {
        matches!(self.kind(), ErrorKind::NoAnswer | ErrorKind::Garbled | ErrorKind::ServerError)
    }

    /// The message, naming the cluster by its part in a policy.
    pub fn on(&self, cluster: impl std::fmt::Display) -> String {
        format!("cannot {} in the {cluster} ({}): {}", self.operation, self.server, self.cause.message)
    }

    /// What a failed read means for a policy.
    pub fn not_ready(&self, cluster: impl std::fmt::Display) -> NotReady {
        let (reason, remedy) = match (self.kind(), self.code()) {
            _ if self.is_proxy_login_refusal() => (
                ReadyReason::Forbidden,
                "a proxy in front of the API server refused the credential, so use one that it accepts, \
                 or give the API server's own address, as `syncer join --server` does",
            ),
            (_, Some(401)) => (ReadyReason::Forbidden, "renew the credential"),
            (_, Some(403)) => (ReadyReason::Forbidden, "grant that right"),
            (ErrorKind::NotServed, _) | (_, Some(405)) => {
                (ReadyReason::KindNotServed, "install its CRD there")
            }
            (ErrorKind::Stalled, _) => {
                (ReadyReason::ClusterUnreachable, "restart that API server, and check its etcd")
            }
            (ErrorKind::NoRoute, _) => {
                (ReadyReason::ClusterUnreachable, "check its address, and any proxy in front of it")
            }
            _ => (ReadyReason::ClusterUnreachable, "check the cluster and its address"),
        };
        NotReady::new(reason, format!("{}; {remedy}", self.on(cluster)))
    }
}

#[cfg(test)]
impl Error {
    pub fn for_test(kind: ErrorKind, retry_after: Duration) -> Self {
        let cause = Box::new(Cause { retry_after, ..Cause::new(kind, "why") });
        Self { operation: "test".into(), server: "server".into(), cause }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        cluster::{Cluster, Resource, WriteMode, client::Transport},
        object::{Key, Write},
    };

    #[test]
    fn only_a_status_that_names_the_object_says_that_it_is_absent() {
        let status = |details| json!({"message": "not found", "reason": "NotFound", "details": details});
        let cases = [
            (status(json!({"name": "a"})).to_string(), ErrorKind::NotFound),
            (status(json!({})).to_string(), ErrorKind::NoRoute),
            ("404 page not found".into(), ErrorKind::NoRoute),
            (json!({"message": "no route"}).to_string(), ErrorKind::NoRoute),
        ];
        for (body, expected) in cases {
            let cause = Cause::of_answer(StatusCode::NOT_FOUND, &HeaderMap::new(), body.as_bytes());
            assert_eq!(cause.kind, expected, "{body}");
        }
    }

    #[test]
    fn the_remedy_for_a_refusal_depends_on_who_refused_whom() {
        let status = |reason, message: &str| json!({"reason": reason, "message": message}).to_string();
        let forbidden =
            |user| status("Forbidden", &format!("pods is forbidden: User \"{user}\" cannot list"));
        for (code, body, expected) in [
            (403, forbidden("agent"), "cannot list; grant that right"),
            (403, forbidden("system:anonymous"), "no credential that the server knows; renew the credential"),
            (401, status("Unauthorized", "Unauthorized"), "Unauthorized; renew the credential"),
            (401, json!({"type": "error", "status": "401"}).to_string(), "`syncer join --server` does"),
            (401, "<html>Log in</html>".into(), "`syncer join --server` does"),
        ] {
            let cause = Cause::of_answer(code.try_into().unwrap(), &HeaderMap::new(), body.as_bytes());
            let error = Error { operation: "list".into(), server: "server".into(), cause: Box::new(cause) };
            let message = error.not_ready("workspace").message;
            assert!(message.ends_with(expected) && !message.contains("anonymous"), "{message}");
        }
    }

    #[tokio::test]
    async fn a_write_whose_connection_is_refused_cannot_have_been_stored() {
        // A port that is bound and does not listen refuses every connection.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("https://{}", closed.local_addr().unwrap());
        let mut config = kube::Config::new(url.parse().unwrap());
        config.accept_invalid_certs = true;
        let cluster = Cluster::new(Transport::new(config, None).await.unwrap());
        let (resource, key, write) = (Resource::secrets(), Key::new("a", "b"), Write::Create(json!({})));
        let error = cluster.write_once(&resource, &key, &write, WriteMode::Real).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_been_stored()), (ErrorKind::NotSent, false), "{error}");
    }

    #[test]
    fn redaction_drops_the_values_and_keeps_the_kind() {
        let message = "admission webhook \"ownership.sync.entigo.com\" denied the request: hunter2";
        let mut cause = Cause::of_status(Status::failure(message, "Forbidden").with_code(403));
        cause.redact();
        assert_eq!(cause.kind, ErrorKind::OwnershipDenied);
        assert!(!format!("{cause:?}").contains("hunter2"));
    }
}
