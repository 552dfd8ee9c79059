//! Whether a cache can be trusted, and when a broken watch counts as an outage.

use std::time::Duration;

use tokio::time::Instant;

use crate::{backoff, cluster::error::Error};

/// Proxies and load balancers cut watches all the time. Failures for less than this are no outage.
const BRIEF: Duration = Duration::from_secs(1);
/// How long an attempt to resume may go unanswered. A silent link takes up to 25 s to notice, and a
/// policy may not stay Ready for 30 s without a current view.
const RESUME_GRACE: Duration = Duration::from_secs(4);
/// How long a list may take before that is reported, for the same reason.
pub const LIST_GRACE: Duration = Duration::from_secs(22);

#[derive(Clone, Debug)]
pub enum Health {
    /// The cache is being listed, or its watch resumed. Absence from it means nothing.
    Syncing,
    /// The watch has resumed, and may still be sending what happened during the gap.
    CatchingUp,
    Live,
    Failed(Error),
}

impl Health {
    /// Whether decisions may rest on the cache.
    pub fn is_usable(&self) -> bool {
        matches!(self, Self::CatchingUp | Self::Live)
    }

    /// Whether those who follow the cache would notice no difference.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Failed(ours), Self::Failed(theirs)) => ours == theirs,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// One watch's history of trouble. It reads no clock, so tests can give it any time.
pub(super) struct HealthTracker {
    health: Health,
    /// Since when no watch has stayed open.
    troubled_since: Instant,
    opened: Option<Instant>,
    /// While syncing: when to stop waiting quietly, and what to report then.
    overdue: Option<(Instant, Error)>,
}

impl HealthTracker {
    pub fn new(now: Instant) -> Self {
        Self { health: Health::Syncing, troubled_since: now, opened: None, overdue: None }
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    /// A list begins. `too_slow` is reported if it takes too long.
    pub fn listing(&mut self, now: Instant, too_slow: Error) {
        self.end_watch(now);
        if self.health.is_usable() {
            self.health = Health::Syncing;
        }
        if matches!(self.health, Health::Syncing) && self.overdue.is_none() {
            self.overdue = Some((now + LIST_GRACE, too_slow));
        }
    }

    /// A watch is open, and the cache is as `health` says.
    pub fn watching(&mut self, now: Instant, health: Health) {
        self.opened.get_or_insert(now);
        (self.health, self.overdue) = (health, None);
    }

    /// A watch ended early, or a request failed. Returns how long to wait before the next attempt.
    pub fn failed(&mut self, now: Instant, error: Error) -> Duration {
        self.end_watch(now);
        let troubled_for = now - self.troubled_since;
        // A refusal will not pass in a moment, so it is reported at once.
        let is_refusal = matches!(error.code(), Some(401 | 403 | 404));
        if is_refusal || troubled_for >= BRIEF || matches!(self.health, Health::Failed(_)) {
            (self.health, self.overdue) = (Health::Failed(error), None);
        } else {
            self.health = Health::Syncing;
            self.overdue = Some((self.troubled_since + RESUME_GRACE, error));
        }
        backoff::reconnect_delay(troubled_for)
    }

    /// A watch that stayed open ends the trouble before it. One that broke at once does not.
    fn end_watch(&mut self, now: Instant) {
        if self.opened.take().is_some_and(|opened| now - opened >= BRIEF) {
            self.troubled_since = now;
        }
    }

    /// When to call [`Self::expire`].
    pub fn deadline(&self) -> Option<Instant> {
        self.overdue.as_ref().map(|(deadline, _)| *deadline)
    }

    pub fn expire(&mut self, now: Instant) {
        if let Some((_, error)) = self.overdue.take_if(|(deadline, _)| *deadline <= now) {
            self.health = Health::Failed(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::ErrorKind;

    fn error() -> Error {
        Error::for_test(ErrorKind::NoAnswer, Duration::ZERO)
    }

    /// A tracker whose watch has been open for a minute at the returned time.
    fn live() -> (HealthTracker, Instant) {
        let start = Instant::now();
        let mut tracker = HealthTracker::new(start);
        tracker.watching(start, Health::Live);
        (tracker, start + Duration::from_secs(60))
    }

    #[test]
    fn a_watch_that_is_cut_every_minute_is_no_outage() {
        let (mut tracker, mut now) = live();
        for _ in 0..10 {
            let delay = tracker.failed(now, error());
            assert!(matches!(tracker.health(), Health::Syncing) && delay <= Duration::from_millis(100));
            tracker.watching(now + delay, Health::CatchingUp);
            assert_eq!(tracker.deadline(), None);
            now += Duration::from_secs(60);
        }
    }

    #[test]
    fn an_outage_is_reported_whether_attempts_fail_or_hang() {
        let (mut failing, now) = live();
        failing.failed(now, error());
        failing.failed(now + BRIEF, error());
        assert!(matches!(failing.health(), Health::Failed(_)));

        let (mut hanging, now) = live();
        hanging.failed(now, error());
        hanging.expire(now + RESUME_GRACE / 2);
        assert!(matches!(hanging.health(), Health::Syncing));
        hanging.expire(now + RESUME_GRACE);
        assert!(matches!(hanging.health(), Health::Failed(_)));
    }

    #[test]
    fn lists_that_keep_starting_over_are_reported_too() {
        let (mut tracker, now) = live();
        tracker.listing(now, error());
        tracker.listing(now + LIST_GRACE / 2, error());
        tracker.expire(now + LIST_GRACE);
        assert!(matches!(tracker.health(), Health::Failed(_)));
    }

    #[test]
    fn watches_that_break_at_once_back_off_to_thirty_seconds() {
        let (mut tracker, mut now) = live();
        let mut delay = Duration::ZERO;
        for _ in 0..60 {
            delay = tracker.failed(now, error());
            now += delay;
            tracker.watching(now, Health::CatchingUp);
        }
        assert!((22..=30).contains(&delay.as_secs()), "{delay:?}");
    }
}
