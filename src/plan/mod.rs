//! Every decision, as pure functions: no client, no waiting, no clock.
//!
//! [`decide`] takes a [`PlanInput`], a pair as the caches show it, and returns its [`PairStatus`] and
//! the next [`Step`]. The caller sends that one write and asks again, until there is none.
//!
//! Start reading at `matrix`, then `decide`, then `behaviour`.

mod behaviour;
pub mod builtin;
mod claims;
pub mod content;
mod contest;
mod crd;
mod decide;
pub mod events;
mod input;
mod last_applied;
mod lineage;
pub mod manual;
mod marking;
mod matrix;
pub mod namespace;
pub mod outage;
mod parent;
pub mod related;
mod relatives;
pub mod request;
mod safety;
mod scope_check;
mod spec;
mod step;
#[cfg(test)]
mod tests;
pub mod vendors;

pub use behaviour::{
    deletion::{awaits_deletion, decide_unserved},
    status::has_partial_status,
};
pub use builtin::own_types;
pub use contest::{Contest, contested, drift};
pub use crd::{CrdPart, Publication, publish, stored_version};
pub use decide::{allows_mode, check_scope, decide, decide_from_tombstone};
pub use input::{Decision, DeletionFacts, Orphan, PairStatus, PlanInput};
pub use last_applied::LastApplied;
pub use marking::{ReleasedBy, release};
pub use matrix::{Behaviour, Label};
pub use relatives::{Relative, Relatives, names_given};
pub use safety::{
    bulk::{BULK_WAIT, DeletionLog},
    gate,
    guard::{Guard, GuardDecision, Hold, Limits, Scan, approval_token},
};
pub use scope_check::ScopeCheck;
pub use spec::{
    claim::PolicyIdentity,
    peers::Peers,
    rules::{KindRules, compile},
    scope::Scope,
};
pub use step::{Action, Down, LiveCheck, Refusal, Step, Target, TargetResource, TriedStep, Up};
