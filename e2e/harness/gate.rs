//! An HTTP relay in front of an API server that can stop single requests, which makes races repeatable.

use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use axum::body::Body;
use bytes::Bytes;
use futures::StreamExt;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::wait::PATIENCE;
use super::{Cluster, Https};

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
}

#[derive(Clone, Copy)]
enum Action {
    Hold,
    Refuse(u16),
}

struct Matcher {
    matches: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    action: Action,
    caught: watch::Sender<usize>,
    lifted: CancellationToken,
}

/// In force until it is dropped, which also lets the requests that it holds go on.
pub struct Rule {
    matcher: Arc<Matcher>,
    _lift: DropGuard,
}

impl Rule {
    /// Waits until the rule has caught a request.
    pub async fn caught(&self) -> Result<()> {
        let mut count = self.matcher.caught.subscribe();
        let first = tokio::time::timeout(PATIENCE, count.wait_for(|count| *count > 0));
        first.await.context("the request that the gate waits for never came")??;
        Ok(())
    }

    pub fn count(&self) -> usize {
        *self.matcher.caught.borrow()
    }
}

struct Shared {
    upstream: Cluster,
    rules: Mutex<Vec<Weak<Matcher>>>,
    watches_paused: watch::Sender<bool>,
}

/// It ends TLS, so the server sees every request as coming from the user given to [`Gate::start`].
pub struct Gate {
    /// The cluster, reached through the gate.
    pub cluster: Cluster,
    shared: Arc<Shared>,
    _server: Https,
}

impl Gate {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let shared = Shared {
            upstream: cluster.clone(),
            rules: Mutex::default(),
            watches_paused: watch::Sender::new(false),
        };
        let shared = Arc::new(shared);
        let served = shared.clone();
        let server =
            Https::serve(cluster, service_fn(move |request| forward(request, served.clone()))).await?;
        Ok(Self { cluster: cluster.via(server.address), shared, _server: server })
    }

    /// Keeps matching requests from the server until the rule is dropped.
    pub fn hold(&self, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Rule {
        self.add(Box::new(matches), Action::Hold)
    }

    /// Answers matching requests with an error until the rule is dropped. A 429 has `Retry-After: 1`.
    pub fn refuse(&self, code: u16, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Rule {
        self.add(Box::new(matches), Action::Refuse(code))
    }

    /// While paused, watch events wait in the gate, so the client's caches go stale.
    pub fn pause_watches(&self, paused: bool) {
        self.shared.watches_paused.send_replace(paused);
    }

    fn add(&self, matches: Box<dyn Fn(&Call) -> bool + Send + Sync>, action: Action) -> Rule {
        let lifted = CancellationToken::new();
        let matcher =
            Arc::new(Matcher { matches, action, caught: watch::Sender::new(0), lifted: lifted.clone() });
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
    let rules: Vec<_> = shared.rules.lock().iter().filter_map(Weak::upgrade).collect();
    if let Some(rule) = rules.iter().find(|rule| !rule.lifted.is_cancelled() && (rule.matches)(&call)) {
        rule.caught.send_modify(|count| *count += 1);
        match rule.action {
            Action::Hold => rule.lifted.cancelled().await,
            Action::Refuse(code) => return refusal(code),
        }
    }

    head.headers.remove(header::HOST);
    let response = shared.upstream.send(Request::from_parts(head, Full::new(call.body.clone()))).await?;
    if !call.is_watch() {
        return Ok(response.map(Body::new));
    }
    Ok(response.map(|events| {
        Body::from_stream(events.into_data_stream().then(move |event| {
            let mut paused = shared.watches_paused.subscribe();
            async move {
                paused.wait_for(|paused| !paused).await.ok();
                event
            }
        }))
    }))
}

fn refusal(code: u16) -> Result<Response<Body>> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "refused by the gate"});
    let mut response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if code == 429 {
        response = response.header(header::RETRY_AFTER, "1");
    }
    Ok(response.body(Body::from(status.to_string()))?)
}
