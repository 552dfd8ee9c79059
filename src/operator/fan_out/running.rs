//! What a fan-out keeps between reconciles, and one round of its rollout.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, runtime::controller::Action};
use tokio::time::Instant;

use super::{
    plan::{Change, FanOutRules, FanOutTarget, Fleet, Rollout, TargetState},
    prune,
    summary::{self, Findings},
    targets::{SurveyInputs, Targets},
    watches::FanOutWatches,
    writes::WriteHistory,
};
use crate::{
    api::{NotReady, ReadyReason, SyncFanOut, SyncFanOutSpec, SyncFanOutStatus, SyncPolicySet},
    cluster::{Error, Resource},
    metrics::Series,
    object::{Object, Side},
    operator::{
        context::Operator,
        runtime::{ReconcileError, STATUS_INTERVAL},
    },
};

/// The most writes in one reconcile, so that an edit or a deletion is soon noticed.
const BATCH: usize = 512;
/// Nothing is pruned until the inputs have stood for this long. `kubectl delete -f` and GitOps tools delete
/// the templates just before the fan-out or its namespace, and that must only release.
const PRUNE_DELAY: Duration = Duration::from_secs(5);
/// How often a kind of the set that the control plane does not serve is looked for.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);

pub struct RunningFanOut {
    operator: Arc<Operator>,
    pub watches: FanOutWatches,
    inputs: Option<SurveyInputs>,
    /// What the inputs were compiled from.
    compiled_from: Option<Revisions>,
    /// The set's namespaced kinds, the set's revision that they are for, and when to look for the missing ones.
    discovered: Option<(SetRevision, Vec<Resource>, Option<Instant>)>,
    targets: Targets,
    history: WriteHistory,
    series: Series,
    next_status_write: Instant,
    /// When this reconcile wants the next.
    requeue_at: Option<Instant>,
}

type SetRevision = (Option<String>, Option<i64>);

#[derive(PartialEq)]
struct Revisions {
    spec: SyncFanOutSpec,
    set: SetRevision,
    from: (String, String),
    policies: u64,
}

/// What a fan-out cannot run without.
pub struct Anchors {
    pub set: Arc<SyncPolicySet>,
    /// The templates' namespace.
    pub from: Object,
    /// Counts the changes to policies that affect a fleet.
    pub policies_version: u64,
}

impl RunningFanOut {
    pub fn new(operator: Arc<Operator>, name: &str, watches: FanOutWatches) -> Self {
        Self {
            operator,
            watches,
            inputs: None,
            compiled_from: None,
            discovered: None,
            targets: Targets::default(),
            history: WriteHistory::default(),
            series: Series::of_fan_out(name),
            next_status_write: Instant::now(),
            requeue_at: None,
        }
    }

    /// When to reconcile again, if nothing triggers that sooner.
    pub fn next_action(&mut self) -> Action {
        self.requeue_at.take().map_or(Action::await_change(), |at| Action::requeue(at - Instant::now()))
    }

    fn requeue(&mut self, at: Instant) {
        self.requeue_at = Some(self.requeue_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Brings the status up to date, and makes the writes that are due.
    pub async fn roll_out(
        &mut self,
        fan_out: &Arc<SyncFanOut>,
        anchors: &Anchors,
    ) -> Result<(), ReconcileError> {
        if let Err(why) = self.refresh(fan_out, anchors).await {
            return self.report_stopped(fan_out, why).await;
        }
        let Some((status, due)) = self.assess(fan_out) else { return Ok(()) };
        let recorded = fan_out.status.as_ref().map(|status| &status.kinds);
        // A source is made only once the status records its kind, so that a release finds it.
        let may_write = recorded == Some(&status.kinds) && !fan_out.spec.suspend;
        if may_write {
            self.write(fan_out, anchors, due).await?;
        }
        self.write_status(fan_out, &status).await
    }

    async fn refresh(&mut self, fan_out: &SyncFanOut, anchors: &Anchors) -> Result<(), NotReady> {
        let Anchors { set, from, policies_version } = anchors;
        let revisions = Revisions {
            spec: fan_out.spec.clone(),
            set: (set.uid(), set.metadata.generation),
            from: (from.meta.uid.clone(), from.meta.resource_version.clone()),
            policies: *policies_version,
        };
        let retry_at = self.discovered.as_ref().and_then(|(.., retry_at)| *retry_at);
        if self.compiled_from.as_ref() != Some(&revisions) || retry_at.is_some_and(|at| at <= Instant::now())
        {
            let namespace = &self.operator.settings.namespace.clone();
            let rules = FanOutRules::new(fan_out, set, namespace)?;
            let has_other_kinds = self.discover(&rules, &revisions.set).await?;
            if has_other_kinds || self.compiled_from.as_ref() != Some(&revisions) {
                let policies = self.operator.policies.store.all();
                let fleet = Fleet::new(
                    &rules,
                    set,
                    &Vec::from_iter(policies.iter().map(Arc::as_ref)),
                    from,
                    namespace,
                )?;
                let resources =
                    self.discovered.iter().flat_map(|(_, resources, _)| resources).cloned().collect();
                self.watches.watch_kinds(resources, &rules.name, &rules.from_namespace);
                let from_uid = from.meta.uid.clone();
                self.inputs = Some(SurveyInputs {
                    rules,
                    fleet,
                    templates: Vec::new(),
                    from_uid,
                    changed_at: Instant::now(),
                });
                self.compiled_from = Some(revisions);
                self.targets.reset();
            }
        }
        if let Some((.., Some(retry_at))) = self.discovered {
            self.requeue(retry_at);
        }
        match &mut self.inputs {
            Some(inputs) => self.targets.refresh(inputs, &mut self.watches).await,
            None => Ok(()),
        }
    }

    /// Finds where the control plane serves the set's kinds, and says whether that has changed.
    async fn discover(&mut self, rules: &FanOutRules, set: &SetRevision) -> Result<bool, NotReady> {
        if let Some((known, _, retry_at)) = &self.discovered
            && known == set
            && retry_at.is_none_or(|at| Instant::now() < at)
        {
            return Ok(false);
        }
        let (mut resources, mut retry_at) = (Vec::new(), None);
        for kind in &rules.kinds {
            match self.watches.control_plane().discover(&kind.kind).await {
                Ok(Some(resource)) => resources.extend(resource.namespaced.then_some(resource)),
                Ok(None) => retry_at = Some(Instant::now() + DISCOVERY_INTERVAL),
                Err(error) => {
                    self.requeue(Instant::now() + DISCOVERY_INTERVAL);
                    return Err(error.not_ready(Side::ControlPlane));
                }
            }
        }
        let before = self.discovered.replace((set.clone(), resources.clone(), retry_at));
        Ok(before.is_none_or(|(_, before, _)| before != resources))
    }

    /// The status, and the targets whose change may be made now.
    fn assess(&self, fan_out: &SyncFanOut) -> Option<(SyncFanOutStatus, Vec<FanOutTarget>)> {
        let inputs = self.inputs.as_ref()?;
        let amended: Vec<_> =
            self.targets.all().map(|target| self.history.amend(target).map(Box::new)).collect();
        let targets =
            self.targets.all().zip(&amended).map(|(target, amended)| amended.as_deref().unwrap_or(target));
        let selected = inputs.fleet.workspaces().filter(|workspace| workspace.is_selected);
        let unseen = selected.filter_map(|workspace| {
            Some((&**workspace, workspace.stalled.clone().or(self.watches.check(workspace).err())?))
        });
        let rollout = Rollout::new(targets.collect(), unseen.collect());
        let findings = Findings {
            templates: inputs.templates.len(),
            unused_overrides: inputs.survey(&self.watches).unused_overrides(),
            kinds: self.watches.kinds.iter().map(|kind| kind.resource.kind.clone()).collect(),
        };
        let mut status = summary::summarise(fan_out, &rollout, findings, Timestamp::now());
        // A restart changes nothing: until every cluster is listed or has failed, the status stands.
        let is_starting = rollout.unseen.iter().any(|(_, why)| why.reason == ReadyReason::Starting)
            || rollout.targets.iter().any(|target| target.state == TargetState::Unknown);
        if let Some(previous) = &fan_out.status
            && is_starting
            && (previous.observed_generation, &previous.kinds) == (status.observed_generation, &status.kinds)
        {
            status = previous.clone();
        }
        Some((status, rollout.due().into_iter().cloned().collect()))
    }

    async fn write(
        &mut self,
        fan_out: &SyncFanOut,
        anchors: &Anchors,
        mut due: Vec<FanOutTarget>,
    ) -> Result<(), Error> {
        let Some(prune_at) = self.inputs.as_ref().map(|inputs| inputs.changed_at + PRUNE_DELAY) else {
            return Ok(());
        };
        let is_prune = |target: &FanOutTarget| target.change == Some(Change::Prune);
        let (now, mut later) = (Instant::now(), Vec::new());
        due.retain(|target| {
            let wait =
                self.history.retry_at(target).max((is_prune(target) && now < prune_at).then_some(prune_at));
            later.extend(wait);
            wait.is_none()
        });
        // What these writes come to shows in the next reconcile.
        later.extend((!due.is_empty()).then_some(now));
        if let Some(at) = later.into_iter().min() {
            self.requeue(at);
        }
        due.truncate(BATCH);
        let prunes = Vec::from_iter(due.iter().filter(|target| is_prune(target)));
        if let Some(inputs) = self.inputs.as_ref().filter(|_| !prunes.is_empty())
            && !prune::is_confirmed(&self.watches, inputs, fan_out, anchors, &prunes).await?
        {
            due.retain(|target| !is_prune(target));
            if let Some(inputs) = &mut self.inputs {
                inputs.changed_at = now;
            }
        }
        self.history.expire();
        self.targets.stale.extend(due.iter().map(|target| target.object.namespace.clone()));
        if let Some(inputs) = &self.inputs {
            self.history.send(&inputs.survey(&self.watches), due).await;
        }
        Ok(())
    }

    /// Says why the fan-out cannot run. A restart changes nothing, so `Starting` is said only of a new spec.
    pub async fn report_stopped(
        &mut self,
        fan_out: &Arc<SyncFanOut>,
        why: NotReady,
    ) -> Result<(), ReconcileError> {
        let is_observed =
            fan_out.status.as_ref().map(|status| status.observed_generation) == fan_out.metadata.generation;
        if why.reason == ReadyReason::Starting && is_observed {
            return Ok(());
        }
        self.write_status(fan_out, &summary::stopped(fan_out, why, Timestamp::now())).await
    }

    pub async fn write_status(
        &mut self,
        fan_out: &Arc<SyncFanOut>,
        status: &SyncFanOutStatus,
    ) -> Result<(), ReconcileError> {
        let is_ready = status
            .conditions
            .iter()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True");
        self.series.set_fan_out(is_ready, status.summary.unwrap_or_default());
        let Some(previous) = fan_out.status.as_ref().filter(|previous| *previous != status) else {
            return Ok(());
        };
        // The first writes wait for the record of the kinds.
        if Instant::now() < self.next_status_write && previous.kinds == status.kinds {
            self.requeue(self.next_status_write);
            return Ok(());
        }
        self.operator.fan_outs.set_status(fan_out, status).await?;
        self.next_status_write = Instant::now() + STATUS_INTERVAL;
        Ok(())
    }

    /// Drops the watches on templates, sources and workspaces.
    pub fn stop(&mut self) {
        (self.inputs, self.compiled_from, self.targets) = (None, None, Targets::default());
        self.watches.kinds.clear();
        self.watches.watch_fleet(&Fleet::default(), &[]);
    }
}
