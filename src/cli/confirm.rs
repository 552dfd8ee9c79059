//! Asks before a command changes anything.

use std::io::{IsTerminal, Write, stderr, stdin};

use super::{Failure, output, progress};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    /// Show what would change, and change nothing
    #[arg(long, value_name = "STRATEGY", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["none", "client", "server"], hide_possible_values = true)]
    dry_run: Option<String>,
}

impl Args {
    pub fn is_dry_run(&self) -> bool {
        self.dry_run.as_ref().is_some_and(|strategy| strategy != "none")
    }

    /// Whether to go ahead. A no is an error, so that a script stops there.
    pub fn ask(&self, question: &str) -> Result<bool, Failure> {
        if self.is_dry_run() {
            output::note("this was a dry run, and nothing was changed");
            return Ok(false);
        }
        if self.yes {
            return Ok(true);
        }
        if !stdin().is_terminal() || !stderr().is_terminal() {
            return Err(
                "there is no terminal to ask on, so nothing was changed; pass --yes or --dry-run".into()
            );
        }
        let mut answer = String::new();
        progress::suspend(|| {
            write!(stderr(), "{} [y/N] ", output::clean(question))?;
            stdin().read_line(&mut answer)
        })?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(true),
            _ => Err("nothing was changed".into()),
        }
    }
}
