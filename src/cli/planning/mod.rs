//! What the operator would do if some policies were applied, for `plan` and `join`.

mod fan_out;
mod row;
mod warnings;

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use serde_json::json;

pub use self::fan_out::FanOutPlan;
use self::row::PlanRow;
use crate::cli::{
    Failure,
    home::{ConnectedPolicy, HOME, Home},
    input::PolicyManifest,
    names,
    output::{self, Text},
    work,
};
use crate::{
    api::{KindRef, NotReady, ReadyReason, SyncPolicy},
    cluster::{Error, ErrorKind, Resource, WriteFailure, WriteMode},
    object::{Key, PerSide, Side, Write},
    operator::ManagedScope,
    plan::{Action, Down, KindRules, PolicyIdentity, namespace},
    preview::{Connection, KindSnapshot},
    sync::{
        ClusterPair,
        confirmed::retry_if_stale,
        reconcile::{PairObjects, writer},
    },
};

/// The policy as it would be once applied, if the API server would have it.
async fn dry_run_apply(
    home: &Home,
    manifest: &PolicyManifest,
    live: Option<SyncPolicy>,
) -> Result<SyncPolicy, Failure> {
    let (name, spec) = (manifest.policy.name_any(), manifest.policy.spec.clone());
    let (policy, write): (_, fn(_) -> _) = match live {
        Some(live) if live.metadata.deletion_timestamp.is_some() => {
            return Err(
                format!("SyncPolicy {name} is being deleted; see `syncer release {name} --dry-run`").into()
            );
        }
        Some(live) => {
            let lacking = manifest.lacks(&live).join(", ");
            if !lacking.is_empty() {
                output::note(format_args!(
                    "this plan leaves out {lacking}, which SyncPolicy {name} has and the file lacks; \
                     `kubectl apply` keeps a field that was patched in"
                ));
            }
            (SyncPolicy { spec, ..live }, Write::Replace)
        }
        None => (SyncPolicy::new(&name, spec), Write::Create),
    };
    let mut body = json!(policy);
    let (resource, key) = (Resource::policies(), Key::new("", &name));
    let answer = retry_if_stale(async || {
        match home.cluster().write(&resource, &key, &write(body.clone()), WriteMode::DryRun).await {
            // The operator has written the status meanwhile.
            Err(error) if error.code() == Some(409) => {
                let live = home.cluster().get(&resource, &key).await?;
                body["metadata"]["resourceVersion"] = live.map(|live| live.meta.resource_version).into();
                Ok(None)
            }
            answer => answer.map(Some),
        }
    });
    match answer.await {
        Ok(Some(_)) => {}
        Ok(None) => {
            return Err(format!(
                "SyncPolicy {name} keeps changing, so the API server could not check it; try again"
            )
            .into());
        }
        Err(error) if error.code() == Some(404) || error.kind() == ErrorKind::MissingRight => {
            let why =
                if error.code() == Some(404) { "its CRD is not installed" } else { "you may not write it" };
            output::note(format_args!("the API server has not checked SyncPolicy {name}, because {why}"));
        }
        Err(error) if error.outcome() == WriteFailure::Rejected => {
            return Err(manifest.locate(error.on(HOME)).into());
        }
        Err(error) => return Err(error.not_ready(HOME).into()),
    }
    Ok(policy)
}

pub struct Plan {
    pub rows: Vec<PlanRow>,
    diff: bool,
    policies: usize,
    /// Why kinds could not be planned.
    skipped_kinds: Vec<String>,
    /// The policies that would protect copies in a workspace that lacks the admission policy.
    pub unprotected: Vec<String>,
}

impl Plan {
    /// With `diff`, each row has its change line by line.
    pub async fn of(home: &Home, manifests: &[PolicyManifest], diff: bool) -> Result<Self, Failure> {
        let mut policies = home.installed_policies().await?.unwrap_or_default();
        let with_live = manifests.iter().map(|manifest| {
            let name = manifest.policy.name_any();
            (manifest, policies.extract_if(.., |live| live.name_any() == name).next())
        });
        let applied = work::try_map("Checking the policies", with_live, async |(manifest, live)| {
            let policy = dry_run_apply(home, manifest, live).await?;
            if policy.pause().is_some() {
                let name = policy.name_any();
                output::note(format_args!(
                    "SyncPolicy {name} is paused by a restore; this is what resuming would do"
                ));
            }
            Ok::<_, Failure>(policy.resumed())
        });
        let applied = applied.await?;
        policies.extend(applied.iter().cloned());
        let peers = home.peers(&policies);
        let parts =
            work::map_policies("Planning", manifests.iter().zip(&applied), async |(manifest, policy)| {
                let mut part = Self::empty(1, diff);
                match home.connect_among(policy, peers.clone()).await {
                    Ok(connected) => part.add_policy(Some(manifest), policy, connected).await?,
                    // One workspace that is down must not hide the plan for the rest of a fleet.
                    Err(error) if manifest.set.is_some() => {
                        part.skipped_kinds.push(format!("SyncPolicy {}: {error}", policy.name_any()))
                    }
                    Err(error) => return Err(Failure::from(manifest.locate(error))),
                }
                Ok(part)
            });
        let mut plan = Self::empty(manifests.len(), diff);
        for part in parts.await {
            let Self { rows, skipped_kinds, unprotected, .. } = part?;
            plan.rows.extend(rows);
            plan.skipped_kinds.extend(skipped_kinds);
            plan.unprotected.extend(unprotected);
        }
        Ok(plan.sorted())
    }

    /// The plan for `policy`, which is one of `all` and is not read from a file.
    pub async fn of_live(
        home: &Home,
        policy: &SyncPolicy,
        all: &[SyncPolicy],
        diff: bool,
    ) -> Result<Self, Failure> {
        let mut plan = Self::empty(1, diff);
        plan.add_policy(None, policy, home.connect(policy, all).await?).await?;
        Ok(plan.sorted())
    }

    fn empty(policies: usize, diff: bool) -> Self {
        Self { rows: Vec::new(), diff, policies, skipped_kinds: Vec::new(), unprotected: Vec::new() }
    }

    fn sorted(mut self) -> Self {
        self.rows.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        self.rows.dedup_by(|a, b| a.sort_key() == b.sort_key());
        self
    }

    pub fn table(&self) -> Text {
        row::table(&self.rows, self.policies > 1, self.skipped_kinds.is_empty())
    }

    pub fn changes_anything(&self) -> bool {
        self.rows.iter().any(PlanRow::changes)
    }

    /// Fails if anything was left out.
    pub fn check(&self) -> Result<(), Failure> {
        if self.skipped_kinds.is_empty() {
            return Ok(());
        }
        Err(format!("the plan leaves out what cannot be synced:\n{}", self.skipped_kinds.join("\n")).into())
    }

    async fn add_policy(
        &mut self,
        manifest: Option<&PolicyManifest>,
        policy: &SyncPolicy,
        connected: ConnectedPolicy,
    ) -> Result<(), Failure> {
        let (ConnectedPolicy { connection, rules }, name, first) =
            (connected, policy.name_any(), self.rows.len());
        for warning in warnings::of_policy(policy, &rules) {
            output::warn(warning);
        }
        if warnings::lacks_protection(&rules, &connection.clusters.workspace).await {
            self.unprotected.push(name.clone());
        }
        if let Some(identity) = rules.first().map(|rules| rules.identity.clone()) {
            self.add_namespace_labels(policy, &identity, &connection).await?;
            self.add_releases(policy, identity, &connection.clusters)
                .await
                .map_err(|error| error.not_ready(Side::ControlPlane))?;
        }
        let read = async |rules: &KindRules| {
            let snapshot = KindSnapshot::open(rules.clone(), &connection).await?;
            let pairs = snapshot.pairs(None).await?;
            Ok::<_, NotReady>((snapshot, pairs))
        };
        let kinds = work::map("Reading both clusters", &rules, read).await;
        for (index, (rules, read)) in rules.iter().zip(kinds).enumerate() {
            let kind = &rules.kind;
            let added = match read {
                Ok((snapshot, pairs)) => self.add_kind(&snapshot, pairs, &connection).await,
                Err(not_ready) => Err(not_ready),
            };
            if let Err(not_ready) = added {
                let hint = spelling_hint(&connection.clusters, kind, &not_ready).await;
                let message = format!("{not_ready}{hint}");
                self.skipped_kinds.push(match manifest {
                    Some(manifest) => manifest.at(&format!("spec.kinds[{index}].kind"), message),
                    None => message,
                });
            }
        }
        if policy.spec.suspend {
            output::note(format_args!("SyncPolicy {name} is suspended, so it would only release"));
        }
        let (held, others): (Vec<_>, Vec<_>) =
            self.rows[first..].iter().partition(|row| row.held_by.is_some());
        if !held.is_empty() {
            let deletions = output::count(held.len(), "workspace deletion");
            output::note(format_args!("{deletions} would wait for approval"));
        }
        let deletes = others.iter().any(|row| row.has(Action::Down(Down::Delete)));
        if deletes && let Some(guard) = &policy.spec.deletion_guard {
            let (window, max) = (guard.window.parse()?, guard.max);
            output::note(format_args!(
                "workspace deletions would wait {window:?}, and need approval if there are over {max}"
            ));
        }
        Ok(())
    }

    async fn add_namespace_labels(
        &mut self,
        policy: &SyncPolicy,
        identity: &PolicyIdentity,
        connection: &Connection,
    ) -> Result<(), NotReady> {
        if !identity.scope.syncs_labels() || policy.spec.suspend {
            return Ok(());
        }
        let (resource, clusters) = (Resource::namespaces(), &connection.clusters);
        let list = async |side| {
            clusters
                .cluster(side)
                .list(&resource.within(""))
                .all()
                .await
                .map_err(|error| error.not_ready(side))
        };
        let (in_control_plane, in_workspace) =
            tokio::try_join!(list(Side::ControlPlane), list(Side::Workspace))?;
        let by_name: HashMap<_, _> =
            in_control_plane.iter().map(|namespace| (&namespace.meta.name, namespace)).collect();
        for workspace in &in_workspace {
            let name = identity.scope.name_on(Side::ControlPlane, &workspace.meta.name);
            let Some(&control_plane) = by_name.get(&name) else { continue };
            let namespaces = PerSide { control_plane, workspace };
            let default = policy.spec.default_reconcile_policy;
            let decided = namespace::sync_labels(identity, &connection.peers, default, namespaces);
            if let Err(problem) = &decided {
                output::warn(format_args!("namespace {}: {}", workspace.meta.name, problem.message));
            }
            if let Ok(Some(step)) = decided {
                let side = &step.target().side;
                let answer = writer::dry_run(&step, clusters.cluster(*side), &resource).await;
                self.rows.push(PlanRow::of_step(
                    &identity.policy,
                    &resource.kind,
                    namespaces[*side],
                    &step,
                    answer.err(),
                    self.diff,
                ));
            }
        }
        Ok(())
    }

    /// What has left the spec since the policy's status was written.
    async fn add_releases(
        &mut self,
        policy: &SyncPolicy,
        identity: Arc<PolicyIdentity>,
        clusters: &ClusterPair,
    ) -> Result<(), Error> {
        let (recorded, spec) =
            (ManagedScope::recorded(policy), ManagedScope::of_spec(policy, Some(&identity)));
        if spec.covers(&recorded) {
            return Ok(());
        }
        let (cluster, name) = (&clusters.control_plane, policy.name_any());
        let pending = recorded.release(&spec, cluster.clone(), identity).pending().await?;
        let rows = work::map("Checking releases", pending, async |(resource, object, step)| {
            let answer = writer::dry_run(&step, cluster, &resource).await;
            PlanRow::of_step(&name, &resource.kind, &object, &step, answer.err(), self.diff)
        });
        let rows = rows.await;
        self.rows.extend(rows);
        Ok(())
    }

    async fn add_kind(
        &mut self,
        snapshot: &KindSnapshot,
        pairs: Vec<PairObjects>,
        connection: &Connection,
    ) -> Result<(), NotReady> {
        let rules = snapshot.rules();
        let policy = &rules.identity.policy;
        self.rows.extend(crd_row(policy, snapshot, &connection.clusters).await?);
        let rows = work::try_map(&rules.kind, pairs, async |mut pair| {
            let preview = snapshot.preview(&mut pair).await?;
            let mut rows = Vec::new();
            for step in preview.steps.iter().filter(|step| step.action.creates_namespace()) {
                let name = rules.scope().name_on(step.action.side(), pair.key.namespace());
                rows.push(PlanRow::of_namespace(policy, &name, step));
            }
            rows.extend(PlanRow::of_pair(snapshot, &pair, preview, self.diff));
            Ok::<_, NotReady>(rows)
        });
        // A namespace has a row for each of its pairs here, and only one once the plan is sorted.
        let rows = rows.await?;
        self.rows.extend(rows.into_iter().flatten());
        match snapshot.not_ready() {
            Some(not_ready) => Err(not_ready),
            None => Ok(()),
        }
    }
}

async fn crd_row(
    policy: &str,
    snapshot: &KindSnapshot,
    clusters: &ClusterPair,
) -> Result<Option<PlanRow>, NotReady> {
    let Some(step) = snapshot.publication().await? else { return Ok(None) };
    let answer = writer::dry_run(&step, &clusters.control_plane, &Resource::crds()).await;
    answer.map_err(|error| NotReady::new(ReadyReason::Forbidden, error.on(Side::ControlPlane)))?;
    Ok(Some(PlanRow::of_crd(policy, &step)))
}

/// A guess at the kind that was meant, if `not_ready` is that it is not served.
async fn spelling_hint(clusters: &ClusterPair, kind: &KindRef, not_ready: &NotReady) -> String {
    if not_ready.reason != ReadyReason::KindNotServed {
        return String::new();
    }
    let served = clusters.workspace.served_beside(kind).await.unwrap_or_default();
    let guess = names::closest(&kind.kind, served.iter().map(|resource| resource.kind.as_str()));
    names::hint(guess.filter(|guess| *guess != kind.kind))
}
