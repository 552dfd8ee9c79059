//! The kubeconfig Secret that `join` makes, with a token that renews itself.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    api::{SecretRef, marks},
    cli::{
        Failure,
        home::Home,
        joined::{HomeTag, Place},
        output,
    },
    cluster::{ErrorKind, Resource, WriteMode},
    object::{Key, Object, Write},
};

/// The operator renews a token at half its life, so it may be down for half of this.
const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Credential {
    /// The cluster that it leads to.
    pub remote: Place,
    pub account: Key,
    reference: SecretRef,
    /// Without its data.
    secret: Value,
    server: Option<String>,
    /// The RoleBinding that the operator keeps for each policy that uses this Secret.
    bindings: BTreeMap<String, Value>,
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
        let mut bindings = None;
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
            bindings =
                existing.annotation(marks::JOINED_BINDINGS).and_then(|json| serde_json::from_str(json).ok());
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
        Ok(Self {
            remote,
            account,
            reference: reference.clone(),
            secret,
            server,
            bindings: bindings.unwrap_or_default(),
        })
    }

    /// The host and port that the operator should use, if they are not simply the context's.
    pub fn chosen_server(&self) -> Option<String> {
        Some(self.server.as_ref()?.parse::<http::Uri>().ok()?.authority()?.to_string())
    }

    pub fn record_binding(&mut self, policy: &str, template: Option<Value>) {
        match template {
            Some(template) => self.bindings.insert(policy.into(), template),
            None => self.bindings.remove(policy),
        };
    }

    pub fn account_manifest(&self) -> Value {
        let metadata = ObjectMeta {
            name: Some(self.account.name().into()),
            namespace: Some(self.account.namespace().into()),
            ..ObjectMeta::default()
        };
        json!(ServiceAccount {
            metadata,
            automount_service_account_token: Some(false),
            ..ServiceAccount::default()
        })
    }

    /// The Secret for a dry run.
    pub fn secret_without_token(&self) -> Value {
        self.secret_with("")
    }

    /// The Secret with a new token. The ServiceAccount must exist.
    pub async fn secret(&self, home: &Home) -> Result<Value, Failure> {
        let secret = self.secret_with(&self.new_token().await?);
        // The operator may use an address that the person cannot reach, so only the context's is tried.
        if let (Some(side), None) = (self.remote.side, &self.server) {
            let stored = Object::parse(secret.to_string().as_bytes()).ok();
            let cluster = home.by_secret(side, &self.reference, stored.as_ref()).await?;
            if cluster.id().await.is_err_and(|error| error.kind() == ErrorKind::Unauthorized) {
                return Err(format!(
                    "{} refuses a token that the {side} has just issued, as a proxy such as Rancher's does; pass the \
                     API server's own address with --server",
                    cluster.server()
                )
                .into());
            }
        }
        Ok(secret)
    }

    async fn new_token(&self) -> Result<String, Failure> {
        let path = format!("serviceaccounts/{}/token", self.account.name());
        let tokens = Resource::known("v1", "TokenRequest", &path, true);
        let spec = TokenRequestSpec {
            expiration_seconds: TOKEN_LIFETIME.as_secs().try_into().ok(),
            ..Default::default()
        };
        let request = Write::Create(json!(TokenRequest { spec, ..TokenRequest::default() }));
        let answer = self.remote.cluster.write(&tokens, &self.account, &request, WriteMode::Real).await;
        let answer = answer.map_err(|error| error.not_ready(self.remote.name()))?;
        // A parser's message could quote the token.
        let issued = serde_json::from_slice::<TokenRequest>(&answer).ok().and_then(|request| request.status);
        let issued = issued.ok_or_else(|| format!("the {} issued no token", self.remote.name()))?;
        // Rounding to hours hides the difference between the two clocks.
        let hours =
            (issued.expiration_timestamp.0.duration_since(Timestamp::now()).as_secs_f64() / 3600.0).round();
        if hours * 3600.0 < TOKEN_LIFETIME.as_secs_f64() * 0.9 {
            output::warn(format_args!(
                "the {} cut the token to {hours} h, which is shorter than the 30 days asked for; it renews itself, \
                 but after an outage of over {} h you may have to run join again",
                self.remote.name(),
                hours / 2.0
            ));
        }
        Ok(issued.token)
    }

    fn secret_with(&self, token: &str) -> Value {
        let mut secret = self.secret.clone();
        if !self.bindings.is_empty() {
            secret["metadata"]["annotations"][marks::JOINED_BINDINGS] =
                json!(self.bindings).to_string().into();
        }
        secret["data"] = json!({&self.reference.key: BASE64_STANDARD.encode(self.kubeconfig(token))});
        secret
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
