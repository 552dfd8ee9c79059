//! Renews a cluster's credential before it expires.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::json;

use super::{
    Cluster, Resource, WriteMode,
    client::{KubeconfigSecret, Lifetime, kubeconfig},
};
use crate::object::{Key, Write};

/// A kubeconfig, and the place in the home cluster where it was read.
#[derive(Clone, PartialEq)]
pub struct StoredKubeconfig {
    pub kubeconfig: KubeconfigSecret,
    pub secret: Key,
    pub data_key: String,
    pub uid: String,
    pub resource_version: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RenewalError {
    #[error(transparent)]
    Obtain(#[from] kubeconfig::UnusableKubeconfig),
    #[error("{}", .0.on("home cluster"))]
    Store(super::Error),
    #[error("the token in the kubeconfig is split over lines or escaped; write it plainly on one line")]
    TokenNotFound,
}

impl Cluster {
    /// None if the credential does not say when it expires.
    pub fn credential_lifetime(&self) -> Option<Lifetime> {
        self.transport.lifetime()
    }

    /// Asks the credential's plugin, token endpoint or files for a new one, if that is due.
    pub async fn renew_credential(&self) -> Result<(), RenewalError> {
        Ok(self.transport.renew_if_due().await?)
    }

    /// Replaces the ServiceAccount token in `stored`, if that is wanted and due. Says whether the Secret
    /// has changed. The new token is used once the Secret's watch brings it, so that the token in use is
    /// always one that a restart would find.
    pub async fn renew_stored_token(
        &self,
        stored: &StoredKubeconfig,
        home: &Self,
    ) -> Result<bool, RenewalError> {
        let Some(token) = stored.kubeconfig.renewable_token() else { return Ok(false) };
        if !token.lifetime.is_due_for_renewal(Timestamp::now()) {
            return Ok(false);
        }
        let successor = token.request_successor(&self.transport).await?;
        let text = token.replace_in(&stored.kubeconfig.text, &successor);
        if *text == *stored.kubeconfig.text {
            return Err(RenewalError::TokenNotFound);
        }
        let patch = Write::Patch(json!({
            "metadata": {"uid": stored.uid, "resourceVersion": stored.resource_version},
            "data": {&stored.data_key: BASE64_STANDARD.encode(text)},
        }));
        match home.write(&Resource::secrets(), &stored.secret, &patch, WriteMode::Real).await {
            Ok(_) => Ok(true),
            // A person, another policy or another shard wrote first, and what they wrote stands.
            Err(error) if error.code() == Some(409) => Ok(true),
            Err(error) => Err(RenewalError::Store(error)),
        }
    }
}
