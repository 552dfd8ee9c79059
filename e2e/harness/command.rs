//! Runs a short-lived program to its end.

use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use super::process::supervise;

const DEADLINE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Output {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that had to succeed.
    pub fn success(self) -> Result<String> {
        ensure!(self.status.success(), "`{}` failed:\n{}{}", self.command, self.stdout, self.stderr);
        Ok(self.stdout)
    }

    /// The standard error of a command that had to fail.
    pub fn failure(self) -> Result<String> {
        ensure!(!self.status.success(), "`{}` should have failed:\n{}", self.command, self.stdout);
        Ok(self.stderr)
    }
}

/// Runs the command with `input` as its standard input.
pub async fn run(mut command: Command, input: &str) -> Result<Output> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    supervise(&mut command)?;
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = tokio::process::Command::from(command).kill_on_drop(true).spawn();
    let mut child = child.with_context(|| format!("cannot start `{line}`"))?;
    let mut stdin = child.stdin.take().context("no standard input")?;
    // A program may exit without reading its input; its status then tells the story.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let (_, output) = tokio::join!(feed, tokio::time::timeout(DEADLINE, child.wait_with_output()));
    let output = output.with_context(|| format!("`{line}` did not end"))??;
    Ok(Output {
        command: line,
        status: output.status,
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    })
}
