//! The judge reads the API servers' audit logs, and checks each of the operator's writes.
//!
//! A `history` holds one cluster's writes, and a `timeline` the states that they gave one object. The
//! `promises` check each write against that `evidence`; `deletes` and `holds` have the rules for deleting, and
//! `lineage` those for making a copy and for restores. Both ask what `facts` the operator may have read.
//! `fan_out` has the rules for the sources that the operator itself writes.

mod deletes;
mod evidence;
mod facts;
mod fan_out;
mod history;
mod holds;
mod lineage;
mod promises;
mod timeline;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::bail;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};

use super::journal::Journal;
use super::object::{SECRET_PREFIX, annotation};
use super::testbed::Testbed;
use super::world::{ClusterRef, KINDS, Side, World};
use crate::harness::Cluster;
use crate::harness::prelude::*;
use evidence::Evidence;
use history::History;
pub use promises::Promise;
use write::Write;

/// While the operator works, a write is judged only once its answer, and those of its causes, are logged.
const LOG_LAG: SignedDuration = SignedDuration::from_secs(3);
/// How every ServiceAccount token begins.
const TOKEN_PREFIX: &str = "eyJhbGciOi";

#[derive(Debug)]
pub struct Breach {
    pub promise: Promise,
    pub description: String,
}

pub struct Judge {
    world: World,
    histories: BTreeMap<ClusterRef, History>,
    secrets: Vec<String>,
    judged_until: Timestamp,
}

impl Judge {
    /// Begins to follow the clusters' audit logs.
    pub fn start(world: World, clusters: &BTreeMap<ClusterRef, Cluster>) -> Result<Self> {
        let mut histories = BTreeMap::new();
        for (cluster, admin) in clusters {
            histories.insert(*cluster, History::open(admin.audit_log())?);
        }
        let secrets = vec![SECRET_PREFIX.into(), BASE64_STANDARD.encode(SECRET_PREFIX), TOKEN_PREFIX.into()];
        Ok(Self { world, histories, secrets, judged_until: Timestamp::MIN })
    }

    /// Judges the writes that have come since the last call.
    pub fn check_new_writes(&mut self, journal: &Journal) -> Result<()> {
        let (from, until) = (self.judged_until, Timestamp::now() - LOG_LAG);
        self.judged_until = until;
        fail_on(&self.judge_writes(journal, from..until)?)
    }

    /// Fails if [`Self::all_breaches`] finds any.
    pub async fn check_everything(&mut self, testbed: &Testbed, journal: &Journal) -> Result<()> {
        fail_on(&self.all_breaches(testbed, journal).await?)
    }

    /// Judges every write, the operators' logs and their metrics. The operators must be idle.
    pub async fn all_breaches(&mut self, testbed: &Testbed, journal: &Journal) -> Result<Vec<Breach>> {
        for cluster in self.world.clusters() {
            self.secrets.extend(pieces_of_client_key(&testbed.relay(cluster).cluster)?);
        }
        let mut breaches = self.judge_writes(journal, Timestamp::MIN..Timestamp::MAX)?;
        let mut output = testbed.operator_logs();
        for operator in testbed.operators.values() {
            output += &operator.metrics().await?.0;
        }
        let evidence = self.evidence(journal);
        for line in output.lines().filter(|line| evidence.leaks(line)) {
            let description = format!("in the operator's output: {line}");
            breaches.push(Breach { promise: Promise::SecretsStaySecret, description });
        }
        Ok(breaches)
    }

    fn judge_writes(&mut self, journal: &Journal, period: std::ops::Range<Timestamp>) -> Result<Vec<Breach>> {
        self.catch_up()?;
        let evidence = self.evidence(journal);
        let mut breaches = Vec::new();
        for (cluster, history) in &self.histories {
            for write in history.by_operator().filter(|write| period.contains(&write.received)) {
                for (promise, result) in promises::check_write(&evidence, *cluster, write) {
                    if let Err(why) = result {
                        let round = journal.round_at(write.received);
                        let description = format!("{why}, in round {round}: {write} in the {cluster}");
                        breaches.push(Breach { promise, description });
                    }
                }
            }
        }
        Ok(breaches)
    }

    fn evidence<'a>(&'a self, journal: &'a Journal) -> Evidence<'a> {
        let Self { world, histories, secrets, .. } = self;
        let collections = [world.collections(), world.related_collections()].concat();
        Evidence { world, collections, histories, journal, secrets }
    }

    fn catch_up(&mut self) -> Result<()> {
        self.histories.values_mut().try_for_each(History::catch_up)
    }

    /// When the latest write of an operator's arrived.
    pub fn last_write(&mut self) -> Result<Timestamp> {
        self.catch_up()?;
        let writes = self.histories.values().flat_map(History::by_operator);
        writes.map(|write| write.received).max().context("the operator has written nothing")
    }

    /// How much the checks had to look at.
    pub fn coverage(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        for (cluster, history) in &self.histories {
            for write in &history.writes {
                if let Some(category) = categorize(history, cluster.side(), write) {
                    *counts.entry(category).or_default() += 1;
                }
            }
        }
        counts
    }

    pub fn copy_audit_logs(&self, folder: &Path) -> Result<()> {
        for (cluster, history) in &self.histories {
            history.copy_to(&folder.join(format!("{cluster}-audit.log")))?;
        }
        Ok(())
    }
}

fn categorize(history: &History, side: Side, write: &Write) -> Option<&'static str> {
    if !write.is_by_operator() {
        return if annotation(&write.request, APPROVE_DELETIONS).is_some() {
            Some("approvals of held deletions")
        } else if annotation(&write.request, RESUME).is_some() {
            Some("resumes after a restore")
        } else {
            None
        };
    }
    if !KINDS.iter().any(|kind| write.is_to(*kind)) {
        return None;
    }
    Some(if write.is_in_doubt() {
        "writes cut short by a fault"
    } else if !write.succeeded() {
        "writes refused"
    } else if side == Side::ControlPlane && fan_out::is_by_fan_out(history, write) {
        "writes by a fan-out"
    } else if side == Side::ControlPlane {
        "control-plane writes"
    } else if !write.only_creates() && !write.tests_for_full_copy() && history.replaced_by(write).is_none() {
        "workspace writes over a version that is not in the log"
    } else if write.is_delete() {
        "workspace deletes"
    } else if lineage::makes_copy_again(history, write) {
        "copies made again"
    } else {
        "workspace creates and updates"
    })
}

/// As the kubeconfig has it, and one line of its PEM.
fn pieces_of_client_key(cluster: &Cluster) -> Result<[String; 2]> {
    let kubeconfig: Value = serde_json::from_str(&cluster.kubeconfig())?;
    let key = kubeconfig["users"][0]["user"]["client-key-data"].as_str().context("there is no key")?;
    let pem = String::from_utf8(BASE64_STANDARD.decode(key)?)?;
    Ok([key, pem.lines().nth(2).context("the key is short")?].map(String::from))
}

fn fail_on(breaches: &[Breach]) -> Result<()> {
    if breaches.is_empty() {
        return Ok(());
    }
    let mut message = format!("breaches: {}", breaches.len());
    for Breach { promise, description } in breaches.iter().take(10) {
        message += &format!("\n{promise:?}: {description}");
    }
    bail!(message)
}
