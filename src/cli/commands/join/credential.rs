//! The kubeconfig Secret that `join` makes, with a token that renews itself.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    api::{SecretRef, marks},
    cli::{
        Failure,
        joined::{HomeTag, Place},
    },
    cluster::{Resource, WriteMode},
    object::{Key, Object, Write},
};

/// The operator renews a token at half its life, so it may be down for half of this.
const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Credential {
    /// The cluster that it leads to.
    pub remote: Place,
    pub account: Key,
    data_key: String,
    /// Without its data.
    secret: Value,
    server: Option<String>,
}

/// What the person said about the Secret.
pub struct SecretOptions<'a> {
    pub context: &'a str,
    pub server: Option<&'a str>,
    pub labels: &'a BTreeMap<String, String>,
}

impl Credential {
    pub async fn new(
        home: &Place,
        remote: Place,
        tag: &HomeTag,
        key: &Key,
        reference: &SecretRef,
        options: SecretOptions<'_>,
    ) -> Result<Self, Failure> {
        let id = remote.cluster.id().await?.to_owned();
        let mut labels = options.labels.clone();
        let mut server = options.server.map(String::from);
        if let Some(existing) = home.get(&Resource::secrets(), key).await? {
            if !tag.has_made(&existing) {
                return Err(format!(
                    "Secret {key} exists, and join did not make it; delete it, or name another Secret"
                )
                .into());
            }
            // Pointing a policy at another cluster would provision all its objects there.
            if let Some(other) = existing.annotation(marks::JOINED_CLUSTER).filter(|other| *other != id) {
                return Err(format!(
                    "context {} is cluster {id}, but Secret {key} leads to cluster {other}; check the context, or if \
                     that cluster was rebuilt, delete the Secret first",
                    options.context
                )
                .into());
            }
            server = server.or_else(|| server_of(&existing, &reference.key));
            labels = existing.meta.labels.into_iter().chain(labels).collect();
        }
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": key.name(),
                "namespace": key.namespace(),
                "labels": labels,
                "annotations": {marks::RENEW_TOKEN: "true", marks::JOINED_CLUSTER: id, marks::JOINED_CONTEXT: options.context},
            },
        });
        json_patch::merge(&mut secret["metadata"]["labels"], &tag.labels());
        let account = Key::new(key.namespace(), &tag.account_name(key.name()));
        Ok(Self { remote, account, data_key: reference.key.clone(), secret, server })
    }

    /// The host and port that the operator should use, if they are not simply the context's.
    pub fn chosen_server(&self) -> Option<String> {
        Some(self.server.as_ref()?.parse::<http::Uri>().ok()?.authority()?.to_string())
    }

    pub fn account_manifest(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": self.account.name(), "namespace": self.account.namespace()},
            "automountServiceAccountToken": false,
        })
    }

    /// The Secret as it may be printed: its kubeconfig has an empty token.
    pub fn secret_without_token(&self) -> Value {
        let mut secret = self.secret.clone();
        secret["stringData"] = json!({&self.data_key: self.kubeconfig("")});
        secret
    }

    /// The Secret with a new token. The ServiceAccount must exist.
    pub async fn secret(&self) -> Result<Value, Failure> {
        let tokens = Resource::known(
            "v1",
            "TokenRequest",
            &format!("serviceaccounts/{}/token", self.account.name()),
            true,
        );
        let spec = json!({"expirationSeconds": TOKEN_LIFETIME.as_secs()});
        let request = Write::Create(
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}),
        );
        let answer = self.remote.cluster.write(&tokens, &self.account, &request, WriteMode::Real).await;
        let answer = answer.map_err(|error| error.not_ready(self.remote.name()))?;
        // A parser's message could quote the token.
        let status = Object::parse(&answer).ok().and_then(|request| request.status).unwrap_or_default();
        let token =
            status["token"].as_str().ok_or_else(|| format!("the {} issued no token", self.remote.name()))?;
        let mut secret = self.secret.clone();
        secret["data"] = json!({&self.data_key: BASE64_STANDARD.encode(self.kubeconfig(token))});
        Ok(secret)
    }

    fn kubeconfig(&self, token: &str) -> String {
        format!("{:#}\n", self.remote.cluster.kubeconfig_with_token(self.server.as_deref(), token))
    }
}

/// The address that an earlier run stored, which a run without `--server` keeps.
fn server_of(secret: &Object, data_key: &str) -> Option<String> {
    let kubeconfig: Value =
        serde_json::from_slice(&crate::cluster::kubeconfig::secret_value(secret, data_key)?).ok()?;
    Some(kubeconfig["clusters"][0]["cluster"]["server"].as_str()?.into())
}
