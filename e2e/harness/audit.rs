//! What each user asked of an API server, from its audit log.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cluster, Kind, eventually};

/// In blocking mode a request is logged before it is handled, so no effect precedes its entry.
pub const FLAGS: [&str; 4] = [
    "--audit-policy-file=audit-policy.json",
    "--audit-log-path=audit.log",
    "--audit-log-mode=blocking",
    "--audit-log-maxsize=100000",
];

/// Everything but Kubernetes' own components and the reads with which tests poll.
pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": [
            {"level": "None", "users": ["system:apiserver", "system:kube-controller-manager"]},
            {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
            {"level": "Metadata", "nonResourceURLs": ["/version"]},
            {"level": "None", "users": ["admin"], "verbs": ["get", "list", "watch"]},
            {"level": "Metadata"},
        ],
    })
}

#[derive(Clone)]
pub struct Request {
    pub user: String,
    /// As RBAC spells it: `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// The plural; empty for discovery and other paths that name no resource.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub user_agent: String,
    pub received: jiff::Timestamp,
    /// The answer's status code, once there is one.
    pub code: Option<u16>,
}

impl Request {
    /// Whether it tried to change something, successfully or not. Dry runs and access reviews do not.
    pub fn is_write(&self) -> bool {
        ["create", "update", "patch", "delete", "deletecollection"].contains(&self.verb.as_str())
            && !self.uri.contains("dryRun=")
            && !self.resource.ends_with("reviews")
    }

    pub fn succeeded(&self) -> bool {
        self.code.is_some_and(|code| code < 300)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} -> {}", self.user, self.verb, self.uri, self.code.unwrap_or_default())
    }
}

/// A query over the requests that arrived after [`Cluster::audit`] was called.
#[derive(Clone)]
pub struct Audit {
    cluster: Cluster,
    since: usize,
    user: Option<String>,
    resource: Option<&'static str>,
    namespace: Option<String>,
    name: Option<String>,
    verb: Option<&'static str>,
}

impl Cluster {
    /// Starts listening to the audit log.
    pub async fn audit(&self) -> Result<Audit> {
        let cluster = self.as_admin("admin")?;
        let since = cluster.audit_barrier().await?;
        Ok(Audit { cluster, since, user: None, resource: None, namespace: None, name: None, verb: None })
    }

    pub fn audit_log(&self) -> PathBuf {
        self.server.dir.join("audit.log")
    }

    /// Reads the log up to a request of our own, and so past all that came before. Returns its position.
    async fn audit_barrier(&self) -> Result<usize> {
        let uri = format!("/version?barrier={}", fastrand::u64(..));
        self.text(Method::GET, &uri, "", "").await?;
        let mut log = self.server.audit.lock();
        log.catch_up()?;
        log.requests.iter().rposition(|request| request.uri == uri).context("the audit log misses a request")
    }
}

impl Audit {
    pub fn by(&self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self.clone() }
    }

    pub fn of(&self, kind: Kind) -> Self {
        Self { resource: Some(kind.plural), ..self.clone() }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    pub fn named(&self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self.clone() }
    }

    pub fn verb(&self, verb: &'static str) -> Self {
        Self { verb: Some(verb), ..self.clone() }
    }

    /// Also the requests from before the query began.
    pub fn ever(&self) -> Self {
        Self { since: 0, ..self.clone() }
    }

    /// Every matching request that the server has received so far, in order.
    pub async fn requests(&self) -> Result<Vec<Request>> {
        let until = self.cluster.audit_barrier().await?;
        // A create's name is logged only with its answer. A crash of the server leaves some unanswered.
        let patience = jiff::SignedDuration::from_secs(10);
        eventually("the requests in flight are answered", async || {
            let mut log = self.cluster.server.audit.lock();
            log.catch_up()?;
            let requests = log.requests[self.since..until].iter().filter(|request| self.covers(request));
            let in_flight = |request: &Request| {
                request.code.is_none() && request.received.duration_until(jiff::Timestamp::now()) < patience
            };
            ensure!(!requests.clone().any(in_flight), "some are not");
            let named = |request: &&Request| self.name.as_ref().is_none_or(|name| *name == request.name);
            Ok(requests.filter(named).cloned().collect())
        })
        .await
    }

    pub async fn writes(&self) -> Result<Vec<Request>> {
        Ok(self.requests().await?.into_iter().filter(Request::is_write).collect())
    }

    pub async fn assert_no_writes(&self) -> Result<()> {
        let writes = self.writes().await?;
        ensure!(writes.is_empty(), "unexpected writes in the {}: {writes:#?}", self.cluster.name());
        Ok(())
    }

    fn covers(&self, request: &Request) -> bool {
        self.user.as_ref().is_none_or(|user| *user == request.user)
            && self.resource.is_none_or(|resource| resource == request.resource)
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == request.namespace)
            && self.verb.is_none_or(|verb| verb == request.verb)
    }
}

/// The log file, as far as it has been read.
pub struct Log {
    path: PathBuf,
    offset: u64,
    requests: Vec<Request>,
    positions: HashMap<String, usize>,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0, requests: Vec::new(), positions: HashMap::new() }
    }

    fn catch_up(&mut self) -> Result<()> {
        let mut file = File::open(&self.path).context("this cluster keeps no audit log")?;
        file.seek(SeekFrom::Start(self.offset))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.offset += line.len() as u64;
            self.record(serde_json::from_slice(line).context("cannot read the audit log")?);
        }
        Ok(())
    }

    /// A request is logged when it arrives and again when it is answered; the later entry knows more.
    fn record(&mut self, entry: Entry) {
        let Target { resource, subresource, namespace, name } = entry.object_ref;
        let request = Request {
            user: entry.user.username,
            verb: entry.verb,
            resource,
            subresource,
            namespace,
            name,
            uri: entry.uri,
            user_agent: entry.user_agent,
            received: entry.request_received_timestamp,
            code: entry.response_status.map(|status| status.code),
        };
        let position = *self.positions.entry(entry.id).or_insert(self.requests.len());
        match self.requests.get_mut(position) {
            Some(earlier) => *earlier = request,
            None => self.requests.push(request),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "auditID")]
    id: String,
    #[serde(rename = "requestURI")]
    uri: String,
    verb: String,
    user: User,
    #[serde(default)]
    user_agent: String,
    #[serde(default)]
    object_ref: Target,
    response_status: Option<Status>,
    request_received_timestamp: jiff::Timestamp,
}

#[derive(Deserialize)]
struct User {
    #[serde(default)]
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    code: u16,
}
