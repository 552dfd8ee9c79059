//! One cluster's I/O: connecting, discovery, watched caches, conditional writes, events and the
//! Lease. Nothing here knows which side of a policy the cluster is, or why a write is made.

mod client;
mod connection;
mod error;
mod events;
mod informer;
mod lease;
mod pool;
mod resource;
mod store;
mod watch;

pub use client::{KubeconfigSecret, kubeconfig};
pub use connection::{Cluster, WriteMode};
pub use error::{Error, WriteFailure, root_cause};
pub use events::{Event, Recorder, Severity};
pub use informer::{Health, Subscription, WatchEvent};
pub use lease::Lease;
pub use pool::Pool;
pub use resource::{Resource, Selection};
pub use store::Stored;
