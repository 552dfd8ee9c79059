//! The reads that the gate needs before a write that cannot be undone. A cache may lag; these do not.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tokio::time::Instant;

use super::{error::StepError, relative_reader::RelativeReader};
use crate::{
    api::{Direction, KindRef, SyncPolicy, marks},
    cluster::{Cluster, Error, ErrorKind, Resource, SharedRead, WriteMode},
    object::{Key, Object, PerSide, Side, Write},
    plan::{
        LiveCheck, Relatives,
        gate::{Facts, KindFact, PolicyFact},
    },
    sync::served::SyncedKind,
};

/// A read that other pairs began longer ago than this is not shared, which leaves time for the rest.
const MAX_SHARED_AGE: Duration = Duration::from_secs(1);

/// Where to read the policy, and the revision that the step was decided under.
pub struct PolicyInForce<'a> {
    pub home: &'a Cluster,
    pub policy: Arc<SyncPolicy>,
}

pub struct LiveReads<'a> {
    pub kind: &'a SyncedKind,
    pub pair_key: &'a Key,
    /// None for a command, which has no operator's policy to compare.
    pub in_force: Option<PolicyInForce<'a>>,
    /// When the change that calls for the step had been seen. A read that began later may be shared.
    pub seen_at: Instant,
    /// The workspace's own watch has shown the copy's deletion.
    pub saw_copy_deleted: bool,
}

/// A fact, and when the read that showed it began.
pub struct Dated<T> {
    pub fact: T,
    pub began: Instant,
}

impl<'a> LiveReads<'a> {
    pub fn for_command(kind: &'a SyncedKind, pair_key: &'a Key, seen_at: Instant) -> Self {
        Self { kind, pair_key, in_force: None, seen_at, saw_copy_deleted: false }
    }

    pub async fn gather(&self, check: &LiveCheck) -> Result<Dated<Facts>, StepError> {
        let began = Instant::now();
        Ok(match check {
            LiveCheck::DeletionMeant => {
                // Only an input's deletion depends on its parents.
                let relatives = async {
                    if self.kind.rules.is_related(Direction::Down) {
                        self.relatives(None).await
                    } else {
                        Ok(Relatives::default())
                    }
                };
                let (policy, kind, namespace, relatives) =
                    tokio::try_join!(self.policy(), self.how_served(), self.namespace(), relatives)?;
                // The source is read last. If its kind has only just gone, this read then fails.
                let source = self.source().await?;
                Dated {
                    began: began.min(policy.began).min(kind.began).min(namespace.began),
                    fact: Facts::DeletionMeant {
                        policy: policy.fact,
                        kind: kind.fact,
                        namespace: namespace.object,
                        source,
                        relatives,
                    },
                }
            }
            LiveCheck::StillWanted => {
                let (policy, namespace, source) =
                    tokio::try_join!(self.policy(), self.namespace(), self.source())?;
                Dated {
                    began: began.min(policy.began).min(namespace.began),
                    fact: Facts::StillWanted { policy: policy.fact, namespace: namespace.object, source },
                }
            }
            LiveCheck::CopyGone => {
                Dated { fact: Facts::CopyGone { copy_exists: self.copy_exists().await? }, began }
            }
            LiveCheck::StillOrphaned => {
                let (policy, copy_exists) = tokio::try_join!(self.policy(), self.copy_exists())?;
                Dated {
                    fact: Facts::StillOrphaned { policy: policy.fact, copy_exists },
                    began: policy.began.min(began),
                }
            }
            LiveCheck::NoLongerRelated => {
                let (cluster, on_workspace) = (&self.kind.clusters.workspace, StepError::on(Side::Workspace));
                let workspace = cluster
                    .get_metadata(self.kind.resource(Side::Workspace), self.pair_key)
                    .await
                    .map_err(&on_workspace)?;
                let (policy, relatives) = tokio::try_join!(self.policy(), self.relatives(workspace.clone()))?;
                cluster.verify_id().await.map_err(on_workspace)?;
                let fact = Facts::NoLongerRelated {
                    policy: policy.fact,
                    workspace: workspace.map(Box::new),
                    relatives,
                };
                Dated { fact, began: policy.began.min(began) }
            }
            LiveCheck::KindGone => Dated { fact: self.workspace_kind().await?, began },
            LiveCheck::Replaceable(creation) => {
                let (policy, name_is_taken) = tokio::try_join!(self.policy(), self.name_is_taken(creation))?;
                Dated {
                    fact: Facts::Replaceable { policy: policy.fact, name_is_taken },
                    began: policy.began.min(began),
                }
            }
        })
    }

    async fn relatives(&self, workspace: Option<Object>) -> Result<Relatives, StepError> {
        let (reader, objects) = (RelativeReader::default(), PerSide { control_plane: None, workspace });
        let relatives = Box::pin(reader.read(self.kind, self.pair_key, &objects)).await;
        relatives.map_err(|(side, error)| StepError::on(side)(error))
    }

    fn source_key(&self) -> Key {
        self.kind.rules.scope().key_on(Side::ControlPlane, self.pair_key)
    }

    fn not_before(&self) -> Instant {
        Instant::now().checked_sub(MAX_SHARED_AGE).map_or(self.seen_at, |oldest| oldest.max(self.seen_at))
    }

    async fn policy(&self) -> Result<Dated<PolicyFact>, StepError> {
        let Some(PolicyInForce { home, policy }) = &self.in_force else {
            return Ok(Dated { fact: PolicyFact::NoOperator, began: Instant::now() });
        };
        let read = async |resource: Resource, name: &str| {
            home.get_whole_shared(&resource, &Key::new("", name), self.not_before()).await
        };
        let read_set = async {
            match policy.labels().get(marks::SET) {
                Some(set) => read(Resource::sets(), set).await,
                None => Ok(SharedRead { object: None, began: Instant::now() }),
            }
        };
        let name = policy.name_any();
        let (live, set) =
            tokio::try_join!(read(Resource::policies(), &name), read_set).map_err(StepError::at_home)?;
        let fact = PolicyFact::Read { in_force: policy.clone(), live: live.object, set: set.object };
        Ok(Dated { fact, began: live.began.min(set.began) })
    }

    async fn source(&self) -> Result<Option<Box<Object>>, StepError> {
        let (cluster, resource) = (&self.kind.clusters.control_plane, self.kind.resource(Side::ControlPlane));
        let source = cluster.get_metadata(resource, &self.source_key()).await;
        Ok(source.map_err(StepError::on(Side::ControlPlane))?.map(Box::new))
    }

    async fn namespace(&self) -> Result<SharedRead, StepError> {
        if self.pair_key.namespace().is_empty() {
            return Ok(SharedRead { object: None, began: Instant::now() });
        }
        let key = self.kind.rules.scope().namespace_key(Side::ControlPlane, self.pair_key);
        let read = self
            .kind
            .clusters
            .control_plane
            .get_shared(&Resource::namespaces(), &key, self.not_before())
            .await;
        read.map_err(StepError::on(Side::ControlPlane))
    }

    pub async fn how_served(&self) -> Result<Dated<KindFact>, StepError> {
        let (cluster, resource) = (&self.kind.clusters.control_plane, self.kind.resource(Side::ControlPlane));
        let fact =
            Box::pin(how_served(cluster, resource, self.source_key().namespace(), self.not_before())).await;
        fact.map_err(StepError::on(Side::ControlPlane))
    }

    /// Whether garbage collection may have deleted `source` because an owner went with its whole kind.
    pub async fn is_an_owners_kind_going(&self, source: &Object) -> Result<bool, Error> {
        let cluster = &self.kind.clusters.control_plane;
        for owner in &source.meta.owner_references {
            let kind = KindRef::new(&owner.api_version, &owner.kind);
            let Some(resource) = cluster.discover_any_version(&kind).await? else { return Ok(true) };
            match how_served(cluster, &resource, &source.meta.namespace, self.not_before()).await {
                Ok(served) if served.fact.is_being_removed() => return Ok(true),
                // We may not ask about a kind that no policy of ours syncs.
                Err(error) if error.kind() != ErrorKind::MissingRight => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        Ok(false)
    }

    async fn copy_exists(&self) -> Result<bool, StepError> {
        let workspace = &self.kind.clusters.workspace;
        let copy = workspace.get_metadata(self.kind.resource(Side::Workspace), self.pair_key).await;
        if copy.map_err(StepError::on(Side::Workspace))?.is_some() {
            return Ok(true);
        }
        // A cluster that has taken the workspace's place lacks the copy too.
        if !self.saw_copy_deleted {
            workspace.verify_id().await.map_err(StepError::on(Side::Workspace))?;
        }
        Ok(false)
    }

    async fn workspace_kind(&self) -> Result<Facts, StepError> {
        let (workspace, resource) = (&self.kind.clusters.workspace, self.kind.resource(Side::Workspace));
        let is_custom =
            !resource.kind.is_built_in() && matches!(self.how_served().await?.fact, KindFact::Crd(_));
        let read = async {
            let crd_exists = match resource.crd().filter(|_| is_custom) {
                Some(crd) => workspace.get_metadata(&Resource::crds(), &crd).await?.is_some(),
                None => false,
            };
            let is_served = workspace.discover_any_version(&resource.kind).await?.is_some();
            workspace.verify_id().await?;
            Ok(Facts::KindGone { is_custom, crd_exists, is_served })
        };
        read.await.map_err(StepError::on(Side::Workspace))
    }

    /// The server validates a creation before it finds that the name is taken.
    async fn name_is_taken(&self, creation: &Write) -> Result<bool, StepError> {
        let (cluster, resource) = (&self.kind.clusters.control_plane, self.kind.resource(Side::ControlPlane));
        match cluster.write_once(resource, &self.source_key(), creation, WriteMode::DryRun).await {
            Ok(_) => Ok(false),
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(true),
            Err(error) => Err(StepError::on(Side::ControlPlane)(error)),
        }
    }
}

/// How `cluster` serves a kind, of which it has objects in `namespace`. A group's name does not tell whether
/// a kind can be taken out: on kcp even a Deployment comes from a binding.
pub async fn how_served(
    cluster: &Cluster,
    resource: &Resource,
    namespace: &str,
    not_before: Instant,
) -> Result<Dated<KindFact>, Error> {
    if let Some(crd) = resource.crd().filter(|_| !resource.kind.is_built_in())
        && let SharedRead { object: Some(crd), began } =
            cluster.get_shared(&Resource::crds(), &crd, not_before).await?
    {
        return Ok(Dated { fact: KindFact::Crd(crd), began });
    }
    let namespace = if resource.namespaced { namespace } else { "" };
    let (subject, ask) = (Key::new("", &resource.name()), cluster.accepts_creates(resource, namespace));
    let (accepts_creates, began) = cluster.share_answer("accepts creates", &subject, not_before, ask).await?;
    Ok(Dated { fact: KindFact::NoCrd { accepts_creates }, began })
}
