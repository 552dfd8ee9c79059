//! One entry of an audit log.

use std::fmt;

use jiff::Timestamp;
use serde::Deserialize;

use super::super::features::TENANT;
use super::super::object::items;
use super::super::servers::OPERATOR;
use crate::harness::Kind;
use crate::harness::prelude::*;

/// An object within one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Key {
    pub resource: String,
    pub namespace: String,
    /// Empty for a `deletecollection`.
    pub name: String,
}

impl Key {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { resource: kind.plural.into(), namespace: namespace.into(), name: name.into() }
    }
}

/// One request that tried to change something.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Write {
    #[serde(rename = "auditID")]
    pub id: String,
    #[serde(rename = "requestURI")]
    uri: String,
    pub verb: String,
    user: Value,
    #[serde(default, rename = "objectRef")]
    pub key: Key,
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
    pub fn parse(line: &[u8]) -> Result<Self> {
        let mut write: Self = serde_json::from_slice(line).context("cannot read the audit log")?;
        // Some entries give a namespace as its own namespace.
        if write.is_to(NAMESPACE) {
            write.key.namespace.clear();
        }
        Ok(write)
    }

    pub fn is_dry_run(&self) -> bool {
        self.uri.contains("dryRun=")
    }

    pub fn is_by_tenant(&self) -> bool {
        self.user["username"] == TENANT
    }

    /// With its own credential or a tenant's.
    pub fn is_by_operator(&self) -> bool {
        self.user["username"] == OPERATOR || self.is_by_tenant()
    }

    pub fn is_to(&self, kind: Kind) -> bool {
        self.key.resource == kind.plural
    }

    pub fn is_delete(&self) -> bool {
        self.verb.starts_with("delete")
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
        if self.response["metadata"]["uid"].is_string() { Some(&self.response) } else { None }
    }

    /// The resourceVersion without which the server refuses the write.
    pub fn precondition(&self) -> Option<&str> {
        let field = if self.is_delete() { "preconditions" } else { "metadata" };
        self.request[field]["resourceVersion"].as_str()
    }

    /// Whether it is a JSON patch that the server applies only to one object, and only while that is full.
    pub fn tests_for_full_copy(&self) -> bool {
        let tests = |path: &str, value: Option<&str>| {
            items(&self.request).iter().any(|operation| {
                operation["op"] == "test"
                    && operation["path"] == path
                    && value.is_none_or(|value| operation["value"] == value)
            })
        };
        tests("/metadata/uid", None) && tests("/metadata/labels/entigo.com~1management-policy", Some("full"))
    }

    /// No object has version 1, so an apply that demands it can only create.
    pub fn only_creates(&self) -> bool {
        self.verb == "create" || self.precondition() == Some("1")
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Key { resource, namespace, name } = &self.key;
        write!(f, "{} {resource} {namespace}/{name} at {} (audit id {})", self.verb, self.received, self.id)
    }
}
