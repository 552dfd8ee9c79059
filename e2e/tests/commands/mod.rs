//! The admin's commands, a file each.

mod adopt;
mod conventions;
mod explain;
mod orphans;
mod plan;
mod rbac;
mod release;
mod status;

use std::process::Command;

use crate::harness::{Output, SYNCER, prelude::*, run};

impl Scenario {
    /// `syncer` and the words of `line`, as the home cluster's administrator.
    fn admin_command(&self, line: &str) -> Result<Command> {
        let mut command = self.home().command(SYNCER)?;
        command.args(line.split_whitespace()).env("SYNCER_OPERATOR_NAMESPACE", &self.operator_namespace);
        Ok(command)
    }

    async fn syncer(&self, line: &str) -> Result<Output> {
        run(self.admin_command(line)?, "").await
    }

    /// Runs a command on objects of this test's namespace and policy.
    pub async fn syncer_here(&self, line: &str) -> Result<Output> {
        self.syncer(&format!("{line} -n {0} --policy {0}", self.name)).await
    }

    /// Runs a command with this test's policy as its `-f`.
    pub async fn syncer_with(&self, line: &str, spec: &Value) -> Result<Output> {
        let policy = self.policies().manifest(&self.name, self.policy(spec.clone()));
        run(self.admin_command(&format!("{line} -f -"))?, &serde_saphyr::to_string(&policy)?).await
    }
}

fn parsed(output: Output) -> Result<Value> {
    Ok(serde_json::from_str(&output.success()?)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A table with one space between its columns.
fn squeezed(table: &str) -> String {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}
