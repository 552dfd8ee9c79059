//! `syncer status`: what the operator last reported.

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;
use tokio::sync::Notify;

use crate::cli::{
    Failure,
    home::{self, Home},
    output::{self, BAD, BOLD, Format, GOOD, NOTABLE, PLAIN, Text, cell},
};
use crate::{
    api::{Counts, SyncPolicy, SyncPolicyStatus},
    cluster::Resource,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  syncer status\n  syncer status databases --watch")]
pub struct Args {
    /// The SyncPolicy [default: all]
    policy: Option<String>,
    /// Print it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    home: home::Args,
}

#[derive(PartialEq, Serialize)]
struct StatusOutput {
    name: String,
    generation: i64,
    deleting: bool,
    #[serde(flatten)]
    status: SyncPolicyStatus,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.open().await?;
        let mut shown = statuses(&home, self.policy.as_deref()).await?;
        if shown.is_empty() && self.output.output == Format::Table {
            output::note("there are no SyncPolicies");
        }
        let render = |statuses: &[StatusOutput]| match (&self.policy, statuses) {
            (Some(_), [only]) => self.output.render(only, || table(statuses)),
            _ => self.output.render(&statuses, || table(statuses)),
        };
        if !render(&shown)?.print()? || !self.watch {
            return Ok(ExitCode::SUCCESS);
        }
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let _watch = home.cluster().subscribe(Resource::policies().within(""), move |_| notify.notify_one());
        loop {
            changed.notified().await;
            let policies = match home.policies().await {
                Ok(policies) => policies,
                Err(error) => {
                    // The watch says when the cluster is back.
                    output::warn(error);
                    continue;
                }
            };
            let Ok(chosen) = home::select(&policies, self.policy.as_deref()) else {
                output::note("the policy has been deleted");
                return Ok(ExitCode::SUCCESS);
            };
            let now: Vec<_> = chosen.into_iter().map(StatusOutput::of).collect();
            let mut text = Text::default();
            match self.output.output {
                Format::Table => text.line(PLAIN, ""),
                Format::Yaml => text.line(PLAIN, "---"),
                Format::Json => &mut text,
            };
            if now != shown && !text.append(&render(&now)?).print()? {
                return Ok(ExitCode::SUCCESS);
            }
            shown = now;
        }
    }
}

async fn statuses(home: &Home, name: Option<&str>) -> Result<Vec<StatusOutput>, Failure> {
    Ok(home::select(&home.policies().await?, name)?.into_iter().map(StatusOutput::of).collect())
}

impl StatusOutput {
    fn of(policy: &SyncPolicy) -> Self {
        Self {
            name: policy.name_any(),
            generation: policy.metadata.generation.unwrap_or_default(),
            deleting: policy.metadata.deletion_timestamp.is_some(),
            status: policy.status.clone().unwrap_or_default(),
        }
    }
}

fn table(statuses: &[StatusOutput]) -> Text {
    let mut text = Text::default();
    for StatusOutput { name, generation, deleting, status } in statuses {
        text.gap().line(BOLD, format_args!("SyncPolicy {name}"));
        if status.observed_generation < *generation {
            text.line(NOTABLE, "No operator has seen its latest spec; check that one runs and selects it.");
        }
        if *deleting {
            text.line(
                NOTABLE,
                format_args!("It is being deleted. Without an operator, run: syncer release {name}"),
            );
        }
        text.table(
            &["CONDITION", "STATUS", "REASON", "AGE", "MESSAGE"],
            status.conditions.iter().map(condition),
        );
        let kinds = status.kinds.iter().map(|kind| {
            let Counts { full, observed, orphaned, problems } = kind.counts;
            let ready = if kind.ready { (GOOD, "True".into()) } else { (BAD, "False".into()) };
            let counts = [full, observed, orphaned, problems].map(cell);
            [vec![cell(&kind.id), ready, cell(&kind.reason)], counts.into(), vec![cell(&kind.message)]]
                .concat()
        });
        if !status.kinds.is_empty() {
            text.gap().table(
                &["KIND", "READY", "REASON", "FULL", "OBSERVED", "ORPHANED", "PROBLEMS", "MESSAGE"],
                kinds,
            );
        }
        let problems = status.problems.iter().map(|entry| {
            vec![
                cell(&entry.object.kind.kind),
                cell(entry.object.key()),
                (BAD, entry.reason.clone()),
                cell(&entry.message),
            ]
        });
        if !status.problems.is_empty() {
            text.gap().table(&["KIND", "OBJECT", "PROBLEM", "MESSAGE"], problems);
        }
    }
    text
}

fn condition(condition: &Condition) -> Vec<output::Cell> {
    let healthy = (condition.type_ == "Ready") == (condition.status == "True");
    vec![
        cell(&condition.type_),
        (if healthy { GOOD } else { BAD }, condition.status.clone()),
        cell(&condition.reason),
        cell(output::age(condition.last_transition_time.0)),
        cell(&condition.message),
    ]
}
