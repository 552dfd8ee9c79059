//! How commands work through many things at once, and how they wait.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};

use super::{output, progress::Stage};

/// How many objects a command works on at once. It is enough to fill a server that is 25 ms away, and fits on
/// one connection.
const CONCURRENCY: usize = 64;
/// Each policy makes many requests at once itself.
const POLICIES_AT_ONCE: usize = 8;

/// The results of `work` for each item, in the items' order.
pub async fn map<T, U>(
    stage: impl Display,
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> U,
) -> Vec<U> {
    run(CONCURRENCY, stage, Vec::from_iter(items), work).await
}

/// Like [`map`], where an item is a whole policy.
pub async fn map_policies<T, U>(
    stage: &str,
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> U,
) -> Vec<U> {
    run(POLICIES_AT_ONCE, stage, Vec::from_iter(items), work).await
}

async fn run<T, U>(at_once: usize, stage: impl Display, items: Vec<T>, work: impl AsyncFn(T) -> U) -> Vec<U> {
    // The stages of one policy's own work say more than a count of one.
    let is_one_policy = at_once == POLICIES_AT_ONCE && items.len() == 1;
    let stage = (!is_one_policy).then(|| Stage::begin(stage, items.len()));
    // One slow item must not keep the others from starting.
    let results = stream::iter(items).enumerate().map(async |(index, item)| (index, work(item).await));
    let mut results: Vec<_> =
        results.buffer_unordered(at_once).inspect(|_| stage.iter().for_each(Stage::advance)).collect().await;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Like [`map`], but after an error no further item is begun.
pub async fn try_map<T, U, E>(
    stage: impl Display,
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<U, E>,
) -> Result<Vec<U>, E> {
    let has_failed = std::cell::Cell::new(false);
    let unless_failed = async |item| {
        if has_failed.get() { None } else { Some(work(item).await.inspect_err(|_| has_failed.set(true))) }
    };
    map(stage, items, unless_failed).await.into_iter().flatten().collect()
}

/// Like [`map`], but it prints each error as it comes, and returns the other results.
pub async fn map_or_report<T, U>(
    stage: &str,
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<U, String>,
) -> Vec<U> {
    let results = map(stage, items, async |item| work(item).await.map_err(output::error).ok());
    results.await.into_iter().flatten().collect()
}

/// Paces a wait that looks again and again. The first looks come soon, since the operator is usually quick.
pub struct Poll {
    deadline: Instant,
    pause: Duration,
}

impl Poll {
    const LONGEST_PAUSE: Duration = Duration::from_millis(250);

    pub fn until(deadline: Instant) -> Self {
        Self { deadline, pause: Duration::from_millis(10) }
    }

    pub fn within(timeout: Duration) -> Self {
        Self::until(Instant::now() + timeout)
    }

    /// Waits until it is time to look again. Returns false, at once, if the deadline has passed.
    pub async fn again(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Self::LONGEST_PAUSE);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_slow_item_holds_up_no_other_and_results_keep_their_order() {
        let (count, last_has_run) = (3 * CONCURRENCY, tokio::sync::Notify::new());
        let work = async |item| {
            if item == 0 {
                last_has_run.notified().await;
            } else if item == count - 1 {
                last_has_run.notify_one();
            }
            item
        };
        let results = tokio::time::timeout(Duration::from_secs(60), map("", 0..count, work)).await;
        assert_eq!(results.unwrap(), Vec::from_iter(0..count));
    }

    #[tokio::test]
    async fn nothing_is_begun_after_an_error() {
        let begun = Cell::new(0);
        let work = async |item| {
            begun.set(begun.get() + 1);
            if item == 3 { Err(item) } else { Ok(()) }
        };
        assert_eq!((try_map("", 0..1000, work).await, begun.get()), (Err(3), 4));
    }
}
