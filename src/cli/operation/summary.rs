//! Shows what a batch will do, before the question.

use std::collections::BTreeMap;

use super::{pair_operation::PairOperation, prepared::PreparedWrites};
use crate::{
    cli::{
        diff,
        output::{self, BOLD, Text, cell},
    },
    plan::Step,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// A row for each kind and change.
    Summary,
    /// Each object's writes.
    Steps,
    /// Each object's writes, and how they change it line by line.
    Diff,
}

pub fn describe(operation: &impl PairOperation, changes: &[PreparedWrites], detail: Detail) -> Text {
    if detail == Detail::Summary {
        return summary(operation, changes);
    }
    let mut text = Text::default();
    for prepared @ PreparedWrites { target, writes, preview } in changes {
        let row =
            |write: &Step| vec![cell(format_args!("  {}:", write.target().side)), cell(write.describe())];
        let mut rows: Vec<_> = writes.iter().map(row).collect();
        let steps: Vec<_> = preview.steps.iter().map(|step| step.action.describe()).collect();
        if !steps.is_empty() {
            rows.push(vec![cell("  the operator:"), cell(steps.join(", "))]);
        }
        if let Some(write) = prepared.final_write(operation) {
            rows.push(row(&write));
        }
        if let Some(problem) = &preview.pair_status.problem {
            rows.push(vec![cell("  problem:"), cell(problem)]);
        }
        text.line(BOLD, format_args!("{target} (SyncPolicy {})", target.policy())).table(&[], rows);
        if detail == Detail::Diff {
            text.diff(&diff::of_change(target.snapshot.rules(), &target.pair, &preview.after));
        }
    }
    text
}

fn summary(operation: &impl PairOperation, changes: &[PreparedWrites]) -> Text {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for prepared @ PreparedWrites { target, writes, preview } in changes {
        let mut steps: Vec<_> = writes.iter().map(|write| write.describe().to_owned()).collect();
        steps.extend(preview.steps.iter().map(|step| step.action.describe().to_owned()));
        steps.extend(prepared.final_write(operation).map(|write| write.describe().to_owned()));
        steps.extend(preview.pair_status.problem.as_ref().map(|problem| format!("problem: {problem}")));
        let group = (target.policy(), &target.kind().kind, steps.join(", "));
        groups.entry(group).or_default().push(target.object_ref().key());
    }
    let rows = groups.into_iter().map(|((policy, kind, steps), keys)| {
        vec![cell(policy), cell(kind), cell(keys.len()), cell(output::short_list(keys, 3)), cell(steps)]
    });
    let mut text = Text::default();
    text.table(&["POLICY", "KIND", "COUNT", "OBJECTS", "STEPS"], rows);
    text
}
