//! One kind's controller.
//!
//! Both clusters' watches fill caches (`views`) and put keys in one `queue`. The `controller` hands
//! each key to a `pass`, which asks the planner for steps and carries them out. The outcome goes in
//! the `ledger`, whose tally is reported to the policy. `kind` keeps all this running as the kind
//! comes and goes.

mod announce;
mod checks;
mod cluster_pair;
mod controller;
mod kind;
mod ledger;
mod pass;
mod publish;
mod queue;
mod release;
mod slots;
mod snapshot;
mod tenants;
mod views;

pub use cluster_pair::{ClusterPair, PolicyContext};
pub use kind::Running;
pub use pass::{DryRunStep, Preview};
pub use release::Release;
pub use slots::Slots;
pub use snapshot::{KindSnapshot, PairObjects};
