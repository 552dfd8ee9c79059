//! Consistent lists, read a page at a time and parsed as they stream.

use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use tokio::time::timeout;

use super::{
    connection::{Cluster, RetryMode, SLOW_DEADLINE},
    error::{Cause, Error},
    http_request::{self, HttpRequest, ReadDetail},
    list_parser::ListParser,
    resource::Selection,
};
use crate::object::Object;

const FIRST_PAGE_ITEMS: u32 = 100;
/// Later pages are sized in bytes, because the server holds a whole page in memory.
const PAGE_BYTES: usize = 2 << 20;

pub struct Listing<'a> {
    cluster: &'a Cluster,
    selection: &'a Selection,
    retry: RetryMode,
    detail: ReadDetail,
    /// The continue token; none after the last page.
    next: Option<String>,
    limit: u32,
    /// The resourceVersion to watch from.
    pub(super) version: String,
}

impl Cluster {
    pub fn list<'a>(&'a self, selection: &'a Selection) -> Listing<'a> {
        Listing {
            cluster: self,
            selection,
            retry: RetryMode::Here,
            detail: ReadDetail::Whole,
            next: Some(String::new()),
            limit: FIRST_PAGE_ITEMS,
            version: String::new(),
        }
    }

    /// Like [`Self::list`], but no request is sent twice.
    pub(super) fn list_once<'a>(&'a self, selection: &'a Selection) -> Listing<'a> {
        Listing { retry: RetryMode::ByCaller, ..self.list(selection) }
    }

    /// The metadata of the selection's first object, and the version of the list: now, or at `version`.
    pub(super) async fn list_first(
        &self,
        selection: &Selection,
        version: Option<u64>,
    ) -> Result<(Option<Object>, String), Error> {
        let mut first = None;
        let keep = |json: &[u8]| {
            first = Some(Object::parse(json)?);
            Ok(())
        };
        let read = async {
            self.read_list(http_request::list_first(selection, version)?, RetryMode::ByCaller, keep).await
        };
        let metadata = read.await.map_err(|cause| self.error(selection.operation("list"), cause))?;
        Ok((first, metadata.resource_version.unwrap_or_default()))
    }

    async fn read_list(
        &self,
        request: HttpRequest,
        retry: RetryMode,
        mut each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Result<ListMeta, Cause> {
        let mut body = self.open(request, SLOW_DEADLINE, retry).await?.into_body();
        let mut parser = ListParser::default();
        while let Some(frame) =
            timeout(SLOW_DEADLINE, body.frame()).await.map_err(|_| Cause::silent(SLOW_DEADLINE))?
        {
            let chunk = frame.map_err(|error| Cause::transport(&*error))?.into_data().unwrap_or_default();
            parser.feed(&chunk, &mut each).map_err(|_| Cause::garbled())?;
        }
        parser.finish().map_err(|_| Cause::garbled())
    }
}

impl Listing<'_> {
    /// Asks for each object's metadata alone.
    pub fn metadata_only(self) -> Self {
        Self { detail: ReadDetail::Metadata, ..self }
    }

    pub async fn all(mut self) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        let mut keep = |json: &[u8]| {
            objects.push(Object::parse(json)?);
            Ok(())
        };
        while self.next_page(&mut keep).await? {}
        Ok(objects)
    }

    /// Hands each object of the next page to `each`, as JSON. Says whether there was a page.
    pub async fn next_page(
        &mut self,
        mut each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Result<bool, Error> {
        let Some(token) = self.next.take() else { return Ok(false) };
        let (mut items, mut bytes) = (0, 0);
        let count = |json: &[u8]| {
            items += 1;
            bytes += json.len();
            each(json)
        };
        let read = async {
            let request = http_request::list_page(self.selection, self.detail, self.limit, &token)?;
            self.cluster.read_list(request, self.retry, count).await
        };
        let metadata =
            read.await.map_err(|cause| self.cluster.error(self.selection.operation("list"), cause))?;
        if let Some(fitting) = (PAGE_BYTES * items).checked_div(bytes) {
            self.limit = fitting.clamp(10, 2000) as u32;
        }
        self.next = metadata.continue_.filter(|token| !token.is_empty());
        self.version = metadata.resource_version.unwrap_or_default();
        Ok(true)
    }
}
