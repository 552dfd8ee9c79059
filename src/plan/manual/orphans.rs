//! `syncer orphans --delete` and `--provision`.

use super::{ManualSteps, delete_mirror, mark};
use crate::{
    api::{
        Mode, OrphanReason,
        marks::{self, Marks},
    },
    object::{Object, Side},
    plan::{input::PlanInput, matrix::Behaviour, step::LiveCheck},
};

fn orphaned_mirror<'a>(input: &PlanInput<'a>) -> Result<&'a Object, String> {
    match input.control_plane {
        Some(mirror) if input.behaviour() == Behaviour::Orphaned(OrphanReason::MissingInWorkspace) => {
            Ok(mirror)
        }
        _ => Err("it is not an orphaned mirror".into()),
    }
}

pub fn delete_orphan(input: &PlanInput<'_>) -> ManualSteps {
    let mirror = orphaned_mirror(input)?;
    let marks = Marks::of(mirror);
    if marks.has_finalizer {
        return Err("it still has the finalizer of a full object; let the operator see it first".into());
    }
    let what = match marks.displaced {
        Some(_) => "delete the mirror and the content that it displaced",
        None => "delete the mirror",
    };
    Ok(vec![delete_mirror(input, what, mirror).after(LiveCheck::CopyGone)])
}

pub fn provision_orphan(input: &PlanInput<'_>) -> ManualSteps {
    let orphan = orphaned_mirror(input)?;
    let mut meta = orphan.meta.clone();
    meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Full.as_str().into());
    meta.annotations.remove(marks::HANDED_BACK);
    let what = format!("label {}=full", marks::MANAGEMENT_POLICY);
    Ok(mark(input, Side::ControlPlane, what, orphan, &meta).into_iter().collect())
}
