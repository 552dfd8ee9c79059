//! One seed, from its set-up through its rounds to a last restart.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::faults::Injector;
use super::features::Feature;
use super::journal::Journal;
use super::judge::Judge;
use super::object::is_custom;
use super::report::Report;
use super::schedule::{Fault, Round};
use super::servers::Servers;
use super::testbed::Testbed;
use super::world::{Side, World};
use super::{changes, matrix, tenant, users};
use crate::harness::prelude::*;

/// How many random operations the users make before a fault, during it, and after it.
const OPERATIONS_PER_PHASE: usize = 30;
/// Longer than the operator may take to write a policy's status.
const SILENCE: Duration = Duration::from_millis(2500);
/// How often the judge looks while the pairs are not yet in step. After a breach they may never be.
const JUDGE_INTERVAL: Duration = Duration::from_secs(8);

/// All that a seed decides.
pub struct Plan {
    pub world: World,
    pub rounds: Vec<Round>,
}

impl Plan {
    pub fn choose(seed: u64, rounds: usize) -> Self {
        let mut random = Rng::with_seed(seed);
        let world = World::choose(seed, random.fork());
        let rounds = (1..=rounds).map(|number| Round::choose(&world, number, random.fork())).collect();
        Self { world, rounds }
    }
}

pub struct Soak {
    pub testbed: Testbed,
    pub judge: Judge,
    pub journal: Journal,
}

impl Soak {
    pub async fn start(servers: &mut Servers, world: World) -> Result<Self> {
        servers.replace_if_broken().await?;
        let mut clusters = BTreeMap::new();
        for cluster in world.clusters() {
            clusters.insert(cluster, servers.clean_cluster(cluster).await?);
        }
        println!("{world}");
        let judge = Judge::start(world.clone(), &clusters)?;
        let testbed = Testbed::start(world, &clusters).await?;
        Ok(Self { testbed, judge, journal: Journal::default() })
    }

    /// Plays the rounds. If that fails, it keeps the logs and says where.
    pub async fn run(&mut self, rounds: &[Round], report: &mut Report) -> Result<()> {
        let Err(error) = self.play_all(rounds, report).await else { return Ok(()) };
        let logs = self.keep_logs()?;
        Err(error.context(format!(
            "seed {} failed; its logs are in {}",
            self.testbed.world.seed,
            logs.display()
        )))
    }

    async fn play_all(&mut self, rounds: &[Round], report: &mut Report) -> Result<()> {
        let seed = self.testbed.world.seed;
        for round in rounds {
            println!("  seed {seed}, {round}");
            let recovery = self.play(round, report).await?;
            println!("  seed {seed}, round {}: in step after {recovery:.1?}", round.number);
            for fault in &round.faults {
                report.recoveries.entry(fault.name()).or_default().push(recovery);
            }
        }
        self.restart_when_idle().await?;
        self.judge.check_everything(&self.testbed, &self.journal).await?;
        report.coverage = self.judge.coverage();
        ensure!(report.refused_operations <= report.accepted_operations(), "most operations were refused");
        Ok(())
    }

    /// Returns how long the pairs took to be in step, from the end of the faults.
    async fn play(&mut self, round: &Round, report: &mut Report) -> Result<Duration> {
        self.judging(async |testbed| {
            changes::prepare(testbed, round).await?;
            tenant::prepare(testbed, round).await?;
            wait_until_in_step(testbed).await
        })
        .await?;
        let Self { testbed, journal, .. } = self;
        journal.rounds.insert(Timestamp::now(), round.number);
        let mut injectors = Vec::new();
        for fault in &round.faults {
            injectors.push(Injector::prepare(*fault, round.target.kind, testbed).await?);
        }
        let mut busy_controller = None;
        if testbed.world.has(Feature::BusyStatus) && is_custom(round.target.kind) {
            let copies = testbed.objects(&round.target, Side::Workspace);
            busy_controller =
                Some(users::write_status_busily(&copies, changes::source_names(round).remove(0)));
        }
        let mut random = round.random.clone();
        let down =
            round.faults.iter().find(|fault| matches!(fault, Fault::Restart(_))).map(|fault| fault.cluster());

        users::act(testbed, OPERATIONS_PER_PHASE, None, &mut random, report).await?;
        changes::begin(testbed, round).await?;
        for injector in &mut injectors {
            injector.begin(testbed, journal).await?;
        }
        let began = Instant::now();
        if down.is_none() {
            tenant::act(testbed, round).await?;
            changes::make(testbed, round).await?;
        }
        users::act(testbed, OPERATIONS_PER_PHASE, down, &mut random, report).await?;
        sleep_until(began + round.duration).await;
        for injector in injectors {
            injector.end(testbed, journal).await?;
        }
        let ended = Instant::now();
        if down.is_some() {
            // The change had to wait for the server. The operator is still reconnecting.
            tenant::act(testbed, round).await?;
            changes::make(testbed, round).await?;
        }
        users::act(testbed, OPERATIONS_PER_PHASE, None, &mut random, report).await?;
        drop(busy_controller);

        self.judging(async |testbed| {
            if !round.change.stops_writes() {
                let speaks = async || matrix::check_nothing_is_silent(testbed).await;
                users::wait_resuming(testbed, "every source is sent, or says why not", speaks).await?;
            }
            changes::finish(testbed, round).await?;
            wait_until_in_step(testbed).await
        })
        .await?;
        Ok(ended.elapsed())
    }

    /// Runs `wait`, and gives up as soon as the judge finds a breach or an operator has died.
    async fn judging(&mut self, wait: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
        let outcome = {
            let mut waiting = pin!(wait(&self.testbed));
            loop {
                let outcome = timeout(JUDGE_INTERVAL, &mut waiting).await;
                self.judge.check_new_writes(&self.journal)?;
                if let Ok(outcome) = outcome {
                    break outcome;
                }
            }
        };
        for operator in self.testbed.operators.values_mut() {
            operator.process.ensure_running()?;
        }
        outcome
    }

    /// Once the operators have stopped writing, restarts them and lets them go over every pair.
    async fn restart_when_idle(&mut self) -> Result<()> {
        eventually("the operator stops writing", async || {
            let silence = Timestamp::now().duration_since(self.judge.last_write()?);
            ensure!(silence.unsigned_abs() > SILENCE, "its last write was {silence:#} ago");
            Ok(())
        })
        .await?;
        self.journal.idle_since = Some(Timestamp::now());
        for operator in self.testbed.operators.values_mut() {
            operator.restart()?;
        }
        eventually("the operator has counted every kind", async || {
            for policy in &self.testbed.world.policies {
                let metrics = self.testbed.operators[&policy.home].metrics().await?;
                for kind in &policy.kinds {
                    metrics.sum("syncer_objects", &[("policy", &policy.name), ("kind", &kind.label())])?;
                }
            }
            Ok(())
        })
        .await?;
        // That nothing is written cannot be awaited.
        sleep(SILENCE).await;
        matrix::check_all(&self.testbed).await
    }

    /// Copies the operators' logs and this seed's audit logs to a folder that outlives the run.
    fn keep_logs(&self) -> Result<PathBuf> {
        let prefix = format!("soak-{}-", self.testbed.world.seed);
        let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.keep();
        for (home, operator) in &self.testbed.operators {
            fs::copy(&operator.log_file, folder.join(format!("{home}-syncer.log")))?;
        }
        fs::write(folder.join("journal.txt"), format!("{}\n{:#?}\n", self.testbed.world, self.journal))?;
        self.judge.copy_audit_logs(&folder)?;
        Ok(folder)
    }
}

async fn wait_until_in_step(testbed: &Testbed) -> Result<()> {
    users::wait_unblocking(testbed, "every pair is as the matrix says", async || {
        matrix::check_all(testbed).await
    })
    .await
}
