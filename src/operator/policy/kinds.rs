//! The kinds that one policy runs.

use std::sync::Arc;

use super::namespaces::NamespaceMatches;
use crate::{
    api::{KindRef, ProblemEntry, SyncPolicy},
    cluster::OpenWatches,
    plan::KindRules,
    sync::{ClusterPair, KindReport, KindSummary, NamespaceLabels, PolicyContext, RunningKind},
};

#[derive(Default)]
pub struct Kinds {
    running: Vec<RunningKind>,
    /// Stopped, with writes still in flight. Only a release waits for them, so one kind's slow write
    /// holds up no other kind, and not even its own successor.
    draining: Vec<RunningKind>,
    namespace_labels: Option<NamespaceLabels>,
    namespace_matches: Option<NamespaceMatches>,
    /// The watches that the policy had before an edit, until the kinds that it restarted have taken them over.
    handover: Option<OpenWatches>,
}

impl Kinds {
    pub fn stop_all(&mut self) {
        self.stop_where(|_| true);
        (self.namespace_labels, self.namespace_matches, self.handover) = (None, None, None);
    }

    /// Stops the kinds that have other rules or connections than these. The rest carry on under `policy`.
    pub fn keep_only(
        &mut self,
        policy: &Arc<SyncPolicy>,
        rules: &[KindRules],
        clusters: &Arc<ClusterPair>,
        context: &PolicyContext,
    ) {
        let is_outdated =
            |kind: &RunningKind| !Arc::ptr_eq(clusters, &kind.clusters) || !rules.contains(&kind.rules);
        if self.running.iter().any(is_outdated) {
            (self.handover, self.namespace_matches) = (Some(context.informers.keep_open()), None);
        }
        self.stop_where(is_outdated);
        if self.running.len() == rules.len() && self.running.iter().all(|kind| !kind.report().is_starting()) {
            self.handover = None;
        }
        self.namespace_labels.take_if(|labels| !labels.is_for(policy, clusters) || policy.pause().is_some());
        for kind in &self.running {
            kind.confirm(policy);
        }
    }

    fn stop_where(&mut self, is_unwanted: impl Fn(&RunningKind) -> bool) {
        self.draining.retain(|kind| !kind.has_stopped());
        for kind in self.running.extract_if(.., |kind| is_unwanted(kind)) {
            kind.stop();
            self.draining.push(kind);
        }
    }

    pub fn start_missing(
        &mut self,
        policy: &Arc<SyncPolicy>,
        rules: &[KindRules],
        clusters: &Arc<ClusterPair>,
        context: &Arc<PolicyContext>,
    ) {
        if let Some(first) = rules.first()
            && first.scope().syncs_labels()
            && !first.suspend
            && self.namespace_labels.is_none()
        {
            let identity = first.identity.with_prefixed_names(false);
            self.namespace_labels =
                Some(NamespaceLabels::start(policy.clone(), identity, clusters.clone(), context.clone()));
        }
        for rules in rules {
            if self.running.iter().any(|kind| kind.rules.kind == rules.kind) {
                continue;
            }
            let recorded = policy.status.as_ref().map(|status| KindSummary::recorded(status, &rules.kind));
            self.running.push(RunningKind::start(
                policy.clone(),
                Arc::new(rules.clone()),
                clusters.clone(),
                context.clone(),
                recorded.unwrap_or_default(),
            ));
        }
    }

    /// None if the kind is not running.
    pub fn report(&self, kind: &KindRef) -> Option<KindReport> {
        self.running.iter().find(|running| running.rules.kind == *kind).map(RunningKind::report)
    }

    pub fn namespace_problems(&self) -> Vec<ProblemEntry> {
        self.namespace_labels.as_ref().map(NamespaceLabels::problems).unwrap_or_default()
    }

    /// Whether the policy has a namespaced kind, and no namespace on either side. None while that is unknown.
    pub fn matches_no_namespace(&mut self, context: &PolicyContext) -> Option<bool> {
        let reports: Vec<_> = self.running.iter().map(RunningKind::report).collect();
        let Some(namespaced) = reports.iter().position(|report| report.is_namespaced) else {
            self.namespace_matches = None;
            return (!reports.is_empty() && !reports.iter().any(KindReport::is_starting)).then_some(false);
        };
        let kind = &self.running[namespaced];
        let matches = self
            .namespace_matches
            .get_or_insert_with(|| NamespaceMatches::watch(kind.rules.scope(), &kind.clusters, context));
        matches.is_current().then(|| matches.is_empty())
    }

    pub fn has_failing_kind(&self) -> bool {
        self.running.iter().any(|kind| kind.report().not_ready.is_some())
    }

    pub fn is_draining(&self) -> bool {
        self.draining.iter().any(|kind| !kind.has_stopped())
    }

    pub async fn drained(&self) {
        for kind in &self.draining {
            kind.stopped().await;
        }
    }
}
