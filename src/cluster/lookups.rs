//! Live reads that ask more than what one object is now.

use kube::discovery::verbs;
use serde_json::json;
use tokio::time::Instant;

use super::{
    connection::Cluster,
    error::{Error, ErrorKind},
    http_request::WriteMode,
    resource::{Resource, Selection},
    shared_reads::SharedRead,
};
use crate::object::{Key, Object, Write};

impl Cluster {
    /// The metadata that the object had just before this version. It is `None` if the object did not exist
    /// then, or if the server no longer has that part of its history, which it keeps for some minutes.
    pub async fn previous_version(
        &self,
        resource: &Resource,
        object: &Object,
    ) -> Result<Option<Object>, Error> {
        let Ok(version @ 2..) = object.meta.resource_version.parse::<u64>() else { return Ok(None) };
        match self.list_first(&resource.only(&object.key()), Some(version - 1)).await {
            Ok((found, _)) => Ok(found.filter(|found| found.meta.uid == object.meta.uid)),
            Err(error)
                if matches!(error.kind(), ErrorKind::Expired | ErrorKind::Invalid | ErrorKind::Refused) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Hands the metadata of each selected object to `each`, and keeps none.
    pub async fn visit_metadata(
        &self,
        selection: &Selection,
        mut each: impl FnMut(Object),
    ) -> Result<(), Error> {
        let mut listing = self.list_once(selection);
        let mut visit = |json: &[u8]| {
            each(Object::parse_metadata(json)?);
            Ok(())
        };
        while listing.next_page(&mut visit).await? {}
        Ok(())
    }

    /// The answer to a question of yes or no, and when it was asked. It may be that of another caller who
    /// asked the same `question` about `subject` at or after `not_before`.
    pub async fn share_answer(
        &self,
        question: &'static str,
        subject: &Key,
        not_before: Instant,
        ask: impl Future<Output = Result<bool, Error>>,
    ) -> Result<(bool, Instant), Error> {
        let topic = Resource::known("v1", "", question, false);
        let read = async { Ok(ask.await?.then(Object::default)) };
        let SharedRead { object, began } = self.shared_reads.read(&topic, subject, not_before, read).await?;
        Ok((object.is_some(), began))
    }

    /// A server that is taking a kind out refuses new objects, and drops that verb from discovery. Discovery
    /// needs no right but lags a little, so a dry run in `namespace` is tried too.
    pub async fn accepts_creates(&self, resource: &Resource, namespace: &str) -> Result<bool, Error> {
        let kind = &resource.kind;
        // The server looks at the kind first. It then refuses an object with no name before any webhook sees it.
        let probe = Write::Create(json!({"apiVersion": kind.api_version, "kind": kind.kind}));
        let key = Key::new(namespace, "");
        let (served, probe) = tokio::join!(
            self.served_beside(kind),
            self.write_once(resource, &key, &probe, WriteMode::DryRun)
        );
        if probe.is_err_and(|error| error.kind() == ErrorKind::CrdTerminating) {
            return Ok(false);
        }
        let served = served?;
        let entry = served.iter().find(|entry| entry.name == resource.plural);
        Ok(entry.is_some_and(|entry| entry.verbs.iter().any(|verb| verb == verbs::CREATE)))
    }
}
