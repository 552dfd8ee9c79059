//! The writes that a person asks for. They only relabel in the workspace; the operator does the rest.

use super::{
    content,
    input::PlanInput,
    matrix::{Behaviour, Label},
    request,
    step::LiveCheck,
};
use crate::{
    api::{Mode, OrphanReason, marks},
    object::{Meta, Object, Side, Write},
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
    let mut labelled = object.clone();
    labelled.meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Full.as_str().into());
    if let Some(owner) = object.controller()
        && Label::of_workspace(input.control_plane, Some(&labelled)) != Label::Full
    {
        return Err(format!(
            "{} {} controls it, and would undo what the control plane sends; adopt that instead",
            owner.kind, owner.name
        ));
    }
    let relabel = set_mode(Side::Workspace, object, Mode::Full);
    let Some(target) = input.control_plane else {
        // The label goes first. Otherwise the operator would see an observed pair, which the kind's modes may forbid.
        return Ok(relabel.into_iter().chain(import(input, object)?).collect());
    };
    let mut writes = Vec::new();
    if keep_workspace
        && has_own_content(input)
        && let Some(write) = request::patch_marks(target, &as_mirror(target.meta.clone(), object))
    {
        writes.push(manual_write(Side::ControlPlane, "drop its own content", write));
    }
    writes.extend(relabel);
    Ok(writes)
}

/// Drops displaced content where admission keeps a mirror read-only, which still lets it be deleted.
pub fn adopt_by_reimport(input: &PlanInput<'_>) -> Option<Vec<ManualWrite>> {
    let mirror = input.control_plane?;
    // With our finalizer on it, the deletion could reach the workspace.
    if !mirror.meta.finalizers.is_empty() || mirror.annotation(marks::DISPLACED).is_none() {
        return None;
    }
    let delete = request::delete_mirror(&input.rules.kind, mirror);
    let rest = adopt(&PlanInput { control_plane: None, ..*input }, true).ok()?;
    Some(
        [vec![manual_write(Side::ControlPlane, "delete the mirror and its own content", delete)], rest]
            .concat(),
    )
}

fn import(input: &PlanInput<'_>, source: &Object) -> ManualWrites {
    let (kind, side) = (&input.rules.kind, Side::ControlPlane);
    let namespace = input.namespace_to_create(side).map_err(|problem| problem.message)?;
    let namespace = namespace
        .map(|write| ManualWrite { namespace: true, ..manual_write(side, "create namespace", write) });
    let key = input.rules.scope().key_on(side, input.key);
    let meta = Meta { name: key.name().into(), namespace: key.namespace().into(), ..Meta::default() };
    let blank = Object { meta: as_mirror(meta, source), ..Object::default() };
    let mirror = content::replace(kind, &blank, content::of(kind, source, side));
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
