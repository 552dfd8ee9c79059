//! The events about one pair. Each marks a transition, so routine syncs make none.

use k8s_openapi::api::core::v1::ObjectReference;

use super::{environment::Environment, state::PairState, step_loop::PairObjects};
use crate::{
    api::{
        Mode, OrphanReason, ProblemReason,
        marks::{self, HoldReason, Marks},
    },
    cluster::{Event, Severity},
    metrics,
    object::{Key, Object, Side},
    plan::{self, Action, Behaviour, Down, PairStatus, Step, Up},
};

fn normal(reason: &'static str, note: impl Into<String>) -> Event {
    Event { severity: Severity::Normal, reason, note: note.into() }
}

fn warning(reason: &'static str, note: impl Into<String>) -> Event {
    Event { severity: Severity::Warning, reason, note: note.into() }
}

pub(super) struct PairEvents<'a> {
    env: &'a Environment,
    pair: &'a PairObjects,
}

impl<'a> PairEvents<'a> {
    pub fn new(env: &'a Environment, pair: &'a PairObjects) -> Self {
        Self { env, pair }
    }

    fn status_key(&self) -> Key {
        self.pair.status_key(self.env.kind.rules.scope())
    }

    /// `step` has been sent, and `result` is the server's answer. The pair is still as it was before.
    pub fn step_done(&self, step: &Step, result: &Object, state: &PairState) {
        match step.action() {
            Action::Up(Up::Adopt) => self.on_object(&normal("Adopted", "the control plane is now the truth")),
            Action::Down(Down::Detach) => {
                self.on_object(&normal("Detached", "the workspace copy stays, relabelled observed"));
            }
            Action::Down(Down::Recreate) => self.recreated(),
            // A contest has an event of its own.
            Action::Down(Down::Update) if state.contest.problem().is_none() => {
                let is_repair = step.desired_hash().is_some_and(|desired| state.contest.is_repair(desired));
                if let Some(before) = self.pair.object(Side::Workspace)
                    && let Some(note) = plan::drift(before, result, is_repair)
                {
                    self.on_object(&normal("DriftRepaired", note));
                }
            }
            Action::Up(Up::Mark | Up::Displace | Up::UpdateMirror) => self.marks_changed(result),
            _ => {}
        }
    }

    pub fn recreated(&self) {
        metrics::count_recreated(&self.env.kind.rules.identity.policy);
        let note = "the workspace copy was missing, and has been made again with a new UID; what the old one \
                    stood for may be lost";
        let event = warning("Recreated", note);
        self.log(&event);
        self.on_object(&event);
    }

    /// With no `hold`, it is the deletion guard that holds it.
    pub fn deletion_held(&self, hold: Option<HoldReason>) {
        let (rules, key) = (&self.env.kind.rules, self.status_key());
        let why =
            hold.map_or("too many deletions are waiting for the policy's deletionGuard", HoldReason::explain);
        let mut command = format!("syncer deletions {} --kind {}", rules.identity.policy, rules.kind);
        if !key.namespace().is_empty() {
            command = format!("{command} -n {}", key.namespace());
        }
        let mut note = format!(
            "the workspace copy is kept, because {why}; to delete it, run: {command} --name {} --approve; to put \
             the source back, run that with --undo",
            key.name()
        );
        if hold.is_some_and(HoldReason::can_be_allowed) {
            note = format!("{note}; the annotation {}=true confirms the deletion too", marks::ALLOW_DELETION);
        }
        let event = warning("DeletionHeld", note);
        self.log(&event);
        // A terminating namespace accepts no new events.
        if self.pair.namespaces.control_plane.as_deref().is_some_and(Object::is_deleting) {
            self.on_policy(&event);
        } else {
            self.on_object(&event);
        }
    }

    fn marks_changed(&self, after: &Object) {
        let Some(before) = self.pair.object(Side::ControlPlane) else { return };
        let (had, has) = (Marks::of(before), Marks::of(after));
        if has.hold.is_some() && has.hold != had.hold {
            self.deletion_held(has.hold);
        }
        if had.has_finalizer
            && !has.has_finalizer
            && Behaviour::of(Some(before), self.pair.object(Side::Workspace)) == Behaviour::Observe
        {
            self.on_object(&normal("HandedBack", "the workspace is now the truth"));
        }
        if had.displaced.is_none() && has.displaced.is_some() {
            let note = format!(
                "this is now a mirror; its earlier content is saved in the annotation {}",
                marks::DISPLACED
            );
            self.on_object(&warning("Displaced", note));
        }
    }

    pub fn status_changed(&self, before: &PairStatus, after: &PairStatus) {
        if let Some(event) = self.orphan_event(before, after) {
            self.log(&event);
            self.on_policy(&event);
            self.on_object(&event);
        }
        if let Some(problem) = &after.problem
            && before.problem.as_ref().is_none_or(|known| known.reason != problem.reason)
        {
            let event = warning(problem.reason.as_str(), &problem.message);
            self.log(&event);
            if self.pair.objects.control_plane.is_none() || problem.reason == ProblemReason::ClaimedElsewhere
            {
                self.on_policy(&event);
            } else {
                self.on_object(&event);
            }
        }
    }

    fn orphan_event(&self, before: &PairStatus, after: &PairStatus) -> Option<Event> {
        let earlier_reason = before.orphan.map(|orphan| orphan.reason);
        match after.orphan {
            Some(orphan) if earlier_reason != Some(orphan.reason) => {
                Some(warning("Orphaned", format!("{}; {}", orphan.reason, self.orphan_remedy(orphan.reason))))
            }
            Some(_) => None,
            None => {
                // An orphan that merely left scope is not resolved.
                let is_resolved = after.state.is_some() || self.pair.objects.iter().all(Option::is_none);
                if earlier_reason.is_none() || !is_resolved {
                    return None;
                }
                Some(normal("OrphanResolved", "no longer an orphan"))
            }
        }
    }

    /// Only what the kind's `modes` allow is a remedy.
    fn orphan_remedy(&self, reason: OrphanReason) -> &'static str {
        // An input's kind need not be in the spec at all.
        let rules = &self.env.kind.rules;
        let allows = |mode| rules.modes.contains(&mode) || mode == Mode::Full && !rules.is_in_spec();
        let is_handed_back = Marks::of(self.pair.object(Side::ControlPlane)).handed_back.is_some();
        match reason {
            OrphanReason::MissingInWorkspace if allows(Mode::Full) && is_handed_back => {
                "the workspace took its copy back; delete it, or run syncer orphans --provision"
            }
            OrphanReason::MissingInWorkspace if allows(Mode::Full) => {
                "delete the mirror, or label it full to provision it"
            }
            OrphanReason::MissingInWorkspace => {
                "delete the mirror, or create the object in the workspace again"
            }
            OrphanReason::MissingInControlPlane if !allows(Mode::Full) => {
                "label it observed in the workspace"
            }
            OrphanReason::MissingInControlPlane if !allows(Mode::Observed) => {
                "create it in the control plane, or remove its label in the workspace"
            }
            OrphanReason::MissingInControlPlane => {
                "create it in the control plane, or label it observed in the workspace"
            }
        }
    }

    pub fn unknown_reconcile_policy(&self, value: &str) {
        let note = format!(
            "{} is {value:?} on the object or its namespace and counts as unset, so a deletion would be held; use manage, skip or detach-on-delete",
            marks::RECONCILE_POLICY
        );
        self.on_object(&warning("InvalidReconcilePolicy", note));
    }

    fn on_object(&self, event: &Event) {
        let Some(object) = self.pair.object(Side::ControlPlane) else { return };
        let (kind, meta) = (&self.env.kind.rules.kind, &object.meta);
        let regarding = ObjectReference {
            api_version: Some(kind.api_version.clone()),
            kind: Some(kind.kind.clone()),
            namespace: Some(meta.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(meta.name.clone()),
            uid: Some(meta.uid.clone()),
            ..ObjectReference::default()
        };
        self.env.kind.clusters.events.record(regarding, event);
    }

    fn on_policy(&self, event: &Event) {
        let context = &self.env.context;
        let note = format!("{} {}: {}", self.env.kind.rules.kind.kind, self.status_key(), event.note);
        context.events.record(context.reference.clone(), &Event { note, ..*event });
    }

    fn log(&self, event: &Event) {
        let rules = &self.env.kind.rules;
        let (policy, kind, object) = (&rules.identity.policy, &rules.kind, self.status_key());
        match event.severity {
            Severity::Normal => {
                tracing::info!(%policy, %kind, %object, reason = event.reason, "{}", event.note)
            }
            Severity::Warning => {
                tracing::warn!(%policy, %kind, %object, reason = event.reason, "{}", event.note)
            }
        }
    }
}
