//! The six promises, checked against every write that the operator made or tried to make.
//!
//! Each write names the version that it is conditional on, and an earlier answer in the log shows that
//! version. So the checks know what the operator wrote over, without trusting any clock or cache.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use super::history::{History, Write, annotation, content, has_finalizer, is_mirror, label, readiness};
use super::users::SECRET_PREFIX;
use super::{Side, Stage};
use crate::harness::prelude::*;

/// More writes than any one change to a pair calls for.
const MOST_WRITES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    ObservedIsUntouched,
    DeletesAreRequested,
    ManagerIsKept,
    NoOtherState,
    QuietWhenIdle,
    SecretsStaySecret,
    /// Not one of the six: what a person wrote in the control plane is saved before it is overwritten.
    IntentIsSaved,
}

pub struct Evidence {
    control_plane: History,
    workspace: History,
    /// Nothing has changed since then.
    quiet_since: Timestamp,
    namespace: String,
    /// The log and the metrics.
    output: String,
    /// Pieces of the Secrets' values and of the operator's credential.
    secrets: Vec<String>,
}

/// How much the checks had to look at.
pub struct Coverage([(usize, &'static str); 6]);

type Breaches = Vec<(Promise, String)>;

impl Evidence {
    pub async fn gather(stage: &Stage, quiet_since: Timestamp) -> Result<Self> {
        let mut secrets = vec![SECRET_PREFIX.into(), BASE64_STANDARD.encode(SECRET_PREFIX)];
        for side in Side::BOTH {
            let kubeconfig: Value = serde_json::from_str(&stage.relay(side).cluster.kubeconfig())?;
            let key =
                kubeconfig["users"][0]["user"]["client-key-data"].as_str().context("there is no key")?;
            let pem = String::from_utf8(BASE64_STANDARD.decode(key)?)?;
            secrets.extend([key, pem.lines().nth(2).context("the key is short")?].map(String::from));
        }
        Ok(Self {
            control_plane: History::read(stage.cluster(Side::ControlPlane)).await?,
            workspace: History::read(stage.cluster(Side::Workspace)).await?,
            quiet_since,
            namespace: stage.scenario.name.clone(),
            output: stage.operator.log() + &stage.operator.get("/metrics").await?.1,
            secrets,
        })
    }

    pub fn breaches(&self) -> Breaches {
        type Check = fn(&Evidence, Side, &Write) -> Result<()>;
        let checks: [(Promise, Check); 7] = [
            (Promise::ObservedIsUntouched, Self::observed_is_untouched),
            (Promise::DeletesAreRequested, Self::delete_is_requested),
            (Promise::ManagerIsKept, Self::manager_is_kept),
            (Promise::NoOtherState, Self::keeps_no_state),
            (Promise::QuietWhenIdle, Self::has_a_cause),
            (Promise::SecretsStaySecret, Self::shows_no_secret),
            (Promise::IntentIsSaved, Self::intent_is_saved),
        ];
        let mut breaches = Breaches::new();
        for side in Side::BOTH {
            for write in self.history(side).by_operator() {
                for (promise, check) in checks {
                    let breach = check(self, side, write).err();
                    breaches.extend(breach.map(|why| (promise, format!("{why}: {write} in the {side:?}"))));
                }
            }
        }
        let leaks = self.output.lines().filter(|line| self.leaks(line));
        breaches.extend(leaks.map(|line| (Promise::SecretsStaySecret, format!("in the output: {line}"))));
        breaches
    }

    fn history(&self, side: Side) -> &History {
        match side {
            Side::ControlPlane => &self.control_plane,
            Side::Workspace => &self.workspace,
        }
    }

    /// A refused attempt counts too: only the server's refusal kept it from being made.
    fn observed_is_untouched(&self, side: Side, write: &Write) -> Result<()> {
        if side == Side::ControlPlane || write.request.is_null() && write.is_in_doubt() {
            return Ok(());
        }
        if write.resource() == EVENT.plural {
            ensure!(write.request["regarding"]["kind"] == SYNC_POLICY.kind, "an event on a workspace object");
        } else if write.only_creates() {
            ensure!(write.code() != Some(200), "a create overwrote an object");
        } else if write.is_to_synced_kind() {
            ensure!(write.precondition().is_some(), "the write is unconditional");
            match self.workspace.target(write) {
                Some(target) => ensure!(label(target, MANAGEMENT_POLICY) == Some("full"), "it was observed"),
                None => {
                    ensure!(self.workspace.before(write).any(Write::is_in_doubt), "nobody wrote that version")
                }
            }
        }
        Ok(())
    }

    fn delete_is_requested(&self, side: Side, write: &Write) -> Result<()> {
        if side == Side::ControlPlane || !write.verb.starts_with("delete") || !write.succeeded() {
            return Ok(());
        }
        let earlier = self.control_plane.before(write);
        let let_go = |source: &Value| {
            let settled = earlier.clone().filter(|other| other.answered < write.received);
            settled.filter_map(Write::result).any(|later| {
                later["metadata"]["uid"] == source["metadata"]["uid"]
                    && later["metadata"]["deletionTimestamp"].is_string()
                    && !has_finalizer(later)
            })
        };
        let requests = earlier.clone().filter(|other| other.verb == "delete" && !other.is_by_operator());
        let source = requests.filter_map(Write::result).filter(|source| has_finalizer(source)).last();
        let source = source.filter(|source| !let_go(source)).context("no full object was being deleted")?;
        ensure!(annotation(source, RECONCILE_POLICY).is_none(), "the copy was to be kept");
        Ok(())
    }

    fn manager_is_kept(&self, side: Side, write: &Write) -> Result<()> {
        let Some(result) = write.result().filter(|_| write.is_to_synced_kind()) else { return Ok(()) };
        let manager = label(result, MANAGED_BY);
        let before = self.history(side).target(write).and_then(|target| label(target, MANAGED_BY));
        if side == Side::Workspace && before.is_some() {
            ensure!(manager == before, "managed-by went from {before:?} to {manager:?}");
        } else if manager.is_some() && manager != before {
            let mut earlier = self.control_plane.before(write).chain(self.workspace.before(write));
            let chosen =
                earlier.any(|other| !other.is_by_operator() && label(&other.request, MANAGED_BY) == manager);
            ensure!(chosen, "nobody gave this pair the manager {manager:?}");
        }
        Ok(())
    }

    /// That it needs no other state is shown by the kills.
    fn keeps_no_state(&self, _: Side, write: &Write) -> Result<()> {
        let synced = write.is_to_synced_kind() && ["", &self.namespace].contains(&write.namespace());
        ensure!(synced || [SYNC_POLICY.plural, EVENT.plural].contains(&write.resource()), "it is not synced");
        Ok(())
    }

    fn has_a_cause(&self, side: Side, write: &Write) -> Result<()> {
        ensure!(write.received < self.quiet_since, "nothing had changed");
        if write.is_to_synced_kind() {
            let earlier = self.control_plane.before(write).chain(self.workspace.before(write));
            let cause =
                earlier.clone().filter(|other| !other.is_by_operator()).map(|other| other.received).max();
            let effects = earlier.filter(|other| other.succeeded() && Some(other.received) > cause).count();
            ensure!(effects < MOST_WRITES, "it goes round in circles");
        }
        if write.resource() == SYNC_POLICY.plural && readiness(&write.response) == Some("Starting") {
            let known =
                self.history(side).before(write).filter(|other| other.succeeded() || other.is_in_doubt());
            let was = known.last().and_then(|other| readiness(&other.response));
            ensure!(was != Some("Synced"), "a Ready policy went back to Starting");
        }
        Ok(())
    }

    fn shows_no_secret(&self, _: Side, write: &Write) -> Result<()> {
        let shown =
            if write.resource() == SECRET.plural { &write.request["metadata"] } else { &write.request };
        ensure!(!self.leaks(&shown.to_string()), "it holds a secret value");
        Ok(())
    }

    fn leaks(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }

    fn intent_is_saved(&self, side: Side, write: &Write) -> Result<()> {
        let target =
            self.control_plane.target(write).filter(|_| side == Side::ControlPlane && write.succeeded());
        let Some(intent) = target.filter(|target| write.is_to_synced_kind() && !is_mirror(target)) else {
            return Ok(());
        };
        let kept = write.result().is_some_and(|result| {
            content(result) == content(intent)
                || [result, intent].iter().any(|object| annotation(object, DISPLACED).is_some())
        });
        ensure!(kept && write.verb != "delete", "somebody's content is lost");
        Ok(())
    }

    pub fn coverage(&self) -> Coverage {
        let count = |side, wanted: &dyn Fn(&Write) -> bool| {
            self.history(side)
                .by_operator()
                .filter(|write| write.is_to_synced_kind() && wanted(write))
                .count()
        };
        let both = |wanted: &dyn Fn(&Write) -> bool| Side::BOTH.iter().map(|side| count(*side, wanted)).sum();
        let unseen = |write: &Write| {
            write.succeeded() && !write.only_creates() && self.workspace.target(write).is_none()
        };
        Coverage([
            (count(Side::ControlPlane, &Write::succeeded), "writes to the control plane"),
            (count(Side::Workspace, &Write::succeeded), "writes to the workspace"),
            (count(Side::Workspace, &|write| write.succeeded() && write.verb == "delete"), "of them deletes"),
            (count(Side::Workspace, &unseen), "of them over a version that a fault kept out of the log"),
            (both(&|write| matches!(write.code(), Some(404 | 409))), "writes refused as stale"),
            (both(&Write::is_in_doubt), "writes cut short by a fault"),
        ])
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(count, what)| writeln!(f, "{count:>7}  {what}"))
    }
}
