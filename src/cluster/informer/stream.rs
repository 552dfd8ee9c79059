//! One watch request, and its events.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout, timeout_at};

use crate::cluster::{
    client::ResponseBody,
    connection::{Cluster, READ_DEADLINE, successful},
    error::{Cause, ErrorKind},
    http_request,
    resource::Selection,
};

/// How long after its time a watch may end before its connection counts as dead.
const OVERRUN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
pub(super) struct RawEvent<'a> {
    pub r#type: EventType,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

impl<'a> RawEvent<'a> {
    /// An `ERROR` event is returned as the error that it carries.
    pub fn parse(line: &'a [u8]) -> Result<Self, Cause> {
        let event: Self = serde_json::from_slice(line).map_err(|_| Cause::garbled())?;
        if event.r#type == EventType::Error {
            let status: Status = serde_json::from_str(event.object.get()).map_err(|_| Cause::garbled())?;
            return Err(Cause::of_status(status));
        }
        Ok(event)
    }
}

pub(super) struct WatchStream {
    body: ResponseBody,
    /// What is left of the last frame.
    unread: Bytes,
    /// The beginning of a line whose end has yet to come.
    partial: Vec<u8>,
    /// The server should end the watch between these two.
    earliest_end: Instant,
    latest_end: Instant,
}

impl WatchStream {
    pub async fn open(
        cluster: &Cluster,
        selection: &Selection,
        version: &str,
        lifetime: Duration,
    ) -> Result<Self, Cause> {
        let request = http_request::watch(selection, version, lifetime)?.map(Body::from);
        let earliest_end = Instant::now() + lifetime - Duration::from_millis(500);
        cluster.transport.follow_rotation().await;
        let response = timeout(READ_DEADLINE, cluster.transport.send(request)).await;
        let response =
            response.map_err(|_| Cause::silent(READ_DEADLINE))?.map_err(|error| Cause::transport(&*error))?;
        Ok(Self {
            body: successful(response).await?.into_body(),
            unread: Bytes::new(),
            partial: Vec::new(),
            earliest_end,
            latest_end: Instant::now() + lifetime + OVERRUN,
        })
    }

    /// The next event, or `None` once the server has ended the watch. Cancelling this loses nothing.
    pub async fn next_line(&mut self) -> Result<Option<Bytes>, Cause> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let rest_of_line = self.unread.split_to(end + 1);
                if self.partial.is_empty() {
                    return Ok(Some(rest_of_line));
                }
                self.partial.extend_from_slice(&rest_of_line);
                return Ok(Some(std::mem::take(&mut self.partial).into()));
            }
            self.partial.extend_from_slice(&std::mem::take(&mut self.unread));
            let frame = timeout_at(self.latest_end, self.body.frame()).await;
            let frame = frame.map_err(|_| Cause::new(ErrorKind::NoAnswer, "the watch has gone silent"))?;
            let Some(frame) = frame else { return Ok(None) };
            self.unread = frame.map_err(|error| Cause::transport(&*error))?.into_data().unwrap_or_default();
        }
    }

    /// The stream has not been read for `unread_for`, so that time must not count as the server's silence.
    pub fn allow_for(&mut self, unread_for: Duration) {
        self.latest_end += unread_for;
    }

    /// Whether the watch has run for as long as it was asked to.
    pub fn has_run_its_time(&self) -> bool {
        Instant::now() >= self.earliest_end
    }
}

/// The oldest version from which the server can still serve a watch, if its 410 names one. It says
/// "too old resource version: 5 (9)", and has no field for the number.
pub(super) fn oldest_version(expired: &Cause) -> Option<u64> {
    expired.message.strip_suffix(')')?.rsplit_once('(')?.1.parse().ok()
}
