//! The loop that turns notices into passes, and their endings into reports.

use std::{
    collections::{BTreeMap, HashMap},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    ClusterPair,
    kind::Reporter,
    ledger::{self, StatusIndex},
    pass::{Ending, PairState, Pass},
    queue::{Lane, Queue},
    views::{KindCaches, Notice, SIDES, Served},
};
use crate::{
    api::{ProblemReason, ReadyReason},
    cluster::Stored,
    metrics::Series,
    object::Key,
    plan::{KindRules, PairStatus},
};

/// How soon a change is reported, and how often the metrics are refreshed when there is none.
const REPORT_DELAY: Duration = Duration::from_millis(100);
const IDLE_REPORT: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Pair {
    entry: ledger::Entry,
    /// Lent to the pass while one runs.
    memory: PairState,
    tombstone: Option<Stored>,
    /// Something other than its two objects calls for a pass.
    due: bool,
    /// The full pass after a list has yet to cover it.
    unswept: bool,
}

/// A pair, since when it had waited, and how its pass ended unless it panicked.
type Finished = (Key, Instant, Option<Ending>);

pub struct Controller<'a> {
    views: Arc<KindCaches>,
    notices: mpsc::UnboundedReceiver<Notice>,
    reporter: &'a Reporter,
    /// Asks for discovery to be run again.
    rediscover: &'a Notify,
    pairs: BTreeMap<Key, Pair>,
    queue: Queue,
    ledger: StatusIndex,
    recalled: HashMap<Key, PairStatus>,
    passes: JoinSet<Finished>,
    /// Every cache is complete. Passes start only then.
    live: bool,
    /// The pass that ended last is to be retried.
    failed: bool,
    unswept: usize,
    report_at: Instant,
    series: Series,
}

impl<'a> Controller<'a> {
    pub fn new(
        rules: Arc<KindRules>,
        cluster_pair: Arc<ClusterPair>,
        served: Served,
        reporter: &'a Reporter,
        rediscover: &'a Notify,
    ) -> Self {
        let (sender, notices) = mpsc::unbounded_channel();
        Self {
            series: Series::of_kind(&rules.identity.policy, &rules.kind),
            views: Arc::new(KindCaches::new(rules, cluster_pair, served, &sender)),
            notices,
            reporter,
            rediscover,
            pairs: BTreeMap::new(),
            queue: Queue::default(),
            ledger: StatusIndex::default(),
            recalled: ledger::recall(&reporter.last_tally()),
            passes: JoinSet::new(),
            live: false,
            failed: false,
            unswept: 0,
            report_at: Instant::now(),
        }
    }

    /// Runs until `stop`, and then until the writes in flight are answered.
    pub async fn run(mut self, stop: &CancellationToken) {
        let shared = self.views.cluster_pair.shared.clone();
        let (mut guard, mut policies) = (shared.guard_changed.subscribe(), shared.policies.clone());
        let (stopped, timer) = (stop.cancelled(), tokio::time::sleep(Duration::ZERO));
        tokio::pin!(stopped, timer);
        // A shared watch may be live already.
        self.notice(Notice::Health);
        loop {
            self.dispatch(stop);
            let wake = self.queue.next_alarm().map_or(self.report_at, |alarm| alarm.min(self.report_at));
            if timer.deadline() != wake.into() {
                timer.as_mut().reset(wake.into());
            }
            tokio::select! {
                () = &mut stopped => break,
                Some(notice) = self.notices.recv() => self.notice(notice),
                Some(Ok(finished)) = self.passes.join_next() => self.finished(finished),
                Ok(()) = guard.changed() => self.wake_where(|_, pair| pair.memory.guarded),
                Ok(()) = policies.changed() => self.wake_where(|ledger, pair| {
                    ledger.pair_status(&pair.entry).problem.is_some_and(|problem| problem.reason == ProblemReason::ClaimedElsewhere)
                }),
                () = &mut timer => self.tick(),
            }
        }
        while self.passes.join_next().await.is_some() {}
        shared.guard.lock().forget(&self.views.rules.kind);
    }

    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Pair(key) => self.changed(key, None),
            Notice::Departed(key, last) => self.changed(key, Some(last)),
            Notice::Namespace(namespace) => {
                let inside = self.pairs.range(Key::new(&namespace, "")..).map(|(key, _)| key);
                let keys: Vec<_> = inside.take_while(|key| key.namespace() == namespace).cloned().collect();
                keys.into_iter().for_each(|key| self.wake(key, Lane::Backlog));
            }
            Notice::Health => self.review_health(),
            Notice::Interrupted => {
                // The schema may have changed, so what it refused is worth another try.
                self.rediscover.notify_one();
                self.wake_where(|ledger, pair| ledger.pair_status(&pair.entry).problem.is_some());
            }
        }
    }

    fn changed(&mut self, key: Key, tombstone: Option<Stored>) {
        let pair = self.pairs.entry(key.clone()).or_default();
        pair.due |= tombstone.is_some();
        pair.tombstone = tombstone.or(pair.tombstone.take());
        // The echo of a first pass's own write must not jump the queue.
        let lane = if pair.memory.known { Lane::WatchEvent } else { Lane::Arrival };
        self.queue.push(key, lane, Instant::now());
    }

    fn wake(&mut self, key: Key, lane: Lane) {
        self.pairs.entry(key.clone()).or_default().due = true;
        self.queue.push(key, lane, Instant::now());
    }

    /// Wakes the pairs that `wanted` picks, and those in a pass: it may end in a state that it would.
    fn wake_where(&mut self, wanted: impl Fn(&StatusIndex, &Pair) -> bool) {
        let picked =
            self.pairs.iter().filter(|(key, pair)| wanted(&self.ledger, pair) || self.queue.is_running(key));
        for key in picked.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.wake(key, Lane::Arrival);
        }
    }

    fn review_health(&mut self) {
        let health = self.views.health();
        self.live = health == Ok(true);
        if let Err(not_ready) = health {
            if not_ready.reason == ReadyReason::KindNotServed {
                self.rediscover.notify_one();
            }
            self.reporter.fail(not_ready);
        }
        if self.live {
            // A list shows no changes, so every pair, gone or not, gets a pass.
            for key in self.views.pairs() {
                self.pairs.entry(key).or_default();
            }
            let now = Instant::now();
            for (key, pair) in &mut self.pairs {
                (pair.due, pair.unswept) = (true, true);
                self.queue.push(key.clone(), Lane::Backlog, now);
            }
            (self.unswept, self.report_at) = (self.pairs.len(), now);
        }
    }

    fn dispatch(&mut self, stop: &CancellationToken) {
        // A pass must know all that the caches do: that one is incomplete, or a deleted object's last
        // state. Watches send their notices from this thread, so none can come in between.
        while let Ok(notice) = self.notices.try_recv() {
            self.notice(notice);
        }
        while self.live
            && let Some(slot) = self.views.cluster_pair.shared.slots.take(self.passes.len(), self.failed)
        {
            let Some((key, since)) = self.queue.pop() else { return };
            let pair = self.pairs.entry(key.clone()).or_default();
            let versions =
                SIDES.map(|side| self.views.object(side, &key).map_or(0, |stored| stored.version()));
            if !std::mem::take(&mut pair.due) && versions == pair.memory.versions && versions != [0; 2] {
                self.queue.done(&key, since);
                continue;
            }
            let known = pair.memory.known;
            let memory = std::mem::take(&mut pair.memory);
            pair.memory.known = known;
            let pass = Pass::new(self.views.clone(), key.clone(), memory, pair.tombstone.take());
            let recalled = (!self.recalled.is_empty()).then(|| self.recalled.remove(&pass.place())).flatten();
            let run =
                pass.run(recalled.unwrap_or_else(|| self.ledger.pair_status(&pair.entry)), stop.clone());
            self.passes.spawn(AssertUnwindSafe(run).catch_unwind().map(move |ending| {
                drop(slot);
                (key, since, ending.ok())
            }));
        }
    }

    fn finished(&mut self, (key, since, ending): Finished) {
        let now = Instant::now();
        self.queue.done(&key, now);
        let pair = self.pairs.entry(key.clone()).or_default();
        // A panic on one pair must not hold up its kind.
        if ending.as_ref().is_none_or(|ending| ending.conclusive) && std::mem::take(&mut pair.unswept) {
            self.unswept -= 1;
            if self.unswept == 0 {
                self.report_at = now;
            }
        }
        let Some(ending) = ending else { return };
        let out_of_sight =
            ending.memory.versions == [0; 2] || !self.views.rules.scope().admits_name(key.namespace());
        let forget = out_of_sight && ending.again.is_none() && ending.pair_status == PairStatus::default();
        self.failed = ending.memory.failures > 0;
        pair.memory = ending.memory;
        pair.tombstone = pair.tombstone.take().or(ending.tombstone);
        self.ledger.post(&mut pair.entry, ending.pair_status, ending.at);
        if forget && !pair.due && !pair.unswept {
            self.pairs.remove(&key);
        }
        self.queue.set_alarm(&key, ending.again.map(|wait| now + wait));
        if ending.wrote {
            self.series.observe_sync(now - since);
        }
        self.report_at = self.report_at.min(now + REPORT_DELAY);
    }

    fn tick(&mut self) {
        let now = Instant::now();
        while let Some(key) = self.queue.take_due(now) {
            self.wake(key, Lane::Arrival);
        }
        if now < self.report_at {
            return;
        }
        self.report_at = now + IDLE_REPORT;
        self.series.set_queue_depth(self.queue.len());
        for side in SIDES {
            self.views.last_seen(side).inspect(|at| self.series.set_last_seen(side, *at));
        }
        if self.live && self.unswept == 0 && self.views.served.workspace.is_some() {
            let tally = self.ledger.tally(&self.views.rules.kind);
            self.series.set_counts(tally.counts, &self.ledger.by_reason);
            self.recalled.clear();
            self.reporter.pass(tally);
        }
    }
}
