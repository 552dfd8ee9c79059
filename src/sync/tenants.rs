//! Workspace connections under tenants' own credentials.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{ClusterPair, pass::StepError};
use crate::{
    api::{Problem, ProblemReason},
    cluster::{Cluster, Resource},
    object::Key,
};

/// Beyond this many connections, one is closed for each that is opened.
const KEPT: usize = 256;

/// By Secret, with the resourceVersion that each was made from.
#[derive(Default)]
pub struct Tenants(Mutex<HashMap<Key, (String, Arc<Cluster>)>>);

impl ClusterPair {
    /// The workspace, under the credential in a control-plane Secret. That is read for each write:
    /// a revoked credential stops at once, and we need no right to list tenants' Secrets.
    pub(super) async fn tenant(&self, key: &Key) -> Result<Arc<Cluster>, StepError> {
        let missing = |why: String| {
            self.tenants.0.lock().remove(key);
            let message = format!("Secret {key} in the control plane cannot be used: {why}");
            StepError::refused(Problem::new(ProblemReason::CredentialMissing, message))
        };
        let secret =
            self.control_plane.get(&Resource::secrets(), key).await.map_err(StepError::in_control_plane)?;
        let secret = secret.ok_or_else(|| {
            missing("it does not exist; create it with token, or tls.crt and tls.key".into())
        })?;
        let version = &secret.meta.resource_version;
        if let Some((_, cluster)) = self.tenants.0.lock().get(key).filter(|(known, _)| known == version) {
            return Ok(cluster.clone());
        }
        let cluster = self.workspace.as_tenant(&secret).await.map_err(|error| missing(error.to_string()))?;
        let mut tenants = self.tenants.0.lock();
        if let Some(other) = tenants.keys().next().filter(|_| tenants.len() >= KEPT).cloned() {
            tenants.remove(&other);
        }
        tenants.insert(key.clone(), (version.clone(), cluster.clone()));
        Ok(cluster)
    }
}
