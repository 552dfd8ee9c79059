//! The routes of `syncer webhook`. Every answer follows from the request alone: no cluster is consulted.

mod admission;
mod body;
mod budget;
mod editability;
mod state;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};

use self::{body::RequestError, budget::ByteBudget, state::WebhookState};
use crate::ownership::{Identities, OwnershipRules};

pub fn routes(identities: Identities, rules: OwnershipRules) -> Router {
    Router::new()
        .route("/validate", post(admission::validate))
        .route("/v1/editability", post(editability::answer))
        .route("/healthz", get(async || "ok\n"))
        .fallback(async |body: Body| RequestError::NoSuchPath.after(body).await)
        .method_not_allowed_fallback(async |body: Body| RequestError::WrongMethod.after(body).await)
        .with_state(Arc::new(WebhookState { identities, rules, budget: ByteBudget::default() }))
}
