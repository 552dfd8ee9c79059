//! Notices a server that answers pings and keeps its watches open, and has lost touch with its storage.
//!
//! One probe serves all watches on a cluster. It reads one small object now and then, which fails if the
//! storage is out of reach. If only the server's watch cache is stuck, reads still work, so a watch that has
//! stood still for a while is compared with a list. That is seldom needed where etcd reports its progress,
//! since every bookmark then moves a healthy watch.

use std::sync::{Arc, Weak};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    cache::{Cache, Restart},
    stall::{self, ReadRecord, StallCheck, StorageExtent, WatchProgress},
    store::{self, Head},
};
use crate::{
    cluster::{
        connection::Cluster,
        error::{Cause, Error, ErrorKind},
        events::Limiter,
        resource::{Resource, Selection},
    },
    object::Key,
};

/// The most lists for one cluster in a round, and at a time.
const LISTS_PER_ROUND: usize = 64;
const CONCURRENT_LISTS: usize = 16;

/// Limits the lists of all probes together, so that an idle hub's work does not grow with its size.
pub(super) struct ListBudget(Mutex<Limiter>);

impl Default for ListBudget {
    fn default() -> Self {
        Self(Mutex::new(Limiter::new(200.0, 5.0)))
    }
}

struct ProbedWatch {
    selection: Arc<Selection>,
    cache: Weak<Mutex<Cache>>,
    progress: WatchProgress,
}

/// It runs while anybody holds it.
pub(super) struct ClusterProbe {
    watches: Arc<Mutex<Vec<ProbedWatch>>>,
    _task: AbortOnDropHandle<()>,
}

impl ClusterProbe {
    pub fn start(cluster: Arc<Cluster>, budget: Arc<ListBudget>) -> Self {
        let watches = Arc::<Mutex<_>>::default();
        let task = ProbeTask { cluster, budget, watches: watches.clone() };
        let task = tokio::spawn(async move { tokio::join!(task.check_reads(), task.check_watches()).0 });
        Self { watches, _task: AbortOnDropHandle::new(task) }
    }

    pub fn add(&self, selection: Arc<Selection>, cache: &Arc<Mutex<Cache>>) {
        let progress = WatchProgress::new(Instant::now());
        self.watches.lock().push(ProbedWatch { selection, cache: Arc::downgrade(cache), progress });
    }
}

struct ProbeTask {
    cluster: Arc<Cluster>,
    budget: Arc<ListBudget>,
    watches: Arc<Mutex<Vec<ProbedWatch>>>,
}

impl ProbeTask {
    fn caches(&self) -> Vec<Arc<Mutex<Cache>>> {
        self.watches.lock().iter().filter_map(|watch| watch.cache.upgrade()).collect()
    }

    async fn check_reads(&self) {
        let (mut reads, mut wait) = (ReadRecord::default(), stall::READ_INTERVAL);
        loop {
            sleep(wait).await;
            let began = Instant::now();
            // Watches that are broken report that themselves, and have their own back-off.
            let has_open_watch = self.caches().iter().any(|cache| cache.lock().is_watching());
            let failure = if has_open_watch { Box::pin(self.read()).await.err() } else { None };
            wait = reads.record(began, failure.is_none());
            let outage = failure.filter(|_| reads.is_outage(Instant::now()));
            for cache in self.caches() {
                cache.lock().set_read_failure(outage.as_ref());
            }
        }
    }

    /// A get is always answered from the storage. A missing right or a busy server says nothing against that.
    async fn read(&self) -> Result<(), Error> {
        match self.cluster.get_metadata(&Resource::namespaces(), &Key::new("", "kube-system")).await {
            Err(error) if !matches!(error.code(), Some(403 | 429)) => Err(error),
            _ => Ok(()),
        }
    }

    async fn check_watches(&self) {
        loop {
            sleep(stall::ROUND).await;
            let due = self.take_due(Instant::now());
            let compare = |(selection, cache)| Box::pin(self.compare(selection, cache));
            stream::iter(due).for_each_concurrent(CONCURRENT_LISTS, compare).await;

            let mut stalled = self.caches();
            stalled.retain(|cache| cache.lock().is_stalled());
            if !stalled.is_empty() {
                // Behind a load balancer, a new connection may reach a server that is well.
                self.cluster.transport.dial_anew();
                stalled.iter().for_each(|cache| cache.lock().restart_watch(Restart::Watch));
            }
        }
    }

    /// The watches to compare in this round. Those that have waited longest come first.
    fn take_due(&self, now: Instant) -> Vec<(Arc<Selection>, Arc<Mutex<Cache>>)> {
        let mut watches = self.watches.lock();
        watches.retain(|watch| watch.cache.strong_count() > 0);
        let mut due = Vec::new();
        for watch in watches.iter_mut() {
            let Some(cache) = watch.cache.upgrade() else { continue };
            let Some(extent) = cache.lock().extent_if_live() else { continue };
            if let Some(overdue) = watch.progress.overdue(extent, now) {
                due.push((overdue, watch, cache));
            }
        }
        due.sort_by_key(|(overdue, ..)| std::cmp::Reverse(*overdue));
        let mut taken = Vec::new();
        for (_, watch, cache) in due.into_iter().take(LISTS_PER_ROUND) {
            if !self.budget.0.lock().allows(0.0) {
                break;
            }
            watch.progress.compared(now);
            taken.push((watch.selection.clone(), cache));
        }
        taken
    }

    async fn compare(&self, selection: Arc<Selection>, cache: Arc<Mutex<Cache>>) {
        let Some(before) = cache.lock().extent_if_live() else { return };
        let storage = match self.list(&selection).await {
            Ok(storage) => storage,
            // A new watch makes a read of its own, and reports it if that fails too.
            Err(_) => return cache.lock().restart_watch(Restart::Watch),
        };
        if stall::compare(before, storage, before) == StallCheck::InStep {
            return;
        }
        sleep(stall::DELIVERY).await;
        let mut cache = cache.lock();
        let Some(now) = cache.extent_if_live() else { return };
        match stall::compare(before, storage, now) {
            StallCheck::InStep => {}
            StallCheck::Differs => cache.restart_watch(Restart::List),
            StallCheck::Stalled => {
                let cause = Cause::new(ErrorKind::Stalled, "its watch has stopped following its storage");
                cache.set_stalled(self.cluster.error(selection.operation("watch"), cause));
            }
        }
    }

    async fn list(&self, selection: &Selection) -> Result<StorageExtent, Error> {
        let mut storage = StorageExtent::default();
        let mut count = |json: &[u8]| {
            let Head { metadata } = serde_json::from_slice(json)?;
            storage.newest = storage.newest.max(store::version(&metadata.resource_version));
            storage.objects += 1;
            Ok(())
        };
        let mut listing = self.cluster.list_once(selection).metadata_only();
        while listing.next_page(&mut count).await? {}
        Ok(StorageExtent { version: store::version(&listing.version), ..storage })
    }
}
