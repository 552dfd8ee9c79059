//! One object in a plan, and the table of them all.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    api::{KindRef, ObjectRef, Problem, ProblemReason, State, marks::HoldReason},
    cli::{
        diff,
        output::{self, BAD, BOLD, GOOD, NOTABLE, PLAIN, ProblemOutput, Text, cell},
    },
    cluster::{Error, Resource},
    object::{Key, Object, Write},
    plan::{Action, Down, Step, Up},
    preview::{DryRunStep, KindSnapshot, Preview, simulate},
    sync::reconcile::PairObjects,
};

/// The CHANGE column. The variants go from harmless to drastic, and an object's most drastic step is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChangeType {
    Mark,
    Report,
    Release,
    Mirror,
    Update,
    Adopt,
    Create,
    Displace,
    Detach,
    Delete,
}

impl ChangeType {
    fn of(action: Action) -> Self {
        match action {
            Action::Up(Up::Mark | Up::Status | Up::PartialStatus) => Self::Mark,
            Action::Up(Up::Release | Up::RemoveFinalizer) => Self::Release,
            Action::Up(Up::CreateMirror | Up::UpdateMirror | Up::ReplaceMirror) => Self::Mirror,
            Action::Down(Down::Update | Down::TakeFields | Down::LabelNamespace)
            | Action::Up(Up::LabelNamespace | Up::PublishCrd) => Self::Update,
            Action::Up(Up::Adopt) | Action::Down(Down::CoOwn) => Self::Adopt,
            Action::Up(Up::CreateNamespace)
            | Action::Down(Down::Create | Down::Recreate | Down::TryCreate | Down::CreateNamespace) => {
                Self::Create
            }
            Action::Manual(_) => Self::Update,
            Action::Up(Up::Displace) => Self::Displace,
            Action::Down(Down::Detach) => Self::Detach,
            Action::Up(Up::Expire | Up::DeleteRelatedMirror | Up::DropRelatedMirror)
            | Action::Down(Down::Unprotect | Down::Delete) => Self::Delete,
        }
    }

    fn style_and_name(self) -> (anstyle::Style, &'static str) {
        match self {
            Self::Mark => (PLAIN, "mark"),
            Self::Report => (NOTABLE, "report"),
            Self::Release => (NOTABLE, "release"),
            Self::Mirror => (GOOD, "mirror"),
            Self::Update => (NOTABLE, "update"),
            Self::Adopt => (NOTABLE, "adopt"),
            Self::Create => (GOOD, "create"),
            Self::Displace => (BAD, "displace"),
            Self::Detach => (NOTABLE, "detach"),
            Self::Delete => (BAD, "delete"),
        }
    }
}

impl Serialize for ChangeType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.style_and_name().1)
    }
}

#[derive(Serialize)]
struct StepOutput {
    #[serde(skip)]
    action: Action,
    #[serde(rename = "action")]
    what: &'static str,
    side: &'static str,
    checked: bool,
}

impl From<&DryRunStep> for StepOutput {
    fn from(&DryRunStep { action, checked }: &DryRunStep) -> Self {
        Self { action, what: action.describe(), side: action.side().as_str(), checked }
    }
}

#[derive(Serialize)]
pub struct PlanRow {
    policy: String,
    #[serde(flatten)]
    pub object: ObjectRef,
    change: ChangeType,
    steps: Vec<StepOutput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    orphan: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<ProblemOutput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
    /// Why the copy's deletion would wait for approval.
    #[serde(rename = "heldBy", skip_serializing_if = "Option::is_none")]
    pub held_by: Option<&'static str>,
}

impl PlanRow {
    fn new(policy: &str, kind: &KindRef, key: &Key, steps: Vec<StepOutput>) -> Self {
        let object =
            ObjectRef { kind: kind.clone(), namespace: key.namespace().into(), name: key.name().into() };
        let change =
            steps.iter().map(|step| step.action).map(ChangeType::of).max().unwrap_or(ChangeType::Report);
        Self {
            policy: policy.into(),
            object,
            change,
            steps,
            state: None,
            orphan: None,
            problem: None,
            diff: None,
            held_by: None,
        }
    }

    /// `None` for a pair that is settled and has nothing to report.
    pub fn of_pair(
        snapshot: &KindSnapshot,
        pair: &PairObjects,
        preview: Preview,
        with_diff: bool,
    ) -> Option<Self> {
        let (rules, Preview { steps, pair_status, after, .. }) = (snapshot.rules(), preview);
        let own = |step: &&DryRunStep| !step.action.creates_namespace();
        let row = Self::new(
            &rules.identity.policy,
            &rules.kind,
            &snapshot.place(pair),
            steps.iter().filter(own).map(Into::into).collect(),
        );
        let reported = pair_status.orphan.is_some() || pair_status.problem.is_some();
        if !reported && !row.changes() {
            return None;
        }
        let mut held_by = None;
        if row.has(Action::Down(Down::Delete)) {
            held_by = snapshot.ask(pair, |input| input.deletion_hold()).map(HoldReason::as_str);
        }
        Some(Self {
            held_by,
            change: if reported { row.change.max(ChangeType::Report) } else { row.change },
            state: pair_status.state.map(State::as_str),
            orphan: pair_status.orphan.map(|orphan| orphan.reason.as_str()),
            problem: pair_status.problem.map(ProblemOutput::from),
            diff: if with_diff { Some(diff::of_change(rules, pair, &after)) } else { None },
            ..row
        })
    }

    pub fn of_namespace(policy: &str, name: &str, step: &DryRunStep) -> Self {
        Self::new(policy, &Resource::namespaces().kind, &Key::new("", name), vec![step.into()])
    }

    pub fn of_crd(policy: &str, step: &Step) -> Self {
        let output = StepOutput::from(&DryRunStep { action: step.action(), checked: true });
        let row = Self::new(policy, &Resource::crds().kind, &step.target().key, vec![output]);
        if matches!(step.proposed_write(), Write::Create(_)) {
            Self { change: ChangeType::Create, ..row }
        } else {
            row
        }
    }

    /// A step outside any pair's loop. `error` is the answer to its dry run, if that failed.
    pub fn of_step(
        policy: &str,
        kind: &KindRef,
        object: &Object,
        step: &Step,
        error: Option<Error>,
        with_diff: bool,
    ) -> Self {
        if let Some(error) = error.as_ref().filter(|error| Preview::is_refusal(error)) {
            let problem = Problem::new(ProblemReason::Rejected, error.on(step.target().side));
            return Self {
                problem: Some(problem.into()),
                ..Self::new(policy, kind, &object.key(), Vec::new())
            };
        }
        let after = simulate::after(Some(object), step.proposed_write(), None);
        let mut diff = None;
        if with_diff {
            diff = Some(diff::of_objects(kind, step.target().side, [Some(object), after.as_ref()]));
        }
        let step = DryRunStep { action: step.action(), checked: error.is_none() };
        Self { diff, ..Self::new(policy, kind, &object.key(), vec![(&step).into()]) }
    }

    pub fn sort_key(&self) -> impl Ord {
        (&self.policy, self.object.sort_key())
    }

    pub fn changes(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn has(&self, action: Action) -> bool {
        self.steps.iter().any(|step| step.action == action)
    }

    /// Marks and status follow from nearly every change, so they are named only when they are all.
    fn detail(&self) -> String {
        let routine = |step: &StepOutput| {
            ChangeType::of(step.action) == ChangeType::Mark && self.change != ChangeType::Mark
        };
        let steps = self.steps.iter().filter(|step| !routine(step));
        let steps = steps.map(|step| {
            let side = if self.object.kind == Resource::namespaces().kind {
                format!(" in the {}", step.side)
            } else {
                String::new()
            };
            format!("{}{side}{}", step.what, if step.checked { "" } else { " (not checked)" })
        });
        let orphan = self.orphan.map(|reason| format!("orphan: {reason}"));
        let problem = self.problem.as_ref().map(ToString::to_string);
        let held = self.held_by.as_ref().map(|hold| format!("held for approval ({hold})"));
        steps.chain(held).chain(orphan).chain(problem).collect::<Vec<_>>().join(", ")
    }
}

/// `complete` says that no kind was left out.
pub fn table(plan_rows: &[PlanRow], several_policies: bool, complete: bool) -> Text {
    let skipped = usize::from(!several_policies);
    let rows = plan_rows.iter().map(|row| {
        let ((style, change), object) = (row.change.style_and_name(), &row.object);
        [
            cell(&row.policy),
            (style, change.into()),
            cell(&object.kind.kind),
            cell(object.key()),
            cell(row.detail()),
        ][skipped..]
            .to_vec()
    });
    let mut text = Text::default();
    text.table(&["POLICY", "CHANGE", "KIND", "OBJECT", "DETAIL"][skipped..], rows);
    for diff in plan_rows.iter().filter_map(|row| row.diff.as_ref()).filter(|diff| !diff.is_empty()) {
        text.gap().diff(diff);
    }
    let mut totals = BTreeMap::<_, usize>::new();
    for row in plan_rows {
        *totals.entry(row.change).or_default() += 1;
    }
    let totals: Vec<_> = totals
        .iter()
        .rev()
        .map(|(change, count)| format!("{count} to {}", change.style_and_name().1))
        .collect();
    if !plan_rows.is_empty() {
        text.gap()
            .line(BOLD, format_args!("{}: {}.", output::count(plan_rows.len(), "object"), totals.join(", ")));
    }
    if complete && !plan_rows.iter().any(PlanRow::changes) {
        text.line(BOLD, "Nothing would change.");
    }
    text
}
