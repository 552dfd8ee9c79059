//! An HTTP relay in front of an API server that can stop single requests, which makes races repeatable.

use std::sync::{Arc, Weak};

use anyhow::{Context, Result, bail};
use axum::body::Body;
use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::wait::PATIENCE;
use super::{Answer, Cluster, Https, Kind};

/// A request, as a rule sees it.
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Bytes,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.query.contains("dryRun=")
    }

    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|parameter| ["watch=true", "watch=1"].contains(&parameter))
    }

    pub fn is_delete(&self) -> bool {
        self.method == Method::DELETE
    }

    /// Whether it is about a kind, or one of its objects.
    pub fn is_for(&self, kind: Kind) -> bool {
        let after_version = if self.path.starts_with("/api/") { 3 } else { 4 };
        let segments: Vec<_> = self.path.split('/').skip(after_version).collect();
        match segments[..] {
            ["namespaces", _, resource, ..] | [resource, ..] => resource == kind.plural,
            [] => false,
        }
    }

    pub fn is_list_of(&self, kind: Kind) -> bool {
        self.method == Method::GET && !self.is_watch() && self.path.ends_with(&format!("/{}", kind.plural))
    }
}

enum Action {
    Count,
    Hold,
    HoldAnswer,
    HoldEvents,
    Answer(Answer),
}

#[derive(Clone, Copy)]
enum WatchEnd {
    Clean,
    Reset,
}

struct Matcher {
    matches: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    action: Action,
    caught: watch::Sender<usize>,
    waiting: TaskTracker,
    lifted: CancellationToken,
}

impl Matcher {
    fn count_one(&self) {
        self.caught.send_modify(|count| *count += 1);
    }

    async fn hold(&self) {
        self.count_one();
        self.waiting.track_future(self.lifted.cancelled()).await;
    }
}

/// In force until it is dropped, which also lets the requests that it holds go on.
pub struct Rule {
    matcher: Arc<Matcher>,
    _lift: DropGuard,
}

impl Rule {
    /// Waits until the rule has caught a request.
    pub async fn caught(&self) -> Result<()> {
        self.caught_at_least(1).await
    }

    pub async fn caught_at_least(&self, requests: usize) -> Result<()> {
        let mut count = self.matcher.caught.subscribe();
        let enough = tokio::time::timeout(PATIENCE, count.wait_for(|count| *count >= requests));
        enough.await.with_context(|| {
            format!("the gate waits for {requests} requests, and {} came", self.count())
        })??;
        Ok(())
    }

    pub fn count(&self) -> usize {
        *self.matcher.caught.borrow()
    }

    /// How many of the requests that it holds their client has given up.
    pub fn abandoned(&self) -> usize {
        self.count() - self.matcher.waiting.len()
    }
}

#[derive(Clone)]
struct Upstream {
    user: Cluster,
    /// For requests that bring their own token, over which a client certificate would win.
    anonymous: Cluster,
}

impl Upstream {
    fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self { user: cluster.clone(), anonymous: cluster.anonymous()? })
    }
}

struct Shared {
    upstream: Mutex<Upstream>,
    rules: Mutex<Vec<Weak<Matcher>>>,
    watches_paused: watch::Sender<bool>,
    watch_end: watch::Sender<WatchEnd>,
}

impl Shared {
    /// Rules that only count come first, so that they also see what another rule stops.
    fn rules_in_force(&self) -> Vec<Arc<Matcher>> {
        let mut rules: Vec<_> = self.rules.lock().iter().filter_map(Weak::upgrade).collect();
        rules.retain(|rule| !rule.lifted.is_cancelled());
        rules.sort_by_key(|rule| !matches!(rule.action, Action::Count));
        rules
    }

    async fn wait_until_events_pass(&self, watch: &Call) -> Result<()> {
        for rule in self.rules_in_force() {
            if matches!(rule.action, Action::HoldEvents) && (rule.matches)(watch) {
                rule.hold().await;
            }
        }
        self.watches_paused.subscribe().wait_for(|paused| !paused).await?;
        Ok(())
    }
}

/// It ends TLS, so the server sees a request as coming from the user given to [`Gate::start`], unless it
/// has a bearer token.
pub struct Gate {
    /// The cluster, reached through the gate.
    pub cluster: Cluster,
    shared: Arc<Shared>,
    _server: Https,
}

impl Gate {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_with(cluster, cluster.serving_identity()?.server_config()?).await
    }

    /// A gate that speaks only HTTP/1.1, as many proxies do.
    pub async fn start_without_http2(cluster: &Cluster) -> Result<Self> {
        let mut tls = cluster.serving_identity()?.server_config()?;
        tls.alpn_protocols.retain(|protocol| protocol != b"h2");
        Self::start_with(cluster, tls).await
    }

    async fn start_with(cluster: &Cluster, tls: rustls::ServerConfig) -> Result<Self> {
        let shared = Shared {
            upstream: Mutex::new(Upstream::new(cluster)?),
            rules: Mutex::default(),
            watches_paused: watch::Sender::new(false),
            watch_end: watch::Sender::new(WatchEnd::Clean),
        };
        let shared = Arc::new(shared);
        let served = shared.clone();
        let server =
            Https::serve_with(tls, service_fn(move |request| forward(request, served.clone()))).await?;
        Ok(Self { cluster: cluster.via(server.address), shared, _server: server })
    }

    /// Keeps matching requests from the server until the rule is dropped.
    pub fn hold(&self, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Rule {
        self.add(Box::new(matches), Action::Hold)
    }

    /// Lets the server carry matching requests out, and keeps its answers back until the rule is dropped.
    pub fn hold_answer(&self, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Rule {
        self.add(Box::new(matches), Action::HoldAnswer)
    }

    /// Keeps back the events of the watches on one kind, open ones too, until the rule is dropped.
    pub fn hold_events(&self, kind: Kind) -> Rule {
        self.add(Box::new(move |call| call.is_for(kind)), Action::HoldEvents)
    }

    /// Counts matching requests and lets them pass.
    pub fn count(&self, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Rule {
        self.add(Box::new(matches), Action::Count)
    }

    /// Answers matching requests with an error until the rule is dropped. A 429 has `Retry-After: 1`.
    pub fn refuse(&self, code: u16, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Rule {
        let answer = if code == 429 { Answer::Throttled { retry_after: 1 } } else { Answer::Status(code) };
        self.answer(answer, matches)
    }

    /// Answers matching requests in the server's place until the rule is dropped.
    pub fn answer(&self, answer: Answer, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Rule {
        self.add(Box::new(matches), Action::Answer(answer))
    }

    /// Ends the open watches between two events, as a server does at their timeout. Paused events are lost.
    pub fn end_watches(&self) {
        self.shared.watch_end.send_replace(WatchEnd::Clean);
    }

    /// Resets the open watches' streams and keeps the connections, as a proxy does when they are idle.
    pub fn reset_watches(&self) {
        self.shared.watch_end.send_replace(WatchEnd::Reset);
    }

    /// Sends all further requests to another server, as its user. Open watches stay where they are.
    pub fn route_to(&self, upstream: &Cluster) -> Result<()> {
        *self.shared.upstream.lock() = Upstream::new(upstream)?;
        Ok(())
    }

    /// [`Self::route_to`], and ends the open watches cleanly, as a proxy that drains does.
    pub fn move_to(&self, upstream: &Cluster) -> Result<()> {
        self.route_to(upstream)?;
        self.end_watches();
        Ok(())
    }

    /// While paused, watch events wait in the gate, so the client's caches go stale.
    pub fn pause_watches(&self, paused: bool) {
        self.shared.watches_paused.send_replace(paused);
    }

    fn add(&self, matches: Box<dyn Fn(&Call) -> bool + Send + Sync>, action: Action) -> Rule {
        let lifted = CancellationToken::new();
        let matcher = Arc::new(Matcher {
            matches,
            action,
            caught: watch::Sender::new(0),
            waiting: TaskTracker::new(),
            lifted: lifted.clone(),
        });
        self.shared.rules.lock().push(Arc::downgrade(&matcher));
        Rule { matcher, _lift: lifted.drop_guard() }
    }
}

async fn forward(request: Request<Incoming>, shared: Arc<Shared>) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let call = Call {
        method: head.method.clone(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        body: body.collect().await?.to_bytes(),
    };
    let mut answer_held_until = None;
    for rule in shared.rules_in_force() {
        if !(rule.matches)(&call) {
            continue;
        }
        match &rule.action {
            Action::Count => rule.count_one(),
            Action::Hold => {
                rule.hold().await;
                break;
            }
            Action::HoldEvents => {}
            Action::HoldAnswer => answer_held_until = Some(rule),
            Action::Answer(answer) => {
                rule.count_one();
                return answer.response();
            }
        }
    }

    head.headers.remove(header::HOST);
    // Subscribing first means that a watch cannot stay on a server from which the gate has moved.
    let watch_end = shared.watch_end.subscribe();
    let Upstream { user, anonymous } = shared.upstream.lock().clone();
    let upstream = if head.headers.contains_key(header::AUTHORIZATION) { anonymous } else { user };
    let response = upstream.send(Request::from_parts(head, Full::new(call.body.clone()))).await?;
    if let Some(rule) = answer_held_until {
        rule.hold().await;
    }
    if !call.is_watch() {
        return Ok(response.map(Body::new));
    }
    Ok(response.map(|events| {
        let watch = Watch { call, events, shared, end: watch_end };
        Body::from_stream(futures::stream::try_unfold(watch, async |mut watch| {
            anyhow::Ok(watch.next_chunk().await?.map(|chunk| (chunk, watch)))
        }))
    }))
}

/// An open watch on its way through the gate.
struct Watch {
    call: Call,
    events: Incoming,
    shared: Arc<Shared>,
    end: watch::Receiver<WatchEnd>,
}

impl Watch {
    /// The next whole events, or `None` when the watch ends cleanly.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let next = async {
            let mut chunk = Vec::new();
            while !chunk.ends_with(b"\n") {
                let Some(frame) = self.events.frame().await else { break };
                chunk.extend(frame?.into_data().unwrap_or_default());
            }
            self.shared.wait_until_events_pass(&self.call).await?;
            Ok(if chunk.is_empty() { None } else { Some(chunk.into()) })
        };
        tokio::select! {
            biased;
            _ = self.end.changed() => match *self.end.borrow() {
                WatchEnd::Clean => Ok(None),
                WatchEnd::Reset => bail!("the gate resets the watch"),
            },
            chunk = next => chunk,
        }
    }
}
