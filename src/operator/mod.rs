//! The controllers of the syncer's own resources. Each has a `reconcile` and an `error_policy`, which
//! kube-runtime calls: see [`policy`], [`set`] and [`fan_out`].
//!
//! `runtime` is the wiring that they share, and `resources` watches and writes their objects.

mod conditions;
mod context;
mod fan_out;
mod policy;
mod resources;
mod runtime;
mod set;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::{
    context::{Operator, Settings},
    fan_out::plan as fan_out_plan,
    policy::{ManagedScope, bindings, connect},
    resources::finalizer_patch,
    set::members,
};

/// Runs the controllers until `stop`, and then until the writes in flight are answered. Dropping the
/// future stops every write at once.
pub async fn run_controllers(operator: Arc<Operator>, stop: CancellationToken) {
    tokio::join!(policy::run(&operator, &stop), set::run(&operator, &stop), fan_out::run(&operator, &stop));
}
