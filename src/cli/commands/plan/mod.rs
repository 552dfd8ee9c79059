//! `syncer plan`: what the operator would do if a policy were applied.

mod row;
mod warnings;

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::json;

use self::row::PlanRow;
use crate::cli::{
    Failure,
    home::{self, CONCURRENCY, ConnectedPolicy, HOME, Home},
    input::{self, PolicyManifest},
    names, output,
};
use crate::{
    api::{KindRef, NotReady, ReadyReason, SyncPolicy},
    cluster::{Error, Resource, WriteFailure, WriteMode},
    object::{Key, Side, Write},
    plan::{Action, Down, KindRules, PolicyIdentity},
    policy::ManagedScope,
    sync::{ClusterPair, KindSnapshot},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer plan -f policy.yaml
  syncer plan -f policy.yaml --diff
  kustomize build . | syncer plan -f - --exit-code -o json")]
pub struct Args {
    #[command(flatten)]
    input: input::Args,
    /// Show each object's change, line by line
    #[arg(long)]
    diff: bool,
    /// Exit with 2 when anything would change
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let manifests = self.input.read()?;
        let home = self.home.open().await?;
        let mut policies = home.installed_policies().await?.unwrap_or_default();
        let mut applied = Vec::new();
        for manifest in &manifests {
            let name = manifest.policy.name_any();
            let live = policies.extract_if(.., |live| live.name_any() == name).next();
            let policy = dry_run_apply(&home, manifest, live).await?;
            policies.push(policy.clone());
            applied.push((manifest, policy));
        }
        let mut plan = Plan { diff: self.diff, rows: Vec::new(), skipped_kinds: Vec::new() };
        for (manifest, policy) in &applied {
            let connected = home.connect(policy, &policies).await.map_err(|error| manifest.locate(error))?;
            plan.add_policy(manifest, policy, connected).await?;
        }
        let Plan { mut rows, skipped_kinds, .. } = plan;
        rows.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        rows.dedup_by(|a, b| a.sort_key() == b.sort_key());
        let table = || row::table(&rows, applied.len() > 1, skipped_kinds.is_empty());
        self.output.render(&rows, table)?.print()?;
        if !skipped_kinds.is_empty() {
            return Err(
                format!("the plan leaves out what cannot be synced:\n{}", skipped_kinds.join("\n")).into()
            );
        }
        if self.exit_code && rows.iter().any(PlanRow::changes) {
            return Ok(ExitCode::from(2));
        }
        Ok(ExitCode::SUCCESS)
    }
}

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
    for _ in 0..5 {
        match home.cluster().write(&resource, &key, &write(body.clone()), WriteMode::DryRun).await {
            Ok(_) => break,
            // The operator has written the status meanwhile.
            Err(error) if error.code() == Some(409) => {
                let live =
                    home.cluster().get(&resource, &key).await.map_err(|error| error.not_ready(HOME))?;
                body["metadata"]["resourceVersion"] = live.map(|live| live.meta.resource_version).into();
            }
            Err(error) if error.code() == Some(404) || error.code() == Some(403) && error.says("cannot ") => {
                let why = if error.code() == Some(404) {
                    "its CRD is not installed"
                } else {
                    "you may not write it"
                };
                output::note(format_args!("the API server has not checked SyncPolicy {name}, because {why}"));
                break;
            }
            Err(error) if error.outcome() == WriteFailure::Rejected => {
                return Err(manifest.locate(error.on(HOME)).into());
            }
            Err(error) => return Err(error.not_ready(HOME).into()),
        }
    }
    Ok(policy)
}

struct Plan {
    diff: bool,
    rows: Vec<PlanRow>,
    /// Why kinds could not be planned.
    skipped_kinds: Vec<String>,
}

impl Plan {
    async fn add_policy(
        &mut self,
        manifest: &PolicyManifest,
        policy: &SyncPolicy,
        connected: ConnectedPolicy,
    ) -> Result<(), Failure> {
        let (ConnectedPolicy { cluster_pair, rules }, name, first) =
            (connected, policy.name_any(), self.rows.len());
        for warning in warnings::of_policy(policy, &rules) {
            output::warn(warning);
        }
        if let Some(identity) = rules.first().map(|rules| rules.identity.clone()) {
            self.add_releases(policy, identity, &cluster_pair)
                .await
                .map_err(|error| error.not_ready(Side::ControlPlane))?;
        }
        for (index, rules) in rules.into_iter().enumerate() {
            let kind = rules.kind.clone();
            if let Err(not_ready) = self.add_kind(rules, &cluster_pair).await {
                let hint = spelling_hint(&cluster_pair, &kind, &not_ready).await;
                self.skipped_kinds.push(
                    manifest.at(&format!("spec.kinds[{index}].kind"), format_args!("{not_ready}{hint}")),
                );
            }
        }
        if policy.spec.suspend {
            output::note(format_args!("SyncPolicy {name} is suspended, so it would only release"));
        }
        let (held, others): (Vec<_>, Vec<_>) =
            self.rows[first..].iter().partition(|row| row.held_by.is_some());
        if !held.is_empty() {
            let deletions = output::count(held.len(), "workspace deletion");
            output::note(format_args!("{deletions} would wait for approval, because of holdDeletions"));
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

    /// What has left the spec since the policy's status was written.
    async fn add_releases(
        &mut self,
        policy: &SyncPolicy,
        identity: Arc<PolicyIdentity>,
        cluster_pair: &ClusterPair,
    ) -> Result<(), Error> {
        let (recorded, spec) =
            (ManagedScope::recorded(policy), ManagedScope::of_spec(policy, Some(&identity)));
        if spec.covers(&recorded) {
            return Ok(());
        }
        let (cluster, name) = (&cluster_pair.control_plane, policy.name_any());
        let pending = recorded.release(&spec, cluster.clone(), identity).pending().await?;
        let rows = stream::iter(pending).map(async |(resource, object, step)| {
            let answer =
                cluster.write(&resource, &object.key(), step.proposed_write(), WriteMode::DryRun).await;
            PlanRow::of_release(&name, &resource.kind, &object, &step, answer.err(), self.diff)
        });
        let rows: Vec<_> = rows.buffered(CONCURRENCY).collect().await;
        self.rows.extend(rows);
        Ok(())
    }

    async fn add_kind(&mut self, rules: KindRules, cluster_pair: &Arc<ClusterPair>) -> Result<(), NotReady> {
        let (policy, snapshot) =
            (rules.identity.policy.clone(), KindSnapshot::open(rules, cluster_pair.clone()).await?);
        self.rows.extend(crd_row(&policy, &snapshot, cluster_pair).await?);
        let pairs = snapshot.pairs(None).await?;
        let bar = output::progress(&snapshot.rules().kind, pairs.len());
        let mut previews = stream::iter(pairs)
            .map(async |mut pair| snapshot.preview(&mut pair).await.map(|preview| (pair, preview)))
            .buffered(CONCURRENCY);
        let mut namespaces = BTreeSet::new();
        while let Some((pair, preview)) = previews.try_next().await? {
            bar.inc(1);
            for step in &preview.steps {
                if step.action.creates_namespace() {
                    let name = snapshot.rules().scope().name_on(step.action.side(), pair.key.namespace());
                    if namespaces.insert(name.clone()) {
                        self.rows.push(PlanRow::of_namespace(&policy, &name, step));
                    }
                }
            }
            self.rows.extend(PlanRow::of_pair(&snapshot, &pair, preview, self.diff));
        }
        match snapshot.not_ready() {
            Some(not_ready) => Err(not_ready),
            None => Ok(()),
        }
    }
}

async fn crd_row(
    policy: &str,
    snapshot: &KindSnapshot,
    cluster_pair: &ClusterPair,
) -> Result<Option<PlanRow>, NotReady> {
    let Some((key, write)) = snapshot.publication().await? else { return Ok(None) };
    let answer = cluster_pair.control_plane.write(&Resource::crds(), &key, &write, WriteMode::DryRun).await;
    answer.map_err(|error| NotReady::new(ReadyReason::Forbidden, error.on(Side::ControlPlane)))?;
    Ok(Some(PlanRow::of_crd(policy, &key, &write)))
}

/// A guess at the kind that was meant, if `not_ready` is that it is not served.
async fn spelling_hint(cluster_pair: &ClusterPair, kind: &KindRef, not_ready: &NotReady) -> String {
    if not_ready.reason != ReadyReason::KindNotServed {
        return String::new();
    }
    let served = cluster_pair.workspace.served_beside(kind).await.unwrap_or_default();
    let guess = names::closest(&kind.kind, served.iter().map(|resource| resource.kind.as_str()));
    names::hint(guess.filter(|guess| *guess != kind.kind))
}
