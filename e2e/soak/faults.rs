//! How each fault is caused and ended.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::features::Feature;
use super::journal::{Journal, Restore};
use super::schedule::Fault;
use super::testbed::Testbed;
use super::world::ClusterRef;
use crate::harness::prelude::*;
use crate::harness::{Call, Kind, Rule, Snapshot};

/// Longer than the 5 s for which a delete may trust a read.
const RETRY_AFTER_SECONDS: u32 = 8;
/// How long after the other watches the one on policies comes back.
const POLICY_WATCH_LAG: Duration = Duration::from_secs(4);
/// How many other writes a restore loses, so that the restored server does not soon reach its old versions.
const LOST_WRITES: u32 = 150;

/// A fault of the current round, with what it holds between its steps.
pub struct Injector {
    fault: Fault,
    /// The kind that the round is about.
    kind: Kind,
    snapshot: Option<(Snapshot, Timestamp)>,
    rule: Option<Rule>,
    began: Timestamp,
}

impl Injector {
    /// Call it while every pair is in step.
    pub async fn prepare(fault: Fault, kind: Kind, testbed: &Testbed) -> Result<Self> {
        let mut snapshot = None;
        if let Fault::Restore(cluster) = fault {
            let admin = testbed.cluster(cluster).as_admin("admin")?;
            snapshot = Some((admin.snapshot().await?, Timestamp::now()));
            let counter = admin.objects(CONFIG_MAP, "default");
            for count in 0..LOST_WRITES {
                counter.apply("counter", json!({"data": {"count": count.to_string()}})).await?;
            }
        }
        Ok(Self { fault, kind, snapshot, rule: None, began: Timestamp::now() })
    }

    pub async fn begin(&mut self, testbed: &mut Testbed, journal: &mut Journal) -> Result<()> {
        self.began = Timestamp::now();
        match self.fault {
            Fault::Kill(home) => {
                let operator = testbed.operator(home)?;
                operator.process.ensure_running()?;
                operator.kill();
            }
            Fault::Cut(cluster) | Fault::LatePolicyWatch(cluster) => testbed.relay(cluster).set(Link::Cut),
            Fault::Silence(cluster) => testbed.relay(cluster).set(Link::Silent),
            Fault::LateRequests(cluster) => testbed.relay(cluster).set(Link::HoldRequests),
            Fault::LostAnswers(cluster) => testbed.relay(cluster).set(Link::HoldResponses),
            Fault::Restart(cluster) => testbed.cluster(cluster).stop_api_server(),
            Fault::Expiry(cluster) => expire_watch(testbed, cluster, self.kind).await?,
            Fault::Restore(cluster) => self.restore(testbed, cluster, journal).await?,
            Fault::Throttle(cluster) => {
                let answer = Answer::Throttled { retry_after: RETRY_AFTER_SECONDS };
                self.rule = Some(testbed.gate(cluster)?.answer(answer, Call::is_write));
            }
            Fault::ProxyNotFound(cluster) => {
                // A proxy that reloads its routes lets the open requests end cleanly.
                let gate = testbed.gate(cluster)?;
                self.rule = Some(gate.answer(Answer::ProxyNotFound, |_| true));
                gate.end_watches();
            }
            Fault::BadGateway(cluster) => {
                let gate = testbed.gate(cluster)?;
                self.rule = Some(gate.answer(Answer::BadGateway, |_| true));
                gate.reset_watches();
            }
        }
        Ok(())
    }

    pub async fn end(mut self, testbed: &mut Testbed, journal: &mut Journal) -> Result<()> {
        self.rule = None;
        match self.fault {
            Fault::Kill(home) => testbed.operator(home)?.restart()?,
            Fault::Cut(cluster) | Fault::Silence(cluster) | Fault::Expiry(cluster) => {
                testbed.relay(cluster).set(Link::Open);
            }
            Fault::LateRequests(cluster) | Fault::Restore(cluster) => {
                testbed.relay(cluster).set(Link::Open);
                journal.held_requests.push((cluster, self.began..Timestamp::now()));
            }
            Fault::LostAnswers(cluster) => {
                testbed.relay(cluster).set(Link::Cut);
                testbed.relay(cluster).set(Link::Open);
            }
            Fault::Restart(cluster) => testbed.cluster(cluster).start_api_server().await?,
            Fault::LatePolicyWatch(cluster) => {
                // A read of one policy by its name is not part of the watch, and passes.
                let _late = testbed.gate(cluster)?.hold(|call| {
                    (call.is_list_of(SYNC_POLICY) && !call.query.contains("fieldSelector=metadata.name"))
                        || (call.is_watch() && call.is_for(SYNC_POLICY))
                });
                testbed.relay(cluster).set(Link::Open);
                sleep(POLICY_WATCH_LAG).await;
            }
            Fault::Throttle(_) | Fault::ProxyNotFound(_) | Fault::BadGateway(_) => {}
        }
        Ok(())
    }

    /// The operator reaches the restored server only when the fault ends, so users change it first.
    async fn restore(&mut self, testbed: &Testbed, cluster: ClusterRef, journal: &mut Journal) -> Result<()> {
        if testbed.world.has(Feature::Proxy) {
            // A proxy that fails over shows no error: watches end cleanly, and requests wait.
            let gate = testbed.gate(cluster)?;
            self.rule = Some(gate.hold(|_| true));
            gate.end_watches();
        } else {
            testbed.relay(cluster).set(Link::Cut);
        }
        let (snapshot, snapshot_at) = self.snapshot.as_ref().context("no snapshot was taken")?;
        testbed.cluster(cluster).restore(snapshot).await?;
        journal.restores.push(Restore { cluster, snapshot_at: *snapshot_at, restored_at: Timestamp::now() });
        Ok(())
    }
}

/// A changed CRD ends its watches and gets a new watch cache, with no history. The link passes one
/// exchange at a time with such a change after each, so one falls between a list and its watch.
async fn expire_watch(testbed: &Testbed, cluster: ClusterRef, kind: Kind) -> Result<()> {
    let turn = Duration::from_millis(150) + testbed.world.delay;
    // A 410 arrives inside a watch that began with a 200, so only the operator's log shows it.
    let expired_watches = || testbed.operator_logs().matches("code=410").count();
    let before = expired_watches();
    eventually("a watch is answered with 410", async || {
        testbed.relay(cluster).set(Link::HoldResponses);
        sleep(turn).await;
        let path = "/spec/versions/0/schema/openAPIV3Schema/description";
        let patch = json!([{"op": "add", "path": path, "value": Timestamp::now()}]);
        testbed.cluster(cluster).objects(CRD, "").patch(&kind.crd_name(), patch).await?;
        testbed.relay(cluster).set(Link::HoldRequests);
        sleep(turn).await;
        // The first request starts the new cache, which answers 429 until it is filled.
        testbed.cluster(cluster).objects(kind, "").list().await?;
        ensure!(expired_watches() > before, "none is");
        Ok(())
    })
    .await?;
    // The rest of the round changes what the operator has yet to list again.
    testbed.relay(cluster).set(Link::HoldResponses);
    Ok(())
}
