//! Reads a JSON request body within limits, and says what was wrong with one that is refused.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;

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
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Unreadable(_) | Self::Malformed { .. } => StatusCode::BAD_REQUEST,
            Self::NoSuchPath => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        };
        (status, Json(serde_json::json!({"error": self.to_string()}))).into_response()
    }
}

/// A whole request body.
pub struct Body(pub Bytes);

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = RequestError;

    async fn from_request(request: Request, _: &S) -> Result<Self, RequestError> {
        let mut body = request.into_body();
        // Of a body that declares too great a length, nothing is kept.
        if body.size_hint().lower() <= LIMIT as u64 {
            match tokio::time::timeout(DEADLINE, Limited::new(&mut body, LIMIT).collect()).await {
                Ok(Ok(whole)) => return Ok(Self(whole.to_bytes())),
                Ok(Err(error)) if error.is::<LengthLimitError>() => {}
                Ok(Err(error)) => return Err(RequestError::Unreadable(error)),
                Err(_) => return Err(RequestError::TooSlow),
            }
        }
        Err(RequestError::TooLarge.after(body).await)
    }
}
