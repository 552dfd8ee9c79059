//! Keeps an agent's rights in a control-plane namespace for as long as it needs them there.
//!
//! A RoleBinding is deleted with its namespace, while the sources there still wait for us, and it is missing when
//! the namespace is made again. So `syncer join` lets the agent create one binding in its own namespaces, and put
//! a finalizer on it. RBAC honours a binding that is being deleted.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::ResourceExt;
use serde_json::json;
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{managed_scope::ManagedScope, running::RunningPolicy};
use crate::{
    api::{KindRef, SyncPolicy, marks},
    backoff,
    cluster::{Cluster, Error, ErrorKind, Resource, Selection, Subscription, WatchEvent, WriteMode},
    object::{Key, Object, Side, Write},
    operator::resources::finalizer_patch,
    plan::Scope,
    sync::PolicyContext,
};

/// How often the sources of a terminating namespace are counted.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

impl RunningPolicy {
    fn wanted_bindings(&self, policy: &SyncPolicy) -> Option<WantedBindings> {
        let secret = self.connectors[Side::ControlPlane].secret()?;
        WantedBindings::of(policy, &secret, &self.operator.settings.namespace)
    }

    pub(super) fn keep_bindings(&mut self, policy: &SyncPolicy, control_plane: Option<&Arc<Cluster>>) {
        let (Some(wanted), Some(control_plane)) = (self.wanted_bindings(policy), control_plane) else {
            self.bindings = None;
            return;
        };
        if !self.bindings.as_ref().is_some_and(|keeper| keeper.is_for(&wanted, control_plane)) {
            self.bindings = Some(BindingKeeper::start(wanted, control_plane.clone(), &self.context));
        }
    }

    /// For a deleted policy, once it has released its sources.
    pub(super) async fn release_bindings(&mut self, policy: &SyncPolicy) -> Result<(), Error> {
        self.bindings = None;
        let Some(wanted) = self.wanted_bindings(policy) else { return Ok(()) };
        let connected = self.connectors[Side::ControlPlane].connect(&self.operator, policy).await;
        let Ok(Some(control_plane)) = connected else { return Ok(()) };
        match release(&control_plane.cluster, &wanted.template.name_any()).await {
            // Whoever took the right away has taken over.
            Err(error) if error.kind() == ErrorKind::MissingRight => Ok(()),
            outcome => outcome,
        }
    }
}

/// Runs until it is dropped.
pub struct BindingKeeper {
    wanted: WantedBindings,
    control_plane: Arc<Cluster>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, PartialEq)]
struct WantedBindings {
    /// Without a namespace.
    template: RoleBinding,
    policy: String,
    kinds: Vec<KindRef>,
    /// As the control plane calls them.
    namespaces: BTreeSet<String>,
}

/// The binding that `join` has recorded for `policy` on its kubeconfig Secret.
fn template(policy: &str, secret: &Object) -> Option<RoleBinding> {
    let by_policy: serde_json::Value =
        serde_json::from_str(secret.annotation(marks::JOINED_BINDINGS)?).ok()?;
    serde_json::from_value(by_policy.get(policy)?.clone()).ok()
}

impl WantedBindings {
    fn of(policy: &SyncPolicy, secret: &Object, operator_namespace: &str) -> Option<Self> {
        let scope = Scope::new(policy.spec.namespaces.as_ref(), operator_namespace).ok()?;
        Some(Self {
            template: template(&policy.name_any(), secret)?,
            policy: policy.name_any(),
            kinds: ManagedScope::of_spec(policy, None).plus(&ManagedScope::recorded(policy)).kinds,
            namespaces: scope
                .named()
                .unwrap_or_default()
                .iter()
                .map(|name| scope.name_on(Side::ControlPlane, name))
                .collect(),
        })
    }
}

impl BindingKeeper {
    fn start(wanted: WantedBindings, control_plane: Arc<Cluster>, context: &PolicyContext) -> Self {
        let changed = Arc::new(Notify::new());
        let watch = |selection| {
            let changed = changed.clone();
            context.informers.subscribe(&control_plane, selection, move |_: &WatchEvent| changed.notify_one())
        };
        let task = KeeperTask {
            bindings: watch(named(&wanted.template.name_any())),
            namespaces: watch(Resource::namespaces().within("")),
            wanted: wanted.clone(),
            control_plane: control_plane.clone(),
        };
        Self { wanted, control_plane, _task: context.tasks.spawn(async move { task.run(&changed).await }) }
    }

    fn is_for(&self, wanted: &WantedBindings, control_plane: &Arc<Cluster>) -> bool {
        self.wanted == *wanted && Arc::ptr_eq(&self.control_plane, control_plane)
    }
}

struct KeeperTask {
    wanted: WantedBindings,
    control_plane: Arc<Cluster>,
    bindings: Subscription,
    namespaces: Subscription,
}

impl KeeperTask {
    async fn run(&self, changed: &Notify) {
        let mut failures = 0;
        loop {
            let delay = match self.pass().await {
                Ok(()) => {
                    failures = 0;
                    (!self.bindings.deleting_keys().is_empty()).then_some(POLL_INTERVAL)
                }
                // The watch brings the newer version.
                Err(error) if error.kind() == ErrorKind::Conflict => Some(POLL_INTERVAL),
                Err(error) => {
                    failures += 1;
                    tracing::warn!(policy = %self.wanted.policy, %error, "cannot keep the policy's RoleBindings");
                    Some(backoff::delay(failures, backoff::RECONNECT))
                }
            };
            match delay {
                Some(delay) => drop(timeout(delay, changed.notified()).await),
                None => changed.notified().await,
            }
        }
    }

    /// One namespace that fails does not stop the others.
    async fn pass(&self) -> Result<(), Error> {
        if !self.bindings.is_usable() || !self.namespaces.is_usable() {
            return Ok(());
        }
        let mut namespaces = self.wanted.namespaces.clone();
        namespaces.extend(self.bindings.keys().iter().map(|key| key.namespace().to_owned()));
        let mut outcome = Ok(());
        for namespace in namespaces {
            outcome = outcome.and(self.keep_in(&namespace).await);
        }
        outcome
    }

    async fn keep_in(&self, namespace: &str) -> Result<(), Error> {
        let key = Key::new(namespace, &self.wanted.template.name_any());
        let is_in_spec = self.wanted.namespaces.contains(namespace);
        if let Some(binding) = self.bindings.get(&key).and_then(|stored| stored.parse().ok()) {
            let is_needed =
                if binding.is_deleting() { self.has_waiting_sources(namespace).await? } else { is_in_spec };
            // The server refuses a new finalizer on an object that is being deleted.
            if is_needed && binding.is_deleting() {
                return Ok(());
            }
            return set_finalizer(&self.control_plane, &binding, is_needed).await;
        }
        let found = self.namespaces.get(&Key::new("", namespace)).and_then(|stored| stored.parse().ok());
        if !is_in_spec || found.is_none_or(|found| found.is_deleting()) {
            return Ok(());
        }
        let mut binding = self.wanted.template.clone();
        binding.metadata.namespace = Some(namespace.into());
        // RBAC can limit a creation to one name only if it is an apply.
        let apply = Write::Apply(json!(binding));
        self.control_plane.write(&Resource::role_bindings(), &key, &apply, WriteMode::Real).await.map(drop)
    }

    /// Whether the namespace is being deleted, and has a source that only we can let go. The caches may be
    /// behind the binding's, so this reads live.
    async fn has_waiting_sources(&self, namespace: &str) -> Result<bool, Error> {
        let found = self.control_plane.get(&Resource::namespaces(), &Key::new("", namespace)).await?;
        if !found.is_some_and(|found| found.is_deleting()) {
            return Ok(false);
        }
        for kind in &self.wanted.kinds {
            let resource = self.control_plane.discover_any_version(kind).await?;
            let Some(resource) = resource.filter(|resource| resource.namespaced) else { continue };
            let labels = Some(format!("{}={}", marks::POLICY, self.wanted.policy));
            let held =
                self.control_plane.list(&Selection { labels, ..resource.within(namespace) }).all().await?;
            if held.iter().any(|object| object.has_finalizer(marks::OBJECT_FINALIZER)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn named(name: &str) -> Selection {
    Selection { name: Some(name.into()), ..Resource::role_bindings().within("") }
}

async fn set_finalizer(cluster: &Cluster, binding: &Object, wanted: bool) -> Result<(), Error> {
    let meta = kube::api::ObjectMeta {
        uid: Some(binding.meta.uid.clone()),
        resource_version: Some(binding.meta.resource_version.clone()),
        finalizers: Some(binding.meta.finalizers.clone()),
        ..Default::default()
    };
    let Some(patch) = finalizer_patch(&meta, marks::BINDING_FINALIZER, wanted) else { return Ok(()) };
    match cluster.write(&Resource::role_bindings(), &binding.key(), &patch, WriteMode::Real).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}

/// Takes the finalizer off the bindings of this name, for a policy that no longer holds any source.
pub async fn release(control_plane: &Cluster, name: &str) -> Result<(), Error> {
    for binding in control_plane.list(&named(name)).all().await? {
        set_finalizer(control_plane, &binding, false).await?;
    }
    Ok(())
}
