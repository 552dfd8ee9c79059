//! What a [`Gate`](super::Gate) can answer in the API server's place.

use anyhow::Result;
use axum::body::Body;
use http::{Response, header};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
pub enum Answer {
    /// A `Status` with this code and no reason.
    Status(u16),
    /// A 429 that asks the client to wait for this many seconds.
    Throttled { retry_after: u32 },
    /// A `NotFound` that names no object, as for a resource that the server does not serve.
    NotFoundWithoutDetails,
    /// The plain-text 404 of a proxy that has no route.
    ProxyNotFound,
    /// The HTML 502 of a proxy that cannot reach the server.
    BadGateway,
    /// This code and this JSON.
    Json(u16, &'static str),
}

impl Answer {
    pub(super) fn response(self) -> Result<Response<Body>> {
        let mut response = Response::builder();
        let (code, content_type, body) = match self {
            Self::Status(code) => status(code, json!({})),
            Self::Throttled { retry_after } => {
                response = response.header(header::RETRY_AFTER, retry_after);
                status(
                    429,
                    json!({"reason": "TooManyRequests", "details": {"retryAfterSeconds": retry_after}}),
                )
            }
            Self::NotFoundWithoutDetails => {
                let message = "the server could not find the requested resource";
                status(404, json!({"reason": "NotFound", "message": message, "details": {}}))
            }
            Self::Json(code, body) => (code, "application/json", body.into()),
            Self::ProxyNotFound => (404, "text/plain", "404 page not found\n".into()),
            Self::BadGateway => (502, "text/html", "<html><body>502 Bad Gateway</body></html>\n".into()),
        };
        Ok(response.status(code).header(header::CONTENT_TYPE, content_type).body(Body::from(body))?)
    }
}

fn status(code: u16, fields: Value) -> (u16, &'static str, String) {
    let failure = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "refused by the gate",
    });
    (code, "application/json", super::merged(failure, fields).to_string())
}
