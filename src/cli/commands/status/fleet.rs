//! Many workspaces in one table: from a hub's policies, or from the reports of agents.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;

use super::{StatusOutput, leases::NO_OPERATOR};
use crate::{
    api::{Counts, HEARTBEAT_INTERVAL, SyncReport, SyncReportStatus},
    cli::output::{self, BAD, Cell, GOOD, Text, cell},
};

/// An agent that has missed this many heartbeats has gone quiet.
const QUIET_AFTER: Duration = HEARTBEAT_INTERVAL.saturating_mul(3);

/// A report, as `-o json` shows it.
#[derive(PartialEq, Serialize)]
pub struct ReportOutput {
    namespace: String,
    name: String,
    policy: String,
    quiet: bool,
    #[serde(flatten)]
    status: SyncReportStatus,
}

impl ReportOutput {
    pub fn of(report: &SyncReport) -> Self {
        let status = report.status.clone().unwrap_or_default();
        Self {
            namespace: report.namespace().unwrap_or_default(),
            name: report.name_any(),
            policy: report.spec.policy.clone(),
            quiet: status.heartbeat.as_ref().is_none_or(|at| output::elapsed(at.0) > QUIET_AFTER),
            status,
        }
    }

    pub fn row(&self) -> FleetRow<'_> {
        let status = &self.status;
        FleetRow {
            name: format!("{}/{}", self.namespace, self.name),
            conditions: &status.conditions,
            counts: status.summary.as_ref().map(|summary| summary.counts).unwrap_or_default(),
            held: status.held,
            heartbeat: status.heartbeat.as_ref().map(|at| at.0),
            doubt: self.quiet.then_some((
                "Quiet",
                "its operator has stopped reporting; check that it runs and can reach this cluster",
            )),
        }
    }
}

pub struct FleetRow<'a> {
    name: String,
    conditions: &'a [Condition],
    counts: Counts,
    held: i64,
    heartbeat: Option<Timestamp>,
    /// Why the conditions cannot be trusted: a word, and a message.
    doubt: Option<(&'static str, &'static str)>,
}

impl<'a> FleetRow<'a> {
    pub fn of_policy(policy: &'a StatusOutput) -> Self {
        let StatusOutput { name, status, .. } = policy;
        let doubt = if policy.no_operator {
            Some(("NoOperator", NO_OPERATOR))
        } else if status.observed_generation < policy.generation {
            Some(("Unseen", "no operator has seen its latest spec; check that one runs and selects it"))
        } else {
            None
        };
        Self {
            name: name.into(),
            conditions: &status.conditions,
            counts: status.summary.as_ref().map(|summary| summary.counts).unwrap_or_default(),
            held: status.held_deletions.as_ref().map_or(0, |held| held.count),
            heartbeat: None,
            doubt,
        }
    }

    fn cells(&self) -> Vec<Cell> {
        let find = |type_: &str| self.conditions.iter().find(|condition| condition.type_ == type_);
        let trouble =
            find("Degraded").into_iter().chain(find("Orphaned")).find(|condition| condition.status == "True");
        let (ready, reason, message) = match (self.doubt, find("Ready")) {
            (Some((word, message)), _) => ("Unknown", word, message),
            (None, Some(ready)) if ready.status == "True" => {
                ("True", &*ready.reason, trouble.map_or("", |condition| &condition.message))
            }
            (None, Some(ready)) => ("False", &*ready.reason, &*ready.message),
            (None, None) => ("Unknown", "", ""),
        };
        let Counts { full, observed, orphaned, problems } = self.counts;
        let mut cells =
            vec![cell(&self.name), (if ready == "True" { GOOD } else { BAD }, ready.into()), cell(reason)];
        cells.extend([full, observed, orphaned, problems, self.held].map(cell));
        cells.extend([cell(self.heartbeat.map_or("-".into(), output::age)), cell(message)]);
        cells
    }
}

pub fn table<'a>(rows: impl IntoIterator<Item = FleetRow<'a>>) -> Text {
    let headings = [
        "NAME",
        "READY",
        "STATUS",
        "FULL",
        "OBSERVED",
        "ORPHANED",
        "PROBLEMS",
        "HELD",
        "HEARTBEAT",
        "MESSAGE",
    ];
    let mut text = Text::default();
    text.table(&headings, rows.into_iter().map(|row| row.cells()));
    text
}
