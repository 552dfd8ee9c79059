//! How many reconciles run at once.
//!
//! One busy kind gets enough to keep the servers full, and a thousand busy kinds swamp neither them nor
//! our memory. A reconcile that only waits for a slow server stops counting, so that it holds up no
//! other namespace or kind.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::queue::Lane;
use crate::object::Key;

/// A kind may always run this many, so no other kind can hold it up.
const OWN_SLOTS: usize = 4;
/// A reconcile that has taken this long is waiting for a server.
const SLOW_AFTER: Duration = Duration::from_millis(500);
/// For each reconcile that `--concurrency` allows, this many more may be slow.
const SLOW_PER_SLOT: usize = 4;
/// A reconcile needs several times its objects' size in memory. Those of large pairs share this budget.
const BYTE_BUDGET: usize = 4 << 20;
const LARGE_PAIR: usize = 64 << 10;

/// What all the kinds in the process share.
#[derive(Clone)]
pub struct Slots {
    concurrency: usize,
    shared: Arc<Semaphore>,
    slow: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    /// How many kinds want shared slots.
    borrowers: Arc<AtomicUsize>,
}

/// Counts a kind among those that want shared slots, until it is dropped.
struct Borrower(Arc<AtomicUsize>);

impl Borrower {
    fn new(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count.clone())
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Slots {
    pub fn new(concurrency: usize) -> Self {
        let semaphore = |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        Self {
            concurrency,
            shared: semaphore(concurrency),
            slow: semaphore(concurrency.saturating_mul(SLOW_PER_SLOT)),
            bytes: semaphore(BYTE_BUDGET),
            borrowers: Arc::default(),
        }
    }

    pub(super) fn for_kind(&self) -> KindSlots {
        KindSlots { process: self.clone(), running: Vec::new(), borrowing: None, retries_are_failing: false }
    }
}

enum Slot {
    Own,
    Shared { _permit: OwnedSemaphorePermit },
    Slow { _permit: OwnedSemaphorePermit },
}

struct Running {
    key: Key,
    lane: Lane,
    slot: Slot,
    slow_at: Instant,
    is_large: bool,
    _bytes: Option<OwnedSemaphorePermit>,
}

impl Running {
    fn is_slow(&self) -> bool {
        matches!(self.slot, Slot::Slow { .. })
    }
}

/// One kind's running reconciles. Nobody queues for a slot: a kind asks again when one of its own
/// reconciles ends or turns slow.
pub(super) struct KindSlots {
    process: Slots,
    running: Vec<Running>,
    borrowing: Option<Borrower>,
    retries_are_failing: bool,
}

impl KindSlots {
    /// Whether another reconcile could start, in some namespace.
    pub fn has_room(&mut self, now: Instant) -> bool {
        for running in &mut self.running {
            if running.slow_at <= now
                && !running.is_slow()
                && let Ok(permit) = self.process.slow.clone().try_acquire_owned()
            {
                running.slot = Slot::Slow { _permit: permit };
            }
        }
        if self.count(|running| !running.is_slow()) >= self.process.concurrency {
            return false;
        }
        if self.has_own_slot() {
            return true;
        }
        // The kinds that want shared slots get equal shares of them.
        if self.borrowing.is_none() {
            self.borrowing = Some(Borrower::new(&self.process.borrowers));
        }
        let share = self.process.concurrency.div_ceil(self.process.borrowers.load(Ordering::Relaxed));
        self.count(|running| matches!(running.slot, Slot::Shared { .. })) < share
            && self.process.shared.available_permits() > 0
    }

    /// Gives a slot to the pair, whose objects have `size` bytes, if it may have one. Call
    /// [`Self::has_room`] first.
    pub fn try_start(&mut self, key: &Key, lane: Lane, size: usize, now: Instant) -> bool {
        let namespace = key.namespace();
        // Slow reconciles count here, or one stuck namespace would start them without end.
        if self.count(|running| running.key.namespace() == namespace) >= self.process.concurrency {
            return false;
        }
        if lane == Lane::Retry
            && self.retries_are_failing
            && self.count(|running| running.lane == Lane::Retry) >= OWN_SLOTS
        {
            return false;
        }
        let is_large = size >= LARGE_PAIR;
        let mut bytes = None;
        if is_large {
            bytes =
                self.process.bytes.clone().try_acquire_many_owned(size.try_into().unwrap_or(u32::MAX)).ok();
            // One may start over the budget, so that others' large objects cannot shut this one out.
            let is_in_the_way = |running: &Running| {
                running.is_large && (!running.is_slow() || running.key.namespace() == namespace)
            };
            if bytes.is_none() && self.count(is_in_the_way) > 0 {
                return false;
            }
        }
        let slot = if self.has_own_slot() {
            Slot::Own
        } else if let Ok(permit) = self.process.shared.clone().try_acquire_owned() {
            Slot::Shared { _permit: permit }
        } else {
            return false;
        };
        self.running.push(Running {
            key: key.clone(),
            lane,
            slot,
            slow_at: now + SLOW_AFTER,
            is_large,
            _bytes: bytes,
        });
        true
    }

    pub fn finish(&mut self, key: &Key, failed: bool) {
        let Some(index) = self.running.iter().position(|running| running.key == *key) else { return };
        let finished = self.running.swap_remove(index);
        if failed || finished.lane == Lane::Retry {
            self.retries_are_failing = failed;
        }
    }

    /// The pair needed no reconcile after all.
    pub fn cancel(&mut self, key: &Key) {
        self.running.retain(|running| running.key != *key);
    }

    /// The kind has no pair waiting, so the others need not leave it a share.
    pub fn stop_borrowing(&mut self) {
        self.borrowing = None;
        if self.running.is_empty() {
            self.running.shrink_to_fit();
        }
    }

    /// When the next running reconcile turns slow, which may make room.
    pub fn next_review(&self, now: Instant) -> Option<Instant> {
        let not_slow = self.running.iter().filter(|running| !running.is_slow());
        // One that is overdue found every place for slow ones taken, and asks again later.
        not_slow.map(|running| if running.slow_at > now { running.slow_at } else { now + SLOW_AFTER }).min()
    }

    fn has_own_slot(&self) -> bool {
        self.count(|running| matches!(running.slot, Slot::Own)) < OWN_SLOTS
    }

    fn count(&self, is_counted: impl Fn(&Running) -> bool) -> usize {
        self.running.iter().filter(|running| is_counted(running)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts as many reconciles as may start, and returns their keys.
    fn fill(kind: &mut KindSlots, namespace: &str, lane: Lane, size: usize, now: Instant) -> Vec<Key> {
        let mut started = Vec::new();
        loop {
            let key = Key::new(namespace, &kind.running.len().to_string());
            if !kind.has_room(now) || !kind.try_start(&key, lane, size, now) {
                return started;
            }
            started.push(key);
        }
    }

    #[test]
    fn a_kind_has_its_own_slots_and_comes_to_an_equal_share_of_the_rest() {
        let (slots, now) = (Slots::new(16), Instant::now());
        let [mut first, mut second] = [slots.for_kind(), slots.for_kind()];
        let running = fill(&mut first, "a", Lane::Change, 0, now);
        assert_eq!((running.len(), fill(&mut second, "a", Lane::Change, 0, now).len()), (16, 8));
        for key in &running {
            first.finish(key, false);
        }
        assert_eq!(fill(&mut first, "a", Lane::Change, 0, now).len(), 12);
        assert_eq!(fill(&mut second, "a", Lane::Change, 0, now).len(), 4);
        assert_eq!(fill(&mut Slots::new(1).for_kind(), "a", Lane::Change, 0, now).len(), 1);
    }

    #[test]
    fn a_stuck_namespace_soon_leaves_its_slots_to_the_others() {
        let (mut kind, now) = (Slots::new(16).for_kind(), Instant::now());
        assert_eq!(fill(&mut kind, "stuck", Lane::Arrival, 0, now).len(), 16);
        let later = kind.next_review(now).unwrap();
        assert_eq!(fill(&mut kind, "stuck", Lane::Arrival, 0, later).len(), 0);
        assert_eq!(fill(&mut kind, "healthy", Lane::Arrival, 0, later).len(), 16);
    }

    #[test]
    fn few_retries_run_until_one_succeeds() {
        let (mut kind, now) = (Slots::new(16).for_kind(), Instant::now());
        for key in fill(&mut kind, "a", Lane::Arrival, 0, now) {
            kind.finish(&key, true);
        }
        let retries = fill(&mut kind, "a", Lane::Retry, 0, now);
        assert_eq!(retries.len(), OWN_SLOTS);
        kind.finish(&retries[3], false);
        assert_eq!(fill(&mut kind, "a", Lane::Retry, 0, now).len(), 13);
    }

    #[test]
    fn large_pairs_share_a_budget_but_no_kind_is_shut_out() {
        let (slots, now) = (Slots::new(64), Instant::now());
        let [mut first, mut second] = [slots.for_kind(), slots.for_kind()];
        assert_eq!(fill(&mut first, "a", Lane::Backlog, 1 << 20, now).len(), 4);
        assert_eq!(fill(&mut second, "a", Lane::Backlog, 1 << 20, now).len(), 1);
        assert_eq!(fill(&mut first, "a", Lane::Backlog, 1 << 10, now).len(), 60);
    }
}
