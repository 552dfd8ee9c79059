//! Keeps one cache current: lists once, then watches, and resumes the watch whenever it ends.
//!
//! A watch is resumed only on a server that still has the same history. A list costs more, and it also
//! hides the last state of whatever was deleted meanwhile, so it is the last resort.

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    cache::{Cache, Restart, WatchEvent},
    health::{Health, HealthTracker, LIST_GRACE},
    history::{self, History, Landmarks},
    start::FirstLists,
    store::{self, Head, worth_keeping},
    stream::{EventType, RawEvent, WatchStream, oldest_version},
};
use crate::cluster::{
    connection::Cluster,
    error::{Cause, Error, ErrorKind},
    resource::{Resource, Selection},
};

/// A server sends a bookmark two seconds before a watch ends, behind all that it has to replay. So a
/// watch of this length soon shows that it has caught up.
const CATCH_UP_LIFETIME: Duration = Duration::from_secs(3);
/// A resumed watch's cache is used once its replay has paused for this long, or after `LONGEST_REPLAY`.
const REPLAY_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_REPLAY: Duration = Duration::from_millis(500);

/// What one watch learns about its server that all the others on it should know.
#[derive(Default)]
pub(super) struct ServerSignals {
    history_went_back: watch::Sender<()>,
    answers_again: Notify,
}

/// What the reflector does next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    List,
    /// The watch straight after a list.
    FirstWatch,
    /// The watch after one that ran its time.
    Renewal,
    /// The watch after one that broke.
    Resume(ResumeFrom),
}

/// Where a broken watch starts again. These are tried in order, until the server still has one.
///
/// On the same history they all bring the same events. The earlier ones also bring what a restored
/// server wrote while its version caught up with our last bookmark.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ResumeFrom {
    LastEvent,
    ServersOldest(u64),
    LastBookmark,
}

/// Whether the watch alone will bring the cache level with the server.
#[derive(Clone, Copy, PartialEq)]
enum CachedContent {
    Trusted,
    /// The cache is listed again as soon as the watch has caught up. For some seconds after a CRD changes, a
    /// watch still prunes objects by the old schema, and never sends them again. The probe may have doubts too.
    Doubtful,
}

/// How the last watch that did not run its time came to its end.
#[derive(Clone, Copy, PartialEq)]
enum Break {
    /// As a change to the kind's CRD ends it, or a reader that is too slow.
    EndedByServer,
    Failed,
}

pub(super) struct Reflector {
    cluster: Arc<Cluster>,
    selection: Arc<Selection>,
    cache: Arc<Mutex<Cache>>,
    signals: Arc<ServerSignals>,
    watches_in_process: Arc<AtomicUsize>,
    /// Marked as seen when a list begins.
    restores: watch::Receiver<()>,
    tracker: Arc<Mutex<HealthTracker>>,
    /// The versions of the last list, of the last change to an object, and of the last event of any type.
    listed: u64,
    last_event: String,
    last_bookmark: String,
    /// After a gap: the version that the server had when the watch resumed.
    catching_up_to: Option<u64>,
    content: CachedContent,
    last_break: Break,
}

impl Reflector {
    pub fn new(
        cluster: Arc<Cluster>,
        selection: Arc<Selection>,
        cache: Arc<Mutex<Cache>>,
        signals: Arc<ServerSignals>,
        watches_in_process: Arc<AtomicUsize>,
    ) -> Self {
        Self {
            cluster,
            selection,
            cache,
            restores: signals.history_went_back.subscribe(),
            signals,
            watches_in_process,
            tracker: Arc::new(Mutex::new(HealthTracker::new(Instant::now()))),
            listed: 0,
            last_event: String::new(),
            last_bookmark: String::new(),
            catching_up_to: None,
            content: CachedContent::Trusted,
            last_break: Break::Failed,
        }
    }

    pub async fn run(mut self, first_lists: FirstLists) {
        let mut turn = Some(Box::pin(first_lists.turn()).await);
        let mut phase = Phase::List;
        loop {
            if phase == Phase::List {
                if self.restores.borrow_and_update().has_changed() {
                    self.cache.lock().announce(&WatchEvent::HistoryWentBack);
                }
                let cause = Cause::new(ErrorKind::NoAnswer, format!("no complete answer in {LIST_GRACE:?}"));
                let too_slow = self.cluster.error(self.selection.operation("list"), cause);
                self.track(|tracker| tracker.listing(Instant::now(), too_slow));
            }
            let (tracker, cache, mut restores) =
                (self.tracker.clone(), self.cache.clone(), self.restores.clone());
            let (restart, restarted) = oneshot::channel();
            cache.lock().restart = Some(restart);
            phase = tokio::select! {
                next = self.run_phase(phase) => next,
                Ok(()) = restores.changed() => Phase::List,
                Ok(restart) = restarted => {
                    if restart == Restart::List {
                        self.content = CachedContent::Doubtful;
                    }
                    Phase::Renewal
                }
                never = report_when_overdue(&tracker, &cache) => match never {},
            };
            drop(turn.take());
        }
    }

    /// Returns the next phase, after any wait that a failure calls for.
    async fn run_phase(&mut self, phase: Phase) -> Phase {
        let attempt = async {
            match phase {
                Phase::List => Box::pin(self.list()).await,
                Phase::FirstWatch | Phase::Renewal | Phase::Resume(_) => self.watch(phase).await,
            }
        };
        // A panic here would otherwise leave a cache that never changes again and still looks live.
        let error = match AssertUnwindSafe(attempt).catch_unwind().await {
            Ok(Ok(next)) => return next,
            Ok(Err(error)) => error,
            Err(_) => {
                self.watch_error(Cause::new(ErrorKind::Garbled, "an internal error; see the operator's log"))
            }
        };
        if error.kind() == ErrorKind::Expired && !matches!(phase, Phase::List | Phase::FirstWatch) {
            return self.after_expiry(phase, &error);
        }
        let error = Box::pin(self.explain_not_found(error)).await;
        tracing::debug!(code = error.code(), "will try again: {error}");
        let must_list =
            matches!(error.kind(), ErrorKind::Garbled | ErrorKind::NotServed | ErrorKind::Expired);
        self.back_off(error).await;
        if must_list || phase == Phase::List { Phase::List } else { Phase::Resume(ResumeFrom::LastEvent) }
    }

    async fn back_off(&self, error: Error) {
        let (asked, is_refusal) = (error.retry_after(), matches!(error.code(), Some(401 | 403)));
        let delay = self.track(|tracker| tracker.failed(Instant::now(), error));
        let wait = async {
            sleep(asked).await;
            // The watches on one server come back together, so that no kind lags far behind another.
            tokio::select! {
                () = sleep(delay) => {}
                () = self.signals.answers_again.notified(), if !is_refusal => {}
            }
        };
        tokio::select! {
            () = wait => {}
            never = report_when_overdue(&self.tracker, &self.cache) => match never {},
        }
    }

    fn after_expiry(&self, phase: Phase, error: &Error) -> Phase {
        let last_bookmark = store::version(&self.last_bookmark);
        match (phase, oldest_version(&error.cause)) {
            (Phase::Resume(ResumeFrom::LastEvent), Some(oldest)) if oldest < last_bookmark => {
                Phase::Resume(ResumeFrom::ServersOldest(oldest))
            }
            (Phase::Resume(ResumeFrom::LastEvent | ResumeFrom::ServersOldest(_)), _)
                if self.last_event != self.last_bookmark =>
            {
                Phase::Resume(ResumeFrom::LastBookmark)
            }
            _ => Phase::List,
        }
    }

    /// A 404 means that the kind is gone only if discovery says so.
    async fn explain_not_found(&self, mut error: Error) -> Error {
        if error.kind() == ErrorKind::NoRoute
            && matches!(self.cluster.discover(&self.selection.resource.kind).await, Ok(None))
        {
            error.cause.kind = ErrorKind::NotServed;
        }
        error
    }

    async fn list(&mut self) -> Result<Phase, Error> {
        self.cache.lock().store.begin_list();
        let keep = |json: &[u8]| {
            let Head { metadata } = serde_json::from_slice(json)?;
            self.cache.lock().store.listed(&metadata, &worth_keeping(json, self.selection.keep));
            Ok(())
        };
        let mut listing = self.cluster.list_once(&self.selection);
        let read = async {
            while listing.next_page(keep).await? {}
            Ok(())
        };
        let read = read.await;
        // The id is read after the list, so that it speaks for the cluster that answered. A cluster
        // that was replaced may lack the kind too, which is then the lesser news.
        match (read, self.cluster.verify_id().await) {
            (_, Err(error)) if error.kind() == ErrorKind::Replaced => return Err(error),
            (Err(error), _) | (Ok(()), Err(error)) => return Err(error),
            (Ok(()), Ok(())) => {}
        }
        self.listed = store::version(&listing.version);
        (self.last_event, self.last_bookmark) = (listing.version.clone(), listing.version);
        (self.catching_up_to, self.content) = (None, CachedContent::Trusted);
        let mut cache = self.cache.lock();
        cache.store.end_list(&self.last_event);
        cache.version = self.listed;
        cache.announce(&WatchEvent::Listed);
        Ok(Phase::FirstWatch)
    }

    /// One watch request, to its end.
    async fn watch(&mut self, phase: Phase) -> Result<Phase, Error> {
        let is_resuming = matches!(phase, Phase::Resume(_));
        if phase == Phase::Resume(ResumeFrom::LastEvent) {
            Box::pin(self.check_schema()).await?;
        }
        let version = match phase {
            Phase::Resume(ResumeFrom::LastEvent) => self.last_event.clone(),
            Phase::Resume(ResumeFrom::ServersOldest(version)) => version.to_string(),
            _ => self.last_bookmark.clone(),
        };
        let lifetime = self.lifetime(is_resuming);
        let opened = Box::pin(WatchStream::open(&self.cluster, &self.selection, &version, lifetime)).await;
        let mut stream = opened.map_err(|cause| self.watch_error(cause))?;

        // The history is compared once the watch is open, so that it speaks for the server that has it.
        if phase != Phase::FirstWatch {
            let began = Instant::now();
            let history =
                Box::pin(history::compare(&self.cluster, &self.selection, &self.landmarks())).await?;
            stream.allow_for(began.elapsed());
            match history {
                History::Same(present) if is_resuming => self.catching_up_to = Some(present),
                History::Same(_) => {}
                History::Unknown => return Ok(Phase::List),
                History::WentBack => {
                    tracing::warn!(server = %self.cluster.server(), "the cluster's history has gone back; listing again");
                    self.signals.history_went_back.send_replace(());
                    return Ok(Phase::List);
                }
            }
        }
        self.follow(&mut stream, is_resuming).await.map_err(|cause| self.watch_error(cause))
    }

    async fn follow(&mut self, stream: &mut WatchStream, is_resuming: bool) -> Result<Phase, Cause> {
        let version_before = self.last_bookmark.clone();
        self.last_break = Break::Failed;
        if is_resuming {
            // Decisions should not start on a view that the next millisecond brings up to date.
            let limit = Instant::now() + LONGEST_REPLAY;
            while Instant::now() < limit
                && let Ok(line) = timeout_at(Instant::now() + REPLAY_PAUSE, stream.next_line()).await
            {
                let Some(line) = line? else { return self.after_end(stream, &version_before) };
                self.apply(&line)?;
            }
        }
        loop {
            if self.content == CachedContent::Doubtful && self.catching_up_to.is_none() {
                return Ok(Phase::List);
            }
            self.report_watching();
            let Some(line) = stream.next_line().await? else {
                return self.after_end(stream, &version_before);
            };
            self.apply(&line)?;
        }
    }

    fn after_end(&mut self, stream: &WatchStream, version_before: &str) -> Result<Phase, Cause> {
        if !stream.has_run_its_time() {
            self.last_break = Break::EndedByServer;
            return Err(Cause::new(ErrorKind::NoAnswer, "the watch was ended early"));
        }
        // A watch that ran its time and brought nothing had nothing to catch up with.
        if self.last_bookmark == version_before {
            self.catching_up_to = None;
        }
        // Over a slow link, a resumed watch may have ended before its cache was declared usable.
        if self.content == CachedContent::Trusted {
            self.report_watching();
        }
        Ok(Phase::Renewal)
    }

    fn apply(&mut self, line: &[u8]) -> Result<(), Cause> {
        let event = RawEvent::parse(line)?;
        let json = event.object.get().as_bytes();
        let Head { metadata } = serde_json::from_slice(json).map_err(|_| Cause::garbled())?;
        let version = store::version(&metadata.resource_version);
        self.last_bookmark.replace_range(.., &metadata.resource_version);
        if event.r#type == EventType::Bookmark
            || self.catching_up_to.is_some_and(|present| version >= present)
        {
            self.catching_up_to = None;
        }
        let json = &worth_keeping(json, self.selection.keep);
        let mut cache = self.cache.lock();
        cache.version = version;
        let change = match event.r#type {
            EventType::Added | EventType::Modified => {
                WatchEvent::Changed(cache.store.changed(&metadata, json))
            }
            EventType::Deleted => {
                let (key, last_state) = cache.store.deleted(&metadata, json);
                WatchEvent::Deleted(key, last_state)
            }
            EventType::Bookmark | EventType::Error => return Ok(()),
        };
        self.last_event.clone_from(&self.last_bookmark);
        cache.announce(&change);
        Ok(())
    }

    /// A change to a CRD ends the watches of its kind, so the CRD is read whenever one has broken.
    async fn check_schema(&mut self) -> Result<(), Error> {
        let Some(crd) = self.selection.resource.crd() else { return Ok(()) };
        let recently = Instant::now() - Duration::from_millis(100);
        let may_have_changed = match self.cluster.get_shared(&Resource::crds(), &crd, recently).await {
            Ok(read) => {
                read.object.is_some_and(|crd| store::version(&crd.meta.resource_version) > self.listed)
            }
            // Without the right to read it, a change cannot be ruled out.
            Err(error) if error.code() == Some(403) => self.last_break == Break::EndedByServer,
            Err(error) => return Err(error),
        };
        if may_have_changed {
            self.content = CachedContent::Doubtful;
            self.cache.lock().announce(&WatchEvent::SchemaChanged);
        }
        Ok(())
    }

    fn lifetime(&self, is_resuming: bool) -> Duration {
        if is_resuming || self.catching_up_to.is_some() {
            CATCH_UP_LIFETIME
        } else if self.cluster.pings.load(Ordering::Relaxed) {
            // Renewals are most of an idle hub's work, so the more watches there are, the longer they last.
            let longest = (self.watches_in_process.load(Ordering::Relaxed) * 2).clamp(110, 1800);
            Duration::from_secs(fastrand::usize(90..longest) as u64)
        } else {
            // Without pings, only a watch that should have ended shows that the connection is dead.
            Duration::from_secs(20)
        }
    }

    fn landmarks(&self) -> Landmarks {
        let store = &self.cache.lock().store;
        Landmarks {
            version: store::version(&self.last_bookmark),
            newest: store.newest(),
            last_deletion: store.last_deletion(),
        }
    }

    fn report_watching(&self) {
        if matches!(self.tracker.lock().health(), Health::Failed(_)) {
            self.signals.answers_again.notify_waiters();
        }
        let health = if self.catching_up_to.is_some() { Health::CatchingUp } else { Health::Live };
        self.cache.lock().last_seen = Timestamp::now();
        self.track(|tracker| tracker.watching(Instant::now(), health));
    }

    /// Changes the tracker, and tells the subscribers if that changes the cache's health.
    fn track<T>(&self, change: impl FnOnce(&mut HealthTracker) -> T) -> T {
        let mut tracker = self.tracker.lock();
        let result = change(&mut tracker);
        self.cache.lock().set_health(tracker.health());
        result
    }

    fn watch_error(&self, cause: Cause) -> Error {
        self.cluster.error(self.selection.operation("watch"), cause)
    }
}

/// Reports a cache that has been syncing for too long, while the attempt goes on.
async fn report_when_overdue(tracker: &Mutex<HealthTracker>, cache: &Mutex<Cache>) -> Infallible {
    let deadline = tracker.lock().deadline();
    if let Some(deadline) = deadline {
        sleep_until(deadline).await;
        let mut tracker = tracker.lock();
        tracker.expire(Instant::now());
        cache.lock().set_health(tracker.health());
    }
    std::future::pending().await
}
