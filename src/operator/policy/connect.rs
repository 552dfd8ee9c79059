//! One side's connection, following its kubeconfig Secret.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::credential::{CredentialKeeper, OpenedCluster};
use crate::{
    api::{NotReady, ReadyReason, SecretRef, SyncPolicy},
    cluster::{Cluster, Health, KubeconfigSecret, Resource, StoredKubeconfig, Subscription, kubeconfig},
    object::{Key, Object, Side},
    operator::{context::Operator, resources::HOME},
    sync::{PolicyContext, Trigger},
};

/// A policy that has no view of a cluster must say so within 30 s, even if an exec plugin hangs.
const CONNECT_DEADLINE: Duration = Duration::from_secs(20);

pub struct Connector {
    side: Side,
    /// None for the home cluster.
    secret: Option<WatchedSecret>,
    /// Keeps the pool's connection open.
    current: Option<Arc<Cluster>>,
    keeper: CredentialKeeper,
}

pub struct WatchedSecret {
    reference: SecretRef,
    key: Key,
    cache: Subscription,
}

#[derive(Clone)]
pub struct Connected {
    pub cluster: Arc<Cluster>,
    pub id: String,
}

impl Connector {
    /// The policy is reconciled when the Secret changes.
    pub fn new(operator: &Operator, policy: &SyncPolicy, side: Side, context: &PolicyContext) -> Self {
        let watch = |reference| WatchedSecret::new(operator, reference, context.trigger.clone());
        let secret = policy.spec.kubeconfig(side).map(watch);
        Self { side, secret, current: None, keeper: CredentialKeeper::start(context, side) }
    }

    /// The kubeconfig Secret, as it was last seen.
    pub fn secret(&self) -> Option<Object> {
        let WatchedSecret { cache, key, .. } = self.secret.as_ref()?;
        cache.get(key)?.parse().ok()
    }

    /// The cluster, or None while the Secret has yet to be listed.
    pub async fn connect(
        &mut self,
        operator: &Operator,
        policy: &SyncPolicy,
    ) -> Result<Option<Connected>, NotReady> {
        let side = self.side;
        timeout(CONNECT_DEADLINE, Box::pin(self.try_connect(operator, policy))).await.unwrap_or_else(|_| {
            let message = format!(
                "no connection to the {side} after {CONNECT_DEADLINE:?}; check the cluster and its kubeconfig"
            );
            Err(NotReady::new(ReadyReason::ClusterUnreachable, message))
        })
    }

    async fn try_connect(
        &mut self,
        operator: &Operator,
        policy: &SyncPolicy,
    ) -> Result<Option<Connected>, NotReady> {
        let target = self.target(operator).await;
        self.keeper.keep(target.clone().unwrap_or_default());
        let Some(OpenedCluster { cluster, .. }) = target? else { return Ok(None) };
        self.current = Some(cluster.clone());
        let id = cluster
            .id_or_recorded(policy.recorded_id(self.side))
            .await
            .map_err(|error| error.not_ready(self.side))?;
        Ok(Some(Connected { cluster, id }))
    }

    async fn target(&self, operator: &Operator) -> Result<Option<OpenedCluster>, NotReady> {
        match &self.secret {
            Some(secret) => secret.open(operator, self.side).await,
            None => match operator.pool.cluster(None).await {
                Ok(cluster) => Ok(Some(OpenedCluster { cluster, stored: None })),
                Err(error) => Err(unusable(self.side, &operator.settings.namespace, None, &error)),
            },
        }
    }
}

impl WatchedSecret {
    /// `changed` is fired when the Secret changes.
    pub fn new(operator: &Operator, reference: &SecretRef, changed: Trigger) -> Self {
        let key = Key::new(&operator.settings.namespace, &reference.name);
        // By name, so that no other Secret's values are held, and RBAC can name just this one.
        let selection = Resource::secrets().only(&key);
        let cache = operator.informers.subscribe(operator.pool.home(), selection, move |_| changed.fire());
        Self { reference: reference.clone(), key, cache }
    }

    /// The connection that the Secret leads to. None while it has yet to be listed.
    pub async fn open(&self, operator: &Operator, side: Side) -> Result<Option<OpenedCluster>, NotReady> {
        let Some(stored) = self.read(side)? else { return Ok(None) };
        match operator.pool.cluster(Some(stored.kubeconfig.clone())).await {
            Ok(cluster) => Ok(Some(OpenedCluster { cluster, stored: Some(stored) })),
            Err(error) => Err(unusable(side, self.key.namespace(), Some(&self.reference), &error)),
        }
    }

    /// None while the Secret has yet to be listed.
    fn read(&self, side: Side) -> Result<Option<StoredKubeconfig>, NotReady> {
        // While the home cluster is away, the last kubeconfig stays in use.
        let object = match (self.cache.get(&self.key), self.cache.health()) {
            (Some(stored), _) => stored.parse().ok(),
            (None, Health::Syncing | Health::CatchingUp) => return Ok(None),
            (None, Health::Failed(error)) => return Err(error.not_ready(HOME)),
            (None, Health::Live) => None,
        };
        let kubeconfig = read(side, self.key.namespace(), &self.reference, object.as_ref())?;
        let meta = object.unwrap_or_default().meta;
        Ok(Some(StoredKubeconfig {
            kubeconfig,
            secret: self.key.clone(),
            data_key: self.reference.key.clone(),
            uid: meta.uid,
            resource_version: meta.resource_version,
        }))
    }
}

/// The kubeconfig that `secret` names, out of the Secret `object`.
pub fn read(
    side: Side,
    namespace: &str,
    secret: &SecretRef,
    object: Option<&Object>,
) -> Result<KubeconfigSecret, NotReady> {
    let SecretRef { name, key } = secret;
    let missing = |why: String| {
        NotReady::new(
            ReadyReason::KubeconfigMissing,
            format!("Secret {namespace}/{name}, for the {side}, {why}"),
        )
    };
    let Some(object) = object else {
        return Err(missing(format!(
            "does not exist; run: kubectl -n {namespace} create secret generic {name} --from-file={key}=FILE"
        )));
    };
    let Some(bytes) = kubeconfig::secret_value(object, key) else {
        return Err(missing(format!("has no key {key}; add it, or correct kubeconfigSecretRef.key")));
    };
    KubeconfigSecret::new(object, &bytes).map_err(|error| unusable(side, namespace, Some(secret), &error))
}

pub fn unusable(
    side: Side,
    namespace: &str,
    secret: Option<&SecretRef>,
    error: &kubeconfig::UnusableKubeconfig,
) -> NotReady {
    let place = secret.map(|secret| format!(" in Secret {namespace}/{}", secret.name)).unwrap_or_default();
    if let kubeconfig::UnusableKubeconfig::NotIssued(_) = error {
        // This reason is retried, where an invalid kubeconfig waits for an edit.
        let message = format!("the {side}'s kubeconfig{place} has no credential yet: {error}");
        return NotReady::new(ReadyReason::Forbidden, message);
    }
    NotReady::new(
        ReadyReason::InvalidKubeconfig,
        format!("the {side}'s kubeconfig{place} is refused: {error}"),
    )
}
