//! Lets many callers share one live read, so that a burst of deletions does not read the same policy,
//! namespace and CRD a thousand times.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use super::{error::Error, resource::Resource};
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

/// The latest read of each object, by the resource's name and the object's key.
#[derive(Default)]
pub(super) struct SharedReads(Mutex<HashMap<(String, Key), Arc<LatestRead>>>);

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
        let mut entries = self.0.lock();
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
