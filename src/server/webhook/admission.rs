//! `POST /validate`: the ownership rules as a validating admission webhook.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::admission::{META_API_VERSION_V1, META_KIND, Operation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    body::{Body, Refusal},
    settings::Settings,
};
use crate::ownership::{Action, Object, Verdict};

/// kube's own review type parses both objects into trees, which fails beyond 128 levels of nesting.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a JSON object")]
struct Review<'a> {
    api_version: String,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an admission request")]
struct Request<'a> {
    uid: String,
    operation: Operation,
    user_info: UserInfo,
    options: Option<Options>,
    #[serde(borrow)]
    object: Option<Object<'a>>,
    #[serde(borrow)]
    old_object: Option<Object<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

fn malformed(cause: impl ToString) -> Refusal {
    Refusal::Malformed { expected: "an admission.k8s.io/v1 AdmissionReview", cause: cause.to_string() }
}

pub async fn validate(
    State(settings): State<Arc<Settings>>,
    Body(body): Body,
) -> Result<Json<Value>, Refusal> {
    let Review { api_version, request } = serde_json::from_slice(&body).map_err(malformed)?;
    if api_version != META_API_VERSION_V1 {
        return Err(malformed("it has another apiVersion"));
    }
    let uid = &request.uid;
    let response = match judge(&settings, &request)? {
        Verdict::Allow => json!({"uid": uid, "allowed": true}),
        Verdict::Warn(reason) => json!({"uid": uid, "allowed": true, "warnings": [reason]}),
        Verdict::Deny(reason) => json!({
            "uid": uid,
            "allowed": false,
            "status": {"code": 403, "reason": "Forbidden", "message": reason},
        }),
    };
    Ok(Json(json!({"apiVersion": META_API_VERSION_V1, "kind": META_KIND, "response": response})))
}

fn judge(settings: &Settings, request: &Request<'_>) -> Result<Verdict, Refusal> {
    let (old, action) = match (&request.operation, &request.old_object, &request.object) {
        (Operation::Create | Operation::Connect, ..) => return Ok(Verdict::Allow),
        (Operation::Update, Some(old), Some(new)) => (old, old.update_to(new)),
        (Operation::Delete, Some(old), _) => (old, Action::Delete),
        (Operation::Update, Some(_), None) => return Err(malformed("request.object is missing")),
        (Operation::Update | Operation::Delete, None, _) => {
            return Err(malformed("request.oldObject is missing"));
        }
    };
    let user = request.user_info.username.as_deref().unwrap_or_default();
    let groups = request.user_info.groups.as_deref().unwrap_or_default();
    let field_manager = request.options.as_ref().and_then(|options| options.field_manager.as_deref());
    let client = settings.identities.client(user, groups, field_manager);
    let verdict = settings.rules.decide(&old.metadata, client, action);
    if let Verdict::Deny(reason) = &verdict {
        let (namespace, name) = (old.metadata.namespace.as_deref(), old.metadata.name.as_deref());
        tracing::info!(user, ?action, namespace, name, reason, "denied");
    }
    Ok(verdict)
}
