//! An explanation as people read it.

use anstyle::Style;
use serde_json::json;

use super::explanation::{Explanation, MatrixRow, SideOutput};
use crate::cli::output::{BAD, BOLD, Cell, NOTABLE, PLAIN, Text, cell};

/// Two columns: a name, and the lines that belong to it.
#[derive(Default)]
struct FieldTable(Vec<Vec<Cell>>);

impl FieldTable {
    /// A field with no lines is left out.
    fn add(&mut self, name: &str, style: Style, lines: impl IntoIterator<Item = impl ToString>) {
        for (index, line) in lines.into_iter().enumerate() {
            let name = if index == 0 { format!("{name}:") } else { String::new() };
            self.0.push(vec![cell(name), (style, line.to_string())]);
        }
    }
}

pub fn render(explanation: &Explanation) -> Text {
    let mut fields = FieldTable::default();
    let suspended = if explanation.suspended { " (suspended)" } else { "" };
    fields.add("Policy", PLAIN, [format!("{}{suspended}", explanation.policy)]);
    fields.add("Out of scope", BAD, explanation.out_of_scope);
    fields.add("Control plane", PLAIN, side_lines(explanation.control_plane.as_ref()));
    if let Some(MatrixRow { control_plane, workspace, behaviour, meaning }) = explanation.matrix {
        fields.add("Workspace", PLAIN, side_lines(explanation.workspace.as_ref()));
        let row = format!("control plane: {control_plane}, workspace: {workspace} -> {behaviour}");
        fields.add("Matrix row", PLAIN, [&row, meaning]);
    } else {
        fields.add("State", PLAIN, [explanation.state.unwrap_or("none")]);
    }
    fields.add("Inherited", NOTABLE, &explanation.inherited);
    fields.add("Related", PLAIN, &explanation.related);
    let fan_out =
        |name| format!("SyncFanOut {name} writes the source; see `syncer status syncfanout/{name}`");
    fields.add("Fan-out", PLAIN, explanation.fan_out.as_ref().map(fan_out));
    if let Some(mode) = explanation.mode_left_out {
        let why = format!("the policy's modes for this kind leave out {mode}; add it to sync the object");
        fields.add("Left alone", BAD, [why]);
    }
    fields.add("Reconcile policy", PLAIN, json!(explanation.reconcile_policy).as_str());
    match &explanation.manager {
        Some(manager) => fields.add("Manager", PLAIN, [&manager.name].into_iter().chain(&manager.url)),
        None => fields.add("Manager", PLAIN, ["none"]),
    }
    let editors = &explanation.editors;
    let rights = editors
        .iter()
        .map(|editor| format!("{}: edit {}, delete {}", editor.client, editor.edit, editor.delete));
    fields.add("Who may edit", PLAIN, rights.chain(editors.iter().find_map(|editor| editor.reason.clone())));
    match &explanation.problem {
        Some(problem) => fields.add("Problem", BAD, [problem]),
        None => fields.add("Problem", PLAIN, ["none"]),
    }
    fields.add("Deletion waits for", BAD, &explanation.deletion_waits_for);
    match &explanation.not_seen {
        Some(not_seen) => fields.add("Not seen", NOTABLE, [not_seen]),
        None if explanation.pending.is_empty() => fields.add("Pending", PLAIN, ["nothing"]),
        None => fields.add("Pending", PLAIN, [explanation.pending.join(", ")]),
    }
    if explanation.diff.as_deref() == Some("") {
        fields.add("Difference", PLAIN, ["none"]);
    }

    let mut text = Text::default();
    text.line(BOLD, &explanation.object).table(&[], fields.0);
    if let Some(diff) = explanation.diff.as_ref().filter(|diff| !diff.is_empty()) {
        text.line(PLAIN, "Difference:").diff(diff);
    }
    text
}

fn side_lines(side: Option<&SideOutput>) -> Vec<String> {
    let Some(side) = side else { return vec!["no object".into()] };
    let mut lines: Vec<_> = side.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if side.deleting {
        lines.push("(being deleted)".into());
    }
    if side.displaced {
        lines.push("(holds displaced content)".into());
    }
    if side.labels.is_empty() {
        lines.push("no labels".into());
    }
    lines
}
