//! How a policy's background tasks reach its controller.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;

/// Asks for a reconcile of one policy.
#[derive(Clone)]
pub struct Trigger(Arc<dyn Fn() + Send + Sync>);

impl Trigger {
    pub fn new(request: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Arc::new(request))
    }

    pub fn fire(&self) {
        (self.0)();
    }
}

/// Starts one policy's background tasks. If one panics, the next reconcile reports that and starts the
/// policy afresh, so a policy never stays Ready with a part of it dead.
pub struct Tasks {
    trigger: Trigger,
    has_panicked: Arc<AtomicBool>,
}

impl Tasks {
    pub fn new(trigger: Trigger) -> Self {
        Self { trigger, has_panicked: Arc::default() }
    }

    /// The task runs until the handle is dropped.
    pub fn spawn(&self, task: impl Future + Send + 'static) -> AbortOnDropHandle<()> {
        let (trigger, has_panicked) = (self.trigger.clone(), self.has_panicked.clone());
        AbortOnDropHandle::new(tokio::spawn(AssertUnwindSafe(task).catch_unwind().map(move |ended| {
            if ended.is_err() {
                has_panicked.store(true, Ordering::Relaxed);
                trigger.fire();
            }
        })))
    }

    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn only_a_task_that_panics_is_reported() {
        let (sender, mut reconciles) = mpsc::unbounded_channel();
        let tasks = Tasks::new(Trigger::new(move || sender.send(()).unwrap()));
        drop(tasks.spawn(std::future::pending::<()>()));
        tasks.spawn(async {}).await.unwrap();
        assert!(!tasks.has_panicked() && reconciles.is_empty());

        tasks.spawn(async { panic!("a bug") }).await.unwrap();
        assert!(tasks.has_panicked() && reconciles.try_recv().is_ok());
    }
}
