//! `syncer adopt` and `syncer observe`.

use super::{ManualSteps, delete_mirror, mark, set_mode};
use crate::{
    api::{
        Mode,
        marks::{self, Label, Marks},
    },
    object::{Meta, Object, Side},
    plan::{
        content::{self, Destination},
        input::PlanInput,
        matrix::Behaviour,
        request,
        step::{Manual, Step},
        vendors::prune,
    },
};

/// Makes `meta` that of a mirror of `source`, which takes the source's content when it is adopted.
fn as_mirror(mut meta: Meta, source: &Object) -> Meta {
    meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Observed.as_str().into());
    meta.annotations.insert(marks::MIRRORED_UID.into(), source.meta.uid.clone());
    meta.annotations.remove(marks::DISPLACED);
    meta
}

/// Whether the control plane holds content of its own, which an adoption would send down.
pub fn has_own_content(input: &PlanInput<'_>) -> bool {
    let marks = Marks::of(input.control_plane);
    let is_intent = input.control_plane.is_some()
        && !marks.has_been_mirrored()
        && input.behaviour() == Behaviour::Observe;
    marks.displaced.is_some() || is_intent
}

/// Hands the workspace object over to the control plane, importing it if that has none.
pub fn adopt(input: &PlanInput<'_>, keep_workspace: bool) -> ManualSteps {
    let object = input.workspace.ok_or("it is not in the workspace; see `orphans --provision`")?;
    if object.is_deleting() || input.control_plane.is_some_and(Object::is_deleting) {
        return Err("it is being deleted; wait until that is done".into());
    }
    if let Some(parents) = Marks::of(input.control_plane).related_to {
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
    let relabel = label_as_its_own_full(input, object);
    let Some(target) = input.control_plane else {
        // The label goes first. Otherwise the operator would see an observed pair, which the kind's modes may forbid.
        return Ok(relabel.into_iter().chain(import(input, object)?).collect());
    };
    let mut meta = target.meta.clone();
    meta.annotations.remove(marks::INHERITED);
    if keep_workspace && has_own_content(input) {
        // The content goes first. Otherwise the operator would send it down.
        let drop = mark(input, Side::ControlPlane, "drop its own content", target, &as_mirror(meta, object));
        return Ok(drop.into_iter().chain(relabel).collect());
    }
    // The workspace goes first. Otherwise the operator would record the label as inherited again.
    let clear = mark(input, Side::ControlPlane, "forget that the label was inherited", target, &meta);
    Ok(relabel.into_iter().chain(clear).collect())
}

/// Labels the object `full`, and takes off a `resource-id` that would make that label count as inherited.
fn label_as_its_own_full(input: &PlanInput<'_>, object: &Object) -> Option<Step> {
    let has_inherited_id =
        Marks::of(object).resource_id.is_some_and(|id| !id.belongs_to(Side::Workspace, object));
    if !has_inherited_id {
        return set_mode(input, Side::Workspace, Mode::Full);
    }
    let mut meta = object.meta.clone();
    meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Full.as_str().into());
    meta.annotations.remove(marks::RESOURCE_ID);
    let what = format!("label {}=full, and remove another object's resource-id", marks::MANAGEMENT_POLICY);
    mark(input, Side::Workspace, what, object, &meta)
}

/// Adopts where admission keeps the mirror from being edited: it is deleted, and imported again. Admission
/// allows that delete only for a mirror with displaced content or an inherited label.
pub fn adopt_by_reimport(input: &PlanInput<'_>, keep_workspace: bool) -> Option<Vec<Step>> {
    let mirror = input.control_plane?;
    // With our finalizer on it, the deletion could reach the workspace.
    if !mirror.meta.finalizers.is_empty() {
        return None;
    }
    let marks = Marks::of(mirror);
    let mut steps = adopt(&PlanInput { control_plane: None, ..*input }, true).ok()?;
    if keep_workspace && marks.displaced.is_some() {
        steps.insert(0, delete_mirror(input, "delete the mirror and its own content", mirror));
    } else if marks.is_inherited && !has_own_content(input) {
        // After the relabelling, or the operator would make the same mirror again.
        let relabellings = steps.iter().filter(|step| step.target().side == Side::Workspace).count();
        steps.insert(relabellings, delete_mirror(input, "delete the mirror", mirror));
    } else {
        return None;
    }
    Some(steps)
}

fn import(input: &PlanInput<'_>, source: &Object) -> ManualSteps {
    let (kind, side) = (&input.rules.kind, Side::ControlPlane);
    let namespace = input.namespace_to_create(side).map_err(|problem| problem.message)?;
    let namespace = namespace.map(|write| input.manual(Manual::CreateNamespace, "create namespace", write));
    let key = input.rules.scope().key_on(side, input.key);
    let meta = Meta { name: key.name().into(), namespace: key.namespace().into(), ..Meta::default() };
    let blank = Object { meta: as_mirror(meta, source), ..Object::default() };
    let mirror =
        content::replace(kind, &blank, content::desired(input.rules, source, Destination::AdoptedSource));
    let import = input.manual(Manual::Create, "import", request::create(kind, mirror));
    Ok(namespace.into_iter().chain([import]).collect())
}

/// Makes the workspace the truth again.
pub fn hand_back(input: &PlanInput<'_>) -> ManualSteps {
    let object = input.workspace.ok_or("it is not in the workspace, so there is nothing to observe")?;
    if Label::of_workspace(input.control_plane, Some(object)) != Label::Full {
        return Ok(Vec::new());
    }
    let mut meta = object.meta.clone();
    meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Observed.as_str().into());
    // The operator may not write to an observed object, so the tool that deployed it could never prune it again.
    meta.annotations = prune::unprotected_annotations(object, input.control_plane);
    let mut what = format!("label {}=observed", marks::MANAGEMENT_POLICY);
    if meta.annotations != object.meta.annotations {
        what += ", and remove the syncer's protection from pruning";
    }
    Ok(mark(input, Side::Workspace, what, object, &meta).into_iter().collect())
}
