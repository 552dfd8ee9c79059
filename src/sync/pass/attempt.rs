//! Carries out one step: restraints, the credential, live checks, a rehearsal if needed, the write.

use std::{sync::Arc, time::Instant};

use super::{Pass, StepError};
use crate::{
    cluster::{self, Cluster, Resource, WriteFailure, WriteMode},
    metrics,
    object::{Key, Object, Side, Write},
    plan::{self, Action, Behaviour, Down, GuardDecision, Step, Up},
    sync::{announce::PairEvents, checks},
};

impl Pass {
    /// Holds a workspace delete back if the deletion guard says so.
    fn ask_guard(&mut self, step: &Step) -> Result<(), StepError> {
        self.guarded &= step.action() != Action::Up(Up::RemoveFinalizer);
        if step.action() != Action::Down(Down::Delete) {
            return Ok(());
        }
        (self.guarded, self.memory.guarded) = (true, true);
        let shared = &self.views.cluster_pair.shared;
        let uid = self.object(Side::ControlPlane).map_or("", |source| &source.meta.uid);
        let verdict = shared.guard.lock().ask(&self.views.rules.kind, &self.key, uid, Instant::now());
        match verdict {
            GuardDecision::Go => return Ok(()),
            GuardDecision::Wait(left) => self.look_again(left),
            GuardDecision::Held => shared.news.notify_one(),
        }
        Err(StepError::Deferred)
    }

    /// Holds a repair back if another writer keeps undoing it.
    fn wait_out_contest(&mut self, step: &Step) -> Result<(), StepError> {
        let side = step.action().side();
        let problem = || plan::contested(side, step.proposed_write(), self.objects[side as usize].as_ref());
        let Some(left) = step
            .desired_hash()
            .and_then(|desired_hash| self.memory.contest.delay(desired_hash, Instant::now(), problem))
        else {
            return Ok(());
        };
        self.look_again(left);
        Err(StepError::Deferred)
    }

    /// The workspace, under the credential that makes this pair's writes.
    pub(super) async fn workspace(&self) -> Result<Arc<Cluster>, StepError> {
        match self.with_input(|pair| pair.credential()).map_err(StepError::refused)? {
            // Boxed, or every pass would keep room for making a connection.
            Some(secret) => Box::pin(self.views.cluster_pair.tenant(&secret)).await,
            None => Ok(self.views.cluster_pair.workspace.clone()),
        }
    }

    pub(super) async fn attempt(&mut self, step: &Step) -> Result<(), StepError> {
        let (views, side) = (self.views.clone(), step.action().side());
        if step.action().creates_namespace() {
            return self.create_namespace(step).await;
        }
        self.wait_out_contest(step)?;
        // The guard counts a deletion at once, but what lets its source go with no write need not wait.
        let permit = self.ask_guard(step);
        checks::rule_out_crd_deletion(&views, &self.key, step).await?;
        let cluster = match side {
            Side::Workspace => self.workspace().await?,
            Side::ControlPlane => views.cluster_pair.control_plane.clone(),
        };
        permit?;
        if let Some(check) = step.check() {
            let namespace = self.namespaces[Side::ControlPlane as usize].as_deref();
            checks::verify(&views, &self.key, check, self.object(Side::ControlPlane), namespace).await?;
        }
        let key = views.rules.scope().key_on(side, &self.key);
        if self.is_futile(&cluster, &key, step).await? {
            return Ok(());
        }
        let json = self.send(&cluster, views.resource(side), &key, step).await?;
        let result = Object::parse(&json).ok().filter(|_| !matches!(step.proposed_write(), Write::Delete(_)));
        let observed = Behaviour::of(self.object(Side::ControlPlane), self.object(Side::Workspace))
            == Behaviour::Observe;
        PairEvents { views: &views, at: &key, control_plane: self.object(Side::ControlPlane) }.wrote(
            step,
            result.as_ref(),
            observed,
        );
        if let Some(result) = result {
            views.feed(side, &self.key).inspect(|feed| feed.written(&result, &json));
            self.accept(step, result);
        }
        Ok(())
    }

    /// Finds out by a dry run whether a write would change nothing, where there is reason to think so:
    /// at the first sight of an object that defaults or admission may keep different from our wish,
    /// and when the write was refused before. Restarts and retries then write nothing.
    async fn is_futile(&mut self, cluster: &Cluster, key: &Key, step: &Step) -> Result<bool, StepError> {
        let side = step.action().side();
        let update = step
            .desired_hash()
            .filter(|desired_hash| desired_hash.accepts_server_changes())
            .zip(self.objects[side as usize].as_ref());
        let first_sight = !self.memory.known && !self.wrote && update.is_some();
        if !(self.doubtful || first_sight) {
            return Ok(false);
        }
        let rehearsal =
            cluster.write(self.views.resource(side), key, step.proposed_write(), WriteMode::DryRun).await;
        let result =
            Object::parse(&rehearsal.map_err(|error| StepError::Request(side, Box::new(error)))?).ok();
        let futile = update.zip(result).filter(|((desired_hash, live), result)| {
            desired_hash.hash_with(live) == desired_hash.hash_with(result)
        });
        Ok(futile
            .map(|((desired_hash, live), _)| self.memory.last_applied.record(desired_hash, live))
            .is_some())
    }

    async fn send(
        &mut self,
        cluster: &Cluster,
        resource: &Resource,
        key: &Key,
        step: &Step,
    ) -> Result<bytes::Bytes, StepError> {
        let answer = send(&self.views.rules.identity.policy, cluster, resource, key, step).await;
        self.wrote |= answer.is_ok();
        answer.map_err(|error| StepError::Request(step.action().side(), Box::new(error)))
    }

    /// Goes on from the server's answer to `step`.
    fn accept(&mut self, step: &Step, result: Object) {
        let side = step.action().side();
        let changed =
            self.object(side).is_none_or(|old| old.meta.resource_version != result.meta.resource_version);
        if let Some(desired_hash) = step.desired_hash() {
            self.memory.last_applied.record(desired_hash, &result);
            if changed {
                self.memory.contest.wrote(desired_hash, Instant::now());
            }
        }
        self.memory.versions[side as usize] = result.meta.resource_version.parse().unwrap_or(0);
        self.objects[side as usize] = Some(result);
    }

    /// Namespaces are made with the policy's own credential: a tenant's would have no rights yet.
    async fn create_namespace(&mut self, step: &Step) -> Result<(), StepError> {
        let (views, side) = (self.views.clone(), step.action().side());
        let _turn = views.cluster_pair.creating_namespace.lock().await;
        if views.namespace(side, &self.key).is_none() {
            let (cluster, key) = (views.cluster_pair.cluster(side), views.namespace_key(side, &self.key));
            if self.doubtful {
                let rehearsal = cluster
                    .write(&Resource::namespaces(), &key, step.proposed_write(), WriteMode::DryRun)
                    .await;
                rehearsal.map_err(|error| StepError::Request(side, Box::new(error)))?;
            }
            let json = self.send(cluster, &Resource::namespaces(), &key, step).await?;
            if let Some((feed, namespace)) = views.namespace_feed(side).zip(Object::parse(&json).ok()) {
                feed.written(&namespace, &json);
            }
        }
        self.namespaces[side as usize] = Some(views.namespace(side, &self.key).ok_or(StepError::Stale)?);
        Ok(())
    }
}

/// Sends a step's write, and counts and logs it.
pub async fn send(
    policy: &str,
    cluster: &Cluster,
    resource: &Resource,
    key: &Key,
    step: &Step,
) -> Result<bytes::Bytes, cluster::Error> {
    let side = step.action().side();
    let answer = cluster.write(resource, key, step.proposed_write(), WriteMode::Real).await;
    let result = match answer.as_ref().map_err(cluster::Error::outcome) {
        Ok(_) => "ok",
        Err(WriteFailure::Conflict) => "conflict",
        Err(WriteFailure::Rejected) => "rejected",
        Err(WriteFailure::Failed) => "error",
    };
    metrics::count_write(policy, side, step.proposed_write().verb(), result);
    if answer.is_ok() {
        tracing::info!(%policy, kind = %resource.kind, object = %key, cluster = %side.as_str(), "{}", step.action().describe());
    }
    answer
}
