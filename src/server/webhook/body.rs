//! Reads a JSON request body within limits, and says what was wrong with one that is refused.

use std::{sync::Arc, time::Duration};

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Body as _;

use super::{
    budget::{ByteBudget, Reservation},
    state::WebhookState,
};

/// A review holds two objects. etcd stores 1.5 MiB of each, and JSON's `\u003c` can make that six times longer.
const LIMIT_MIB: usize = 20;
const LIMIT: usize = LIMIT_MIB << 20;
const MAX_DISCARDED: usize = 5 * LIMIT;
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the request is larger than the limit of {LIMIT_MIB} MiB")]
    TooLarge,
    #[error("the request's body did not arrive within {DEADLINE:?}")]
    TooSlow,
    #[error("too many bytes of other requests are in flight; try again")]
    Busy,
    #[error("the request's body could not be read: {0}")]
    Unreadable(axum::BoxError),
    #[error("the body is not {expected}: {cause}")]
    Malformed { expected: &'static str, cause: String },
    #[error("no such path; POST to /validate or /v1/editability")]
    NoSuchPath,
    #[error("this path does not take that method; the Allow header says which it does")]
    WrongMethod,
}

impl RequestError {
    /// Discards what is left of the body first. An answer that comes during the upload resets an HTTP/2
    /// stream, and clients such as curl then report the reset in its place.
    pub async fn after(self, body: axum::body::Body) -> Self {
        if body.size_hint().lower() <= MAX_DISCARDED as u64 {
            let mut body = Limited::new(body, MAX_DISCARDED);
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(DEADLINE, discard).await;
        }
        self
    }
}

impl IntoResponse for RequestError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Unreadable(_) | Self::Malformed { .. } => StatusCode::BAD_REQUEST,
            Self::NoSuchPath => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        };
        let mut response = (status, Json(serde_json::json!({"error": self.to_string()}))).into_response();
        if matches!(self, Self::Busy) {
            // An API server retries a webhook call that is answered with this header.
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

/// Bytes that count against the budget for as long as they are in memory.
pub struct Body {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body {
    /// Counts bytes as they arrive, so a client that only announces a large body holds nothing.
    async fn read(incoming: &mut axum::body::Body, budget: &ByteBudget) -> Result<Self, RequestError> {
        if incoming.size_hint().lower() > LIMIT as u64 {
            return Err(RequestError::TooLarge);
        }
        let mut body = Self { bytes: Vec::new(), reservation: budget.reservation() };
        while let Some(frame) = incoming.frame().await {
            let frame = frame.map_err(|error| RequestError::Unreadable(error.into()))?;
            let Some(data) = frame.data_ref() else { continue };
            if body.bytes.len() + data.len() > LIMIT {
                return Err(RequestError::TooLarge);
            }
            body.reservation.grow(data.len()).map_err(|_| RequestError::Busy)?;
            body.bytes.extend_from_slice(data);
        }
        Ok(body)
    }

    /// A response that takes this body's place in the budget until the client has read it.
    pub fn answer_with(mut self, json: Vec<u8>) -> Result<Response, RequestError> {
        self.reservation.grow(json.len().saturating_sub(self.bytes.len())).map_err(|_| RequestError::Busy)?;
        self.bytes = json;
        Ok(([(CONTENT_TYPE, "application/json")], Bytes::from_owner(self)).into_response())
    }
}

impl FromRequest<Arc<WebhookState>> for Body {
    type Rejection = RequestError;

    async fn from_request(request: Request, state: &Arc<WebhookState>) -> Result<Self, RequestError> {
        let mut incoming = request.into_body();
        match tokio::time::timeout(DEADLINE, Self::read(&mut incoming, &state.budget)).await {
            Ok(Ok(body)) => Ok(body),
            Ok(Err(error @ (RequestError::TooLarge | RequestError::Busy))) => {
                Err(error.after(incoming).await)
            }
            Ok(Err(error)) => Err(error),
            Err(_) => Err(RequestError::TooSlow),
        }
    }
}
