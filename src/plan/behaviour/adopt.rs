//! Adoption: a mirror whose pair has become full is turned into a source.
//!
//! We first become an owner of the workspace object's fields, while the control plane still follows
//! it. Whatever the source lacks from then on is a removal that we can see, even after a crash.

use serde_json::Value;

use super::update::{Comparison, CopyUpdate};
use crate::{
    api::{
        Problem, ProblemReason, State,
        marks::{self, Marks},
    },
    object::{Object, Side, Write},
    plan::{
        builtin::{duplicates, service},
        content::{self, AdoptedContent, Destination, owner, progress, redact},
        input::{Decision, PairStatus, PlanInput},
        marking,
        matrix::{Label, Writable},
        request,
        step::{Down, Step, Up},
    },
};

/// `writable` is absent if the workspace may only be read, and `problem` is what the pair has already.
pub fn decide(
    input: &PlanInput<'_>,
    mirror: &Object,
    writable: Option<Writable>,
    problem: Option<Problem>,
) -> Decision {
    let displaced = match displaced_content(mirror) {
        Ok(displaced) => displaced,
        Err(problem) => return marking::leave_alone(input, mirror, Some(problem)),
    };
    // Only the workspace object can fill what the mirror hides.
    if let (None, Some(problem)) = (input.workspace, redact::problem(input.rules, mirror)) {
        return marking::leave_alone(input, mirror, Some(problem));
    }
    let pair_status = input.pair_status(Some(State::Full), problem);

    if let (Some(writable), Some(copy)) = (writable, input.workspace)
        && !copy.is_deleting()
    {
        if let Some(duplicate) = duplicates::find(&input.rules.kind, &content::whole(copy)) {
            return marking::leave_alone(input, mirror, Some(duplicate.problem(Side::Workspace)));
        }
        let adopted = if displaced.is_some() { AdoptedContent::Displaced } else { AdoptedContent::Workspace };
        let co_own = CopyUpdate::to_co_own(input, copy, adopted);
        if co_own.compare() == Comparison::Differs {
            return take_step(input, mirror, pair_status, co_own.write(Down::CoOwn, writable).into_step());
        }
    }

    let write = turn_into_source(input, mirror, displaced, &pair_status);
    let step = write.and_then(|write| input.offer(input.up(Up::Adopt, write)));
    take_step(input, mirror, pair_status, step)
}

/// The content that the mirror replaced, which adoption brings back.
fn displaced_content(mirror: &Object) -> Result<Option<Value>, Problem> {
    let Some(json) = Marks::of(mirror).displaced else { return Ok(None) };
    match content::parse_saved(json) {
        Some(content) => Ok(Some(content)),
        None => {
            let message = format!("{} does not hold content as JSON; correct or remove it", marks::DISPLACED);
            Err(Problem::new(ProblemReason::Rejected, message))
        }
    }
}

/// The one write that gives the mirror a source's content and marks.
fn turn_into_source(
    input: &PlanInput<'_>,
    mirror: &Object,
    displaced: Option<Value>,
    pair_status: &PairStatus,
) -> Option<Write> {
    let kind = &input.rules.kind;
    // Somebody who has changed the mirror's label may have changed its content too, and means it.
    let follows_workspace = Label::of(Some(mirror)) == Label::Observed;
    let mut new_content = match (displaced, input.workspace) {
        (Some(displaced), _) => Some(displaced),
        (None, Some(copy)) if follows_workspace => {
            Some(content::desired(input.rules, copy, Destination::AdoptedSource))
        }
        (None, _) => None,
    };
    if let Some(copy) = input.workspace
        && (Marks::of(mirror).redacted.is_some() || !redact::fields_in(input.rules, copy).is_empty())
    {
        let content = new_content.get_or_insert_with(|| content::of(kind, mirror, Side::ControlPlane));
        redact::fill(
            input.rules,
            mirror,
            content,
            &content::desired(input.rules, copy, Destination::AdoptedSource),
        );
    }
    let keeps_content = new_content.is_none();
    let mut source = match new_content {
        Some(new_content) => content::replace(kind, mirror, new_content),
        None => mirror.clone(),
    };

    if let Some(copy) = input.workspace {
        if keeps_content {
            for key in progress::annotations(copy) {
                source.meta.annotations.remove(key);
            }
        }
        service::record_ip_families(kind, copy, &mut source.meta.annotations);
    }
    source.meta.annotations.remove(marks::MIRRORED_UID);
    source.meta.annotations.remove(marks::DISPLACED);
    source.meta.annotations.remove(marks::REDACTED);
    if follows_workspace {
        source.meta.labels.remove(marks::MANAGEMENT_POLICY);
    }
    owner::remove_labels(&mut source.meta.labels);
    marking::set_marks(input, &mut source.meta, pair_status);
    if keeps_content {
        request::patch_marks(mirror, &source.meta)
    } else {
        Some(request::replace(kind, source))
    }
}

/// Adoption always has a next step, so having none means that it was refused.
fn take_step(
    input: &PlanInput<'_>,
    mirror: &Object,
    pair_status: PairStatus,
    step: Option<Step>,
) -> Decision {
    match step {
        Some(step) => Decision::new(pair_status, Some(step)),
        None => marking::leave_alone(input, mirror, None),
    }
}
