//! One `Cluster` for each kubeconfig, however many policies use it, so that they share watches.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Cluster,
    client::{
        KubeconfigSecret, Origin, Renewal, Transport,
        kubeconfig::{Local, UnusableKubeconfig},
    },
};

/// The identity of a kubeconfig Secret. The home cluster has none.
type PoolKey = Option<KubeconfigSecret>;

pub struct Pool {
    /// For the operator's own needs. It has no id, so it survives the home cluster's replacement.
    home: Arc<Cluster>,
    allow_exec: bool,
    clusters: Mutex<HashMap<PoolKey, Weak<Cluster>>>,
}

impl Local {
    pub async fn connect(&self) -> Result<Arc<Cluster>, UnusableKubeconfig> {
        Ok(Cluster::new(Transport::new(self.load()?, Some(Origin::Local(self.clone()))).await?))
    }

    /// A connection that impersonates `user`, as `kubectl --as` does.
    pub async fn connect_as(&self, user: &str) -> Result<Arc<Cluster>, UnusableKubeconfig> {
        let mut config = self.load()?;
        config.auth_info.impersonate = Some(user.into());
        Ok(Cluster::new(Transport::new(config, None).await?))
    }
}

impl Pool {
    pub fn new(home: Arc<Cluster>, allow_exec: bool) -> Self {
        Self { home, allow_exec, clusters: Mutex::default() }
    }

    pub fn home(&self) -> &Arc<Cluster> {
        &self.home
    }

    /// The home cluster over a connection of its own, so that no other traffic can delay the Lease.
    pub fn home_for_lease(&self) -> Result<Arc<Cluster>, UnusableKubeconfig> {
        Ok(Cluster::new(self.home.transport.with_own_connections()?))
    }

    /// The cluster of a kubeconfig from a Secret, or the home cluster as a side of a policy.
    pub async fn cluster(
        &self,
        secret: Option<KubeconfigSecret>,
    ) -> Result<Arc<Cluster>, UnusableKubeconfig> {
        let identity = secret.as_ref().map(KubeconfigSecret::identity);
        if let Some(cluster) = self.known(&identity) {
            // A renewed token has the identity of the old one, so the caches and watches carry on.
            if let Some(secret @ KubeconfigSecret { renewal: Renewal::ServiceAccount { .. }, .. }) = &secret {
                cluster.transport.set_config(secret.config(self.allow_exec)?).await?;
            }
            return Ok(cluster);
        }
        let transport = match secret {
            Some(secret) => Box::pin(self.open(secret)).await?,
            None => self.home.transport.clone(),
        };
        // Another policy may have got there meanwhile.
        let cluster = self.known(&identity).unwrap_or_else(|| Cluster::new(transport));
        let mut clusters = self.clusters.lock();
        clusters.retain(|_, cluster| cluster.strong_count() > 0);
        clusters.insert(identity, Arc::downgrade(&cluster));
        Ok(cluster)
    }

    fn known(&self, identity: &PoolKey) -> Option<Arc<Cluster>> {
        let cluster = self.clusters.lock().get(identity)?.upgrade()?;
        if cluster.is_replaced() { None } else { Some(cluster) }
    }

    async fn open(&self, secret: KubeconfigSecret) -> Result<Arc<Transport>, UnusableKubeconfig> {
        let config = secret.config(self.allow_exec)?;
        let origin = match secret.renewal {
            Renewal::OAuth2(oauth2) => Some(Origin::OAuth2(oauth2)),
            Renewal::External | Renewal::ServiceAccount { .. } => None,
        };
        Transport::new(config, origin).await
    }
}
