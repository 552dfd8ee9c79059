//! One policy's controller: brings the running kinds and the status into line with the spec.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Operator,
    conditions::{KindReport, KindSummary, StatusInput},
    connect::{Connected, Connector},
    directory::Policies,
    record::{Later, Record},
    releases::{self, ManagedScope, Progress, Releasing},
};
use crate::{
    api::{ClusterIds, KindRef, NotReady, ReadyReason, SyncPolicy, marks},
    backoff,
    cluster::{Cluster, Recorder},
    metrics::Series,
    object::Side,
    plan::{self, Guard, InitialSync, KindRules, Limits, PolicyIdentity},
    sync::{ClusterPair, PolicyContext, Running},
};

/// News comes in bursts, and one look covers a burst.
const SETTLE: Duration = Duration::from_millis(20);

pub struct PolicyReconciler {
    operator: Arc<Operator>,
    record: Record,
    shared: Arc<PolicyContext>,
    control_plane: Connector,
    workspace: Connector,
    cluster_pair: Option<Arc<ClusterPair>>,
    kinds: Vec<Running>,
    releasing: Option<Releasing>,
    /// Attempts in a row on which a cluster did not answer.
    failures: u32,
    series: Series,
}

/// What a valid spec and two reachable clusters call for.
struct Wanted {
    cluster_pair: Arc<ClusterPair>,
    clusters: ClusterIds,
    rules: Vec<KindRules>,
    limits: Option<Limits>,
}

impl PolicyReconciler {
    pub fn new(operator: Arc<Operator>, policy: Arc<SyncPolicy>) -> Self {
        let (home, news) = (operator.pool.home(), Arc::new(Notify::new()));
        let held = policy.status.as_ref().is_some_and(|status| status.held_deletions.is_some());
        Self {
            control_plane: Connector::new(&operator, &policy, Side::ControlPlane, &news),
            workspace: Connector::new(&operator, &policy, Side::Workspace, &news),
            shared: Arc::new(PolicyContext {
                policy: policy.object_ref(&()),
                events: Recorder::new(home.clone()),
                guard: Mutex::new(Guard::new(held)),
                guard_changed: Default::default(),
                policies: operator.directory.names(),
                news,
                slots: operator.settings.slots.clone(),
            }),
            series: Series::of_policy(&policy.name_any()),
            record: Record::new(home.clone(), policy),
            operator,
            cluster_pair: None,
            kinds: Vec::new(),
            releasing: None,
            failures: 0,
        }
    }

    /// Runs until `stop`, or until the policy is gone or in another shard. Ending releases nothing.
    pub async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.follow()).await;
        self.stop_kinds(|_| true).await;
    }

    async fn follow(&mut self) {
        let (mut directory, news) = (self.operator.directory.policies(), self.shared.news.clone());
        loop {
            let policies = directory.borrow_and_update().clone().unwrap_or_default();
            let ours = self.record.policy();
            let policy = policies.get(&ours.name_any()).filter(|policy| policy.uid() == ours.uid());
            let Some(policy) = policy.filter(|policy| self.operator.runs(policy)) else { return };
            self.record.observe(policy);
            let outcome = match self.record.policy().metadata.deletion_timestamp {
                Some(_) => self.finalise().await,
                None => self.reconcile(&policies).await,
            };
            let reconnect = (self.failures > 0).then(|| backoff::delay(self.failures, backoff::RECONNECT));
            let retry = outcome.err().map(|Later(wait)| wait).into_iter().chain(reconnect).min();
            tokio::select! {
                _ = directory.changed() => sleep(SETTLE).await,
                () = news.notified() => sleep(SETTLE).await,
                () = sleep(retry.unwrap_or_default()), if retry.is_some() => {}
            }
        }
    }

    async fn stop_kinds(&mut self, unwanted: impl Fn(&Running) -> bool) {
        // They stay in `kinds` until they have stopped, so that a shutdown meanwhile waits for them too.
        join_all(self.kinds.iter_mut().filter(|kind| unwanted(kind)).map(Running::stop)).await;
        self.kinds.retain(|kind| !unwanted(kind));
    }

    async fn reconcile(&mut self, policies: &Policies) -> Result<(), Later> {
        self.record.set_finalizer(true).await?;
        let policy = self.record.policy().clone();
        let connected =
            tokio::join!(self.control_plane.connect(&self.operator), self.workspace.connect(&self.operator));
        let control_plane =
            connected.0.as_ref().ok().and_then(Option::as_ref).map(|side| side.cluster.clone());
        self.count_failure([&connected.0, &connected.1]);
        let wanted = match connected {
            (Ok(Some(control_plane)), Ok(Some(workspace))) => {
                self.wanted(&policy, policies, control_plane, workspace)
            }
            (Err(not_ready), _) | (_, Err(not_ready)) => Err(not_ready),
            (Ok(None), _) | (_, Ok(None)) => return Ok(()),
        };
        self.stop_kinds(|kind| {
            !wanted.as_ref().is_ok_and(|wanted| {
                Arc::ptr_eq(&wanted.cluster_pair, &kind.cluster_pair) && wanted.rules.contains(&kind.rules)
            })
        })
        .await;

        let recorded_ids = policy.status.as_ref().and_then(|status| status.clusters.clone());
        let clusters = wanted.as_ref().ok().map(|wanted| wanted.clusters.clone()).or(recorded_ids);
        let identity = PolicyIdentity::new(
            &policy,
            clusters.clone().unwrap_or_default(),
            &self.operator.settings.namespace,
        )
        .ok();
        let spec = ManagedScope::of_spec(&policy, identity.as_ref());
        // A spec that cannot be run is no ground for a release.
        let identity =
            identity.filter(|_| !wanted.as_ref().is_err_and(|not_ready| not_ready.reason.is_stalled()));
        let release = self.release_leavers(&policy, &spec, control_plane, identity, wanted.is_err());
        let managed_scope = match release {
            Some(Progress::Done) => spec.clone(),
            _ => spec.plus(&ManagedScope::recorded(&policy)),
        };
        let release_fault = match release {
            Some(Progress::Blocked(not_ready)) => Some(not_ready),
            _ => None,
        };

        let (wanted, not_ready) = (wanted.as_ref().ok(), wanted.as_ref().err().cloned());
        wanted.inspect(|wanted| self.start_kinds(wanted, &spec));
        let findings = self.findings(&policy, wanted, not_ready, release_fault, clusters, managed_scope);
        self.report(findings).await?;
        // The status may only now record what the kinds will mark.
        wanted.inspect(|wanted| self.start_kinds(wanted, &spec));
        Ok(())
    }

    fn count_failure<'a>(
        &mut self,
        sides: impl IntoIterator<Item = &'a Result<Option<Connected>, NotReady>>,
    ) {
        // A change to a Secret is news; a cluster's recovery is not, so it is polled for.
        let passing = |not_ready: &NotReady| {
            !not_ready.reason.is_stalled() && not_ready.reason != ReadyReason::KubeconfigMissing
        };
        let failed = sides.into_iter().any(|side| side.as_ref().is_err_and(passing));
        self.failures = if failed { self.failures + 1 } else { 0 };
    }

    fn wanted(
        &mut self,
        policy: &SyncPolicy,
        policies: &Policies,
        control_plane: Connected,
        workspace: Connected,
    ) -> Result<Wanted, NotReady> {
        let clusters = ClusterIds { control_plane: control_plane.id, workspace: workspace.id };
        let others = policies.values().map(|other| &**other);
        let rules = plan::compile(
            policy,
            clusters.clone(),
            &self.operator.settings.namespace,
            &plan::Peers::new(&self.operator.settings.namespace, others),
        )?;
        let (control_plane, workspace) = (control_plane.cluster, workspace.cluster);
        self.cluster_pair.take_if(|cluster_pair| {
            !Arc::ptr_eq(&cluster_pair.control_plane, &control_plane)
                || !Arc::ptr_eq(&cluster_pair.workspace, &workspace)
        });
        let cluster_pair = self
            .cluster_pair
            .get_or_insert_with(|| Arc::new(ClusterPair::new(self.shared.clone(), control_plane, workspace)));
        Ok(Wanted { cluster_pair: cluster_pair.clone(), clusters, rules, limits: Limits::of(&policy.spec)? })
    }

    /// Starts the kinds that do not run, once the status records all that they may mark.
    fn start_kinds(&mut self, wanted: &Wanted, spec: &ManagedScope) {
        let policy = self.record.policy();
        let status =
            policy.status.as_ref().filter(|status| status.clusters.as_ref() == Some(&wanted.clusters));
        let Some(status) = status.filter(|_| ManagedScope::recorded(policy).covers(spec)) else { return };
        for rules in &wanted.rules {
            if !self.kinds.iter().any(|kind| kind.rules.kind == rules.kind) {
                self.kinds.push(Running::start(
                    Arc::new(rules.clone()),
                    wanted.cluster_pair.clone(),
                    KindSummary::recorded(status, &rules.kind),
                ));
            }
        }
    }

    /// Releases what has left the spec and no controller will see. None if there is nothing to do yet.
    fn release_leavers(
        &mut self,
        policy: &SyncPolicy,
        spec: &ManagedScope,
        control_plane: Option<Arc<Cluster>>,
        identity: Option<PolicyIdentity>,
        disconnected: bool,
    ) -> Option<Progress> {
        self.releasing.take_if(|releasing| !releasing.is_for(policy, control_plane.as_ref()));
        let recorded = ManagedScope::recorded(policy);
        // Under a glob, controllers release what they watch, but only while they can run.
        let halted = || disconnected || self.kinds.iter().any(|kind| kind.report().not_ready.is_some());
        let edited = policy.metadata.generation > Some(1);
        if self.releasing.is_none() && (!spec.covers(&recorded) || edited && halted()) {
            let release = recorded.release(spec, control_plane?, Arc::new(identity?));
            self.releasing = Some(Releasing::start(policy, release, self.shared.news.clone()));
        }
        self.releasing.as_ref().map(Releasing::progress)
    }

    fn findings(
        &self,
        policy: &SyncPolicy,
        wanted: Option<&Wanted>,
        not_ready: Option<NotReady>,
        release_fault: Option<NotReady>,
        clusters: Option<ClusterIds>,
        managed_scope: ManagedScope,
    ) -> StatusInput {
        let report = |id: &KindRef| match self.kinds.iter().find(|kind| kind.rules.kind == *id) {
            Some(kind) => kind.report(),
            None if policy.spec.kinds.iter().any(|kind| kind.id == *id) => KindReport::default(),
            None => {
                let releasing = NotReady::new(
                    ReadyReason::Starting,
                    format!("{id} has left the spec and is being released"),
                );
                KindReport { not_ready: Some(release_fault.clone().unwrap_or(releasing)), tally: None }
            }
        };
        let kinds: Vec<_> = managed_scope.kinds.into_iter().map(|id| (id.clone(), report(&id))).collect();
        let census = match wanted {
            Some(_) if kinds.iter().any(|(_, report)| report.is_starting()) => InitialSync::Pending,
            Some(_) if policy.spec.suspend || kinds.iter().any(|(_, report)| report.not_ready.is_some()) => {
                InitialSync::Partial
            }
            Some(_) => InitialSync::Complete,
            None => InitialSync::Pending,
        };
        let mut guard = self.shared.guard.lock();
        if let Some(wanted) = wanted {
            let approval = policy.annotations().get(marks::APPROVE_DELETIONS).map(String::as_str);
            if guard.update(wanted.limits, approval, census) {
                self.shared.guard_changed.send_replace(());
            }
        }
        let recorded = policy.status.as_ref().and_then(|status| status.held_deletions.clone());
        let held_deletions = if census != InitialSync::Pending {
            guard.held().or(recorded.filter(|_| guard.is_tripped()))
        } else {
            recorded
        };
        StatusInput {
            not_ready: not_ready.or(release_fault),
            clusters,
            kinds,
            namespaces: managed_scope.namespaces,
            held_deletions,
        }
    }

    async fn report(&mut self, findings: StatusInput) -> Result<(), Later> {
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        let status = super::conditions::summarise(self.record.policy(), findings, now);
        let ready = status
            .conditions
            .iter()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True");
        self.series.set_policy(ready, status.held_deletions.as_ref().map_or(0, |held| held.count));
        self.record.set_status(status).await
    }

    /// The policy is being deleted: releases all that it holds, then lets it go.
    async fn finalise(&mut self) -> Result<(), Later> {
        self.stop_kinds(|_| true).await;
        let policy = self.record.policy().clone();
        let recorded = ManagedScope::recorded(&policy);
        let progress = match recorded.kinds.is_empty()
            || !policy.finalizers().iter().any(|name| name == marks::POLICY_FINALIZER)
        {
            true => Progress::Done,
            false => self
                .release_all(&policy, &recorded)
                .await
                .unwrap_or_else(|not_ready| Progress::Blocked(releases::blocked(not_ready))),
        };
        let not_ready = match progress {
            Progress::Working => return Ok(()),
            Progress::Done => return self.record.set_finalizer(false).await,
            Progress::Blocked(not_ready) => not_ready,
        };
        self.report(StatusInput {
            not_ready: Some(not_ready),
            clusters: policy.status.as_ref().and_then(|status| status.clusters.clone()),
            kinds: recorded.kinds.into_iter().map(|kind| (kind, KindReport::default())).collect(),
            namespaces: recorded.namespaces,
            held_deletions: None,
        })
        .await
    }

    async fn release_all(
        &mut self,
        policy: &SyncPolicy,
        recorded: &ManagedScope,
    ) -> Result<Progress, NotReady> {
        let connected = self.control_plane.connect(&self.operator).await;
        self.count_failure([&connected]);
        let Some(Connected { cluster, .. }) = connected? else { return Ok(Progress::Working) };
        self.releasing.take_if(|releasing| !releasing.is_for(policy, Some(&cluster)));
        let identity = Arc::new(PolicyIdentity::of_everything(policy, &self.operator.settings.namespace)?);
        let release = recorded.clone().release(&ManagedScope::default(), cluster, identity);
        Ok(self
            .releasing
            .get_or_insert_with(|| Releasing::start(policy, release, self.shared.news.clone()))
            .progress())
    }
}
