//! Durations as Kubernetes writes them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// Kept as text, so that a value out of range stalls its policy instead of making it unreadable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span(#[schemars(length(max = 32), pattern(r"^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h))+$"))] String);

impl Span {
    pub fn parse(&self) -> Result<Duration, String> {
        let parsed = self.0.parse::<kube::core::Duration>().ok().filter(|span| !span.is_negative());
        parsed
            .map(Duration::from)
            .ok_or_else(|| format!("{:?} is not a duration such as 30s, 10m or 24h", self.0))
    }
}
