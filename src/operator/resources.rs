//! The syncer's own resources in the home cluster: their stores, and the writes to them.

use std::sync::Arc;

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    ResourceExt,
    core::{ObjectMeta, object::HasStatus},
};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::runtime::ReconcileError;
use crate::{
    api::{SyncFanOut, SyncPolicy, SyncPolicySet},
    cluster::{
        Cluster, Error, ErrorKind, Health, Informers, Resource, StoreEvent, Typed, TypedStore, WriteMode,
    },
    object::{Key, Write},
};

pub const HOME: &str = "home cluster";
pub const INSTALL_CRDS: &str = "syncer crd | kubectl apply --server-side -f -";

/// A hub's policies all write their status when it starts. If a slow server got those writes together, each
/// would run into its deadline and be sent again, and none would ever finish.
const STATUS_WRITES_AT_ONCE: usize = 16;

/// A resource that one of the controllers reconciles.
pub trait Reconciled:
    Typed + HasStatus<Status: Clone + Default + PartialEq + Serialize + Send + Sync>
{
    fn conditions_mut(status: &mut Self::Status) -> &mut Vec<Condition>;
}

impl Reconciled for SyncPolicy {
    fn conditions_mut(status: &mut Self::Status) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}

impl Reconciled for SyncPolicySet {
    fn conditions_mut(status: &mut Self::Status) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}

impl Reconciled for SyncFanOut {
    fn conditions_mut(status: &mut Self::Status) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}

/// Every object of one such resource. The answer to each write goes into the store at once.
pub struct OwnResources<K: Reconciled> {
    pub store: TypedStore<K>,
    home: Arc<Cluster>,
    resource: Resource,
    status_writes: Semaphore,
}

impl<K: Reconciled> OwnResources<K> {
    pub fn new(informers: &Informers, home: &Arc<Cluster>, resource: Resource) -> Self {
        let store = informers.typed_store(home, &resource);
        store.subscribe(|event| {
            if let StoreEvent::HealthChanged(Health::Failed(error)) = event {
                tracing::error!("no {} is run: {}", K::kind(&()), with_remedy(error));
            }
        });
        Self { store, home: home.clone(), resource, status_writes: Semaphore::new(STATUS_WRITES_AT_ONCE) }
    }

    pub async fn write(&self, name: &str, write: &Write) -> Result<Bytes, Error> {
        let json = self.home.write_once(&self.resource, &Key::new("", name), write, WriteMode::Real).await?;
        self.store.written(&json);
        Ok(json)
    }

    /// Puts `finalizer` on or takes it off, and returns the object as it is afterwards.
    pub async fn set_finalizer(
        &self,
        object: &Arc<K>,
        finalizer: &str,
        wanted: bool,
    ) -> Result<Arc<K>, Error> {
        let Some(patch) = finalizer_patch(object.meta(), finalizer, wanted) else {
            return Ok(object.clone());
        };
        let json = self.write(&object.name_any(), &patch).await?;
        Ok(parse_answer(&json).unwrap_or_else(|| object.clone()))
    }

    /// Takes the annotation `key` off, and returns the object as it is afterwards.
    pub async fn remove_annotation(&self, object: &Arc<K>, key: &str) -> Result<Arc<K>, Error> {
        if !object.annotations().contains_key(key) {
            return Ok(object.clone());
        }
        let meta = object.meta();
        let metadata =
            json!({"uid": meta.uid, "resourceVersion": meta.resource_version, "annotations": {key: null}});
        let json = self.write(&object.name_any(), &Write::Patch(json!({"metadata": metadata}))).await?;
        Ok(parse_answer(&json).unwrap_or_else(|| object.clone()))
    }

    /// Writes the status unless the object has it, and returns the object as it is afterwards.
    pub async fn set_status(&self, object: &Arc<K>, status: &K::Status) -> Result<Arc<K>, ReconcileError> {
        if object.status() == Some(status) {
            return Ok(object.clone());
        }
        let _turn = self.status_writes.acquire().await;
        let (meta, key) = (object.meta(), Key::new("", &object.name_any()));
        let body = json!({"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version}, "status": status});
        let json = self.home.patch_status(&self.resource, &key, &body, WriteMode::Real).await?;
        self.store.written(&json);
        // An older CRD drops the fields that it lacks, and the operator relies on what it records.
        parse_answer::<K>(&json)
            .filter(|written| json!(written.status()) == body["status"])
            .ok_or(ReconcileError::OutdatedCrd)
    }
}

fn parse_answer<K: Typed>(json: &[u8]) -> Option<Arc<K>> {
    let mut object = serde_json::from_slice::<K>(json).ok()?;
    object.meta_mut().managed_fields = None;
    Some(Arc::new(object))
}

/// Why a request to the home cluster failed. If the operator lacks a CRD or a right, it says how to get it.
pub fn with_remedy(error: &Error) -> String {
    match error.kind() {
        ErrorKind::NotServed => format!("the {HOME} lacks its CRD; install it with: {INSTALL_CRDS}"),
        ErrorKind::MissingRight => format!(
            "{}; upgrade the chart, or run `syncer join` again, to give the operator that right",
            error.on(HOME)
        ),
        _ => error.on(HOME),
    }
}

/// The write that puts `finalizer` on an object or takes it off, unless that is done.
pub fn finalizer_patch(meta: &ObjectMeta, finalizer: &str, wanted: bool) -> Option<Write> {
    let mut finalizers: Vec<_> = meta.finalizers.iter().flatten().map(String::as_str).collect();
    if finalizers.contains(&finalizer) == wanted {
        return None;
    }
    finalizers.retain(|name| *name != finalizer);
    if wanted {
        finalizers.push(finalizer);
    }
    let metadata =
        json!({"uid": meta.uid, "resourceVersion": meta.resource_version, "finalizers": finalizers});
    Some(Write::Patch(json!({"metadata": metadata})))
}
