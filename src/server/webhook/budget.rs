//! Limits the bytes that all requests together hold in memory.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

/// With the copies that parsing makes, this stays well inside the chart's memory limit of 256 MiB.
const TOTAL: usize = 64 << 20;
/// Large requests cannot have this part, so they never crowd out the usual reviews of a few KiB.
const KEPT_FOR_SMALL: usize = 16 << 20;
const SMALL: usize = 256 << 10;

#[derive(Clone, Default)]
pub struct ByteBudget(Arc<AtomicUsize>);

/// A request's share of the budget. It is given back when this is dropped.
pub struct Reservation {
    budget: ByteBudget,
    bytes: usize,
}

#[derive(Debug)]
pub struct Exhausted;

impl ByteBudget {
    pub fn reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

impl Reservation {
    /// Fails rather than waits. HTTP/2 streams share a flow-control window, so a stream that waited with unread
    /// data could block the very stream whose share it waits for.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        let limit = if self.bytes + bytes <= SMALL { TOTAL } else { TOTAL - KEPT_FOR_SMALL };
        // Counted first, so that two threads cannot both take the last bytes.
        if self.budget.0.fetch_add(bytes, Ordering::Relaxed) + bytes > limit {
            self.budget.0.fetch_sub(bytes, Ordering::Relaxed);
            return Err(Exhausted);
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_leave_room_for_small_ones_and_give_their_share_back() {
        let budget = ByteBudget::default();
        let mut large = budget.reservation();
        large.grow(TOTAL - KEPT_FOR_SMALL).unwrap();
        assert!(large.grow(1).is_err() && budget.reservation().grow(SMALL + 1).is_err());

        let mut small: Vec<_> = (0..KEPT_FOR_SMALL / SMALL).map(|_| budget.reservation()).collect();
        assert!(small.iter_mut().all(|reservation| reservation.grow(SMALL).is_ok()));
        assert!(budget.reservation().grow(1).is_err());

        drop((large, small));
        budget.reservation().grow(TOTAL - KEPT_FOR_SMALL).unwrap();
    }
}
