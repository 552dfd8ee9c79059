//! The pause after a restore of the control plane, from the first proof until the policy is resumed.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::context::PolicyContext;
use crate::api::{Restored, SyncPolicy};

/// It stops a policy's writes at once. The status follows, and the kinds then run as if suspended.
#[derive(Default)]
pub struct Pause(Mutex<PauseState>);

#[derive(Default)]
struct PauseState {
    has_proof: bool,
    restored: Option<Restored>,
    epoch: i64,
    /// How many kinds have pairs that they have not looked at since a list.
    sweeps: usize,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        let state = self.0.lock();
        state.has_proof || state.restored.is_some()
    }

    /// Takes in the policy's status and its `resume` annotation, and returns what the status should say.
    pub fn review(&self, policy: &SyncPolicy) -> Option<Restored> {
        let mut state = self.0.lock();
        state.epoch = policy.epoch();
        if state.restored.as_ref().is_some_and(|restored| Some(&*restored.token) == policy.resume_token()) {
            (state.restored, state.has_proof) = (None, false);
        }
        if state.restored.is_none() {
            state.restored = policy.pause().cloned();
        }
        if state.restored.is_none() && state.has_proof {
            state.restored = Some(Restored::new(policy, Timestamp::now()));
        }
        state.restored.clone()
    }
}

impl PolicyContext {
    /// The control plane has gone back. `epoch` is that of the rules under which this was found, and a
    /// finding from before the last resume has been dealt with.
    pub(super) fn pause_for_restore(&self, epoch: i64, proof: &str) {
        let mut state = self.pause.0.lock();
        if epoch >= state.epoch && !state.has_proof {
            state.has_proof = true;
            tracing::warn!(policy = self.reference.name.as_deref(), "pausing, because {proof}");
            self.trigger.fire();
        }
    }

    /// Whether every kind has looked at all its pairs, so that any proof of a restore has been found. A
    /// source whose copy has gone cannot tell by itself whether it has come back from a backup.
    pub(super) fn has_seen_every_pair(&self) -> bool {
        self.pause.0.lock().sweeps == 0 && self.guard.lock().has_heard_from_every_kind()
    }
}

/// A kind holds one of these while it has pairs that it has not looked at.
pub(super) struct SweepUnderWay(Arc<PolicyContext>);

impl SweepUnderWay {
    pub fn begin(context: &Arc<PolicyContext>) -> Self {
        context.pause.0.lock().sweeps += 1;
        Self(context.clone())
    }
}

impl Drop for SweepUnderWay {
    fn drop(&mut self) {
        let mut state = self.0.pause.0.lock();
        state.sweeps -= 1;
        if state.sweeps == 0 {
            self.0.guard_changed.send_replace(());
        }
    }
}
