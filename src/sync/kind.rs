//! Keeps one kind's controller running as the kind comes, goes and changes in either cluster.

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    context::{ClusterPair, PolicyContext},
    controller::{Controller, ControllerLinks},
    outage::{Outage, OutageReporter},
    publish,
    report::{KindReport, KindSummary, Reporter},
    served::{self, Served, SyncedKind, Unserved},
};
use crate::{
    api::{NotReady, ReadyReason, SyncPolicy},
    backoff,
    object::Side,
    plan::{KindRules, Scan},
};

/// How often a kind that is not served is looked for.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(3);
/// Discovery lags a change of CRD by most of a second.
const DISCOVERY_LAG: Duration = Duration::from_millis(1500);

/// A kind's task, as its policy holds it.
pub struct RunningKind {
    pub rules: Arc<KindRules>,
    pub clusters: Arc<ClusterPair>,
    context: Arc<PolicyContext>,
    in_force: watch::Sender<Arc<SyncPolicy>>,
    reporter: Arc<Reporter>,
    stop: CancellationToken,
    stopped: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl RunningKind {
    /// `rules` were compiled from `policy`. `recorded` is what its status last said about the kind.
    pub fn start(
        policy: Arc<SyncPolicy>,
        rules: Arc<KindRules>,
        clusters: Arc<ClusterPair>,
        context: Arc<PolicyContext>,
        recorded: KindSummary,
    ) -> Self {
        let reporter = Arc::new(Reporter::new(recorded, context.trigger.clone()));
        let (in_force, stop, stopped) =
            (watch::Sender::new(policy), CancellationToken::new(), CancellationToken::new());
        let supervisor = Supervisor {
            rules: rules.clone(),
            clusters: clusters.clone(),
            context: context.clone(),
            in_force: in_force.subscribe(),
            reporter: reporter.clone(),
            stop: stop.clone(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(supervisor.run(stopped.clone())));
        Self { rules, clusters, context, in_force, reporter, stop, stopped, _task: task }
    }

    pub fn report(&self) -> KindReport {
        self.reporter.report()
    }

    /// `policy` has been edited, and still compiles to this kind's rules.
    pub fn confirm(&self, policy: &Arc<SyncPolicy>) {
        if !self.in_force.borrow().is_same_revision(policy) {
            self.in_force.send_replace(policy.clone());
        }
    }

    /// Writes in flight go on until [`Self::stopped`]. The only new ones create the copies of sources that
    /// have just been marked.
    pub fn stop(&self) {
        self.stop.cancel();
        self.context.guard.lock().forget(&self.rules.kind);
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped.is_cancelled()
    }

    pub async fn stopped(&self) {
        self.stopped.cancelled().await;
    }
}

struct Supervisor {
    rules: Arc<KindRules>,
    clusters: Arc<ClusterPair>,
    context: Arc<PolicyContext>,
    in_force: watch::Receiver<Arc<SyncPolicy>>,
    reporter: Arc<Reporter>,
    stop: CancellationToken,
}

impl Supervisor {
    async fn run(self, stopped: CancellationToken) {
        // A kind whose task has died must not stay Ready.
        while AssertUnwindSafe(self.run_once()).catch_unwind().await.is_err() && !self.stop.is_cancelled() {
            let message = format!(
                "{} stopped on an internal error, and is starting again; see the operator's log",
                self.rules.kind
            );
            self.context.guard.lock().forget(&self.rules.kind);
            self.fail(NotReady::new(ReadyReason::Starting, message), Scan::Faulted);
            self.stop.run_until_cancelled(sleep(backoff::RECONNECT)).await;
        }
        stopped.cancel();
        self.context.trigger.fire();
    }

    async fn run_once(&self) {
        let publish_until_stopped = async {
            // Boxed, or every kind would keep room for this large future.
            if self.rules.publish_crd {
                let publish =
                    publish::keep_published(&self.rules, &self.clusters, &self.context, &self.reporter);
                self.stop.run_until_cancelled(Box::pin(publish)).await;
            }
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            () = self.run_controllers() => {}
            never = publish_until_stopped => match never {},
        }
    }

    /// Runs a controller, and starts a new one whenever discovery shows that the kind has changed.
    async fn run_controllers(&self) {
        while let Some(served) = self.stop.run_until_cancelled(Box::pin(self.wait_until_served())).await {
            if served.workspace.is_none() {
                self.reporter.set_not_ready(served::not_served(&self.rules, Side::Workspace));
            }
            let (stop, rediscover) = (self.stop.child_token(), Notify::new());
            let kind = SyncedKind {
                rules: self.rules.clone(),
                clusters: self.clusters.clone(),
                served: served.clone(),
            };
            let links = ControllerLinks { reporter: &self.reporter, rediscover: &rediscover };
            let controller = Box::new(Controller::new(
                kind,
                self.context.clone(),
                self.in_force.clone(),
                stop.clone(),
                links,
            ));
            let stop_on_change = async {
                stop.run_until_cancelled(Box::pin(self.wait_for_change(&served, &rediscover))).await;
                stop.cancel();
            };
            tokio::join!(controller.run(), stop_on_change);
            // If the policy stopped us, it has done this already, and our successor may be counting.
            if !self.stop.is_cancelled() {
                self.context.guard.lock().forget(&self.rules.kind);
            }
        }
    }

    async fn discover(&self) -> Result<Served, Unserved> {
        // Boxed, or a kind that only waits for a change would keep room for it.
        Box::pin(served::find(&self.rules, &self.clusters.control_plane, &self.clusters.workspace)).await
    }

    async fn wait_until_served(&self) -> Served {
        let started = Instant::now();
        let mut work = Some(self.context.pending.begin());
        let mut outage = None;
        loop {
            let unserved = match self.discover().await {
                Ok(served) => return served,
                Err(unserved) => unserved,
            };
            match &unserved {
                Unserved::WorkspaceAway(why) => {
                    outage.get_or_insert_with(|| self.report_outage(why.reason));
                }
                Unserved::InControlPlane(_) | Unserved::Otherwise(_) => outage = None,
            }
            // A kind that the control plane does not serve at any version has no sources, so it hides no deletion.
            let has_no_sources = matches!(unserved, Unserved::InControlPlane(_))
                && matches!(
                    self.clusters.control_plane.discover_any_version(&self.rules.kind).await,
                    Ok(None)
                );
            let not_ready = NotReady::from(unserved);
            let mut delay = backoff::reconnect_delay(started.elapsed());
            if not_ready.reason == ReadyReason::KindNotServed {
                delay = delay.min(DISCOVERY_INTERVAL);
            }
            self.fail(not_ready, if has_no_sources { Scan::Complete } else { Scan::Faulted });
            // A kind that has said why it cannot run has no work in hand.
            drop(work.take());
            sleep(delay).await;
        }
    }

    fn report_outage(&self, cause: ReadyReason) -> OutageReporter {
        let control_plane = self.clusters.control_plane.clone();
        OutageReporter::start(
            Outage::new(self.rules.clone(), control_plane, self.context.clone(), cause),
            Vec::new(),
        )
    }

    fn fail(&self, not_ready: NotReady, scan: Scan) {
        self.context.set_scan(&self.rules.kind, scan);
        self.reporter.set_not_ready(not_ready);
    }

    /// Returns when the kind is no longer served as `served` says. An outage is no such change.
    async fn wait_for_change(&self, served: &Served, rediscover: &Notify) {
        let watches_workspace = served.workspace.is_some();
        let mut must_retry = false;
        loop {
            if watches_workspace && !served.lacks_relative && !must_retry {
                rediscover.notified().await;
                sleep(DISCOVERY_LAG).await;
            } else {
                sleep(DISCOVERY_INTERVAL).await;
            }
            let found = self.discover().await.map_err(NotReady::from);
            must_retry = found.is_err();
            let not_ready = match found {
                Ok(now) if now != *served => return,
                Err(not_ready) if not_ready.reason == ReadyReason::KindNotServed => return,
                Ok(_) => served::not_served(&self.rules, Side::Workspace),
                Err(not_ready) => not_ready,
            };
            // With no watch on the workspace, only discovery can say how it is.
            if !watches_workspace {
                self.reporter.set_not_ready(not_ready);
            }
        }
    }
}
