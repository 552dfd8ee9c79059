//! The HTTP connections to one server: as few as its limit on streams allows.
//!
//! hyper-util's pool cannot do this for HTTP/2. Requests that arrive together each dial, because the
//! protocol is not known yet, and afterwards all queue on one connection however many there are.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::{
    client::legacy::{self, connect::Connection as _},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tower::{BoxError, ServiceExt};

use super::dial::Dialer;

/// An API server allows 100 streams on a connection, and a further request would wait for one to end.
const STREAMS: usize = 80;
/// A connection that a burst needed is closed after it has been unused for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// A ping after this much silence, unanswered for as long again, ends the connection.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The unread bytes that a server may send on one stream: 5 MB/s at a round trip of 100 ms.
const STREAM_WINDOW: u32 = 512 << 10;
/// The same for a whole connection, which bounds its memory.
const CONNECTION_WINDOW: u32 = 2 << 20;

pub type ResponseBody = UnsyncBoxBody<Bytes, BoxError>;

pub struct Connections {
    dialer: Dialer,
    slots: Mutex<Vec<ConnectionSlot>>,
}

struct ConnectionSlot {
    connection: Arc<HttpConnection>,
    streams: Arc<Semaphore>,
    last_used: Instant,
}

impl Connections {
    /// Nothing is dialled before the first request.
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, slots: Mutex::default() }
    }

    /// Sends a request with an absolute URI. Its stream counts as in use until the body is dropped.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let (connection, stream) = self.reserve_stream();
        let response = connection.send(request).await?;
        Ok(response.map(|body| {
            // The closure owns the permit and the connection, and the body owns the closure.
            let holding_stream = move |error: hyper::Error| {
                let _held = (&stream, &connection);
                BoxError::from(error)
            };
            body.map_err(holding_stream).boxed_unsync()
        }))
    }

    /// Uses none of the present connections again. Each closes when its last stream ends.
    pub fn abandon(&self) {
        self.slots.lock().clear();
    }

    /// Takes the first connection with room, so that the later ones fall idle when a burst is over.
    fn reserve_stream(&self) -> (Arc<HttpConnection>, OwnedSemaphorePermit) {
        let mut slots = self.slots.lock();
        while slots.len() > 1 && slots.last().is_some_and(ConnectionSlot::is_idle) {
            slots.pop();
        }
        loop {
            for slot in slots.iter_mut() {
                if let Ok(stream) = slot.streams.clone().try_acquire_owned() {
                    slot.last_used = Instant::now();
                    return (slot.connection.clone(), stream);
                }
            }
            slots.push(ConnectionSlot {
                connection: Arc::new(HttpConnection {
                    dialer: self.dialer.clone(),
                    state: DialState::New.into(),
                }),
                streams: Arc::new(Semaphore::new(STREAMS)),
                last_used: Instant::now(),
            });
        }
    }
}

impl ConnectionSlot {
    fn is_idle(&self) -> bool {
        self.streams.available_permits() == STREAMS && self.last_used.elapsed() > IDLE_LIMIT
    }
}

/// In a request's extensions: it must not be sent after this.
#[derive(Clone)]
pub struct SendBy(pub Instant);

/// One connection, which is dialled again when it has closed.
struct HttpConnection {
    dialer: Dialer,
    /// Locked during a dial, so that the requests that arrive meanwhile share its outcome.
    state: tokio::sync::Mutex<DialState>,
}

enum DialState {
    New,
    Open(Sender),
    Failed { at: Instant, error: NotSent },
}

#[derive(Clone)]
enum Sender {
    Http2(http2::SendRequest<Body>),
    /// HTTP/1.1 needs a connection for each request in flight, which is what hyper-util's pool keeps.
    Http1(Arc<legacy::Client<Dialer, Body>>),
}

/// Why a request never left this process. Every request that waited for a failed dial shares one.
#[derive(Clone, Debug)]
pub struct NotSent(Arc<dyn std::error::Error + Send + Sync>);

impl std::fmt::Display for NotSent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot connect")
    }
}

impl std::error::Error for NotSent {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0)
    }
}

impl HttpConnection {
    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let mut may_retry = true;
        loop {
            let sender = self.sender(request.uri()).await?;
            if request.extensions().get::<SendBy>().is_some_and(|SendBy(deadline)| Instant::now() > *deadline)
            {
                let reason = BoxError::from("connecting took so long that the write must be decided again");
                return Err(NotSent(reason.into()).into());
            }
            let mut sender = match sender {
                Sender::Http2(sender) => sender,
                Sender::Http1(pool) => return Ok(pool.request(request).await?),
            };
            let mut failure = match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            // The request comes back if none of it was sent, as after a server's graceful GOAWAY.
            match failure.take_message() {
                Some(unsent) if may_retry => request = unsent,
                _ => return Err(failure.into_error().into()),
            }
            may_retry = false;
        }
    }

    async fn sender(&self, uri: &Uri) -> Result<Sender, NotSent> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        match &*state {
            DialState::Open(Sender::Http2(sender)) if sender.is_closed() => {}
            DialState::Open(sender) => return Ok(sender.clone()),
            DialState::Failed { at, error } if *at > asked => return Err(error.clone()),
            DialState::New | DialState::Failed { .. } => {}
        }
        // Boxed, or every request would keep room for a handshake.
        let dialled = Box::pin(self.dial(uri)).await.map_err(|error| NotSent(error.into()));
        *state = match &dialled {
            Ok(sender) => DialState::Open(sender.clone()),
            Err(error) => DialState::Failed { at: Instant::now(), error: error.clone() },
        };
        dialled
    }

    async fn dial(&self, uri: &Uri) -> Result<Sender, BoxError> {
        // The type is erased because the compiler cannot otherwise prove that this future is `Send`.
        let stream = self.dialer.clone().oneshot(uri.clone()).boxed().await?;
        if !stream.connected().is_negotiated_h2() {
            let pool = legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_LIMIT)
                .build(self.dialer.clone());
            return Ok(Sender::Http1(Arc::new(pool)));
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(Box::new(stream))
            .await?;
        // The task ends with the connection. Its streams report any failure.
        tokio::spawn(connection);
        Ok(Sender::Http2(sender))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// Connections whose dials fail after a moment, and the count of those dials.
    fn unreachable() -> (Connections, Arc<AtomicUsize>) {
        let dials = Arc::new(AtomicUsize::new(0));
        let counted = dials.clone();
        let dialer = tower::service_fn(move |_| {
            counted.fetch_add(1, Ordering::Relaxed);
            async {
                tokio::time::sleep(Duration::from_millis(10)).await;
                Err("refused".into())
            }
        });
        (Connections::new(Dialer::new(dialer)), dials)
    }

    #[tokio::test]
    async fn requests_that_wait_together_share_one_dial_and_its_failure() {
        let (connections, dials) = unreachable();
        for round in 1..=2 {
            let requests = (0..2 * STREAMS).map(|_| connections.send(Request::new(Body::empty())));
            for response in futures::future::join_all(requests).await {
                assert_eq!(response.unwrap_err().source().unwrap().to_string(), "refused");
            }
            assert_eq!(dials.load(Ordering::Relaxed), 2 * round);
        }
    }

    #[test]
    fn a_connection_that_a_burst_needed_is_closed_once_it_is_idle() {
        let (connections, _) = unreachable();
        let slots_after_a_while = || {
            for slot in connections.slots.lock().iter_mut() {
                slot.last_used -= 2 * IDLE_LIMIT;
            }
            drop(connections.reserve_stream());
            connections.slots.lock().len()
        };
        let mut streams: Vec<_> = (0..=2 * STREAMS).map(|_| connections.reserve_stream()).collect();
        assert_eq!(slots_after_a_while(), 3);
        streams.truncate(STREAMS + 1);
        assert_eq!(slots_after_a_while(), 2);
        streams.clear();
        assert_eq!(slots_after_a_while(), 1);
    }
}
