//! Compression of answers. An API server compresses those over 128 KiB, which are mostly lists.

use std::io;

use async_compression::tokio::bufread::GzipDecoder;
use futures::TryStreamExt;
use http::{
    HeaderValue, Method, Request, Response,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio_util::io::{ReaderStream, StreamReader};
use tower::BoxError;

use super::connections::ResponseBody;

/// The most that is decompressed at a time, however well the answer compressed.
const CHUNK: usize = 32 << 10;

/// Asks for a compressed answer to a read. A watch is left out: a proxy that compresses holds events
/// back until its buffer fills, and each open watch would keep a decoder.
pub fn accept<B>(request: &mut Request<B>) {
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    let is_watch = parameters.any(|parameter| parameter == "watch=true");
    if request.method() == Method::GET && !is_watch {
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    }
}

/// Decompresses the body, if it is compressed, as it is read.
pub fn decode(mut response: Response<ResponseBody>) -> Response<ResponseBody> {
    if response.headers().get(CONTENT_ENCODING).is_none_or(|encoding| encoding != "gzip") {
        return response;
    }
    response.headers_mut().remove(CONTENT_ENCODING);
    response.headers_mut().remove(CONTENT_LENGTH);
    response.map(|body| {
        let mut decoder =
            GzipDecoder::new(StreamReader::new(body.map_err(io::Error::other).into_data_stream()));
        // The decoder then reads to the end of the stream, which would otherwise be reset.
        decoder.multiple_members(true);
        let frames = ReaderStream::with_capacity(decoder, CHUNK).map_ok(Frame::data);
        BodyExt::map_err(StreamBody::new(frames), BoxError::from).boxed_unsync()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reads_that_end_ask_for_compression() {
        for (method, uri, expected) in [
            (Method::GET, "/api/v1/secrets?limit=500", true),
            (Method::GET, "/api/v1/secrets?labelSelector=watch=true", true),
            (Method::GET, "/api/v1/secrets?&watch=true&resourceVersion=1", false),
            (Method::PUT, "/api/v1/namespaces/a", false),
        ] {
            let mut request = Request::builder().method(method).uri(uri).body(()).unwrap();
            accept(&mut request);
            assert_eq!(request.headers().contains_key(ACCEPT_ENCODING), expected, "{uri}");
        }
    }
}
