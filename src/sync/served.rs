//! Finds where a policy's kind is served in its two clusters.

use std::{collections::BTreeMap, sync::Arc};

use super::context::ClusterPair;
use crate::{
    api::{KindRef, NotReady, ReadyReason},
    cluster::{Cluster, Resource},
    object::{PerSide, Side},
    plan::{KindRules, Target, TargetResource},
};

/// The workspace may lack the kind: deletions must still be able to finish.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub control_plane: Resource,
    pub workspace: Option<Resource>,
    /// The parent, related and `via` kinds. A side that does not serve one has no such objects.
    pub relatives: BTreeMap<KindRef, PerSide<Option<Resource>>>,
    /// Whether one of those that should be served is not, so that it must be looked for again.
    pub lacks_relative: bool,
}

/// One kind of one policy: its rules, its clusters, and where they serve it.
pub struct SyncedKind {
    pub rules: Arc<KindRules>,
    pub clusters: Arc<ClusterPair>,
    pub served: Served,
}

impl SyncedKind {
    pub fn resource(&self, side: Side) -> &Resource {
        match (side, &self.served.workspace) {
            (Side::Workspace, Some(resource)) => resource,
            (Side::Workspace, None) | (Side::ControlPlane, _) => &self.served.control_plane,
        }
    }

    pub fn resource_of(&self, target: &Target) -> Resource {
        match target.resource {
            TargetResource::Synced => self.resource(target.side).clone(),
            TargetResource::Namespace => Resource::namespaces(),
        }
    }
}

pub fn not_served(rules: &KindRules, side: Side) -> NotReady {
    let kind = &rules.kind;
    let remedy = match side {
        Side::ControlPlane if rules.publish_crd => "waiting for the CRD that publishCRD copies there",
        Side::ControlPlane => "check the spelling, install its CRD there, or set publishCRD",
        Side::Workspace => "check the spelling, or install its CRD there",
    };
    let message = format!("the {side} does not serve {} in {}; {remedy}", kind.kind, kind.api_version);
    NotReady::new(ReadyReason::KindNotServed, message)
}

/// Why a kind cannot be synced.
pub enum Unserved {
    /// The control plane does not serve it at the policy's version.
    InControlPlane(NotReady),
    /// The workspace did not say what it serves.
    WorkspaceAway(NotReady),
    Otherwise(NotReady),
}

impl From<NotReady> for Unserved {
    fn from(not_ready: NotReady) -> Self {
        Self::Otherwise(not_ready)
    }
}

impl From<Unserved> for NotReady {
    fn from(unserved: Unserved) -> Self {
        match unserved {
            Unserved::InControlPlane(not_ready)
            | Unserved::WorkspaceAway(not_ready)
            | Unserved::Otherwise(not_ready) => not_ready,
        }
    }
}

/// Where the kind of `rules` is served, if it can be synced.
pub async fn discover(
    rules: &KindRules,
    control_plane: &Cluster,
    workspace: &Cluster,
) -> Result<Served, NotReady> {
    Ok(find(rules, control_plane, workspace).await?)
}

pub(super) async fn find(
    rules: &KindRules,
    control_plane: &Cluster,
    workspace: &Cluster,
) -> Result<Served, Unserved> {
    let kind = &rules.kind;
    let clusters = PerSide { control_plane, workspace };
    let (control_plane, workspace) = tokio::join!(control_plane.discover(kind), workspace.discover(kind));
    let control_plane = control_plane.map_err(|error| error.not_ready(Side::ControlPlane))?;
    let workspace = workspace.map_err(|error| Unserved::WorkspaceAway(error.not_ready(Side::Workspace)))?;
    let Some(control_plane) = control_plane else {
        let has_nothing_to_publish = workspace.is_none() && rules.publish_crd;
        let side = if has_nothing_to_publish { Side::Workspace } else { Side::ControlPlane };
        return Err(Unserved::InControlPlane(not_served(rules, side)));
    };
    Ok(with_relatives(rules, clusters, control_plane, workspace).await?)
}

/// Checks that the spec fits how the kind is served, and finds its relatives.
async fn with_relatives(
    rules: &KindRules,
    clusters: PerSide<&Cluster>,
    control_plane: Resource,
    workspace: Option<Resource>,
) -> Result<Served, NotReady> {
    let kind = &rules.kind;
    if workspace.as_ref().is_some_and(|workspace| workspace.namespaced != control_plane.namespaced) {
        let message = format!("{kind} is namespaced in only one of the two clusters; give both the same CRD");
        return Err(NotReady::new(ReadyReason::KindNotServed, message));
    }
    if control_plane.namespaced && !rules.scope().is_set() {
        return Err(NotReady::new(
            ReadyReason::InvalidSpec,
            format!("{kind} is namespaced; set spec.namespaces"),
        ));
    }
    let invalid = |field: &str, why: &str| {
        Err(NotReady::new(ReadyReason::InvalidSpec, format!("{kind} {why}; remove its {field}")))
    };
    if !control_plane.namespaced && !rules.related.is_empty() {
        return invalid("related", "is cluster-scoped, and related objects are in their parent's namespace");
    }
    if control_plane.namespaced && rules.identity.name_prefix().is_some() {
        return invalid("prefixNames", "is namespaced, so its namespace has the prefix");
    }

    let mut served = Served { control_plane, workspace, relatives: BTreeMap::new(), lacks_relative: false };
    for relative in rules.relative_kinds() {
        let mut resources = PerSide::default();
        for side in Side::BOTH {
            // An owner matters only in the workspace.
            if side == Side::Workspace || rules.is_parent_or_child(relative) {
                let found = discover_relative(rules, relative, side, clusters[side]).await?;
                if found.is_none() && side == Side::Workspace {
                    check_relative_is_gone(rules, relative, clusters).await?;
                }
                served.lacks_relative |= found.is_none();
                resources[side] = found.filter(|resource| resource.namespaced);
            }
        }
        served.relatives.insert(relative.clone(), resources);
    }
    Ok(served)
}

/// A kind that the workspace does not serve for now may still have objects, which use their inputs.
async fn check_relative_is_gone(
    rules: &KindRules,
    kind: &KindRef,
    clusters: PerSide<&Cluster>,
) -> Result<(), NotReady> {
    let in_control_plane = clusters.control_plane.discover_any_version(kind).await;
    let in_control_plane = in_control_plane.map_err(|error| error.not_ready(Side::ControlPlane))?;
    // A kind that neither cluster serves has no parents, and gives no name for its CRD.
    let Some(resource) = in_control_plane.filter(|_| rules.is_parent_or_child(kind)) else { return Ok(()) };
    let is_gone = match resource.crd() {
        Some(crd) if !kind.is_built_in() => {
            let found = clusters.workspace.get_metadata(&Resource::crds(), &crd).await;
            found.map_err(|error| error.not_ready(Side::Workspace))?.is_none()
        }
        Some(_) | None => false,
    };
    if is_gone {
        return Ok(());
    }
    let message = format!(
        "{} is related to {kind}, which the workspace has but does not serve; serve it again",
        rules.kind
    );
    Err(NotReady::new(ReadyReason::KindNotServed, message))
}

/// None only if the cluster has no objects of that kind, since deletes rest on their absence.
async fn discover_relative(
    rules: &KindRules,
    kind: &KindRef,
    side: Side,
    cluster: &Cluster,
) -> Result<Option<Resource>, NotReady> {
    let found = cluster.discover_any_version(kind).await.map_err(|error| error.not_ready(side))?;
    let is_other_version = found.as_ref().is_some_and(|resource| resource.kind != *kind);
    // Of an owner only the metadata is read, which is the same at every version. A parent's fields are not.
    if is_other_version && rules.is_parent_or_child(kind) {
        let message = format!(
            "{} is related to {kind}, which the {side} does not serve in {}; name a version that it serves",
            rules.kind, kind.api_version
        );
        return Err(NotReady::new(ReadyReason::KindNotServed, message));
    }
    Ok(found)
}
