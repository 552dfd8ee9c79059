//! Keeps one kind's controller running as the kind comes, goes and changes in either cluster.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{ClusterPair, controller::Controller, publish, views::Served};
use crate::{
    api::{NotReady, ReadyReason},
    backoff,
    object::Side,
    plan::KindRules,
    policy::conditions::{KindReport, KindSummary},
};

/// How often a kind that is not served is looked for.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(3);
/// Discovery lags a change of CRD by most of a second.
const DISCOVERY_LAG: Duration = Duration::from_millis(1500);

/// A kind's controller, as its policy holds it.
pub struct Running {
    pub rules: Arc<KindRules>,
    pub cluster_pair: Arc<ClusterPair>,
    reporter: Arc<Reporter>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Running {
    /// `recorded` is what the policy's status last said about the kind.
    pub fn start(rules: Arc<KindRules>, cluster_pair: Arc<ClusterPair>, recorded: KindSummary) -> Self {
        let reporter = Arc::new(Reporter {
            state: Mutex::default(),
            recorded,
            news: cluster_pair.shared.news.clone(),
            unserved: Notify::new(),
        });
        let stop = CancellationToken::new();
        let kind = Kind {
            rules: rules.clone(),
            cluster_pair: cluster_pair.clone(),
            reporter: reporter.clone(),
            stop: stop.clone(),
        };
        Self { rules, cluster_pair, reporter, stop, task: AbortOnDropHandle::new(tokio::spawn(kind.run())) }
    }

    pub fn report(&self) -> KindReport {
        let (report, publishing) = self.reporter.state.lock().clone();
        // A CRD that could not be published is why the control plane does not serve the kind.
        KindReport { not_ready: publishing.or(report.not_ready), ..report }
    }

    /// Returns when the writes in flight have been answered.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        if !self.task.is_finished() {
            let _ = (&mut self.task).await;
        }
    }
}

/// Carries a kind's report up to the one place that writes the policy's status.
pub struct Reporter {
    /// The controller's report, and what keeps the CRD from being published.
    state: Mutex<(KindReport, Option<NotReady>)>,
    recorded: KindSummary,
    news: Arc<Notify>,
    /// Signalled each time that the kind is found not to be served.
    pub unserved: Notify,
}

impl Reporter {
    pub fn fail(&self, not_ready: NotReady) {
        if not_ready.reason == ReadyReason::KindNotServed {
            self.unserved.notify_one();
        }
        self.state.lock().0.not_ready = Some(not_ready);
        self.news.notify_one();
    }

    pub fn pass(&self, tally: KindSummary) {
        let report = KindReport { not_ready: None, tally: Some(tally) };
        if std::mem::replace(&mut self.state.lock().0, report.clone()) != report {
            self.news.notify_one();
        }
    }

    pub fn publishing(&self, not_ready: Option<NotReady>) {
        self.state.lock().1 = not_ready;
        self.news.notify_one();
    }

    pub fn last_tally(&self) -> KindSummary {
        self.state.lock().0.tally.clone().unwrap_or_else(|| self.recorded.clone())
    }
}

struct Kind {
    rules: Arc<KindRules>,
    cluster_pair: Arc<ClusterPair>,
    reporter: Arc<Reporter>,
    stop: CancellationToken,
}

pub fn not_served(rules: &KindRules, side: Side) -> NotReady {
    let kind = &rules.kind;
    let remedy = match side {
        Side::ControlPlane if rules.publish_crd => "waiting for the CRD that publishCRD copies there",
        Side::ControlPlane => "check the spelling, install its CRD there, or set publishCRD",
        Side::Workspace => "check the spelling, or install its CRD there",
    };
    let message = format!("the {side} does not serve {} in {}; {remedy}", kind.kind, kind.api_version);
    NotReady::new(ReadyReason::KindNotServed, message)
}

/// Where the kind of `rules` is served, if it can be synced.
pub async fn discover(rules: &KindRules, cluster_pair: &ClusterPair) -> Result<Served, NotReady> {
    let kind = &rules.kind;
    let (control_plane, workspace) =
        tokio::join!(cluster_pair.control_plane.discover(kind), cluster_pair.workspace.discover(kind));
    let control_plane = control_plane.map_err(|error| error.not_ready(Side::ControlPlane))?;
    let workspace = workspace.map_err(|error| error.not_ready(Side::Workspace))?;
    let lacking = if workspace.is_none() && rules.publish_crd { Side::Workspace } else { Side::ControlPlane };
    let control_plane = control_plane.ok_or_else(|| not_served(rules, lacking))?;
    if workspace.as_ref().is_some_and(|workspace| workspace.namespaced != control_plane.namespaced) {
        let message = format!("{kind} is namespaced in only one of the two clusters; give both the same CRD");
        return Err(NotReady::new(ReadyReason::KindNotServed, message));
    }
    if control_plane.namespaced && !rules.scope().is_set() {
        return Err(NotReady::new(
            ReadyReason::InvalidSpec,
            format!("{kind} is namespaced; set spec.namespaces"),
        ));
    }
    Ok(Served { control_plane, workspace })
}

impl Kind {
    async fn run(self) {
        tokio::select! {
            () = self.supervise() => {}
            never = publish::keep_published(&self.rules, &self.cluster_pair, &self.reporter) => match never {},
        }
    }

    async fn supervise(&self) {
        while let Some(served) = self.stop.run_until_cancelled(self.wait_until_served()).await {
            if served.workspace.is_none() {
                self.reporter.fail(not_served(&self.rules, Side::Workspace));
            }
            let (stop, rediscover) = (self.stop.child_token(), Notify::new());
            let controller = Controller::new(
                self.rules.clone(),
                self.cluster_pair.clone(),
                served.clone(),
                &self.reporter,
                &rediscover,
            );
            let restart = async {
                stop.run_until_cancelled(self.wait_for_change(&served, &rediscover)).await;
                stop.cancel();
            };
            tokio::join!(controller.run(&stop), restart);
        }
    }

    async fn wait_until_served(&self) -> Served {
        let mut failures = 0;
        loop {
            match discover(&self.rules, &self.cluster_pair).await {
                Ok(served) => return served,
                Err(not_ready) => self.reporter.fail(not_ready),
            }
            failures += 1;
            sleep(backoff::delay(failures, DISCOVERY_INTERVAL)).await;
        }
    }

    /// Returns when the kind is no longer served as `served` says. An outage is no such change.
    async fn wait_for_change(&self, served: &Served, rediscover: &Notify) {
        loop {
            if served.workspace.is_some() {
                rediscover.notified().await;
            }
            sleep(if served.workspace.is_some() { DISCOVERY_LAG } else { DISCOVERY_INTERVAL }).await;
            match discover(&self.rules, &self.cluster_pair).await {
                Ok(now) if now != *served => return,
                Err(not_ready) if not_ready.reason == ReadyReason::KindNotServed => return,
                // With no watch on the workspace, only this can say how it is.
                Ok(_) if served.workspace.is_none() => {
                    self.reporter.fail(not_served(&self.rules, Side::Workspace))
                }
                Err(not_ready) if served.workspace.is_none() => self.reporter.fail(not_ready),
                Ok(_) | Err(_) => {}
            }
        }
    }
}
