//! Lets many callers share one live read, so that a burst of deletions does not read the same policy,
//! namespace and CRD a thousand times.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    error::{Cause, Error},
    resource::Resource,
};
use crate::object::{Key, Object};

/// No caller accepts an older read.
const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct SharedRead {
    /// None if the object does not exist.
    pub object: Option<Arc<Object>>,
    /// The object was like this at some moment after this one.
    pub began: Instant,
}

struct LatestRead {
    began: Instant,
    result: OnceCell<Result<Option<Arc<Object>>, Error>>,
}

#[derive(Default)]
pub(super) struct SharedReads {
    /// The latest read of each object, by the resource's name and the object's key.
    objects: Mutex<HashMap<(String, Key), Arc<LatestRead>>>,
    /// By group and version.
    pub discovery: JointReads<Result<Arc<[APIResource]>, Cause>>,
}

/// Lets those who ask at the same moment share one read, which begins after all have asked. It keeps no answer.
pub(super) struct JointReads<T>(Mutex<HashMap<String, Weak<OnceCell<T>>>>);

impl<T> Default for JointReads<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> JointReads<T> {
    pub async fn read(&self, subject: &str, read: impl Future<Output = T>) -> T {
        let answer = {
            let mut unsent = self.0.lock();
            let answer = unsent.get(subject).and_then(Weak::upgrade).unwrap_or_default();
            unsent.insert(subject.into(), Arc::downgrade(&answer));
            answer
        };
        let read_for_all = async || {
            tokio::task::yield_now().await;
            self.0.lock().remove(subject);
            read.await
        };
        answer.get_or_init(read_for_all).await.clone()
    }
}

impl SharedReads {
    /// The result of the latest read if it began at or after `not_before`, else that of `read`.
    pub async fn read(
        &self,
        resource: &Resource,
        key: &Key,
        not_before: Instant,
        read: impl Future<Output = Result<Option<Object>, Error>>,
    ) -> Result<SharedRead, Error> {
        let entry = self.entry((resource.name(), key.clone()), not_before);
        let result = entry.result.get_or_init(async || read.await.map(|object| object.map(Arc::new))).await;
        Ok(SharedRead { object: result.clone()?, began: entry.began })
    }

    fn entry(&self, id: (String, Key), not_before: Instant) -> Arc<LatestRead> {
        let mut entries = self.objects.lock();
        if let Some(entry) = entries.get(&id)
            && entry.began >= not_before
        {
            return entry.clone();
        }
        entries.retain(|_, entry| entry.began.elapsed() < KEPT_FOR);
        let entry = Arc::new(LatestRead { began: Instant::now(), result: OnceCell::new() });
        entries.insert(id, entry.clone());
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nobody_joins_a_read_that_has_begun() {
        let (reads, begun) = (JointReads::default(), tokio::sync::Notify::new());
        let slow = reads.read("a", async {
            begun.notify_one();
            tokio::task::yield_now().await;
            1
        });
        let late = async {
            begun.notified().await;
            reads.read("a", async { 4 }).await
        };
        assert_eq!(tokio::join!(slow, reads.read("b", async { 3 }), late), (1, 3, 4));
        let (first, second) = tokio::join!(reads.read("a", async { 5 }), reads.read("a", async { 6 }));
        assert_eq!((first, second), (5, 5));
    }

    #[tokio::test]
    async fn a_read_is_shared_only_with_those_who_were_waiting_when_it_began() {
        let (reads, resource, key) = (SharedReads::default(), Resource::namespaces(), Key::new("", "a"));
        let read = async |not_before, exists: bool| {
            let answer = async { Ok(exists.then(Object::default)) };
            reads.read(&resource, &key, not_before, answer).await.unwrap()
        };
        let seen = Instant::now();
        let first = read(seen, true).await;
        assert!(read(seen, false).await.object.is_some());
        assert!(read(first.began + Duration::from_nanos(1), false).await.object.is_none());
    }
}
