//! One object in the inventory, and the table of them all.

use serde::Serialize;

use crate::{
    api::{KindRef, ObjectRef, State, marks},
    cli::output::{BAD, NOTABLE, PLAIN, ProblemOutput, Text, cell},
    ownership::{Manager, Metadata},
};

#[derive(Serialize)]
pub struct InventoryRow {
    #[serde(flatten)]
    pub object: ObjectRef,
    pub policy: String,
    pub state: Option<&'static str>,
    manager: Option<InventoryManager>,
    pub problem: Option<ProblemOutput>,
    /// Why the deletion of its copy awaits approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<String>,
}

/// The fields are those of the editability API.
#[derive(Serialize)]
struct InventoryManager {
    r#type: &'static str,
    name: Option<String>,
    namespace: Option<String>,
    #[serde(skip)]
    description: String,
}

impl InventoryRow {
    pub fn new(kind: &KindRef, metadata: Metadata) -> Self {
        let manager = Manager::of(&metadata).map(|manager| InventoryManager {
            r#type: manager.type_name(),
            name: manager.name().map(Into::into),
            namespace: manager.reference().and_then(|reference| reference.namespace).map(Into::into),
            description: manager.to_string(),
        });
        Self {
            policy: metadata.label(marks::POLICY).unwrap_or_default().into(),
            state: metadata.state().map(State::as_str),
            manager,
            problem: metadata.annotation(marks::PROBLEM).map(ProblemOutput::from_annotation),
            held: metadata.annotation(marks::DELETION_HELD).map(Into::into),
            object: ObjectRef {
                kind: kind.clone(),
                namespace: metadata.namespace.unwrap_or_default(),
                name: metadata.name.unwrap_or_default(),
            },
        }
    }

    pub fn is_troubled(&self) -> bool {
        self.problem.is_some() || self.held.is_some() || self.state == Some(State::Orphaned.as_str())
    }

    /// Whether `typed` is the manager's type, however it is spaced, or its name.
    pub fn has_manager(&self, typed: &str) -> bool {
        let Some(manager) = &self.manager else { return typed.eq_ignore_ascii_case("none") };
        let squeezed = |text: &str| text.replace([' ', '-'], "").to_lowercase();
        squeezed(typed) == squeezed(manager.r#type)
            || manager.r#type == "web-ui" && typed.eq_ignore_ascii_case("entigo-web")
            || manager.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(typed))
    }
}

pub fn table(rows: &[InventoryRow]) -> Text {
    let cells = |row: &InventoryRow| {
        let state_style = if row.state == Some(State::Orphaned.as_str()) { NOTABLE } else { PLAIN };
        vec![
            cell(&row.object.kind.kind),
            cell(row.object.key()),
            cell(&row.policy),
            (state_style, row.state.unwrap_or("<none>").into()),
            cell(row.manager.as_ref().map_or("<none>", |manager| &manager.description)),
            match (&row.problem, &row.held) {
                (Some(problem), _) => (BAD, problem.to_string()),
                (None, Some(reason)) => (NOTABLE, format!("DeletionHeld: {reason}; see syncer deletions")),
                (None, None) => cell("<none>"),
            },
        ]
    };
    let mut text = Text::default();
    text.table(&["KIND", "OBJECT", "POLICY", "STATE", "MANAGER", "PROBLEM"], rows.iter().map(cells));
    text
}
