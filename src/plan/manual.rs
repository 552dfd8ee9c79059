//! The writes that a person asks for. They only relabel in the workspace; the operator does the rest.

use super::{Behaviour, Check, Label, Situation, content, request};
use crate::api::{Meta, Mode, Object, OrphanReason, Side, Write, marks};

#[derive(Clone, Debug)]
pub struct Request {
    pub side: Side,
    pub write: Write,
    pub check: Option<Check>,
    /// It creates the pair's namespace, not its object.
    pub namespace: bool,
    /// In a few words.
    pub what: String,
}

/// Why a request cannot be made, with the remedy.
pub type Requests = Result<Vec<Request>, String>;

fn request(side: Side, what: impl Into<String>, write: Write) -> Request {
    Request { side, write, check: None, namespace: false, what: what.into() }
}

/// Sets a label, unless it has that value.
pub fn label(side: Side, object: &Object, key: &str, value: &str) -> Option<Request> {
    let mut meta = object.meta.clone();
    meta.labels.insert(key.into(), value.into());
    Some(request(side, format!("label {key}={value}"), request::patch_marks(object, &meta)?))
}

fn set_mode(side: Side, object: &Object, mode: Mode) -> Option<Request> {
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
pub fn has_intent(pair: &Situation<'_>) -> bool {
    let own = |object: &Object| {
        object.annotation(marks::DISPLACED).is_some()
            || object.annotation(marks::MIRRORED_UID).is_none()
                && Behaviour::of(pair.control_plane, pair.workspace) == Behaviour::Observe
    };
    pair.control_plane.is_some_and(own)
}

/// Hands the workspace object over to the control plane, importing it if that has none.
pub fn adopt(pair: &Situation<'_>, keep_workspace: bool) -> Requests {
    let object = pair.workspace.ok_or("it is not in the workspace; see `orphans --provision`")?;
    if object.is_deleting() || pair.control_plane.is_some_and(Object::is_deleting) {
        return Err("it is being deleted; wait until that is done".into());
    }
    let mut labelled = object.clone();
    labelled.meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Full.as_str().into());
    if let Some(owner) = object.controller().filter(|_| Label::of_workspace(Some(&labelled)) != Label::Full) {
        return Err(format!(
            "{} {} controls it, and would undo what the control plane sends; adopt that instead",
            owner.kind, owner.name
        ));
    }
    let relabel = set_mode(Side::Workspace, object, Mode::Full);
    let Some(target) = pair.control_plane else {
        // In this order, because the mirror of a kind that is never observed must not be seen as one.
        return Ok(relabel.into_iter().chain(import(pair, object)?).collect());
    };
    let forget = request::patch_marks(target, &as_mirror(target.meta.clone(), object))
        .filter(|_| keep_workspace && has_intent(pair))
        .map(|write| request(Side::ControlPlane, "drop its own content", write));
    Ok(forget.into_iter().chain(relabel).collect())
}

/// Drops displaced content where admission keeps a mirror read-only, which still lets it be deleted.
pub fn adopt_afresh(pair: &Situation<'_>) -> Option<Vec<Request>> {
    // With our finalizer on it, the deletion could reach the workspace.
    let mirror = pair.control_plane.filter(|mirror| mirror.meta.finalizers.is_empty())?;
    mirror.annotation(marks::DISPLACED)?;
    let delete = request::delete_mirror(&pair.rules.kind, mirror);
    let rest = adopt(&Situation { control_plane: None, ..*pair }, true).ok()?;
    Some([vec![request(Side::ControlPlane, "delete the mirror and its own content", delete)], rest].concat())
}

fn import(pair: &Situation<'_>, source: &Object) -> Requests {
    let (kind, side) = (&pair.rules.kind, Side::ControlPlane);
    let namespace = pair.make_room(side).map_err(|problem| problem.message)?;
    let namespace =
        namespace.map(|write| Request { namespace: true, ..request(side, "create namespace", write) });
    let key = pair.rules.scope().key_on(side, pair.key);
    let meta = Meta { name: key.name().into(), namespace: key.namespace().into(), ..Meta::default() };
    let blank = Object { meta: as_mirror(meta, source), ..Object::default() };
    let mirror = content::replace(kind, &blank, content::of(kind, source, side));
    Ok(namespace.into_iter().chain([request(side, "import", request::create(kind, mirror))]).collect())
}

/// Makes the workspace the truth again.
pub fn hand_back(pair: &Situation<'_>) -> Requests {
    let object = pair.workspace.ok_or("it is not in the workspace, so there is nothing to observe")?;
    let is_full = Label::of_workspace(Some(object)) == Label::Full;
    Ok(set_mode(Side::Workspace, object, Mode::Observed).filter(|_| is_full).into_iter().collect())
}

fn orphaned_mirror<'a>(pair: &Situation<'a>) -> Result<&'a Object, String> {
    let orphaned = Behaviour::of(pair.control_plane, pair.workspace)
        == Behaviour::Orphaned(OrphanReason::MissingInWorkspace);
    pair.control_plane.filter(|_| orphaned).ok_or_else(|| "it is not an orphaned mirror".into())
}

pub fn delete_orphan(pair: &Situation<'_>) -> Requests {
    let mirror = orphaned_mirror(pair)?;
    if mirror.has_finalizer(marks::OBJECT_FINALIZER) {
        return Err("it still has the finalizer of a full object; let the operator see it first".into());
    }
    let what = match mirror.annotation(marks::DISPLACED) {
        Some(_) => "delete the mirror and the content that it displaced",
        None => "delete the mirror",
    };
    let delete = request(Side::ControlPlane, what, request::delete_mirror(&pair.rules.kind, mirror));
    Ok(vec![Request { check: Some(Check::CopyGone), ..delete }])
}

pub fn provision_orphan(pair: &Situation<'_>) -> Requests {
    Ok(set_mode(Side::ControlPlane, orphaned_mirror(pair)?, Mode::Full).into_iter().collect())
}
