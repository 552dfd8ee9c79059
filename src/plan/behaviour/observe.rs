//! An observed pair: the control plane holds a mirror. Nothing here can write to the workspace.

use serde_json::Value;

use super::status;
use crate::{
    api::{
        Mode, Problem, ProblemReason, State,
        marks::{self, Marks},
    },
    object::{Meta, Object, Side, Write},
    plan::{
        builtin::service,
        content::{self, Destination, owner, redact},
        input::{Decision, PairStatus, PlanInput},
        last_applied::{DesiredHash, Part},
        marking,
        related::RelatedOutput,
        request,
        step::{Action, LiveCheck, Step, TriedStep, Up},
    },
};

/// The most content that the `displaced` annotation holds.
const SAVE_LIMIT: usize = 64 * 1024;

/// `source` is the workspace object.
pub fn decide(input: &PlanInput<'_>, source: &Object) -> Decision {
    mirror(input, &redact::with_hidden_status(input.rules, source), None)
}

/// `source` is a workspace object that a parent has brought into scope.
pub fn decide_related(input: &PlanInput<'_>, source: &Object, output: &RelatedOutput) -> Decision {
    let mut shown = source.clone();
    shown.meta.annotations.clear();
    if let Some(keys) = &output.keys {
        for section in ["data", "binaryData"] {
            if let Some(Value::Object(map)) = shown.body.get_mut(section) {
                map.retain(|key, _| keys.contains(key));
            }
        }
        // The server leaves an empty map out.
        shown.body.retain(|_, section| section.as_object().is_none_or(|map| !map.is_empty()));
        // A Secret of any other type may need a key that was just taken out.
        if shown.body.get("data") != source.body.get("data") && input.rules.is_secret() {
            shown.body.insert("type".into(), "Opaque".into());
        }
    }
    mirror(input, &shown, Some(&output.parents))
}

/// Deletes the mirror of an object that is no longer related to any parent.
pub fn remove_related(input: &PlanInput<'_>) -> Decision {
    let pair_status = input.pair_status(Some(State::Observed), None);
    let step = input.control_plane.and_then(|mirror| {
        let delete = input.up(Up::DeleteRelatedMirror, request::delete_mirror(&input.rules.kind, mirror));
        input.offer(delete).or_else(|| marking::mark(input, mirror, &pair_status))
    });
    Decision::new(pair_status, step)
}

fn mirror(input: &PlanInput<'_>, source: &Object, related_to: Option<&str>) -> Decision {
    let desired = content::desired(input.rules, source, Destination::Mirror);
    let mirroring = Mirroring { input, source, desired, related_to };
    match input.control_plane {
        None => mirroring.create(),
        Some(target) if Marks::of(target).is_mirror() || related_to.is_some() => mirroring.update(target),
        Some(intent) => mirroring.displace(intent),
    }
}

/// A workspace object, and the content that its mirror should have.
struct Mirroring<'a> {
    input: &'a PlanInput<'a>,
    source: &'a Object,
    desired: Value,
    /// The parents, if it is a related object.
    related_to: Option<&'a str>,
}

impl Mirroring<'_> {
    fn pair_status(&self, problem: Option<Problem>) -> PairStatus {
        self.input.pair_status(Some(State::Observed), problem)
    }

    fn desired_hash(&self) -> DesiredHash {
        DesiredHash::new(Part::Content, &self.desired)
    }

    /// The step that writes the desired content, unless it has been refused.
    fn content_step(&self, action: Up, write: Write) -> Option<Step> {
        self.input.offer(self.input.up(action, write).with_desired_hash(self.desired_hash()))
    }

    /// Adds the marks that make an object a mirror of the source.
    fn add_mirror_marks(&self, meta: &mut Meta) {
        meta.labels.entry(marks::MANAGEMENT_POLICY.into()).or_insert_with(|| Mode::Observed.as_str().into());
        meta.annotations.insert(marks::MIRRORED_UID.into(), self.source.meta.uid.clone());
        owner::set_labels(&mut meta.labels, self.source);
        service::record_ip_families(&self.input.rules.kind, self.source, &mut meta.annotations);
        if let Some(parents) = self.related_to {
            meta.labels.insert(marks::MANAGEMENT_POLICY.into(), Mode::Observed.as_str().into());
            meta.annotations.insert(marks::RELATED_TO.into(), parents.into());
        }
    }

    /// Records what the desired content hides. It is for an object that has that content.
    fn record_redaction(&self, meta: &mut Meta) {
        let hidden = redact::fields_in(self.input.rules, self.source);
        if hidden.is_empty() {
            meta.annotations.remove(marks::REDACTED);
        } else {
            meta.annotations.insert(marks::REDACTED.into(), hidden.join(","));
        }
        if !self.input.rules.redacted.is_empty() {
            redact::drop_manifests(&mut meta.annotations);
        }
    }

    /// `target` with the desired content and all of a mirror's marks, so that one write is enough.
    fn as_mirror(&self, target: &Object) -> Object {
        let mut mirror = content::replace(&self.input.rules.kind, target, self.desired.clone());
        self.add_mirror_marks(&mut mirror.meta);
        self.record_redaction(&mut mirror.meta);
        let problem = redact::exposed_in_saved_content(self.input.rules, target);
        marking::set_marks(self.input, &mut mirror.meta, &self.pair_status(problem));
        // With no subresource the status travels along, in a write that raises the generation.
        let raises_generation = target.meta.uid.is_empty() || mirror.body != target.body;
        if !self.input.status_subresource && raises_generation {
            let generation = target.meta.generation + 1;
            mirror.status = content::status::translate(self.source, true, generation, target.status.as_ref());
        }
        mirror
    }

    fn creation(&self) -> Write {
        let key = self.input.rules.scope().key_on(Side::ControlPlane, self.input.key);
        let meta = Meta { name: key.name().into(), namespace: key.namespace().into(), ..Meta::default() };
        request::create(&self.input.rules.kind, self.as_mirror(&Object { meta, ..Object::default() }))
    }

    fn create(&self) -> Decision {
        let step = match self.input.namespace_to_create(Side::ControlPlane) {
            Ok(None) => self.content_step(Up::CreateMirror, self.creation()),
            Ok(Some(namespace)) => self.input.offer(self.input.up(Up::CreateNamespace, namespace)),
            Err(problem) => return Decision::new(self.pair_status(Some(problem)), None),
        };
        Decision::new(self.pair_status(None), step)
    }

    fn update(&self, mirror: &Object) -> Decision {
        let (input, kind) = (self.input, &self.input.rules.kind);
        let mut pair_status = self.pair_status(redact::exposed_in_saved_content(input.rules, mirror));
        // With the finalizer on, our own delete could later pass for a wish to delete the workspace object.
        if self.must_be_replaced(mirror) && !mirror.has_finalizer(marks::OBJECT_FINALIZER) {
            if Marks::of(mirror).displaced.is_some() {
                // Replacing takes two writes, and a crash between them would lose what was saved.
                pair_status.problem = Some(cannot_replace(pair_status.problem));
            } else {
                let delete = input.up(Up::ReplaceMirror, request::delete_mirror(kind, mirror));
                if let Some(step) = input.offer(delete.after(LiveCheck::Replaceable(self.creation()))) {
                    return Decision::new(pair_status, Some(step));
                }
            }
        }

        let in_step = content::of(kind, mirror, Side::ControlPlane) == self.desired
            || input.last_applied.covers(self.desired_hash(), mirror);
        if !in_step
            && let Some(step) =
                self.content_step(Up::UpdateMirror, request::replace(kind, self.as_mirror(mirror)))
        {
            return Decision::new(pair_status, Some(step));
        }
        if let Some(step) = status::copy(input, mirror, self.source, in_step) {
            return Decision::new(pair_status, Some(step));
        }
        let mut meta = mirror.meta.clone();
        self.add_mirror_marks(&mut meta);
        if in_step {
            self.record_redaction(&mut meta);
        }
        let step = marking::mark_from(input, mirror, meta, &pair_status);
        Decision::new(pair_status, step)
    }

    fn was_invalid(&self, action: Up) -> bool {
        self.input
            .tried(Action::Up(action))
            .and_then(TriedStep::refusal)
            .is_some_and(|refusal| refusal.invalid)
    }

    /// Whether only a new mirror could take the source's content or status.
    fn must_be_replaced(&self, mirror: &Object) -> bool {
        // A status that even a fresh mirror refuses would have it replaced for ever.
        let had_status = mirror.meta.managed_fields.iter().any(|entry| entry.subresource == "status");
        self.was_invalid(Up::UpdateMirror)
            || (self.was_invalid(Up::Status) || self.was_invalid(Up::PartialStatus)) && had_status
            || service::stays_headless(&self.input.rules.kind, mirror, self.source)
    }

    /// `intent` is somebody's work. It is saved in the write that overwrites it, or not overwritten.
    fn displace(&self, intent: &Object) -> Decision {
        let mut mirror = self.as_mirror(intent);
        match self.saved_content(intent) {
            Ok(saved) => {
                // An earlier saved intent is older than whatever overwrote it, and is not lost.
                mirror.meta.annotations.entry(marks::DISPLACED.into()).or_insert(saved);
            }
            Err(why) if !content::says_the_same(self.input.rules, intent, self.source) => {
                return marking::leave_alone(self.input, intent, Some(shadowed(why)));
            }
            // Overwriting it loses nothing.
            Err(_) => {}
        }
        if self.was_invalid(Up::Displace) {
            return marking::leave_alone(self.input, intent, Some(shadowed("it cannot be updated to match")));
        }
        match self.content_step(Up::Displace, request::replace(&self.input.rules.kind, mirror)) {
            Some(step) => Decision::new(self.pair_status(None), Some(step)),
            None => marking::leave_alone(self.input, intent, None),
        }
    }

    /// The value for the `displaced` annotation, or why there cannot be one.
    fn saved_content(&self, intent: &Object) -> Result<String, &'static str> {
        if self.input.rules.is_secret() {
            return Err("a Secret's values cannot be saved in an annotation");
        }
        if !redact::fields_in(self.input.rules, intent).is_empty() {
            return Err("its redacted fields cannot be saved in an annotation");
        }
        let saved = content::of(&self.input.rules.kind, intent, Side::Workspace).to_string();
        if saved.len() > SAVE_LIMIT {
            return Err("it is over 64 KiB, too large to save");
        }
        Ok(saved)
    }
}

fn cannot_replace(refusal: Option<Problem>) -> Problem {
    let why = refusal.map(|refusal| format!(" ({})", refusal.message)).unwrap_or_default();
    let message = format!(
        "the mirror must be replaced but holds displaced content; save that and delete the mirror{why}"
    );
    Problem::new(ProblemReason::Rejected, message)
}

fn shadowed(why: &str) -> Problem {
    let message = format!(
        "the control-plane object differs from the observed workspace object, and {why}; label it \
         {0}=observed to have it overwritten, or label the workspace object {0}=full",
        marks::MANAGEMENT_POLICY
    );
    Problem::new(ProblemReason::Shadowed, message)
}
