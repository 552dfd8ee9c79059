//! What a policy leaves behind after its release: marks in the workspace, and mirrors in the control plane.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::future::try_join_all;

use super::connection::cluster_id;
use crate::{
    api::{ClusterIds, Direction, KindRef, Mode, SyncPolicy, marks},
    cli::{
        Failure,
        home::{self, Home},
        output,
        scan::MetadataOnly,
        work,
    },
    cluster::{Cluster, Error, Resource, WriteFailure, WriteMode},
    object::{Key, Object, PerSide, Side},
    operator::ManagedScope,
    plan::{self, KindRules, Peers, PolicyIdentity, Step, manual},
    sync::{
        self,
        confirmed::{self, Sent},
        reconcile::writer,
    },
};

/// A controller may copy a mark to a child just after we took it off, so the search is repeated.
const MAX_ROUNDS: usize = 5;

pub struct Leftovers {
    /// The kinds of the other policies that have the same clusters and prefix.
    successors: Vec<KindRules>,
    identity: PolicyIdentity,
    clusters: PerSide<Arc<Cluster>>,
    kinds: Vec<KindRef>,
    kinds_with_prefixed_names: Vec<KindRef>,
    peers: Peers,
    delete_mirrors: bool,
}

/// An object that needs a write.
pub struct Leftover {
    pub side: Side,
    pub resource: Resource,
    pub what: String,
    pair_key: Key,
    object: Object,
    /// It has its marks from its owner.
    is_child: bool,
}

#[derive(Default)]
pub struct SearchResult {
    pub leftovers: Vec<Leftover>,
    /// How many control-plane objects the policy has not released.
    pub still_held: usize,
    pub warnings: Vec<String>,
}

/// Kubernetes copies a workload's annotations to these, and never removes one.
fn child_kind(kind: &KindRef) -> Option<KindRef> {
    match kind.group_kind() {
        ("apps", "Deployment") => Some(KindRef::new("apps/v1", "ReplicaSet")),
        ("apps", "StatefulSet" | "DaemonSet") => Some(KindRef::new("apps/v1", "ControllerRevision")),
        _ => None,
    }
}

pub fn not_released(policy: &str, count: usize) -> Failure {
    format!(
        "SyncPolicy {policy} is gone, but still holds {} in the control plane; run `syncer release -f` with its file \
         first",
        output::count(count, "object")
    )
    .into()
}

/// The kinds of the other policies that have the same clusters and prefix. They take up the pairs that they cover
/// once those are released, and need their marks.
async fn successors(
    home: &Home,
    policy: &SyncPolicy,
    ids: &ClusterIds,
    all: &[SyncPolicy],
) -> Vec<KindRules> {
    let mut kinds = Vec::new();
    for other in all {
        if other.metadata.name == policy.metadata.name
            || other.metadata.deletion_timestamp.is_some()
            || other.spec.prefix() != policy.spec.prefix()
            || cluster_id(home, other, Side::Workspace).await.as_ref() != Some(&ids.workspace)
            || cluster_id(home, other, Side::ControlPlane).await.as_ref() != Some(&ids.control_plane)
        {
            continue;
        }
        // Without peers, because an overlap with the policy that leaves is about to end.
        kinds.extend(
            plan::compile(other, ids.clone(), &home.namespace, &Peers::default()).unwrap_or_default(),
        );
    }
    kinds
}

impl Leftovers {
    pub async fn open(home: &Home, policy: &SyncPolicy, delete_mirrors: bool) -> Result<Self, Failure> {
        let (control_plane, workspace, others) = tokio::try_join!(
            home.side(policy, Side::ControlPlane),
            home.side(policy, Side::Workspace),
            home.installed_policies()
        )?;
        let ids = ClusterIds {
            control_plane: control_plane.id().await?.into(),
            workspace: workspace.id().await?.into(),
        };
        let others = others.unwrap_or_default();
        let successors = successors(home, policy, &ids, &others).await;
        Ok(Self {
            peers: Peers::new(&home.namespace, others.iter().chain([policy])),
            successors,
            identity: PolicyIdentity::new(policy, ids, &home.namespace)?,
            clusters: PerSide { control_plane, workspace },
            kinds: ManagedScope::of_spec(policy, None).plus(&ManagedScope::recorded(policy)).kinds,
            kinds_with_prefixed_names: policy
                .spec
                .kinds
                .iter()
                .filter(|kind| kind.prefix_names == Some(true))
                .map(|kind| kind.id.clone())
                .collect(),
            delete_mirrors,
        })
    }

    fn identity_for(&self, kind: &KindRef) -> Cow<'_, PolicyIdentity> {
        if self.kinds_with_prefixed_names.contains(kind) {
            Cow::Owned(self.identity.with_prefixed_names(true))
        } else {
            Cow::Borrowed(&self.identity)
        }
    }

    /// Whether another policy will take up the pair of this released control-plane object.
    fn has_successor(&self, kind: &KindRef, pair_key: &Key, object: &Object) -> bool {
        let (mode, direction) = match object.annotation(marks::MIRRORED_UID) {
            Some(_) => (Mode::Observed, Direction::Up),
            None => (Mode::Full, Direction::Down),
        };
        let is_related =
            [marks::INPUT, marks::RELATED_TO].into_iter().any(|mark| object.annotation(mark).is_some());
        self.successors.iter().any(|rules| {
            rules.kind.group_kind() == kind.group_kind()
                && rules.scope().admits_name(pair_key.namespace())
                && (rules.covers(mode, object) || is_related && rules.is_related(direction))
        })
    }

    fn has_namespace_successor(&self, name: &str) -> bool {
        self.successors.iter().any(|rules| rules.scope().syncs_labels() && rules.scope().admits_name(name))
    }

    pub async fn find(&self) -> Result<SearchResult, Failure> {
        let (mut result, mut deleting) = (SearchResult::default(), 0);
        let listed = work::try_map("Reading both clusters", &self.kinds, async |kind| {
            let list = async |side| self.list(side, kind).await.map_err(|error| error.not_ready(side));
            tokio::try_join!(list(Side::ControlPlane), list(Side::Workspace))
        });
        for (kind, (in_control_plane, in_workspace)) in self.kinds.iter().zip(listed.await?) {
            // Another policy between the same clusters writes the same marks, and only its label tells.
            let mut held_by_others = HashSet::new();
            for (pair_key, (resource, object)) in in_control_plane {
                let is_ours = self.identity_for(kind).owns(&pair_key, &object);
                if is_ours {
                    result.still_held += 1;
                    deleting +=
                        usize::from(object.is_deleting() && object.has_finalizer(marks::OBJECT_FINALIZER));
                }
                if !is_ours && object.label(marks::POLICY).is_some()
                    || self.has_successor(kind, &pair_key, &object)
                {
                    held_by_others.insert(pair_key);
                    continue;
                }
                result.leftovers.extend(self.leftover(Side::ControlPlane, resource, pair_key, object, false));
            }
            let mut owners = HashSet::new();
            for (pair_key, (resource, object)) in in_workspace {
                if !held_by_others.contains(&pair_key) {
                    owners.insert(object.meta.uid.clone());
                    result.leftovers.extend(self.leftover(
                        Side::Workspace,
                        resource,
                        pair_key,
                        object,
                        false,
                    ));
                }
            }
            if let Some(children) = child_kind(kind) {
                self.find_children(&children, &owners, &mut result).await?;
            }
        }
        if self.identity.scope.syncs_labels() {
            let (resource, cluster) = (Resource::namespaces(), &self.clusters.workspace);
            for namespace in cluster
                .list(&resource.within(""))
                .all()
                .await
                .map_err(|error| error.not_ready(Side::Workspace))?
            {
                if self.has_namespace_successor(&namespace.meta.name) {
                    continue;
                }
                result.leftovers.extend(self.leftover(
                    Side::Workspace,
                    resource.clone(),
                    namespace.key(),
                    namespace,
                    false,
                ));
            }
        }
        if deleting > 0 {
            let sources = output::count(deleting, "source");
            result
                .warnings
                .push(format!("{sources} being deleted will go, and the workspace copies will stay"));
        }
        Ok(result)
    }

    async fn find_children(
        &self,
        kind: &KindRef,
        owners: &HashSet<String>,
        result: &mut SearchResult,
    ) -> Result<(), Failure> {
        let children = match self.list(Side::Workspace, kind).await {
            Ok(children) => children,
            // The policy's own credential needs no right to these.
            Err(error) if error.code() == Some(403) => {
                result.warnings.push(format!(
                    "{}s keep the annotations that they copied from their owners, because this credential may not \
                     list them; pass --workspace-context to clean those too",
                    kind.kind
                ));
                return Ok(());
            }
            Err(error) => return Err(error.not_ready(Side::Workspace).into()),
        };
        for (pair_key, (resource, child)) in children {
            if child.controller().is_some_and(|owner| owners.contains(&owner.uid)) {
                result.leftovers.extend(self.leftover(Side::Workspace, resource, pair_key, child, true));
            }
        }
        Ok(())
    }

    /// The kind's objects in the policy's namespaces, by pair, with their metadata alone.
    async fn list(&self, side: Side, kind: &KindRef) -> Result<BTreeMap<Key, (Resource, Object)>, Error> {
        let identity = self.identity_for(kind);
        let (cluster, scope, mut objects) = (&self.clusters[side], &identity.scope, BTreeMap::new());
        let Some(resource) = cluster.discover_any_version(kind).await? else { return Ok(objects) };
        let list = async |namespace: String| {
            let selection = resource.within(&scope.name_on(side, &namespace));
            home::list_metadata_as::<MetadataOnly>(cluster, &selection).await
        };
        let lists = try_join_all(sync::namespaces_to_read(scope, &resource).into_iter().map(list)).await?;
        for object in lists.into_iter().flatten().map(Object::from) {
            if let Some(pair_key) = scope.pair_of(side, &object.key())
                && scope.admits_name(pair_key.namespace())
            {
                objects.insert(pair_key, (resource.clone(), object));
            }
        }
        Ok(objects)
    }

    fn leftover(
        &self,
        side: Side,
        resource: Resource,
        pair_key: Key,
        object: Object,
        is_child: bool,
    ) -> Option<Leftover> {
        let mut leftover = Leftover { side, resource, what: String::new(), pair_key, object, is_child };
        leftover.what = self.write_for(&leftover, &leftover.object)?.describe().into();
        Some(leftover)
    }

    /// The write that the leftover needs if it is as `object` shows it.
    fn write_for(&self, leftover: &Leftover, object: &Object) -> Option<Step> {
        let (identity, pair_key) = (&*self.identity_for(&leftover.resource.kind), &leftover.pair_key);
        match leftover.side {
            Side::Workspace if leftover.resource == Resource::namespaces() => {
                manual::unmark_namespace(identity, object)
            }
            Side::Workspace if leftover.is_child => manual::unmark_child(identity, object),
            Side::Workspace => manual::unmark_copy(identity, pair_key, object),
            Side::ControlPlane if self.delete_mirrors => {
                manual::delete_left_mirror(identity, &leftover.resource.kind, pair_key, object)
            }
            Side::ControlPlane => None,
        }
    }

    /// Fails if the workspace would refuse a write. Mirrors are not tried, as the ownership rules keep them
    /// read-only until they are released.
    pub async fn dry_run(&self, leftovers: &[Leftover]) -> Result<(), Failure> {
        let in_workspace: Vec<_> =
            leftovers.iter().filter(|leftover| leftover.side == Side::Workspace).collect();
        let errors = self.write_all("Checking", in_workspace, WriteMode::DryRun).await;
        let Some(first) = errors.first() else { return Ok(()) };
        Err(format!(
            "{} cannot be cleaned up, so nothing was changed: {first}; to use other rights, pass --workspace-context",
            output::count(errors.len(), "object")
        )
        .into())
    }

    /// Makes every write, and returns the side of each object that needed one. The policy must be gone.
    pub async fn clean_up(&self) -> Result<Vec<Side>, Failure> {
        let mut cleaned = BTreeMap::new();
        for _ in 0..MAX_ROUNDS {
            let found = self.find().await?;
            if found.still_held > 0 {
                return Err(not_released(&self.identity.policy, found.still_held));
            }
            if found.leftovers.is_empty() {
                return Ok(cleaned.into_values().collect());
            }
            // Owners go first, or their controllers would copy the marks again.
            let (children, others) = found.leftovers.iter().partition(|leftover| leftover.is_child);
            let mut errors = self.write_all("Cleaning up", others, WriteMode::Real).await;
            errors.extend(self.write_all("Cleaning up", children, WriteMode::Real).await);
            if !errors.is_empty() {
                let objects = output::count(errors.len(), "object");
                return Err(format!(
                    "{}\n{objects} not cleaned up; run this again with -f",
                    errors.join("\n")
                )
                .into());
            }
            cleaned.extend(
                found.leftovers.into_iter().map(|leftover| (leftover.object.meta.uid, leftover.side)),
            );
        }
        Err("the marks keep coming back; stop whatever applies them in the workspace, and run this again with -f".into())
    }

    /// Returns a message for each write that failed.
    async fn write_all(&self, stage: &str, leftovers: Vec<&Leftover>, mode: WriteMode) -> Vec<String> {
        let errors = work::map(stage, leftovers, async |leftover| {
            let error = self.write(leftover, mode).await.err()?;
            Some(format!("{}: {error}", leftover.object.key()))
        });
        errors.await.into_iter().flatten().collect()
    }

    /// An object that keeps changing is left for the next round.
    async fn write(&self, leftover: &Leftover, mode: WriteMode) -> Result<(), String> {
        let (cluster, key) = (&self.clusters[leftover.side], leftover.object.key());
        let mut object = leftover.object.clone();
        let attempt = async || {
            let Some(step) = self.write_for(leftover, &object) else { return Ok(Some(())) };
            let sent = if mode == WriteMode::DryRun {
                match writer::dry_run(&step, cluster, &leftover.resource).await {
                    Ok(_) => Sent::Done,
                    Err(error) if error.outcome() == WriteFailure::Conflict => Sent::Stale,
                    Err(error) => return Err(error.on(leftover.side)),
                }
            } else {
                confirmed::send_without_reads(&step, cluster, &leftover.resource, &self.identity, &self.peers)
                    .await?
            };
            if sent == Sent::Done {
                return Ok(Some(()));
            }
            match cluster.get(&leftover.resource, &key).await.map_err(|error| error.on(leftover.side))? {
                // Another policy may have claimed a mirror meanwhile.
                Some(live) if live.label(marks::POLICY).is_none() => object = live,
                _ => return Ok(Some(())),
            }
            Ok(None)
        };
        confirmed::retry_if_stale(attempt).await.map(drop)
    }
}
