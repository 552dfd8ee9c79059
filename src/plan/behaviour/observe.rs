//! An observed pair: the control plane holds a mirror. Nothing here can write to the workspace.

use serde_json::Value;

use crate::{
    api::{Mode, Problem, ProblemReason, State, marks},
    object::{Meta, Object, Side, Write},
    plan::{
        content::{self, argocd, builtin, status},
        input::{Decision, PairStatus, PlanInput},
        last_applied::{DesiredHash, Part},
        marking,
        matrix::Label,
        request,
        step::{Action, LiveCheck, Up},
    },
};

/// The most content that the `displaced` annotation holds.
const SAVE_LIMIT: usize = 64 * 1024;

pub fn decide(input: &PlanInput<'_>, source: &Object) -> Decision {
    let mut wanted = content::of(&input.rules.kind, source, Side::ControlPlane);
    argocd::protect(&mut wanted);
    let mirror = Mirror { input, source, wanted };
    match input.control_plane {
        None => mirror.create(),
        Some(target)
            if target.annotation(marks::MIRRORED_UID).is_some()
                || Label::of(Some(target)) == Label::Observed =>
        {
            mirror.update(target)
        }
        Some(intent) => mirror.displace(intent),
    }
}

struct Mirror<'a> {
    input: &'a PlanInput<'a>,
    source: &'a Object,
    wanted: Value,
}

impl Mirror<'_> {
    fn pair_status(&self, problem: Option<Problem>) -> PairStatus {
        self.input.pair_status(Some(State::Observed), problem)
    }

    fn desired_hash(&self) -> DesiredHash {
        DesiredHash::new(Part::Content, &self.wanted)
    }

    /// Adds the marks that make an object a mirror of the source.
    fn label(&self, meta: &mut Meta) {
        meta.labels.entry(marks::MANAGEMENT_POLICY.into()).or_insert_with(|| Mode::Observed.as_str().into());
        meta.annotations.insert(marks::MIRRORED_UID.into(), self.source.meta.uid.clone());
        content::set_owner_labels(&mut meta.labels, Some(self.source));
    }

    /// `target` as a mirror, in one write.
    fn over(&self, target: &Object) -> Object {
        let mut mirror = content::replace(&self.input.rules.kind, target, self.wanted.clone());
        self.label(&mut mirror.meta);
        marking::set_marks(self.input, &mut mirror.meta, &self.pair_status(None));
        // With no subresource the status travels along, in a write that raises the generation.
        if !self.input.status_subresource && (target.meta.uid.is_empty() || mirror.body != target.body) {
            mirror.status =
                status::translate(self.source, true, target.meta.generation + 1, target.status.as_ref());
        }
        mirror
    }

    fn creation(&self) -> Write {
        let key = self.input.rules.scope().key_on(Side::ControlPlane, self.input.key);
        let meta = Meta { name: key.name().into(), namespace: key.namespace().into(), ..Meta::default() };
        request::create(&self.input.rules.kind, self.over(&Object { meta, ..Object::default() }))
    }

    fn create(&self) -> Decision {
        let step = match self.input.namespace_to_create(Side::ControlPlane) {
            Ok(None) => {
                self.input.up(Up::CreateMirror, self.creation()).with_desired_hash(self.desired_hash())
            }
            Ok(Some(namespace)) => self.input.up(Up::CreateNamespace, namespace),
            Err(problem) => return Decision::new(self.pair_status(Some(problem)), None),
        };
        Decision::new(self.pair_status(None), self.input.offer(step))
    }

    fn update(&self, target: &Object) -> Decision {
        let (input, kind) = (self.input, &self.input.rules.kind);
        let in_step = content::of(kind, target, Side::ControlPlane) == self.wanted
            || input.last_applied.covers(self.desired_hash(), target);
        let mut pair_status = self.pair_status(None);
        let mut replacement = None;
        // With the finalizer on, our own delete could later pass for a wish to delete the workspace object.
        if self.is_immutable(target) && !target.has_finalizer(marks::OBJECT_FINALIZER) {
            if target.annotation(marks::DISPLACED).is_some() {
                // Replacing takes two writes, and a crash between them would lose what was saved.
                let why =
                    pair_status.problem.map(|refused| format!(" ({})", refused.message)).unwrap_or_default();
                let message = format!(
                    "the mirror must be replaced but holds displaced content; save that and delete the mirror{why}"
                );
                pair_status.problem = Some(Problem::new(ProblemReason::Rejected, message));
            } else {
                let step = input.up(Up::ReplaceMirror, request::delete_mirror(kind, target));
                replacement = input.offer(step.after(LiveCheck::Replaceable(self.creation())));
            }
        }
        let update = || {
            input.offer(
                input
                    .up(Up::UpdateMirror, request::replace(kind, self.over(target)))
                    .with_desired_hash(self.desired_hash()),
            )
        };
        let step = replacement
            .or_else(|| if in_step { None } else { update() })
            .or_else(|| status::copy(input, target, self.source, in_step))
            .or_else(|| {
                let mut meta = target.meta.clone();
                self.label(&mut meta);
                marking::mark_from(input, target, meta, &pair_status)
            });
        Decision::new(pair_status, step)
    }

    /// Whether only a new mirror could take the source's content or status.
    fn is_immutable(&self, target: &Object) -> bool {
        let invalid = |action| self.input.refusal(Action::Up(action)).is_some_and(|refusal| refusal.invalid);
        // A status that even a fresh mirror refuses would have it replaced for ever.
        let had_status = || target.meta.managed_fields.iter().any(|entry| entry.subresource == "status");
        invalid(Up::UpdateMirror)
            || invalid(Up::Status) && had_status()
            || builtin::stays_headless(&self.input.rules.kind, target, self.source)
    }

    /// `intent` is somebody's work. It is saved in the write that overwrites it, or not overwritten.
    fn displace(&self, intent: &Object) -> Decision {
        let (input, kind) = (self.input, &self.input.rules.kind);
        let saved = content::of(kind, intent, Side::Workspace).to_string();
        let unsaveable = match kind.group_kind() {
            builtin::SECRET => Some("a Secret's values cannot be saved in an annotation"),
            _ => (saved.len() > SAVE_LIMIT).then_some("it is over 64 KiB, too large to save"),
        };
        let differs = || {
            let mut own = content::of(kind, intent, Side::ControlPlane);
            argocd::protect(&mut own);
            own != self.wanted
        };
        let immutable = input.refusal(Action::Up(Up::Displace)).filter(|refusal| refusal.invalid);
        let obstacle =
            unsaveable.filter(|_| differs()).or(immutable.map(|_| "it cannot be updated to match"));
        if obstacle.is_none() {
            let mut mirror = self.over(intent);
            if unsaveable.is_none() {
                // An earlier saved intent is older than whatever overwrote it, and is not lost.
                mirror.meta.annotations.entry(marks::DISPLACED.into()).or_insert(saved);
            }
            if let Some(step) = input.offer(
                input.up(Up::Displace, request::replace(kind, mirror)).with_desired_hash(self.desired_hash()),
            ) {
                return Decision::new(self.pair_status(None), Some(step));
            }
        }
        let shadowed = obstacle.map(|why| {
            let message = format!(
                "the control-plane object differs from the observed workspace object, and {why}; label it \
                 {0}=observed to have it overwritten, or label the workspace object {0}=full",
                marks::MANAGEMENT_POLICY
            );
            Problem::new(ProblemReason::Shadowed, message)
        });
        let pair_status = input.pair_status(None, shadowed);
        let step = marking::mark(input, intent, &pair_status);
        Decision::new(pair_status, step)
    }
}
