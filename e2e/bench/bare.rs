//! The bare client: only the writes that the job needs, with the operator's options. It neither reads nor
//! watches nor decides.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::Deserialize;

use crate::harness::prelude::*;
use crate::harness::{Objects, Scenario};

/// Enough to fill the servers when objects are only being put in place.
pub const SEEDING: usize = 32;

pub fn name(index: usize) -> String {
    format!("object-{index:06}")
}

/// A spec of 1 KiB in twenty fields. The values are random, so compression does not flatter the cache.
pub fn spec(index: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let mut text = || std::iter::repeat_with(|| random.alphanumeric()).take(36).collect::<String>();
    (0..20).map(|field| (format!("setting{field:02}"), text())).collect()
}

/// Runs `job` for each index, and returns the seconds that it took.
pub async fn each(count: usize, concurrency: usize, job: impl AsyncFn(usize) -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    stream::iter(0..count).map(|index| job(index)).buffer_unordered(concurrency).try_collect::<()>().await?;
    Ok(started.elapsed().as_secs_f64())
}

/// Sends a write without parsing its answer. `target` follows the collection's path and begins the query.
async fn send(objects: &Objects, method: Method, target: &str, format: &str, body: Value) -> Result<()> {
    let path = format!("{}{target}&fieldManager=bare", objects.path(""));
    objects.cluster.text(method, &path, format, &body.to_string()).await.map(drop)
}

async fn create(objects: &Objects, index: usize, metadata: Value) -> Result<()> {
    let body = objects.manifest(&name(index), json!({"metadata": metadata, "spec": spec(index)}));
    send(objects, Method::POST, "?fieldValidation=Strict", "application/json", body).await
}

pub async fn replace_status(objects: &Objects, index: usize, mut object: Value) -> Result<()> {
    object["metadata"]["managedFields"].take();
    let target = format!("/{}/status?fieldValidation=Strict", name(index));
    send(objects, Method::PUT, &target, "application/json", object).await
}

pub async fn seed(objects: &Objects, count: usize) -> Result<()> {
    each(count, SEEDING, async |index| create(objects, index, json!({})).await).await.map(drop)
}

/// Objects that outlast their deletion, as sources do.
pub async fn seed_held(objects: &Objects, count: usize) -> Result<()> {
    let metadata = json!({"finalizers": ["sync.entigo.com/workspace-object"]});
    each(count, SEEDING, async |index| create(objects, index, metadata.clone()).await).await.map(drop)
}

pub async fn delete(objects: &Objects, count: usize) -> Result<()> {
    each(count, SEEDING, async |index| objects.delete(&name(index)).await.map(drop)).await.map(drop)
}

/// A create as a dry run.
pub async fn try_create(objects: &Objects, index: usize) -> Result<()> {
    let body = objects.manifest(&name(index), json!({"spec": spec(index)}));
    send(objects, Method::POST, "?fieldValidation=Strict&dryRun=All", "application/json", body).await
}

/// Changes one label, which is the least that a write of marks can do.
pub async fn touch(objects: &Objects, index: usize) -> Result<()> {
    let target = format!("/{}?fieldValidation=Strict", name(index));
    let patch = labels(json!({"mark": fastrand::u32(..).to_string()}));
    send(objects, Method::PATCH, &target, "application/merge-patch+json", patch).await
}

pub async fn edit(objects: &Objects, index: usize, spec: Value) -> Result<()> {
    let target = format!("/{}?fieldValidation=Strict", name(index));
    send(objects, Method::PATCH, &target, "application/merge-patch+json", json!({"spec": spec})).await
}

pub async fn patch_status(objects: &Objects, index: usize, status: Value) -> Result<()> {
    let target = format!("/{}/status?fieldValidation=Strict", name(index));
    send(objects, Method::PATCH, &target, "application/merge-patch+json", json!({"status": status})).await
}

/// An id as long as a real one.
fn resource_id(objects: &Objects, index: usize) -> String {
    format!("00000000-0000-4000-8000-000000000000/{}/{}", objects.namespace, name(index))
}

fn marks(objects: &Objects, index: usize, state: &str) -> Value {
    json!({
        "labels": {"sync.entigo.com/state": state, "sync.entigo.com/policy": objects.namespace},
        "annotations": {"sync.entigo.com/resource-id": resource_id(objects, index)},
    })
}

fn copy(workspace: &Objects, index: usize, spec: Value) -> Value {
    let metadata = json!({
        "labels": {"entigo.com/management-policy": "full"},
        "annotations": {"sync.entigo.com/resource-id": resource_id(workspace, index)},
    });
    workspace.manifest(&name(index), json!({"metadata": metadata, "spec": spec}))
}

/// Applies a full copy.
pub async fn apply(workspace: &Objects, index: usize, spec: Value) -> Result<()> {
    let body = copy(workspace, index, spec);
    let target = format!("/{}?force=true&fieldValidation=Ignore", name(index));
    send(workspace, Method::PATCH, &target, "application/apply-patch+yaml", body).await
}

/// What an adoption sends: a label for the workspace object, an apply that shares its fields, and its source's marks.
pub async fn adopt([control_plane, workspace]: &[Objects; 2], index: usize, is_dry_run: bool) -> Result<()> {
    let (mode, merge) = (if is_dry_run { "&dryRun=All" } else { "" }, "application/merge-patch+json");
    let target = format!("/{}?fieldValidation=Strict{mode}", name(index));
    send(workspace, Method::PATCH, &target, merge, labels(json!({MANAGEMENT_POLICY: "full"}))).await?;
    let (forced, copy) = (format!("{target}&force=true"), copy(workspace, index, spec(index)));
    send(workspace, Method::PATCH, &forced, "application/apply-patch+yaml", copy).await?;
    let patch = json!({"metadata": marks(control_plane, index, "full")});
    send(control_plane, Method::PATCH, &target, merge, patch).await
}

/// Marks each control-plane object and applies its copy. Returns the seconds that it took.
pub async fn push(t: &Scenario, count: usize, concurrency: usize) -> Result<f64> {
    let (control_plane, workspace) = t.sides(WIDGET);
    each(count, concurrency, async |index| {
        let mut metadata = marks(&control_plane, index, "full");
        metadata["finalizers"] = json!(["sync.entigo.com/workspace-object"]);
        let (target, patch) =
            (format!("/{}?fieldValidation=Strict", name(index)), json!({"metadata": metadata}));
        send(&control_plane, Method::PATCH, &target, "application/merge-patch+json", patch).await?;
        apply(&workspace, index, spec(index)).await
    })
    .await
}

/// Deletes each copy and takes the finalizer off its source. Returns the seconds that it took.
pub async fn finish_deletions(t: &Scenario, count: usize, concurrency: usize) -> Result<f64> {
    let (control_plane, workspace) = t.sides(WIDGET);
    each(count, concurrency, async |index| {
        let target = format!("/{}?fieldValidation=Strict", name(index));
        let options = json!({"propagationPolicy": "Background"});
        send(&workspace, Method::DELETE, &target, "application/json", options).await?;
        let patch = json!({"metadata": {"finalizers": null}});
        send(&control_plane, Method::PATCH, &target, "application/merge-patch+json", patch).await
    })
    .await
}

/// Creates each mirror. Returns the seconds that it took.
pub async fn mirror(t: &Scenario, count: usize, concurrency: usize) -> Result<f64> {
    let (control_plane, _) = t.sides(WIDGET);
    each(count, concurrency, async |index| {
        let mut metadata = marks(&control_plane, index, "observed");
        metadata["labels"]["entigo.com/management-policy"] = "observed".into();
        metadata["annotations"]["sync.entigo.com/mirrored-uid"] =
            "00000000-0000-4000-8000-000000000000".into();
        create(&control_plane, index, metadata).await
    })
    .await
}

/// Lists all of `objects` in pages, reading no more of each than its end. Returns how many there are.
pub async fn list(objects: &Objects) -> Result<usize> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Value,
        items: Vec<serde::de::IgnoredAny>,
    }
    let (mut count, mut token) = (0, String::new());
    loop {
        let path = format!("{}?limit=1000&continue={token}", objects.path(""));
        let page: Page = serde_json::from_str(&objects.cluster.text(Method::GET, &path, "", "").await?)?;
        count += page.items.len();
        token = page.metadata["continue"].as_str().unwrap_or_default().into();
        if token.is_empty() {
            return Ok(count);
        }
    }
}
