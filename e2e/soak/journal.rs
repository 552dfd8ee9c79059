//! What the judge must know and no audit log shows.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

use super::world::ClusterRef;

/// How long requests may take to arrive once a link lets them go.
const DRAINING: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Restore {
    pub cluster: ClusterRef,
    pub snapshot_at: Timestamp,
    pub restored_at: Timestamp,
}

#[derive(Debug, Default)]
pub struct Journal {
    /// Each round's number, by its start. Every pair was in step then, so no cache was stale.
    pub rounds: BTreeMap<Timestamp, usize>,
    pub restores: Vec<Restore>,
    /// When the soak kept the operator's requests from a cluster, and let them go on later.
    pub held_requests: Vec<(ClusterRef, Range<Timestamp>)>,
    /// Since when nothing has changed, at the end of a seed.
    pub idle_since: Option<Timestamp>,
}

impl Journal {
    pub fn round_start_before(&self, moment: Timestamp) -> Timestamp {
        self.rounds.range(..=moment).next_back().map_or(Timestamp::MIN, |(start, _)| *start)
    }

    /// The set-up is round 0.
    pub fn round_at(&self, moment: Timestamp) -> usize {
        self.rounds.range(..=moment).next_back().map_or(0, |(_, number)| *number)
    }

    /// The earliest moment at which the operator may have sent a request that arrived at `received`.
    pub fn earliest_sending(&self, cluster: ClusterRef, received: Timestamp) -> Timestamp {
        for (held_from, hold) in &self.held_requests {
            if *held_from == cluster && (hold.start..hold.end + DRAINING).contains(&received) {
                return hold.start;
            }
        }
        received
    }
}
