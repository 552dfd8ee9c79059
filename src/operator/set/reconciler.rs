//! Carries out one set's plan, and writes its status.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::status;
use crate::{
    api::{NotReady, ReadyReason, SyncPolicy, SyncPolicySet, marks},
    cluster::{Error, ErrorKind, Health, Resource, Subscription, WriteFailure, WriteMode},
    metrics::Series,
    object::{Key, Object, Write},
    operator::members::{self as set, SetPlan},
    operator::{context::Operator, writer::finalizer_patch},
};

const HOME: &str = "home cluster";
const CONCURRENCY: usize = 8;

/// Something could not be done, and should be tried again soon.
pub struct Retry;

pub struct SetReconciler {
    series: Series,
    /// The policies that the server found invalid, with its answer. Only another template can help.
    invalid: BTreeMap<String, (SyncPolicy, NotReady)>,
}

impl SetReconciler {
    pub fn new(name: &str) -> Self {
        Self { series: Series::of_set(name), invalid: BTreeMap::new() }
    }

    pub async fn reconcile(
        &mut self,
        operator: &Operator,
        set: &SyncPolicySet,
        sets: &Subscription,
        secrets: &Subscription,
    ) -> Result<(), Retry> {
        // An incomplete cache would show policies as missing, and a stale one an old template.
        if !sets.is_usable() || !operator.policies.is_usable() {
            return Err(Retry);
        }
        if let Some(summary) = set.status.as_ref().and_then(|status| status.summary) {
            self.series.set_workspaces(summary.ready, summary.workspaces - summary.ready);
        }
        let writer = SetWriter { operator, set, sets };
        if set.metadata.deletion_timestamp.is_some() {
            return writer.finalize().await;
        }
        if let Some(patch) = finalizer_patch(&set.metadata, marks::SET_FINALIZER, true) {
            return writer.patch(&patch).await;
        }
        let mut faults = BTreeMap::new();
        let mut outcome = Ok(());
        match secrets.health() {
            Health::Syncing => return Ok(()),
            Health::Failed(error) => drop(faults.insert(String::new(), error.not_ready(HOME))),
            Health::CatchingUp | Health::Live => {
                let mut secrets: Vec<_> =
                    secrets.keys().iter().filter_map(|key| secrets.get(key)?.parse().ok()).collect();
                secrets.sort_by(|a, b| a.meta.name.cmp(&b.meta.name));
                let policies = operator.policies.all();
                let plan = set::plan(set, &secrets, &Vec::from_iter(policies.iter().map(Arc::as_ref)));
                outcome = self.carry_out(&writer, plan, &mut faults).await;
            }
        }
        writer.write_status(faults).await.and(outcome)
    }

    async fn carry_out(
        &mut self,
        writer: &SetWriter<'_>,
        plan: SetPlan<'_>,
        faults: &mut BTreeMap<String, NotReady>,
    ) -> Result<(), Retry> {
        let workspace =
            |policy: &SyncPolicy| policy.labels().get(marks::WORKSPACE).cloned().unwrap_or_default();
        let SetPlan { mut writes, removals, faults: planned } = plan;
        faults.extend(
            planned
                .into_iter()
                .map(|(workspace, why)| (workspace, NotReady::new(ReadyReason::InvalidSpec, why))),
        );
        self.invalid.retain(|_, (refused, _)| {
            writes.iter().any(|policy| policy.metadata == refused.metadata && policy.spec == refused.spec)
        });
        writes.retain(|policy| !self.invalid.contains_key(&workspace(policy)));

        let mut errors = Vec::new();
        let mut sends = Vec::new();
        for policy in &writes {
            sends.push(async move { (policy, writer.put(policy).await) });
        }
        for (policy, answer) in stream::iter(sends).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
            match answer {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    let why = NotReady::new(ReadyReason::InvalidSpec, error.on(HOME));
                    self.invalid.insert(workspace(policy), (policy.clone(), why));
                }
                Err(error) => errors.push((workspace(policy), error)),
            }
        }
        for (policy, secret) in removals {
            if let Err(error) = writer.remove_unmatched(policy, secret).await {
                errors.push((workspace(policy), error));
            }
        }
        faults.extend(self.invalid.iter().map(|(workspace, (_, why))| (workspace.clone(), why.clone())));
        for (workspace, error) in &errors {
            let why = match error.outcome() {
                WriteFailure::Conflict => NotReady::new(ReadyReason::Starting, "its policy is being written"),
                WriteFailure::Rejected | WriteFailure::Failed => error.not_ready(HOME),
            };
            faults.insert(workspace.clone(), why);
        }
        if errors.is_empty() { Ok(()) } else { Err(Retry) }
    }
}

struct SetWriter<'a> {
    operator: &'a Operator,
    set: &'a SyncPolicySet,
    sets: &'a Subscription,
}

impl SetWriter<'_> {
    fn members(&self) -> Vec<Arc<SyncPolicy>> {
        self.operator.policies.all().into_iter().filter(|policy| set::is_member(self.set, policy)).collect()
    }

    /// Creates the policy, or updates it if it has a UID.
    async fn put(&self, policy: &SyncPolicy) -> Result<(), Error> {
        let write = if policy.metadata.uid.is_some() {
            Write::Replace(json!(policy))
        } else {
            Write::Create(json!(policy))
        };
        self.send(policy, &write).await
    }

    /// Deleting a policy only releases its objects. Still, the Secret is read live first.
    async fn remove_unmatched(&self, policy: &SyncPolicy, secret: &Object) -> Result<(), Error> {
        let live = self.operator.pool.home().get_metadata(&Resource::secrets(), &secret.key()).await?;
        if live.is_some_and(|live| live.meta.resource_version == secret.meta.resource_version) {
            self.delete(policy).await?;
        }
        Ok(())
    }

    async fn delete(&self, policy: &SyncPolicy) -> Result<(), Error> {
        let delete = Write::delete_by_uid(policy.uid());
        self.send(policy, &delete).await
    }

    async fn send(&self, policy: &SyncPolicy, write: &Write) -> Result<(), Error> {
        let key = Key::new("", &policy.name_any());
        let json =
            self.operator.pool.home().write_once(&Resource::policies(), &key, write, WriteMode::Real).await?;
        tracing::info!(set = %self.set.name_any(), policy = %key, "{} policy", write.verb());
        self.operator.policies.written(&json);
        Ok(())
    }

    /// The set is being deleted: deletes its policies, and lets it go once they have released their objects.
    async fn finalize(&self) -> Result<(), Retry> {
        // `kubectl delete --cascade=orphan` asks for the policies to stay.
        let is_orphaning = self.set.finalizers().iter().any(|name| name == "orphan");
        let members = self.members();
        if members.is_empty() || is_orphaning {
            let Some(patch) = finalizer_patch(&self.set.metadata, marks::SET_FINALIZER, false) else {
                return Ok(());
            };
            return self.patch(&patch).await;
        }
        let mut faults = BTreeMap::new();
        for policy in members.iter().filter(|policy| policy.metadata.deletion_timestamp.is_none()) {
            if let Err(error) = self.delete(policy).await {
                faults.insert(String::new(), error.not_ready(HOME));
            }
        }
        let outcome = if faults.is_empty() { Ok(()) } else { Err(Retry) };
        self.write_status(faults).await.and(outcome)
    }

    async fn patch(&self, patch: &Write) -> Result<(), Retry> {
        let key = Key::new("", &self.set.name_any());
        self.accept(
            self.operator.pool.home().write_once(&Resource::sets(), &key, patch, WriteMode::Real).await,
        )
    }

    async fn write_status(&self, faults: BTreeMap<String, NotReady>) -> Result<(), Retry> {
        let members = self.members();
        let status = status::summarise(
            self.set,
            &Vec::from_iter(members.iter().map(Arc::as_ref)),
            faults,
            Timestamp::now(),
        );
        if self.set.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let (meta, key) = (&self.set.metadata, Key::new("", &self.set.name_any()));
        let body = json!({"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version}, "status": status});
        self.accept(
            self.operator.pool.home().patch_status(&Resource::sets(), &key, &body, WriteMode::Real).await,
        )
    }

    fn accept(&self, answer: Result<bytes::Bytes, Error>) -> Result<(), Retry> {
        match answer {
            Ok(json) => {
                if let Ok(set) = Object::parse(&json) {
                    self.sets.written(&set, &json);
                }
                Ok(())
            }
            Err(error) => {
                if error.outcome() != WriteFailure::Conflict {
                    tracing::warn!(set = %self.set.name_any(), "{}", error.on(HOME));
                }
                Err(Retry)
            }
        }
    }
}
