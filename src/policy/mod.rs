//! The SyncPolicy controller.
//!
//! The `directory` watches all policies, and the `operator` keeps a `runner` for each of its own. A
//! runner connects (`connect`), starts and stops the kinds' controllers, releases what has left the
//! spec (`releases`) and is the one writer of its policy (`record`).

pub mod conditions;
pub mod connect;
mod credential;
mod directory;
mod operator;
mod record;
mod releases;
mod runner;

pub use directory::PolicyStore;
pub use operator::{Operator, Settings};
pub use record::finalizer_patch;
pub use releases::ManagedScope;
