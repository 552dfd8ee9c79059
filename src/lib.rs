//! Syncer keeps a control-plane API and a workspace cluster in step, object by object.
//!
//! ```text
//!  control-plane watch ─┐                      ┌─ plan: pair → step (pure)
//!                       ├─ caches ─ queue ─ sync
//!  workspace watch ─────┘                      ├─ cluster: one conditional write
//!                                              └─ report ─ policy ─ SyncPolicy status
//! ```
//!
//! Imports point one way: `cli → {operator, preview, server} → sync → {plan, cluster} → {api, object}`.
//! The product's interface is its CRDs, marks and command line; the library offers only [`main`].

mod api;
mod backoff;
mod cli;
mod cluster;
mod metrics;
mod object;
mod operator;
mod ownership;
mod plan;
mod preview;
mod server;
mod sync;

pub use cli::main;
