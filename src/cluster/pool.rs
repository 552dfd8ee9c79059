//! One connection for each kubeconfig, however many policies use it, so that they share watches.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Cluster,
    kubeconfig::{self, Error, Local},
    transport::Transport,
};

pub struct Pool {
    /// For the operator's own needs. It has no id, so it survives the home cluster's replacement.
    home: Arc<Cluster>,
    allow_exec: bool,
    /// By kubeconfig; the home cluster has none.
    clusters: Mutex<HashMap<Option<Vec<u8>>, Weak<Cluster>>>,
}

impl Local {
    pub async fn connect(&self) -> Result<Arc<Cluster>, Error> {
        Ok(Cluster::new(Transport::new(self.load().await?, Some(self.clone())).await?))
    }
}

impl Pool {
    pub fn new(home: Arc<Cluster>, allow_exec: bool) -> Self {
        Self { home, allow_exec, clusters: Mutex::default() }
    }

    pub fn home(&self) -> &Arc<Cluster> {
        &self.home
    }

    /// The cluster of a kubeconfig from a Secret, or the home cluster as a side of a policy.
    pub async fn cluster(&self, kubeconfig: Option<Vec<u8>>) -> Result<Arc<Cluster>, Error> {
        let known = || {
            self.clusters.lock().get(&kubeconfig).and_then(Weak::upgrade).filter(|known| !known.is_replaced())
        };
        if let Some(cluster) = known() {
            return Ok(cluster);
        }
        let transport = match &kubeconfig {
            Some(bytes) => {
                Transport::new(kubeconfig::from_secret(bytes, self.allow_exec).await?, None).await?
            }
            None => self.home.transport.clone(),
        };
        // Another policy may have got there meanwhile.
        let cluster = known().unwrap_or_else(|| Cluster::new(transport));
        let mut clusters = self.clusters.lock();
        clusters.retain(|_, cluster| cluster.strong_count() > 0);
        clusters.insert(kubeconfig, Arc::downgrade(&cluster));
        Ok(cluster)
    }
}
