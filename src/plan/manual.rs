//! The writes that a person asks for. In the workspace they only change marks; the operator does the rest.

use serde_json::{Value, json};

use super::{
    behaviour::orphan::is_pure_mirror,
    content::{self, Destination},
    input::PlanInput,
    matrix::{Behaviour, Label},
    request,
    spec::claim::{PolicyIdentity, ResourceId},
    step::LiveCheck,
};
use crate::{
    api::{KindRef, Mode, OrphanReason, marks},
    object::{Key, Meta, Object, Side, Write},
};

#[derive(Clone, Debug)]
pub struct ManualWrite {
    pub side: Side,
    pub write: Write,
    pub check: Option<LiveCheck>,
    /// It creates the pair's namespace, not its object.
    pub namespace: bool,
    /// What the write does, in a few words for the person who is asked to confirm it.
    pub what: String,
}

/// The writes to send in order, or why they cannot be made, with the remedy.
pub type ManualWrites = Result<Vec<ManualWrite>, String>;

fn manual_write(side: Side, what: impl Into<String>, write: Write) -> ManualWrite {
    ManualWrite { side, write, check: None, namespace: false, what: what.into() }
}

/// Sets a label, unless it has that value.
pub fn label(side: Side, object: &Object, key: &str, value: &str) -> Option<ManualWrite> {
    let mut meta = object.meta.clone();
    meta.labels.insert(key.into(), value.into());
    Some(manual_write(side, format!("label {key}={value}"), request::patch_marks(object, &meta)?))
}

fn set_mode(side: Side, object: &Object, mode: Mode) -> Option<ManualWrite> {
    label(side, object, marks::MANAGEMENT_POLICY, mode.as_str())
}

/// Makes `meta` that of a mirror of `source`, which takes the source's content when it is adopted.
fn as_mirror(mut meta: Meta, source: &Object) -> Meta {
    meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Observed.as_str().into());
    meta.annotations.insert(marks::MIRRORED_UID.into(), source.meta.uid.clone());
    meta.annotations.remove(marks::DISPLACED);
    meta
}

/// Whether the control plane holds content of its own, which an adoption would send down.
pub fn has_own_content(input: &PlanInput<'_>) -> bool {
    let own = |object: &Object| {
        object.annotation(marks::DISPLACED).is_some()
            || object.annotation(marks::MIRRORED_UID).is_none()
                && Behaviour::of(input.control_plane, input.workspace) == Behaviour::Observe
    };
    input.control_plane.is_some_and(own)
}

/// Hands the workspace object over to the control plane, importing it if that has none.
pub fn adopt(input: &PlanInput<'_>, keep_workspace: bool) -> ManualWrites {
    let object = input.workspace.ok_or("it is not in the workspace; see `orphans --provision`")?;
    if object.is_deleting() || input.control_plane.is_some_and(Object::is_deleting) {
        return Err("it is being deleted; wait until that is done".into());
    }
    if let Some(parents) = input.control_plane.and_then(|mirror| mirror.annotation(marks::RELATED_TO)) {
        return Err(format!(
            "it is mirrored as a related object of {parents}, and such a mirror never becomes a source"
        ));
    }
    if let Some(owner) = object.controller() {
        let mut labelled = object.clone();
        labelled.meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Full.as_str().into());
        if Label::of_workspace(input.control_plane, Some(&labelled)) != Label::Full {
            return Err(format!(
                "{} {} controls it, and would undo what the control plane sends; adopt that instead",
                owner.kind, owner.name
            ));
        }
    }
    let relabel = label_as_its_own_full(object);
    let Some(target) = input.control_plane else {
        // The label goes first. Otherwise the operator would see an observed pair, which the kind's modes may forbid.
        return Ok(relabel.into_iter().chain(import(input, object)?).collect());
    };
    let mut meta = target.meta.clone();
    meta.annotations.remove(marks::INHERITED);
    if keep_workspace && has_own_content(input) {
        // The content goes first. Otherwise the operator would send it down.
        let drop = request::patch_marks(target, &as_mirror(meta, object));
        let drop = drop.map(|write| manual_write(Side::ControlPlane, "drop its own content", write));
        return Ok(drop.into_iter().chain(relabel).collect());
    }
    // The workspace goes first. Otherwise the operator would record the label as inherited again.
    let clear = request::patch_marks(target, &meta);
    let clear =
        clear.map(|write| manual_write(Side::ControlPlane, "forget that the label was inherited", write));
    Ok(relabel.into_iter().chain(clear).collect())
}

/// Labels the object `full`, and takes off a `resource-id` that would make that label count as inherited.
fn label_as_its_own_full(object: &Object) -> Option<ManualWrite> {
    let has_inherited_id = ResourceId::of(object).is_some_and(|id| !id.belongs_to(Side::Workspace, object));
    if !has_inherited_id {
        return set_mode(Side::Workspace, object, Mode::Full);
    }
    let mut meta = object.meta.clone();
    meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Full.as_str().into());
    meta.annotations.remove(marks::RESOURCE_ID);
    let what = format!("label {}=full, and remove another object's resource-id", marks::MANAGEMENT_POLICY);
    Some(manual_write(Side::Workspace, what, request::patch_marks(object, &meta)?))
}

/// Adopts where admission keeps the mirror from being edited: it is deleted, and imported again. Admission
/// allows that delete only for a mirror with displaced content or an inherited label.
pub fn adopt_by_reimport(input: &PlanInput<'_>, keep_workspace: bool) -> Option<Vec<ManualWrite>> {
    let mirror = input.control_plane?;
    // With our finalizer on it, the deletion could reach the workspace.
    if !mirror.meta.finalizers.is_empty() {
        return None;
    }
    let delete =
        |what| manual_write(Side::ControlPlane, what, request::delete_mirror(&input.rules.kind, mirror));
    let mut writes = adopt(&PlanInput { control_plane: None, ..*input }, true).ok()?;
    if keep_workspace && mirror.annotation(marks::DISPLACED).is_some() {
        writes.insert(0, delete("delete the mirror and its own content"));
    } else if mirror.annotation(marks::INHERITED).is_some() && !has_own_content(input) {
        // After the relabelling, or the operator would make the same mirror again.
        let relabellings = writes.iter().filter(|write| write.side == Side::Workspace).count();
        writes.insert(relabellings, delete("delete the mirror"));
    } else {
        return None;
    }
    Some(writes)
}

fn import(input: &PlanInput<'_>, source: &Object) -> ManualWrites {
    let (kind, side) = (&input.rules.kind, Side::ControlPlane);
    let namespace = input.namespace_to_create(side).map_err(|problem| problem.message)?;
    let namespace = namespace
        .map(|write| ManualWrite { namespace: true, ..manual_write(side, "create namespace", write) });
    let key = input.rules.scope().key_on(side, input.key);
    let meta = Meta { name: key.name().into(), namespace: key.namespace().into(), ..Meta::default() };
    let blank = Object { meta: as_mirror(meta, source), ..Object::default() };
    let mirror =
        content::replace(kind, &blank, content::desired(input.rules, source, Destination::AdoptedSource));
    Ok(namespace.into_iter().chain([manual_write(side, "import", request::create(kind, mirror))]).collect())
}

/// Makes the workspace the truth again.
pub fn hand_back(input: &PlanInput<'_>) -> ManualWrites {
    let object = input.workspace.ok_or("it is not in the workspace, so there is nothing to observe")?;
    if Label::of_workspace(input.control_plane, Some(object)) != Label::Full {
        return Ok(Vec::new());
    }
    Ok(set_mode(Side::Workspace, object, Mode::Observed).into_iter().collect())
}

fn orphaned_mirror<'a>(input: &PlanInput<'a>) -> Result<&'a Object, String> {
    let orphaned = Behaviour::of(input.control_plane, input.workspace)
        == Behaviour::Orphaned(OrphanReason::MissingInWorkspace);
    match input.control_plane {
        Some(mirror) if orphaned => Ok(mirror),
        _ => Err("it is not an orphaned mirror".into()),
    }
}

pub fn delete_orphan(input: &PlanInput<'_>) -> ManualWrites {
    let mirror = orphaned_mirror(input)?;
    if mirror.has_finalizer(marks::OBJECT_FINALIZER) {
        return Err("it still has the finalizer of a full object; let the operator see it first".into());
    }
    let what = match mirror.annotation(marks::DISPLACED) {
        Some(_) => "delete the mirror and the content that it displaced",
        None => "delete the mirror",
    };
    let delete = manual_write(Side::ControlPlane, what, request::delete_mirror(&input.rules.kind, mirror));
    Ok(vec![ManualWrite { check: Some(LiveCheck::CopyGone), ..delete }])
}

pub fn provision_orphan(input: &PlanInput<'_>) -> ManualWrites {
    Ok(set_mode(Side::ControlPlane, orphaned_mirror(input)?, Mode::Full).into_iter().collect())
}

/// Takes our marks off a workspace object that is, or was, a copy of the policy's control plane.
pub fn unmark_copy(identity: &PolicyIdentity, pair_key: &Key, object: &Object) -> Option<ManualWrite> {
    if object.annotation(marks::RESOURCE_ID) != Some(&identity.resource_id(Side::Workspace, pair_key)) {
        let id = ResourceId::of(object)?;
        if id.name != pair_key.name() || !identity.take_over_from.iter().any(|cluster| cluster == id.cluster)
        {
            return None;
        }
    }
    unmark(object)
}

/// Takes off the marks that a controller copied from such an object to its child.
pub fn unmark_child(identity: &PolicyIdentity, child: &Object) -> Option<ManualWrite> {
    let owner_key = Key::new(&child.meta.namespace, &child.controller()?.name);
    unmark_copy(identity, &owner_key, child)
}

/// Takes the marks of `syncLabels` off a workspace namespace. The labels that followed stay.
pub fn unmark_namespace(identity: &PolicyIdentity, namespace: &Object) -> Option<ManualWrite> {
    let is_ours = namespace.label(marks::POLICY) == Some(&identity.policy)
        && ResourceId::of(namespace)?.cluster == identity.clusters.control_plane;
    if is_ours { unmark(namespace) } else { None }
}

/// What keeps Argo CD or Flux from pruning the object stays, and so does the `ignore` label, which is a user's.
fn unmark(object: &Object) -> Option<ManualWrite> {
    let is_ours = |key: &String| key.starts_with(marks::PREFIX) && key != marks::IGNORE;
    let mut meta = object.meta.clone();
    meta.labels.retain(|key, _| !is_ours(key));
    meta.annotations.retain(|key, _| !is_ours(key));
    if Label::of(Some(object)) == Label::Full {
        meta.labels.remove(marks::MANAGEMENT_POLICY);
    }
    let Write::Patch(mut patch) = request::patch_marks(object, &meta)? else { return None };
    // While we own its fields, the next tool's server-side apply would conflict with us.
    if object.meta.managed_fields.iter().any(|entry| entry.manager == marks::FIELD_MANAGER) {
        patch["metadata"]["managedFields"] = managed_fields_of_others(object);
    }
    Some(manual_write(Side::Workspace, "take the syncer's marks off", Write::Patch(patch)))
}

fn managed_fields_of_others(object: &Object) -> Value {
    let others = object.meta.managed_fields.iter().filter(|entry| entry.manager != marks::FIELD_MANAGER);
    let entries: Vec<_> = others
        .map(|entry| {
            json!({
                "manager": entry.manager,
                "operation": entry.operation,
                "apiVersion": entry.api_version,
                "subresource": entry.subresource,
                "time": entry.time,
                "fieldsType": "FieldsV1",
                "fieldsV1": entry.fields_v1,
            })
        })
        .collect();
    // The server takes an empty list for "no change", and one empty entry for "none".
    if entries.is_empty() { json!([{}]) } else { entries.into() }
}

/// Deletes a mirror of the policy's workspace, unless somebody else wrote to it.
pub fn delete_left_mirror(
    identity: &PolicyIdentity,
    kind: &KindRef,
    pair_key: &Key,
    object: &Object,
) -> Option<ManualWrite> {
    let is_ours =
        object.annotation(marks::RESOURCE_ID) == Some(&identity.resource_id(Side::ControlPlane, pair_key));
    if !is_ours
        || !is_pure_mirror(object)
        || object.is_deleting()
        || object.has_finalizer(marks::OBJECT_FINALIZER)
    {
        return None;
    }
    Some(manual_write(Side::ControlPlane, "delete the mirror", request::delete_mirror(kind, object)))
}
