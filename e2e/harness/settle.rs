//! Waiting until the operator has nothing left to do. That something does not happen cannot be awaited, so
//! tests wait for this, and then look.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde_json::Value;

use super::kinds::{LEASE, SYNC_REPORT};
use super::metrics::Metrics;
use super::{Audit, Cluster, Operator, Scenario, TEST_LABEL, eventually};

const PENDING_WORK: &str = "syncer_pending_work";
const WATCH_VERSION: &str = "syncer_watch_resource_version";

/// Each object's resourceVersion, by its UID.
type Versions = BTreeMap<String, String>;

/// What one of a policy's watches covers, and what was there when the test looked.
struct Collection<'a> {
    cluster: &'a Cluster,
    policy: String,
    /// As metrics spell it.
    kind: String,
    path: String,
    /// What the policy's namespaces begin with. The operator does not report what it sees in others.
    prefix: String,
    /// The resourceVersion of the list.
    version: u64,
    objects: Versions,
}

impl Scenario {
    /// Waits until the operator has seen the test's policies and their objects as they are now, has no work
    /// pending, and has written nothing meanwhile. So it fails on a write loop. Retries and timers that are
    /// not yet due do not count: see [`Self::outlast`].
    pub async fn settle(&self) -> Result<()> {
        self.settled_workspace().await.map(drop)
    }

    /// Kills and restarts the operator, and fails if it writes anything but its Lease before it has settled.
    pub async fn assert_silent_restart(&self, operator: &mut Operator) -> Result<()> {
        for _ in 0..5 {
            let before = self.settled_workspace().await?;
            operator.kill();
            let (control_plane, workspace) = self.audits().await?;
            operator.restart()?;
            let after = self.settled_workspace().await?;
            assert_no_writes(&workspace).await?;
            // If a workspace controller has written meanwhile, the operator had something to bring up.
            if before == after {
                return assert_no_writes(&control_plane).await;
            }
        }
        bail!("the workspace's objects changed during every restart")
    }

    /// Fails if the operator writes anything but its Lease in a stretch of time. This is for the tests of
    /// idleness itself, where a timer that should not exist leaves no fact to wait on.
    pub async fn assert_idle(&self) -> Result<()> {
        /// Longer than the least time between two writes of a policy's status.
        const STRETCH: Duration = Duration::from_millis(2500);
        let (control_plane, workspace) = self.audits().await?;
        tokio::time::sleep(STRETCH).await;
        tokio::try_join!(assert_no_writes(&control_plane), assert_no_writes(&workspace)).map(drop)
    }

    /// Settles, and returns the objects in the named workspace namespaces that the operator has then seen.
    async fn settled_workspace(&self) -> Result<Versions> {
        eventually("the operator has settled", async || {
            let (control_plane, workspace) = self.audits().await?;
            let policies = self.own_policies().await?;
            // This is cheap, and is asked again below, where it counts.
            self.assert_no_pending_work(&policies).await?;

            let mut seen = Versions::new();
            for policy in &policies {
                for collection in self.collections(policy).await? {
                    collection.assert_seen(&self.metrics().await).await?;
                    if collection.cluster.name() == self.workspace.name()
                        && collection.path.contains("/namespaces/")
                    {
                        seen.extend(collection.objects);
                    }
                }
            }
            self.assert_no_pending_work(&policies).await?;
            ensure!(self.own_policies().await? == policies, "a policy has changed meanwhile");
            tokio::try_join!(assert_no_writes(&control_plane), assert_no_writes(&workspace))?;
            Ok(seen)
        })
        .await
    }

    async fn own_policies(&self) -> Result<Vec<Value>> {
        let mut policies = self.policies().select(&format!("{TEST_LABEL}={}", self.name)).await?;
        // A test of shards relabels its policy.
        if policies.is_empty() {
            policies.extend(self.policies().find(&self.name).await?);
        }
        Ok(policies)
    }

    async fn assert_no_pending_work(&self, policies: &[Value]) -> Result<()> {
        let metrics = self.metrics().await;
        for policy in policies {
            let name = text(&policy["metadata"]["name"]);
            let is_current = policy["status"]["observedGeneration"] == policy["metadata"]["generation"];
            ensure!(is_current, "the status of {name} is not current");
            let pending = metrics.sum(PENDING_WORK, &[("policy", name)])?;
            ensure!(pending == 0.0, "{name} has {pending} pieces of work pending");
        }
        Ok(())
    }

    /// Those of all the test's operators that answer.
    async fn metrics(&self) -> Metrics {
        let mut all = String::new();
        for address in self.home().operators_in(&self.operator_namespace) {
            if let Ok(Metrics(text)) = Metrics::scrape(address).await {
                all += &text;
            }
        }
        Metrics(all)
    }

    /// Lists what a policy watches in the test's two clusters. A kind that cannot run watches nothing.
    async fn collections(&self, policy: &Value) -> Result<Vec<Collection<'_>>> {
        let prefix = text(&policy["spec"]["namespaces"]["controlPlanePrefix"]);
        let sides = [(&self.control_plane, "controlPlane", prefix), (&self.workspace, "workspace", "")];
        let mut collections = Vec::new();
        for (cluster, side, prefix) in sides {
            if policy["status"]["clusters"][side] != cluster.id().await? {
                continue;
            }
            for kind in items(&policy["status"]["kinds"]).filter(|kind| kind["ready"] == true) {
                let label = match text(&kind["apiVersion"]).split_once('/') {
                    Some((group, _)) => format!("{}.{group}", text(&kind["kind"])),
                    None => text(&kind["kind"]).into(),
                };
                for path in paths(cluster, kind, &policy["spec"]["namespaces"], prefix).await? {
                    let (version, objects) = list(cluster, &path, prefix).await?;
                    let policy = text(&policy["metadata"]["name"]).into();
                    collections.push(Collection {
                        cluster,
                        policy,
                        kind: label.clone(),
                        path,
                        prefix: prefix.into(),
                        version,
                        objects,
                    });
                }
            }
        }
        Ok(collections)
    }
}

impl Collection<'_> {
    /// A watch's version moves only with its own events. So it is current if it has passed the list's, or if
    /// the collection was the same at its version. Comparing whole lists covers deletions too.
    async fn assert_seen(&self, metrics: &Metrics) -> Result<()> {
        let labels = [("policy", &*self.policy), ("kind", &self.kind), ("cluster", self.cluster.name())];
        let delivered = metrics.sum(WATCH_VERSION, &labels)? as u64;
        if delivered >= self.version {
            return Ok(());
        }
        let as_it_was = format!("{}?resourceVersion={delivered}&resourceVersionMatch=Exact", self.path);
        let (_, objects) = list(self.cluster, &as_it_was, &self.prefix).await?;
        ensure!(objects == self.objects, "the watch {labels:?} is at {delivered}, and has more to deliver");
        Ok(())
    }
}

/// A kind's collection in each namespace that a policy names, or the whole cluster's if it has a pattern.
async fn paths(cluster: &Cluster, kind: &Value, namespaces: &Value, prefix: &str) -> Result<Vec<String>> {
    let version = text(&kind["apiVersion"]);
    let root = if version.contains('/') { format!("/apis/{version}") } else { format!("/api/{version}") };
    let served = cluster.request(Method::GET, &root, &Value::Null).await?;
    let is_the_kind =
        |resource: &&Value| resource["kind"] == kind["kind"] && !text(&resource["name"]).contains('/');
    let resource = items(&served["resources"]).find(is_the_kind).context("the kind is not served")?;
    let plural = text(&resource["name"]);

    let names: Vec<_> = items(&namespaces["include"]).map(text).collect();
    let has_pattern = names.is_empty() || names.iter().any(|name| name.contains(['*', '?', '[']));
    if resource["namespaced"] == false || has_pattern {
        return Ok(vec![format!("{root}/{plural}")]);
    }
    Ok(names.iter().map(|name| format!("{root}/namespaces/{prefix}{name}/{plural}")).collect())
}

/// Reads no more of each object than its identity, since some tests' objects are too deep to parse.
async fn list(cluster: &Cluster, path: &str, prefix: &str) -> Result<(u64, Versions)> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        #[serde(default)]
        uid: String,
        namespace: Option<String>,
        resource_version: String,
    }
    #[derive(serde::Deserialize)]
    struct Listed {
        metadata: Metadata,
    }
    #[derive(serde::Deserialize)]
    struct List {
        metadata: Metadata,
        items: Vec<Listed>,
    }
    let mut list: List = serde_json::from_str(&cluster.text(Method::GET, path, "", "").await?)?;
    list.items.retain(|item| item.metadata.namespace.as_ref().is_none_or(|name| name.starts_with(prefix)));
    let objects = list.items.into_iter().map(|item| (item.metadata.uid, item.metadata.resource_version));
    Ok((list.metadata.resource_version.parse()?, objects.collect()))
}

/// A Lease and a report are heartbeats, and do not count.
async fn assert_no_writes(audit: &Audit) -> Result<()> {
    let mut writes = audit.writes().await?;
    writes.retain(|write| ![LEASE.plural, SYNC_REPORT.plural].contains(&&*write.resource));
    ensure!(writes.is_empty(), "the operator wrote: {writes:#?}");
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
