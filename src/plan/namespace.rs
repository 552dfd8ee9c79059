//! Namespaces: how a missing one is made, and how `syncLabels` follow between the two of a pair.

use serde_json::{Value, json};

use super::{
    matrix::{self, Behaviour, Label},
    request,
    spec::{
        claim::{PolicyIdentity, ResourceId},
        peers::Peers,
    },
    step::{Down, Step, Up},
};
use crate::{
    api::{
        Mode, Problem, ProblemReason, ReconcilePolicy,
        marks::{self, Marks},
    },
    object::{Key, Meta, Object, PerSide, Side, Write},
};

/// The write that makes, on `side`, the namespace that the workspace calls `name`.
pub(super) fn creation(
    identity: &PolicyIdentity,
    side: Side,
    name: &str,
    counterpart: Option<&Object>,
) -> Write {
    Write::Create(manifest(identity, side, name, counterpart))
}

/// That namespace, as it is created.
pub fn manifest(identity: &PolicyIdentity, side: Side, name: &str, counterpart: Option<&Object>) -> Value {
    let scope = &identity.scope;
    let mut meta = Meta {
        name: scope.name_on(side, name),
        labels: scope.labels_for_new(counterpart),
        ..Meta::default()
    };
    if let (true, Some(counterpart)) = (scope.syncs_labels(), counterpart) {
        let mode = if side == Side::Workspace { Mode::Full } else { Mode::Observed };
        meta.labels.insert(marks::MANAGEMENT_POLICY.into(), mode.as_str().into());
        follow(identity, side, &mut meta, counterpart);
    }
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": meta})
}

/// Gives the namespace on `side` its counterpart's labels, and this policy's claim.
fn follow(identity: &PolicyIdentity, side: Side, meta: &mut Meta, counterpart: &Object) {
    identity.scope.follow_labels(&mut meta.labels, counterpart);
    meta.labels.insert(marks::POLICY.into(), identity.policy.clone());
    meta.annotations.insert(
        marks::RESOURCE_ID.into(),
        format!("{}//{}", other_cluster(identity, side), counterpart.meta.name),
    );
}

fn other_cluster(identity: &PolicyIdentity, side: Side) -> &str {
    match side {
        Side::ControlPlane => &identity.clusters.workspace,
        Side::Workspace => &identity.clusters.control_plane,
    }
}

/// The write that brings the labels of two namespaces in step, if they need one that is ours to make. The
/// problem is about the workspace's namespace.
pub fn sync_labels(
    identity: &PolicyIdentity,
    peers: &Peers,
    default: ReconcilePolicy,
    namespaces: PerSide<&Object>,
) -> Result<Option<Step>, Problem> {
    let (scope, PerSide { control_plane, workspace }) = (&identity.scope, namespaces);
    let pair_key = Key::new(&workspace.meta.name, "");
    let is_left_alone = |namespace: &&Object| namespace.is_deleting() || Marks::of(*namespace).is_ignored;
    if !scope.syncs_labels()
        || !scope.admits_name(pair_key.namespace())
        || !scope.admits_labels(workspace)
        || namespaces.iter().any(is_left_alone)
        || peers.namespace_claim(identity, &pair_key).is_some()
    {
        return Ok(None);
    }
    let is_another_policys = |side: Side| {
        let holder = Marks::of(namespaces[side]).policy.filter(|name| *name != identity.policy);
        holder.is_some_and(|name| peers.syncs_labels(name, workspace))
    };
    let patch = |side: Side, counterpart: &Object| {
        let mut meta = namespaces[side].meta.clone();
        follow(identity, side, &mut meta, counterpart);
        request::patch_marks(namespaces[side], &meta)
    };
    let label = Label::of(Some(control_plane));
    match matrix::behaviour(label, Label::of(Some(workspace))) {
        Behaviour::Full(writable) => {
            let policy = control_plane.annotation(marks::RECONCILE_POLICY).and_then(ReconcilePolicy::parse);
            if policy.unwrap_or(default) == ReconcilePolicy::Skip || is_another_policys(Side::Workspace) {
                return Ok(None);
            }
            if is_paired_elsewhere(identity, Side::Workspace, workspace, control_plane) {
                let message = format!(
                    "its labels follow another namespace, as its annotation {} in the workspace says; if they no \
                     longer should, remove that annotation",
                    marks::RESOURCE_ID
                );
                return Err(Problem::new(ProblemReason::ClaimedElsewhere, message));
            }
            let write = patch(Side::Workspace, control_plane);
            Ok(write.map(|write| Step::down(scope, &pair_key, writable, Down::LabelNamespace, write)))
        }
        Behaviour::Observe if label == Label::Observed => {
            // Several workspaces may share a control-plane namespace, and then it follows the first.
            if is_another_policys(Side::ControlPlane)
                || is_paired_elsewhere(identity, Side::ControlPlane, control_plane, workspace)
            {
                return Ok(None);
            }
            let write = patch(Side::ControlPlane, workspace);
            Ok(write.map(|write| Step::up(scope, &pair_key, Up::LabelNamespace, write)))
        }
        Behaviour::Observe | Behaviour::Orphaned(_) | Behaviour::Inert => Ok(None),
    }
}

/// Whether `target`, which is on `side`, follows another namespace than `counterpart`.
fn is_paired_elsewhere(identity: &PolicyIdentity, side: Side, target: &Object, counterpart: &Object) -> bool {
    let Some(id) = ResourceId::of(target) else { return false };
    let is_ours = id.cluster == other_cluster(identity, side) && id.name == counterpart.meta.name;
    !is_ours && !identity.takes_over(side, &target.key(), id)
}
