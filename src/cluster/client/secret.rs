//! What a kubeconfig Secret holds: the kubeconfig, and how its token is renewed.

use std::sync::Arc;

use kube::Config;
use secrecy::ExposeSecret;

use super::{
    error::UnusableKubeconfig,
    kubeconfig::{self, text},
    oauth2::OAuth2,
    service_account::ServiceAccountToken,
};
use crate::{api::marks, object::Object};

/// A kubeconfig as a Secret holds it. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KubeconfigSecret {
    pub text: Arc<str>,
    pub renewal: Renewal,
}

/// Where the next token comes from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Renewal {
    /// From whoever writes the Secret, or from the kubeconfig's own plugin.
    External,
    OAuth2(OAuth2),
    /// From the cluster itself, after which it is stored in the Secret with this UID.
    ServiceAccount {
        secret_uid: String,
    },
}

impl KubeconfigSecret {
    /// `kubeconfig` is one of `secret`'s values.
    pub fn new(secret: &Object, kubeconfig: &[u8]) -> Result<Self, UnusableKubeconfig> {
        let annotation = secret.meta.annotations.get(marks::RENEW_TOKEN);
        let renewal = match OAuth2::from_secret(secret)? {
            Some(oauth2) => Renewal::OAuth2(oauth2),
            None if annotation.is_some_and(|value| value == "true") => {
                Renewal::ServiceAccount { secret_uid: secret.meta.uid.clone() }
            }
            None => Renewal::External,
        };
        Ok(Self { text: text(kubeconfig).ok_or(UnusableKubeconfig::Malformed)?.into(), renewal })
    }

    pub fn config(&self, allow_exec: bool) -> Result<Config, UnusableKubeconfig> {
        kubeconfig::from_secret(&self.text, allow_exec)
    }

    /// The token that the operator is to renew, if there is one.
    pub fn renewable_token(&self) -> Option<ServiceAccountToken> {
        let Renewal::ServiceAccount { .. } = self.renewal else { return None };
        // Nothing is run here, so a plugin need not be refused.
        let token = self.config(true).ok()?.auth_info.token?;
        ServiceAccountToken::parse(token.expose_secret().trim())
    }

    /// What stays the same when the token is renewed. Two Secrets with one identity may share a
    /// connection. A token's claims are not verified here, so they count only within one Secret.
    pub fn identity(&self) -> Self {
        match self.renewable_token() {
            Some(token) => Self {
                text: token.replace_in(&self.text, token.account_uid()).into(),
                renewal: self.renewal.clone(),
            },
            None => self.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use serde_json::json;

    use super::*;

    fn stored(secret_uid: &str, renew: &str, account_uid: &str, issued: i64) -> KubeconfigSecret {
        let account = json!({"namespace": "n", "serviceaccount": {"name": "a", "uid": account_uid}});
        let claims = json!({"iat": issued, "exp": issued + 600, "aud": ["x"], "kubernetes.io": account});
        let token = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        });
        let secret = json!({"metadata": {"uid": secret_uid, "annotations": {marks::RENEW_TOKEN: renew}}});
        let secret = Object::parse(secret.to_string().as_bytes()).unwrap();
        KubeconfigSecret::new(&secret, kubeconfig.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn only_a_renewal_in_the_same_secret_keeps_the_identity() {
        let first = stored("secret", "true", "account", 1000).identity();
        assert!(first == stored("secret", "true", "account", 1300).identity());
        assert!(first != stored("other-secret", "true", "account", 1300).identity());
        assert!(first != stored("secret", "true", "other-account", 1300).identity());

        let by_hand = stored("secret", "false", "account", 1000);
        assert!(by_hand.renewable_token().is_none());
        assert!(by_hand.identity() != stored("secret", "false", "account", 1300).identity());
        assert!(by_hand.identity() == stored("other-secret", "false", "account", 1000).identity());
    }
}
