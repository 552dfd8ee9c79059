//! The SyncPolicy controller.
//!
//! The `store` watches all policies, and the `manager` keeps a `reconciler` running for each one in this
//! shard. A reconciler connects to the two clusters (`connect`, `credential`), starts and stops the
//! policy's `kinds`, and `releases` what has left the spec. It turns the kinds' reports into
//! `conditions`, which its `writer` stores and its `report` repeats in the control plane.
//!
//! `set` is the SyncPolicySet controller, which makes policies.

pub mod conditions;
pub mod connect;
mod context;
mod credential;
mod kinds;
mod manager;
mod reconciler;
mod releases;
mod report;
mod set;
mod store;
mod writer;

pub use context::{Operator, Settings};
pub use manager::run_policies;
pub use releases::ManagedScope;
pub use set::members;
pub use writer::finalizer_patch;
