//! Waits until the operator has done its part.

use std::time::{Duration, Instant};

use super::{pair_operation::PairOperation, prepared::is_settled};
use crate::{
    cli::{Failure, lookup::PolicyPair},
    sync::confirmed::Sent,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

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
    target: &PolicyPair,
    start: Instant,
    timeout: Duration,
) -> Result<(), Failure> {
    let snapshot = &target.snapshot;
    if snapshot.rules().suspend {
        return Err("the policy is suspended".into());
    }
    loop {
        let mut pair = snapshot.pair(&target.pair.key).await?;
        let preview = snapshot.preview(&mut pair).await?;
        if is_settled(&preview) {
            operation.check_outcome(&preview)?;
            let Some(write) = snapshot.ask(&pair, |input| operation.final_write(input)) else {
                return Ok(());
            };
            if snapshot.send(&pair, &write).await? == Sent::Done {
                return Ok(());
            }
        }
        if start.elapsed() >= timeout {
            let policy = target.policy();
            return Err(
                format!("the operator has not acted in {timeout:?}; see `syncer status {policy}`").into()
            );
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
