//! Decides when a server whose watches are open and quiet has lost touch with its storage.
//!
//! Nothing here reads a clock or sends a request. [`super::probe`] does both.

use std::time::Duration;

use tokio::time::Instant;

/// With a read's deadline of 10 s, a server whose reads hang is noticed within 40 s.
pub const READ_INTERVAL: Duration = Duration::from_secs(29);
/// Reads that fail for less than this are no outage.
const BRIEF_FAILURE: Duration = Duration::from_secs(5);

/// How often a cluster's watches are looked at.
pub const ROUND: Duration = Duration::from_secs(30);
/// A server sends a bookmark each minute, so a watch that stands still for this long has had one that was no newer.
const QUIET: Duration = Duration::from_secs(105);
/// How long a watch may take to deliver what a list has shown.
pub const DELIVERY: Duration = Duration::from_secs(10);
/// A large cache is compared less often, so that the server lists no more than this for it.
const OBJECTS_PER_SECOND: u64 = 30;

/// The outcomes of a cluster's probing reads.
#[derive(Default)]
pub struct ReadRecord {
    failing_since: Option<Instant>,
}

impl ReadRecord {
    /// Returns how long to wait before the next read.
    pub fn record(&mut self, began: Instant, succeeded: bool) -> Duration {
        if succeeded {
            self.failing_since = None;
            return READ_INTERVAL;
        }
        self.failing_since.get_or_insert(began);
        BRIEF_FAILURE
    }

    pub fn is_outage(&self, now: Instant) -> bool {
        self.failing_since.is_some_and(|since| now - since >= BRIEF_FAILURE)
    }
}

/// How far a watch has got, and since when there has been no sign that it follows the storage.
pub struct WatchProgress {
    version: u64,
    unproven_since: Instant,
}

impl WatchProgress {
    pub fn new(now: Instant) -> Self {
        Self { version: 0, unproven_since: now }
    }

    /// How long the comparison of a cache with a list has been due, if it is.
    pub fn overdue(&mut self, cache: CacheExtent, now: Instant) -> Option<Duration> {
        // A server whose versions are not numbers shows 0, and cannot be judged.
        if cache.version != self.version || cache.version == 0 {
            *self = Self { version: cache.version, unproven_since: now };
        }
        let patience = QUIET.max(Duration::from_secs(cache.objects as u64 / OBJECTS_PER_SECOND));
        (now - self.unproven_since).checked_sub(patience)
    }

    pub fn compared(&mut self, now: Instant) {
        self.unproven_since = now;
    }
}

/// The version that a cache's watch has reached, and how many objects it has.
#[derive(Clone, Copy, PartialEq)]
pub struct CacheExtent {
    pub version: u64,
    pub objects: usize,
}

/// What a consistent list of the cache's selection showed.
#[derive(Clone, Copy, Default)]
pub struct StorageExtent {
    /// The version of the list, and that of its newest object.
    pub version: u64,
    pub newest: u64,
    pub objects: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StallCheck {
    InStep,
    /// The storage has a change that the watch has not delivered.
    Stalled,
    /// An object has gone unnoticed, or the history has gone back. Only a new list can say what is there.
    Differs,
}

/// `before` is the cache when the list began. The result holds once the watch has had [`DELIVERY`] since.
pub fn compare(before: CacheExtent, storage: StorageExtent, now: CacheExtent) -> StallCheck {
    if now.version != before.version {
        StallCheck::InStep
    } else if storage.newest > now.version {
        StallCheck::Stalled
    } else if storage.objects != now.objects || storage.version < now.version {
        StallCheck::Differs
    } else {
        StallCheck::InStep
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::connection::READ_DEADLINE;

    const SECOND: Duration = Duration::from_secs(1);

    /// The time from the start of an outage, in which each read fails after `takes`, until it is reported.
    fn reported_after(starts: Duration, lasts: Duration, takes: Duration) -> Option<Duration> {
        let (mut reads, mut now) = (ReadRecord::default(), Instant::now());
        let start = now + starts;
        while now < start + 600 * SECOND {
            let (began, fails) = (now, (start..start + lasts).contains(&now));
            now += if fails { takes } else { Duration::ZERO };
            let wait = reads.record(began, !fails);
            if reads.is_outage(now) {
                return Some(now - start);
            }
            now += wait;
        }
        None
    }

    #[test]
    fn failing_reads_are_reported_within_45_seconds_and_a_passing_error_never() {
        for starts in (0..60).map(Duration::from_secs) {
            for takes in [Duration::ZERO, 4 * SECOND, READ_DEADLINE] {
                let after = reported_after(starts, 600 * SECOND, takes).unwrap();
                assert!(after <= 43 * SECOND, "{starts:?} {takes:?}: {after:?}");
            }
            assert_eq!(reported_after(starts, 3 * SECOND, Duration::ZERO), None);
        }
    }

    /// The seconds at which a cache is compared in an hour, if its watch stands still from `stops` on.
    fn comparisons(stops: u64, objects: usize) -> Vec<u64> {
        let start = Instant::now();
        let (mut progress, mut seconds) = (WatchProgress::new(start), Vec::new());
        for second in (0..3600).step_by(ROUND.as_secs() as usize) {
            // A bookmark a minute is all that moves it.
            let cache = CacheExtent { version: 1 + second.min(stops) / 60, objects };
            let now = start + Duration::from_secs(second);
            if progress.overdue(cache, now).is_some() {
                progress.compared(now);
                seconds.push(second);
            }
        }
        seconds
    }

    #[test]
    fn an_undelivered_change_is_found_within_three_minutes() {
        for stops in 0..300 {
            let seconds = comparisons(stops, 3000);
            for changed in stops..stops + 600 {
                let found = seconds.iter().find(|second| **second > changed).unwrap() + DELIVERY.as_secs();
                assert!(found - changed <= 170, "stopped at {stops}, changed at {changed}, found at {found}");
            }
        }
    }

    #[test]
    fn a_watch_that_moves_costs_no_list_and_a_large_cache_few() {
        assert_eq!(comparisons(3600, 10), [0; 0]);
        assert_eq!(comparisons(0, 100_000).len(), 1);
    }

    #[test]
    fn only_a_watch_that_stands_still_is_at_fault() {
        let cache = |version, objects| CacheExtent { version, objects };
        let storage = |version, newest, objects| StorageExtent { version, newest, objects };
        for (case, storage, now, expected) in [
            ("other kinds changed", storage(90, 40, 2), cache(50, 2), StallCheck::InStep),
            ("an edit was delivered", storage(90, 80, 2), cache(80, 2), StallCheck::InStep),
            ("the watch is catching up", storage(90, 80, 2), cache(60, 2), StallCheck::InStep),
            ("an edit is missing", storage(90, 80, 2), cache(50, 2), StallCheck::Stalled),
            ("our own create has no echo", storage(90, 80, 3), cache(50, 3), StallCheck::Stalled),
            ("a delete is missing", storage(90, 40, 1), cache(50, 2), StallCheck::Differs),
            ("etcd was restored", storage(45, 40, 2), cache(50, 2), StallCheck::Differs),
        ] {
            assert_eq!(compare(cache(50, 2), storage, now), expected, "{case}");
        }
    }
}
