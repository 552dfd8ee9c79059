//! The loop that turns the watches' notices into reconciles, and their results into reports.

mod pairs;
mod relations;

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{StreamExt, channel::mpsc};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use self::pairs::Pairs;
use super::{
    caches::{CacheHealth, KindCaches, Notice},
    context::PolicyContext,
    event_relay,
    outage::{Outage, OutageReporter},
    pause::SweepUnderWay,
    queue::Lane,
    reconcile::{Environment, ReconcileResult},
    report::{KindReport, Reporter},
    served::SyncedKind,
};
use crate::{
    api::{KindRef, ProblemReason, ReadyReason, SyncPolicy},
    metrics::{Series, WorkInHand},
    object::{Key, Side},
    plan::{Peers, Scan},
};

/// How soon a change is reported, and how often the metrics are refreshed when there is none.
const REPORT_DELAY: Duration = Duration::from_millis(100);
const IDLE_REPORT: Duration = Duration::from_secs(30);

/// The same instant for all controllers, so that an idle process with thousands of them wakes up once.
fn next_idle_report(now: Instant) -> Instant {
    static FIRST: OnceLock<Instant> = OnceLock::new();
    let first = *FIRST.get_or_init(|| now);
    let periods = now.saturating_duration_since(first).as_secs() / IDLE_REPORT.as_secs() + 1;
    first + Duration::from_secs(periods * IDLE_REPORT.as_secs())
}

/// How a controller reaches the supervisor that runs it.
pub struct ControllerLinks<'a> {
    pub reporter: &'a Arc<Reporter>,
    /// Asks for discovery to be run again.
    pub rediscover: &'a Notify,
}

pub struct Controller<'a> {
    env: Arc<Environment>,
    links: ControllerLinks<'a>,
    /// tokio's channel would keep 3 KiB for each of a hub's kinds while it is empty.
    notices: mpsc::UnboundedReceiver<Notice>,
    pairs: Pairs,
    reconciles: JoinSet<ReconcileResult>,
    health: CacheHealth,
    /// The deleted sources that the guard has yet to hear of, since the last gap in the kind's view.
    unregistered_deletions: HashSet<Key>,
    sweep: Option<SweepUnderWay>,
    outage: Option<Box<OutageReporter>>,
    peers: Arc<Peers>,
    /// When the report that a change calls for is due.
    report_due: Option<Instant>,
    idle_report_due: Instant,
    series: Series,
    work: Option<WorkInHand>,
}

impl<'a> Controller<'a> {
    pub fn new(
        kind: SyncedKind,
        context: Arc<PolicyContext>,
        in_force: watch::Receiver<Arc<SyncPolicy>>,
        stop: CancellationToken,
        links: ControllerLinks<'a>,
    ) -> Self {
        let (sender, notices) = mpsc::unbounded();
        let caches = KindCaches::new(&kind, &context.informers, &sender);
        let env = Arc::new(Environment::new(kind, caches, context, in_force, stop));
        Self {
            series: Series::of_kind(&env.kind.rules.identity.policy, &env.kind.rules.kind),
            pairs: Pairs::new(env.clone(), &links.reporter.last_summary()),
            sweep: None,
            outage: None,
            peers: env.context.peers(),
            work: Some(env.context.pending.begin()),
            env,
            links,
            notices,
            reconciles: JoinSet::new(),
            health: CacheHealth::default(),
            unregistered_deletions: HashSet::new(),
            report_due: None,
            idle_report_due: next_idle_report(Instant::now()),
        }
    }

    /// Runs until it is stopped, and then until the writes in flight are answered. It takes a box
    /// because a future keeps room for its argument twice.
    pub async fn run(mut self: Box<Self>) {
        let env = self.env.clone();
        let mut guard = env.context.guard_changed.subscribe();
        let (mut peers, mut seen, mut in_force) =
            (env.context.peers.clone(), env.context.seen.clone(), env.in_force.clone());
        let (stopped, timer) = (env.stop.cancelled(), tokio::time::sleep(Duration::ZERO));
        tokio::pin!(stopped, timer);
        let event_relay = event_relay::start(&env, self.links.reporter);
        let inherited = env.context.tombstones.lock().remove(&env.kind.rules.kind);
        for (key, last_state) in inherited.unwrap_or_default() {
            self.pairs.changed(key, Some(last_state));
        }
        // A shared cache may be complete already.
        self.pairs.sweep("");
        self.review_health();
        // Once stopped, this controller must not tell the guard anything more. Its successor does that.
        while !env.stop.is_cancelled() {
            self.dispatch();
            self.update_pending_work();
            let wake_at = self.next_wake();
            if timer.deadline() != wake_at {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                () = &mut stopped => {}
                () = &mut timer => self.tick(),
                Some(notice) = self.notices.next() => self.on_notice(notice),
                Some(ended) = self.reconciles.join_next() => match ended {
                    Ok(result) => self.on_result(result),
                    // The pair's state has gone with its task, so the supervisor starts the kind again.
                    Err(error) => std::panic::resume_unwind(Box::new(error)),
                },
                Ok(()) = guard.changed() => self.pairs.wake_guarded(),
                Ok(()) = peers.changed() => self.on_peers_changed(),
                Ok(()) = seen.changed() => self.review_policy(),
                Ok(()) = in_force.changed() => self.review_policy(),
            }
        }
        // The successor does not wait for the writes in flight, so it is given what it needs now.
        self.take_last_tombstones();
        env.context.tombstones.lock().insert(env.kind.rules.kind.clone(), self.pairs.into_tombstones());
        // It uses the same series.
        drop((self.series, event_relay, self.sweep, self.outage));
        while self.reconciles.join_next().await.is_some() {}
    }

    fn take_last_tombstones(&mut self) {
        while let Ok(notice) = self.notices.try_recv() {
            if let Notice::CopyDeleted(key, last_state) = notice {
                self.pairs.changed(key, Some(last_state));
            }
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Changed(key) => self.pairs.changed(key, None),
            Notice::CopyDeleted(key, last_state) => self.pairs.changed(key, Some(last_state)),
            Notice::NamespaceChanged(namespace) => {
                self.pairs.wake_namespace(&namespace);
                // A failure may now have another cause, and another remedy.
                if self.health.failed > 0 {
                    self.review_health();
                }
            }
            Notice::RelativeChanged(kind, key) => self.pairs.relative_changed(KindRef::clone(&kind), key),
            Notice::Listed(namespace) => self.pairs.sweep(&namespace),
            Notice::HealthChanged => self.review_health(),
            Notice::ControlPlaneWentBack => {
                self.env.context.pause_for_restore(
                    self.env.kind.rules.epoch,
                    "the control plane's history has gone back",
                );
            }
            Notice::SchemaChanged => {
                self.links.rediscover.notify_one();
                // What the old schema refused is worth another try.
                self.pairs.wake_where(|_, status| status.problem.is_some());
            }
        }
        self.report_soon();
    }

    /// Another policy has come, gone or changed, so a claim may have ended or a Secret have been named.
    fn on_peers_changed(&mut self) {
        let (old, new) =
            (std::mem::replace(&mut self.peers, self.env.context.peers()), self.env.context.peers());
        let rules = &self.env.kind.rules;
        self.pairs.wake_where(|key, status| {
            let is_claimed = status
                .problem
                .as_ref()
                .is_some_and(|problem| problem.reason == ProblemReason::ClaimedElsewhere);
            is_claimed
                || rules.is_secret()
                    && old.names_secret(rules.scope(), key) != new.names_secret(rules.scope(), key)
        });
    }

    /// Nothing is decided under rules that may be out of date: after an edit of the policy, or while the
    /// watch on policies is down.
    fn review_policy(&mut self) {
        if self.env.is_policy_in_force() != self.pairs.is_policy_in_force() {
            self.review_health();
        }
    }

    /// Reports failed caches, resumes the pairs that can run again, and starts the scan for the guard anew.
    fn review_health(&mut self) {
        let health = self.env.caches.health();
        if health.failed > self.health.failed {
            self.env.context.guard.lock().note_new_fault();
        }
        if let Some(not_ready) = &health.not_ready {
            if not_ready.reason == ReadyReason::KindNotServed {
                self.links.rediscover.notify_one();
            }
            self.links.reporter.set_not_ready(not_ready.clone());
        }
        self.health = health;
        self.review_outage();
        self.pairs.resume(self.env.is_policy_in_force());

        // Any gap may have hidden deletions, so each that is there now must reach the guard first.
        self.unregistered_deletions.clear();
        if self.has_whole_view() {
            for key in self.env.caches.deleting_pairs() {
                if self.env.caches.is_usable(key.namespace()) {
                    self.pairs.wake(key.clone(), Lane::Change);
                    self.unregistered_deletions.insert(key);
                }
            }
        }
        self.update_scan();
        self.report_due = Some(Instant::now());
    }

    fn review_outage(&mut self) {
        let kind = &self.env.kind;
        let outage = match kind.served.workspace {
            Some(_) => self.env.caches.workspace_outage(),
            None => Some((ReadyReason::KindNotServed, vec![String::new()])),
        };
        let Some((cause, namespaces)) = outage.filter(|_| self.env.is_policy_in_force()) else {
            self.outage = None;
            return;
        };
        if !self.outage.as_ref().is_some_and(|reporter| reporter.is_for(cause, &namespaces)) {
            let (control_plane, context) = (kind.clusters.control_plane.clone(), self.env.context.clone());
            let outage = Outage { rules: kind.rules.clone(), control_plane, context, cause, namespaces };
            self.outage = Some(Box::new(OutageReporter::start(outage, self.pairs.undelivered())));
        }
    }

    /// Whether the kind sees all that it can see for now: every cache is live, or has failed.
    fn has_whole_view(&self) -> bool {
        self.health.syncing == 0 && self.pairs.is_policy_in_force()
    }

    fn update_sweep(&mut self) {
        if self.pairs.is_swept() {
            self.sweep = None;
        } else if self.sweep.is_none() {
            self.sweep = Some(SweepUnderWay::begin(&self.env.context));
        }
    }

    fn update_scan(&mut self) {
        self.update_sweep();
        let kind = &self.env.kind;
        let scan = if !self.has_whole_view() || !self.unregistered_deletions.is_empty() {
            Scan::Pending
        } else if self.health.failed > 0 || kind.rules.suspend || kind.served.workspace.is_none() {
            Scan::Faulted
        } else {
            Scan::Complete
        };
        self.env.context.set_scan(&kind.rules.kind, scan);
    }

    fn dispatch(&mut self) {
        // A reconcile must know all that the caches do: that one is incomplete, or a deleted object's
        // last state. Watches send their notices from this thread, so none can come in between.
        while let Ok(notice) = self.notices.try_recv() {
            self.on_notice(notice);
        }
        while let Some(reconcile) = self.pairs.start_next() {
            self.reconciles.spawn(reconcile.run());
        }
        self.update_sweep();
    }

    fn on_result(&mut self, result: ReconcileResult) {
        if result.wrote {
            self.series.observe_sync(result.ticket.first_queued.elapsed());
        }
        // A reconcile that began before the gap ended is followed by another, which is the one that counts.
        let key = result.key.clone();
        let was_unregistered = self.unregistered_deletions.contains(&key);
        self.pairs.finish(result);
        if was_unregistered && !self.pairs.has_pending_wake(&key) {
            self.unregistered_deletions.remove(&key);
            self.update_scan();
        }
        self.report_soon();
    }

    fn report_soon(&mut self) {
        self.report_due.get_or_insert_with(|| Instant::now() + REPORT_DELAY);
    }

    fn next_report(&self) -> Instant {
        self.report_due.unwrap_or(self.idle_report_due)
    }

    fn next_wake(&self) -> Instant {
        self.pairs.next_wake().map_or(self.next_report(), |at| at.min(self.next_report()))
    }

    fn update_pending_work(&mut self) {
        let is_starting = self.health.syncing > 0 && self.health.failed == 0;
        if self.pairs.is_idle() && self.report_due.is_none() && !is_starting {
            self.work = None;
            self.env.caches.shrink();
        } else if self.work.is_none() {
            self.work = Some(self.env.context.pending.begin());
        }
    }

    fn tick(&mut self) {
        let now = Instant::now();
        self.pairs.wake_due(now);
        if now >= self.next_report() {
            // The version in the metrics must not run ahead of what has been queued.
            while let Ok(notice) = self.notices.try_recv() {
                self.on_notice(notice);
            }
            (self.report_due, self.idle_report_due) = (None, next_idle_report(now));
            self.report();
        }
    }

    fn report(&mut self) {
        let (kind, caches) = (&self.env.kind, &self.env.caches);
        self.series.set_queue_depth(self.pairs.queue_depth());
        for side in Side::BOTH {
            if let (Some(at), Some(version)) = (caches.last_seen(side), caches.watch_version(side)) {
                self.series.set_last_seen(side, at);
                self.series.set_watch_version(side, version);
            }
        }
        // While a kind cannot run, or has not reconciled every pair that a list found, its last report stands.
        let cannot_run =
            self.health.failed > 0 && !caches.has_usable_namespace() || kind.served.workspace.is_none();
        if cannot_run || !self.has_whole_view() {
            return;
        }
        if !self.pairs.is_swept() {
            // Slow writes can draw a sweep out for minutes, and new problems must not wait for its end.
            self.links.reporter.set_early_problems(self.pairs.summary());
            return;
        }
        let summary = self.pairs.summarise(&mut self.series, self.health.failed == 0);
        self.links.reporter.set(KindReport {
            not_ready: self.health.not_ready.clone(),
            summary: Some(summary),
            is_namespaced: kind.served.control_plane.namespaced,
            ..KindReport::default()
        });
    }
}
