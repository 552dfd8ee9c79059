//! Workspace connections under tenants' own credentials.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    api::{Problem, ProblemReason},
    cluster::Cluster,
    object::{Key, Object},
};

/// Beyond this many connections, one is closed for each that is opened.
const MAX_CONNECTIONS: usize = 256;

/// The UID and resourceVersion of the Secret that a connection was made from.
type SecretVersion = (String, String);

/// By Secret.
#[derive(Default)]
pub struct Tenants(Mutex<HashMap<Key, (SecretVersion, Arc<Cluster>)>>);

impl Tenants {
    /// `workspace` under the credential in `secret`, which is what a live read of `key` found.
    pub async fn connect(
        &self,
        workspace: &Cluster,
        key: &Key,
        secret: Option<&Object>,
    ) -> Result<Arc<Cluster>, Problem> {
        let unusable = |why: String| {
            let message = format!("Secret {key} in the control plane cannot be used: {why}");
            Problem::new(ProblemReason::CredentialMissing, message)
        };
        let Some(secret) = secret else {
            self.0.lock().remove(key);
            return Err(unusable("it does not exist; create it with token, or tls.crt and tls.key".into()));
        };
        let version = (secret.meta.uid.clone(), secret.meta.resource_version.clone());
        if let Some((known_version, cluster)) = self.0.lock().get(key)
            && *known_version == version
        {
            return Ok(cluster.clone());
        }
        self.0.lock().remove(key);
        let cluster = workspace.as_tenant(secret).await.map_err(|error| unusable(error.to_string()))?;
        let mut connections = self.0.lock();
        if connections.len() >= MAX_CONNECTIONS
            && let Some(other) = connections.keys().next().cloned()
        {
            connections.remove(&other);
        }
        connections.insert(key.clone(), (version, cluster.clone()));
        Ok(cluster)
    }
}
