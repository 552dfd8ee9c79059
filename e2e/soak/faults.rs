//! What goes wrong, and in which order.

use std::time::Duration;

use super::{Side, Stage};
use crate::harness::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// SIGKILL, and a new operator.
    Kill,
    Cut(Side),
    Silence(Side),
    /// Requests arrive late, when what decided them may no longer hold.
    Delay(Side),
    /// Writes arrive, and the link is cut before their answers do.
    LostAnswers(Side),
    /// SIGKILL for the API server.
    Restart(Side),
    /// A watch is answered with 410.
    Expiry(Side),
}

/// The faults of each round. They are dealt from decks that hold every sort, so a short run has them all.
pub fn schedule(count: usize, random: &mut fastrand::Rng) -> Vec<Vec<Fault>> {
    let mut rounds: Vec<Vec<Fault>> = vec![Vec::new()];
    let mut deck = Vec::new();
    for _ in 0..count {
        if deck.is_empty() {
            let sorts =
                [Fault::Cut, Fault::Silence, Fault::Delay, Fault::LostAnswers, Fault::Restart, Fault::Expiry];
            deck.extend(sorts.map(|sort| sort(Side::BOTH[random.usize(..2)])));
            deck.extend([Fault::Kill; 3]);
            random.shuffle(&mut deck);
        }
        let Some(fault) = deck.pop() else { break };
        let together = random.u8(..3) == 0;
        match rounds.last_mut() {
            Some(round) if round.is_empty() || together && round.len() == 1 && fault.may_join(round[0]) => {
                round.push(fault);
            }
            _ => rounds.push(vec![fault]),
        }
    }
    rounds
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kill => "operator killed",
            Self::Cut(_) => "link cut",
            Self::Silence(_) => "link silent",
            Self::Delay(_) => "requests delayed",
            Self::LostAnswers(_) => "answers lost",
            Self::Restart(_) => "API server killed",
            Self::Expiry(_) => "watch expired",
        }
    }

    fn side(self) -> Option<Side> {
        match self {
            Self::Kill => None,
            Self::Cut(side)
            | Self::Silence(side)
            | Self::Delay(side)
            | Self::LostAnswers(side)
            | Self::Restart(side)
            | Self::Expiry(side) => Some(side),
        }
    }

    /// A new operator would know nothing of a silent link or an expired watch, and users need one server.
    fn may_join(self, other: Self) -> bool {
        let hidden = |a, b| a == Self::Kill && matches!(b, Self::Silence(_) | Self::Expiry(_));
        let both_down = matches!((self, other), (Self::Restart(_), Self::Restart(_)));
        self.side() != other.side() && !hidden(self, other) && !hidden(other, self) && !both_down
    }

    pub async fn begin(self, stage: &mut Stage) -> Result<()> {
        match self {
            Self::Kill => {
                stage.operator.process.ensure_running()?;
                stage.operator.kill();
            }
            Self::Cut(side) => stage.relay(side).set(Link::Cut),
            Self::Silence(side) => stage.relay(side).set(Link::Silent),
            Self::Delay(side) => stage.relay(side).set(Link::HoldRequests),
            Self::LostAnswers(side) => stage.relay(side).set(Link::HoldResponses),
            Self::Restart(side) => stage.cluster(side).stop_api_server(),
            Self::Expiry(side) => expire_watch(stage, side).await?,
        }
        Ok(())
    }

    pub async fn end(self, stage: &mut Stage) -> Result<()> {
        match self {
            Self::Kill => stage.operator.restart()?,
            Self::Cut(side) | Self::Silence(side) | Self::Delay(side) | Self::Expiry(side) => {
                stage.relay(side).set(Link::Open)
            }
            Self::LostAnswers(side) => {
                stage.relay(side).set(Link::Cut);
                stage.relay(side).set(Link::Open);
            }
            Self::Restart(side) => stage.cluster(side).start_api_server().await?,
        }
        Ok(())
    }
}

/// A changed CRD ends its watches and gets a new watch cache, with no history. The link passes one
/// exchange at a time with such a change after each, so one falls between a list and its watch.
async fn expire_watch(stage: &Stage, side: Side) -> Result<()> {
    const TURN: Duration = Duration::from_millis(150);
    let before = stage.expired_watches();
    eventually("a watch is answered with 410", async || {
        stage.relay(side).set(Link::HoldResponses);
        tokio::time::sleep(TURN).await;
        let path = "/spec/versions/0/schema/openAPIV3Schema/description";
        let patch = json!([{"op": "add", "path": path, "value": jiff::Timestamp::now()}]);
        stage.cluster(side).objects(CRD, "").patch(&WIDGET.crd_name(), patch).await?;
        stage.relay(side).set(Link::HoldRequests);
        tokio::time::sleep(TURN).await;
        // The first request starts the new cache, which answers 429 until it is filled.
        stage.objects(side, WIDGET).list().await?;
        ensure!(stage.expired_watches() > before, "none is");
        Ok(())
    })
    .await
}
