//! One kind's controller.
//!
//! Both clusters' watches fill caches (`views`) and put keys in one `queue`. The `controller` hands
//! each key to a `pass`, which asks the planner for steps and carries them out. The outcome goes in
//! the `ledger`, whose tally is reported to the policy. `kind` keeps all this running as the kind
//! comes and goes.

mod announce;
mod checks;
mod controller;
mod kind;
mod ledger;
mod link;
mod pass;
mod publish;
mod queue;
mod release;
mod slots;
mod survey;
mod tenants;
mod views;

pub use kind::Running;
pub use link::{Link, Shared};
pub use pass::{Preview, Rehearsed};
pub use release::Release;
pub use slots::Slots;
pub use survey::{Pair, Survey};
