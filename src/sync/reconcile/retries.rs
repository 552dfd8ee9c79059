//! When a pair that has failed is tried again, and when its failures become a problem.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff;

/// After this many failures in a row, an error that might have passed is a problem.
const MAX_RETRIES: u32 = 5;
/// Failures for this long are a problem too, well within the 30 s that we promise.
const LASTING: Duration = Duration::from_secs(12);
/// A server that takes this long to fail is waiting for something that is down.
const SLOW_FAILURE: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_secs(120);

/// Why an attempt failed, from the least grave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    /// The pair is no longer as the caches show it. A watch should soon bring the change.
    Stale,
    /// The same request may work later.
    Transient,
    /// It will not work until something changes.
    Refused,
}

/// One reconcile's failure.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub failure: FailureKind,
    pub started: Instant,
    /// How long the server took to answer with an error. Zero if it did not answer.
    pub answered_after: Duration,
    /// How long the server asked us to stay away.
    pub retry_after: Duration,
}

struct Streak {
    since: Instant,
    /// The attempts since one of the pair's objects last changed. They set the delay.
    unchanged: u32,
    /// Unlike a conflict, a server's error is not excused by a change to the pair.
    transient: u32,
    not_before: Instant,
}

/// A pair's failures in a row. Few pairs have any, and the others pay one pointer for it.
#[derive(Default)]
pub struct Retries(Option<Box<Streak>>);

impl Retries {
    pub fn has_failed(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the pair is exactly as it was when it last failed.
    pub fn would_repeat_failure(&self) -> bool {
        self.0.as_ref().is_some_and(|streak| streak.unchanged > 0)
    }

    pub fn objects_changed(&mut self) {
        if let Some(streak) = &mut self.0 {
            streak.unchanged = 0;
        }
    }

    /// An outage has ended. Its length says nothing about this pair.
    pub fn restart_clock(&mut self, now: Instant) {
        if let Some(streak) = &mut self.0 {
            streak.since = now;
        }
    }

    /// What is left of a `Retry-After`. Not even a change to the pair cuts that short.
    pub fn throttled_for(&self, now: Instant) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |streak| streak.not_before.saturating_duration_since(now))
    }

    /// Whether `attempt`, on top of the failures before it, is a problem to show.
    pub fn is_problem(&self, attempt: &Attempt, now: Instant) -> bool {
        if attempt.failure == FailureKind::Refused || attempt.answered_after >= SLOW_FAILURE {
            return true;
        }
        let Some(streak) = &self.0 else { return now + attempt.retry_after >= attempt.started + LASTING };
        let repeats = match attempt.failure {
            FailureKind::Transient => streak.transient.max(streak.unchanged),
            FailureKind::Stale | FailureKind::Refused => streak.unchanged,
        };
        repeats >= MAX_RETRIES || now + attempt.retry_after >= streak.since + LASTING
    }

    /// Returns how long to wait before the next attempt.
    pub fn record_failure(&mut self, attempt: &Attempt, now: Instant) -> Duration {
        let streak = self.0.get_or_insert_with(|| {
            Box::new(Streak { since: attempt.started, unchanged: 0, transient: 0, not_before: now })
        });
        streak.unchanged += 1;
        streak.transient += u32::from(attempt.failure == FailureKind::Transient);
        streak.not_before = now + attempt.retry_after;
        attempt.retry_after + backoff::delay(streak.unchanged, LONGEST_DELAY)
    }

    pub fn record_success(&mut self) {
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Fails a pair again and again, and returns the attempt and the time at which that is a problem.
    fn first_problem(
        failure: FailureKind,
        takes: Duration,
        retry_after: Duration,
        keeps_changing: bool,
    ) -> (u32, Duration) {
        let (mut retries, start) = (Retries::default(), Instant::now());
        let mut now = start;
        for number in 1.. {
            let answered_after = if failure == FailureKind::Transient { takes } else { Duration::ZERO };
            let attempt = Attempt { failure, started: now, answered_after, retry_after };
            now += takes;
            if retries.is_problem(&attempt, now) {
                return (number, now - start);
            }
            let delay = retries.record_failure(&attempt, now);
            assert_eq!(retries.throttled_for(now), retry_after);
            if keeps_changing {
                retries.objects_changed();
                now += retry_after;
            } else {
                now += delay;
            }
        }
        unreachable!()
    }

    #[test]
    fn every_lasting_failure_is_a_problem_within_thirty_seconds() {
        for failure in [FailureKind::Stale, FailureKind::Transient, FailureKind::Refused] {
            for takes in [SECOND / 10, SECOND, 10 * SECOND] {
                for retry_after in [0, 1, 8, 13, 300].map(Duration::from_secs) {
                    for keeps_changing in [false, true] {
                        let (_, after) = first_problem(failure, takes, retry_after, keeps_changing);
                        assert!(
                            after <= 30 * SECOND,
                            "{failure:?} {takes:?} {retry_after:?} {keeps_changing}: {after:?}"
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn refusals_and_timeouts_are_problems_at_once_and_passing_errors_are_not() {
        let attempts = |failure, takes| first_problem(failure, takes, Duration::ZERO, false).0;
        assert_eq!(attempts(FailureKind::Refused, SECOND / 10), 1);
        assert_eq!(attempts(FailureKind::Transient, 10 * SECOND), 1);
        assert_eq!(attempts(FailureKind::Transient, SECOND / 10), MAX_RETRIES + 1);
        let (_, after) = first_problem(FailureKind::Stale, SECOND / 10, Duration::ZERO, true);
        assert!(after >= LASTING, "conflicts with a busy writer are routine, but showed after {after:?}");
    }
}
