//! How many passes run at once. One busy kind gets enough to keep the servers full, and a thousand
//! busy kinds swamp neither them nor our memory.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A kind may always run this many, so no other kind can hold it up.
const OWN: usize = 4;

/// The places that all the process's kinds share.
#[derive(Clone)]
pub struct Slots {
    concurrency: usize,
    shared: Arc<Semaphore>,
}

/// Held for the length of a pass.
pub struct Slot {
    _borrowed: Option<OwnedSemaphorePermit>,
}

impl Slots {
    pub fn new(concurrency: usize) -> Self {
        Self { concurrency, shared: Arc::new(Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS))) }
    }

    /// A place for a kind that has `running` passes. One whose last pass `failed` borrows none, as
    /// it may be waiting on a dead server. Nobody queues: a kind asks again when a pass of its own ends.
    pub fn take(&self, running: usize, failed: bool) -> Option<Slot> {
        match running {
            _ if running >= self.concurrency => None,
            ..OWN => Some(Slot { _borrowed: None }),
            _ if failed => None,
            _ => Some(Slot { _borrowed: Some(self.shared.clone().try_acquire_owned().ok()?) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(slots: &Slots, failed: bool) -> Vec<Slot> {
        (0..).map_while(|running| slots.take(running, failed)).collect()
    }

    #[test]
    fn a_kind_has_its_own_places_and_borrows_what_others_leave() {
        let slots = Slots::new(10);
        assert_eq!(fill(&slots, true).len(), 4);
        let kinds = [(); 3].map(|()| fill(&slots, false));
        assert_eq!(kinds.each_ref().map(Vec::len), [10, 8, 4]);
        drop(kinds);
        assert_eq!(fill(&slots, false).len(), 10);
        assert_eq!(fill(&Slots::new(1), false).len(), 1);
    }
}
