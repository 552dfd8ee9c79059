//! A failed request, described so that it can be shown to a person.

use std::{io, time::Duration};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use kube::core::Status;

use crate::api::{NotReady, ReadyReason};

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {operation} at {server}: {cause}")]
pub struct Error {
    /// The verb and the resource, such as "list secrets in namespace a".
    pub(super) operation: String,
    pub(super) server: String,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}")]
    Unreachable(String),
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    /// Parser messages quote their input, which may be a Secret, so none is kept.
    #[error("the answer is not what a Kubernetes API sends")]
    Garbled,
    #[error("another cluster now answers at this address")]
    Replaced,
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

/// How long an answer asks us to stay away. A real 429 says so in its header alone.
pub(super) fn retry_after(code: StatusCode, headers: &HeaderMap) -> Duration {
    const LONGEST: u64 = 300;
    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(asked.unwrap_or(u64::from(code == StatusCode::TOO_MANY_REQUESTS)).min(LONGEST))
}

/// Why a request got no answer, without the layers that passed it on.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    if chain.clone().any(|error| matches!(error.downcast_ref(), Some(kube::Error::Auth(_)))) {
        // Its text may hold a plugin's output.
        return "the kubeconfig's credential could not be loaded".into();
    }
    let root = chain.last().unwrap_or(error);
    match root.downcast_ref::<io::Error>().map(io::Error::kind) {
        // The TLS library's own words for this are a link to its manual.
        Some(io::ErrorKind::UnexpectedEof) => "the connection was closed".into(),
        _ => root.to_string(),
    }
}

impl Cause {
    pub(super) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Unreachable(root_cause(error))
    }

    pub(super) fn silent(after: Duration) -> Self {
        Self::Unreachable(format!("no answer in {} s", after.as_secs()))
    }

    pub(super) fn refused(code: StatusCode, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
        let status = status.unwrap_or_else(|| Status::failure(&code.to_string(), ""));
        Self::Refused(status.with_code(code.as_u16()).boxed())
    }
}

impl Error {
    fn status(&self) -> Option<&Status> {
        match &self.cause {
            Cause::Refused(status) => Some(status),
            Cause::Unreachable(_) | Cause::Garbled | Cause::Replaced => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn says(&self, words: &str) -> bool {
        self.status().is_some_and(|status| status.message.contains(words))
    }

    pub fn is_namespace_terminating(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details
            .is_some_and(|details| details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating"))
    }

    /// Whether our own admission policies or webhook refused the request.
    pub fn is_ownership_denial(&self) -> bool {
        self.says("\"ownership.sync.entigo.com\" denied") || self.says("-ownership' with binding")
    }

    pub fn outcome(&self) -> WriteFailure {
        match self.code() {
            Some(404 | 409) => WriteFailure::Conflict,
            Some(408 | 429) | None => WriteFailure::Failed,
            Some(400..500) => WriteFailure::Rejected,
            // An apply answers a field that the schema lacks with a 500.
            Some(_) if self.says("failed to create typed patch object") => WriteFailure::Rejected,
            Some(_) => WriteFailure::Failed,
        }
    }

    /// The server's message about a Secret may quote its values. Keeps the reason and the field paths.
    pub(super) fn without_values(mut self) -> Self {
        if let Cause::Refused(status) = &mut self.cause {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let fields: Vec<_> =
                causes.map(|cause| cause.field.as_str()).filter(|field| !field.is_empty()).collect();
            let reason = if kube::core::response::reason::is_known(&status.reason) {
                &status.reason
            } else {
                "Refused"
            };
            status.message = match fields.is_empty() {
                true => format!("{reason} ({})", status.code),
                false => format!("{reason}: {}", fields.join(", ")),
            };
        }
        self
    }

    /// The message, naming the cluster by its part in a policy.
    pub fn on(&self, cluster: impl std::fmt::Display) -> String {
        format!("cannot {} in the {cluster} ({}): {}", self.operation, self.server, self.cause)
    }

    /// What a failed read means for a policy.
    pub fn not_ready(&self, cluster: impl std::fmt::Display) -> NotReady {
        let (reason, remedy) = match self.code() {
            Some(401) => (ReadyReason::Forbidden, "renew the credential"),
            Some(403) => (ReadyReason::Forbidden, "grant that right"),
            Some(404 | 405) => (ReadyReason::KindNotServed, "install its CRD there"),
            _ => (ReadyReason::ClusterUnreachable, "check the cluster and its address"),
        };
        NotReady::new(reason, format!("{}; {remedy}", self.on(cluster)))
    }
}
