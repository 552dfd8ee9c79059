//! What `adopt`, `observe` and `orphans` share: preview a person's requests, ask, send, and wait.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};

use super::{
    Failure, confirm, diff,
    home::CONCURRENCY,
    lookup::PolicyPair,
    output::{self, BOLD, GOOD, PLAIN, Text, cell},
};
use crate::{
    api::{ProblemReason, marks},
    object::Side,
    plan::{self, Action, Up, manual::ManualWrite},
    sync::{PairObjects, Preview},
};

/// How often a pair that changes under a request is read again.
const TRIES: usize = 5;
const POLL: Duration = Duration::from_millis(250);

/// What a command wants of one pair.
pub trait PairOperation {
    /// Such as "adopt".
    const VERB: &str;
    /// Such as "adopted".
    const DONE: &str;
    /// What the requests alone achieve, if they leave the rest to the operator.
    const SENT: Option<&str>;

    /// The ways to get there, best first. One that the control plane refuses gives way to the next.
    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<ManualWrite>>, String>;

    /// Refuses an outcome that is not what the person asked for.
    fn check_outcome(&self, _: &Preview) -> Result<(), String> {
        Ok(())
    }

    /// What to send when the operator has done its part.
    fn final_write(&self, _: &PairObjects) -> Option<ManualWrite> {
        None
    }

    fn warnings(&self, _: &PolicyPair) -> Vec<String> {
        Vec::new()
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Wait {
    /// Wait until the operator has done its part
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set)]
    #[arg(default_value_t = true, default_missing_value = "true")]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    timeout: Duration,
}

impl Wait {
    pub fn timeout(&self) -> Option<Duration> {
        self.wait.then_some(self.timeout)
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let span = text.parse::<jiff::Span>().ok();
    let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let duration =
        signed.and_then(|signed| signed.try_into().ok()).or((text == "0").then_some(Duration::ZERO));
    duration.ok_or_else(|| "expected a duration such as 30s, 10m, 24h or 7d".into())
}

/// A pair with the requests that were rehearsed on it.
struct Change {
    target: PolicyPair,
    requests: Vec<ManualWrite>,
    preview: Preview,
}

pub struct Command<'a, I> {
    pub operation: I,
    pub confirm: &'a confirm::Args,
    pub diff: bool,
    /// How long to wait for the operator, if at all.
    pub timeout: Option<Duration>,
}

impl<I: PairOperation> Command<'_, I> {
    /// Changes every pair that can be changed, and fails if any cannot.
    pub async fn run(&self, target: Vec<PolicyPair>) -> Result<(), Failure> {
        let total = target.len();
        let prepared = each("Checking", target, async |target| self.prepare(target).await).await;
        let (changes, idle): (Vec<_>, Vec<_>) =
            prepared.into_iter().partition(|change| !self.is_idle(change));
        let mut text = Text::default();
        for change in &idle {
            text.line(PLAIN, format_args!("{} needs no change", change.target));
        }
        text.append(&self.describe(&changes)).print()?;
        changes.iter().flat_map(|change| self.operation.warnings(&change.target)).for_each(output::warn);
        let waiting = changes.iter().chain(&idle).map(|change| &change.target).filter(|_| I::SENT.is_some());
        let suspended = waiting.filter(|target| target.snapshot.rules().suspend).map(PolicyPair::policy);
        for policy in BTreeSet::from_iter(suspended) {
            output::warn(format_args!(
                "SyncPolicy {policy} is suspended, so the operator will act only when it is resumed"
            ));
        }
        let mut succeeded = idle.len() + changes.len();
        let question = format!("Go ahead and {} {}?", I::VERB, output::count(changes.len(), "object"));
        if !changes.is_empty() && self.confirm.ask(&question)? {
            let sent = each("Writing", changes, async |change| self.send(change).await).await;
            let start = Instant::now();
            let done =
                each("Waiting for the operator", sent, async |target| self.finish(target, start).await).await;
            let mut text = Text::default();
            for line in &done {
                text.line(GOOD, line);
            }
            text.print()?;
            succeeded = idle.len() + done.len();
        }
        match total - succeeded {
            0 => Ok(()),
            failed => Err(format!("{failed} of {} not {}", output::count(total, "object"), I::DONE).into()),
        }
    }

    fn is_idle(&self, change: &Change) -> bool {
        let Change { requests, preview, .. } = change;
        requests.is_empty() && is_settled(preview) && self.operation.final_write(&preview.after).is_none()
    }

    async fn prepare(&self, mut target: PolicyPair) -> Result<Change, String> {
        let outcome = async {
            for _ in 0..TRIES {
                if let Some((requests, preview)) = self.dry_run_on(&target).await? {
                    return Ok((requests, preview));
                }
                target.pair = target.snapshot.pair(&target.pair.key).await?;
            }
            Err::<_, Failure>("it keeps changing; try again".into())
        };
        match outcome.await {
            Ok((requests, preview)) => Ok(Change { target, requests, preview }),
            Err(why) => Err(format!("cannot {} {target}: {why}", I::VERB)),
        }
    }

    /// `None` if the pair has changed since it was read.
    async fn dry_run_on(&self, target: &PolicyPair) -> Result<Option<(Vec<ManualWrite>, Preview)>, Failure> {
        if let Some(why) = target.exclusion() {
            return Err(format!("SyncPolicy {} does not cover it: {why}", target.policy()).into());
        }
        let pair_status = target.snapshot.ask(&target.pair, plan::decide).pair_status;
        if let Some(claim) =
            pair_status.problem.filter(|problem| problem.reason == ProblemReason::ClaimedElsewhere)
        {
            return Err(claim.to_string().into());
        }
        let mut refusal = String::new();
        for requests in self.operation.alternatives(target)? {
            let Some(preview) = target.snapshot.try_preview(&target.pair, &requests).await? else {
                return Ok(None);
            };
            let Some((side, why)) = &preview.refused else {
                self.operation.check_outcome(&preview)?;
                return Ok(Some((requests, preview)));
            };
            refusal = format!("{why}; to use other rights, pass --{}-context", side.as_str());
            if *side == Side::Workspace {
                break;
            }
        }
        Err(refusal.into())
    }

    fn describe(&self, changes: &[Change]) -> Text {
        let mut text = Text::default();
        for Change { target, requests, preview } in changes {
            let own =
                |request: &ManualWrite| vec![cell(format_args!("  {}:", request.side)), cell(&request.what)];
            let steps: Vec<_> = preview.steps.iter().map(|step| step.action.describe()).collect();
            let operator = (!steps.is_empty()).then(|| vec![cell("  the operator:"), cell(steps.join(", "))]);
            let last = self.operation.final_write(&preview.after);
            let problem =
                preview.pair_status.problem.as_ref().map(|problem| vec![cell("  problem:"), cell(problem)]);
            let rows = requests.iter().map(own).chain(operator).chain(last.as_ref().map(own)).chain(problem);
            text.line(BOLD, format_args!("{target} (SyncPolicy {})", target.policy())).table(&[], rows);
            if self.diff {
                text.diff(&diff::of_change(target.kind(), &target.pair, &preview.after));
            }
        }
        text
    }

    /// A pair that has changed meanwhile is prepared again, and must need nothing that was not shown.
    async fn send(&self, change: Change) -> Result<PolicyPair, String> {
        let identity = |pair: &PairObjects| {
            let displaced =
                pair.object(Side::ControlPlane).and_then(|object| object.annotation(marks::DISPLACED));
            (pair.object(Side::Workspace).map(|object| object.meta.uid.clone()), displaced.map(String::from))
        };
        let shown: Vec<_> = change.requests.iter().map(|request| request.what.clone()).collect();
        let (uid, displaced) = identity(&change.target.pair);
        let Change { mut target, mut requests, .. } = change;
        let version = |pair: &PairObjects| {
            pair.object(Side::ControlPlane).map(|object| object.meta.resource_version.clone())
        };
        for _ in 0..TRIES {
            let failed = |why: &dyn std::fmt::Display| format!("cannot {} {target}: {why}", I::VERB);
            // A relabelling is conditional on the workspace object alone, and the question may have stood for long.
            let live =
                target.snapshot.pair(&target.pair.key).await.map_err(|not_ready| failed(&not_ready))?;
            let mut current = version(&live) == version(&target.pair);
            for request in &requests {
                current = current
                    && target.snapshot.send(&target.pair, request).await.map_err(|why| failed(&why))?;
            }
            if current {
                return Ok(target);
            }
            let pair =
                target.snapshot.pair(&target.pair.key).await.map_err(|not_ready| failed(&not_ready))?;
            let (new_uid, newly_displaced) = identity(&pair);
            let same = new_uid == uid && (newly_displaced.is_none() || newly_displaced == displaced);
            requests = self.prepare(PolicyPair { pair: pair.clone(), ..target.clone() }).await?.requests;
            if !same || !requests.iter().all(|request| shown.contains(&request.what)) {
                break;
            }
            target.pair = pair;
        }
        Err(format!("cannot {} {target}: it has changed since it was shown; run the command again", I::VERB))
    }

    async fn finish(&self, mut target: PolicyPair, start: Instant) -> Result<String, String> {
        let Some(timeout) = self.timeout else {
            return Ok(format!("{target} {}", I::SENT.unwrap_or(I::DONE)));
        };
        let outcome = async {
            if target.snapshot.rules().suspend {
                return Err("the policy is suspended".into());
            }
            loop {
                target.pair = target.snapshot.pair(&target.pair.key).await?;
                let preview = target.snapshot.preview(&mut target.pair).await?;
                if is_settled(&preview) {
                    self.operation.check_outcome(&preview)?;
                    match self.operation.final_write(&target.pair) {
                        Some(request) if !target.snapshot.send(&target.pair, &request).await? => {}
                        _ => return Ok::<_, Failure>(()),
                    }
                }
                if start.elapsed() >= timeout {
                    let policy = target.policy();
                    return Err(format!(
                        "the operator has not acted in {timeout:?}; see `syncer status {policy}`"
                    )
                    .into());
                }
                tokio::time::sleep(POLL).await;
            }
        };
        match outcome.await {
            Ok(()) => Ok(format!("{target} {}", I::DONE)),
            Err(why) => Err(format!("{target} is labelled, but {why}")),
        }
    }
}

/// A busy object's status may never stand still.
fn is_settled(preview: &Preview) -> bool {
    preview.steps.iter().all(|step| step.action == Action::Up(Up::Status))
}

/// Works through `items` under a progress bar, prints the errors, and returns the rest in order.
async fn each<T, U>(what: &str, items: Vec<T>, work: impl AsyncFn(T) -> Result<U, String>) -> Vec<U> {
    let bar = output::progress(what, items.len());
    let outcomes = stream::iter(items).map(|item| work(item)).buffered(CONCURRENCY).inspect(|_| bar.inc(1));
    let outcomes: Vec<_> = outcomes.collect().await;
    drop(bar);
    outcomes.into_iter().filter_map(|outcome| outcome.map_err(output::error).ok()).collect()
}
