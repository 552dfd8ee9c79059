//! `syncer status`: what the operator last reported.

mod fan_out;
mod fleet;
mod leases;

use std::{process::ExitCode, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;
use tokio::{sync::Notify, time::timeout};

use self::{
    fan_out::FanOutOutput,
    fleet::{FleetRow, ReportOutput},
    leases::{Leases, NO_OPERATOR},
};
use crate::{
    api::{Counts, ProblemEntry, SyncPolicy, SyncPolicyStatus, SyncReport},
    cli::{
        Failure,
        home::{self, HOME, Home},
        output::{self, BAD, BOLD, Format, GOOD, NOTABLE, PLAIN, Text, cell},
        progress,
        sets::{self, Named, NoSuchPolicy},
    },
    cluster::{Informers, Resource},
    object::Side,
    operator::members as set,
};

/// No event says that an agent has gone quiet, so `--watch` also looks this often.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer status
  syncer status databases --watch
  syncer status --reports --context control-plane")]
pub struct Args {
    /// The SyncPolicy, SyncPolicySet or SyncFanOut [default: all policies and fan-outs, and all agents' reports]
    policy: Option<String>,
    /// Show only the SyncReports, in every form of output
    #[arg(long, conflicts_with = "policy")]
    reports: bool,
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
    /// Nobody holds its Lease, so the status may be old.
    #[serde(rename = "noOperator")]
    no_operator: bool,
    #[serde(flatten)]
    status: SyncPolicyStatus,
}

/// What there is to show at one moment.
#[derive(PartialEq)]
enum StatusView {
    Policy(Box<StatusOutput>),
    FanOut(Box<FanOutOutput>),
    Fleet {
        set: Option<(String, Vec<Condition>)>,
        policies: Vec<StatusOutput>,
        reports: Vec<ReportOutput>,
        fan_outs: Vec<FanOutOutput>,
    },
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.clone().open().await?;
        let mut shown = self.read(&home).await?;
        if !self.render(&shown)?.print()? || !self.watch {
            return Ok(ExitCode::SUCCESS);
        }
        progress::end();
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let _watch =
            Informers::default()
                .subscribe(home.cluster(), Resource::policies().within(""), move |_| notify.notify_one());
        loop {
            let _ = timeout(POLL_INTERVAL, changed.notified()).await;
            let now = match self.read(&home).await {
                Ok(now) => now,
                Err(error) if error.is::<NoSuchPolicy>() => {
                    output::note("the policy has been deleted");
                    return Ok(ExitCode::SUCCESS);
                }
                Err(error) => {
                    output::warn(error);
                    continue;
                }
            };
            let mut text = Text::default();
            match self.output.output {
                Format::Table => text.line(PLAIN, ""),
                Format::Yaml => text.line(PLAIN, "---"),
                Format::Json => &mut text,
            };
            if now != shown && !text.append(&self.render(&now)?).print()? {
                return Ok(ExitCode::SUCCESS);
            }
            shown = now;
        }
    }

    async fn read(&self, home: &Home) -> Result<StatusView, Failure> {
        let Some(name) = &self.policy else { return self.read_all(home).await };
        let (policies, leases) = tokio::join!(home.policies(), Leases::read(home));
        let policies = policies?;
        let is_fan_out = name.to_lowercase().starts_with("syncfanout") && name.contains('/');
        let set = match sets::select(home, &policies, name).await {
            Ok(Named::Policy(policy)) if !is_fan_out => {
                return Ok(StatusView::Policy(StatusOutput::of(policy, &leases).into()));
            }
            Ok(Named::Set(set)) if !is_fan_out => set,
            other => {
                let found = fan_out::read(home)
                    .await?
                    .into_iter()
                    .find(|found| found.name == home::policy_name(name));
                let missing = || other.err().unwrap_or_else(|| format!("there is no {name}").into());
                return Ok(StatusView::FanOut(found.ok_or_else(missing)?.into()));
            }
        };
        let mut fan_outs = fan_out::read(home).await?;
        fan_outs.retain(|fan_out| fan_out.set == set.name_any());
        Ok(StatusView::Fleet {
            set: Some((set.name_any(), set.status.clone().unwrap_or_default().conditions)),
            policies: policies
                .iter()
                .filter(|policy| set::is_member(&set, policy))
                .map(|policy| StatusOutput::of(policy, &leases))
                .collect(),
            reports: Vec::new(),
            fan_outs,
        })
    }

    async fn read_all(&self, home: &Home) -> Result<StatusView, Failure> {
        let cluster = home.presumed_control_plane().await?;
        let place = if home.has_own_context(Side::ControlPlane) {
            Side::ControlPlane.to_string()
        } else {
            HOME.into()
        };
        let mut reports = match home::list_as::<SyncReport>(&cluster, &Resource::reports().within("")).await {
            Err(error) if self.reports || !matches!(error.code(), Some(403 | 404)) => {
                return Err(error.not_ready(place).into());
            }
            listed => listed.unwrap_or_default(),
        };
        if self.reports {
            let reports = reports.iter().map(ReportOutput::of).collect();
            return Ok(StatusView::Fleet { set: None, policies: Vec::new(), reports, fan_outs: Vec::new() });
        }
        let policies = match home.policies().await {
            // A control plane that only agents use has reports and no policies.
            Err(_) if !reports.is_empty() => Vec::new(),
            policies => policies?,
        };
        // A policy of this cluster's own would otherwise be shown twice.
        let is_of = |report: &SyncReport, policy: &SyncPolicy| {
            policy.spec.report.as_ref().is_some_and(|target| {
                target.name == report.name_any()
                    && Some(&target.namespace) == report.metadata.namespace.as_ref()
            })
        };
        let leases = Leases::read(home).await;
        reports.retain(|report| !policies.iter().any(|policy| is_of(report, policy)));
        Ok(StatusView::Fleet {
            set: None,
            policies: policies.iter().map(|policy| StatusOutput::of(policy, &leases)).collect(),
            reports: reports.iter().map(ReportOutput::of).collect(),
            fan_outs: fan_out::read(home).await?,
        })
    }

    fn render(&self, view: &StatusView) -> Result<Text, Failure> {
        let (set, policies, reports, fan_outs) = match view {
            StatusView::Policy(policy) => return self.output.render(policy, || details(policy)),
            StatusView::FanOut(one) => return self.output.render(one, || fan_out::details(one)),
            StatusView::Fleet { set, policies, reports, fan_outs } => (set, policies, reports, fan_outs),
        };
        let table = || {
            let mut text = Text::default();
            match (set, &policies[..], &reports[..]) {
                (Some((name, conditions)), _, _) => {
                    text.line(BOLD, format_args!("SyncPolicySet {name}"))
                        .table(&CONDITION_HEADINGS, conditions.iter().map(condition))
                        .gap();
                }
                (None, [only], []) if fan_outs.is_empty() => return details(only),
                (None, [], []) => output::note(if self.reports {
                    "there are no SyncReports"
                } else {
                    "there are no SyncPolicies"
                }),
                (None, _, _) => {}
            }
            let rows = policies.iter().map(FleetRow::of_policy);
            text.append(&fleet::table(rows.chain(reports.iter().map(ReportOutput::row))));
            if !fan_outs.is_empty() {
                text.gap().append(&fan_out::table(fan_outs));
            }
            text
        };
        // A list has entries of one type, so that a script can rely on their fields.
        if policies.is_empty() {
            self.output.render(reports, table)
        } else {
            self.output.render(policies, table)
        }
    }
}

impl StatusOutput {
    fn of(policy: &SyncPolicy, leases: &Leases) -> Self {
        Self {
            name: policy.name_any(),
            generation: policy.metadata.generation.unwrap_or_default(),
            deleting: policy.metadata.deletion_timestamp.is_some(),
            no_operator: leases.is_abandoned(policy),
            status: policy.status.clone().unwrap_or_default(),
        }
    }
}

const CONDITION_HEADINGS: [&str; 5] = ["CONDITION", "STATUS", "REASON", "AGE", "MESSAGE"];

fn details(StatusOutput { name, generation, deleting, no_operator, status }: &StatusOutput) -> Text {
    let mut text = Text::default();
    text.line(BOLD, format_args!("SyncPolicy {name}"));
    if *no_operator {
        text.line(BAD, format_args!("{NO_OPERATOR}. What follows is its last report."));
    } else if status.observed_generation < *generation {
        text.line(NOTABLE, "No operator has seen its latest spec; check that one runs and selects it.");
    }
    if *deleting {
        text.line(
            NOTABLE,
            format_args!("It is being deleted. Without an operator, run: syncer release {name}"),
        );
    }
    text.table(&CONDITION_HEADINGS, status.conditions.iter().map(condition));
    let kinds = status.kinds.iter().map(|kind| {
        let Counts { full, observed, orphaned, problems } = kind.counts;
        let ready = if kind.ready { (GOOD, "True".into()) } else { (BAD, "False".into()) };
        let counts = [full, observed, orphaned, problems].map(cell);
        [vec![cell(&kind.id), ready, cell(&kind.reason)], counts.into(), vec![cell(&kind.message)]].concat()
    });
    if !status.kinds.is_empty() {
        text.gap().table(
            &["KIND", "READY", "REASON", "FULL", "OBSERVED", "ORPHANED", "PROBLEMS", "MESSAGE"],
            kinds,
        );
    }
    text.append(&problems(&status.problems));
    text
}

/// A gap and a table, or nothing.
fn problems(entries: &[ProblemEntry]) -> Text {
    let mut text = Text::default();
    let problems = entries.iter().map(|entry| {
        vec![
            cell(&entry.object.kind.kind),
            cell(entry.object.key()),
            (BAD, entry.reason.clone()),
            cell(&entry.message),
        ]
    });
    if !entries.is_empty() {
        text.line(PLAIN, "").table(&["KIND", "OBJECT", "PROBLEM", "MESSAGE"], problems);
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
