//! A fan-out's connection to one workspace, which it only reads.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{NotReady, ReadyReason, SecretRef},
    cluster::Cluster,
    object::Side,
    operator::{connect::WatchedSecret, context::Operator},
    sync::{Tasks, Trigger},
};

const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// It follows the kubeconfig Secret in the background, so that a slow credential plugin holds up no other
/// workspace. The pool gives it the connection of the workspace's policy, if that runs in this process.
pub struct WorkspaceConnection {
    cluster: watch::Receiver<Result<Arc<Cluster>, NotReady>>,
    reconnect: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl WorkspaceConnection {
    /// `changed` is fired when [`Self::cluster`] has another answer.
    pub fn start(operator: &Arc<Operator>, kubeconfig: &SecretRef, changed: Trigger, tasks: &Tasks) -> Self {
        let connecting = || NotReady::new(ReadyReason::Starting, "it is being connected to");
        let ((current, cluster), reconnect) = (watch::channel(Err(connecting())), Arc::new(Notify::new()));
        let (operator, on_secret, asked) = (operator.clone(), reconnect.clone(), reconnect.clone());
        let secret = WatchedSecret::new(&operator, kubeconfig, Trigger::new(move || on_secret.notify_one()));
        let task = tasks.spawn(async move {
            loop {
                let opened = Box::pin(secret.open(&operator, Side::Workspace)).await;
                let opened = opened.and_then(|target| Ok(target.ok_or_else(connecting)?.cluster));
                let has_failed = opened.is_err();
                if opened.as_ref().map(Arc::as_ptr) != current.borrow().as_ref().map(Arc::as_ptr) {
                    current.send_modify(|cluster| *cluster = opened);
                    changed.fire();
                }
                if has_failed {
                    let _ = timeout(RETRY_INTERVAL, asked.notified()).await;
                } else {
                    asked.notified().await;
                }
            }
        });
        Self { cluster, reconnect, _task: task }
    }

    pub fn cluster(&self) -> Result<Arc<Cluster>, NotReady> {
        let cluster = self.cluster.borrow().clone();
        if cluster.as_ref().is_ok_and(|cluster| cluster.is_replaced()) {
            self.reconnect.notify_one();
        }
        cluster
    }
}
