//! Every write by the user and the operator, with its request and its answer, from the audit logs.

use std::collections::HashMap;
use std::fmt;

use jiff::Timestamp;
use serde::Deserialize;

use super::stage::{KINDS, USER};
use crate::harness::Cluster;
use crate::harness::prelude::*;

pub fn audit_policy(operator: &str) -> Value {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitManagedFields": true,
        "rules": [
            {"level": "RequestResponse", "users": [USER, operator], "verbs": verbs},
            {"level": "Metadata", "nonResourceURLs": ["/version"]},
        ],
    })
}

/// One request that tried to change something.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Write {
    #[serde(rename = "auditID")]
    id: String,
    #[serde(rename = "requestURI")]
    uri: String,
    pub verb: String,
    user: Value,
    #[serde(default)]
    object_ref: Value,
    #[serde(default)]
    response_status: Value,
    #[serde(default, rename = "requestObject")]
    pub request: Value,
    #[serde(default, rename = "responseObject")]
    pub response: Value,
    #[serde(rename = "requestReceivedTimestamp")]
    pub received: Timestamp,
    #[serde(rename = "stageTimestamp")]
    pub answered: Timestamp,
}

impl Write {
    pub fn is_by_operator(&self) -> bool {
        self.user["username"] != USER
    }

    pub fn resource(&self) -> &str {
        self.object_ref["resource"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.object_ref["namespace"].as_str().unwrap_or_default()
    }

    /// The resource and the name, which are the same on both sides.
    pub fn pair(&self) -> (&str, &str) {
        (self.resource(), self.object_ref["name"].as_str().unwrap_or_default())
    }

    pub fn is_to_synced_kind(&self) -> bool {
        KINDS.iter().any(|kind| kind.plural == self.resource())
    }

    pub fn code(&self) -> Option<u64> {
        self.response_status["code"].as_u64()
    }

    pub fn succeeded(&self) -> bool {
        self.code().is_some_and(|code| code < 300)
    }

    /// The server died or lost its client in the middle, so the write may or may not have been made.
    pub fn is_in_doubt(&self) -> bool {
        self.code().is_none_or(|code| code >= 499)
    }

    /// The object that the write left, if the answer shows one.
    pub fn result(&self) -> Option<&Value> {
        self.response["metadata"]["uid"].is_string().then_some(&self.response)
    }

    /// The resourceVersion without which the server refuses the write.
    pub fn precondition(&self) -> Option<&str> {
        let holder = if self.verb == "delete" { "preconditions" } else { "metadata" };
        self.request[holder]["resourceVersion"].as_str()
    }

    /// No object has version 1, so an apply that demands it can only create.
    pub fn only_creates(&self) -> bool {
        self.verb == "create" || self.precondition() == Some("1")
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} at {} (audit id {})", self.verb, self.uri, self.received, self.id)
    }
}

/// One cluster's writes, in the order of their arrival.
pub struct History {
    pub writes: Vec<Write>,
    /// Which write first showed a resourceVersion.
    versions: HashMap<String, usize>,
    pairs: HashMap<(String, String), Vec<usize>>,
}

impl History {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        // A request of our own, behind all the others.
        cluster.audit().await?;
        let (mut writes, mut positions) = (Vec::<Write>::new(), HashMap::new());
        let log = std::fs::read_to_string(cluster.audit_log())?;
        // The server may be in the middle of the last line.
        for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let write: Write = serde_json::from_str(line).context("cannot read the audit log")?;
            if write.verb == "get" || write.uri.contains("dryRun=") {
                continue;
            }
            // A request is logged when it arrives and again when it is answered.
            let position = *positions.entry(write.id.clone()).or_insert(writes.len());
            match writes.get_mut(position) {
                Some(earlier) => *earlier = write,
                None => writes.push(write),
            }
        }
        let (mut versions, mut pairs) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (position, write) in writes.iter().enumerate() {
            if let Some(version) =
                write.result().and_then(|object| object["metadata"]["resourceVersion"].as_str())
            {
                versions.entry(version.into()).or_insert(position);
            }
            let (resource, name) = write.pair();
            pairs.entry((resource.into(), name.into())).or_default().push(position);
        }
        Ok(Self { writes, versions, pairs })
    }

    pub fn by_operator(&self) -> impl Iterator<Item = &Write> {
        self.writes.iter().filter(|write| write.is_by_operator())
    }

    /// The writes here that arrived before `write` was answered, to the same pair.
    pub fn before<'a>(&'a self, write: &'a Write) -> impl Iterator<Item = &'a Write> + Clone {
        let (resource, name) = write.pair();
        let positions = self.pairs.get(&(resource.into(), name.into())).into_iter().flatten();
        let earlier = positions.map(|position| &self.writes[*position]);
        earlier.filter(|other| other.id != write.id && other.received < write.answered)
    }

    /// The state of the object that `write` is conditional on.
    pub fn target(&self, write: &Write) -> Option<&Value> {
        self.writes[*self.versions.get(write.precondition()?)?].result()
    }
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn has_finalizer(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|all| all.iter().any(|name| name == FINALIZER))
}

pub fn is_mirror(object: &Value) -> bool {
    annotation(object, MIRRORED_UID).is_some() || label(object, MANAGEMENT_POLICY) == Some("observed")
}

pub fn content(object: &Value) -> [&Value; 2] {
    [&object["spec"], &object["data"]]
}

/// The reason of a policy's Ready condition.
pub fn readiness(policy: &Value) -> Option<&str> {
    let conditions = policy["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == "Ready")?["reason"].as_str()
}
