//! Waits until the operator has done its part.

use std::time::{Duration, Instant};

use super::{
    pair_operation::PairOperation,
    prepared::{PreparedWrites, is_settled},
};
use crate::{
    api::marks::Marks,
    cli::{Failure, work::Poll},
    object::Side,
    plan,
    sync::{confirmed::Sent, reconcile::PairObjects},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct WaitArgs {
    /// Wait until the operator has done its part
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set)]
    #[arg(default_value_t = true, default_missing_value = "true")]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
}

impl WaitArgs {
    /// How long to wait, if at all.
    pub fn timeout(&self) -> Option<Duration> {
        if self.wait { Some(self.timeout) } else { None }
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration such as 30s, 10m, 24h or 7d";
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let span = text.parse::<jiff::Span>().map_err(|_| EXPECTED)?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).map_err(|_| EXPECTED)?;
    signed.try_into().map_err(|_| EXPECTED)
}

/// Returns once the operator has nothing left to do to the pair, and the operation's final write is made.
pub async fn until_settled(
    operation: &impl PairOperation,
    prepared: &PreparedWrites,
    start: Instant,
    timeout: Duration,
) -> Result<(), Failure> {
    let target = &prepared.target;
    let snapshot = &target.snapshot;
    if snapshot.rules().suspend {
        return Err("the policy is suspended".into());
    }
    let is_done = async |mut pair: PairObjects| -> Result<bool, Failure> {
        let preview = snapshot.preview(&mut pair).await?;
        if !is_settled(&preview) {
            return Ok(false);
        }
        operation.check_outcome(&preview)?;
        match snapshot.ask(&pair, |input| operation.final_write(input)) {
            Some(write) => Ok(snapshot.send(&pair, &write).await? == Sent::Done),
            None => Ok(true),
        }
    };
    let mut poll = Poll::until(start + timeout);
    loop {
        // Until the operator has acted, a preview would only repeat the dry runs.
        let pair = snapshot.polled_pair(&target.pair).await?;
        if has_operator_acted(prepared, &pair) && is_done(pair).await? {
            return Ok(());
        }
        if !poll.again().await {
            break;
        }
    }
    if is_done(snapshot.pair(&target.pair.key).await?).await? {
        return Ok(());
    }
    Err(format!("the operator has not acted in {timeout:?}; see `syncer status {}`", target.policy()).into())
}

/// Whether the marks of `pair` show that the operator has come to the previewed outcome, or to a problem.
fn has_operator_acted(PreparedWrites { target, preview, .. }: &PreparedWrites, pair: &PairObjects) -> bool {
    if pair.marked_problem().is_some_and(|problem| Some(problem) != target.pair.marked_problem()) {
        return true;
    }
    let marks = |side| (Marks::of(pair.object(side)), Marks::of(preview.after.object(side)));
    let ((source, expected_source), (copy, expected_copy)) =
        (marks(Side::ControlPlane), marks(Side::Workspace));
    // The workspace's watch may be behind the control plane's.
    let is_copy_current =
        copy.label == expected_copy.label && copy.made_from.is_some() == expected_copy.made_from.is_some();
    source.state == expected_source.state
        && (is_copy_current || target.snapshot.ask(pair, plan::decide).step.is_none())
}
