//! What the kinds of one policy share.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{Slots, tenants::Tenants};
use crate::{
    cluster::{Cluster, Recorder},
    object::Side,
    plan::{Guard, Peers},
};

/// What lasts as long as the policy.
pub struct PolicyContext {
    pub policy: ObjectReference,
    /// For events on the policy, in the home cluster.
    pub events: Recorder,
    pub guard: Mutex<Guard>,
    /// Tells held deletions to ask the guard again.
    pub guard_changed: watch::Sender<()>,
    /// The names of all policies, which decide whose claims count.
    pub policies: watch::Receiver<Arc<Peers>>,
    /// Tells the policy's controller that there is something new to report.
    pub news: Arc<Notify>,
    pub slots: Slots,
}

impl PolicyContext {
    pub fn peers(&self) -> Arc<Peers> {
        self.policies.borrow().clone()
    }
}

/// What lasts as long as the policy's two connections.
pub struct ClusterPair {
    pub shared: Arc<PolicyContext>,
    pub control_plane: Arc<Cluster>,
    pub workspace: Arc<Cluster>,
    /// For events on objects. There are none in the workspace.
    pub(super) events: Recorder,
    pub(super) tenants: Tenants,
    /// Held while a namespace is created, so that its first objects do not all try.
    pub(super) creating_namespace: tokio::sync::Mutex<()>,
}

impl ClusterPair {
    pub fn new(shared: Arc<PolicyContext>, control_plane: Arc<Cluster>, workspace: Arc<Cluster>) -> Self {
        let events = Recorder::new(control_plane.clone());
        Self {
            shared,
            control_plane,
            workspace,
            events,
            tenants: Tenants::default(),
            creating_namespace: Default::default(),
        }
    }

    /// For a command, which runs no controllers. `policies` are the names whose claims count.
    pub fn without_operator(control_plane: Arc<Cluster>, workspace: Arc<Cluster>, peers: Peers) -> Self {
        let shared = PolicyContext {
            policy: ObjectReference::default(),
            events: Recorder::new(control_plane.clone()),
            guard: Mutex::default(),
            guard_changed: Default::default(),
            policies: watch::channel(Arc::new(peers)).1,
            news: Arc::default(),
            slots: Slots::new(1),
        };
        Self::new(Arc::new(shared), control_plane, workspace)
    }

    pub fn cluster(&self, side: Side) -> &Arc<Cluster> {
        match side {
            Side::ControlPlane => &self.control_plane,
            Side::Workspace => &self.workspace,
        }
    }
}
