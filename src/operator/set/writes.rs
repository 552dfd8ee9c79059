//! One reconcile's writes to a set's policies.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use kube::{ResourceExt, runtime::controller::Action};
use serde_json::json;

use super::{members::SetPlan, summary::Faults};
use crate::{
    api::{NotReady, ReadyReason, SyncPolicy, SyncPolicySet, marks},
    cluster::{Error, ErrorKind, Resource, WriteFailure},
    object::{Object, Write},
    operator::{context::Operator, resources::HOME, runtime::ReconcileError},
};

const CONCURRENCY: usize = 16;

/// The policies that the server found invalid, by name and with its answer. They are not sent again,
/// because only another template can help.
pub type RefusedPolicies = HashMap<String, (SyncPolicy, NotReady)>;

pub struct PolicyWrites<'a> {
    operator: &'a Operator,
    set: &'a SyncPolicySet,
    pub faults: Faults,
    /// The last failure that may pass.
    error: Option<Error>,
}

impl<'a> PolicyWrites<'a> {
    pub fn new(operator: &'a Operator, set: &'a SyncPolicySet) -> Self {
        Self { operator, set, faults: Faults::default(), error: None }
    }

    /// Returns the policies that are still refused.
    pub async fn carry_out(&mut self, plan: SetPlan<'_>, mut before: RefusedPolicies) -> RefusedPolicies {
        for (workspace, why) in plan.faults {
            self.faults.by_workspace.insert(workspace, NotReady::new(ReadyReason::InvalidSpec, why));
        }
        let (mut refused, mut sends) = (RefusedPolicies::new(), Vec::new());
        for policy in plan.writes {
            match before.remove(&policy.name_any()) {
                Some((sent, why)) if sent.metadata == policy.metadata && sent.spec == policy.spec => {
                    refused.insert(policy.name_any(), (policy, why));
                }
                Some(_) | None => sends.push(self.put(policy)),
            }
        }
        let answers: Vec<_> = stream::iter(sends).buffer_unordered(CONCURRENCY).collect().await;
        for (policy, error) in answers.into_iter().flatten() {
            if error.kind() == ErrorKind::Invalid {
                let why = NotReady::new(ReadyReason::InvalidSpec, error.on(HOME));
                refused.insert(policy.name_any(), (policy, why));
            } else {
                self.note_failure(&policy, error);
            }
        }
        for (policy, why) in refused.values() {
            self.faults.by_workspace.insert(workspace_of(policy), why.clone());
        }
        for (policy, secret) in plan.removals {
            if let Err(error) = self.remove_unmatched(policy, secret).await {
                self.note_failure(policy, error);
            }
        }
        refused
    }

    pub async fn delete_all(&mut self, policies: &[Arc<SyncPolicy>]) {
        for policy in policies.iter().filter(|policy| policy.metadata.deletion_timestamp.is_none()) {
            if let Err(error) = self.delete(policy).await {
                self.note_failure(policy, error);
            }
        }
    }

    /// An error if any write should be tried again.
    pub fn outcome(self) -> Result<Action, ReconcileError> {
        self.error.map_or(Ok(Action::await_change()), |error| Err(error.into()))
    }

    fn note_failure(&mut self, policy: &SyncPolicy, error: Error) {
        let why = match error.outcome() {
            WriteFailure::Conflict => NotReady::new(ReadyReason::Starting, "its policy is being written"),
            WriteFailure::Rejected | WriteFailure::Failed => error.not_ready(HOME),
        };
        self.faults.by_workspace.insert(workspace_of(policy), why);
        self.error = Some(error);
    }

    /// Creates the policy, or updates it if it has a UID. Gives it back if that fails.
    async fn put(&self, policy: SyncPolicy) -> Option<(SyncPolicy, Error)> {
        let write = if policy.metadata.uid.is_some() { Write::Replace } else { Write::Create };
        let error = self.send(&policy, &write(json!(policy))).await.err()?;
        Some((policy, error))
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
        self.send(policy, &Write::delete_by_uid(policy.uid())).await
    }

    async fn send(&self, policy: &SyncPolicy, write: &Write) -> Result<(), Error> {
        self.operator.policies.write(&policy.name_any(), write).await?;
        tracing::info!(set = %self.set.name_any(), policy = %policy.name_any(), "{} policy", write.verb());
        Ok(())
    }
}

fn workspace_of(policy: &SyncPolicy) -> String {
    policy.labels().get(marks::WORKSPACE).cloned().unwrap_or_default()
}
