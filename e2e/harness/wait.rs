//! Waiting on conditions, and comparing JSON with a pattern.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::Value;

/// Generous, since it costs time only when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Retries `attempt` until it succeeds. Gives up with `what` and the last attempt's error.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, attempt).await
}

pub async fn eventually_within<T>(
    patience: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut pause = Duration::from_millis(20);
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > patience => {
                return Err(error.context(format!("waited {patience:?} in vain until {what}")));
            }
            Err(_) => tokio::time::sleep(pause).await,
        }
        pause = (pause * 3 / 2).min(Duration::from_millis(300));
    }
}

/// Checks that `value` has everything in `pattern`, and names the first place where it does not.
///
/// An object may have more keys than the pattern, and `null` demands that a key is absent. A list must
/// have the pattern's length and order; an absent one counts as empty.
pub fn check(value: &Value, pattern: &Value) -> Result<()> {
    check_at("", value, pattern)
}

fn check_at(path: &str, value: &Value, pattern: &Value) -> Result<()> {
    match (value, pattern) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => {
            fields.iter().try_for_each(|(key, field)| check_at(&format!("{path}.{key}"), &value[key], field))
        }
        (Value::Array(items), Value::Array(patterns)) if items.len() == patterns.len() => {
            (0..items.len()).try_for_each(|i| check_at(&format!("{path}[{i}]"), &items[i], &patterns[i]))
        }
        (Value::Null, Value::Array(patterns)) if patterns.is_empty() => Ok(()),
        _ if value == pattern => Ok(()),
        _ => bail!("{path} is {value}, not {pattern}"),
    }
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut fields = base.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (key, change) in changes {
        let old = fields.remove(&key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key, merged(old, change));
        }
    }
    fields.into()
}
