//! The facts that `explain` shows. The field names are those of `-o json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::deletion;
use crate::{
    api::{
        KindRef, Mode, ObjectRef, OrphanReason, Problem, ProblemReason, ReconcilePolicy, State, SyncPolicy,
        marks,
    },
    cli::{Failure, diff, lookup::PolicyPair, output::ProblemOutput},
    object::{Object, Side},
    ownership::{AdmissionDecision, ClientType, Manager, Metadata, OwnershipRules, RequestEffect},
    plan::{
        Behaviour, Label,
        related::{self, RelatedRole},
    },
    preview::Preview,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub policy: String,
    #[serde(flatten)]
    pub object: ObjectRef,
    pub control_plane: Option<SideOutput>,
    pub workspace: Option<SideOutput>,
    /// Absent if the workspace could not be seen.
    pub matrix: Option<MatrixRow>,
    pub out_of_scope: Option<&'static str>,
    /// The mode that the pair needs and the kind lacks.
    pub mode_left_out: Option<&'static str>,
    /// Why the workspace object's `full` label does not count.
    pub inherited: Option<String>,
    /// What it is to its parents, if any brings it into scope.
    pub related: Option<String>,
    /// The SyncFanOut that writes the source.
    pub fan_out: Option<String>,
    pub state: Option<&'static str>,
    pub reconcile_policy: Option<ReconcilePolicy>,
    pub manager: Option<ManagerOutput>,
    pub editors: Vec<Editor>,
    pub problem: Option<ProblemOutput>,
    pub deletion_waits_for: Vec<String>,
    /// What the operator has yet to do.
    pub pending: Vec<&'static str>,
    pub suspended: bool,
    /// Absent unless both sides exist.
    pub diff: Option<String>,
    /// Set if only the control-plane object could be read.
    pub not_seen: Option<String>,
}

#[derive(Serialize)]
pub struct SideOutput {
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    pub labels: BTreeMap<String, String>,
    pub deleting: bool,
    pub displaced: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MatrixRow {
    pub control_plane: &'static str,
    pub workspace: &'static str,
    pub behaviour: &'static str,
    pub meaning: &'static str,
}

#[derive(Serialize)]
pub struct ManagerOutput {
    pub name: String,
    pub url: Option<String>,
}

#[derive(Serialize)]
pub struct Editor {
    pub client: &'static str,
    pub edit: &'static str,
    pub delete: &'static str,
    pub reason: Option<String>,
}

impl Explanation {
    pub fn of_pair(
        target: &PolicyPair,
        policy: &SyncPolicy,
        preview: Preview,
        rules: &OwnershipRules,
    ) -> Self {
        let [control_plane, workspace] = Side::BOTH.map(|side| target.pair.object(side));
        let state = preview.pair_status.state;
        let source = if state == Some(State::Observed) { workspace } else { control_plane.or(workspace) };
        // Only a running operator can see a contest.
        let marked = control_plane.and_then(|object| Problem::parse(object.annotation(marks::PROBLEM)?));
        let contested = marked.filter(|problem| problem.reason == ProblemReason::Contested);
        let related = describe_role(&target.snapshot.ask(&target.pair, related::role));
        let mode = Behaviour::of(control_plane, workspace).mode();
        let mode_left_out = mode.filter(|mode| {
            !target.allows(*mode) && related.is_none() && target.snapshot.rules().is_in_spec()
        });
        let mut matrix = MatrixRow::new(target);
        if mode_left_out.is_some() || target.exclusion().is_some() {
            matrix.meaning = "this row does not apply, and nothing crosses";
        }
        let mut reconcile_policy = None;
        if state == Some(State::Full) {
            reconcile_policy = Some(target.snapshot.ask(&target.pair, |input| input.reconcile_policy()));
        }
        Self {
            policy: target.policy().into(),
            object: target.object_ref(),
            control_plane: control_plane.map(SideOutput::new),
            workspace: workspace.map(SideOutput::new),
            matrix: Some(matrix),
            out_of_scope: target.exclusion(),
            mode_left_out: mode_left_out.map(Mode::as_str),
            inherited: inheritance(control_plane, workspace),
            related,
            fan_out: control_plane.and_then(|source| source.label(marks::FAN_OUT)).map(String::from),
            state: state.map(State::as_str),
            reconcile_policy,
            manager: source.and_then(|source| manager(source, rules)),
            editors: control_plane.map(|object| editors(object, rules)).unwrap_or_default(),
            deletion_waits_for: deletion::waits_of_pair(target, policy, &preview),
            problem: preview.pair_status.problem.or(contested).map(ProblemOutput::from),
            pending: preview.steps.iter().map(|step| step.action.describe()).collect(),
            suspended: target.snapshot.rules().suspend,
            diff: diff::of_sides(target.snapshot.rules(), &target.pair),
            not_seen: None,
        }
    }

    /// What the operator last wrote on the object. `obstacle` is why no more could be read.
    pub fn of_control_plane_object(
        kind: &KindRef,
        object: &Object,
        rules: &OwnershipRules,
        obstacle: &Failure,
    ) -> Self {
        let (namespace, name) = (object.meta.namespace.clone(), object.meta.name.clone());
        let obstacle = obstacle.to_string();
        let obstacle = obstacle.lines().next().unwrap_or_default();
        Self {
            policy: object.label(marks::POLICY).unwrap_or_default().into(),
            object: ObjectRef { kind: kind.clone(), namespace, name },
            control_plane: Some(SideOutput::new(object)),
            workspace: None,
            matrix: None,
            out_of_scope: None,
            mode_left_out: None,
            inherited: object.annotation(marks::INHERITED).map(|_| RECORDED_AS_INHERITED.into()),
            related: object.annotation(marks::RELATED_TO).map(mirrored_for),
            fan_out: object.label(marks::FAN_OUT).map(String::from),
            state: Metadata::from(object).state().map(State::as_str),
            reconcile_policy: None,
            manager: manager(object, rules),
            editors: editors(object, rules),
            problem: object.annotation(marks::PROBLEM).map(ProblemOutput::from_annotation),
            deletion_waits_for: deletion::waits_of_source(object),
            pending: Vec::new(),
            suspended: false,
            diff: None,
            not_seen: Some(format!("the policy's settings and the workspace object: {obstacle}")),
        }
    }
}

fn describe_role(role: &RelatedRole) -> Option<String> {
    match role {
        RelatedRole::Unrelated => None,
        RelatedRole::Input => {
            Some("an input: it goes down before its parents, and stays until it is deleted".into())
        }
        RelatedRole::Output(output) => Some(mirrored_for(&output.parents)),
        RelatedRole::FormerOutput => {
            Some("its workspace object, its last parent or its proof is gone, so it will be deleted".into())
        }
    }
}

fn mirrored_for(parents: &str) -> String {
    format!("mirrored for {parents}; it never becomes a source")
}

const RECORDED_AS_INHERITED: &str =
    "the workspace object's full label came from another object, so it does not count";

fn inheritance(control_plane: Option<&Object>, workspace: Option<&Object>) -> Option<String> {
    if Label::of(workspace) == Label::of_workspace(control_plane, workspace) {
        return None;
    }
    Some(match workspace?.controller() {
        Some(owner) => format!(
            "its full label is that of its owner, {} {}, so it does not count",
            owner.kind, owner.name
        ),
        None => format!("{RECORDED_AS_INHERITED}; `syncer adopt` makes it the object's own"),
    })
}

impl SideOutput {
    fn new(object: &Object) -> Self {
        Self {
            namespace: object.meta.namespace.clone(),
            labels: object.meta.labels.clone(),
            deleting: object.is_deleting(),
            displaced: object.annotation(marks::DISPLACED).is_some(),
        }
    }
}

impl MatrixRow {
    fn new(target: &PolicyPair) -> Self {
        let [control_plane, workspace] = Side::BOTH.map(|side| target.pair.object(side));
        let name = |label| match label {
            Label::NoObject => "no object",
            Label::Unset => "no label",
            Label::Full => "full",
            Label::Observed => "observed",
            Label::Invalid => "invalid label",
        };
        let (behaviour, meaning) = match Behaviour::of(control_plane, workspace) {
            Behaviour::Full(_) => ("full", "content goes down, and status comes up"),
            Behaviour::Observe => {
                ("observe", "content and status come up, and the workspace is never written to")
            }
            Behaviour::Orphaned(reason) => ("orphaned", orphan_remedy(reason, target.allows(Mode::Full))),
            Behaviour::Inert => ("none", "an invalid label never provisions"),
        };
        let is_inherited = inheritance(control_plane, workspace).is_some();
        let workspace =
            if is_inherited { "no label (its full is inherited)" } else { name(Label::of(workspace)) };
        Self { control_plane: name(Label::of(control_plane)), workspace, behaviour, meaning }
    }
}

fn orphan_remedy(reason: OrphanReason, allows_full: bool) -> &'static str {
    match reason {
        OrphanReason::MissingInWorkspace if allows_full => {
            "MissingInWorkspace: resolve it with `orphans --delete` or `orphans --provision`"
        }
        OrphanReason::MissingInWorkspace => "MissingInWorkspace: resolve it with `orphans --delete`",
        OrphanReason::MissingInControlPlane if allows_full => {
            "MissingInControlPlane: resolve it with `adopt` or `observe`"
        }
        OrphanReason::MissingInControlPlane => "MissingInControlPlane: resolve it with `observe`",
    }
}

fn manager(object: &Object, rules: &OwnershipRules) -> Option<ManagerOutput> {
    let metadata = Metadata::from(object);
    let manager = Manager::of(&metadata)?;
    Some(ManagerOutput { name: manager.to_string(), url: manager.url(&rules.links) })
}

fn editors(object: &Object, rules: &OwnershipRules) -> Vec<Editor> {
    let metadata = Metadata::from(object);
    let editor = |(name, client)| {
        let decide = |effect| match rules.decide(&metadata, client, effect) {
            AdmissionDecision::Allow => ("allowed", None),
            AdmissionDecision::Warn(reason) => ("warned", Some(reason)),
            AdmissionDecision::Deny(reason) => ("denied", Some(reason)),
        };
        let ((edit, edit_reason), (delete, delete_reason)) =
            (decide(RequestEffect::Edit), decide(RequestEffect::Delete));
        Editor { client: name, edit, delete, reason: edit_reason.or(delete_reason) }
    };
    [("Web UI", ClientType::WebUi), ("kubectl", ClientType::Kubectl), ("other clients", ClientType::Other)]
        .map(editor)
        .into()
}
