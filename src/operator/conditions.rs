//! The conditions that all the syncer's resources share, in the form that kstatus reads.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::api::{NotReady, ReadyReason};

/// How many items a message names.
const NAMED: usize = 3;

/// `Ready`, and `Stalled` or `Reconciling` while it is false.
pub fn ready_conditions(reason: ReadyReason, message: String) -> Vec<ConditionParts> {
    let mut conditions = vec![("Ready", reason.is_ready(), reason.as_str(), message.clone())];
    if !reason.is_ready() {
        let type_ = if reason.is_stalled() { "Stalled" } else { "Reconciling" };
        conditions.push((type_, true, reason.as_str(), message));
    }
    conditions
}

/// A condition keeps its transition time for as long as its status stays the same.
pub fn stamp(
    parts: Vec<ConditionParts>,
    previous: &[Condition],
    generation: i64,
    now: Timestamp,
) -> Vec<Condition> {
    // The server stores whole seconds.
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or_default());
    let condition = |(type_, holds, reason, message): ConditionParts| {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or(&now, |old| &old.last_transition_time).clone(),
        }
    };
    parts.into_iter().map(condition).collect()
}

/// A condition's type, truth, reason and message.
pub type ConditionParts = (&'static str, bool, &'static str, String);

/// Replaces `Ready`, `Stalled` and `Reconciling`, and keeps the other conditions.
pub fn set_not_ready(conditions: &mut Vec<Condition>, why: NotReady, generation: i64, now: Timestamp) {
    let ready = stamp(ready_conditions(why.reason, why.message), conditions, generation, now);
    conditions.retain(|condition| !["Ready", "Stalled", "Reconciling"].contains(&condition.type_.as_str()));
    conditions.splice(..0, ready);
}

pub fn count(number: i64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub fn first_of(items: &[String], separator: &str) -> String {
    let named = items[..items.len().min(NAMED)].join(separator);
    match items.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} (and {more} more)"),
    }
}
