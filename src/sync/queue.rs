//! The pairs that wait to be reconciled. A pair waits once however often it changes, and is never
//! reconciled twice at a time. Namespaces take turns, so a flood in one does not delay another.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    ops::Bound,
};

use tokio::time::Instant;

use crate::object::Key;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// A change to a pair that has been reconciled before.
    Change,
    /// A new pair, or one whose timer has run out.
    Arrival,
    /// Found by a list.
    Backlog,
    /// It failed, and has not changed since. It never goes ahead of a first attempt.
    Retry,
}

/// Why and since when a pair waits.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub lane: Lane,
    pub first_queued: Instant,
    /// All that the reconcile is about had been seen by then.
    pub last_queued: Instant,
}

impl Ticket {
    fn merge(self, later: Self) -> Self {
        Self {
            lane: self.lane.min(later.lane),
            first_queued: self.first_queued,
            last_queued: later.last_queued,
        }
    }
}

/// The keys of one lane, by namespace.
#[derive(Default)]
struct RoundRobin {
    /// A key that moved to a better lane leaves an item behind here, which is skipped.
    namespaces: BTreeMap<String, VecDeque<Key>>,
    served_last: String,
}

impl RoundRobin {
    fn push(&mut self, key: Key) {
        match self.namespaces.get_mut(key.namespace()) {
            Some(keys) => keys.push_back(key),
            None => drop(self.namespaces.insert(key.namespace().into(), VecDeque::from([key]))),
        }
    }

    /// The first key, of the next namespace in turn, that `is_waiting` and `may_start`.
    fn pop(
        &mut self,
        is_waiting: impl Fn(&Key) -> bool,
        mut may_start: impl FnMut(&Key) -> bool,
    ) -> Option<Key> {
        let last = self.served_last.as_str();
        let mut emptied = Vec::new();
        let mut found = None;
        'search: for range in
            [(Bound::Excluded(last), Bound::Unbounded), (Bound::Unbounded, Bound::Included(last))]
        {
            for (namespace, keys) in self.namespaces.range_mut::<str, _>(range) {
                while keys.front().is_some_and(|key| !is_waiting(key)) {
                    keys.pop_front();
                }
                if keys.front().is_some_and(&mut may_start) {
                    found = keys.pop_front();
                }
                if keys.is_empty() {
                    emptied.push(namespace.clone());
                }
                if found.is_some() {
                    break 'search;
                }
            }
        }
        for namespace in emptied {
            self.namespaces.remove(&namespace);
        }
        let key = found?;
        self.served_last.replace_range(.., key.namespace());
        Some(key)
    }
}

#[derive(Default)]
pub struct Queue {
    lanes: BTreeMap<Lane, RoundRobin>,
    waiting: HashMap<Key, Ticket>,
    /// With the ticket to wait again with, if the pair changed meanwhile.
    running: HashMap<Key, Option<Ticket>>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
    turn: u8,
}

impl Queue {
    pub fn push(&mut self, key: Key, lane: Lane, now: Instant) {
        self.push_ticket(key, Ticket { lane, first_queued: now, last_queued: now });
    }

    fn push_ticket(&mut self, key: Key, ticket: Ticket) {
        if let Some(again) = self.running.get_mut(&key) {
            *again = Some(again.map_or(ticket, |earlier| earlier.merge(ticket)));
            return;
        }
        let earlier = self.waiting.get(&key).copied();
        self.waiting.insert(key.clone(), earlier.map_or(ticket, |earlier| earlier.merge(ticket)));
        if earlier.is_none_or(|earlier| ticket.lane < earlier.lane) {
            self.lanes.entry(ticket.lane).or_default().push(key);
        }
    }

    /// The next pair for which `may_start` holds. It is running until [`Self::done`].
    pub fn pop(&mut self, mut may_start: impl FnMut(&Key, Lane) -> bool) -> Option<(Key, Ticket)> {
        if self.waiting.is_empty() {
            // Gives back the memory of a backlog.
            self.lanes.clear();
            self.waiting.shrink_to_fit();
            if self.running.is_empty() {
                self.running.shrink_to_fit();
            }
            return None;
        }
        for lane in self.order_of_lanes() {
            let Some(keys) = self.lanes.get_mut(&lane) else { continue };
            let is_waiting = |key: &Key| self.waiting.get(key).is_some_and(|ticket| ticket.lane == lane);
            if let Some(key) = keys.pop(is_waiting, |key| may_start(key, lane)) {
                self.turn = (self.turn + 1) % 8;
                self.running.insert(key.clone(), None);
                return self.waiting.remove_entry(&key);
            }
        }
        None
    }

    /// Arrivals and the backlog each get one turn in eight, so that a stream of changes starves neither.
    fn order_of_lanes(&self) -> [Lane; 4] {
        match self.turn {
            3 => [Lane::Arrival, Lane::Change, Lane::Backlog, Lane::Retry],
            7 => [Lane::Backlog, Lane::Arrival, Lane::Change, Lane::Retry],
            _ => [Lane::Change, Lane::Arrival, Lane::Backlog, Lane::Retry],
        }
    }

    pub fn done(&mut self, key: &Key) {
        if let Some(Some(ticket)) = self.running.remove(key) {
            self.push_ticket(key.clone(), ticket);
        }
    }

    pub fn is_running(&self, key: &Key) -> bool {
        self.running.contains_key(key)
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Whether no pair is waiting or running. Timers do not count.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Sets or clears the time at which the pair is reconciled although nothing has changed.
    pub fn set_timer(&mut self, key: &Key, at: Option<Instant>) {
        if let Some(old) = self.timer_of.remove(key) {
            self.timers.remove(&(old, key.clone()));
        }
        if let Some(at) = at {
            self.timer_of.insert(key.clone(), at);
            self.timers.insert((at, key.clone()));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// A pair whose timer has run out.
    pub fn take_due(&mut self, now: Instant) -> Option<Key> {
        let key = self.timers.first().filter(|(at, _)| *at <= now)?.1.clone();
        self.set_timer(&key, None);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// `name` is `namespace/name`, or a name alone.
    fn key(name: &str) -> Key {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Key::new(namespace, name)
    }

    fn queue(items: &[(&str, Lane)]) -> Queue {
        let mut queue = Queue::default();
        for (name, lane) in items {
            queue.push(key(name), *lane, Instant::now());
        }
        queue
    }

    fn drain(queue: &mut Queue) -> Vec<String> {
        std::iter::from_fn(|| queue.pop(|_, _| true)).map(|(key, _)| key.to_string()).collect()
    }

    #[test]
    fn changes_overtake_the_backlog_bursts_merge_and_retries_come_last() {
        use Lane::{Arrival, Backlog, Change, Retry};
        let mut queue = queue(&[
            ("r", Retry),
            ("a", Backlog),
            ("b", Backlog),
            ("c", Arrival),
            ("b", Change),
            ("b", Change),
        ]);
        assert_eq!(drain(&mut queue), ["b", "c", "a", "r"]);
    }

    #[test]
    fn namespaces_take_turns_and_a_blocked_one_is_passed_over() {
        let items = ["a/1", "a/2", "a/3", "b/1", "c/1", "c/2"].map(|name| (name, Lane::Arrival));
        assert_eq!(drain(&mut queue(&items)), ["a/1", "b/1", "c/1", "a/2", "c/2", "a/3"]);
        let mut queue = queue(&items);
        assert_eq!(queue.pop(|key, _| key.namespace() == "c").unwrap().0, key("c/1"));
        assert_eq!(queue.len(), 5);
    }

    #[test]
    fn a_running_pair_waits_for_its_reconcile_to_end() {
        let mut queue = queue(&[("a", Lane::Change)]);
        assert_eq!(drain(&mut queue), ["a"]);
        queue.push(key("a"), Lane::Change, Instant::now());
        assert!(drain(&mut queue).is_empty());
        queue.done(&key("a"));
        assert_eq!(drain(&mut queue), ["a"]);
    }

    #[test]
    fn neither_arrivals_nor_the_backlog_are_starved() {
        let mut queue = queue(&[("old", Lane::Backlog), ("new", Lane::Arrival)]);
        for number in 0..100 {
            queue.push(key(&number.to_string()), Lane::Change, Instant::now());
        }
        let order = drain(&mut queue);
        assert_eq!([&order[3], &order[7]], ["new", "old"]);
    }

    #[test]
    fn a_timer_fires_once_at_the_time_that_was_set_last() {
        let (mut queue, now, second) = (Queue::default(), Instant::now(), Duration::from_secs(1));
        queue.set_timer(&key("a"), Some(now + second));
        queue.set_timer(&key("a"), Some(now + 2 * second));
        assert_eq!(queue.take_due(now + second), None);
        assert_eq!(queue.take_due(now + 2 * second), Some(key("a")));
        assert_eq!(queue.next_timer(), None);
    }
}
