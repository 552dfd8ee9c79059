//! The events of one pass: each marks a transition, so routine syncs make none.

use k8s_openapi::api::core::v1::ObjectReference;

use super::views::KindCaches;
use crate::{
    api::{OrphanReason, ProblemReason, marks},
    cluster::{Event, Severity},
    object::{Key, Object},
    plan::{Action, Down, PairStatus, Step, Up},
};

fn event(severity: Severity, reason: &'static str, note: impl Into<String>) -> Event {
    Event { severity, reason, note: note.into() }
}

/// Events about one pair.
pub struct PairEvents<'a> {
    pub views: &'a KindCaches,
    /// The pair's place, as the status lists it.
    pub at: &'a Key,
    pub control_plane: Option<&'a Object>,
}

impl PairEvents<'_> {
    fn on_object(&self, event: &Event) {
        let Some(object) = self.control_plane else { return };
        let (kind, meta) = (&self.views.rules.kind, &object.meta);
        let regarding = ObjectReference {
            api_version: Some(kind.api_version.clone()),
            kind: Some(kind.kind.clone()),
            namespace: Some(meta.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(meta.name.clone()),
            uid: Some(meta.uid.clone()),
            ..ObjectReference::default()
        };
        self.views.cluster_pair.events.record(regarding, event);
    }

    fn on_policy(&self, event: &Event) {
        let shared = &self.views.cluster_pair.shared;
        let note = format!("{} {}: {}", self.views.rules.kind.kind, self.at, event.note);
        shared.events.record(shared.policy.clone(), &Event { note, ..*event });
    }

    fn log(&self, event: &Event) {
        let rules = &self.views.rules;
        let (policy, kind, object) = (&rules.identity.policy, &rules.kind, self.at);
        match event.severity {
            Severity::Normal => {
                tracing::info!(%policy, %kind, %object, reason = event.reason, "{}", event.note)
            }
            Severity::Warning => {
                tracing::warn!(%policy, %kind, %object, reason = event.reason, "{}", event.note)
            }
        }
    }

    /// `step` has been carried out. The control-plane object is as it was before; `after` is the result.
    pub fn wrote(&self, step: &Step, after: Option<&Object>, observed: bool) {
        let Some(before) = self.control_plane else { return };
        if step.action() == Action::Up(Up::Adopt) {
            self.on_object(&event(Severity::Normal, "Adopted", "the control plane is now the truth"));
        }
        if step.action() == Action::Down(Down::Detach) {
            self.on_object(&event(
                Severity::Normal,
                "Detached",
                "the workspace copy stays, relabelled observed",
            ));
        }
        let Some(after) =
            after.filter(|_| matches!(step.action(), Action::Up(Up::Mark | Up::Displace | Up::UpdateMirror)))
        else {
            return;
        };
        if observed
            && before.has_finalizer(marks::OBJECT_FINALIZER)
            && !after.has_finalizer(marks::OBJECT_FINALIZER)
        {
            self.on_object(&event(Severity::Normal, "HandedBack", "the workspace is now the truth"));
        }
        if before.annotation(marks::DISPLACED).is_none() && after.annotation(marks::DISPLACED).is_some() {
            let note = format!(
                "this is now a mirror; its earlier content is saved in the annotation {}",
                marks::DISPLACED
            );
            self.on_object(&event(Severity::Warning, "Displaced", note));
        }
    }

    /// The pair's standing has gone from `before` to `after`. `gone` says that neither side exists.
    pub fn moved(&self, before: &PairStatus, after: &PairStatus, gone: bool) {
        let orphanhood =
            match (before.orphan.map(|orphan| orphan.reason), after.orphan.map(|orphan| orphan.reason)) {
                (was, Some(reason)) if was != Some(reason) => {
                    let remedy = match reason {
                        OrphanReason::MissingInWorkspace => {
                            "delete the mirror, or label it full to provision it"
                        }
                        OrphanReason::MissingInControlPlane => {
                            "create it in the control plane, or label it observed in the workspace"
                        }
                    };
                    Some(event(Severity::Warning, "Orphaned", format!("{reason}; {remedy}")))
                }
                // An orphan that merely left scope is not resolved.
                (Some(_), None) if gone || after.state.is_some() => {
                    Some(event(Severity::Normal, "OrphanResolved", "no longer an orphan"))
                }
                _ => None,
            };
        if let Some(event) = orphanhood {
            self.log(&event);
            self.on_policy(&event);
            self.on_object(&event);
        }
        let known = before.problem.as_ref().map(|problem| problem.reason);
        if let Some(problem) = after.problem.as_ref().filter(|problem| Some(problem.reason) != known) {
            let event = event(Severity::Warning, problem.reason.as_str(), &problem.message);
            self.log(&event);
            match self.control_plane.is_none() || problem.reason == ProblemReason::ClaimedElsewhere {
                true => self.on_policy(&event),
                false => self.on_object(&event),
            }
        }
    }

    pub fn unknown_reconcile_policy(&self, value: &str) {
        let note = format!(
            "{} is {value:?} on the object or its namespace and counts as unset; use manage, skip or detach-on-delete",
            marks::RECONCILE_POLICY
        );
        self.on_object(&event(Severity::Warning, "InvalidReconcilePolicy", note));
    }
}
