//! Tells a bulk deletion from a lone one, by the times that the API server gave the deleted sources.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{api::marks::Marks, object::Object};

/// This many sources within this many seconds are a bulk.
const BULK_SIZE: usize = 3;
const BULK_SECONDS: i64 = 5;

/// How long after a deletion was seen another could still join it. Timestamps are rounded down to seconds.
pub const BULK_WAIT: Duration = Duration::from_secs(BULK_SECONDS.unsigned_abs() + 1);

/// A source that has gone is remembered for this long, for the sake of those that were deleted with it.
const MEMORY: Duration = Duration::from_secs(600);

/// The deletions of one kind's sources, in one policy or one set.
#[derive(Debug, Default)]
pub struct DeletionLog {
    seconds: BTreeMap<i64, Second>,
}

#[derive(Debug)]
struct Second {
    /// No more than make a bulk.
    uids: Vec<String>,
    last_noted: Instant,
}

impl DeletionLog {
    /// Takes in `object`, if it is a deleted source.
    pub fn note(&mut self, object: &Object, now: Instant) {
        let Some(at) = deleted_at(object) else { return };
        if !self.seconds.contains_key(&at) {
            self.seconds.retain(|_, second| now.saturating_duration_since(second.last_noted) < MEMORY);
        }
        let second = self.seconds.entry(at).or_insert(Second { uids: Vec::new(), last_noted: now });
        second.last_noted = now;
        if second.uids.len() < BULK_SIZE && !second.uids.contains(&object.meta.uid) {
            second.uids.push(object.meta.uid.clone());
        }
    }

    /// Whether `source`, which has been noted, is one of a bulk.
    pub fn is_in_bulk(&self, source: &Object) -> bool {
        let Some(at) = deleted_at(source) else { return false };
        let count_from = |start: i64| -> usize {
            self.seconds.range(start..=start + BULK_SECONDS).map(|(_, second)| second.uids.len()).sum()
        };
        (at - BULK_SECONDS..=at).any(|start| count_from(start) >= BULK_SIZE)
    }
}

/// When a source was deleted. A Pod's timestamp is that of the end of its grace period.
fn deleted_at(object: &Object) -> Option<i64> {
    let timestamp = object.meta.deletion_timestamp?;
    if !Marks::of(object).has_finalizer {
        return None;
    }
    Some(timestamp.as_second() - object.meta.deletion_grace_period_seconds.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::marks;

    fn deleted(uid: usize, at: i64) -> Object {
        let mut source = Object::default();
        source.meta.uid = uid.to_string();
        source.meta.finalizers.push(marks::OBJECT_FINALIZER.into());
        source.meta.deletion_timestamp = jiff::Timestamp::from_second(at).ok();
        source
    }

    fn verdicts(times: &[i64]) -> Vec<bool> {
        let sources: Vec<_> = times.iter().enumerate().map(|(uid, at)| deleted(uid, *at)).collect();
        let mut log = DeletionLog::default();
        // Each reconcile notes its source again.
        for source in sources.iter().chain(&sources) {
            log.note(source, Instant::now());
        }
        sources.iter().map(|source| log.is_in_bulk(source)).collect()
    }

    #[test]
    fn three_within_five_seconds_are_a_bulk_and_cover_only_themselves() {
        let cases: [(&[i64], &[bool]); 5] = [
            (&[0], &[false]),
            (&[0, 0], &[false, false]),
            (&[0, 2, 5], &[true, true, true]),
            (&[0, 3, 6], &[false, false, false]),
            (&[0, 0, 0, 0, 6], &[true, true, true, true, false]),
        ];
        for (times, expected) in cases {
            assert_eq!(verdicts(times), expected, "{times:?}");
        }
    }

    #[test]
    fn the_log_agrees_with_a_search_of_all_triples() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let times: Vec<_> = (0..random.usize(..9)).map(|_| random.i64(0..30)).collect();
            let is_in_bulk = |own: usize| {
                let others = || (0..times.len()).filter(move |other| *other != own);
                others().any(|a| {
                    others().filter(|b| *b != a).any(|b| {
                        let three = [times[own], times[a], times[b]];
                        three.iter().max().unwrap() - three.iter().min().unwrap() <= 5
                    })
                })
            };
            assert_eq!(verdicts(&times), Vec::from_iter((0..times.len()).map(is_in_bulk)), "{times:?}");
        }
    }

    #[test]
    fn mirrors_do_not_count_and_a_grace_period_does_not_hide_a_deletion() {
        let (mut log, now) = (DeletionLog::default(), Instant::now());
        let (mut mirror, mut pod) = (deleted(1, 0), deleted(2, 30));
        mirror.meta.finalizers.clear();
        pod.meta.deletion_grace_period_seconds = Some(30);
        for object in [&deleted(0, 0), &mirror, &pod] {
            log.note(object, now);
        }
        assert!(!log.is_in_bulk(&pod));
        log.note(&deleted(3, 1), now);
        assert!(log.is_in_bulk(&pod));
    }
}
