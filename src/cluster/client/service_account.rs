//! A ServiceAccount's token, and the TokenRequest for its successor.

use std::time::Duration;

use http::{Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use k8s_openapi::api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use kube::{client::Body, core::Status};
use serde::Deserialize;
use tower::BoxError;

use super::{
    error::{UnusableKubeconfig, innermost},
    lifetime::{Lifetime, claims},
    transport::Transport,
};

/// An API server issues no token for less.
const SHORTEST_LIFE: Duration = Duration::from_secs(600);
const DEADLINE: Duration = Duration::from_secs(10);

pub struct ServiceAccountToken {
    token: String,
    claims: Claims,
    pub lifetime: Lifetime,
}

#[derive(Deserialize)]
struct Claims {
    aud: Vec<String>,
    #[serde(rename = "kubernetes.io")]
    subject: Subject,
}

#[derive(Deserialize)]
struct Subject {
    namespace: String,
    serviceaccount: Reference,
    pod: Option<Reference>,
    secret: Option<Reference>,
    node: Option<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    #[serde(default)]
    uid: String,
}

impl ServiceAccountToken {
    /// None for any other token, and for a ServiceAccount's that never expires.
    pub(super) fn parse(token: &str) -> Option<Self> {
        Some(Self { claims: claims(token)?, lifetime: Lifetime::of_token(token)?, token: token.into() })
    }

    pub(super) fn account_uid(&self) -> &str {
        &self.claims.subject.serviceaccount.uid
    }

    /// `kubeconfig` with other text in this token's place. Its layout and comments stay.
    pub fn replace_in(&self, kubeconfig: &str, replacement: &str) -> String {
        kubeconfig.replace(&self.token, replacement)
    }

    /// Asks the cluster for a token like this one: the same account, audiences, length and binding.
    pub async fn request_successor(&self, transport: &Transport) -> Result<String, UnusableKubeconfig> {
        let why = match tokio::time::timeout(DEADLINE, self.exchange(transport)).await {
            Ok(Ok(token)) => return Ok(token),
            Ok(Err(error)) => innermost(&*error),
            Err(_) => format!("no answer in {} s", DEADLINE.as_secs()),
        };
        let Subject { namespace, serviceaccount, .. } = &self.claims.subject;
        let (name, server) = (&serviceaccount.name, transport.server());
        Err(UnusableKubeconfig::NotIssued(format!(
            "cannot create a token for ServiceAccount {namespace}/{name} at {server}: {why}"
        )))
    }

    async fn exchange(&self, transport: &Transport) -> Result<String, BoxError> {
        let Subject { namespace, serviceaccount, .. } = &self.claims.subject;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{}/token", serviceaccount.name);
        let spec = TokenRequestSpec {
            audiences: self.claims.aud.clone(),
            expiration_seconds: self.lifetime.length().max(SHORTEST_LIFE).as_secs().try_into().ok(),
            bound_object_ref: self.binding(),
        };
        let body = Body::from(serde_json::to_vec(&TokenRequest { spec, ..TokenRequest::default() })?);
        let request = Request::post(path).header(CONTENT_TYPE, "application/json").body(body)?;
        let (head, body) = transport.send(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        if head.status != StatusCode::CREATED {
            return match serde_json::from_slice::<Status>(&body) {
                Ok(status) if !status.message.is_empty() => Err(status.message.into()),
                _ => Err(head.status.to_string().into()),
            };
        }
        // The parser's error is dropped, because it could quote the token.
        let issued = serde_json::from_slice::<TokenRequest>(&body).unwrap_or_default().status;
        match issued.and_then(|issued| Self::parse(&issued.token)) {
            Some(successor) => Ok(successor.token),
            None => Err("the answer holds no ServiceAccount token".into()),
        }
    }

    /// The object whose deletion revokes the token. A pod's token names its node too, but is bound to the pod.
    fn binding(&self) -> Option<BoundObjectReference> {
        let subject = &self.claims.subject;
        for (kind, object) in [("Pod", &subject.pod), ("Secret", &subject.secret), ("Node", &subject.node)] {
            if let Some(Reference { name, uid }) = object {
                return Some(BoundObjectReference {
                    api_version: Some("v1".into()),
                    kind: Some(kind.into()),
                    name: Some(name.clone()),
                    uid: Some(uid.clone()),
                });
            }
        }
        None
    }
}
