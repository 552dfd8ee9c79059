//! `syncer explain`: why one object is as it is.

use std::{collections::BTreeMap, process::ExitCode};

use serde::Serialize;

use crate::cli::{
    Failure, diff, home,
    lookup::{self, PolicyPair},
    output::{self, BAD, BOLD, PLAIN, ProblemOutput, Text, cell},
    ownership_flags::RuleArgs,
};
use crate::{
    api::{Mode, ObjectRef, OrphanReason, Problem, ProblemReason, ReconcilePolicy, State, SyncPolicy, marks},
    object::{Object, Side},
    ownership::{AdmissionDecision, ClientType, Manager, Metadata, OwnershipRules, RequestEffect},
    plan::{self, Behaviour, Down, Label},
    sync::Preview,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer explain postgres/orders -n team-a
  syncer explain deploy web -n team-a --argocd-url https://argocd.example.com -o json")]
pub struct Args {
    #[command(flatten)]
    target: lookup::Args,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    home: home::Args,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    policy: String,
    #[serde(flatten)]
    object: ObjectRef,
    control_plane: Option<SideOutput>,
    workspace: Option<SideOutput>,
    matrix: MatrixRow,
    out_of_scope: Option<&'static str>,
    /// The mode that the pair needs and the kind lacks.
    mode_left_out: Option<&'static str>,
    state: Option<&'static str>,
    reconcile_policy: Option<ReconcilePolicy>,
    manager: Option<ManagerOutput>,
    editors: Vec<Editor>,
    problem: Option<ProblemOutput>,
    deletion_waits_for: Vec<String>,
    /// What the operator has yet to do.
    pending: Vec<&'static str>,
    suspended: bool,
    /// Absent unless both sides exist.
    diff: Option<String>,
}

#[derive(Serialize)]
struct SideOutput {
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    labels: BTreeMap<String, String>,
    deleting: bool,
    displaced: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MatrixRow {
    control_plane: &'static str,
    workspace: &'static str,
    behaviour: &'static str,
    meaning: &'static str,
}

#[derive(Serialize)]
struct ManagerOutput {
    name: String,
    url: Option<String>,
}

#[derive(Serialize)]
struct Editor {
    client: &'static str,
    edit: &'static str,
    delete: &'static str,
    reason: Option<String>,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.open().await?;
        let target = self.target.find(&home, &lookup::Many::default()).await?;
        let Ok([mut target]) = <[PolicyPair; 1]>::try_from(target) else {
            return Err("name one object".into());
        };
        let preview = target.snapshot.preview(&mut target.pair).await?;
        let policies = home.policies().await?;
        let policy = home::select(&policies, Some(target.policy()))?[0];
        let explanation = Explanation::new(&target, policy, preview, &self.rules.into());
        self.output.render(&explanation, || explanation.text())?.print()?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Explanation {
    fn new(target: &PolicyPair, policy: &SyncPolicy, preview: Preview, rules: &OwnershipRules) -> Self {
        let [control_plane, workspace] = target.pair.objects.each_ref().map(Option::as_ref);
        let side = |object: &Object| SideOutput {
            namespace: object.meta.namespace.clone(),
            labels: object.meta.labels.clone(),
            deleting: object.is_deleting(),
            displaced: object.annotation(marks::DISPLACED).is_some(),
        };
        let (place, state) = (target.place(), preview.pair_status.state);
        let source = if state == Some(State::Observed) { workspace } else { control_plane.or(workspace) };
        let source = source.map(Metadata::from).unwrap_or_default();
        // Only a running operator can see a contest.
        let marked = control_plane.and_then(|object| Problem::parse(object.annotation(marks::PROBLEM)?));
        let contested = marked.filter(|problem| problem.reason == ProblemReason::Contested);
        let reconcile_policy = target.snapshot.ask(&target.pair, |pair| pair.reconcile_policy());
        let mode = Behaviour::of(control_plane, workspace).mode();
        let mode_left_out =
            mode.filter(|mode| !target.snapshot.rules().modes.contains(mode)).map(Mode::as_str);
        let mut matrix = MatrixRow::new(control_plane, workspace);
        if mode_left_out.is_some() || target.exclusion().is_some() {
            matrix.meaning = "this row does not apply, and nothing crosses";
        }
        Self {
            policy: target.policy().into(),
            object: ObjectRef {
                kind: target.kind().clone(),
                namespace: place.namespace().into(),
                name: place.name().into(),
            },
            control_plane: control_plane.map(side),
            workspace: workspace.map(side),
            matrix,
            out_of_scope: target.exclusion(),
            mode_left_out,
            state: state.map(State::as_str),
            reconcile_policy: (state == Some(State::Full)).then_some(reconcile_policy),
            manager: Manager::of(&source)
                .map(|tool| ManagerOutput { name: tool.to_string(), url: tool.url(&rules.links) }),
            editors: target
                .pair
                .object(Side::ControlPlane)
                .map(|object| editors(&Metadata::from(object), rules))
                .unwrap_or_default(),
            deletion_waits_for: deletion_waits_for(target, policy, &preview),
            problem: preview.pair_status.problem.or(contested).map(ProblemOutput::from),
            pending: preview.steps.iter().map(|step| step.action.describe()).collect(),
            suspended: target.snapshot.rules().suspend,
            diff: diff::of_sides(target.kind(), &target.pair),
        }
    }

    fn text(&self) -> Text {
        let mut rows = Vec::new();
        let mut add = |name: &str, style, lines: Vec<String>| {
            let names = std::iter::once(format!("{name}:")).chain(std::iter::repeat(String::new()));
            rows.extend(names.zip(lines).map(|(name, line)| vec![cell(name), (style, line)]));
        };
        let suspended = if self.suspended { " (suspended)" } else { "" };
        add("Policy", PLAIN, vec![format!("{}{suspended}", self.policy)]);
        add("Out of scope", BAD, self.out_of_scope.map(String::from).into_iter().collect());
        for (name, side) in [("Control plane", &self.control_plane), ("Workspace", &self.workspace)] {
            add(name, PLAIN, side.as_ref().map_or_else(|| vec!["no object".into()], SideOutput::lines));
        }
        let MatrixRow { control_plane, workspace, behaviour, meaning } = self.matrix;
        let row = format!("control plane: {control_plane}, workspace: {workspace} -> {behaviour}");
        add("Matrix row", PLAIN, vec![row, meaning.into()]);
        let left_out =
            |mode| format!("the policy's modes for this kind leave out {mode}; add it to sync the object");
        add("Left alone", BAD, self.mode_left_out.map(left_out).into_iter().collect());
        let reconcile_policy = self.reconcile_policy.map(|policy| serde_json::json!(policy));
        add(
            "Reconcile policy",
            PLAIN,
            reconcile_policy.iter().filter_map(|name| name.as_str().map(String::from)).collect(),
        );
        let tool =
            |tool: &ManagerOutput| std::iter::once(tool.name.clone()).chain(tool.url.clone()).collect();
        add("Manager", PLAIN, self.manager.as_ref().map_or_else(|| vec!["none".into()], tool));
        let editors = self
            .editors
            .iter()
            .map(|editor| format!("{}: edit {}, delete {}", editor.client, editor.edit, editor.delete));
        let reason = self.editors.iter().find_map(|editor| editor.reason.clone());
        add("Who may edit", PLAIN, editors.chain(reason).collect());
        match &self.problem {
            Some(ProblemOutput { reason, message }) => {
                add("Problem", BAD, vec![format!("{reason}: {message}")])
            }
            None => add("Problem", PLAIN, vec!["none".into()]),
        }
        add("Deletion waits for", BAD, self.deletion_waits_for.clone());
        add(
            "Pending",
            PLAIN,
            vec![if self.pending.is_empty() { "nothing".into() } else { self.pending.join(", ") }],
        );
        add(
            "Difference",
            PLAIN,
            self.diff.iter().filter(|diff| diff.is_empty()).map(|_| "none".into()).collect(),
        );

        let mut text = Text::default();
        text.line(BOLD, &self.object).table(&[], rows);
        if let Some(diff) = self.diff.as_ref().filter(|diff| !diff.is_empty()) {
            text.line(PLAIN, "Difference:").diff(diff);
        }
        text
    }
}

impl SideOutput {
    fn lines(&self) -> Vec<String> {
        let notes = [
            (self.deleting, "(being deleted)"),
            (self.displaced, "(holds displaced content)"),
            (self.labels.is_empty(), "no labels"),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into());
        self.labels.iter().map(|(key, value)| format!("{key}={value}")).chain(notes).collect()
    }
}

impl MatrixRow {
    fn new(control_plane: Option<&Object>, workspace: Option<&Object>) -> Self {
        let name = |label| match label {
            Label::NoObject => "no object",
            Label::Unset => "no label",
            Label::Full => "full",
            Label::Observed => "observed",
            Label::Invalid => "invalid label",
        };
        let inherited = Label::of(workspace) != Label::of_workspace(control_plane, workspace);
        let (behaviour, meaning) = match Behaviour::of(control_plane, workspace) {
            Behaviour::Full(_) => ("full", "content goes down, and status comes up"),
            Behaviour::Observe => {
                ("observe", "content and status come up, and the workspace is never written to")
            }
            Behaviour::Orphaned(OrphanReason::MissingInWorkspace) => (
                "orphaned",
                "MissingInWorkspace: resolve it with `orphans --delete` or `orphans --provision`",
            ),
            Behaviour::Orphaned(OrphanReason::MissingInControlPlane) => {
                ("orphaned", "MissingInControlPlane: resolve it with `adopt` or `observe`")
            }
            Behaviour::Inert => ("none", "an invalid label never provisions"),
        };
        let workspace =
            if inherited { "no label (its full is its owner's)" } else { name(Label::of(workspace)) };
        Self { control_plane: name(Label::of(control_plane)), workspace, behaviour, meaning }
    }
}

/// What stands between an object that is being deleted and its end, in order.
fn deletion_waits_for(target: &PolicyPair, policy: &SyncPolicy, preview: &Preview) -> Vec<String> {
    let source = target.pair.object(Side::ControlPlane).filter(|source| source.is_deleting());
    let held = source.is_some_and(|source| source.has_finalizer(marks::OBJECT_FINALIZER));
    let next = target.snapshot.ask(&target.pair, plan::decide).step.map(|step| step.action());
    let deletes = next == Some(plan::Action::Down(Down::Delete));
    let copy = target.pair.object(Side::Workspace).filter(|copy| deletes || copy.is_deleting());

    let resumption = (held && policy.spec.suspend).then(|| "the policy to be resumed".into());
    let problem = preview.pair_status.problem.as_ref().filter(|_| held);
    let problem = problem.map(|problem| format!("the problem {} to be solved", problem.reason.as_str()));
    let guard = policy.spec.deletion_guard.as_ref().filter(|_| deletes).map(|guard| {
        match policy.status.as_ref().and_then(|status| status.held_deletions.as_ref()) {
            Some(held) => format!(
                "the deletion guard; to approve all {} that it holds: kubectl annotate syncpolicy {} --overwrite {}={}",
                held.count,
                target.policy(),
                marks::APPROVE_DELETIONS,
                held.token
            ),
            None => format!("the deletion guard's window of {:?}", guard.window.parse().unwrap_or_default()),
        }
    });
    let operator = (held && guard.is_none() && !preview.steps.is_empty()).then(|| "the operator".into());
    let finalizers = |side: Side, object: &Object| {
        let names = object.meta.finalizers.iter().map(String::as_str);
        let names: Vec<_> = names.filter(|name| *name != marks::OBJECT_FINALIZER).collect();
        (!names.is_empty()).then(|| format!("finalizers in the {side}: {}", names.join(", ")))
    };
    let workspace = copy.and_then(|copy| {
        finalizers(Side::Workspace, copy)
            .or_else(|| copy.is_deleting().then(|| "the workspace object to terminate".into()))
    });
    let control_plane = source.and_then(|source| finalizers(Side::ControlPlane, source));
    [resumption, problem, guard, operator, workspace, control_plane].into_iter().flatten().collect()
}

fn editors(object: &Metadata, rules: &OwnershipRules) -> Vec<Editor> {
    let clients = [
        ("Web UI", ClientType::WebUi),
        ("kubectl", ClientType::Kubectl),
        ("other clients", ClientType::Other),
    ];
    let editor = |(name, client)| {
        let verdict = |effect| match rules.decide(object, client, effect) {
            AdmissionDecision::Allow => ("allowed", None),
            AdmissionDecision::Warn(reason) => ("warned", Some(reason)),
            AdmissionDecision::Deny(reason) => ("denied", Some(reason)),
        };
        let (edit, delete) = (verdict(RequestEffect::Edit), verdict(RequestEffect::Delete));
        Editor { client: name, edit: edit.0, delete: delete.0, reason: edit.1.or(delete.1) }
    };
    clients.map(editor).into()
}
