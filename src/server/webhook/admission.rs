//! `POST /validate`: the ownership rules as a validating admission webhook.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::admission::{META_API_VERSION_V1, META_KIND, Operation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    body::{Body, RequestError},
    state::WebhookState,
};
use crate::ownership::{AdmissionDecision, RequestEffect, ReviewedObject};

/// kube's own review type parses both objects into trees, which fails beyond 128 levels of nesting.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a JSON object")]
struct AdmissionReview<'a> {
    api_version: String,
    #[serde(borrow)]
    request: AdmissionRequest<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an admission request")]
struct AdmissionRequest<'a> {
    uid: String,
    operation: Operation,
    user_info: UserInfo,
    options: Option<Options>,
    #[serde(borrow)]
    object: Option<ReviewedObject<'a>>,
    #[serde(borrow)]
    old_object: Option<ReviewedObject<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

fn malformed(cause: impl ToString) -> RequestError {
    RequestError::Malformed { expected: "an admission.k8s.io/v1 AdmissionReview", cause: cause.to_string() }
}

pub async fn validate(
    State(state): State<Arc<WebhookState>>,
    body: Body,
) -> Result<Json<Value>, RequestError> {
    let AdmissionReview { api_version, request } =
        serde_json::from_slice(body.as_ref()).map_err(malformed)?;
    if api_version != META_API_VERSION_V1 {
        return Err(malformed("it has another apiVersion"));
    }
    let uid = &request.uid;
    let response = match decide(&state, &request)? {
        AdmissionDecision::Allow => json!({"uid": uid, "allowed": true}),
        AdmissionDecision::Warn(reason) => json!({"uid": uid, "allowed": true, "warnings": [reason]}),
        AdmissionDecision::Deny(reason) => json!({
            "uid": uid,
            "allowed": false,
            "status": {"code": 403, "reason": "Forbidden", "message": reason},
        }),
    };
    Ok(Json(json!({"apiVersion": META_API_VERSION_V1, "kind": META_KIND, "response": response})))
}

fn decide(state: &WebhookState, request: &AdmissionRequest<'_>) -> Result<AdmissionDecision, RequestError> {
    let (old, effect) = match (&request.operation, &request.old_object, &request.object) {
        (Operation::Create | Operation::Connect, ..) => return Ok(AdmissionDecision::Allow),
        (Operation::Update, Some(old), Some(new)) => (old, old.update_to(new)),
        (Operation::Delete, Some(old), _) => (old, RequestEffect::Delete),
        (Operation::Update, Some(_), None) => return Err(malformed("request.object is missing")),
        (Operation::Update | Operation::Delete, None, _) => {
            return Err(malformed("request.oldObject is missing"));
        }
    };
    let user = request.user_info.username.as_deref().unwrap_or_default();
    let groups = request.user_info.groups.as_deref().unwrap_or_default();
    let field_manager = request.options.as_ref().and_then(|options| options.field_manager.as_deref());
    let client = state.identities.client(user, groups, field_manager);
    let decision = state.rules.decide(&old.metadata, client, effect);
    if let AdmissionDecision::Deny(reason) = &decision {
        let (namespace, name) = (old.metadata.namespace.as_deref(), old.metadata.name.as_deref());
        tracing::info!(user, action = ?effect, namespace, name, reason, "denied");
    }
    Ok(decision)
}
