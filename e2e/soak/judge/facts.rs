//! What the operator may have read before a step that cannot be undone, and what that allowed.

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};

use super::super::object::{SET, annotation, hold_setting, label};
use super::evidence::PairHistory;
use super::timeline::State;
use super::write::Write;
use crate::harness::prelude::*;

/// Such a step may rest on reads that are 5 s old, and takes a moment to arrive.
const OLDEST_READ: SignedDuration = SignedDuration::from_secs(6);

/// One combination of states that the operator may have read.
pub struct Facts<'a> {
    policy: State<'a>,
    /// The policy's set, if it has one.
    set: Option<&'a Value>,
    pub source: &'a Value,
    pub namespace: State<'a>,
}

/// When the oldest read may have been made on which a workspace write rests.
pub fn oldest_read(pair: &PairHistory<'_>, write: &Write) -> Timestamp {
    pair.evidence.journal.earliest_sending(pair.collection.policy.workspace, write.received) - OLDEST_READ
}

/// Passes if any of the combinations does, and otherwise fails as the last one did.
pub fn check_any(combinations: &[Facts<'_>], check: impl Fn(&Facts<'_>) -> Result<()>) -> Result<()> {
    let mut verdict = Ok(());
    for facts in combinations {
        verdict = check(facts);
        if verdict.is_ok() {
            break;
        }
    }
    verdict
}

impl<'a> Facts<'a> {
    /// Each of `sources`, with each state that the other objects had between `from` and `to`.
    pub fn combinations(
        pair: &PairHistory<'a>,
        sources: &[&'a Value],
        from: Timestamp,
        to: Timestamp,
    ) -> Vec<Self> {
        let namespaces = pair.namespace().between(from, to);
        let mut all = Vec::new();
        for policy in pair.policy().between(from, to) {
            let sets = match policy.object.and_then(|policy| label(policy, SET)) {
                Some(name) => pair.set(name).between(from, to).iter().map(|state| state.object).collect(),
                None => vec![None],
            };
            for set in sets {
                for source in sources {
                    all.extend(namespaces.iter().map(|namespace| Self {
                        policy,
                        set,
                        source,
                        namespace: *namespace,
                    }));
                }
            }
        }
        all
    }

    pub fn spec(&self) -> &'a Value {
        self.policy.object.map_or(&Value::Null, |policy| &policy["spec"])
    }

    pub fn allow_creation(&self, pair: &PairHistory<'_>) -> Result<()> {
        self.allow_writes(pair)?;
        let (place, value) = self.reconcile_policy();
        ensure!(value != "skip", "the {place} said skip");
        Ok(())
    }

    /// Holds aside.
    pub fn allow_delete(&self, pair: &PairHistory<'_>) -> Result<()> {
        self.allow_writes(pair)?;
        let (place, value) = self.reconcile_policy();
        ensure!(value == "manage", "the {place} said {value}");
        if let Some(set) = self.set {
            let template = &set["spec"]["template"];
            let is_behind = deletion_settings(pair, template) != deletion_settings(pair, self.spec());
            ensure!(!is_behind && template["suspend"] != true, "the policy was behind its set's template");
        }
        Ok(())
    }

    fn allow_writes(&self, pair: &PairHistory<'_>) -> Result<()> {
        if self.policy.object.is_none() || self.policy.deleted_at.is_some() {
            bail!("the policy was deleted");
        }
        ensure!(self.spec()["suspend"] != true, "the policy was suspended");
        ensure!(pair.collection.is_in_scope(self.spec()), "the policy left out the kind or the namespace");
        ensure!(pair.evidence.world.selects(self.source), "the selector left the source out");
        Ok(())
    }

    /// The source's and then its namespace's value for an annotation, each with its place.
    pub fn annotations(&self, key: &'static str) -> impl Iterator<Item = (&'static str, &'a str)> {
        let places = [("source", Some(self.source)), ("namespace", self.namespace.object)];
        places.into_iter().filter_map(move |(place, object)| Some((place, annotation(object?, key)?)))
    }

    /// The reconcile policy in force, and where it comes from. An unknown value counts as unset.
    fn reconcile_policy(&self) -> (&'static str, &'a str) {
        let default = ("policy", self.spec()["defaultReconcilePolicy"].as_str().unwrap_or("manage"));
        self.annotations(RECONCILE_POLICY).find(|(_, value)| is_reconcile_policy(value)).unwrap_or(default)
    }
}

pub fn is_reconcile_policy(value: &str) -> bool {
    ["manage", "skip", "detach-on-delete"].contains(&value)
}

/// All that a spec says about the deletes of a pair.
fn deletion_settings(pair: &PairHistory<'_>, spec: &Value) -> Value {
    let (is_in_scope, hold) = (pair.collection.is_in_scope(spec), hold_setting(spec, pair.collection.kind));
    json!([is_in_scope, hold, spec["defaultReconcilePolicy"], spec["deletionGuard"]])
}
