//! Sees a change arrive, as a controller would.

use std::time::Duration;

use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;

use crate::harness::prelude::*;
use crate::harness::{Cluster, Objects, check};

pub struct Watch {
    cluster: Cluster,
    /// With its query, to which the version is added.
    path: String,
    version: String,
    body: Incoming,
    unread: Vec<u8>,
}

impl Watch {
    /// Watches one object from now on, or all if `name` is empty.
    pub async fn start(objects: &Objects, name: &str) -> Result<Self> {
        let only =
            if name.is_empty() { String::new() } else { format!("fieldSelector=metadata.name%3D{name}&") };
        let path = format!("{}?{only}", objects.path(""));
        let list = objects.cluster.request(Method::GET, &format!("{path}limit=1"), &Value::Null).await?;
        let version = list["metadata"]["resourceVersion"].as_str().context("the list has no version")?;
        let body = open(&objects.cluster, &path, version).await?;
        Ok(Self { cluster: objects.cluster.clone(), path, version: version.into(), body, unread: Vec::new() })
    }

    /// Reads events until one shows an object that matches `pattern`.
    pub async fn until(&mut self, pattern: &Value) -> Result<()> {
        let seen = async {
            while check(&self.next().await?["object"], pattern).is_err() {}
            Ok(())
        };
        tokio::time::timeout(Duration::from_secs(120), seen).await.context("the change did not arrive")?
    }

    async fn next(&mut self) -> Result<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let event: Value = serde_json::from_slice(self.unread.drain(..=end).as_slice())?;
                let version = event["object"]["metadata"]["resourceVersion"].as_str();
                self.version = version.with_context(|| format!("the watch failed: {event}"))?.into();
                return Ok(event);
            }
            match self.body.frame().await {
                Some(frame) => self.unread.extend(frame?.into_data().unwrap_or_default()),
                // A busy server ends a watch that falls behind.
                None => {
                    self.unread.clear();
                    self.body = open(&self.cluster, &self.path, &self.version).await?;
                }
            }
        }
    }
}

async fn open(cluster: &Cluster, path: &str, version: &str) -> Result<Incoming> {
    let request = Request::get(format!("{path}watch=true&resourceVersion={version}")).body(Full::default())?;
    Ok(cluster.send(request).await?.into_body())
}
