//! Lists and watches one selection, for as long as its feed lives.
//!
//! kube-runtime's `watcher` is not used here: it parses every object into a type, so one odd object
//! stops the stream, and it hides the bookmarks and renewals that show a watch to be alive.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::{client::Body, core::Status};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::{
    Cluster, Error, Health, Selection, WatchEvent,
    connection::READ_DEADLINE,
    error::{Cause, retry_after},
    informer::Cache,
    resource::encode,
    store::{Head, worth_keeping},
};
use crate::backoff;

pub(super) async fn run(cluster: Arc<Cluster>, selection: Selection, cache: Arc<Mutex<Cache>>) {
    let mut watch = Watch { cluster, selection, cache, version: String::new() };
    let (mut failures, mut first) = (0, true);
    loop {
        let started = Instant::now();
        let Err(error) = watch.list_and_follow(std::mem::take(&mut first)).await;
        failures = if started.elapsed() > Duration::from_secs(60) { 1 } else { failures + 1 };
        tracing::debug!(code = error.code(), "will list again: {error}");
        // An expired version is routine. After any failure we list again rather than resume: a
        // server restored from a backup would accept our version and then say nothing.
        watch.set_health(if error.code() == Some(410) { Health::Listing } else { Health::Failed(error) });
        sleep(backoff::delay(failures, backoff::RECONNECT)).await;
    }
}

struct Watch {
    cluster: Arc<Cluster>,
    selection: Selection,
    cache: Arc<Mutex<Cache>>,
    version: String,
}

impl Watch {
    fn set_health(&self, health: Health) {
        let mut cache = self.cache.lock();
        cache.health = health;
        cache.announce(&WatchEvent::Health);
    }

    async fn list_and_follow(&mut self, first: bool) -> Result<Infallible, Error> {
        if !first {
            self.cluster.verify_id().await?;
        }
        self.list().await?;
        let mut throttled = 0;
        loop {
            // Without pings, only a watch that should have ended shows that the connection is dead.
            let seconds =
                if self.cluster.pings.load(Ordering::Relaxed) { fastrand::u64(90..110) } else { 20 };
            let (started, lifetime) = (Instant::now(), Duration::from_secs(seconds));
            match self
                .follow(lifetime)
                .await
                .map_err(|cause| self.cluster.error(self.selection.operation("watch"), cause))
            {
                Ok(()) if started.elapsed() + Duration::from_secs(1) >= lifetime => throttled = 0,
                Ok(()) => {
                    self.cache.lock().announce(&WatchEvent::Interrupted);
                    sleep(backoff::delay(2, backoff::RECONNECT)).await;
                    self.cluster.verify_id().await?;
                    // For some seconds after a CRD changes, a watch still prunes by the old schema, and
                    // resuming it would never send those objects again.
                    if self.selection.resource.crd().is_some() {
                        self.set_health(Health::Listing);
                        self.list().await?;
                    }
                }
                // A server says so while it fills its own cache of the kind.
                Err(error) if error.code() == Some(429) && throttled < 5 => {
                    throttled += 1;
                    sleep(backoff::delay(throttled, backoff::RECONNECT)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn list(&mut self) -> Result<(), Error> {
        self.cache.lock().store.begin_list();
        let take = |json: &[u8]| {
            let Head { metadata } = serde_json::from_slice(json)?;
            self.cache
                .lock()
                .store
                .listed(&metadata, &worth_keeping(json, self.selection.metadata_only_types));
            Ok(())
        };
        let mut listing = self.cluster.list(&self.selection);
        while listing.next_page(take).await? {}
        self.cache.lock().store.end_list(&listing.version);
        self.version = listing.version;
        Ok(())
    }

    /// One watch request, to its end.
    async fn follow(&mut self, lifetime: Duration) -> Result<(), Cause> {
        let path = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            self.selection.path(),
            lifetime.as_secs(),
            encode(&self.version),
        );
        let request =
            http::Request::get(path).body(Body::empty()).map_err(|error| Cause::transport(&error))?;
        let transport = self.cluster.transport.clone();
        let connection =
            Box::pin(transport.watch_connection()).await.map_err(|error| Cause::transport(&error))?;
        let response = timeout(READ_DEADLINE, Box::pin(transport.send_on(&connection, request))).await;
        let response =
            response.map_err(|_| Cause::silent(READ_DEADLINE))?.map_err(|error| Cause::transport(&error))?;
        let (head, mut body) = response.into_parts();
        if !head.status.is_success() {
            let body = timeout(READ_DEADLINE, body.collect_bytes()).await.ok().and_then(Result::ok);
            sleep(retry_after(head.status, &head.headers)).await;
            return Err(Cause::refused(head.status, &body.unwrap_or_default()));
        }
        let deadline = lifetime + Duration::from_secs(5);
        let read = async {
            self.cache.lock().last_seen = Timestamp::now();
            if !matches!(self.cache.lock().health, Health::Live) {
                self.set_health(Health::Live);
            }
            let mut partial = Vec::new();
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(|error| Cause::transport(&error))?.into_data().unwrap_or_default();
                for piece in data.split_inclusive(|byte| *byte == b'\n') {
                    match (piece.ends_with(b"\n"), partial.is_empty()) {
                        (true, true) => self.take(piece)?,
                        (true, false) => self.take(&[&std::mem::take(&mut partial), piece].concat())?,
                        (false, _) => partial.extend_from_slice(piece),
                    }
                }
            }
            Ok(())
        };
        timeout(deadline, read).await.map_err(|_| Cause::silent(deadline))?
    }

    fn take(&mut self, line: &[u8]) -> Result<(), Cause> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            object: &'a RawValue,
        }
        let event: Event<'_> = serde_json::from_slice(line).map_err(|_| Cause::Garbled)?;
        let json = event.object.get().as_bytes();
        if event.r#type == "ERROR" {
            return Err(serde_json::from_slice::<Box<Status>>(json).map_or(Cause::Garbled, Cause::Refused));
        }
        let Head { metadata } = serde_json::from_slice(json).map_err(|_| Cause::Garbled)?;
        self.version.replace_range(.., &metadata.resource_version);
        let json = &worth_keeping(json, self.selection.metadata_only_types);
        let mut cache = self.cache.lock();
        cache.last_seen = Timestamp::now();
        let change = match event.r#type {
            "ADDED" | "MODIFIED" => WatchEvent::Object(cache.store.changed(&metadata, json)),
            "DELETED" => {
                let (key, last) = cache.store.deleted(&metadata, json);
                WatchEvent::Deleted(key, last)
            }
            _ => return Ok(()),
        };
        cache.announce(&change);
        Ok(())
    }
}
