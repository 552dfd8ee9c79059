//! `/healthz`, `/readyz` and `/metrics`. No policy's trouble fails a probe: a restart would not help.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use futures::stream;

use crate::metrics;

/// `is_ready` says whether the policies have been listed.
pub fn router(is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let ready = async move || {
        if is_ready() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "the SyncPolicies have not been listed; see the log\n")
        }
    };
    let metrics = async || {
        let pieces = metrics::encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>((
            [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>))),
        ))
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(move || async move { ready().await }))
        .route("/metrics", get(metrics))
}
