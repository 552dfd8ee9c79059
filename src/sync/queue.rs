//! The pairs that wait for a pass. A pair waits once however often it changes, and never has two
//! passes at a time.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Instant,
};

use crate::object::Key;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// A change to a pair that has had a pass.
    WatchEvent,
    /// A new pair, or a retry.
    Arrival,
    /// Found by a list.
    Backlog,
}

/// One turn in this many goes to the lowest lane that has work, so that none starves.
const FAIR_TURN: u8 = 8;

#[derive(Default)]
pub struct Queue {
    /// A key that was promoted leaves a stale item behind, which is skipped.
    lanes: [VecDeque<Key>; 3],
    waiting: HashMap<Key, (Lane, Instant)>,
    /// With the lane to rejoin, if the pair changed meanwhile.
    running: HashMap<Key, Option<Lane>>,
    alarms: BTreeSet<(Instant, Key)>,
    alarm_of: HashMap<Key, Instant>,
    turn: u8,
}

impl Queue {
    pub fn push(&mut self, key: Key, lane: Lane, now: Instant) {
        if let Some(again) = self.running.get_mut(&key) {
            *again = Some(again.map_or(lane, |other| other.min(lane)));
            return;
        }
        let known = self.waiting.get(&key).copied();
        if known.is_none_or(|(waits_in, _)| lane < waits_in) {
            self.waiting.insert(key.clone(), (lane, known.map_or(now, |(_, since)| since)));
            self.lanes[lane as usize].push_back(key);
        }
    }

    /// The next pair, and since when it has waited. It is running until [`Self::done`].
    pub fn pop(&mut self) -> Option<(Key, Instant)> {
        if self.waiting.is_empty() {
            // Gives back the memory of a backlog.
            self.lanes.iter_mut().for_each(|lane| {
                lane.clear();
                lane.shrink_to(16);
            });
            self.waiting.shrink_to(16);
            return None;
        }
        self.turn = (self.turn + 1) % FAIR_TURN;
        for lane in if self.turn == 0 { [2, 1, 0] } else { [0, 1, 2] } {
            while let Some(key) = self.lanes[lane].pop_front() {
                if let Some((_, since)) = self.waiting.remove(&key) {
                    self.running.insert(key.clone(), None);
                    return Some((key, since));
                }
            }
        }
        None
    }

    pub fn done(&mut self, key: &Key, now: Instant) {
        if let Some(Some(lane)) = self.running.remove(key) {
            self.push(key.clone(), lane, now);
        }
    }

    pub fn is_running(&self, key: &Key) -> bool {
        self.running.contains_key(key)
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Sets or clears the time at which the pair gets a pass although nothing has changed.
    pub fn set_alarm(&mut self, key: &Key, at: Option<Instant>) {
        if let Some(old) = self.alarm_of.remove(key) {
            self.alarms.remove(&(old, key.clone()));
        }
        if let Some(at) = at {
            self.alarm_of.insert(key.clone(), at);
            self.alarms.insert((at, key.clone()));
        }
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Key> {
        let key = self.alarms.first().filter(|(at, _)| *at <= now)?.1.clone();
        self.set_alarm(&key, None);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &mut Queue, name: &str, lane: Lane) {
        queue.push(Key::new("", name), lane, Instant::now());
    }

    fn drain(queue: &mut Queue) -> Vec<String> {
        std::iter::from_fn(|| queue.pop()).map(|(key, _)| key.to_string()).collect()
    }

    #[test]
    fn changes_overtake_the_backlog_and_bursts_merge() {
        let mut queue = Queue::default();
        for (name, lane) in [
            ("a", Lane::Backlog),
            ("b", Lane::Backlog),
            ("c", Lane::Arrival),
            ("b", Lane::WatchEvent),
            ("b", Lane::WatchEvent),
        ] {
            push(&mut queue, name, lane);
        }
        assert_eq!(drain(&mut queue), ["b", "c", "a"]);
    }

    #[test]
    fn a_running_pair_waits_for_its_pass_to_end() {
        let mut queue = Queue::default();
        push(&mut queue, "a", Lane::WatchEvent);
        assert_eq!(drain(&mut queue), ["a"]);
        push(&mut queue, "a", Lane::WatchEvent);
        assert!(drain(&mut queue).is_empty());
        queue.done(&Key::new("", "a"), Instant::now());
        assert_eq!(drain(&mut queue), ["a"]);
    }

    #[test]
    fn the_backlog_is_not_starved() {
        let mut queue = Queue::default();
        push(&mut queue, "old", Lane::Backlog);
        (0..100).for_each(|n| push(&mut queue, &n.to_string(), Lane::WatchEvent));
        assert_eq!(drain(&mut queue).iter().position(|name| name == "old"), Some(7));
    }
}
