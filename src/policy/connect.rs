//! One side's connection, following its kubeconfig Secret.

use std::sync::Arc;

use tokio::sync::Notify;

use super::Operator;
use crate::{
    api::{NotReady, ReadyReason, SecretRef, SyncPolicySpec},
    cluster::{Cluster, Health, KubeconfigSecret, Resource, Subscription, kubeconfig},
    object::{Key, Object, Side},
};

pub struct Connector {
    side: Side,
    /// None for the home cluster.
    secret: Option<(SecretRef, Subscription)>,
    /// Keeps the pool's connection open.
    current: Option<Arc<Cluster>>,
}

pub struct Connected {
    pub cluster: Arc<Cluster>,
    pub id: String,
}

impl Connector {
    /// `news` is signalled when the Secret changes.
    pub fn new(operator: &Operator, spec: &SyncPolicySpec, side: Side, news: &Arc<Notify>) -> Self {
        let secret = spec.kubeconfig(side).map(|secret| {
            let (key, news) = (Key::new(&operator.settings.namespace, &secret.name), news.clone());
            // By name, so that no other Secret's values are held, and RBAC can name just this one.
            (
                secret.clone(),
                operator.pool.home().subscribe(Resource::secrets().only(&key), move |_| news.notify_one()),
            )
        });
        Self { side, secret, current: None }
    }

    /// The cluster, or None while the Secret has yet to be listed.
    pub async fn connect(&mut self, operator: &Operator) -> Result<Option<Connected>, NotReady> {
        let (side, namespace) = (self.side, &operator.settings.namespace);
        let kubeconfig = match &self.secret {
            Some((secret, feed)) => {
                let key = Key::new(namespace, &secret.name);
                // While the home cluster is away, the last kubeconfig stays in use.
                let object = match (feed.get(&key), feed.health()) {
                    (Some(stored), _) => stored.parse().ok(),
                    (None, Health::Listing) => return Ok(None),
                    (None, Health::Failed(error)) => return Err(error.not_ready("home cluster")),
                    (None, Health::Live) => None,
                };
                Some(read(side, namespace, secret, object.as_ref())?)
            }
            None => None,
        };
        let cluster = operator.pool.cluster(kubeconfig).await;
        let cluster = cluster.map_err(|error| {
            unusable(side, namespace, self.secret.as_ref().map(|(secret, _)| secret), &error)
        })?;
        self.current = Some(cluster.clone());
        let id = cluster.id().await.map_err(|error| error.not_ready(side))?.into();
        Ok(Some(Connected { cluster, id }))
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
    error: &kubeconfig::Error,
) -> NotReady {
    let place = secret.map(|secret| format!(" in Secret {namespace}/{}", secret.name)).unwrap_or_default();
    if let kubeconfig::Error::NotIssued(_) = error {
        // This reason is retried, where an invalid kubeconfig waits for an edit.
        let message = format!("the {side}'s kubeconfig{place} has no credential yet: {error}");
        return NotReady::new(ReadyReason::Forbidden, message);
    }
    NotReady::new(
        ReadyReason::InvalidKubeconfig,
        format!("the {side}'s kubeconfig{place} is refused: {error}"),
    )
}
