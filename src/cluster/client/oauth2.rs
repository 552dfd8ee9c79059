//! Tokens from the OAuth2 client-credentials grant (RFC 6749, section 4.4).

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::FutureExt;
use http::{
    Request, StatusCode, Uri,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use kube::client::Body;
use serde_json::{Value, json};
use tower::BoxError;

use super::{
    connections::Connections,
    dial,
    error::{UnusableKubeconfig, innermost},
    kubeconfig::{resolve, secret_text},
    lifetime::Lifetime,
};
use crate::object::Object;

const DEADLINE: Duration = Duration::from_secs(8);
const LARGEST_ANSWER: usize = 1 << 20;
/// The standard error codes. Nothing else in a refusal is shown, because it may quote the request.
const ERROR_CODES: [&str; 7] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
    "access_denied",
];

/// The `oauth2.*` keys of a kubeconfig Secret.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct OAuth2 {
    token_url: Uri,
    client_id: String,
    client_secret: String,
    scopes: Option<String>,
    audience: Option<String>,
    authority: Option<String>,
}

/// How the client proves who it is.
#[derive(Clone, Copy)]
enum ClientAuth {
    BasicHeader,
    FormFields,
}

impl OAuth2 {
    /// None if the Secret has no `oauth2.*` key.
    pub(super) fn from_secret(secret: &Object) -> Result<Option<Self>, UnusableKubeconfig> {
        let keys = secret.body.get("data").and_then(Value::as_object);
        if !keys.is_some_and(|keys| keys.keys().any(|key| key.starts_with("oauth2."))) {
            return Ok(None);
        }
        let required = |key: &str| {
            secret_text(secret, key).ok_or_else(|| {
                UnusableKubeconfig::Invalid(format!("the Secret has OAuth2 settings but no {key}; add it"))
            })
        };
        let token_url = match required("oauth2.token-url")?.parse::<Uri>() {
            Ok(url) if url.scheme_str() == Some("https") => url,
            _ => {
                return Err(UnusableKubeconfig::invalid("the Secret's oauth2.token-url is not an https URL"));
            }
        };
        Ok(Some(Self {
            token_url,
            client_id: required("oauth2.client-id")?,
            client_secret: required("oauth2.client-secret")?,
            scopes: secret_text(secret, "oauth2.scopes"),
            audience: secret_text(secret, "oauth2.audience"),
            authority: secret_text(secret, "oauth2.ca.crt"),
        }))
    }

    pub(super) async fn token(&self) -> Result<(String, Option<Lifetime>), UnusableKubeconfig> {
        let endpoint = self.endpoint()?;
        let why = match tokio::time::timeout(DEADLINE, self.grant(&endpoint)).await {
            Ok(Ok(token)) => return Ok(token),
            Ok(Err(error)) => innermost(&*error),
            Err(_) => format!("no answer in {} s", DEADLINE.as_secs()),
        };
        let host = self.token_url.host().unwrap_or_default();
        Err(UnusableKubeconfig::NotIssued(format!(
            "the OAuth2 token endpoint at {host} gave no token: {why}"
        )))
    }

    /// The endpoint is described as a cluster, so that its authority and its proxy are found in the same way.
    fn endpoint(&self) -> Result<Connections, UnusableKubeconfig> {
        let authority = self.authority.as_ref().map(|pem| BASE64_STANDARD.encode(pem));
        let cluster = json!({"server": self.token_url.to_string(), "certificate-authority-data": authority});
        let kubeconfig = json!({
            "clusters": [{"name": "issuer", "cluster": cluster}],
            "contexts": [{"name": "issuer", "context": {"cluster": "issuer"}}],
            "current-context": "issuer",
        });
        let build = || -> Result<Connections, BoxError> {
            let config = resolve(serde_json::from_value(kubeconfig)?)?;
            Ok(Connections::new(dial::dialer(&config, None)?))
        };
        build().map_err(|error| {
            UnusableKubeconfig::Invalid(format!("the Secret's oauth2.ca.crt cannot be used: {error}"))
        })
    }

    async fn grant(&self, endpoint: &Connections) -> Result<(String, Option<Lifetime>), BoxError> {
        let asked = Timestamp::now();
        let (mut status, mut answer) = self.post(endpoint, ClientAuth::BasicHeader).await?;
        // The standard requires support for the header, but some issuers take only form fields.
        if matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            (status, answer) = self.post(endpoint, ClientAuth::FormFields).await?;
        }
        if !status.is_success() {
            let code = ERROR_CODES.into_iter().find(|code| answer["error"] == *code);
            let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
            return Err(format!("it answered {status}{code}; check the Secret's oauth2 keys").into());
        }
        let token = answer["access_token"].as_str().ok_or("its answer has no access_token")?;
        // A length of time is preferred to the token's own dates, because it needs no common clock.
        let lifetime = match expires_in(&answer) {
            Some(length) => asked.checked_add(length).ok().map(|expires| Lifetime { issued: asked, expires }),
            None => Lifetime::of_token(token),
        };
        Ok((token.into(), lifetime))
    }

    async fn post(&self, endpoint: &Connections, auth: ClientAuth) -> Result<(StatusCode, Value), BoxError> {
        let (head, body) = endpoint.send(self.request(auth)?).await?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().boxed().await?.to_bytes();
        Ok((head.status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    fn request(&self, auth: ClientAuth) -> http::Result<Request<Body>> {
        let mut request = Request::post(&self.token_url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        if let Some(scopes) = &self.scopes {
            form.append_pair("scope", &Vec::from_iter(scopes.replace(',', " ").split_whitespace()).join(" "));
        }
        if let Some(audience) = &self.audience {
            form.append_pair("audience", audience);
        }
        match auth {
            ClientAuth::BasicHeader => {
                let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
                let header = dial::basic_auth(&encode(&self.client_id), &encode(&self.client_secret))?;
                request = request.header(http::header::AUTHORIZATION, header);
            }
            ClientAuth::FormFields => {
                form.append_pair("client_id", &self.client_id);
                form.append_pair("client_secret", &self.client_secret);
            }
        }
        request.body(form.finish().into_bytes().into())
    }
}

/// Some issuers send the number as a string.
fn expires_in(answer: &Value) -> Option<Duration> {
    let seconds = match &answer["expires_in"] {
        Value::String(text) => text.parse().ok()?,
        number => number.as_u64()?,
    };
    if seconds == 0 { None } else { Some(Duration::from_secs(seconds)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(keys: &[(&str, &str)]) -> Result<Option<OAuth2>, UnusableKubeconfig> {
        let data = keys.iter().map(|(key, value)| (*key, BASE64_STANDARD.encode(value)));
        let secret = json!({"metadata": {}, "data": Value::from_iter(data)});
        OAuth2::from_secret(&Object::parse(secret.to_string().as_bytes()).unwrap())
    }

    #[test]
    fn incomplete_settings_name_the_key_to_mend() {
        let url = ("oauth2.token-url", "https://127.0.0.1:1/token\n");
        let (id, secret) = (("oauth2.client-id", "a"), ("oauth2.client-secret", "hunter2"));
        assert!(matches!(settings(&[("kubeconfig", "")]), Ok(None)));
        assert!(matches!(settings(&[url, id, secret]), Ok(Some(_))));
        for (keys, expected) in [
            (&[id, secret][..], "no oauth2.token-url"),
            (&[url, secret], "no oauth2.client-id"),
            (&[url, id, ("oauth2.client-secret", "\n")], "no oauth2.client-secret"),
            (&[("oauth2.token-url", "http://127.0.0.1:1/token"), id, secret], "not an https URL"),
        ] {
            let message = settings(keys).err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn a_length_is_read_from_a_number_or_a_string() {
        for (value, seconds) in
            [(json!(60), Some(60)), (json!("60"), Some(60)), (json!(0), None), (json!(null), None)]
        {
            assert_eq!(expires_in(&json!({"expires_in": value})), seconds.map(Duration::from_secs));
        }
    }
}
