//! `syncer release`: what the operator does when a policy or a set is deleted, without the operator.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    sync::Arc,
};

use kube::ResourceExt;

use crate::cli::{
    Failure, confirm,
    home::{self, HOME, Home},
    input,
    joined::HomeTag,
    output::{self, GOOD, PLAIN, Text, cell},
    progress::Stage,
    rights,
    sets::{self, Named},
    work,
};
use crate::{
    api::{ClusterIds, SyncPolicy, SyncPolicySet, marks},
    cluster::{self, Cluster, Resource, Selection, WriteFailure, WriteMode},
    object::{Key, Object, Side, Write},
    operator::{ManagedScope, bindings, finalizer_patch, members},
    plan::{PolicyIdentity, Step},
    sync::{self, Release, reconcile::writer},
};

type PendingReleases = Vec<(Resource, Object, Step)>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct DeniedByOwnership(String);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer release databases --dry-run
  kubectl delete syncpolicy databases --wait=false && syncer release databases --yes
  syncer release -f policy.yaml --control-plane-context control-plane")]
#[command(mut_arg("filename", |arg| arg.required(false)))]
pub struct Args {
    /// The SyncPolicy or SyncPolicySet; for a policy that no longer exists, pass its file with -f
    #[arg(required_unless_present = "filename")]
    policy: Option<String>,
    #[command(flatten)]
    input: input::Args,
    /// With -f: the lost workspace's cluster id, where several have used the policy's name
    #[arg(long, value_name = "ID", requires = "filename")]
    workspace_id: Option<String>,
    /// On a hub: whom to impersonate if the ownership rules refuse you [default: the operator's ServiceAccount]
    #[arg(long = "as", value_name = "USER")]
    operator_user: Option<String>,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        if self.input.is_given() {
            self.release_lost().await?;
        } else {
            self.release_live().await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn release_live(self) -> Result<(), Failure> {
        let home = self.home.clone().open().await?;
        let policies = home.policies().await?;
        match sets::select(&home, &policies, self.policy.as_deref().unwrap_or_default()).await? {
            Named::Policy(policy) => self.release_policy(&home, policy).await,
            Named::Set(set) => self.release_set(&home, &set, &policies).await,
        }
    }

    /// Releases the set's policies. If the set is being deleted, they are deleted too, and then it can go.
    async fn release_set(
        &self,
        home: &Home,
        set: &SyncPolicySet,
        policies: &[SyncPolicy],
    ) -> Result<(), Failure> {
        let (name, is_deleted) = (set.name_any(), set.metadata.deletion_timestamp.is_some());
        let policies: Vec<_> = policies.iter().filter(|policy| members::is_member(set, policy)).collect();
        for policy in &policies {
            self.release_policy(home, policy).await?;
        }
        let Some(patch) = finalizer_patch(&set.metadata, marks::SET_FINALIZER, false) else { return Ok(()) };
        if !is_deleted {
            output::note(format_args!("SyncPolicySet {name} is not deleted, so it and its policies stay"));
            return Ok(());
        }
        if !self.confirm.ask(&format!("Delete the released policies, and let SyncPolicySet {name} go?"))? {
            return Ok(());
        }
        let deletes = policies
            .iter()
            .map(|policy| (Resource::policies(), policy.name_any(), Write::delete_by_uid(policy.uid())));
        for (resource, name, write) in deletes.chain([(Resource::sets(), name.clone(), patch)]) {
            match home.cluster().write(&resource, &Key::new("", &name), &write, WriteMode::Real).await {
                Err(error) if error.code() != Some(404) => return Err(error.not_ready(HOME).into()),
                _ => {}
            }
        }
        Text::default().line(GOOD, format_args!("SyncPolicySet {name} released")).print().map(drop)
    }

    async fn release_policy(&self, home: &Home, policy: &SyncPolicy) -> Result<(), Failure> {
        let (name, mut release) = (policy.name_any(), release_of(home, policy).await?);
        let pending = match &release {
            Some(release) => pending(release).await?,
            None => Vec::new(),
        };
        if pending.is_empty() && finalizer_patch(&policy.metadata, marks::POLICY_FINALIZER, false).is_none() {
            return holds_nothing(&name);
        }
        show(&pending)?;
        if policy.metadata.deletion_timestamp.is_none() {
            output::warn(format_args!(
                "SyncPolicy {name} is not deleted, so an operator that runs it will mark its objects again"
            ));
        }
        let refusal = match &mut release {
            Some(release) if policy.spec.control_plane.is_none() => {
                self.dry_run_on_hub(home, release, &pending).await
            }
            Some(release) => dry_run_on(release, &pending).await,
            None => Ok(()),
        };
        let refusal = refusal.and(remove_finalizer(home, policy, WriteMode::DryRun).await);
        let question = format!("Release {} and SyncPolicy {name}?", output::count(pending.len(), "object"));
        if ask(&self.confirm, &question, refusal)? {
            let released = match &release {
                Some(release) => send(release, pending.len()).await?,
                None => 0,
            };
            if let (Some(release), Some(_)) = (&release, &policy.spec.control_plane) {
                release_bindings(release, &HomeTag::of(home).await?).await;
            }
            let released = output::count(released, "object");
            remove_finalizer(home, policy, WriteMode::Real)
                .await
                .map_err(|error| format!("{released} released, but not SyncPolicy {name}: {error}"))?;
            Text::default().line(GOOD, format_args!("{released} and SyncPolicy {name} released")).print()?;
        }
        Ok(())
    }

    /// The ownership rules let only the syncer release a mirror. Where they refuse the person, and the person may
    /// impersonate the operator, `release` is changed to do so.
    async fn dry_run_on_hub(
        &self,
        home: &Home,
        release: &mut Release,
        pending: &PendingReleases,
    ) -> Result<(), Failure> {
        let Err(refusal) = dry_run_on(release, pending).await else { return Ok(()) };
        if !refusal.is::<DeniedByOwnership>() {
            return Err(refusal);
        }
        let user =
            self.operator_user.clone().unwrap_or(format!("system:serviceaccount:{}:syncer", home.namespace));
        let as_operator = Release { control_plane: home.impersonating(&user).await?, ..release.clone() };
        dry_run_on(&as_operator, pending).await.map_err(|_| refusal)?;
        output::note(format_args!(
            "the ownership rules let only the syncer release a mirror, so this acts as {user}"
        ));
        *release = as_operator;
        Ok(())
    }

    /// The home cluster may be gone with the policy, so only the control plane is asked.
    async fn release_lost(self) -> Result<(), Failure> {
        let policies = self.input.read_policies()?;
        let control_plane = self.home.own(Side::ControlPlane).await?;
        let control_plane =
            control_plane.ok_or("with -f, name the control plane with --control-plane-context")?;
        for policy in home::select(&policies, self.policy.as_deref())? {
            let mut identity = PolicyIdentity::new(policy, ClusterIds::default(), &self.home.namespace())?;
            let (name, managed_scope) = (policy.name_any(), ManagedScope::of_spec(policy, Some(&identity)));
            let id = match &self.workspace_id {
                Some(id) => id.clone(),
                None => only_workspace(&control_plane, &identity, &managed_scope).await?,
            };
            identity.clusters.workspace.clone_from(&id);
            let release =
                managed_scope.release(&ManagedScope::default(), control_plane.clone(), identity.into());
            let pending = pending(&release).await?;
            if pending.is_empty() {
                holds_nothing(&name)?;
                continue;
            }
            show(&pending)?;
            let place = if id.is_empty() { id } else { format!(" for workspace {id}") };
            output::warn(format_args!(
                "an operator that still runs SyncPolicy {name}{place} will mark its objects again"
            ));
            let question =
                format!("Release {} of SyncPolicy {name}?", output::count(pending.len(), "object"));
            if ask(&self.confirm, &question, dry_run_on(&release, &pending).await)? {
                let released = output::count(send(&release, pending.len()).await?, "object");
                release_bindings(&release, &HomeTag::of_id(&release.identity.clusters.workspace)).await;
                Text::default()
                    .line(GOOD, format_args!("{released} of SyncPolicy {name} released"))
                    .print()?;
            }
        }
        Ok(())
    }
}

/// An agent's finalizer on its RoleBindings would keep their namespaces from being deleted.
async fn release_bindings(release: &Release, tag: &HomeTag) {
    let name = rights::kept_binding_name(&tag.role_name(&release.identity.policy, Some(Side::ControlPlane)));
    match bindings::release(&release.control_plane, &name).await {
        // A credential that may not list them is not one that join made.
        Err(error) if error.code() != Some(403) => {
            output::warn(format_args!(
                "RoleBindings called {name} may keep a finalizer: {}",
                describe_error(error)
            ));
        }
        _ => {}
    }
}

fn holds_nothing(name: &str) -> Result<(), Failure> {
    Text::default().line(PLAIN, format_args!("SyncPolicy {name} holds nothing")).print().map(drop)
}

async fn pending(release: &Release) -> Result<PendingReleases, Failure> {
    Ok(release.pending().await.map_err(describe_error)?)
}

fn show(pending: &PendingReleases) -> Result<(), Failure> {
    let mut kinds = BTreeMap::<_, [usize; 3]>::new();
    for (resource, object, _) in pending {
        let held = object.has_finalizer(marks::OBJECT_FINALIZER);
        let [objects, finalizers, deleting] = kinds.entry(&resource.kind).or_default();
        *objects += 1;
        *finalizers += usize::from(held);
        *deleting += usize::from(held && object.is_deleting());
    }
    let rows = kinds.iter().map(|(kind, counts)| [vec![cell(kind)], counts.map(cell).into()].concat());
    Text::default().table(&["KIND", "OBJECTS", "WITH FINALIZER", "BEING DELETED"], rows).print()?;
    if kinds.values().any(|[.., deleting]| *deleting > 0) {
        output::warn("objects that are being deleted will go, and their workspace copies will stay");
    }
    Ok(())
}

/// Sends each write as a dry run. A conflict is no refusal, since the real run reads the object again.
async fn dry_run_on(release: &Release, pending: &PendingReleases) -> Result<(), Failure> {
    let refusals = work::map("Checking", pending, async |(resource, _, step)| {
        let answer = writer::dry_run(step, &release.control_plane, resource).await;
        answer.err().filter(|error| error.outcome() != WriteFailure::Conflict)
    });
    let refusals: Vec<_> = refusals.await.into_iter().flatten().collect();
    let (refused, total) = (refusals.len(), output::count(pending.len(), "object"));
    match refusals.into_iter().next() {
        Some(first) => {
            let is_denial = first.is_ownership_denial();
            let message = format!("{refused} of {total} cannot be released: {}", describe_error(first));
            Err(if is_denial { DeniedByOwnership(message).into() } else { message.into() })
        }
        None => Ok(()),
    }
}

/// A `refusal` fails a dry run. A real run warns of it, and releases the rest.
fn ask(confirm: &confirm::Args, question: &str, refusal: Result<(), Failure>) -> Result<bool, Failure> {
    match refusal {
        Err(refusal) if confirm.is_dry_run() => return Err(refusal),
        Err(refusal) => output::warn(refusal),
        Ok(()) => {}
    }
    confirm.ask(question)
}

async fn send(release: &Release, total: usize) -> Result<usize, Failure> {
    let _stage = Stage::begin(format_args!("Releasing {}", output::count(total, "object")), 0);
    let error = match release.run().await {
        Ok(released) => return Ok(released),
        Err(error) => describe_error(error),
    };
    let released = match release.pending().await {
        Ok(left) => total.saturating_sub(left.len()).to_string(),
        Err(_) => "an unknown number".into(),
    };
    Err(format!("{released} of {} released: {error}", output::count(total, "object")).into())
}

fn describe_error(error: cluster::Error) -> String {
    if !error.is_ownership_denial() {
        return error.not_ready(Side::ControlPlane).message;
    }
    format!(
        "{}; only the syncer's users may release a mirror, so name one with --as or --control-plane-context, \
         or remove the ownership rules first",
        error.on(Side::ControlPlane)
    )
}

/// `None` if the policy never got as far as marking anything; then no cluster need be reachable.
async fn release_of(home: &Home, policy: &SyncPolicy) -> Result<Option<Release>, Failure> {
    let recorded = ManagedScope::recorded(policy);
    if recorded.kinds.is_empty() {
        return Ok(None);
    }
    let identity = Arc::new(PolicyIdentity::of_everything(policy, &home.namespace)?);
    Ok(Some(recorded.release(
        &ManagedScope::default(),
        home.side(policy, Side::ControlPlane).await?,
        identity,
    )))
}

/// The cluster id that the policy's objects are paired with, or none. A file does not record it, and
/// agents in several workspaces may share a policy's name.
async fn only_workspace(
    control_plane: &Arc<Cluster>,
    identity: &PolicyIdentity,
    managed_scope: &ManagedScope,
) -> Result<String, Failure> {
    let (scope, mut ids) = (&identity.scope, BTreeSet::new());
    let id_of = |object: &Object| {
        let key = identity.for_object(object).scope.pair_of(Side::ControlPlane, &object.key())?;
        let id = object.annotation(marks::RESOURCE_ID)?;
        let id = id.strip_suffix(&format!("/{}/{}", key.namespace(), key.name()))?.to_owned();
        if !scope.admits_name(key.namespace()) || identity.take_over_from.contains(&id) {
            return None;
        }
        Some(id)
    };
    for kind in &managed_scope.kinds {
        let Some(resource) = control_plane.discover_any_version(kind).await.map_err(describe_error)? else {
            continue;
        };
        for namespace in sync::namespaces_to_read(scope, &resource) {
            let labels = Some(format!("{}={}", marks::POLICY, identity.policy));
            let held =
                Selection { labels, ..resource.within(&scope.name_on(Side::ControlPlane, &namespace)) };
            ids.extend(
                control_plane.list(&held).all().await.map_err(describe_error)?.iter().filter_map(id_of),
            );
        }
    }
    if ids.len() > 1 {
        let (name, ids) = (&identity.policy, Vec::from_iter(ids).join(", "));
        return Err(format!(
            "the objects of SyncPolicy {name} are paired with several workspaces ({ids}); name the lost one \
             with --workspace-id"
        )
        .into());
    }
    Ok(ids.pop_first().unwrap_or_default())
}

async fn remove_finalizer(home: &Home, released: &SyncPolicy, mode: WriteMode) -> Result<(), Failure> {
    let policies = home.policies().await?;
    let Some(policy) = policies.iter().find(|policy| policy.uid() == released.uid()) else { return Ok(()) };
    let Some(patch) = finalizer_patch(&policy.metadata, marks::POLICY_FINALIZER, false) else {
        return Ok(());
    };
    let changed = "the policy has changed meanwhile; stop its operator, and run the command again";
    if !ManagedScope::recorded(released).covers(&ManagedScope::recorded(policy)) {
        return Err(changed.into());
    }
    let key = Key::new("", &policy.name_any());
    match home.cluster().write(&Resource::policies(), &key, &patch, mode).await {
        Err(error) if error.code() == Some(404) => Ok(()),
        Err(error) if error.outcome() == WriteFailure::Conflict => Err(changed.into()),
        answer => Ok(answer.map(drop).map_err(|error| error.not_ready(HOME))?),
    }
}
