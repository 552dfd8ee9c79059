//! Limits how many watches make their first list at once.
//!
//! A large hub starts tens of thousands together. Each request in flight takes memory that the process
//! would never get back, and a server that is sent them all answers none in time.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};

const AT_ONCE: usize = 128;
/// A list that takes longer goes on without its turn, so that a slow cluster holds up no other.
const LONGEST_TURN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct FirstLists(Arc<Semaphore>);

/// Ends when it is dropped, if it has not run out before.
pub(super) struct Turn {
    _end: oneshot::Sender<()>,
}

impl Default for FirstLists {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

impl FirstLists {
    pub async fn turn(self) -> Turn {
        let (permit, (end, ended)) = (self.0.acquire_owned().await, oneshot::channel());
        tokio::spawn(async move {
            let _ = timeout(LONGEST_TURN, ended).await;
            drop(permit);
        });
        Turn { _end: end }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_turn_is_free_again_when_its_list_ends_or_runs_long() {
        let lists = FirstLists::default();
        let mut turns = join_all((0..AT_ONCE).map(|_| lists.clone().turn())).await;
        assert_eq!(lists.0.available_permits(), 0);
        assert!(lists.clone().turn().now_or_never().is_none());
        turns.pop();
        turns.push(lists.clone().turn().await);
        // Every turn is still held, so this returns only because they run out.
        drop(lists.0.acquire_many(AT_ONCE as u32).await.unwrap());
    }
}
