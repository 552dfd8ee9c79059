//! The SyncPolicySet controller. It only makes and removes ordinary policies, and sums up their status.
//!
//! `members` decides which policies a set should have, `writes` makes it so, and `summary` is its status.

pub mod members;
mod summary;
mod writes;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use kube::{ResourceExt, runtime::controller::Action};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::{
    summary::Faults,
    writes::{PolicyWrites, RefusedPolicies},
};
use super::{
    context::Operator,
    resources::{HOME, OwnResources},
    runtime::{self, Context, ReconcileError, Triggers},
};
use crate::{
    api::{SyncPolicy, SyncPolicySet, marks},
    cluster::{Health, Keep, Resource, Selection, Subscription},
    metrics::Series,
};

/// A set's policies report in bursts, and a reconcile looks at them all.
const DEBOUNCE: Duration = Duration::from_millis(250);

struct SetContext {
    operator: Arc<Operator>,
    triggers: Triggers,
    /// Watched only once there is a set, because an agent may not list them.
    secrets: OnceLock<Subscription>,
    /// These two are by the set's name.
    series: Mutex<HashMap<String, Series>>,
    refused: Mutex<HashMap<String, RefusedPolicies>>,
}

/// A set is reconciled when it changes, and when a policy or a Secret in the operator's namespace does.
pub async fn run(operator: &Arc<Operator>, stop: &CancellationToken) {
    let (triggers, requests) = Triggers::new(DEBOUNCE);
    triggers.follow(&operator.sets.store);
    let (on_policy, sets) = (triggers.clone(), operator.sets.store.reader());
    operator.policies.store.subscribe(move |_| on_policy.request_all(&sets));
    let (secrets, series, refused) = Default::default();
    let context = SetContext { operator: operator.clone(), triggers, secrets, series, refused };
    runtime::run(reconcile, error_policy, Arc::new(context), requests, stop).await;
}

async fn reconcile(set: Arc<SyncPolicySet>, context: Arc<SetContext>) -> Result<Action, ReconcileError> {
    let operator = &context.operator;
    if !operator.runs(&*set) {
        context.forget(&set.name_any());
        return Ok(Action::await_change());
    }
    // An incomplete store would show policies as missing, and a stale one an old template.
    if !operator.sets.store.health().is_usable() || !operator.policies.store.health().is_usable() {
        return Ok(Action::await_change());
    }
    if set.metadata.deletion_timestamp.is_some() {
        return finalize(&set, &context).await;
    }
    let set = operator.sets.set_finalizer(&set, marks::SET_FINALIZER, true).await?;

    let mut writes = PolicyWrites::new(operator, &set);
    let secrets = context.secrets();
    match secrets.health() {
        Health::Syncing => return Ok(Action::await_change()),
        Health::Failed(error) => writes.faults.of_set = Some(error.not_ready(HOME)),
        Health::CatchingUp | Health::Live => {
            let mut secrets: Vec<_> =
                secrets.keys().iter().filter_map(|key| secrets.get(key)?.parse().ok()).collect();
            secrets.sort_by(|a, b| a.meta.name.cmp(&b.meta.name));
            let policies = operator.policies.store.all();
            let plan = members::plan(&set, &secrets, &Vec::from_iter(policies.iter().map(Arc::as_ref)));
            let refused = context.refused.lock().remove(&set.name_any()).unwrap_or_default();
            let refused = writes.carry_out(plan, refused).await;
            context.refused.lock().insert(set.name_any(), refused);
        }
    }
    context.write_status(&set, &writes.faults).await?;
    writes.outcome()
}

fn error_policy(_: Arc<SyncPolicySet>, error: &ReconcileError, _: Arc<SetContext>) -> Action {
    runtime::retry_after(error)
}

/// The set is being deleted: deletes its policies, and lets it go once they have released their objects.
async fn finalize(set: &Arc<SyncPolicySet>, context: &SetContext) -> Result<Action, ReconcileError> {
    // `kubectl delete --cascade=orphan` asks for the policies to stay.
    let is_orphaning = set.finalizers().iter().any(|name| name == "orphan");
    let members = members_of(&context.operator, set);
    if members.is_empty() || is_orphaning {
        context.operator.sets.set_finalizer(set, marks::SET_FINALIZER, false).await?;
        return Ok(Action::await_change());
    }
    let mut writes = PolicyWrites::new(&context.operator, set);
    writes.delete_all(&members).await;
    context.write_status(set, &writes.faults).await?;
    writes.outcome()
}

/// The policies that the set has made, by name.
pub(super) fn members_of(operator: &Operator, set: &SyncPolicySet) -> Vec<Arc<SyncPolicy>> {
    let mut policies = operator.policies.store.all();
    policies.retain(|policy| members::is_member(set, policy));
    policies.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    policies
}

impl SetContext {
    fn secrets(&self) -> &Subscription {
        self.secrets.get_or_init(|| {
            let operator = &self.operator;
            // A Secret that loses its label must not look like one that was deleted, so all are watched.
            let secrets = Resource::secrets().within(&operator.settings.namespace);
            let selection = Selection { keep: Keep::Metadata, ..secrets };
            let (triggers, sets) = (self.triggers.clone(), operator.sets.store.reader());
            operator
                .informers
                .subscribe(operator.pool.home(), selection, move |_| triggers.request_all(&sets))
        })
    }

    async fn write_status(&self, set: &Arc<SyncPolicySet>, faults: &Faults) -> Result<(), ReconcileError> {
        let members = members_of(&self.operator, set);
        let members = Vec::from_iter(members.iter().map(Arc::as_ref));
        let status = summary::summarise(set, &members, faults.clone(), Timestamp::now());
        if let Some(summary) = status.summary {
            let mut series = self.series.lock();
            let series = series.entry(set.name_any()).or_insert_with_key(|name| Series::of_set(name));
            series.set_workspaces(summary.ready, summary.workspaces - summary.ready);
        }
        self.operator.sets.set_status(set, &status).await.map(drop)
    }
}

impl Context for SetContext {
    type Object = SyncPolicySet;

    fn resources(&self) -> &OwnResources<SyncPolicySet> {
        &self.operator.sets
    }

    fn forget(&self, name: &str) {
        self.series.lock().remove(name);
        self.refused.lock().remove(name);
    }
}
