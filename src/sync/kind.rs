//! Keeps one kind's controller running as the kind comes, goes and changes in either cluster.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Link, controller::Controller, publish, views::Served};
use crate::{
    api::{Fault, ReadyReason, Side},
    backoff,
    plan::{Report, Rules, Tally},
};

/// How often a kind that is not served is looked for.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(3);
/// Discovery lags a change of CRD by most of a second.
const DISCOVERY_LAG: Duration = Duration::from_millis(1500);

/// A kind's controller, as its policy holds it.
pub struct Running {
    pub rules: Arc<Rules>,
    pub link: Arc<Link>,
    reporter: Arc<Reporter>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Running {
    /// `recorded` is what the policy's status last said about the kind.
    pub fn start(rules: Arc<Rules>, link: Arc<Link>, recorded: Tally) -> Self {
        let reporter = Arc::new(Reporter {
            state: Mutex::default(),
            recorded,
            news: link.shared.news.clone(),
            unserved: Notify::new(),
        });
        let stop = CancellationToken::new();
        let kind =
            Kind { rules: rules.clone(), link: link.clone(), reporter: reporter.clone(), stop: stop.clone() };
        Self { rules, link, reporter, stop, task: AbortOnDropHandle::new(tokio::spawn(kind.run())) }
    }

    pub fn report(&self) -> Report {
        let (report, publishing) = self.reporter.state.lock().clone();
        // A CRD that could not be published is why the control plane does not serve the kind.
        Report { fault: publishing.or(report.fault), ..report }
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
    state: Mutex<(Report, Option<Fault>)>,
    recorded: Tally,
    news: Arc<Notify>,
    /// Signalled each time that the kind is found not to be served.
    pub unserved: Notify,
}

impl Reporter {
    pub fn fail(&self, fault: Fault) {
        if fault.reason == ReadyReason::KindNotServed {
            self.unserved.notify_one();
        }
        self.state.lock().0.fault = Some(fault);
        self.news.notify_one();
    }

    pub fn pass(&self, tally: Tally) {
        let report = Report { fault: None, tally: Some(tally) };
        if std::mem::replace(&mut self.state.lock().0, report.clone()) != report {
            self.news.notify_one();
        }
    }

    pub fn publishing(&self, fault: Option<Fault>) {
        self.state.lock().1 = fault;
        self.news.notify_one();
    }

    pub fn last_tally(&self) -> Tally {
        self.state.lock().0.tally.clone().unwrap_or_else(|| self.recorded.clone())
    }
}

struct Kind {
    rules: Arc<Rules>,
    link: Arc<Link>,
    reporter: Arc<Reporter>,
    stop: CancellationToken,
}

pub fn not_served(rules: &Rules, side: Side) -> Fault {
    let kind = &rules.kind;
    let remedy = match side {
        Side::ControlPlane if rules.publish_crd => "waiting for the CRD that publishCRD copies there",
        Side::ControlPlane => "check the spelling, install its CRD there, or set publishCRD",
        Side::Workspace => "check the spelling, or install its CRD there",
    };
    let message = format!("the {side} does not serve {} in {}; {remedy}", kind.kind, kind.api_version);
    Fault::new(ReadyReason::KindNotServed, message)
}

/// Where the kind of `rules` is served, if it can be synced.
pub async fn discover(rules: &Rules, link: &Link) -> Result<Served, Fault> {
    let kind = &rules.kind;
    let (control_plane, workspace) =
        tokio::join!(link.control_plane.discover(kind), link.workspace.discover(kind));
    let control_plane = control_plane.map_err(|error| error.fault(Side::ControlPlane))?;
    let workspace = workspace.map_err(|error| error.fault(Side::Workspace))?;
    let lacking = if workspace.is_none() && rules.publish_crd { Side::Workspace } else { Side::ControlPlane };
    let control_plane = control_plane.ok_or_else(|| not_served(rules, lacking))?;
    if workspace.as_ref().is_some_and(|workspace| workspace.namespaced != control_plane.namespaced) {
        let message = format!("{kind} is namespaced in only one of the two clusters; give both the same CRD");
        return Err(Fault::new(ReadyReason::KindNotServed, message));
    }
    if control_plane.namespaced && !rules.scope().is_set() {
        return Err(Fault::new(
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
            never = publish::keep_published(&self.rules, &self.link, &self.reporter) => match never {},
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
                self.link.clone(),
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
            match discover(&self.rules, &self.link).await {
                Ok(served) => return served,
                Err(fault) => self.reporter.fail(fault),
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
            match discover(&self.rules, &self.link).await {
                Ok(now) if now != *served => return,
                Err(fault) if fault.reason == ReadyReason::KindNotServed => return,
                // With no watch on the workspace, only this can say how it is.
                Ok(_) if served.workspace.is_none() => {
                    self.reporter.fail(not_served(&self.rules, Side::Workspace))
                }
                Err(fault) if served.workspace.is_none() => self.reporter.fail(fault),
                Ok(_) | Err(_) => {}
            }
        }
    }
}
